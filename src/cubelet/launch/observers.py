"""Lets a thread watch or capture its own launches, for profiles and graphs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from cubelet.runtime.device import Device, Dispatch
from cubelet.runtime.locks import ForkSafeLock
from cubelet.runtime.tensor import Tensor


class Observed(NamedTuple):
    """A launch that is ready and has not been queued."""

    name: str
    device: Device
    dispatch: Dispatch
    reads: tuple[Tensor, ...]
    """The tensor arguments that the kernel loads from, atomics included."""
    writes: tuple[Tensor, ...]
    tensors: tuple[Tensor, ...]
    """All the tensor arguments. Holding them keeps the dispatch's memory alive."""
    run: Callable[[], None]
    """Queues it, through any observer that was there before."""


Observer = Callable[[Observed], None]


class _Observers(threading.local):
    stack: tuple[Observer, ...] = ()


of_thread = _Observers()
count = np.zeros(1, np.int32)
"""Of all threads. Native launchers leave every launch to Python while there are any."""
_lock = ForkSafeLock()


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """Hands this thread's launches to `observer`. Each runs only if that calls its `run`."""
    outer = of_thread.stack
    of_thread.stack = (*outer, observer)
    with _lock:
        count[0] += 1
    try:
        yield
    finally:
        of_thread.stack = outer
        with _lock:
            count[0] -= 1


def notify(launch: Observed, stack: tuple[Observer, ...]) -> None:
    """Passes a launch to the innermost observer."""
    if stack:
        stack[-1](launch._replace(run=lambda: notify(launch, stack[:-1])))
    else:
        launch.run()
