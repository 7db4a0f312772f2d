"""The protocol that each driver implements. Pools, caches, faults and graphs are built above it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from cubelet.errors import DeviceError
from cubelet.ir.target import Limits, Target
from cubelet.ir.types import DType, as_dtype
from cubelet.runtime.faults import Faults
from cubelet.runtime.pool import MemoryStats, Pool

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cubelet.compiler import Compiled

Grid = tuple[int, int, int]
SPARE_BLOCK_BYTES = 64
"""A native entry may write this far past the end of the block."""
POLLED_SECONDS = 0.002
"""A wait for a GPU polls this long before it sleeps, as waking up takes about 0.1 ms."""


@dataclass(eq=False, slots=True, weakref_slot=True)
class Buffer:
    """Device memory. Its size and address are multiples of 16."""

    nbytes: int
    address: int
    """Zero on a device that has no addresses."""
    handle: Any = None
    """The driver's own."""


class Dispatch(NamedTuple):
    """One launch, ready for the driver."""

    program: Program
    block: bytes
    """The parameters, as `compiled.layout` places them."""
    grid: Grid
    """The value of the compiled kernel's `grid`. No count is zero."""
    buffers: Sequence[Buffer | None]
    """For each argument of the signature, the buffer of a tensor that Cubelet allocated."""


class NativeEntry(NamedTuple):
    """A way to launch with no Python: the address of the C function

        int32 launch(void *context, void *block, int64 grid[3], uint64 stream)

    It is called with the GIL held, and may write to the block. It returns zero when the launch is
    made, and otherwise sets a Python exception or gives a code for `Program.resume`.
    `stream` is used by CUDA alone.
    """

    function: int
    context: int


class Program(ABC):
    """A compiled kernel, loaded on a device."""

    native: NativeEntry | None = None

    def __init__(self, compiled: Compiled) -> None:
        self.compiled = compiled

    @abstractmethod
    def launch(self, block: bytes, grid: Grid, buffers: Sequence[Buffer | None]) -> None:
        """Queues one `Dispatch` after all earlier work. Safe to call from any thread."""

    def launch_borrowed(
        self, block: bytes, grid: Grid, buffers: Sequence[Buffer | None], arrays: Sequence[Any]
    ) -> None:
        """`launch`, where some tensors are another framework's `arrays`: it follows that
        framework's earlier work, and the arrays outlive it."""
        self.launch(block, grid, buffers)

    def resume(self, code: int, block: bytes, grid: Grid, buffers: Sequence[Buffer | None]) -> None:
        """Deals with a code from the native entry, which as a rule has launched nothing."""
        self.launch(block, grid, buffers)


class Device(ABC):
    """A place where tensors live and kernels run.

    Each driver's package has `open_devices() -> list[Device]`, best first, which raises
    `DeviceError` with the reason and the remedy where it finds none.
    """

    name: str
    """As `cb.device` takes it: `vulkan:0`."""
    description: str
    """The hardware and driver, in the driver's words."""
    target: Target
    is_software: bool = False
    """A GPU interface emulated on the CPU, which is never the default device."""
    is_host: bool = False
    """Its addresses are the host's, and a launch has ended when it returns."""
    status: Buffer
    """The words that take faults and printed values: see `cubelet.ir.status`."""
    status_view: NDArray[Any] | None = None
    """The same words as u32s, where the host can see them."""
    pools_memory: bool = True
    """Whether a tensor may take a buffer that an earlier one has left."""
    ordinal: int = 0
    """Its number in DLPack."""
    is_forked: bool = False
    """It was opened by a parent of this process, and its driver does not survive a fork."""

    def __repr__(self) -> str:
        return f"<cubelet device {self.name}: {self.description}>"

    def __reduce__(self) -> tuple[Any, ...]:
        from cubelet.runtime.registry import device

        return device, (self.name,)

    @cached_property
    def pool(self) -> Pool:
        return Pool(self)

    @cached_property
    def faults(self) -> Faults:
        return Faults(self)

    def sync(self) -> None:
        """Waits for all launches, writes what they printed, and raises the first fault."""
        self.require_usable()
        self.wait()
        self.faults.collect()

    def memory_stats(self) -> MemoryStats:
        """How many bytes tensors hold, and how many are kept for reuse."""
        return self.pool.stats()

    def empty_cache(self) -> None:
        """Gives the memory that no tensor holds back to the driver."""
        self.require_usable()
        self.pool.trim()

    def require_usable(self) -> None:
        if self.is_forked:
            raise DeviceError(
                f"{self.name} was opened before this process was forked, and GPU drivers do not "
                "survive a fork. Start workers with multiprocessing's 'spawn' method."
            )

    def require_dtype(self, dtype: DType) -> None:
        if dtype not in self.target.dtypes:
            raise DeviceError(
                f"{self.name} has no {dtype}. Convert the data to a type that it has: "
                + ", ".join(sorted(known.name for known in self.target.dtypes))
            )

    @property
    def limits(self) -> Limits:
        return self.target.limits

    def supports(self, dtype: Any) -> bool:
        """Whether tensors and kernels on this device can have this element type."""
        return as_dtype(dtype) in self.target.dtypes

    @abstractmethod
    def allocate(self, nbytes: int) -> Buffer:
        """New memory from the driver, or `MemoryError`. The pool is the only caller."""

    @abstractmethod
    def release(self, buffer: Buffer) -> None:
        """Gives memory back to the driver, once the work queued so far is done with it."""

    @abstractmethod
    def write(self, buffer: Buffer, offset: int, data: memoryview) -> None:
        """Copies bytes in, after all earlier work. `data` may change once this returns."""

    @abstractmethod
    def read(self, buffer: Buffer, offset: int, into: memoryview) -> None:
        """Copies bytes out, after all earlier work, and waits for them."""

    @abstractmethod
    def load(self, compiled: Compiled) -> Program:
        """Raises `DeviceError` if the driver refuses the code."""

    @abstractmethod
    def wait(self) -> None:
        """Returns when all queued work is done."""

    @abstractmethod
    def time(self, work: Callable[[], None]) -> Callable[[], float]:
        """Runs `work`, which queues launches, between two of the device's own timestamps.
        Returns a function that waits for them and gives the seconds in between."""

    def flush(self) -> None:  # noqa: B027
        """Starts the queued work, where a driver gathers it in batches."""

    def share_with(self, stream: int | None) -> None:
        """Puts all queued work before what a DLPack consumer does next on `stream`."""
        self.wait()

    def keep_until_done(self, owner: object) -> None:
        """Keeps `owner` alive until the work queued so far has ended."""
        self.wait()

    def record(self, dispatches: Sequence[Dispatch]) -> Callable[[], None]:
        """A function that queues all these launches again, as cheaply as the driver can."""
        if self.is_host and all(dispatch.program.native for dispatch in dispatches):
            from cubelet.runtime.replay import NativeReplay

            return NativeReplay(dispatches)

        def replay() -> None:
            for program, block, grid, buffers in dispatches:
                program.launch(block, grid, buffers)

        return replay
