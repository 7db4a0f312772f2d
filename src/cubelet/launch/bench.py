"""`cb.bench`: how long a function's work takes on its device."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

from cubelet.errors import LaunchError
from cubelet.ir.types import U32
from cubelet.launch import observers
from cubelet.launch.kernel import HOT_AFTER
from cubelet.runtime import registry
from cubelet.runtime.creation import DeviceLike, empty
from cubelet.runtime.device import Device

_SAMPLE_SECONDS = 1e-3  # Far longer than a timestamp takes.
_FEWEST_SAMPLES = 5
_FLUSH_BYTES = 256 << 20  # More than any cache holds.


def format_seconds(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.4g} {unit}"


class Timing(float):
    """The median seconds of one call, by the device's clock."""

    samples: tuple[float, ...]
    wall: float
    """The median by the host's clock, with the wait for the device."""

    @property
    def best(self) -> float:
        return min(self.samples)

    def __repr__(self) -> str:
        spread = f"{format_seconds(self.best)} to {format_seconds(max(self.samples))}"
        return f"{format_seconds(self)} (median of {len(self.samples)}, from {spread})"


def bench(
    function: Callable[[], object],
    *,
    device: DeviceLike = None,
    seconds: float = 0.2,
    cold: bool = False,
) -> Timing:
    """Times `function()` for about `seconds`, with compiling left out and queued work included.

    The device is the one that it launches on. `cold=True` flushes the caches before each call.
    """
    timed = _first_call(function, device)
    deadline = time.perf_counter() + seconds
    for _ in range(HOT_AFTER):
        calls = max(1, int(_SAMPLE_SECONDS / _sample(timed, function, 1)[1]))
        if time.perf_counter() > deadline:
            break
    if not cold:  # A single call is mostly the cost of timing it.
        calls = max(1, int(_SAMPLE_SECONDS / _sample(timed, function, calls)[1]))
    flush = min(_FLUSH_BYTES, timed.limits.max_buffer_bytes) // U32.itemsize
    samples: list[tuple[float, float]] = []
    deadline = time.perf_counter() + seconds
    while len(samples) < _FEWEST_SAMPLES or time.perf_counter() < deadline:
        if cold:
            empty(flush, U32, timed)[...] = 1
        samples.append(_sample(timed, function, 1 if cold else calls))
    on_device, on_host = zip(*samples, strict=True)
    timing = Timing(statistics.median(on_device))
    timing.samples, timing.wall = on_device, statistics.median(on_host)
    return timing


def _first_call(function: Callable[[], object], device: DeviceLike) -> Device:
    """Compiles what the function launches, and finds the device to time."""
    used: dict[Device, None] = {}

    def note(launch: observers.Observed) -> None:
        used[launch.device] = None
        launch.run()

    with observers.observing(note):
        function()
    for one in used:
        one.sync()
    if device is None and len(used) > 1:
        names = " and ".join(one.name for one in used)
        raise LaunchError(f"the function launches on {names}. Choose one to time with device=")
    return registry.device(device or next(iter(used), "cpu"))


def _sample(device: Device, function: Callable[[], object], calls: int) -> tuple[float, float]:
    """The seconds of a call, by the device's clock and by the host's."""

    def work() -> None:
        for _ in range(calls):
            function()

    start = time.perf_counter()
    elapsed = device.time(work)()
    wall = time.perf_counter() - start
    device.sync()
    return elapsed / calls, wall / calls
