"""The device protocol on wgpu."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from cubelet.ir.status import STATUS_BYTES
from cubelet.runtime.device import Buffer, Device, Program
from cubelet.runtime.wgpu.adapters import Adapter
from cubelet.runtime.wgpu.native import lib, struct
from cubelet.runtime.wgpu.program import BindGroups, WgpuProgram
from cubelet.runtime.wgpu.queue import Queue
from cubelet.runtime.wgpu.transfers import Transfers

if TYPE_CHECKING:
    from cubelet.compiler import Compiled

_TENSOR_USAGE = (
    lib.WGPUBufferUsage_Storage | lib.WGPUBufferUsage_CopySrc | lib.WGPUBufferUsage_CopyDst
)


class WgpuDevice(Device):
    def __init__(self, name: str, adapter: Adapter) -> None:
        self.name, self.description = name, adapter.description
        self.is_software = adapter.is_software
        self.target = adapter.target()
        self._has_timestamps = "timestamps" in adapter.features
        self._queue = Queue(adapter)
        self._transfers = Transfers(self._queue)
        self.status = self.allocate(STATUS_BYTES)  # WebGPU zeroes new buffers.
        limit = adapter.limits.maxStorageBuffersPerShaderStage
        self._groups = BindGroups(self._queue, self.status, limit)

    def allocate(self, nbytes: int) -> Buffer:
        if nbytes > self.limits.max_buffer_bytes:
            raise MemoryError(
                f"a tensor on {self.name} has at most {self.limits.max_buffer_bytes:,} bytes, "
                f"not {nbytes:,}"
            )
        nbytes = max(16, nbytes + -nbytes % 16)
        with self._queue.lock:
            return Buffer(nbytes, 0, self._queue.create_buffer(nbytes, _TENSOR_USAGE))

    def release(self, buffer: Buffer) -> None:
        # wgpu counts references, so queued commands keep the memory for as long as they need it.
        with self._queue.lock:
            self._groups.clear()
            lib.wgpuBufferRelease(buffer.handle)

    def write(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        with self._queue.lock:
            if data.nbytes:
                self._transfers.write(buffer.handle, offset, data.cast("B"))

    def read(self, buffer: Buffer, offset: int, into: memoryview) -> None:
        with self._queue.lock:
            if not into.nbytes:
                return
            # The status flags come along, as a second read would take as long as this one.
            flags = self.status.handle if self.faults.pending[0] else None
            has_flags = self._transfers.read(buffer.handle, offset, into.cast("B"), flags)
            if flags is not None and not has_flags:
                self.faults.pending[0] = 0

    def load(self, compiled: Compiled) -> Program:
        return WgpuProgram(compiled, self._queue, self._groups)

    def wait(self) -> None:
        with self._queue.lock:
            self._queue.wait()

    def time(self, work: Callable[[], None]) -> Callable[[], float]:
        if not self._has_timestamps:
            return self._time_on_host(work)
        queue = self._queue
        with queue.lock:
            descriptor = struct("QuerySetDescriptor", type=lib.WGPUQueryType_Timestamp, count=2)
            stamps = lib.wgpuDeviceCreateQuerySet(queue.device, descriptor)
            queue.check("make timestamps")

            @cache
            def seconds() -> float:
                return self._seconds_between(stamps)

            weakref.finalize(seconds, queue.discarded.append, (lib.wgpuQuerySetRelease, stamps))
            self._stamp(stamps, 0)
            queue.holds_back += 1
        try:
            work()
        finally:
            with queue.lock:
                queue.holds_back -= 1
                self._stamp(stamps, 1)
                if not queue.holds_back:
                    queue.submit()
        return seconds

    def _stamp(self, stamps: Any, position: int) -> None:
        writes = struct(
            "PassTimestampWrites",
            querySet=stamps,
            beginningOfPassWriteIndex=position,
            endOfPassWriteIndex=0xFFFFFFFF,
        )
        self._queue.begin_pass(struct("ComputePassDescriptor", timestampWrites=writes))

    def _seconds_between(self, stamps: Any) -> float:
        queue, ticks = self._queue, np.zeros(2, np.uint64)
        with queue.lock:
            usage = lib.WGPUBufferUsage_QueryResolve | lib.WGPUBufferUsage_CopySrc
            resolved = queue.create_buffer(ticks.nbytes, usage)
            lib.wgpuCommandEncoderResolveQuerySet(queue.encoder(), stamps, 0, 2, resolved, 0)
            self._transfers.read(resolved, 0, ticks.data.cast("B"))
            lib.wgpuBufferRelease(resolved)
            nanoseconds: float = lib.wgpuQueueGetTimestampPeriod(queue.handle)
        return max(0, int(ticks[1]) - int(ticks[0])) * nanoseconds * 1e-9

    def _time_on_host(self, work: Callable[[], None]) -> Callable[[], float]:
        self.wait()
        start = time.perf_counter()
        work()
        self.wait()
        seconds = time.perf_counter() - start
        return lambda: seconds
