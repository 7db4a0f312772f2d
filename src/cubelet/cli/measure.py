"""`cubelet bench`: what a device can do, through ordinary checked kernels."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

import cubelet as cb
from cubelet.launch.bench import format_seconds

_COPIED_BYTES = 256 << 20  # Far more than any cache holds.
_CHAINS, _STEPS_A_PASS, _PASSES = 4, 16, 64


@cb.kernel
def _copy(source: Any, target: Any) -> None:
    target[cb.ABSOLUTE_POS] = source[cb.ABSOLUTE_POS]


@cb.kernel
def _multiply_add(x: Any, factor: float, passes: int) -> None:
    chains = [x[cb.ABSOLUTE_POS] + k for k in range(_CHAINS)]
    for _ in range(passes):
        for _step in cb.unroll(range(_STEPS_A_PASS)):
            chains = [cb.fma(value, factor, factor) for value in chains]
    x[cb.ABSOLUTE_POS] = sum(chains)


def _random(length: int, device: cb.Device) -> cb.Tensor:
    return cb.asarray(np.random.default_rng(0).random(length, np.float32), device=device)


def _is_slow(device: cb.Device) -> bool:
    return device.is_host or device.is_software


def _bandwidth(device: cb.Device) -> str:
    length = min(_COPIED_BYTES, device.limits.max_buffer_bytes) // cb.f32.itemsize
    source = _random(length, device)
    seconds = cb.bench(functools.partial(_copy.over(length), source, cb.empty_like(source)))
    return f"{2 * source.nbytes / seconds / 1e9:,.1f} GB/s"


def _arithmetic(device: cb.Device) -> str:
    x = _random(1 << (16 if _is_slow(device) else 22), device)
    seconds = cb.bench(functools.partial(_multiply_add.over(x.size), x, 0.5, _PASSES))
    return f"{2 * x.size * _CHAINS * _STEPS_A_PASS * _PASSES / seconds / 1e9:,.1f} GFLOP/s"


def _launch(device: cb.Device) -> str:
    source, target = _random(32, device), _random(32, device)
    return format_seconds(cb.bench(lambda: _copy.over(32)(source, target)).wall)


_MEASURES: dict[str, Callable[[cb.Device], str]] = {
    "copy bandwidth": _bandwidth,
    "f32 arithmetic": _arithmetic,
    "launch": _launch,
}


def report(devices: Sequence[cb.Device], console: Console, progress_console: Console) -> None:
    if any(device.target.language == "check" for device in devices):
        raise cb.DeviceError("the check device is an interpreter, and has no speed to measure")
    figures: dict[cb.Device, list[str]] = {device: [] for device in devices}
    with Progress(console=progress_console, transient=True) as progress:
        task = progress.add_task("", total=len(figures) * len(_MEASURES))
        for device, (name, measure) in itertools.product(figures, _MEASURES.items()):
            progress.update(task, description=f"{device.name}: {name}")
            figures[device].append(measure(device))
            progress.advance(task)
    table = Table("device", *_MEASURES, "hardware", box=None)
    for device, row in figures.items():
        table.add_row(device.name, *row, device.description)
    console.print(table)
