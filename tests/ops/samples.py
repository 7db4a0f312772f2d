"""Seeded arrays in awkward layouts, as a NumPy view and the same view on a device."""

import zlib

import numpy as np

import cubelet as cb


def generator(*key):
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


def values(random, shape, dtype):
    if dtype.is_float:
        return np.asarray(random.standard_normal(shape)).astype(dtype.dtype)
    if dtype is cb.bool:
        return np.asarray(random.random(shape) < 0.5)
    return random.integers(max(dtype.min, -100), 100, shape).astype(dtype.dtype)


def strided(random, shape, dtype, device):
    """Each axis may be offset, stepped or reversed, and they may lie in any order."""
    order = random.permutation(len(shape)) if random.random() < 0.5 else np.arange(len(shape))
    slices, lengths = [], []
    for axis in order:
        start, step = int(random.choice([0, 0, 1, 4])), int(random.choice([1, 1, 1, 1, 2, -1]))
        end = start + shape[axis] * abs(step)
        slices.append((slice(start, end), slice(None, None, step)))
        lengths.append(end + int(random.choice([0, 0, 3])))
    host = values(random, lengths, dtype)
    views = host, cb.asarray(host, device=device)
    if not shape:
        return views
    cut, stepped = zip(*slices, strict=True)
    return tuple(x[cut][stepped].transpose(*np.argsort(order).tolist()) for x in views)


def tolerance(dtype):
    return {cb.bf16: 1e-2, cb.f16: 2e-3, cb.f32: 2e-5, cb.f64: 1e-12}.get(dtype, 0)


def assert_close(result, expected):
    limit = tolerance(result.dtype)
    assert result.shape == np.shape(expected)
    if not limit:
        return np.testing.assert_array_equal(result.numpy(), expected)
    np.testing.assert_allclose(result.numpy().astype(float), expected, limit, limit)
