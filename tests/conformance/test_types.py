"""Every element type, in every kind of memory."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubelet as cb
from cubelet.ir.types import STORAGE_TYPES
from tests.conformance.support import run

OPTIONAL = {cb.i64, cb.u64, cb.f64}
NARROW = [dtype for dtype in STORAGE_TYPES if dtype.bits < 32]


def sample(dtype, size):
    """Values over the type's whole range, its ends among them."""
    random = np.random.default_rng(size)
    if dtype.is_float:
        values = random.standard_normal(size) * 10.0 ** random.integers(-1, 4, size)
        values[:4] = [0.0, -0.0, np.inf, -np.inf]
        return np.where(abs(values) < 1e-3, np.copysign(0, values), values).astype(dtype.dtype)
    values = random.integers(dtype.min, dtype.max, size, dtype.dtype, endpoint=True)
    values[:2] = dtype.min, dtype.max
    return values


def assert_same_bits(actual, expected):
    bits = f"u{expected.itemsize}"
    assert actual.dtype == expected.dtype
    assert_array_equal(actual.view(bits), expected.view(bits))


def test_a_device_has_a_type_or_refuses_it(device):
    """Tests of a type that a device lacks are deselected, so this bounds which it may lack."""
    lacking = {dtype for dtype in STORAGE_TYPES if not device.supports(dtype)}
    assert lacking <= (OPTIONAL if device.name.startswith(("wgpu", "vulkan")) else set())
    for dtype in lacking:
        with pytest.raises(cb.DeviceError, match=dtype.name):
            cb.asarray(np.zeros(4, dtype.dtype), device=device)


@cb.kernel
def through_every_memory(x, out):
    tile, own = cb.shared(cb.CUBE_DIM, x.dtype), cb.local(3, x.dtype)
    u = cb.UNIT_POS
    own[u % 3] = x[cb.ABSOLUTE_POS]
    tile[u] = own[(u + 3 * len(x)) % 3]
    cb.sync_cube()
    out[cb.ABSOLUTE_POS] = tile[cb.CUBE_DIM - 1 - u]


@pytest.mark.parametrize("dtype", STORAGE_TYPES, ids=str)
def test_values_keep_their_bits(device, dtype):
    x = sample(dtype, 9 * 33)
    out = cb.empty(len(x), dtype, device=device)
    run(through_every_memory[9, 33], device, x, out)
    assert_same_bits(out.numpy(), x.reshape(9, 33)[:, ::-1].ravel())


@cb.kernel
def interleave(x, out):
    """Neighbouring elements are written by different cubes, and every fifth by none."""
    k = cb.UNIT_POS * cb.CUBE_COUNT + cb.CUBE_POS
    if k % 5:
        out[k] = x[k]


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_narrow_writes_spare_their_neighbours(device, dtype):
    size = 63 * 64
    x, expected = sample(dtype, size), sample(dtype, size + 4)
    out = cb.asarray(expected.copy(), device=device)
    run(interleave[63, 64], device, x, out[1:-3])
    np.copyto(expected[1:-3], x, where=np.arange(size) % 5 != 0)
    assert_same_bits(out.numpy(), expected)


def test_stores_narrow_and_loads_widen(device):
    @cb.kernel
    def narrow(whole, real, integers, floats, back):
        i = cb.ABSOLUTE_POS
        for k, out in enumerate((*integers, *floats)):
            out[i] = whole[i] if k < len(integers) else real[i]
            back[k, i] = cb.f32(out[i])

    whole = np.array([0, 127, 128, 255, 256, -1, -129, 40000, 65536, -32769], np.int32)
    ties = [1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1 + 3 * 2**-8]
    real = np.array([*ties, 0.1, -2.7, 65504, 65519, 1000.3, 0], np.float32)
    integers = [np.zeros(10, name) for name in ("i1", "u1", "i2", "u2")]
    floats = [np.zeros(10, dtype.dtype) for dtype in (cb.f16, cb.bf16)]
    back = np.zeros((6, 10), np.float32)
    run(narrow[1, 10], device, whole, real, integers, floats, back)
    for out, source, widened in zip(integers + floats, [whole] * 4 + [real] * 2, back, strict=True):
        assert_same_bits(out, source.astype(out.dtype))
        assert_array_equal(widened, out.astype(np.float32))


def test_any_byte_but_zero_is_true(device):
    @cb.kernel
    def count(flags, out):
        i = cb.ABSOLUTE_POS
        out[i] = flags[i] + (not flags[i]) * 10

    octets, out = np.array([0, 1, 2, 128, 255], np.uint8), np.zeros(5, np.int32)
    run(count.over(5), device, octets.view(np.bool_), out)
    assert out.tolist() == [10, 1, 1, 1, 1]


@pytest.mark.parametrize("dtype", [cb.i32, cb.u32, cb.f32, cb.i64, cb.u64, cb.f64], ids=str)
def test_scalar_arguments_keep_their_bits(device, dtype):
    @cb.kernel
    def store(out, flag, a: dtype, b: dtype):
        out[0], out[1] = (a, b) if flag else (b, a)

    x = sample(dtype, 6)
    for pair in (x[:2], x[2:4], x[4:]):
        out = np.zeros_like(pair)
        run(store[1, 1], device, out, True, *pair.tolist())
        assert_same_bits(out, pair)
