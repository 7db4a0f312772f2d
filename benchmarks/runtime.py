"""The runtime around a launch: the disk cache, allocation, graphs, and memory over a long run."""

from __future__ import annotations

import importlib.util
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import cubelet as cb
from benchmarks.harness import Result, best_times

LAUNCHES = 1_000_000

FIRST_CALL = """
import math, time
import numpy as np
x = np.linspace(-3, 3, 1000, dtype=np.float32)
y = np.empty_like(x)
start = time.perf_counter()
import {module}
imported = time.perf_counter()
{code}
end = time.perf_counter()
assert np.allclose(y, [0.5 * v * (1 + math.erf(v / math.sqrt(2))) for v in x], atol=1e-6)
print(end - imported, end - start)
"""
GELUS = {
    "cubelet": """
@cubelet.kernel
def gelu(x, y):
    i = cubelet.ABSOLUTE_POS
    y[i] = 0.5 * x[i] * (1 + math.erf(x[i] / math.sqrt(2)))
gelu.over(len(x))(x, y)""",
    "numba": """
@numba.njit(parallel=True, cache=True)
def gelu(x, y):
    for i in numba.prange(len(x)):
        y[i] = 0.5 * x[i] * (1 + math.erf(x[i] / math.sqrt(2)))
gelu(x, y)""",
}


def second_process() -> Iterator[Result]:
    """From the kernel's definition to its result, in a process that finds it on disk."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"CUBELET_CACHE_DIR": folder, "NUMBA_CACHE_DIR": folder}
        # Both get compiled bytecode, as an installed package has.
        environment |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        for module, code in GELUS.items():
            script = Path(folder, f"gelu_{module}.py")
            script.write_text(FIRST_CALL.format(module=module, code=code))
            outputs = [
                subprocess.check_output([sys.executable, script], env=environment) for _ in range(5)
            ]
            times.append(min(tuple(map(float, output.split())) for output in outputs[1:]))
    ours, peer = times
    yield Result("cached kernel, second process", ours[0], "Numba cache=True", peer[0], 10.0)
    yield Result("the same, with the import", ours[1], "Numba cache=True", peer[1])


def allocation(device: cb.Device) -> Iterator[Result]:
    import torch

    name = device.name.partition(":")[0]
    if name in ("cpu", "cuda"):
        where = torch.device(name)
        ours, peer = best_times(
            lambda: cb.empty((64, 64), cb.f32, device),
            lambda: torch.empty((64, 64), dtype=torch.float32, device=where),
            calls=20_000,
        )
        yield Result(f"allocate and drop, {device.name}", ours, "torch.empty", peer, 1.0)


@cb.kernel
def touch(x: cb.Tensor, total: cb.Tensor):
    x[len(x) - 1] = 1
    total[0] += x[len(x) - 1]


def long_run(device: cb.Device) -> Iterator[Result]:
    """Launches on tensors of random sizes, whose second half should grow nothing."""
    rng, total, held = random.Random(0), cb.zeros(1, cb.i32, device), [None] * 8
    halves = []
    for _ in range(2):
        start = time.perf_counter()
        for step in range(LAUNCHES // 2):
            held[step % 8] = x = cb.empty(rng.randint(1, 1 << rng.randint(1, 18)), cb.i32, device)
            touch[1, 1](x, total)
        device.sync()
        seconds = (time.perf_counter() - start) / (LAUNCHES // 2)
        host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        halves.append((seconds, host, device.memory_stats().reserved >> 20))
    assert total.item() == LAUNCHES
    (first, *before), (second, *after) = halves
    note = f"peak host {before[0]} to {after[0]} MiB, pool {before[1]} to {after[1]} MiB"
    yield Result(f"a million launches, {device.name}", second, "their first half", first, note=note)


@cb.kernel
def increment(x: cb.Tensor):
    x[cb.ABSOLUTE_POS] += 1


def replay(device: cb.Device) -> Iterator[Result]:
    """200 small dependent kernels, until the last has ended."""
    x = cb.zeros(256, cb.f32, device)

    def launches() -> None:
        for _ in range(200):
            increment.over(256)(x)

    graph = cb.graph(launches)
    graph()
    assert (x.numpy() == 200).all()
    name = f"graph of 200 kernels, {device.name}"
    ours, direct = best_times(
        lambda: (graph(), device.sync()), lambda: (launches(), device.sync()), calls=20
    )
    yield Result(name, ours, "the launches", direct)
    if device.name.startswith("cuda"):
        import torch

        y, torch_graph = torch.zeros(256, device="cuda"), torch.cuda.CUDAGraph()
        with torch.cuda.graph(torch_graph):
            for _ in range(200):
                y += 1
        ours, peer = best_times(
            lambda: (graph(), device.sync()),
            lambda: (torch_graph.replay(), torch.cuda.synchronize()),
            calls=20,
        )
        yield Result(name, ours, "torch CUDA graph", peer, 1.0)


def run() -> Iterator[Result]:
    # A software GPU takes minutes over a million launches.
    devices = [one for one in cb.devices() if not one.is_software and "check" not in one.name]
    for device in devices:
        yield from long_run(device)
        yield from replay(device)
    if importlib.util.find_spec("torch"):
        for device in devices:
            yield from allocation(device)
    yield from second_process()
