"""`cb.profile`: the device time and bandwidth of each kernel."""

from __future__ import annotations

import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from cubelet.launch import observers
from cubelet.launch.bench import format_seconds
from cubelet.launch.observers import Observed
from cubelet.runtime.tensor import Tensor

# Each unread timer holds a driver's object.
_MOST_UNREAD = 256


class Event(NamedTuple):
    """One launch."""

    kernel: str
    device: str
    queued: float
    """Seconds after the profile began, by the host's clock."""
    seconds: float
    nbytes: int
    """The size of the tensors that it reads, plus that of those it writes."""


class Row(NamedTuple):
    """All launches of one kernel on one device."""

    kernel: str
    device: str
    launches: int
    seconds: float
    nbytes: int

    @property
    def bandwidth(self) -> float:
        """In bytes a second, if the kernel goes over each of its tensors once."""
        return self.nbytes / self.seconds if self.seconds else math.nan


def _footprint(tensors: Iterable[Tensor]) -> int:
    distinct = {(id(one.buffer), one.address, one.form): one for one in tensors}.values()
    return sum(
        math.prod(n for n, stride in zip(one.shape, one.strides, strict=True) if stride or not n)
        * one.dtype.itemsize
        for one in distinct
    )


class Profile:
    """Print it for a table."""

    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._events: list[Event] = []
        self._unread: list[tuple[Event, Callable[[], float]]] = []

    def _observe(self, launch: Observed) -> None:
        nbytes = _footprint(launch.reads) + _footprint(launch.writes)
        event = Event(launch.name, launch.device.name, time.perf_counter() - self._start, 0, nbytes)
        self._unread.append((event, launch.device.time(launch.run)))
        if len(self._unread) >= _MOST_UNREAD:
            self._read_timers()

    def _read_timers(self) -> None:
        unread, self._unread = self._unread, []
        self._events += [event._replace(seconds=timer()) for event, timer in unread]

    @property
    def events(self) -> list[Event]:
        """In the order of launch."""
        self._read_timers()
        return self._events

    @property
    def rows(self) -> list[Row]:
        """The longest first."""
        groups = defaultdict(list)
        for event in self.events:
            groups[event.kernel, event.device].append(event)
        rows = [
            Row(*key, len(events), sum(e.seconds for e in events), sum(e.nbytes for e in events))
            for key, events in groups.items()
        ]
        return sorted(rows, key=lambda row: -row.seconds)

    def table(self) -> str:
        rows = self.rows
        total = sum(row.seconds for row in rows) or 1
        cells = [("kernel", "device", "launches", "total", "share", "mean", "GB/s")]
        for row in rows:
            times = format_seconds(row.seconds), f"{row.seconds / total:.0%}"
            mean, rate = format_seconds(row.seconds / row.launches), f"{row.bandwidth / 1e9:.1f}"
            cells.append((row.kernel, row.device, str(row.launches), *times, mean, rate))
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        template = "  ".join(f"{{:{'<' if k < 2 else '>'}{n}}}" for k, n in enumerate(widths))
        return "\n".join(template.format(*line) for line in cells)

    __repr__ = table

    def trace(self) -> dict[str, Any]:
        """In the Trace Event format, with a track for each device. A launch is drawn from when
        it was queued, or from the end of the one before if that is later."""
        tracks: dict[str, int] = {}
        free_at: dict[str, float] = defaultdict(float)
        entries: list[dict[str, Any]] = []
        for kernel, device, queued, seconds, nbytes in self.events:
            place = {"pid": 1, "tid": tracks.setdefault(device, len(tracks) + 1)}
            if device not in free_at:
                entries.append(place | {"ph": "M", "name": "thread_name", "args": {"name": device}})
            start = max(queued, free_at[device])
            free_at[device] = start + seconds
            span = {"ph": "X", "name": kernel, "ts": start * 1e6, "dur": seconds * 1e6}
            entries.append(place | span | {"args": {"bytes": nbytes}})
        return {"traceEvents": entries}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the trace as JSON, which Perfetto opens."""
        Path(path).write_text(json.dumps(self.trace()))


@contextmanager
def profile() -> Iterator[Profile]:
    """`with cb.profile() as p:` times each launch of this thread by the device's own clock."""
    recorded = Profile()
    with observers.observing(recorded._observe):
        yield recorded
    recorded._read_timers()
