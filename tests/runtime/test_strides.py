"""Views against NumPy's, on the host."""

import math
import random

import numpy as np
import pytest

import cubelet as cb


def random_key(rng, shape):
    def bound(length):
        return rng.choice([None, rng.randint(-length - 2, length + 2)])

    parts = [
        rng.randrange(-length, length)
        if length and rng.random() < 0.2
        else slice(bound(length), bound(length), rng.choice([None, None, 2, -1, -3, 1 << 70]))
        for length in shape[: rng.randint(0, len(shape))]
    ]
    parts.insert(rng.randint(0, len(parts)), None)
    return (*parts[rng.random() < 0.5 and parts[0] is None :], ...)


def random_shape(rng, size):
    shape = []
    for _ in range(rng.randint(0, 3)):
        shape.append(rng.choice([d for d in range(1, size + 1) if size % d == 0] or [2]))
        size //= shape[-1]
    return (*shape, size)


def test_chains_of_views_agree_with_numpy():
    rng = random.Random(0)
    base = np.arange(360, dtype=np.int32).reshape(4, 6, 15)
    for _ in range(300):
        array, tensor = base, cb.from_dlpack(base)
        for _ in range(2):
            key = random_key(rng, array.shape)
            order = rng.sample(range(array[key].ndim), array[key].ndim)
            array, tensor = array[key].transpose(order), tensor[key].transpose(order)
            np.testing.assert_array_equal(tensor.numpy(), array, strict=True)
            assert tensor.is_contiguous == array.flags.c_contiguous
        shape = random_shape(rng, math.prod(array.shape))
        reshaped = np.asarray(tensor.reshape(shape))
        np.testing.assert_array_equal(reshaped, array.reshape(shape), strict=True)
        assert np.shares_memory(reshaped, base) == np.shares_memory(array.reshape(shape), base)


@pytest.mark.parametrize("key", [3, -4, (0, 0, 0), (..., ...), 1.0, [0], True, np.arange(2), "a"])
def test_bad_indices(key):
    with pytest.raises(IndexError):
        cb.empty((3, 4), device="cpu")[key]


@pytest.mark.parametrize("shape", [(5,), (-1, -1), (-1, 5), (-2, -6), (0, -1)])
def test_bad_reshapes(shape):
    with pytest.raises(ValueError):
        cb.empty((3, 4), device="cpu").reshape(shape)


@pytest.mark.parametrize("shape", [(4,), (2, 4), (3, 5)])
def test_bad_broadcasts(shape):
    with pytest.raises(ValueError, match="cannot broadcast"):
        cb.empty((3, 4), device="cpu").broadcast_to(shape)
