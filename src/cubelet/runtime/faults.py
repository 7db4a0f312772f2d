"""Brings what kernels leave in the status words to the user: faults and printed lines."""

from __future__ import annotations

import atexit
import sys
import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from cubelet.errors import KernelFault
from cubelet.ir import status
from cubelet.ir.core import Kernel
from cubelet.runtime.locks import ForkSafeLock, after_fork

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cubelet.runtime.device import Device


class _ThreadStatus(threading.local):
    """On the host each thread has its own words, so a fault is raised where it was launched."""

    address = 0
    words: NDArray[Any]

    def ready(self) -> _ThreadStatus:
        if not self.address:
            self.words = np.zeros(status.STATUS_BYTES // 4, np.uint32)
            self.address = self.words.ctypes.data
        return self


thread_status = _ThreadStatus()


class Faults:
    """The status words of one device."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = ForkSafeLock()
        self._numbers: dict[tuple[Any, ...], int] = {}
        self._kernels: list[Kernel] = []
        self.pending = np.zeros(1, np.uint32)
        """Set after each launch that can report, so that a sync after the others reads nothing."""
        self.unattended = np.zeros(1, np.uint32)
        """Set after such a launch on another library's arrays, whose user may never sync."""
        self.faulted: set[int] = set()
        """The numbers of the kernels that have faulted."""
        atexit.register(self._collect_at_exit)
        after_fork(lambda: self.pending.fill(0))

    def number_of(self, kernel: Kernel) -> int:
        """What a lowered kernel is called in the status words. The name outlives its code."""
        key = (kernel.name, kernel.reports)
        with self._lock:
            if key not in self._numbers:
                self._kernels.append(
                    Kernel(kernel.name, kernel.signature, kernel.target, reports=kernel.reports)
                )
                self._numbers[key] = len(self._kernels)
            return self._numbers[key]

    def address(self) -> int:
        """Where a kernel launched by this thread reports."""
        device = self._device
        return thread_status.ready().address if device.is_host else device.status.address

    def launched(self, is_borrowed: bool = False) -> None:
        """Follows each launch that can report."""
        if self._device.is_host:
            self.collect()
        else:
            self.pending[0] = 1
            if is_borrowed:
                self.unattended[0] = 1

    def poll(self) -> None:
        """Raises an unattended fault that has already happened. With none, it does not wait."""
        view = self._device.status_view
        if self.unattended[0] and view is not None and view[status.FLAGS]:
            self._device.sync()

    def collect(self) -> None:
        """Writes the lines and raises the fault of the launches that have ended."""
        if self._device.is_host:
            words = _take(thread_status.ready().words)
        else:
            with self._lock:
                words = self._take_from_device()
        if words is not None:
            fault, lines = status.decode(words, lambda number: self._kernels[number - 1])
            if lines:
                print("\n".join(lines))
            if fault:
                self.faulted.add(int(words[status.FAULT + 1]))
                raise fault

    def _take_from_device(self) -> NDArray[Any] | None:
        device = self._device
        self.unattended[0] = 0
        if device.status_view is not None:
            if not device.status_view[status.FLAGS]:
                return None
            device.wait()  # Another thread's kernel may be part of the way through a record.
            return _take(device.status_view)
        if not self.pending[0]:
            return None
        self.pending[0] = 0
        head = np.empty(status.FAULT, np.uint32)
        device.read(device.status, 0, head.data.cast("B"))
        if not head[status.FLAGS]:
            return None
        words = np.empty(status.STATUS_BYTES // 4, np.uint32)
        device.read(device.status, 0, words.data.cast("B"))
        device.write(device.status, 0, memoryview(bytes(4 * status.words_in_use(words))))
        return words

    def _collect_at_exit(self) -> None:
        if self.pending[0]:
            try:
                self._device.sync()
            except KernelFault as fault:
                print(f"Cubelet: a kernel faulted, and nothing asked: {fault}", file=sys.stderr)


def _take(view: NDArray[Any]) -> NDArray[Any] | None:
    if not view[status.FLAGS]:
        return None
    used = view[: status.words_in_use(view)]
    words: NDArray[Any] = used.copy()
    used.fill(0)
    return words
