"""Turns one part of a subscript into a position on an axis."""

from __future__ import annotations

import operator
from typing import Any

from cubelet.errors import CompileError
from cubelet.frontend.casts import arithmetic_type, coerce, index_op, integer
from cubelet.frontend.context import current
from cubelet.frontend.values import Value, Weak
from cubelet.ir import ops
from cubelet.ir.core import Op
from cubelet.ir.types import INDEX


class FromEnd(int):
    """A negative number written in a subscript. Only these count from the end."""


def index_value(op: Op) -> Any:
    """An index as the language holds it: a Python int where it is known."""
    return op.attr if op.code is ops.CONST else Value(op, INDEX)


def expand(index: Any, ndim: int) -> list[Any]:
    """One integer or slice for each axis."""
    parts = list(index) if isinstance(index, tuple) else [index]
    gaps = [position for position, part in enumerate(parts) if part is ...]
    if len(parts) - len(gaps) > ndim or len(gaps) > 1:
        raise CompileError(f"{len(parts)} indices are too many for a tensor of {ndim} axes")
    gap = gaps[0] if gaps else len(parts)
    parts[gap : gap + 1] = [slice(None)] * (ndim - len(parts) + len(gaps))
    return parts


def resolve_index(index: Any, length: Any, wraps: bool = True) -> tuple[Op, Op, Op]:
    """The position, whether it is within `length`, and the index to show if it is not."""
    context = current()
    builder, limit = context.builder, index_op(length)
    if index.__class__ is FromEnd and wraps:
        shown = index_op(int(index))
        position = builder.emit(ops.ADD, limit, shown)
        return position, builder.emit(ops.IN_RANGE, position, limit), shown
    if index.__class__ is Value and index.dtype is INDEX:
        return index.op, builder.emit(ops.IN_RANGE, index.op, limit), index.op
    index = integer(index, "an index")
    shown = coerce(index, arithmetic_type([index]))
    position = builder.convert(shown, context.index_type)
    if shown.type.element.bits < context.index_type.bits:
        return position, builder.emit(ops.IN_RANGE, position, limit), shown
    inside = builder.emit(ops.IN_RANGE, shown, builder.convert(limit, shown.type.element))
    return position, inside, shown


def resolve_slice(part: slice, length: Any) -> tuple[Op, Any, int]:
    """The first position, the number of elements and the step, clamped as in Python."""
    builder, limit = current().builder, index_op(length)
    step = 1 if part.step is None else operator.index(part.step)
    if step == 0:
        raise CompileError("a slice's step cannot be zero")
    if part.start is None and part.stop is None and step == 1:
        return index_op(0), length, 1
    lowest = index_op(0 if step > 0 else -1)
    highest = builder.emit(ops.ADD, limit, lowest)

    def clamp(bound: Any, default: Op) -> Op:
        if bound is None:
            return default
        bound = integer(bound, "a slice's bound")
        if not isinstance(bound, Value | Weak):
            bound = max(-limit.type.element.max, min(bound, limit.type.element.max))
        given = index_op(bound)
        from_end = builder.emit(ops.MAX, builder.emit(ops.ADD, given, limit), lowest)
        is_negative = builder.with_const(ops.LT, given, 0)
        return builder.emit(
            ops.SELECT, is_negative, from_end, builder.emit(ops.MIN, given, highest)
        )

    start = clamp(part.start, lowest if step > 0 else highest)
    stop = clamp(part.stop, highest if step > 0 else lowest)
    span = builder.emit(ops.SUB, *((stop, start) if step > 0 else (start, stop)))
    count = builder.with_const(ops.MAX, span, 0)
    if abs(step) > 1:
        steps = builder.with_const(ops.FLOORDIV, builder.with_const(ops.ADD, count, -1), abs(step))
        count = builder.with_const(ops.ADD, steps, 1)
    return start, index_value(count), step
