"""A lock that a forked child never inherits in the held state."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable


def after_fork(action: Callable[[], None]) -> None:
    """Runs `action` in each forked child, on systems that fork."""
    if os.name == "posix":
        os.register_at_fork(after_in_child=action)


class ForkSafeLock:
    """Re-entrant, for `with`."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _LOCKS.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()


_LOCKS: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()


def _renew_locks() -> None:
    for lock in _LOCKS:
        lock._lock = threading.RLock()


after_fork(_renew_locks)
