import random

import pytest

import cubelet as cb
from cubelet.runtime.pool import size_class
from tests.runtime.recording import RecordingDevice

MB = 1 << 20


def test_size_classes_waste_at_most_an_eighth():
    rng = random.Random(0)
    for nbytes in [0, 1, 256, 257, *(rng.getrandbits(rng.randrange(1, 40)) for _ in range(999))]:
        size = size_class(nbytes)
        assert size % 16 == 0
        assert max(nbytes, 1) <= size <= nbytes + max(nbytes // 8, 256)


def test_a_buffer_is_reused_only_after_its_last_view_dies():
    device = RecordingDevice()
    first = cb.empty(1000, device=device)
    address, view = first.address, first[10:]
    del first
    second = cb.empty(1000, device=device)
    assert second.address != address
    del view
    assert cb.empty(999, device=device).address == address
    assert device.memory_stats().driver_allocations == 2


def test_stats_and_empty_cache():
    device = RecordingDevice()
    kept = cb.empty(MB, cb.u8, device)
    cb.empty(2 * MB, cb.u8, device)
    assert device.memory_stats()[:3] == (MB, 2 * MB, 3 * MB)
    device.empty_cache()
    assert device.memory_stats()[:4] == (MB, 0, MB, 3 * MB)
    assert device.live == {kept.buffer}


def test_exhaustion_frees_the_cache_and_garbage_before_it_fails():
    device = RecordingDevice(capacity=10 * MB)
    cb.empty(4 * MB, cb.u8, device)
    cycle = [cb.empty(5 * MB, cb.u8, device)]
    cycle.append(cycle)
    del cycle
    large = cb.empty(9 * MB, cb.u8, device)
    with pytest.raises(MemoryError, match="recording:0 has no room for 2,097,152"):
        cb.empty(2 * MB, cb.u8, device)
    del large
    assert cb.empty(2 * MB, cb.u8, device).nbytes == 2 * MB


def test_a_tensor_past_the_buffer_limit_is_refused():
    device = RecordingDevice("wgsl")
    with pytest.raises(MemoryError, match="past the limit"):
        cb.empty(device.limits.max_buffer_bytes + 1, cb.u8, device)


def test_random_sizes_reach_a_plateau():
    device, rng = RecordingDevice(), random.Random(0)
    held, most_held = [None] * 4, 0
    for step in range(5000):
        held[step % 4] = cb.empty(rng.randrange(1 << rng.randrange(1, 29)), cb.u8, device)
        most_held = max(most_held, device.memory_stats().in_use)
    stats = device.memory_stats()
    assert stats.peak_reserved <= 3 * most_held
    assert stats.driver_allocations < 1000
