"""The CUDA runtime against a mock driver: what it asks of the driver, and in which order."""

import ctypes
import gc
import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubelet as cb
from cubelet.errors import DeviceError, LaunchError
from cubelet.runtime import cuda
from cubelet.runtime.cuda import driver
from cubelet.runtime.device import Dispatch
from tests.runtime.cuda.mock_driver import Launch, MockLibrary

SIDE_STREAM = 0x51DE
BLOCK = (7).to_bytes(8, "little") + bytes(56)


@cb.kernel
def reverse(x):
    tile = cb.shared(20_000, cb.f32)
    tile[cb.UNIT_POS] = x[cb.UNIT_POS]
    cb.sync_cube()
    x[cb.UNIT_POS] = tile[63 - cb.UNIT_POS]


def opened(monkeypatch, library):
    monkeypatch.setattr(driver, "load_library", lambda: library)
    return cuda.open_devices()[0]


@pytest.fixture
def mock():
    return MockLibrary()


@pytest.fixture
def gpu(monkeypatch, mock):
    return opened(monkeypatch, mock)


@pytest.fixture(scope="module")
def compiled():
    return reverse[1, 64].compile(np.zeros(64, np.float32), target="ptx")


@pytest.fixture
def foreign(monkeypatch):
    """An array class of a library that is called CuPy, and works on a stream of its own."""
    current = types.SimpleNamespace(ptr=SIDE_STREAM)
    streams = types.SimpleNamespace(get_current_stream=lambda ordinal: current)
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(cuda=streams))
    return type("ndarray", (), {"__module__": "cupy"})


@pytest.mark.parametrize(
    ("capability", "version", "architecture", "ptx", "clusters"),
    [
        (75, 11080, "sm_75", "ptx78", 1),
        (87, 12020, "sm_86", "ptx82", 1),
        (90, 12060, "sm_90", "ptx85", 8),
        (121, 13000, "sm_120", "ptx87", 8),
        (150, 15000, "sm_120", "ptx87", 8),
    ],
)
def test_the_target_follows_gpu_and_driver(
    monkeypatch, capability, version, architecture, ptx, clusters
):
    target = opened(monkeypatch, MockLibrary(capability, version)).target
    assert (target.architecture, target.limits.max_cluster_dim) == (architecture, clusters)
    assert ptx in target.features


@pytest.mark.parametrize(
    ("capability", "version", "remedy"), [(70, 12000, "vulkan"), (80, 11040, "Update")]
)
def test_what_is_too_old_is_refused(monkeypatch, capability, version, remedy):
    with pytest.raises(DeviceError, match=remedy):
        opened(monkeypatch, MockLibrary(capability, version))


def test_a_missing_driver_names_the_remedy(monkeypatch):
    monkeypatch.setattr(driver, "LIBRARY", "libcubelet-missing.so")
    with pytest.raises(DeviceError, match="Install NVIDIA's driver"):
        cuda.open_devices()


def test_listing_makes_no_context(gpu, mock):
    assert gpu.limits.multiprocessors == 132
    assert "context" not in mock.log


def test_memory_round_trips_and_exhaustion_raises(gpu):
    data = np.arange(100, dtype=np.float32)
    np.testing.assert_array_equal(cb.asarray(data, device=gpu).numpy(), data)
    for size in (1 << 28, 1 << 60):
        with pytest.raises(MemoryError):
            cb.empty(size, device=gpu)


def test_launches_from_threads_with_no_context(gpu, mock):
    x = cb.empty(64, device=gpu)

    def launch(cubes):
        for _ in range(50):
            reverse[cubes, 64](x)
        return list(mock.stack)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(launch, range(1, 5))) == [[]] * 4
    assert sorted(one.grid[0] for one in mock.launches) == sorted([1, 2, 3, 4] * 50)
    assert {one[1:4] for one in mock.launches} == {(64, 80_000, 0)}
    assert ("shared limit", 80_000) in mock.log


def test_the_native_entry_launches_until_a_fork(gpu, mock, compiled, monkeypatch):
    program = gpu.load(compiled)
    kinds = (ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_uint64)
    entry = ctypes.CFUNCTYPE(*kinds)(program.native.function)
    arguments = (program.native.context, BLOCK, (ctypes.c_int64 * 3)(2, 3, 4), SIDE_STREAM)
    mock.stack.append(0xD1FF)
    assert entry(*arguments) == 0
    assert mock.stack == [0xD1FF]
    monkeypatch.setattr(driver.forked, "value", 1)
    assert entry(*arguments) != 0
    with pytest.raises(DeviceError, match="spawn"):
        program.launch(BLOCK, (1, 1, 1), [])
    assert mock.launches == [Launch((2, 3, 4), 64, 80_000, SIDE_STREAM, 7)]


def test_machine_code_is_cached_and_unloaded(gpu, mock, compiled, monkeypatch, tmp_path):
    monkeypatch.setenv("CUBELET_CACHE_DIR", str(tmp_path))
    programs = [gpu.load(compiled), gpu.load(compiled)]
    assert mock.log.count("compile") == 1
    programs.pop()
    assert mock.count("module") == 2  # It may still be running.
    gpu.wait()
    assert mock.count("module") == 1


def test_refused_code_raises(gpu, mock, compiled, monkeypatch, tmp_path):
    monkeypatch.setenv("CUBELET_CACHE_DIR", str(tmp_path))
    mock.refuses_ptx = True
    with pytest.raises(DeviceError, match="refused"):
        gpu.load(compiled)
    assert not mock.live


def test_a_foreign_array_sets_the_stream_and_outlives_the_launch(gpu, mock, compiled, foreign):
    program, array = gpu.load(compiled), foreign()
    alive, mock.busy = weakref.ref(array), True
    program.launch_borrowed(BLOCK, (1, 1, 1), [None], [array])
    del array
    assert mock.log[-2:] == [Launch((1, 1, 1), 64, 80_000, SIDE_STREAM, 7), ("record", SIDE_STREAM)]
    assert alive()
    gpu.wait()
    assert not alive() and not mock.count("event")


def test_own_tensors_are_ordered_against_a_foreign_stream(gpu, mock, compiled, foreign):
    program, own = gpu.load(compiled), gpu.allocate(16)
    mock.log.clear()
    program.launch_borrowed(BLOCK, (1, 1, 1), [own, None], [foreign()])
    assert mock.log[:5] == [
        *(("record", 0), ("wait", SIDE_STREAM)),
        *mock.launches,
        *(("record", SIDE_STREAM), ("wait", 0)),
    ]


def test_a_foreign_capture_keeps_the_program_and_refuses_own_tensors(gpu, mock, compiled, foreign):
    program = gpu.load(compiled)
    mock.capturing.add(SIDE_STREAM)
    with pytest.raises(LaunchError, match="captur"):
        program.launch_borrowed(BLOCK, (1, 1, 1), [gpu.allocate(16), None], [foreign()])
    program.launch_borrowed(BLOCK, (1, 1, 1), [None], [foreign()])
    del program
    gc.collect()
    gpu.wait()
    assert mock.log[-1:] == mock.launches and mock.count("module") == 1


def test_timers_and_graphs_leave_nothing_behind(gpu, mock, compiled):
    replay = gpu.record([Dispatch(gpu.load(compiled), BLOCK, (1, 1, 1), [])] * 3)
    assert gpu.time(replay)() == 0.25
    assert mock.log[-3:] == [("record", 0), ("replay", 0), ("record", 0)]
    assert len(mock.launches) == 3
    del replay
    gpu.wait()
    assert not mock.live


def test_dropped_graphs_do_not_pile_up_without_a_sync(gpu, mock):
    for _ in range(1000):
        gpu.record([])
    assert mock.count("executable") <= 256
