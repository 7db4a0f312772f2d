"""Brings a count that kernels have made to the host, which needs it for a result's length."""

from __future__ import annotations

import functools
import sys
import time
from typing import Any

import cubelet as cb
from cubelet.errors import LaunchError
from cubelet.ir import status
from cubelet.ir.types import U32
from cubelet.runtime import hooks
from cubelet.runtime.device import POLLED_SECONDS, Device
from cubelet.runtime.locks import ForkSafeLock
from cubelet.runtime.tensor import Tensor, form_of


def read_count(count: Tensor) -> int:
    """The only element of a scratch tensor, as unsigned. It raises any fault so far."""
    device = count.form.device
    if hooks.launches.are_withheld:
        raise LaunchError("a graph cannot capture an op whose result's size depends on the data")
    mailbox = _mailbox_of(device)
    value = mailbox.fetch(count) if mailbox else None
    if value is None:
        assert count.buffer is not None
        word = bytearray(count.dtype.itemsize)
        device.read(count.buffer, 0, memoryview(word))
        value = int.from_bytes(word, sys.byteorder)
    device.faults.collect()
    return value


@functools.cache
def _mailbox_of(device: Device) -> _Mailbox | None:
    return None if device.is_host or device.status_view is None else _Mailbox(device)


@cb.kernel
def _send_count(count: Any, mailbox: Any) -> None:
    mailbox[()] = cb.u32(count[()]) + 1


class _Mailbox:
    """A status word, which the host sees change sooner than a copy could reach it."""

    def __init__(self, device: Device) -> None:
        assert device.status_view is not None
        self._device, self._words = device, device.status_view.data
        address = device.status.address + 4 * status.MAILBOX
        self._word = Tensor(form_of(device, U32, (), (), True), address, device.status, None)
        self._send, self._lock, self._is_expected = _send_count.over(1), ForkSafeLock(), False

    def fetch(self, count: Tensor) -> int | None:
        """`None` if it is too large, or another thread has cleared the words after a fault."""
        if count.dtype.bits > 32:
            return None
        words, now = self._words, time.perf_counter
        with self._lock:
            if self._is_expected:  # An earlier count may still be on its way.
                self._device.wait()
            self._is_expected, words[status.MAILBOX] = True, 0
            self._send(count, self._word)
            self._device.flush()
            deadline = now() + POLLED_SECONDS
            while not (sent := words[status.MAILBOX]):
                if now() > deadline:
                    self._device.wait()
                    sent = words[status.MAILBOX]
                    break
            self._is_expected = False
        return sent - 1 if sent else None
