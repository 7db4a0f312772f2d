"""The device protocol, for memory that remembers which of its bytes were written."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from cubelet.errors import DeviceError
from cubelet.ir.status import STATUS_BYTES
from cubelet.ir.target import Limits, Target
from cubelet.ir.types import STORAGE_TYPES
from cubelet.passes.shared_layout import shared_layout
from cubelet.runtime.check.interpreter import interpret
from cubelet.runtime.check.storage import Storage
from cubelet.runtime.device import Buffer, Device, Grid, Program

if TYPE_CHECKING:
    from cubelet.compiler import Compiled

_DEFAULT_PLANE_DIM = 32
_PLANE_DIMS = (1, 2, 4, 8, 16, 32, 64, 128)


class CheckProgram(Program):
    def __init__(self, compiled: Compiled, lock: threading.Lock) -> None:
        super().__init__(compiled)
        self._lock = lock

    def launch(self, block: bytes, grid: Grid, buffers: Sequence[Buffer | None]) -> None:
        with self._lock:
            interpret(self.compiled, block, buffers)


class CheckDevice(Device):
    is_software = True
    pools_memory = False  # Each tensor starts with no byte written.

    def __init__(self, plane_dim: int) -> None:
        self.name = "check:0"
        self.description = f"IR interpreter with race detection, planes of {plane_dim}"
        limits = Limits(
            plane_dim=plane_dim,
            max_cube_dim=1024,
            max_cube_count=(2**31 - 1,) * 3,
            max_shared_bytes=256 << 10,  # No real device has more, so all their kernels run here.
            max_buffer_bytes=1 << 32,
            multiprocessors=1,
            forward_progress=True,
        )
        features = frozenset({"fused_fma", "ieee", "async_copy", "tile_copy", "group_mma"})
        self.target = Target("check", limits, frozenset(STORAGE_TYPES), features=features)
        self.status = self.allocate(STATUS_BYTES)
        self.status_view = self.status.handle.data.view(np.uint32)
        self._lock = threading.Lock()

    def allocate(self, nbytes: int) -> Buffer:
        storage = Storage.of_size(nbytes)
        return Buffer(nbytes, storage.data.ctypes.data, storage)

    def release(self, buffer: Buffer) -> None:
        buffer.handle = None

    def write(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        span = slice(offset, offset + data.nbytes)
        with self._lock:
            buffer.handle.data[span] = np.frombuffer(data, np.uint8)
            buffer.handle.written[span] = 1

    def read(self, buffer: Buffer, offset: int, into: memoryview) -> None:
        with self._lock:
            np.frombuffer(into, np.uint8)[:] = buffer.handle.data[offset : offset + into.nbytes]

    def load(self, compiled: Compiled) -> Program:
        shared_layout(compiled.kernel)  # For its refusal of too much shared memory.
        return CheckProgram(compiled, self._lock)

    def wait(self) -> None:
        with self._lock:
            pass

    def time(self, work: Callable[[], None]) -> Callable[[], float]:
        start = time.perf_counter()
        work()
        seconds = time.perf_counter() - start
        return lambda: seconds


_opened: dict[int, Device] = {}


def open_devices(plane_dim: int = _DEFAULT_PLANE_DIM) -> list[Device]:
    if plane_dim not in _PLANE_DIMS:
        raise DeviceError(f"plane_dim must be a power of two from 1 to 128, not {plane_dim!r}")
    if plane_dim not in _opened:
        _opened[plane_dim] = CheckDevice(plane_dim)
    return [_opened[plane_dim]]
