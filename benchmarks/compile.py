"""How long a new kernel and the import take, beside Numba and NumPy."""

import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from unittest import mock

import numba
import numpy as np

import cubelet as cb
from benchmarks.harness import Result, best_times

# Each compile gets its own `gain`, so that no cache has seen the kernel.
BODY = """
    left, right = max(i - 1, 0), min(i + 1, len(x) - 1)
    smooth = 0.25 * x[left] + 0.5 * x[i] + 0.25 * x[right]
    total = 0.0
    weight = 1.0
    for k in range(steps):
        term = smooth * weight
        if term > 1.0:
            total += math.sqrt(term)
        elif term < -1.0:
            total -= math.sqrt(-term)
        else:
            total += term * term
        weight *= 0.5
    scaled = total * {gain} + y[i]
    if scaled < 0.0:
        scaled = math.exp(scaled) - 1.0
    limited = min(scaled, 6.0)
    out[i] = limited + abs(smooth) / (1.0 + smooth * smooth)
"""
HEADER = "import math\nimport cubelet as cb\nfrom numba import prange\n"
OURS = "def kernel(x, y, out, steps):\n    i = cb.ABSOLUTE_POS" + BODY
PEER = "def kernel(x, y, out, steps):\n  for i in prange(len(x)):" + BODY


def fresh_functions(folder: str, template: str) -> Iterator[Callable[..., None]]:
    for number in itertools.count(1):
        source = HEADER + template.format(gain=1 + number / 64)
        with tempfile.NamedTemporaryFile("w", suffix=".py", dir=folder, delete=False) as file:
            file.write(source)
        names: dict[str, object] = {}
        exec(compile(source, file.name, "exec"), names)
        yield names["kernel"]


def compile_times() -> Iterator[Result]:
    x, y, ours, theirs = np.random.default_rng(0).standard_normal((4, 1000), np.float32)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, CUBELET_CACHE_DIR=folder),
    ):
        for_cpu, for_wgsl, for_numba = (
            iter(list(itertools.islice(fresh_functions(folder, template), 8)))
            for template in (OURS, OURS, PEER)
        )
        cpu, wgsl, peer = best_times(
            lambda: cb.kernel(next(for_cpu)).over(len(x))(x, y, ours, 5),
            lambda: (
                cb.kernel(next(for_wgsl)).over(len(x)).compile(x, y, ours, 5, target="wgsl").code
            ),
            lambda: numba.njit(next(for_numba), parallel=True)(x, y, theirs, 5),
        )
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
    yield Result("Python to running CPU code, 20 lines", cpu, "Numba parallel", peer, 8)
    yield Result("Python to WGSL, 20 lines", wgsl, "Numba parallel", peer, 30)


def import_times(*modules: str) -> list[float]:
    """Each from fresh bytecode, as after `pip install`, even in a checkout that writes none."""
    script = "import time; t = time.perf_counter(); import {}; print(time.perf_counter() - t)"
    with tempfile.TemporaryDirectory() as folder:
        settings = os.environ | {"PYTHONPYCACHEPREFIX": folder, "PYTHONDONTWRITEBYTECODE": ""}
        commands = [[sys.executable, "-c", script.format(module)] for module in modules]
        rounds = [
            [float(subprocess.check_output(command, env=settings)) for command in commands]
            for _ in range(8)
        ]
    return [min(times) for times in zip(*rounds, strict=True)]


def run() -> Iterator[Result]:
    yield from compile_times()
    ours, peer = import_times("cubelet", "numpy")
    yield Result("import cubelet", ours, "import numpy", peer, 0.5)
