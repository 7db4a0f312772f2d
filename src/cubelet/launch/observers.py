"""Lets a thread watch or capture its own launches, for profiles and graphs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cubelet.runtime import hooks
from cubelet.runtime.device import Device, Dispatch
from cubelet.runtime.locks import ForkSafeLock
from cubelet.runtime.tensor import Tensor

if TYPE_CHECKING:
    from cubelet.launch.variants import Variant


class Observed(NamedTuple):
    """A launch that is ready and has not been queued."""

    variant: Variant
    dispatch: Dispatch
    reads: tuple[Tensor, ...]
    """The tensor arguments that the kernel loads from, atomics included."""
    writes: tuple[Tensor, ...]
    tensors: tuple[Tensor, ...]
    """All the tensor arguments. Holding them keeps the dispatch's memory alive."""
    run: Callable[[], None]
    """Queues it, through any observer that was there before."""

    @property
    def name(self) -> str:
        return self.variant.compiled.kernel.name

    @property
    def device(self) -> Device:
        return self.variant.device


Observer = Callable[[Observed], None]


class _Observers(threading.local):
    stack: tuple[Observer, ...] = ()
    owners: tuple[Any, ...] = ()


of_thread = _Observers()
count = np.zeros(1, np.int32)
"""Of all threads. Native launchers leave every launch to Python while there are any."""
_lock = ForkSafeLock()


@contextmanager
def _in_python(is_needed: bool = True) -> Iterator[None]:
    with _lock:
        count[0] += is_needed
    try:
        yield
    finally:
        with _lock:
            count[0] -= is_needed


@contextmanager
def on_behalf_of(arrays: Iterable[Any]) -> Iterator[None]:
    """This thread's launches follow the stream of another library's `arrays`, and these outlive
    them, as if they were arguments."""
    outer = of_thread.owners
    of_thread.owners = (*arrays, *outer)
    try:
        with _in_python():
            yield
    finally:
        of_thread.owners = outer


@contextmanager
def _installed(stack: tuple[Observer, ...], withholds: bool) -> Iterator[None]:
    outer = of_thread.stack, hooks.launches.are_withheld
    of_thread.stack, hooks.launches.are_withheld = stack, withholds
    try:
        with _in_python(bool(stack)):
            yield
    finally:
        of_thread.stack, hooks.launches.are_withheld = outer


def observing(observer: Observer, withholds: bool = False) -> AbstractContextManager[None]:
    """Hands this thread's launches to `observer`. Each runs only if that calls its `run`; where
    it `withholds` them, reading a tensor back is an error."""
    return _installed((*of_thread.stack, observer), withholds or hooks.launches.are_withheld)


def unobserved() -> AbstractContextManager[None]:
    """For launches that are no part of what the user's code is doing."""
    return _installed((), withholds=False)


def notify(launch: Observed, stack: tuple[Observer, ...]) -> None:
    """Passes a launch to the innermost observer."""
    if stack:
        stack[-1](launch._replace(run=lambda: notify(launch, stack[:-1])))
    else:
        launch.run()
