import numpy as np
import pytest

import cubelet as cb
from cubelet import ops
from cubelet.ir.types import STORAGE_TYPES
from tests.ops.samples import generator, strided


def awkward(random, shape, dtype):
    """Any bits, with many ties, and among floats both zeros, infinities and NaNs of both signs."""
    if dtype is cb.bool:
        return random.random(shape) < 0.5
    pool = np.frombuffer(random.bytes(400 * dtype.itemsize), dtype.dtype).copy()
    if dtype.is_float:
        pool[:60] = np.tile([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan], 10)
    return random.choice(pool, shape)


def order_of(host, axis, descending=False):
    with np.errstate(invalid="ignore"):
        keys = host.astype(np.float64) if host.dtype.itemsize == 2 else host
    ranks = np.unique(keys, return_inverse=True)[1].reshape(host.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


def assert_same_bits(result, expected):
    assert (result.shape, result.dtype.dtype) == (expected.shape, expected.dtype)
    assert result.numpy().tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", STORAGE_TYPES)
def test_every_type_has_numpys_order(dtype):
    host = awkward(generator(dtype), (9, 61), dtype)
    descending = STORAGE_TYPES.index(dtype) % 2
    found = ops.argsort(host, descending=descending)
    np.testing.assert_array_equal(found, order_of(host, -1, descending), strict=True)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((19, 3), 0, cb.f32), ((2, 331), 1, cb.f64), ((3, 3001), None, cb.f16), ((0, 2), 0, cb.u8)],
)
def test_sort_is_stable_and_keeps_every_bit(device, shape, axis, dtype):
    host = awkward(generator(shape), shape, dtype)
    expected = np.take_along_axis(host, order_of(host, axis), axis)
    assert_same_bits(ops.sort(cb.asarray(host, device=device), axis), expected)


def test_argsort_of_long_strided_lines(device):
    length = 70_001 if device.is_host else 8209
    host, x = strided(generator(), (length, 2), cb.i8, device)
    np.testing.assert_array_equal(ops.argsort(x, 0, True).numpy(), order_of(host, 0, True))


@pytest.mark.parametrize(
    ("shape", "k", "axis", "largest"),
    [((5, 7), 3, 0, False), ((2, 8219), 37, 1, True), ((3, 2), 0, 1, True)],
)
def test_topk_is_the_start_of_a_stable_sort(device, shape, k, axis, largest):
    host = awkward(generator(shape), shape, cb.bf16)
    host[-1, -1] = np.nan  # In a group that is not whole.
    expected = order_of(host, axis, largest).take(range(k), axis)
    found, indices = ops.topk(cb.asarray(host, device=device), k, axis, largest)
    np.testing.assert_array_equal(indices.numpy(), expected)
    assert_same_bits(found, np.take_along_axis(host, expected, axis))


def test_topk_of_most_of_a_row():
    host = awkward(generator(), 700, cb.i32)
    np.testing.assert_array_equal(ops.topk(host, 699)[1], order_of(host, 0, True)[:699])
    with pytest.raises(ValueError, match="from 0 to 700"):
        ops.topk(host, 701)
