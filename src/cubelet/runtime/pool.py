"""Reuses a device's buffers. All work on a device runs in order, so a buffer can serve a new
tensor at once, while launches that use the old one are still queued."""

from __future__ import annotations

import gc
from typing import TYPE_CHECKING, NamedTuple

from cubelet.runtime.locks import ForkSafeLock

if TYPE_CHECKING:
    from cubelet.runtime.device import Buffer, Device

_SMALLEST = 256
_COARSEST_STEP = 2 << 20
# The pool keeps this much, or as much as tensors have held at once, whichever is more.
_ALWAYS_KEPT = 64 << 20


class MemoryStats(NamedTuple):
    """In bytes, but for the last."""

    in_use: int
    cached: int
    """Held by no tensor, and kept for the next."""
    reserved: int
    """Both together: what the driver has given."""
    peak_reserved: int
    driver_allocations: int


def size_class(nbytes: int) -> int:
    """`nbytes`, rounded up by an eighth at most, so that similar sizes share buffers."""
    if nbytes <= 16 * _SMALLEST:
        step = _SMALLEST
    else:
        step = 1 << nbytes.bit_length() - 4 if nbytes < 16 * _COARSEST_STEP else _COARSEST_STEP
    return nbytes + -nbytes % step or _SMALLEST


class Lease:
    """Holds a buffer for a tensor and its views."""

    __slots__ = ("buffer", "home")
    buffer: Buffer
    home: list[Buffer]
    """The pool's list that takes the buffer back."""

    def __del__(self) -> None:
        # It may run in the middle of any other code, so it takes no lock and calls no driver.
        self.home.append(self.buffer)


class Pool:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._free: dict[int, list[Buffer]] = {}
        self.retired: list[Buffer] = []
        """Buffers that no tensor holds and none may reuse: the driver gets them back."""
        self._lock = ForkSafeLock()
        self._reserved = self._peak_reserved = self._peak_in_use = self._driver_allocations = 0

    def lease(self, size: int) -> Lease:
        """A buffer of at least `size` bytes, which is a `size_class`."""
        try:
            home = self._free[size]
            buffer = home.pop()
        except LookupError:
            with self._lock:
                buffer, home = self._take_similar(size) or self._allocate(size)
        lease = Lease()
        lease.buffer = buffer
        lease.home = home
        return lease

    def stats(self) -> MemoryStats:
        with self._lock:
            self._release_retired()
            cached = self._cached()
            return MemoryStats(
                self._reserved - cached,
                cached,
                self._reserved,
                self._peak_reserved,
                self._driver_allocations,
            )

    def trim(self, keep: int = 0) -> None:
        """Releases free buffers, largest first, until at most `keep` bytes of them are left."""
        with self._lock:
            excess = self._cached() - keep
            for size in sorted(self._free, reverse=True):
                while excess > 0 and (buffer := _pop(self._free[size])):
                    self.retired.append(buffer)
                    excess -= buffer.nbytes
            self._release_retired()

    def abandon(self) -> None:
        """Forgets all buffers, in a forked child that cannot use them."""
        self._free = {}

    def _cached(self) -> int:
        return sum(free[0].nbytes * len(free) for free in map(list, self._free.values()) if free)

    def _release_retired(self) -> None:
        while not self._device.is_forked and (buffer := _pop(self.retired)):
            self._reserved -= buffer.nbytes
            self._device.release(buffer)

    def _take_similar(self, size: int) -> tuple[Buffer, list[Buffer]] | None:
        for larger in sorted(known for known in self._free if size <= known <= size + size // 4):
            if buffer := _pop(self._free[larger]):
                return buffer, self._free[larger]
        return None

    def _allocate(self, size: int) -> tuple[Buffer, list[Buffer]]:
        device = self._device
        device.require_usable()
        self._release_retired()
        in_use = self._reserved - self._cached() + size
        self.trim(keep=max(self._peak_in_use, _ALWAYS_KEPT))
        nbytes = min(size, -(-device.limits.max_buffer_bytes // 16) * 16)
        try:
            buffer = device.allocate(nbytes)
        except MemoryError:
            buffer = self._allocate_after_emptying(nbytes)
        self._reserved += buffer.nbytes
        self._peak_reserved = max(self._peak_reserved, self._reserved)
        self._peak_in_use = max(self._peak_in_use, in_use)
        self._driver_allocations += 1
        return buffer, self._free.setdefault(size, []) if device.pools_memory else self.retired

    def _allocate_after_emptying(self, nbytes: int) -> Buffer:
        gc.collect()
        self.trim()
        self._device.wait()  # Released memory may be the driver's again only after queued work.
        try:
            return self._device.allocate(nbytes)
        except MemoryError as error:
            raise MemoryError(
                f"{self._device.name} has no room for {nbytes:,} more bytes; "
                f"Cubelet's tensors hold {self._reserved:,}"
            ) from error


def _pop(buffers: list[Buffer]) -> Buffer | None:
    # Other threads take buffers without the lock, so a test for emptiness would not last.
    try:
        return buffers.pop()
    except IndexError:
        return None
