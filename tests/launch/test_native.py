"""The native launchers against the general path."""

import dataclasses
import gc
import random
import sys
import types

import numpy as np
import pytest

import cubelet as cb
from cubelet.launch import kernel as kernel_module
from cubelet.launch.call import Call
from cubelet.launch.kernel import HOT_AFTER, Kernel
from tests.runtime.recording import RecordingDevice


@pytest.fixture
def slow(monkeypatch):
    """Gets an item for each launch that takes the general path."""
    launches, general = [], Kernel._launch

    def counted(*args):
        launches.append(None)
        general(*args)

    monkeypatch.setattr(Kernel, "_launch", counted)
    return launches


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(kernel_module, "HOT_AFTER", 0)


def scaled_copy():
    @cb.kernel
    def scaled_copy(x, out, scale=1.0, shift=0):
        i = cb.ABSOLUTE_POS
        out.flat[i] = x.flat[i] * scale + shift

    return scaled_copy


def warm(launch, *args, **kwargs):
    for _ in range(HOT_AFTER):
        launch(*args, **kwargs)


def test_new_sizes_and_values_stay_on_the_fast_path(slow):
    k = scaled_copy()
    saved = k.over(1)
    warm(k.over(8), np.ones(8, np.float32), np.ones(8, np.float32), shift=2, scale=0.5)
    assert len(slow) == HOT_AFTER
    for length in (1, 2, 3, 1000):
        x = np.arange(length, dtype=np.float32)
        out = np.empty_like(x)
        k.over(length)(x, out, scale=length / 4, shift=-length)
        np.testing.assert_array_equal(out, x * (length / 4) - length)
    saved(x, out, scale=0.0, shift=5)
    assert (out[0], len(slow)) == (5, HOT_AFTER)


def test_the_first_launches_build_no_launcher():
    k, x = scaled_copy(), np.ones(4, np.float32)
    for _ in range(HOT_AFTER - 1):
        k.over(4)(x, x)
    assert not k.over(4).route.launchers


def random_view(rng, bases):
    view = rng.choice(bases).reshape(8, 16)
    for _ in range(rng.randrange(3)):
        start, stop = rng.choice([(0, None), (0, 1), (4, None), (1, 3), (0, 0)])
        view = rng.choice([view, view.T])[start : stop : rng.choice([1, 1, 1, 2])]
        view = view[::-1] if rng.random() < 0.1 else view
    return view[:1].broadcast_to(view.shape) if rng.random() < 0.05 else view


@pytest.mark.parametrize("language", ["ptx", "wgsl"])
@pytest.mark.parametrize("is_over", [True, False])
def test_a_launcher_takes_only_what_the_general_path_would(language, is_over, eager, slow):
    device, k, rng = RecordingDevice(language), scaled_copy(), random.Random(0)
    bases = [cb.empty(128, device=device) for _ in range(2)]

    def random_call():
        count = rng.choice([1, 4, 128, 128, 0, 70_000, 1 << 31])
        launch = k.over(count) if is_over else k[(count, 2), rng.choice([32, 32, 32, 64])]
        scalars = rng.choice([0.1, 1e300, -0.0]), rng.choice([0, -7, 5, 9, 1 << 31, 1 << 63])
        return launch, (random_view(rng, bases), random_view(rng, bases), *scalars)

    for _ in range(24):
        launch, args = random_call()
        try:
            launch(*args)
        except cb.LaunchError:
            continue
    taken = 0
    for _ in range(1500):
        launch, args = random_call()
        if any(launcher(launch.extent, args, {}) for launcher in launch.route.launchers):
            program, block, grid, buffers = device.launches[-1]
            call = Call(k.bind(args, {}), is_over, launch.extent)
            trace = k.variants.trace_for(call, call.signature(device.target, k.options), device)
            call.check_writes(trace.traced.written)
            assert call.units and not call.copy_overlapped_inputs(trace.traced.written)
            (variant,) = (one for one in trace.variants if one.program is program)
            assert all(map(call.holds, variant.compiled.kernel.assumptions))
            assert variant.dispatch_for(call)[1:] == (block, grid, list(buffers))
            taken += 1
    assert taken > 50


def unaligned():
    return np.zeros(17, np.uint8)[1:].view(np.float32)


def read_only():
    return np.frombuffer(bytes(16), np.float32)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (read_only, "read-only"),
        (unaligned, "not aligned"),
        (lambda: np.zeros(4, ">f4"), "swapped"),
        (lambda: np.zeros(4, np.complex64), "no element type"),
        (lambda: np.broadcast_arrays(np.zeros(4, np.float32)[:1], np.zeros(4))[0], "broadcast"),
        (lambda: np.ma.zeros(4, np.float32), "mask"),
        (lambda: cb.zeros(4, device="check"), "one device"),
    ],
)
def test_a_hot_kernel_refuses_what_a_cold_one_does(make, message):
    k, x = scaled_copy(), np.ones(4, np.float32)
    warm(k.over(4), x, x.copy())
    with pytest.raises(cb.LaunchError, match=message):
        k.over(4)(x, make())


@pytest.mark.parametrize(
    ("annotation", "good", "bad"),
    [
        (cb.u8, [0, 255], [256, -1, 1.0]),
        (cb.i32, [np.int64(-(1 << 31))], [np.int64(1 << 31)]),
        (cb.u64, [1, (1 << 64) - 1], [-1, 1 << 64]),
        (int, [np.uint64(3)], [np.uint64(1 << 63)]),
        (float, [3, 1 << 80], [10**400, "3"]),
        (cb.bf16, [0.1, 1e300], [None]),
        (cb.f32, [0.1, 16777217.0], [1j]),
        (bool, [np.True_, np.False_], [1]),
    ],
)
def test_scalars_are_converted_alike(annotation, good, bad, eager, slow):
    @cb.kernel
    def store(out, value: annotation):
        out[0] = cb.f64(value)

    out = np.zeros(1)
    store[1, 1](out, good[0])
    for value in good:
        store[1, 1](out, value)
        assert out[0] == float(annotation(value))
    assert len(slow) == 1
    for value in bad:
        with pytest.raises(cb.LaunchError, match="'value'"):
            store[1, 1](out, value)


def test_a_fresh_lambda_stays_fast_and_a_changed_closure_is_seen(eager, slow):
    @cb.kernel
    def apply(x, function):
        x[0] = function(x[0])

    def adding(amount):
        return lambda value: value + amount

    x = np.zeros(1, np.int32)
    for _ in range(3):
        apply[1, 1](x, adding(1))
    assert (x[0], len(slow)) == (3, 1)
    apply[1, 1](x, adding(10))
    look_alike = adding(1)
    apply[1, 1](x, look_alike)
    look_alike.__closure__[0].cell_contents = 100
    apply[1, 1](x, look_alike)
    assert x[0] == 114


@pytest.mark.parametrize("device", ["cpu", "check"], indirect=True)
def test_no_reference_is_leaked(device, eager, slow):
    @cb.kernel
    def first(tensors, name):
        tensors[0][0] = len(name)

    tensor, name = cb.zeros(1, device=device), "".join("name")
    first[1, 1]([tensor], name)
    watched = (tensor, tensor.form, tensor.buffer, name)
    gc.collect()
    before = list(map(sys.getrefcount, watched))
    for _ in range(20):
        first[1, 1]([tensor], name)
        assert not first[1, 1].route.launchers[0]((1, 1), ([tensor], "other"), {})
    gc.collect()
    assert (list(map(sys.getrefcount, watched)), len(slow)) == (before, 1)


def test_cupy_arrays_are_read_through_their_attributes(eager, slow, monkeypatch):
    class Array:
        """CuPy's interface, over host memory."""

        __module__ = "cupy"

        def __init__(self, array):
            self.data = types.SimpleNamespace(ptr=array.ctypes.data, device_id=0)
            self.shape, self.strides, self.dtype = array.shape, array.strides, array.dtype
            self.array, self.__dlpack_device__ = array, array.__dlpack_device__

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

    stream = types.SimpleNamespace(ptr=0)
    cuda = types.SimpleNamespace(get_current_stream=lambda: stream)
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(cuda=cuda))
    k = scaled_copy()
    for stream.ptr, length in [(0, 8), (0, 20), (5, 30)]:
        x, out = np.arange(2 * length, dtype=np.float32)[::2], np.empty(length, np.float32)
        k.over(length)(Array(x), Array(out), 2.0)
        np.testing.assert_array_equal(out, 2 * x)
    assert len(slow) == 1


@dataclasses.dataclass(frozen=True)
class Frozen:
    items: object


def test_compile_time_groups_are_compared_by_content(eager, slow):
    @cb.kernel
    def total(out, sizes: cb.Comptime, config: cb.Comptime):
        out[0] = sum(sizes) + sum(config.items)

    out, items = np.zeros(1), [10]
    config = Frozen(items)
    for _ in range(2):
        total[1, 1](out, (int("1000"), float("2")), config)
    assert (out[0], len(slow)) == (1012, 1)
    total[1, 1](out, (1000, 2), config)
    items[0] = 20
    total[1, 1](out, (1000, 2), config)
    assert (out[0], len(slow)) == (1022, 3)
