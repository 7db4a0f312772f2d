"""The two kernels that the documentation opens with."""

import math

import numpy as np
from numpy.testing import assert_allclose

import cubelet as cb


@cb.kernel
def gelu(x: cb.Tensor, y: cb.Tensor):
    i = cb.ABSOLUTE_POS
    y[i] = 0.5 * x[i] * (1 + cb.erf(x[i] / math.sqrt(2)))


@cb.kernel
def row_sums(x: cb.Tensor, out: cb.Tensor):
    partial = cb.shared(cb.CUBE_DIM // cb.PLANE_DIM, cb.f32)
    total = 0.0
    for j in range(cb.UNIT_POS, x.shape[1], cb.CUBE_DIM):
        total += x[cb.CUBE_POS, j]
    total = cb.plane_sum(total)
    if cb.plane_elect():
        partial[cb.PLANE_POS] = total
    cb.sync_cube()
    if cb.UNIT_POS == 0:
        total = 0.0
        for p in range(cb.CUBE_DIM // cb.PLANE_DIM):
            total += partial[p]
        out[cb.CUBE_POS] = total


X = np.random.default_rng(0).standard_normal(1 << 16, dtype=np.float32)
GELU = [0.5 * x * (1 + math.erf(x / math.sqrt(2))) for x in X.tolist()]


def test_gelu_on_numpy_arrays():
    y = np.empty_like(X)
    gelu.over(len(X))(X, y)
    assert_allclose(y, GELU, rtol=1e-5, atol=1e-6)


def test_gelu(device):
    y = cb.empty(len(X), device=device)
    gelu.over(len(X))(cb.asarray(X, device=device), y)
    assert_allclose(y.numpy(), GELU, rtol=1e-5, atol=1e-6)


def test_row_sums(device):
    for rows, columns in [(64, 1024), (3, 1000), (5, 4)]:
        x = X[: rows * columns].reshape(rows, columns)
        sums = cb.empty(rows, cb.f32, device=device)
        row_sums[rows, 256](cb.asarray(x, device=device), sums)
        assert_allclose(sums.numpy(), x.sum(axis=1, dtype=np.float64), rtol=1e-5, atol=1e-4)
