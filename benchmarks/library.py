"""`cubelet.ops` on an NVIDIA GPU, beside torch, torch.compile and CuPy.

`python -m benchmarks.library sum softmax shapes` runs only the rows with such words in their names,
and the random shapes. A whole run also draws docs/library.svg.
"""

from __future__ import annotations

import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import cubelet as cb
from benchmarks._library_chart import chart
from benchmarks._library_rows import BF16, M, Row, chosen
from benchmarks._library_shapes import shapes
from benchmarks.harness import Result, Unavailable, format_seconds, geometric_mean
from cubelet.launch.kernel import HOT_AFTER

CHART = Path(__file__).parent.parent / "docs" / "library.svg"
SAMPLES = 15
# Far more than the cache holds, so that the host has queued the work by the end of the flush.
FLUSH_BYTES = 512 * M
CHECKED_STEP = 101
"""Of a large result that has to be read back, one element in this many is checked."""


def device_time(device: cb.Device, work: Callable[[], object]) -> float:
    """The median seconds by the device's clock, with its cache flushed before each call."""
    flush, samples = cb.empty(FLUSH_BYTES // 4, cb.u32, device), []
    deadline = time.perf_counter() + 0.05
    for _ in range(HOT_AFTER + 1):
        work()
        device.sync()
        if time.perf_counter() > deadline:
            break
    while len(samples) < 3 or (len(samples) < SAMPLES and sum(samples) < 0.05):
        flush[...] = 1
        samples.append(device.time(work)())
    return statistics.median(samples)


@cache
def compiled(name: str) -> Callable[[], object]:
    (row,) = chosen([name])
    inputs = row.inputs("cuda")
    work = partial(torch.compile(row.torch, dynamic=False), *inputs)
    row.check(cb.from_dlpack(work()), inputs)
    return work


def compile_in_worker(name: str) -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    device_time(cb.device("cuda"), compiled(name))


def time_in_worker(name: str) -> float:
    return device_time(cb.device("cuda"), compiled(name))


class Portable:
    """The rows on `vulkan` or `wgpu`."""

    def __init__(self, name: str) -> None:
        self.device = cb.device(name)
        self._uploaded: dict[Any, cb.Tensor] = {}

    def _upload(self, x: torch.Tensor) -> cb.Tensor:
        is_large = x.numel() > M
        key = (x.dtype, x.numel())
        if not is_large or key not in self._uploaded:
            self._uploaded[key] = cb.asarray(x.cpu(), device=self.device)
        return self._uploaded[key].reshape(*x.shape)

    def checked(self, row: Row, inputs: Sequence[torch.Tensor]) -> Callable[[], object]:
        work = partial(row.ours, *map(self._upload, inputs))
        row.check(work(), inputs, CHECKED_STEP)
        return work


def peer_times(row: Row, inputs: Sequence[torch.Tensor]) -> dict[str, float]:
    import cupy

    works = {"torch": partial(row.torch, *inputs)}
    if row.array and row.work != "top 64":  # CuPy's argpartition is a whole sort.
        works["CuPy"] = partial(row.array, cupy, *map(cupy.from_dlpack, inputs))
    return {name: device_time(cb.device("cuda"), work) for name, work in works.items()}


def table(rows: Sequence[Row], stack: ExitStack) -> Iterator[Result]:
    device, spawn = cb.device("cuda"), multiprocessing.get_context("spawn")
    workers = {
        r.name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for r in rows if r.compiles
    }
    compiling = [worker.submit(compile_in_worker, name) for name, worker in workers.items()]
    portable = {name: Portable(name) for name in ("vulkan", "wgpu")}

    first_calls, portable_works = {}, {}
    for row in rows:  # All that is not timed by the device overlaps the compiling.
        inputs = row.inputs("cuda")
        tensors = [cb.from_dlpack(x) for x in inputs]
        start = time.perf_counter()
        result = row.ours(*tensors)
        first_calls[row.name] = time.perf_counter() - start
        row.check(result, inputs)
        portable_works[row.name] = {n: each.checked(row, inputs) for n, each in portable.items()}
    for future in compiling:
        future.result()

    source, target = torch.randn(2, 128 * M, device="cuda")
    rate = 2 * source.nbytes / device_time(device, partial(target.copy_, source))
    print(f"{device.description}: a copy moves {rate / 1e9:.0f} GB/s")
    times: dict[str, dict[str, float]] = {}
    against_cuda: dict[str, list[Result]] = {name: [] for name in portable}
    floors = []
    for row in rows:
        inputs = row.inputs("cuda")
        ours = device_time(device, partial(row.ours, *map(cb.from_dlpack, inputs)))
        peers = peer_times(row, inputs)
        if row.compiles:
            peers["torch.compile"] = workers[row.name].submit(time_in_worker, row.name).result()
        times[row.name] = {"Cubelet": ours, **peers}
        for name, work in portable_works[row.name].items():
            seconds = device_time(portable[name].device, work)
            against_cuda[name].append(Result(f"{name}: {row.name}", seconds, "cuda", ours))
        if row.moved:
            floor, bound = row.moved * inputs[0].nbytes / rate, 1 / 1.2 if row.is_bounded else None
            floors.append(Result(row.name, ours, "floor", floor, bound))
        best = min(peers, key=peers.__getitem__)
        others = [f"{name} {format_seconds(peers[name])}" for name in peers if name != best]
        yield Result(row.name, ours, best, peers[best], 1 / 1.05, ", ".join(others))

    against_torch = [Result(name, t["Cubelet"], "torch", t["torch"]) for name, t in times.items()]
    yield geometric_mean("geometric mean", against_torch, 2)
    if usual := [result for result in against_torch if "cumsum axis 0" not in result.name]:
        yield geometric_mean("geometric mean without cumsum axis 0", usual)
    yield from floors
    for name, results in against_cuda.items():
        yield from results
        yield geometric_mean(f"{name}: geometric mean", results, 1 / 1.25)
    slowest = max(first_calls, key=first_calls.__getitem__)
    median = format_seconds(statistics.median(first_calls.values()))
    yield Result(
        "slowest first call", first_calls[slowest], "limit", 1, 1, f"{slowest}; median {median}"
    )
    if len(rows) == len(chosen([])):
        title = f"{torch.cuda.get_device_name()}: speed relative to the fastest (longer is better)"
        CHART.write_text(chart(title, times), encoding="utf-8")


def run(words: Sequence[str] = ()) -> Iterator[Result]:
    # First calls must compile, so no cache may hold their kernels.
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    if not torch.cuda.is_available():
        raise Unavailable("it needs an NVIDIA GPU")
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(mock.patch.dict(os.environ, CUBELET_CACHE_DIR=folder))
        if rows := chosen(words):
            yield from table(rows, stack)
        if not words or "shapes" in words:
            yield from shapes(cb.device("cuda"), 64 * M)


if __name__ == "__main__":
    for line in run(sys.argv[1:]):
        print(line, flush=True)
