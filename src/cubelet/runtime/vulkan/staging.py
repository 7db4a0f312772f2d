"""Moves bytes between the host and device memory, through a buffer that both can reach."""

from __future__ import annotations

from collections import deque

from cubelet.runtime.device import Buffer
from cubelet.runtime.locks import ForkSafeLock
from cubelet.runtime.vulkan import vk
from cubelet.runtime.vulkan.loader import Commands
from cubelet.runtime.vulkan.memory import Allocator
from cubelet.runtime.vulkan.queue import Queue

_SLOT_BYTES = 4 << 20
_SLOTS = 4
_LARGEST_INLINE = 65536


class Staging:
    """The host fills or empties one slot while the device copies the others."""

    def __init__(self, api: Commands, queue: Queue, allocator: Allocator) -> None:
        self._api, self._queue = api, queue
        self._block, self._view = allocator.new_mapped_block(
            _SLOTS * _SLOT_BYTES, vk.MEMORY_PROPERTY_HOST_CACHED_BIT
        )
        self._lock = ForkSafeLock()
        # The start of each slot and the ticket of its last copy, least recently used first.
        self._slots = deque((slot * _SLOT_BYTES, 0) for slot in range(_SLOTS))

    def write(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        api, queue, data = self._api, self._queue, data.cast("B")
        offset += buffer.address - buffer.handle.address
        if 0 < len(data) <= _LARGEST_INLINE and not (len(data) | offset) % 4:
            with queue:
                commands = queue.commands()
                queue.recorder.full_barrier(commands)
                api.vkCmdUpdateBuffer(
                    commands, buffer.handle.buffer, offset, len(data), bytes(data)
                )
                queue.recorder.full_barrier(commands)
                queue.count_command()
            return
        with self._lock:
            for start in range(0, len(data), _SLOT_BYTES):
                piece, (slot, ticket) = data[start : start + _SLOT_BYTES], self._slots[0]
                queue.wait_for(ticket)
                self._view[slot : slot + len(piece)] = piece
                region = vk.BufferCopy(srcOffset=slot, dstOffset=offset + start, size=len(piece))
                self._copy(self._block.buffer, buffer.handle.buffer, region)

    def read(self, buffer: Buffer, offset: int, into: memoryview) -> None:
        into = into.cast("B")
        offset += buffer.address - buffer.handle.address
        arriving: deque[tuple[memoryview, int, int]] = deque()
        with self._lock:
            for start in range(0, len(into), _SLOT_BYTES):
                if len(arriving) == _SLOTS:
                    self._receive(*arriving.popleft())
                piece, (slot, _) = into[start : start + _SLOT_BYTES], self._slots[0]
                region = vk.BufferCopy(srcOffset=offset + start, dstOffset=slot, size=len(piece))
                ticket = self._copy(buffer.handle.buffer, self._block.buffer, region)
                arriving.append((piece, slot, ticket))
            while arriving:
                self._receive(*arriving.popleft())

    def _copy(self, source: int, destination: int, region: vk.BufferCopy) -> int:
        """Starts a copy through the first slot, which becomes the last. Returns its ticket."""
        with self._queue:
            commands = self._queue.commands()
            self._queue.recorder.full_barrier(commands)
            self._api.vkCmdCopyBuffer(commands, source, destination, 1, region)
            ticket = self._queue.submit()
        self._slots.append((self._slots.popleft()[0], ticket))
        return ticket

    def _receive(self, piece: memoryview, slot: int, ticket: int) -> None:
        self._queue.wait_for(ticket)
        piece[:] = self._view[slot : slot + len(piece)]
