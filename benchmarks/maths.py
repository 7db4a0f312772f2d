"""The maths library on the CPU, beside NumPy's SIMD loops and Numba."""

import math
from collections.abc import Iterator

import numpy as np

import cubelet as cb
from benchmarks.harness import Result, best_times

COUNT = 1 << 24
# Each function's range of inputs, and its target against NumPy.
FUNCTIONS = {
    "exp": (-80, 80, 1),
    "log": (1e-3, 1000, 1),
    "sin": (-100, 100, 1),
    "tanh": (-10, 10, 1),
}


@cb.kernel
def apply(x: cb.Tensor, y: cb.Tensor, function):
    y[cb.ABSOLUTE_POS] = function(x[cb.ABSOLUTE_POS])


def gelu(x):
    return 0.5 * x * (1 + cb.erf(x / math.sqrt(2)))


def beside_numpy(name: str, dtype: type) -> Result:
    low, high, target = FUNCTIONS[name]
    x = np.random.default_rng(0).uniform(low, high, COUNT).astype(dtype)
    y, expected = np.empty_like(x), np.empty_like(x)

    def ours():
        apply.over(COUNT)(x, y, getattr(cb, name))

    def peer():
        getattr(np, name)(x, out=expected)

    ours(), peer()
    np.testing.assert_allclose(y, expected, rtol=8 * np.finfo(dtype).eps)
    our_time, peer_time = best_times(ours, peer)
    title = f"{name} f{8 * x.itemsize} 16M"
    return Result(title, our_time, "NumPy", peer_time, target if dtype is np.float32 else None)


def beside_numba() -> Result:
    import numba

    @numba.njit(parallel=True)
    def numba_gelu(x, y):
        half, one, root_two = np.float32(0.5), np.float32(1), np.float32(math.sqrt(2))
        for i in numba.prange(len(x)):
            y[i] = half * x[i] * (one + math.erf(x[i] / root_two))

    x = np.random.default_rng(0).standard_normal(COUNT, np.float32)
    y, expected = np.empty_like(x), np.empty_like(x)
    works = (lambda: apply.over(COUNT)(x, y, gelu)), (lambda: numba_gelu(x, expected))
    for work in works:
        work()
    np.testing.assert_allclose(y, expected, rtol=1e-6, atol=1e-6)
    our_time, peer_time = best_times(*works)
    return Result("erf GELU f32 16M", our_time, "Numba parallel", peer_time, 8)


def run() -> Iterator[Result]:
    for dtype in (np.float32, np.float64):
        for name in FUNCTIONS:
            yield beside_numpy(name, dtype)
    yield beside_numba()
