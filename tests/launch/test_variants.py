"""How many variants launches breed, and what a kernel keeps."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubelet as cb
from cubelet.launch import observers, variants
from cubelet.launch.call import Call
from tests.runtime.recording import RecordingDevice, RecordingProgram


def copying():
    @cb.kernel
    def copy(x, out):
        out[cb.position()] = x[cb.position()]

    return copy


def test_lengths_of_zero_and_one_have_the_signature_of_any_other():
    k, target = copying(), cb.device("cpu").target
    base = np.zeros((5, 6), np.float32)
    arrays = [base, base[:1], base[::4][:1], base[:0], base[:, :0], base[0, :, None], base[:1, :1]]
    calls = [Call(k.bind((x, base.copy()), {}), True, (1, 1)) for x in arrays]
    assert len({call.signature(target, k.options) for call in calls}) == 1


def test_assumptions_breed_only_a_few_variants():
    @cb.kernel
    def gather(x, a, b, c, d, e):
        x[0] = x.get(a, 0) + x[b] + x[c] + x[d] + x[e]

    x = cb.empty(4, device=RecordingDevice())
    for bits in range(32):
        gather[1, 1](x, *(9 * (bits >> k & 1) for k in range(5)))
    assert len(gather.variants) <= variants.ASSUMING_VARIANTS + 1


def test_a_launch_that_faults_does_not_leave_its_checks_to_good_ones():
    k, x, used = copying(), np.zeros(8, np.float32), []
    for _ in range(2):
        with pytest.raises(IndexError):
            k.over(9)(x, x)
        with observers.observing(used.append):
            k.over(8)(x, x)
    assert [launch.dispatch.program.compiled.kernel.reports for launch in used] == [(), ()]
    assert len(k.variants) == 2


def test_what_a_kernel_keeps_is_bounded(monkeypatch):
    monkeypatch.setattr(variants, "KEPT_SIGNATURES", 3)

    @cb.kernel
    def store(out, given: cb.Comptime[int]):
        out[0] = captured + given

    out = cb.empty(1, cb.i32, "check")
    for captured in range(variants.KEPT_TRACES + 3):
        store[1, 1](out, 0)
        assert out.item() == captured
    assert len(store.variants) == variants.KEPT_TRACES
    for given in range(1, 6):
        store[1, 1](out, given)
    assert len(store.variants) == 3


def test_an_observer_gets_its_own_threads_launches_hot_or_not():
    k, x, out = copying(), np.ones(3, np.float32), np.zeros(3, np.float32)
    for _ in range(40):
        k.over(3)(x, x.copy())
    outer, inner, elsewhere = [], [], np.zeros(3, np.float32)
    with observers.observing(outer.append), observers.observing(inner.append):
        k.over(3)(x, out)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(k.over(3), x, elsewhere).result()
    (seen,) = inner
    assert (seen.name, seen.reads[0].owner is x, seen.writes[0].owner is out) == ("copy", 1, 1)
    seen.run()
    assert (out.sum(), elsewhere.sum(), len(outer)) == (0, 3, 1)
    outer[0].run()
    assert out.sum() == 3


def test_launches_on_behalf_of_foreign_arrays_borrow_them(monkeypatch):
    k, x, owner, borrowed = copying(), cb.empty(3, device=RecordingDevice()), object(), []
    monkeypatch.setattr(RecordingProgram, "launch_borrowed", lambda *args: borrowed.append(args[4]))
    for _ in range(40):
        k.over(3)(x, x)
    with observers.on_behalf_of([owner]):
        k.over(3)(x, x)
    k.over(3)(x, x)
    assert (borrowed, len(x.device.launches)) == ([[owner]], 41)


def test_a_fault_on_the_host_is_raised_in_the_thread_that_caused_it():
    k, barrier = copying(), threading.Barrier(4)

    def count_faults(extra):
        x, faults = np.zeros(50_000, np.float32), 0
        barrier.wait()
        for _ in range(100):
            try:
                k.over(len(x) + extra)(x, x)
            except IndexError:
                faults += 1
        return faults

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count_faults, [0, 1, 0, 1])) == [0, 100, 0, 100]


@pytest.mark.parametrize("warm_launches", [1, 40])
def test_an_interrupt_ends_a_long_launch(warm_launches):
    @cb.kernel
    def spin(x, steps):
        value = x[0]
        for _ in range(steps):
            value = cb.sqrt(value + 2)
        x[1 + cb.CUBE_POS % 2] = value

    x = np.zeros(3, np.float32)
    for _ in range(warm_launches):
        spin[2, 1](x, 1)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
            spin[60_000, 1](x, 1_000_000)
    finally:
        signal.signal(signal.SIGINT, previous)
    spin[2, 1](x, 100)
    assert x.tolist() == [0, 2, 2]
