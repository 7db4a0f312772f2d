"""Guesses the stride of a varying offset, for a run-time test to confirm.

An index that is clamped, wrapped or divided steps evenly, except at the edges of its range.
"""

from __future__ import annotations

from cubelet.ir import ops
from cubelet.ir.core import Effect, Op
from cubelet.ir.fold import constant_of
from cubelet.passes.widen.shapes import Shapes

# With a shorter period, most vectors hold a wrap.
_SHORTEST_PERIOD = 16
_SAME_AS_FIRST = (ops.CONVERT, ops.BITCAST, ops.ABS)
_EITHER = (ops.MIN, ops.MAX, ops.SELECT)


class Guesses:
    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._known: dict[Op, int | None] = {}

    def stride(self, value: Op, depth: int = 24) -> int | None:
        if shape := self._shapes.of(value):
            return shape.stride
        if value not in self._known:
            is_arithmetic = value.type.element.is_integer and value.code.effect is Effect.PURE
            self._known[value] = self._guess(value, depth - 1) if is_arithmetic and depth else None
        return self._known[value]

    def _guess(self, op: Op, depth: int) -> int | None:
        code = op.code
        operands = op.args[1:] if code is ops.SELECT else op.args
        strides = [stride for arg in operands if (stride := self.stride(arg, depth)) is not None]
        if not strides or len(strides) < len(operands):
            return None
        first, last, number = strides[0], strides[-1], constant_of(op.args[-1])
        if code in (ops.ADD, ops.SUB):
            return first + last if code is ops.ADD else first - last
        if code in _EITHER:
            return max(strides, key=lambda stride: (stride == 1, abs(stride)))
        if code in _SAME_AS_FIRST:
            return first
        if code is ops.NEG:
            return -first
        if not any(strides):
            return 0
        if last:
            return None
        if code is ops.MUL:
            return None if number is None else first * int(number)
        if code is ops.SHR and number is not None:
            number = 1 << number % 64
        elif code is ops.AND and number is not None:
            number += 1
        if abs(first) > 1 or (number is not None and number < _SHORTEST_PERIOD):
            return None
        return {ops.QUOT: 0, ops.SHR: 0, ops.REM: first, ops.AND: first}.get(code)
