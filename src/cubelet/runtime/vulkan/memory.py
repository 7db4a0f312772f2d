"""Takes memory from the driver in large blocks, and hands out ranges of them."""

from __future__ import annotations

import bisect
import ctypes
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field

from cubelet.runtime.device import Buffer
from cubelet.runtime.vulkan import vk
from cubelet.runtime.vulkan.loader import Commands

_ALIGNMENT = 256
_BLOCK_BYTES = 64 << 20
_USAGE = (
    vk.BUFFER_USAGE_STORAGE_BUFFER_BIT
    | vk.BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT
    | vk.BUFFER_USAGE_TRANSFER_SRC_BIT
    | vk.BUFFER_USAGE_TRANSFER_DST_BIT
)
_MAPPED = vk.MEMORY_PROPERTY_HOST_VISIBLE_BIT | vk.MEMORY_PROPERTY_HOST_COHERENT_BIT


@dataclass(eq=False)
class Block:
    """One allocation of the driver's, with one buffer over all of it."""

    buffer: int
    memory: int
    heap: int
    nbytes: int
    address: int
    gaps: list[tuple[int, int]] = field(default_factory=list)
    """The start and end of each free range, in order. None touches the next."""

    def take(self, nbytes: int) -> int | None:
        for position, (start, end) in enumerate(self.gaps):
            if end - start >= nbytes:
                self.gaps[position : position + 1] = [(start + nbytes, end)][: end - start > nbytes]
                return start
        return None

    def give_back(self, start: int, end: int) -> None:
        first = last = bisect.bisect(self.gaps, (start, end))
        if last < len(self.gaps) and self.gaps[last][0] == end:
            end, last = self.gaps[last][1], last + 1
        if first and self.gaps[first - 1][1] == start:
            start, first = self.gaps[first - 1][0], first - 1
        self.gaps[first:last] = [(start, end)]

    @property
    def is_unused(self) -> bool:
        return self.gaps == [(0, self.nbytes)]


class Allocator:
    """Its callers take turns."""

    def __init__(self, api: Commands, memory: vk.PhysicalDeviceMemoryProperties) -> None:
        self._api = api
        self._types = memory.memoryTypes[: memory.memoryTypeCount]
        self._heap_sizes = [heap.size for heap in memory.memoryHeaps]
        self._heap_use: Counter[int] = Counter()
        self.blocks: list[Block] = []

    def allocate(self, nbytes: int) -> Buffer:
        nbytes = -(-max(nbytes, 1) // _ALIGNMENT) * _ALIGNMENT
        for block in self.blocks:
            if (start := block.take(nbytes)) is not None:
                return Buffer(nbytes, block.address + start, block)
        block = self.new_block(nbytes if nbytes > _BLOCK_BYTES // 4 else _BLOCK_BYTES)
        if nbytes < block.nbytes:
            block.gaps.append((nbytes, block.nbytes))
        self.blocks.append(block)
        return Buffer(nbytes, block.address, block)

    def release(self, buffer: Buffer) -> Block | None:
        """Returns the buffer's block, to `free`, if nothing else is left in it."""
        block: Block = buffer.handle
        start = buffer.address - block.address
        block.give_back(start, start + buffer.nbytes)
        if not block.is_unused:
            return None
        self.blocks.remove(block)
        return block

    def free(self, block: Block) -> None:
        self._api.vkDestroyBuffer(self._api.handle, block.buffer, None)
        self._api.vkFreeMemory(self._api.handle, block.memory, None)
        self._heap_use[block.heap] -= block.nbytes

    def new_block(self, nbytes: int) -> Block:
        return self._create(nbytes, vk.MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0)

    def new_mapped_block(self, nbytes: int, preferred: int) -> tuple[Block, memoryview]:
        """A block and the host's view of it, with the `preferred` flags where they exist."""
        block, pointer = self._create(nbytes, _MAPPED, preferred), ctypes.c_void_p()
        self._api.vkMapMemory(self._api.handle, block.memory, 0, nbytes, 0, ctypes.byref(pointer))
        return block, memoryview((ctypes.c_byte * nbytes).from_address(pointer.value or 0)).cast(
            "B"
        )

    def _create(self, nbytes: int, required: int, preferred: int) -> Block:
        api, needs, memory = self._api, vk.MemoryRequirements(), ctypes.c_uint64()
        with ExitStack() as undo:
            buffer = api.create(api.vkCreateBuffer, vk.BufferCreateInfo(size=nbytes, usage=_USAGE))
            undo.callback(api.vkDestroyBuffer, api.handle, buffer, None)
            api.vkGetBufferMemoryRequirements(api.handle, buffer, needs)
            chosen = self._memory_type(needs.memoryTypeBits, required, preferred)
            heap = self._types[chosen].heapIndex
            # Some drivers promise more than they have, and the process dies when it is touched.
            if self._heap_use[heap] + needs.size > self._heap_sizes[heap]:
                raise MemoryError(f"the Vulkan device has {self._heap_sizes[heap]:,} bytes in all")
            info = vk.MemoryAllocateInfo(
                pNext=vk.MemoryAllocateFlagsInfo(flags=vk.MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT),
                allocationSize=needs.size,
                memoryTypeIndex=chosen,
            )
            api.vkAllocateMemory(api.handle, info, None, ctypes.byref(memory))
            undo.callback(api.vkFreeMemory, api.handle, memory, None)
            api.vkBindBufferMemory(api.handle, buffer, memory, 0)
            undo.pop_all()
        self._heap_use[heap] += nbytes
        address = api.vkGetBufferDeviceAddress(
            api.handle, vk.BufferDeviceAddressInfo(buffer=buffer)
        )
        return Block(buffer, memory.value, heap, nbytes, address)

    def _memory_type(self, allowed: int, required: int, preferred: int) -> int:
        """Vulkan lists the plainest and fastest type first, and always has one that will do."""
        return next(
            number
            for flags in (required | preferred, required)
            for number, found in enumerate(self._types)
            if allowed >> number & 1 and found.propertyFlags & flags == flags
        )
