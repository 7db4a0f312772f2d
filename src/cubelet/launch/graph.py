"""`cb.graph`: launches that are captured once and replayed in one call."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from cubelet.errors import LaunchError
from cubelet.ir.host import Slot
from cubelet.launch import observers
from cubelet.launch.observers import Observed
from cubelet.runtime.device import Device, Dispatch


class _Stretch:
    """Consecutive launches on one device."""

    def __init__(self, device: Device, launches: list[Observed]) -> None:
        self._device = device
        self._dispatches = [launch.dispatch for launch in launches]
        self._is_borrowed = any(not one.buffer for launch in launches for one in launch.tensors)
        self._can_report = any(one.program.compiled.kernel.reports for one in self._dispatches)
        self._recorded = self._record()

    def _record(self) -> tuple[int, Callable[[], None]]:
        status = self._device.faults.address()
        return status, self._device.record([_reporting_to(status, d) for d in self._dispatches])

    def replay(self) -> None:
        device = self._device
        device.require_usable()
        device.faults.poll()
        status, replay = self._recorded
        if device.is_host and status != device.faults.address():  # Each thread has its own.
            _, replay = self._recorded = self._record()
        try:
            replay()
        finally:
            if self._can_report:
                device.faults.launched(self._is_borrowed)


def _reporting_to(status: int, dispatch: Dispatch) -> Dispatch:
    block = bytearray(dispatch.block)
    for value, dtype, offset in dispatch.program.compiled.layout.fields:
        if value == Slot("status"):
            block[offset : offset + dtype.itemsize] = status.to_bytes(dtype.itemsize, "little")
    return dispatch._replace(block=bytes(block))


def _queue(launch: Observed) -> None:
    faults = launch.device.faults
    program, block, grid, buffers = _reporting_to(faults.address(), launch.dispatch)
    try:
        program.launch(block, grid, buffers)
    finally:
        faults.launched()


class Graph:
    """A sequence of launches with fixed arguments. It keeps their tensors alive."""

    def __init__(self, launches: Iterable[Observed] = ()) -> None:
        self.result: Any = None
        """What the captured function returned."""
        self._capture: AbstractContextManager[None] | None = None
        self._launches = list(launches)
        self._record()

    def _record(self) -> None:
        by_device = itertools.groupby(self._launches, lambda launch: launch.device)
        self._stretches = [_Stretch(device, list(launches)) for device, launches in by_device]

    def __len__(self) -> int:
        return len(self._launches)

    def __repr__(self) -> str:
        return f"<cubelet graph of {len(self)} launches>"

    def __enter__(self) -> Graph:
        if self._capture or self._launches:
            raise LaunchError("a graph is captured only once")
        self._capture = observers.observing(self._launches.append, withholds=True)
        self._capture.__enter__()
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        assert self._capture
        self._capture.__exit__(None, None, None)
        if not kind:
            self._record()
            self._capture = None

    def replay(self) -> Any:
        """Queues the launches again, and returns `result`."""
        if self._capture:
            raise LaunchError("the capture of this graph has not ended, or has failed")
        if stack := observers.of_thread.stack:
            for launch in self._launches:
                observers.notify(launch._replace(run=partial(_queue, launch)), stack)
        else:
            for stretch in self._stretches:
                stretch.replay()
        return self.result

    __call__ = replay


def graph(function: Callable[..., Any] | None = None, /, *args: Any, **kwargs: Any) -> Graph:
    """Captures this thread's launches without running them. Calling the graph runs them all.

    Write `g = cb.graph(function, *args)`, or `with cb.graph() as g:` around the launches.
    Numbers, shapes and captured globals stay as they were; what tensors hold may change.
    """
    captured = Graph()
    if function is not None:
        with captured:
            captured.result = function(*args, **kwargs)
    return captured
