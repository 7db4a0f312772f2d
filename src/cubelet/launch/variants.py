"""The compiled forms of one kernel, and the choice among them."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Hashable
from functools import cached_property, partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

from cubelet.ir import ops
from cubelet.ir.host import HostValue, Slot
from cubelet.ir.signature import Signature
from cubelet.ir.target import Target
from cubelet.ir.types import F32, DType
from cubelet.launch import observers
from cubelet.launch.binding import Group
from cubelet.launch.call import Call
from cubelet.launch.formulas import Formulas
from cubelet.runtime.device import Device, Dispatch
from cubelet.runtime.locks import ForkSafeLock

if TYPE_CHECKING:
    from cubelet.compiler import Compiled
    from cubelet.frontend.trace import Traced

KEPT_SIGNATURES = 512
KEPT_TRACES = 8
"""Of one signature, for different values of what the kernel captures."""
ASSUMING_VARIANTS = 3
"""Of one trace. The next assumes nothing about the launch, so it is the last."""

_clock = itertools.count()
_FORMATS = {"i32": "I", "u32": "I", "i64": "Q", "u64": "Q", "f32": "f", "f64": "d"}


def trace_call(function: FunctionType, call: Call, signature: Signature, target: Target) -> Traced:
    from cubelet.compiler import collector_paused
    from cubelet.frontend.trace import trace

    with collector_paused():
        return trace(function, signature, target, call.bound.assemble)


def compile_traced(traced: Traced, holds: Callable[[HostValue], bool] | None = None) -> Compiled:
    """With `holds`, the code may assume what that says is at least zero."""
    from cubelet import compiler

    return compiler.compile_kernel(traced.kernel, holds)


class Variant:
    """Code that is loaded on a device, and right while its guards and assumptions hold."""

    def __init__(self, trace: Trace, device: Device, assuming: Call | None) -> None:
        refused: list[HostValue] = []

        def holds(value: HostValue) -> bool:
            if assuming and assuming.holds(value):
                return True
            refused.append(value)
            return False

        self.trace = trace
        self.compiled = compiled = compile_traced(trace.traced, holds if assuming else None)
        self._refused = Formulas(refused)
        self.device = device
        self.program = device.load(compiled)
        self.can_report = bool(compiled.kernel.reports)
        self.number = device.faults.number_of(compiled.kernel) if self.can_report else 0
        self.slow_launches = 0
        self.launchers_built = 0
        self._packer = _packer_for(compiled)
        self._assumptions = Formulas(compiled.kernel.assumptions)
        self._numbers = Formulas(
            [*compiled.kernel.grid, *(f.value for f in compiled.layout.fields)]
        )
        self._dtypes = [field.dtype for field in compiled.layout.fields]

    def fits(self, call: Call) -> bool:
        return min(self._assumptions.evaluate(call.read), default=0) >= 0

    def is_overcautious(self, call: Call) -> bool:
        """Whether it keeps checks because it was compiled for a launch that faulted, and `call`
        would do without some of them."""
        has_faulted = self.number in self.device.faults.faulted
        return has_faulted and max(self._refused.evaluate(call.read), default=-1) >= 0

    def dispatch_for(self, call: Call) -> Dispatch:
        def read(slot: Slot) -> Any:
            if slot.kind == "status":
                return self.device.faults.address()
            return self.number if slot.kind == "program" else call.read(slot)

        x, y, z, *fields = self._numbers.evaluate(read)
        block = self._packer.pack(*map(_stored, fields, self._dtypes))
        buffers = [getattr(argument, "buffer", None) for argument in call.bound.arguments]
        return Dispatch(self.program, block, (x, y, z), buffers)

    def launch(self, call: Call) -> None:
        dispatch = self.dispatch_for(call)
        run = partial(self._queue, dispatch, [*observers.of_thread.owners, *call.bound.borrowed])
        if stack := observers.of_thread.stack:
            tensors = call.tensors
            reads = tuple(tensors[position] for position in sorted(self._read))
            writes = tuple(tensors[position] for position in sorted(self.trace.traced.written))
            everything = tuple(tensors.values())
            observed = observers.Observed(self, dispatch, reads, writes, everything, run)
            observers.notify(observed, stack)
        else:
            run()

    def _queue(self, dispatch: Dispatch, borrowed: list[Any]) -> None:
        _, block, grid, buffers = dispatch
        self.device.faults.poll()
        try:
            if borrowed and not self.device.is_host:
                self.program.launch_borrowed(block, grid, buffers, borrowed)
            else:
                self.program.launch(block, grid, buffers)
        finally:  # An interrupted launch must not leave its fault to the next.
            if self.can_report:
                self.device.faults.launched(bool(borrowed))

    @cached_property
    def _read(self) -> set[int]:
        return {
            memory.argument
            for memory, codes in self.trace.traced.kernel.memories().items()
            if memory.argument is not None and codes - {ops.STORE, ops.ATOMIC_STORE}
        }


def _packer_for(compiled: Compiled) -> struct.Struct:
    layout, text, end = compiled.layout, "<", 0
    for _, dtype, offset in layout.fields:
        text += f"{offset - end}x{_FORMATS[dtype.name]}"
        end = offset + dtype.itemsize
    return struct.Struct(f"{text}{layout.size - end}x")


def _stored(value: Any, dtype: DType) -> Any:
    if dtype.is_integer:
        return int(value) & (1 << dtype.bits) - 1
    # `struct` refuses to round a number that overflows.
    return F32._cast_on_host(value) if dtype is F32 and abs(value) > 1e38 else value


class Trace:
    """The kernel's IR for one signature and one state of all that it captures."""

    def __init__(self, traced: Traced, pattern: Group) -> None:
        self.traced = traced
        self.pattern = pattern
        self.variants: tuple[Variant, ...] = ()
        self.last_use = next(_clock)

    def is_current(self) -> bool:
        return all(guard.holds() for guard in self.traced.guards)

    def find(self, call: Call) -> Variant | None:
        has_room = len(self.variants) < ASSUMING_VARIANTS
        for variant in self.variants:
            if variant.fits(call) and not (has_room and variant.is_overcautious(call)):
                return variant
        return None


def _last_use(entry: tuple[Hashable, tuple[Trace, ...]]) -> int:
    return max(trace.last_use for trace in entry[1])


class Variants:
    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._traces: dict[Hashable, tuple[Trace, ...]] = {}
        self._lock = ForkSafeLock()

    def __len__(self) -> int:
        with self._lock:
            return sum(len(one.variants) for traces in self._traces.values() for one in traces)

    def trace_for(self, call: Call, signature: Signature, device: Device) -> Trace:
        key = (device, signature, call.bound.pattern)
        with self._lock:
            traces = self._traces.get(key, ())
            for trace in traces:
                if trace.is_current():
                    trace.last_use = next(_clock)
                    return trace
            trace = Trace(trace_call(self._function, call, signature, device.target), key[2])
            self._traces[key] = (trace, *traces)[:KEPT_TRACES]
            if len(self._traces) > KEPT_SIGNATURES:
                oldest, _ = min(self._traces.items(), key=_last_use)
                del self._traces[oldest]
            return trace

    def variant_for(self, trace: Trace, call: Call, device: Device) -> Variant:
        if variant := trace.find(call):
            return variant
        with self._lock:
            if not (variant := trace.find(call)):
                assuming = call if len(trace.variants) < ASSUMING_VARIANTS else None
                variant = Variant(trace, device, assuming)
                ahead = (variant, *trace.variants)  # One that assumes nothing goes last.
                trace.variants = ahead if assuming else (*trace.variants, variant)
            return variant
