"""Runs the groups of a cube in turns, so that one can wait for another. Each has a thread, but
only one runs at a time, and the order is always the same."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

import numpy as np

Condition = Callable[[], bool]


class _Abandoned(Exception):
    """Ends a task after another has failed."""


class Turns:
    def __init__(self) -> None:
        self._waiting: dict[threading.Semaphore, tuple[Condition, Callable[[], Exception]]] = {}
        self._paused = threading.Semaphore(0)
        self._error: BaseException | None = None

    def run(self, tasks: Sequence[Callable[[], object]]) -> None:
        """Raises the first failure, or if all tasks wait for ever, the error of the last to."""
        for task in tasks:
            threading.Thread(target=self._run_task, args=(task,), daemon=True).start()
            self._paused.acquire()
        while self._waiting:
            ready = [turn for turn, (holds, _) in self._waiting.items() if holds()]
            if not ready and not self._error:
                self._error = list(self._waiting.values())[-1][1]()
            turn = ready[0] if ready else next(iter(self._waiting))
            del self._waiting[turn]
            turn.release()
            self._paused.acquire()
        if self._error:
            raise self._error

    def wait_until(self, holds: Condition, stuck: Callable[[], Exception]) -> None:
        while not self._error and not holds():
            turn = threading.Semaphore(0)
            self._waiting[turn] = holds, stuck
            self._paused.release()
            turn.acquire()
        if self._error:
            raise _Abandoned

    def _run_task(self, task: Callable[[], object]) -> None:
        try:
            with np.errstate(all="ignore"):
                task()
        except BaseException as error:
            self._error = self._error or error
        finally:
            self._paused.release()
