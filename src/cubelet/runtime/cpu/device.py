"""The `cpu` device: host memory, and kernels compiled for this processor."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cubelet.codegen.llvm import cpu as generator
from cubelet.codegen.llvm.cpu_target import target_for
from cubelet.codegen.llvm.machine import Processor
from cubelet.ir import ops
from cubelet.ir.core import Kernel
from cubelet.passes.structure import holds_any
from cubelet.passes.widen.lanes import CACHE_LINE
from cubelet.runtime import jit
from cubelet.runtime.cpu.scheduler import MOST_PARTS, NativeProgram, Scheduler
from cubelet.runtime.device import Buffer, Device, Grid, NativeEntry, Program

if TYPE_CHECKING:
    from cubelet.compiler import Compiled

_Grid = ctypes.c_int64 * 3


def _may_wait(kernel: Kernel) -> bool:
    """Whether a cube might wait for an earlier one, so that cubes should start in order."""
    loops = (op.regions[0] for op in kernel.body.walk() if op.code is ops.LOOP and op.attr)
    return any(holds_any(body, ops.ATOMICS) for body in loops)


class CpuProgram(Program):
    def __init__(self, compiled: Compiled, processor: Processor, scheduler: Scheduler) -> None:
        super().__init__(compiled)
        kernel, self._scheduler = compiled.kernel, scheduler
        self._library = jit.load(compiled.code, [generator.ENTRY], processor=processor)
        self._context = NativeProgram(
            self._library[generator.ENTRY],
            generator.scratch_bytes(kernel),
            kernel.signature.cube_dim[0] if kernel.signature.over_ndim else 1,
            1 if _may_wait(kernel) else MOST_PARTS,
        )
        self.native = NativeEntry(scheduler.entry, ctypes.addressof(self._context))

    def launch(self, block: bytes, grid: Grid, buffers: Sequence[Buffer | None]) -> None:
        self._scheduler.launch(ctypes.addressof(self._context), block, _Grid(*grid), 0)


class CpuDevice(Device):
    is_host = True

    def __init__(self, processor: Processor, threads: int) -> None:
        self.name = "cpu:0"
        self.description = f"{processor.name}, {threads} thread{'s' * (threads > 1)}"
        self.target = target_for(processor, threads)
        self._processor = processor

    @cached_property
    def _scheduler(self) -> Scheduler:
        return Scheduler(self.limits.multiprocessors)

    def allocate(self, nbytes: int) -> Buffer:
        memory = np.empty(nbytes + CACHE_LINE, np.uint8)
        start = -memory.ctypes.data % CACHE_LINE
        return Buffer(nbytes, memory.ctypes.data + start, memory[start : start + nbytes].data)

    def release(self, buffer: Buffer) -> None:
        buffer.handle = None

    def write(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        buffer.handle[offset : offset + data.nbytes] = data.cast("B")

    def read(self, buffer: Buffer, offset: int, into: memoryview) -> None:
        into.cast("B")[:] = buffer.handle[offset : offset + into.nbytes]

    def load(self, compiled: Compiled) -> Program:
        return CpuProgram(compiled, self._processor, self._scheduler)

    def wait(self) -> None:
        """A launch has ended when it returns."""

    def time(self, work: Callable[[], None]) -> Callable[[], float]:
        start = time.perf_counter()
        work()
        elapsed = time.perf_counter() - start
        return lambda: elapsed
