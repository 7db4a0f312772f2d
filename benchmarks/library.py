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
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import cubelet as cb
from benchmarks._library_chart import chart
from benchmarks._library_rows import ROWS, M, Row, chosen
from benchmarks._library_shapes import shapes
from benchmarks.harness import Result, Unavailable, format_seconds, geometric_mean
from cubelet.launch.kernel import HOT_AFTER

CHART = Path(__file__).parent.parent / "docs" / "library.svg"
PORTABLE = ("vulkan", "wgpu")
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


_uploaded: dict[Any, cb.Tensor] = {}


def upload(x: torch.Tensor, device: str) -> cb.Tensor:
    key = (x.dtype, x.numel())
    if x.numel() < M or key not in _uploaded:
        _uploaded[key] = cb.asarray(x.cpu(), device=device)
    return _uploaded[key].reshape(*x.shape)


@cache
def prepared(contender: str, name: str) -> Callable[[], object]:
    """In a worker: the row as torch.compile, CuPy, `vulkan` or `wgpu` runs it, compiled."""
    (row,) = (row for row in ROWS if row.name == name)
    inputs = row.inputs("cuda")
    if contender == "CuPy":
        import cupy

        work = partial(row.array, cupy, *map(cupy.from_dlpack, inputs))
        work()
    elif contender == "torch.compile":
        work = partial(torch.compile(row.torch, dynamic=False), *inputs)
        row.check(cb.from_dlpack(work()), inputs, CHECKED_STEP)
    else:
        work = partial(row.ours, *(upload(x, contender) for x in inputs))
        row.check(work(), inputs, CHECKED_STEP)
    torch.cuda.empty_cache()
    return work


def prepare_in_worker(contender: str, name: str) -> None:
    device_time(cb.device(contender if contender in PORTABLE else "cuda"), lambda: None)
    prepared(contender, name)


def time_in_worker(contender: str, name: str) -> float:
    device = cb.device(contender if contender in PORTABLE else "cuda")
    return device_time(device, prepared(contender, name))


def start_workers(rows: Sequence[Row], stack: ExitStack) -> dict[tuple[str, str], Executor]:
    """The process of each contender and row. They compile side by side, and are timed in turn."""

    @cache
    def worker(contender: str, number: int) -> Executor:
        return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    workers = {}
    for number, row in enumerate(rows):
        wanted = dict.fromkeys(PORTABLE, 0)
        if row.compiles:
            wanted["torch.compile"] = number
        if row.array and row.work != "top 64":  # CuPy's argpartition is a whole sort.
            wanted["CuPy"] = number % 3
        workers |= {(each, row.name): worker(each, which) for each, which in wanted.items()}
    for each in set(workers.values()):  # Each takes a while to end, so all are told at once.
        stack.callback(each.shutdown, wait=False, cancel_futures=True)
    return workers


def first_call(row: Row) -> float:
    inputs = row.inputs("cuda")
    tensors = [cb.from_dlpack(x) for x in inputs]
    start = time.perf_counter()
    result = row.ours(*tensors)
    seconds = time.perf_counter() - start
    row.check(result, inputs)
    return seconds


def table(rows: Sequence[Row], stack: ExitStack) -> Iterator[Result]:
    workers = start_workers(rows, stack)
    preparing = [worker.submit(prepare_in_worker, *job) for job, worker in workers.items()]
    device = cb.device("cuda")
    for future in preparing:
        future.result()
    first_calls = {row.name: first_call(row) for row in rows}  # Once the cores are free.

    source, target = torch.randn(2, 128 * M, device="cuda")
    rate = 2 * source.nbytes / device_time(device, partial(target.copy_, source))
    print(f"{device.description}: a copy moves {rate / 1e9:.0f} GB/s")
    times: dict[str, dict[str, float]] = {}
    against_cuda: dict[str, list[Result]] = {name: [] for name in PORTABLE}
    floors = []
    for row in rows:
        inputs = row.inputs("cuda")
        ours = device_time(device, partial(row.ours, *map(cb.from_dlpack, inputs)))
        peers = {"torch": device_time(device, partial(row.torch, *inputs))}
        for job, worker in workers.items():
            if job[1] == row.name:
                peers[job[0]] = worker.submit(time_in_worker, *job).result()
        for name in PORTABLE:
            against_cuda[name].append(Result(f"{name}: {row.name}", peers.pop(name), "cuda", ours))
        times[row.name] = {"Cubelet": ours, **peers}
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
    if len(rows) == len(ROWS):
        title = f"{torch.cuda.get_device_name()}: speed relative to the fastest (longer is better)"
        CHART.write_text(chart(title, times), encoding="utf-8")


def run(words: Sequence[str] = ()) -> Iterator[Result]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        # First calls must compile, so no cache may hold their kernels.
        settings = {"CUBELET_CACHE_DIR": folder, "CUDA_CACHE_DISABLE": "1"}
        stack.enter_context(
            mock.patch.dict(os.environ, settings, TORCHINDUCTOR_COMPILE_THREADS="1")
        )
        if not torch.cuda.is_available():
            raise Unavailable("it needs an NVIDIA GPU")
        if rows := chosen(words):
            yield from table(rows, stack)
        if not words or "shapes" in words:
            yield from shapes(cb.device("cuda"), 64 * M)


if __name__ == "__main__":
    for line in run(sys.argv[1:]):
        print(line, flush=True)
