"""Builds operations on whole vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from cubelet.ir import lane_ops, ops
from cubelet.ir.builder import Builder, Values
from cubelet.ir.core import Memory, Op, OpCode
from cubelet.ir.target import Target
from cubelet.ir.types import BOOL, I32, DType, vector

CACHE_LINE = 64
_LANES_A_PASS = 8


def identity_of(combiner: OpCode, dtype: DType) -> Any:
    """The number that `combiner` leaves any other unchanged by."""
    if combiner in (ops.MIN, ops.MAX):
        ends = (math.inf, -math.inf) if dtype.is_float else (dtype.max, dtype.min)
        return ends[combiner is ops.MAX]
    return {ops.MUL: 1, ops.AND: -1}.get(combiner, -0.0)


def is_full(mask: Op) -> bool:
    return mask.code is ops.CONST and bool(mask.attr)


class Lanes:
    def __init__(self, builder: Builder, lanes: int) -> None:
        self.builder = builder
        self.lanes = lanes
        self.full = builder.const(True, vector(BOOL, lanes))

    def filled(self, number: Any, dtype: DType) -> Op:
        return self.builder.const(number, vector(dtype, self.lanes))

    def splat(self, value: Op) -> Op:
        if value.type.lanes == self.lanes:
            return value
        if value.code is ops.CONST:
            return self.filled(value.attr, value.type.element)
        return self.builder.emit(lane_ops.SPLAT, value, attr=self.lanes)

    def numbers(self, dtype: DType = I32) -> Op:
        """Each lane's own."""
        return self.builder.leaf(lane_ops.LANE, vector(dtype, self.lanes))

    def progression(self, base: Op, stride: int) -> Op:
        if not stride:
            return self.splat(base)
        steps = self.builder.with_const(ops.MUL, self.numbers(base.type.element), stride)
        return self.builder.emit(ops.ADD, self.splat(base), steps)

    def extract(self, value: Op, lane: Op | int) -> Op:
        b = self.builder
        if value.type.lanes == 1:
            return value
        if value.code is ops.CONST:
            return b.const(value.attr, value.type.element)
        if value.code is lane_ops.SPLAT:
            return value.args[0]
        return b.emit(lane_ops.EXTRACT, value, lane if isinstance(lane, Op) else b.const(lane, I32))

    def permute(self, first: Op, second: Op, places: Iterable[int]) -> Op:
        return self.builder.emit(lane_ops.PERMUTE, first, second, attr=tuple(places))

    def both(self, x: Op, y: Op) -> Op:
        return self.builder.emit(ops.AND, x, y)

    def select(self, condition: Op, x: Op, y: Op) -> Op:
        return self.builder.emit(ops.SELECT, condition, x, y)

    def any(self, mask: Op) -> Op:
        if mask.type.lanes == 1 or mask.code in (ops.CONST, lane_ops.SPLAT):
            return self.extract(mask, 0)
        return self.builder.emit(lane_ops.ANY_LANE, mask)

    def all(self, mask: Op) -> Op:
        return self.builder.not_(self.any(self.builder.not_(mask)))

    def likely(self, condition: Op) -> Op:
        if condition.code in (ops.CONST, lane_ops.LIKELY):
            return condition
        return self.builder.emit(lane_ops.LIKELY, condition)

    def bits(self, mask: Op) -> Op:
        return self.builder.emit(lane_ops.LANE_BITS, mask)

    def first(self, mask: Op) -> Op:
        """The lowest lane that is set. There must be one."""
        b = self.builder
        if is_full(mask):
            return b.const(0, I32)
        return b.convert(b.emit(ops.TRAILING_ZEROS, self.bits(mask)), I32)

    def neutral(self, combiner: OpCode, dtype: DType) -> Op:
        return self.filled(identity_of(combiner, dtype), dtype)

    def reduce(self, combiner: OpCode, value: Op) -> Op:
        while (half := value.type.lanes // 2) > 1:
            halves = (self.permute(value, value, range(k, k + half)) for k in (0, half))
            value = self.builder.emit(combiner, *halves)
        if not half:
            return value
        return self.builder.emit(combiner, self.extract(value, 0), self.extract(value, 1))

    def shifted_up(self, value: Op, distance: int, filler: Op) -> Op:
        places = (k - distance if k >= distance else self.lanes + k for k in range(self.lanes))
        return self.permute(value, filler, places)

    def inclusive_sums(self, value: Op) -> Op:
        nothing = self.neutral(ops.ADD, value.type.element)
        for step in range(self.lanes.bit_length() - 1):
            value = self.builder.emit(ops.ADD, value, self.shifted_up(value, 1 << step, nothing))
        return value

    def exclusive_sums(self, value: Op) -> Op:
        return self.shifted_up(self.inclusive_sums(value), 1, self.filled(0, value.type.element))

    def load_all(self, memory: Memory) -> Op:
        """The vector that fills `memory`."""
        code = lane_ops.LOAD_LANES if self.lanes > 1 else ops.LOAD
        return self.builder.emit(code, self.builder.const(0, I32), self.full, attr=memory)

    def store_all(self, memory: Memory, value: Op) -> None:
        code = lane_ops.STORE_LANES if self.lanes > 1 else ops.STORE
        self.builder.emit(code, self.builder.const(0, I32), self.full, value, attr=memory)

    def staged(self, value: Op) -> Memory:
        """New memory that holds the lanes, from which a run-time lane is one load."""
        memory = Memory("local", value.type.element, "lanes", self.lanes)
        self.store_all(memory, value)
        return memory

    def each(
        self, mask: Op, values: Values, body: Callable[..., Op | None], gives: DType | None = None
    ) -> Op | None:
        """Runs `body(*scalars)` for each lane of `mask` in turn, on that lane of each value.
        If it `gives` a value, returns those as a vector, with zero in the other lanes."""
        b = self.builder
        sources = [self.staged(value) if value.type.lanes > 1 else value for value in values]
        output = self.staged(self.filled(0, gives)) if gives else None

        def visit(lane: Op) -> None:
            result = body(
                *(
                    s if isinstance(s, Op) else b.emit(ops.LOAD, lane, b.true, attr=s)
                    for s in sources
                )
            )
            if output and result:
                b.emit(ops.STORE, lane, b.true, result, attr=output)

        def visit_several(first: Op) -> None:
            for k in range(step):
                visit(b.with_const(ops.ADD, first, k))

        def visit_lowest(bits: Op) -> Values:
            b.emit(ops.BREAK_IF, b.with_const(ops.EQ, bits, 0), bits)
            visit(b.convert(b.emit(ops.TRAILING_ZEROS, bits), I32))
            return [self.both(bits, b.with_const(ops.SUB, bits, 1))]

        if is_full(mask):
            step = min(self.lanes, _LANES_A_PASS)
            start, stop, stride = (b.const(number, I32) for number in (0, self.lanes, step))
            b.for_(start, stop, stride, (), visit_several)
        else:
            b.loop([self.bits(mask)], visit_lowest)
        return self.load_all(output) if output else None


def takes_masks(target: Target, dtype: DType) -> bool:
    """Whether the processor has masked accesses to consecutive elements of this type."""
    return ("masked_words" if dtype.bits >= 32 else "masked_bytes") in target.features
