"""A CUDA GPU as a Cubelet device."""

from __future__ import annotations

import ctypes
import mmap
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cubelet.codegen.llvm import ptx_target
from cubelet.errors import DeviceError
from cubelet.ir.status import STATUS_BYTES
from cubelet.ir.target import Target
from cubelet.runtime.cuda import driver
from cubelet.runtime.cuda.context import Context
from cubelet.runtime.cuda.driver import DEFAULT_STREAM, Attribute, Driver
from cubelet.runtime.cuda.frameworks import LEGACY_DEFAULT_STREAM, NO_SYNCHRONISATION
from cubelet.runtime.cuda.program import CudaProgram
from cubelet.runtime.device import Buffer, Device, Dispatch, Program
from cubelet.runtime.locks import ForkSafeLock

if TYPE_CHECKING:
    from cubelet.compiler import Compiled


def describe(cuda: Driver, ordinal: int) -> tuple[str, Target]:
    """A GPU's description and target. Raises `DeviceError` if it or its driver is too old."""
    handle = cuda.cuDeviceGet(ordinal)
    name = ctypes.create_string_buffer(256)
    cuda.cuDeviceGetName(name, len(name), handle)
    facts = {key: cuda.cuDeviceGetAttribute(key, handle) for key in Attribute}
    capability = 10 * facts[Attribute.COMPUTE_CAPABILITY_MAJOR]
    capability += facts[Attribute.COMPUTE_CAPABILITY_MINOR]
    version = cuda.cuDriverGetVersion()
    release = (version // 1000, version % 1000 // 10)
    description = f"{name.value.decode()} (sm_{capability}, CUDA {release[0]}.{release[1]})"
    if capability < ptx_target.OLDEST_CAPABILITY:
        raise DeviceError(f"{description} is older than sm_75. Use the vulkan device for it.")
    if release < ptx_target.OLDEST_RELEASE:
        raise DeviceError(f"{description} needs a driver with CUDA 11.8 or newer. Update it.")
    target = ptx_target.target_for(
        capability,
        release,
        max_cube_dim=facts[Attribute.MAX_THREADS_PER_BLOCK],
        max_cube_count=(
            facts[Attribute.MAX_GRID_DIM_X],
            facts[Attribute.MAX_GRID_DIM_Y],
            facts[Attribute.MAX_GRID_DIM_Z],
        ),
        max_shared_bytes=facts[Attribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN],
        max_buffer_bytes=cuda.cuDeviceTotalMem_v2(handle),
        multiprocessors=facts[Attribute.MULTIPROCESSOR_COUNT],
    )
    return description, target


def _address(data: Any) -> int:
    return np.frombuffer(data, np.uint8).ctypes.data


class CudaDevice(Device):
    def __init__(self, cuda: Driver, ordinal: int, description: str, target: Target) -> None:
        self.name = f"cuda:{ordinal}"
        self.description = description
        self.target = target
        self.ordinal = ordinal
        self.context = Context(cuda, ordinal)
        self.timings: list[object] = []
        """One entry for each `time` under way: launches must then fall between its events."""
        self.captured: set[Program] = set()
        """Programs in other libraries' CUDA graphs, which may be replayed at any time."""
        self._status: Buffer | None = None
        self._mapping = ForkSafeLock()
        self._status_memory = mmap.mmap(-1, STATUS_BYTES)
        self.status_view = np.frombuffer(self._status_memory, np.uint32)

    @property
    def status(self) -> Buffer:  # type: ignore[override]
        """Host memory that the GPU writes, so that a fault shows with no call to the driver."""
        if self._status is None:
            with self._mapping:
                self._status = self._status or self._map_status()
        return self._status

    def _map_status(self) -> Buffer:
        host = _address(self._status_memory)
        with self.context as cuda:
            cuda.cuMemHostRegister_v2(host, STATUS_BYTES, driver.HOST_REGISTER_DEVICE_MAP)
            address = cuda.cuMemHostGetDevicePointer_v2(host, 0)
        if sys.platform == "linux":
            # The driver may hide pinned pages from a forked child, whose launches read word 0.
            self._status_memory.madvise(mmap.MADV_DOFORK)
        return Buffer(STATUS_BYTES, address)

    def allocate(self, nbytes: int) -> Buffer:
        if nbytes > self.limits.max_buffer_bytes:
            raise MemoryError(f"{nbytes} bytes are more than {self.description} has.")
        with self.context as cuda:
            return Buffer(nbytes, cuda.cuMemAlloc_v2(nbytes))

    def release(self, buffer: Buffer) -> None:
        if not driver.forked:
            with self.context as cuda:
                cuda.cuCtxSynchronize()
                cuda.cuMemFree_v2(buffer.address)

    def write(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        with self.context as cuda:
            cuda.cuMemcpyHtoD_v2(buffer.address + offset, _address(data), data.nbytes)

    def read(self, buffer: Buffer, offset: int, into: memoryview) -> None:
        with self.context as cuda:
            cuda.cuMemcpyDtoH_v2(_address(into), buffer.address + offset, into.nbytes)

    def load(self, compiled: Compiled) -> Program:
        self.context.limit_garbage()
        return CudaProgram(self, compiled)

    def wait(self) -> None:
        self.context.wait()

    def keep_until_done(self, owner: object) -> None:
        if not driver.forked:
            self.context.keep(owner, DEFAULT_STREAM)

    def share_with(self, stream: int | None) -> None:
        if stream not in (None, NO_SYNCHRONISATION, DEFAULT_STREAM, LEGACY_DEFAULT_STREAM):
            self.context.order(DEFAULT_STREAM, stream or DEFAULT_STREAM)

    def time(self, work: Callable[[], None]) -> Callable[[], float]:
        context = self.context

        def seconds() -> float:
            with context as cuda:
                cuda.cuEventSynchronize(end)
                return float(cuda.cuEventElapsedTime(start, end)) / 1000

        with context as cuda:
            start, end = cuda.cuEventCreate(0), cuda.cuEventCreate(0)
            for event in (start, end):
                context.destroy_with(seconds, cuda.cuEventDestroy_v2, event)
            cuda.cuEventRecord(start, DEFAULT_STREAM)
        self.timings.append(work)
        try:
            work()
        finally:
            self.timings.pop()
        with context as cuda:
            cuda.cuEventRecord(end, DEFAULT_STREAM)
        return seconds

    def record(self, dispatches: Sequence[Dispatch]) -> Callable[[], None]:
        self.context.limit_garbage()
        with self.context as cuda:
            graph = _capture(cuda, dispatches)
            try:
                executable = cuda.cuGraphInstantiateWithFlags(graph, 0)
            finally:
                cuda.cuGraphDestroy(graph)
        return _Graph(self.context, executable, dispatches)


def _capture(cuda: Driver, dispatches: Sequence[Dispatch]) -> int:
    stream = cuda.cuStreamCreate(driver.STREAM_NON_BLOCKING)
    cuda.cuStreamBeginCapture_v2(stream, driver.CAPTURE_MODE_RELAXED)
    try:
        for program, block, grid, _ in dispatches:
            assert isinstance(program, CudaProgram)
            program.launch_on(stream, block, grid)
        return int(cuda.cuStreamEndCapture(stream))
    finally:
        cuda.cuStreamDestroy_v2(stream)


class _Graph:
    def __init__(self, context: Context, executable: int, dispatches: Sequence[Dispatch]) -> None:
        self._context = context
        self._executable = executable
        self._dispatches = tuple(dispatches)  # Their programs must stay loaded.
        context.destroy_with(self, context.cuda.cuGraphExecDestroy, executable)

    def __call__(self) -> None:
        with self._context as cuda:
            cuda.cuGraphLaunch(self._executable, DEFAULT_STREAM)
