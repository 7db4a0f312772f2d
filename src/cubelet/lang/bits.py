"""Builtins on the bits of integers. A narrow integer is taken in its own width."""

from __future__ import annotations

from typing import Any

from cubelet.frontend.arithmetic import extreme
from cubelet.frontend.casts import cast, coerce, common_type, integer, narrow_integer, typed
from cubelet.frontend.context import current
from cubelet.frontend.values import Value
from cubelet.frontend.vectors import elementwise
from cubelet.ir import ops
from cubelet.ir.core import OpCode
from cubelet.ir.types import BOOL, I32, INDEX, DType
from cubelet.lang.primitives import emit, select


def _integers(*values: Any) -> tuple[DType, DType, list[Value]]:
    """Their common type, the fixed-width type that it is, and each as a wrapping value."""
    operands = [integer(value, "the operand") for value in values]
    own = [value for value in operands if isinstance(value, Value)] or [typed(operands[0])]
    dtype = I32 if common_type(own) is BOOL else common_type(own)
    fixed = current().index_type if dtype is INDEX else dtype
    return dtype, fixed, [Value(coerce(value, dtype)) for value in operands]


def _count(code: OpCode, x: Any) -> Any:
    _, fixed, (value,) = _integers(x)
    spare = max(32 - fixed.bits, 0)
    if spare:
        value = (
            value | 1 << fixed.bits if code is ops.TRAILING_ZEROS else value & (1 << fixed.bits) - 1
        )
    count = cast(emit(code, value), I32)
    return Value(coerce(count - spare if code is ops.LEADING_ZEROS else count, INDEX), INDEX)


@elementwise()
def count_ones(x: Any) -> Any:
    """How many bits are set."""
    return _count(ops.COUNT_ONES, x)


@elementwise()
def leading_zeros(x: Any) -> Any:
    """The zeros above the highest set bit; the width, for zero."""
    return _count(ops.LEADING_ZEROS, x)


@elementwise()
def trailing_zeros(x: Any) -> Any:
    """The zeros below the lowest set bit; the width, for zero."""
    return _count(ops.TRAILING_ZEROS, x)


@elementwise()
def find_first_set(x: Any) -> Any:
    """The position of the lowest set bit, counted from one; zero, for zero."""
    return select(x == 0, 0, trailing_zeros(x) + 1)


@elementwise()
def reverse_bits(x: Any) -> Any:
    """The bits in the opposite order."""
    dtype, fixed, (value,) = _integers(x)
    reversed_ = emit(ops.REVERSE_BITS, value) >> max(32 - fixed.bits, 0)
    return Value(narrow_integer(reversed_.op, fixed), dtype)


@elementwise()
def mul_hi(a: Any, b: Any) -> Any:
    """The high half of the product of twice the width."""
    dtype, fixed, (x, y) = _integers(a, b)
    if fixed.bits < 32:
        return Value(narrow_integer((x * y >> fixed.bits).op, fixed), dtype)
    return Value(emit(ops.MUL_HI, x, y).op, dtype)


def _saturating(code: OpCode, a: Any, b: Any) -> Any:
    dtype, fixed, (x, y) = _integers(a, b)
    wrapped = emit(code, x, y)
    if fixed.bits < 32:
        result = extreme(ops.MIN, extreme(ops.MAX, wrapped, fixed.min), fixed.max)
    elif fixed.kind == "u":
        result = (
            select(wrapped < x, fixed.max, wrapped)
            if code is ops.ADD
            else select(x < y, 0, wrapped)
        )
    else:
        fits = emit(ops.ADD_FITS if code is ops.ADD else ops.SUB_FITS, x, y)
        result = select(fits, wrapped, select(wrapped < 0, fixed.max, fixed.min))
    return Value(result.op, dtype)


@elementwise()
def saturating_add(a: Any, b: Any) -> Any:
    """`a + b`, stopping at the ends of the type's range."""
    return _saturating(ops.ADD, a, b)


@elementwise()
def saturating_sub(a: Any, b: Any) -> Any:
    """`a - b`, stopping at the ends of the type's range."""
    return _saturating(ops.SUB, a, b)
