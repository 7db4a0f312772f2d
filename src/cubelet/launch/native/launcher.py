"""Generates the launcher of one variant: its checks, its block and the call to the driver."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any

from cubelet.codegen.llvm.writer import Value, stored_type
from cubelet.ir.host import Formula, HostValue, Slot
from cubelet.ir.layout import Field
from cubelet.ir.signature import ScalarArgument, TensorArgument
from cubelet.ir.types import I32, INDEX, U64
from cubelet.launch import facts
from cubelet.launch.call import MOST_UNITS, Call
from cubelet.launch.native import queueing
from cubelet.launch.native.arguments import Arguments
from cubelet.launch.native.emitter import Emitter, Unsupported
from cubelet.launch.native.words import Bit, Word, i64, negated
from cubelet.launch.variants import Variant
from cubelet.runtime.device import SPARE_BLOCK_BYTES


def build_launcher(
    variant: Variant,
    call: Call,
    parameters: inspect.Signature,
    example: tuple[Any, tuple[Any, ...], dict[str, Any]],
) -> Callable[..., bool] | None:
    """A launcher for calls like `call`, which was made from the (extent, args, kwargs) in
    `example`; `None` if such calls have no fast path."""
    code = Emitter()
    try:
        code.require(bool(call.tensors))  # With none, the default device may change.
        queueing.require_unobserved(code)
        arguments = Arguments(code, call)
        arguments.read_extent(code.argument(0), example[0])
        given = code.argument(1), code.argument(2)
        arguments.read_parameters(parameters, variant.trace.pattern, given, example[1:])
        _Launcher(code, variant, call, arguments).write()
    except Unsupported:
        return None
    return code.finish(code.object(True))


class _Launcher:
    def __init__(self, code: Emitter, variant: Variant, call: Call, arguments: Arguments) -> None:
        self.code = code
        self.variant = variant
        self.device = variant.device
        self.kernel = variant.compiled.kernel
        self.signature = variant.trace.traced.kernel.signature
        self.written = variant.trace.traced.written
        self.call = call
        self.arguments = arguments
        self.placed = {position: array.placed for position, array in arguments.arrays.items()}
        self._values: dict[HostValue, Word | int] = {}

    def write(self) -> None:
        code = self.code
        self._check_tensors()
        self._check_aliases()
        self._check_sizes()
        queueing.require_guards(code, self.variant.trace.traced.guards)
        for assumption in self.kernel.assumptions:
            code.require(self._value(assumption) >= 0)
        queueing.require_no_fault(code, self.device)
        words = self._value(Slot("status")) if self.variant.can_report else None
        layout = self.variant.compiled.layout
        block = code.stack(layout.size + SPARE_BLOCK_BYTES)
        for field in layout.fields:
            code.store(block, field.offset, self._field(field))
        grid, borrowed = [self._value(count) for count in self.kernel.grid], self.arguments.borrowed
        on_own_stream = facts.every(array.on_own_stream for array in self.arguments.arrays.values())
        ready = self.variant, block, grid, words, self._buffers, borrowed, on_own_stream
        queueing.queue(code, queueing.Ready(*ready))

    def _buffers(self) -> list[Word]:
        code, tensors = self.code, self.arguments.own_tensors
        return [
            code.attribute(tensors[k], "buffer") if k in tensors else code.object(None)
            for k in range(len(self.signature.arguments))
        ]

    def _require_same(self, fact: Bit | bool, expected: bool) -> None:
        self.code.require(fact if expected else negated(fact))

    def _check_tensors(self) -> None:
        for position, (placed, writable, _) in self.arguments.arrays.items():
            argument, geometry = self.signature.arguments[position], placed.geometry
            assert isinstance(argument, TensorArgument)
            unit_axis = facts.NO_AXIS if argument.unit_axis is None else argument.unit_axis
            self._require_same(geometry.contiguous, argument.contiguous)
            aligned = facts.is_aligned(geometry, placed.address, unit_axis, self.device.target)
            self._require_same(aligned, argument.aligned)
            if not argument.contiguous:
                self.code.require(geometry.unit_axis == unit_axis)
            if position in self.written:
                self.code.require(writable)
                self.code.require(argument.contiguous or facts.elements_are_distinct(geometry))

    def _check_aliases(self) -> None:
        for first, second in itertools.combinations(self.placed, 2):
            a, b = self.placed[first], self.placed[second]
            aliased = facts.alias(self.call.placed[first], self.call.placed[second])
            self._require_same(facts.alias(a, b), aliased)
            if aliased and (first in self.written) != (second in self.written):
                apart = negated(facts.overlap(a, b))
                if self.call.is_over:
                    self.code.require(apart | facts.coincide(a, b))
                elif self.call.counts_argument in (first, second):
                    self.code.require(apart)

    def _check_sizes(self) -> None:
        counts = self.arguments.counts
        factors = [*counts, *(length for length in self.call.cube_dim if length > 1)]
        units = functools.reduce(functools.partial(self._exactly, "mul"), factors)
        self.code.require(units <= MOST_UNITS)
        ints = [
            self.arguments.integers[position]
            for position, argument in enumerate(self.signature.arguments)
            if isinstance(argument, ScalarArgument) and argument.dtype is INDEX
        ]
        narrow = facts.fits_i32(units, ints, list(self.placed.values()))
        self._require_same(narrow, self.signature.index_type is I32)
        if not self.call.is_over:
            within = facts.within_limits(counts, self.device.target)
            self._require_same(within, not self.signature.oversized_grid)

    def _value(self, value: HostValue) -> Any:
        """The exact integer; the launch is left to Python if that needs more than 64 bits."""
        if isinstance(value, int):
            if not -(1 << 63) <= value < 1 << 63:
                raise Unsupported
            return value if -2 < value < 2 else self.code.number(value)
        if value not in self._values:
            if isinstance(value, Formula):
                left, right = self._value(value.left), self._value(value.right)
                self._values[value] = self._exactly(value.operator, left, right)
            else:
                self._values[value] = self._slot(value)
                if self._is_u64(value):
                    self.code.require(self._values[value] >= 0)
        return self._values[value]

    def _is_u64(self, slot: Slot) -> bool:
        return slot.kind == "scalar" and self.signature.arguments[slot.argument].dtype is U64

    def _slot(self, slot: Slot) -> Any:
        code, (kind, position, axis) = self.code, slot
        match kind:
            case "count":
                return [*self.arguments.counts, 1, 1][axis]
            case "scalar":
                return self.arguments.integers[position]
            case "address":
                return self.placed[position].address
            case "shape":
                return self.placed[position].geometry.shape[axis]
            case "stride":
                return self.placed[position].geometry.strides[axis]
            case "program":
                return code.number(self.variant.number)
        return queueing.status_address(code, self.device)

    def _exactly(self, operator: str, left: Any, right: Any) -> Any:
        code = self.code
        a, b = code.word(i64(left)), code.word(i64(right))
        if operator in ("min", "max"):
            return (a < b if operator == "min" else a > b).select(a, b)
        if operator == "floordiv":
            code.require(b > 0)
            quotient = code.word(code.binary("sdiv", a.value, b.value))
            return quotient - (quotient * b > a).select(1, 0)
        if operator == "shl":
            code.require((b >= 0) & (b < 63))
            operator, b = "mul", code.word(code.binary("shl", i64(1), b.value))
        pair = code.call("{i64, i1}", f"llvm.s{operator}.with.overflow.i64", a.value, b.value)
        code.require(~Bit(code, code.let("i1", f"extractvalue {pair}, 1")))
        return code.word(code.let("i64", f"extractvalue {pair}, 0"))

    def _field(self, field: Field) -> Value:
        code, value, stored = self.code, field.value, stored_type(field.dtype)
        if isinstance(value, Slot) and value.kind == "scalar":
            if value.argument in self.arguments.floats:
                return code.cast("fptrunc", self.arguments.floats[value.argument], stored)
            number, unsigned = i64(self._slot(value)), self._is_u64(value)
        else:
            number, unsigned = i64(self._value(value)), False
        if field.dtype.is_integer:
            return code.cast("trunc", number, stored)
        real = code.cast("uitofp" if unsigned else "sitofp", number, "double")
        return code.cast("fptrunc", real, stored)
