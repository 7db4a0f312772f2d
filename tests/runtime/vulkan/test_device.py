import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubelet as cb
from cubelet.runtime import cache
from cubelet.runtime.vulkan import open_devices, staging
from cubelet.runtime.vulkan.memory import Block

pytestmark = [
    pytest.mark.parametrize("device", ["vulkan"], indirect=True),
    pytest.mark.usefixtures("validated"),
]


@cb.kernel
def add_one(x, out):
    out[cb.ABSOLUTE_POS] = x[cb.ABSOLUTE_POS] + 1


def test_only_dependent_launches_have_a_barrier_between(device):
    a, b, c = (cb.zeros(64, device=device) for _ in range(3))
    add_one.over(32)(a, b)
    state = device.queue.recorder.state

    def barriers(*pairs):
        def launches():
            before = state.epoch
            for source, destination in pairs:
                add_one.over(32)(source[32:], destination[32:])
            counts.append(state.epoch - before)

        counts = []
        device.time(launches)()  # It keeps them in one batch.
        return counts[0]

    assert barriers((a, b), (a, c)) == 0
    assert barriers((a, b), (b, c)) == 1  # A read after a write.
    assert barriers((a, b), (c, a)) == 1  # A write after a read.
    assert barriers((a, b), (c, b)) == 1  # Two writes.
    assert barriers((a, b), (b, a), (a, c), (a, b)) == 2


def test_a_long_chain_of_launches_spans_many_batches(device):
    a, b = (cb.zeros(8, device=device) for _ in range(2))
    for _ in range(1500):
        add_one.over(8)(a, b)
        add_one.over(8)(b, a)
    np.testing.assert_array_equal(a.numpy(), 3000)


@cb.kernel
def weigh(out, weights):
    out[cb.UNIT_POS] += sum(k * weight for k, weight in enumerate(weights))


def test_parameters_larger_than_the_push_constants(device):
    out = cb.zeros(4, cb.i32, device)
    for start in range(3):
        weigh[1, 4](out, tuple(range(start, start + 100)))
    expected = sum(k * (start + k) for start in range(3) for k in range(100))
    np.testing.assert_array_equal(out.numpy(), expected)


@pytest.mark.parametrize("nbytes", [1, 4096, 70_001, 5 * staging._SLOT_BYTES + 3])
def test_transfers(device, nbytes):
    data = np.random.default_rng(0).integers(0, 256, nbytes, np.uint8)
    np.testing.assert_array_equal(cb.asarray(data, device=device).numpy(), data)


def test_ranges_of_a_block_never_overlap_and_join_when_freed(device):
    random, block, taken = np.random.default_rng(0), Block(0, 0, 0, 1000, 0, [(0, 1000)]), []
    for _ in range(2000):
        if taken and random.random() < 0.45:
            block.give_back(*taken.pop(random.integers(len(taken))))
        elif (start := block.take(size := int(random.integers(1, 90)))) is not None:
            taken.append((start, start + size))
        edges = [edge for pair in sorted(taken + block.gaps) for edge in pair]
        assert [0, *edges[1::2]] == [*edges[::2], 1000]
    for pair in taken:
        block.give_back(*pair)
    assert block.is_unused


def test_small_tensors_share_a_block_which_goes_back_to_the_driver(device):
    device = open_devices()[0]
    tensors = [cb.empty(1000, device=device) for _ in range(100)]
    assert len(device.allocator.blocks) == 1
    del tensors
    gc.collect()
    device.empty_cache()
    assert device.allocator.blocks == []


def test_a_second_load_takes_the_pipeline_from_the_disk_cache(device, monkeypatch):
    compiled = weigh[1, 3].compile(np.zeros(3, np.int32), (1, 2), target="spirv")
    stored, store = [], cache.store
    monkeypatch.setattr(cache, "store", lambda *entry: (stored.append(entry), store(*entry)))
    device.load(compiled)
    device.load(compiled)
    assert len(stored) == 1


def test_threads_launch_and_copy_at_once(device):
    start = threading.Barrier(6)

    def work(seed):
        a, b = (cb.asarray(np.full(8, seed, np.float32), device=device) for _ in range(2))
        start.wait()
        for step in range(1, 301):
            add_one.over(8)(a, b)
            a, b = b, a
            if step % 60 == 0:
                np.testing.assert_array_equal(a.numpy(), seed + step)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_an_exception(device):
    x, out = (cb.zeros(8, device=device) for _ in range(2))
    add_one.over(8)(x, out)
    if not (child := os.fork()):
        refused = 0
        try:
            for action in (lambda: add_one.over(8)(x, out), out.numpy, device.sync):
                with pytest.raises(cb.DeviceError, match="fork"):
                    action()
                refused += 1
        finally:
            os._exit(refused)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
    np.testing.assert_array_equal(out.numpy(), 1)
