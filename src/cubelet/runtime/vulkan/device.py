"""The device protocol, on one Vulkan queue."""

from __future__ import annotations

import atexit
import ctypes
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cubelet.codegen.spirv import push_constant_bytes
from cubelet.errors import DeviceError
from cubelet.ir.core import Effect
from cubelet.ir.layout import address_of
from cubelet.ir.status import STATUS_BYTES
from cubelet.ir.types import U64
from cubelet.runtime.device import Buffer, Device, Dispatch, Grid, NativeEntry, Program
from cubelet.runtime.vulkan import vk
from cubelet.runtime.vulkan.adapter import Adapter
from cubelet.runtime.vulkan.memory import Allocator
from cubelet.runtime.vulkan.pipelines import Pipelines
from cubelet.runtime.vulkan.queue import Queue, new_command_buffer
from cubelet.runtime.vulkan.recorder import BATCH_FULL, SPILL_BYTES, Recorder
from cubelet.runtime.vulkan.staging import Staging

if TYPE_CHECKING:
    from cubelet.compiler import Compiled


class VulkanProgram(Program):
    def __init__(self, compiled: Compiled, queue: Queue, handle: int) -> None:
        super().__init__(compiled)
        self._queue = queue
        self.pipeline = queue.recorder.describe(handle, compiled.layout.size, _accesses(compiled))
        self.native = NativeEntry(queue.recorder.entry, ctypes.addressof(self.pipeline))

    def launch(self, block: bytes, grid: Grid, buffers: Sequence[Buffer | None]) -> None:
        self._queue.launch(self.pipeline, block, grid)

    def resume(self, code: int, block: bytes, grid: Grid, buffers: Sequence[Buffer | None]) -> None:
        if code == BATCH_FULL:
            with self._queue:
                self._queue.submit()
        else:
            self.launch(block, grid, buffers)


def _accesses(compiled: Compiled) -> list[tuple[int, bool]]:
    """Where the parameters hold each address that orders launches, and whether it is written."""
    # Faults need no order, but printed lines do.
    prints = any(report.fault is None for report, _, _ in compiled.kernel.reports)
    return [
        (
            compiled.layout.offset_of(address_of(memory), U64),
            any(code.effect is Effect.WRITE for code in codes),
        )
        for memory, codes in compiled.kernel.memories().items()
        if memory.space == "global" and (memory.argument is not None or prints)
    ]


class VulkanDevice(Device):
    def __init__(self, adapter: Adapter, number: int) -> None:
        self.name, self.description = f"vulkan:{number}", adapter.description
        self.is_software = adapter.properties.deviceType == vk.PHYSICAL_DEVICE_TYPE_CPU
        self.target, self.ordinal = adapter.target(), number
        self._adapter = adapter
        self.api = api = adapter.open()
        self.allocator = Allocator(api, adapter.memory)
        push_limit = push_constant_bytes(self.target)
        self._pipelines = Pipelines(api, adapter, self.limits.plane_dim, push_limit)
        spill = self.allocator.new_block(SPILL_BYTES)
        recorder = Recorder.create(api, self._pipelines.layout, push_limit, spill)
        self.queue = Queue(api, adapter.family, recorder, self)
        self._staging = Staging(api, self.queue, self.allocator)
        block, view = self.allocator.new_mapped_block(
            STATUS_BYTES, vk.MEMORY_PROPERTY_DEVICE_LOCAL_BIT
        )
        self.status = Buffer(STATUS_BYTES, block.address, block)
        self.status_view = np.frombuffer(view, np.uint32)
        self.status_view.fill(0)
        recorder.add_buffer(block.address)
        self._spare_timers: list[int] = []
        atexit.register(self._finish)

    def _finish(self) -> None:
        """A driver must not be unloaded while it runs a kernel."""
        with suppress(DeviceError):
            self.wait()

    def _after_last_use(self, owner: object, cleanup: Callable[[], None]) -> None:
        weakref.finalize(owner, self.queue.cleanups.append, cleanup)

    def allocate(self, nbytes: int) -> Buffer:
        if nbytes > self.limits.max_buffer_bytes:
            raise MemoryError(f"a buffer has at most {self.limits.max_buffer_bytes:,} bytes")
        with self.queue:
            buffer = self.allocator.allocate(nbytes)
            self.queue.recorder.add_buffer(buffer.address)
        return buffer

    def release(self, buffer: Buffer) -> None:
        with self.queue:
            self.queue.recorder.remove_buffer(buffer.address)
            if unused := self.allocator.release(buffer):
                self.queue.cleanups.append(partial(self.allocator.free, unused))
        if unused:
            self.wait()

    def write(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        self.require_usable()
        self._staging.write(buffer, offset, data)

    def read(self, buffer: Buffer, offset: int, into: memoryview) -> None:
        self.require_usable()
        self._staging.read(buffer, offset, into)

    def load(self, compiled: Compiled) -> Program:
        self.require_usable()
        kernel = compiled.kernel
        assert isinstance(compiled.code, bytes)
        if compiled.layout.size > SPILL_BYTES:
            raise DeviceError(f"{kernel.name!r} has more than {SPILL_BYTES} bytes of parameters")
        try:
            handle = self._pipelines.create(compiled.code, kernel.signature.units_per_cube)
        except DeviceError as error:
            raise DeviceError(f"{self.name} refused kernel {kernel.name!r}: {error}") from None
        program = VulkanProgram(compiled, self.queue, handle)
        self._after_last_use(program, partial(self._pipelines.destroy, handle))
        return program

    def flush(self) -> None:
        with self.queue:
            self.queue.submit()

    def wait(self) -> None:
        self.queue.wait()

    def time(self, work: Callable[[], None]) -> Callable[[], float]:
        api, queue, adapter = self.api, self.queue, self._adapter
        if not adapter.timestamp_bits:
            raise DeviceError(f"{self.name} has no timestamps")

        def elapsed() -> float:
            self.wait()
            ticks = (ctypes.c_uint64 * 2)()
            flags = vk.QUERY_RESULT_64_BIT | vk.QUERY_RESULT_WAIT_BIT
            api.vkGetQueryPoolResults(api.handle, timer, 0, 2, 16, ticks, 8, flags)
            count = (ticks[1] - ticks[0]) % (1 << adapter.timestamp_bits)
            return float(count * adapter.properties.timestampPeriod * 1e-9)

        last_stage = vk.PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        with queue:
            info = vk.QueryPoolCreateInfo(queryType=vk.QUERY_TYPE_TIMESTAMP, queryCount=2)
            timer = (self._spare_timers or [api.create(api.vkCreateQueryPool, info)]).pop()
            self._after_last_use(elapsed, partial(self._spare_timers.append, timer))
            api.vkCmdResetQueryPool(queue.commands(), timer, 0, 2)
            queue.recorder.full_barrier(queue.commands())
            api.vkCmdWriteTimestamp(queue.commands(), last_stage, timer, 0)
            queue.postpone()
        work()
        with queue:
            api.vkCmdWriteTimestamp(queue.commands(), last_stage, timer, 1)
            queue.submit()
        return elapsed

    def record(self, dispatches: Sequence[Dispatch]) -> Callable[[], None]:
        api, queue = self.api, self.queue
        with queue:
            recorder = queue.recorder.branch()
            recording = new_command_buffer(api, self._adapter.family)
        reusable = vk.CommandBufferBeginInfo(flags=vk.COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT)
        api.vkBeginCommandBuffer(recording.handle, reusable)
        for program, block, grid, _ in dispatches:
            assert isinstance(program, VulkanProgram)
            recorder.record(recording.handle, program.pipeline, block, grid)
        recorder.full_barrier(recording.handle)
        api.vkEndCommandBuffer(recording.handle)

        def replay() -> None:
            with queue:
                queue.submit(recording)

        def destroy(programs: object) -> None:
            api.vkDestroyCommandPool(api.handle, recording.pool, None)

        # The cleanup keeps the programs, and so their pipelines, as long as the recording.
        self._after_last_use(replay, partial(destroy, [one.program for one in dispatches]))
        return replay
