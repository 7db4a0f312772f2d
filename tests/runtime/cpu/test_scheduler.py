import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubelet as cb
from cubelet.runtime.cpu import CpuDevice, host_processor
from cubelet.runtime.cpu.scheduler import thread_count
from tests.conformance.support import run

PATIENCE = 2_000_000_000


@pytest.fixture(scope="module")
def three_threads():
    return CpuDevice(host_processor(), threads=3)


@cb.kernel
def meet(arrived, met):
    """Each cube waits for all the others, which only threads of their own can bring."""
    cb.atomic_add(arrived, 0, 1)
    waited = 0
    while cb.atomic_load(arrived, 0) < cb.CUBE_COUNT and waited < PATIENCE:
        waited += 1
    met[cb.CUBE_POS] = waited < PATIENCE


def all_meet(device):
    met = np.zeros(3, bool)
    run(meet[3, 1], device, np.zeros(1, "i4"), met)
    return met.all()


@cb.kernel
def count_up(out, shift):
    out[cb.ABSOLUTE_POS + shift] += cb.ABSOLUTE_POS


def test_few_long_cubes_spread_over_workers_that_were_awake_or_asleep(three_threads):
    for pause in (0, 0, 0.05):
        time.sleep(pause)
        assert all_meet(three_threads)


def test_every_position_runs_once_however_the_range_is_cut(three_threads):
    for n in (1, 15, 17, 20_001, 65_537, 100_001, 1_000_003):
        out = np.zeros(n, "i4")
        run(count_up.over(n), three_threads, out, 0)
        assert np.array_equal(out, np.arange(n))


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_a_small_launch_starts_no_worker():
    device, before = CpuDevice(host_processor(), threads=3), set(os.listdir("/proc/self/task"))
    run(count_up.over(1000), device, np.zeros(1000, "i4"), 0)
    assert set(os.listdir("/proc/self/task")) <= before
    assert all_meet(device)
    assert len(set(os.listdir("/proc/self/task")) - before) == 2


def test_each_thread_gets_its_own_results_and_faults():
    def work(number):
        for _ in range(30):
            out = np.zeros(100_000 + number, "i4")
            if number % 2:
                with pytest.raises(IndexError, match=str(len(out))):
                    count_up.over(len(out))(out, 1)
            else:
                count_up.over(len(out))(out, 0)
                assert np.array_equal(out, np.arange(len(out)))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


def test_a_long_launch_lets_python_run():
    @cb.kernel
    def wait_for_python(flags):
        cb.atomic_store(flags, 0, 1)
        waited = 0
        while cb.atomic_load(flags, 1) == 0 and waited < PATIENCE:
            waited += 1
        flags[2] = cb.atomic_load(flags, 1)

    flags = np.zeros(3, "i4")
    thread = threading.Thread(target=wait_for_python[1, 1], args=(flags,))
    thread.start()
    while not flags[0] and thread.is_alive():
        time.sleep(0.001)
    flags[1] = 1
    thread.join()
    assert flags[2] == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_its_own_workers(three_threads):
    assert all_meet(three_threads)
    child = os.fork()
    if not child:
        try:
            os._exit(0 if all_meet(three_threads) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_ctrl_c_ends_a_launch_between_cubes():
    @cb.kernel
    def slow(done, steps):
        value = 0.0
        for k in range(steps):
            value = value * 0.5 + k
        done[cb.CUBE_POS] = value + 1

    done = np.zeros(100_000, "f4")
    for _ in range(3):  # The native launcher takes over after the first calls.
        slow[len(done), 1](done, 0)
    done.fill(0)
    timer = threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        slow[len(done), 1](done, 300_000)
    assert not done.all()
    slow[len(done), 1](done, 0)
    assert done.all()


def test_large_arrays_fit_a_thread_with_a_small_stack():
    @cb.kernel
    def kernel(out):
        common, own = cb.shared(200_000, cb.i32), cb.local(4000, cb.i32)
        for j in range(cb.UNIT_POS, len(common), cb.CUBE_DIM):
            common[j] = j
        own[cb.UNIT_POS * 60] = 1
        cb.sync_cube()
        out[cb.UNIT_POS] = common[199_999 - cb.UNIT_POS] + own[out[cb.UNIT_POS]]

    out = np.zeros(64, "i4")
    kernel[1, 64](out.copy())
    previous = threading.stack_size(128 << 10)
    try:
        thread = threading.Thread(target=kernel[1, 64], args=(out,))
        thread.start()
        thread.join()
    finally:
        threading.stack_size(previous)
    assert np.array_equal(out, 199_999 - np.arange(64) + (np.arange(64) == 0))


def test_the_number_of_threads_can_be_set(monkeypatch):
    monkeypatch.setenv("CUBELET_NUM_THREADS", "5")
    assert thread_count() == 5
    for bad in ("0", "-1", "two", "1e9", "99999999"):
        monkeypatch.setenv("CUBELET_NUM_THREADS", bad)
        with pytest.raises(cb.DeviceError, match="CUBELET_NUM_THREADS"):
            thread_count()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="the system has no affinity")
def test_the_number_of_threads_follows_affinity(monkeypatch):
    monkeypatch.delenv("CUBELET_NUM_THREADS", raising=False)
    script = (
        "import os, cubelet; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "print(cubelet.device('cpu').limits.multiprocessors)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"1"
