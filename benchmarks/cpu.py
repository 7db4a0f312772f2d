"""Plain scalar kernels on the CPU, with bounds checks on, beside Numba's `parallel=True`."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numba
import numpy as np
import scipy.special
from numba import prange

import cubelet as cb
from benchmarks.harness import Result, best_times, geometric_mean

ELEMENTS, SIDE, BODIES, PIXELS, STEPS, BINS = 1 << 24, 4096, 8192, 2048, 256, 256
f32 = np.float32  # Numba's literals are f64, so its kernels cast them.
parallel = numba.njit(parallel=True)
random = np.random.default_rng(0)


class Workload(NamedTuple):
    """Each side fills the array that it is given."""

    ours: Callable[[np.ndarray], None]
    peer: Callable[[np.ndarray], None]
    expected: np.ndarray
    target: float = 0.9
    tolerance: float = 1e-5
    """Of the mean error, relative to the mean magnitude."""


@cb.kernel
def saxpy_kernel(a, x, y, out):
    i = cb.ABSOLUTE_POS
    out[i] = a * x[i] + y[i]


@parallel
def saxpy_numba(a, x, y, out):
    for i in prange(len(x)):
        out[i] = a * x[i] + y[i]


def saxpy():
    x, y = random.standard_normal((2, ELEMENTS), f32)
    return Workload(
        lambda out: saxpy_kernel.over(len(x))(2.5, x, y, out),
        lambda out: saxpy_numba(f32(2.5), x, y, out),
        2.5 * x + y,
    )


@cb.kernel
def gelu_kernel(x, y):
    i = cb.ABSOLUTE_POS
    y[i] = 0.5 * x[i] * (1 + cb.erf(x[i] / math.sqrt(2)))


@parallel
def gelu_numba(x, y):
    for i in prange(len(x)):
        y[i] = f32(0.5) * x[i] * (f32(1) + math.erf(x[i] / f32(math.sqrt(2))))


def gelu():
    x = random.standard_normal(ELEMENTS, f32)
    return Workload(
        lambda out: gelu_kernel.over(len(x))(x, out),
        lambda out: gelu_numba(x, out),
        0.5 * x * (1 + scipy.special.erf(x / math.sqrt(2))),
        target=8,
    )


@cb.kernel
def mandelbrot_kernel(out, steps):
    i, j = cb.position()
    cx, cy = j * (3.0 / PIXELS) - 2.0, i * (3.0 / PIXELS) - 1.5
    x, y, n = 0.0, 0.0, 0
    while n < steps and x * x + y * y <= 4.0:
        x, y = x * x - y * y + cx, 2.0 * x * y + cy
        n += 1
    out[i, j] = n


@parallel
def mandelbrot_numba(out, steps):
    for i in prange(PIXELS):
        for j in range(PIXELS):
            cx, cy = f32(j) * f32(3 / PIXELS) - f32(2), f32(i) * f32(3 / PIXELS) - f32(1.5)
            x, y, n = f32(0), f32(0), 0
            while n < steps and x * x + y * y <= f32(4):
                x, y = x * x - y * y + cx, f32(2) * x * y + cy
                n += 1
            out[i, j] = n


def mandelbrot():
    expected = np.empty((PIXELS, PIXELS), np.int32)
    mandelbrot_numba(expected, STEPS)
    return Workload(
        lambda out: mandelbrot_kernel.over(out.shape)(out, STEPS),
        lambda out: mandelbrot_numba(out, STEPS),
        expected,
        target=8,
        tolerance=2e-3,  # The boundary is chaotic, and Cubelet fuses multiplies with adds.
    )


@cb.kernel
def n_body_kernel(position, mass, out):
    i = cb.ABSOLUTE_POS
    x, y, z = position[i, 0], position[i, 1], position[i, 2]
    ax, ay, az = 0.0, 0.0, 0.0
    for j in range(len(mass)):
        dx, dy, dz = position[j, 0] - x, position[j, 1] - y, position[j, 2] - z
        square = dx * dx + dy * dy + dz * dz + 0.01
        pull = mass[j] / (square * math.sqrt(square))
        ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
    out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


@parallel
def n_body_numba(position, mass, out):
    for i in prange(len(mass)):
        x, y, z = position[i, 0], position[i, 1], position[i, 2]
        ax, ay, az = f32(0), f32(0), f32(0)
        for j in range(len(mass)):
            dx, dy, dz = position[j, 0] - x, position[j, 1] - y, position[j, 2] - z
            square = dx * dx + dy * dy + dz * dz + f32(0.01)
            pull = mass[j] / (square * math.sqrt(square))
            ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
        out[i, 0], out[i, 1], out[i, 2] = ax, ay, az


def n_body():
    position, mass = random.standard_normal((BODIES, 3), f32), random.random(BODIES, f32)
    expected = np.empty_like(position)
    for i, body in enumerate(position):
        distance = position - body
        expected[i] = mass * (np.square(distance).sum(axis=1) + 0.01) ** -1.5 @ distance
    return Workload(
        lambda out: n_body_kernel.over(BODIES)(position, mass, out),
        lambda out: n_body_numba(position, mass, out),
        expected,
        target=8,
    )


@cb.kernel
def stencil_kernel(x, out):
    i, j = cb.position()
    around = x[i, j + 1] + x[i + 2, j + 1] + x[i + 1, j] + x[i + 1, j + 2]
    out[i, j] = 0.2 * (around + x[i + 1, j + 1])


@parallel
def stencil_numba(x, out):
    for i in prange(out.shape[0]):
        for j in range(out.shape[1]):
            around = x[i, j + 1] + x[i + 2, j + 1] + x[i + 1, j] + x[i + 1, j + 2]
            out[i, j] = f32(0.2) * (around + x[i + 1, j + 1])


def stencil():
    x = random.standard_normal((SIDE, SIDE), f32)
    return Workload(
        lambda out: stencil_kernel.over(out.shape)(x, out),
        lambda out: stencil_numba(x, out),
        0.2 * (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] + x[1:-1, 1:-1]),
    )


@cb.kernel
def softmax_kernel(x, out):
    row, highest = cb.ABSOLUTE_POS, -math.inf
    for j in range(x.shape[1]):
        highest = max(highest, x[row, j])
    total = 0.0
    for j in range(x.shape[1]):
        power = math.exp(x[row, j] - highest)
        out[row, j] = power
        total += power
    scale = 1 / total
    for j in range(x.shape[1]):
        out[row, j] *= scale


@cb.kernel
def softmax_by_planes(x, out):
    row, columns = cb.CUBE_POS, x.shape[1]
    highest = -math.inf
    for j in range(cb.UNIT_POS, columns, cb.CUBE_DIM):
        highest = max(highest, x[row, j])
    highest = cb.plane_max(highest)
    total = 0.0
    for j in range(cb.UNIT_POS, columns, cb.CUBE_DIM):
        power = math.exp(x[row, j] - highest)
        out[row, j] = power
        total += power
    scale = 1 / cb.plane_sum(total)
    for j in range(cb.UNIT_POS, columns, cb.CUBE_DIM):
        out[row, j] *= scale


@parallel
def softmax_numba(x, out):
    for row in prange(x.shape[0]):
        highest = f32(-math.inf)
        for j in range(x.shape[1]):
            highest = max(highest, x[row, j])
        total = f32(0)
        for j in range(x.shape[1]):
            power = math.exp(x[row, j] - highest)
            out[row, j] = power
            total += power
        scale = f32(1) / total
        for j in range(x.shape[1]):
            out[row, j] *= scale


def softmax(by_planes=False):
    x, plane = random.standard_normal((SIDE, SIDE), f32), cb.device("cpu").limits.plane_dim
    launch = softmax_by_planes[SIDE, plane] if by_planes else softmax_kernel.over(SIDE)
    return Workload(
        lambda out: launch(x, out),
        lambda out: softmax_numba(x, out),
        scipy.special.softmax(x, axis=1),
    )


@cb.kernel
def histogram_kernel(x, counts):
    counts[x[cb.ABSOLUTE_POS]] += 1


@parallel
def histogram_numba(x, counts, threads):
    private = np.zeros((threads, BINS), np.int32)
    for thread in prange(threads):
        bins = private[thread]
        for value in x[thread * len(x) // threads : (thread + 1) * len(x) // threads]:
            bins[value] += 1
    counts[:] = private.sum(axis=0)


def histogram():
    x, threads = random.integers(BINS, size=ELEMENTS, dtype=np.int32), numba.get_num_threads()

    def ours(counts):
        counts.fill(0)
        histogram_kernel.over(len(x))(x, counts)

    return Workload(
        ours,
        lambda counts: histogram_numba(x, counts, threads),
        np.bincount(x).astype(np.int32),
        tolerance=0,
    )


@cb.kernel
def sum_kernel(x, total):
    total[0] += x[cb.ABSOLUTE_POS]


@parallel
def sum_numba(x, out):
    total = f32(0)
    for i in prange(len(x)):
        total += x[i]
    out[0] = total


def total():
    x = random.random(ELEMENTS, f32)

    def ours(out):
        out.fill(0)
        sum_kernel.over(len(x))(x, out)

    expected = np.array([x.sum(dtype=np.float64)], f32)
    return Workload(ours, lambda out: sum_numba(x, out), expected, tolerance=1e-3)


WORKLOADS = {
    "saxpy 16M": saxpy,
    "erf GELU 16M": gelu,
    "Mandelbrot 2048 x 2048, 256 steps": mandelbrot,
    "n-body 8192": n_body,
    "5-point stencil 4096 x 4096": stencil,
    "row softmax 4096 x 4096": softmax,
    "histogram 16M, 256 bins": histogram,
    "sum 16M": total,
}


def measure(name: str, workload: Workload) -> Result:
    expected, out = workload.expected.astype(np.float64), np.empty_like(workload.expected)
    for side in (workload.ours, workload.peer):
        out.fill(99)
        side(out)
        error = np.abs(out - expected).mean() / np.abs(expected).mean()
        assert error <= workload.tolerance, f"{name}: an error of {error}"
    # Not in turns: each side's idle threads spin for a while, and would slow the other's.
    (ours,), (peer,) = (best_times(lambda f=f: f(out)) for f in (workload.ours, workload.peer))
    return Result(name, ours, "Numba parallel", peer, workload.target)


def run() -> Iterator[Result]:
    results = []
    for name, make in WORKLOADS.items():
        results.append(measure(name, make()))
        yield results[-1]
    yield geometric_mean("geometric mean", results, target=3.5)
    yield measure("row softmax, a plane for each row", softmax(by_planes=True))
