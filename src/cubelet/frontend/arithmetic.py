"""Python's operators on run-time values."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from cubelet.errors import OverflowFault, ValueFault, ZeroDivisionFault
from cubelet.frontend.casts import (
    SCALARS,
    arithmetic_type,
    coerce,
    integer,
    is_bool,
    is_float,
    scalar,
    truth_op,
)
from cubelet.frontend.context import current
from cubelet.frontend.values import REPLACEMENTS, Value, Weak
from cubelet.frontend.vectors import Vec, map_components
from cubelet.ir import ops
from cubelet.ir.core import Op, OpCode
from cubelet.ir.fold import constant_of
from cubelet.ir.types import BOOL, I64, INDEX, DType, integer_type

Implementation = Callable[..., Any]

_FITS = {
    ops.ADD: (ops.ADD_FITS, "+"),
    ops.SUB: (ops.SUB_FITS, "-"),
    ops.MUL: (ops.MUL_FITS, "*"),
}


def _operator(python: Any, *aliases: Any) -> Callable[[Implementation], Implementation]:
    """Registers an operator on scalars, of which at least one is a run-time value."""

    def register(implementation: Implementation) -> Implementation:
        def apply(*operands: Any) -> Any:
            if operands[0].__class__ is Value and operands[-1].__class__ in (Value, int, float):
                return implementation(*operands)
            if not all(isinstance(operand, (Vec, *SCALARS)) for operand in operands):
                return NotImplemented
            if Vec in map(type, operands):
                return map_components(apply, operands)
            scalars = [scalar(operand) for operand in operands]
            is_runtime = any(isinstance(operand, Value | Weak) for operand in scalars)
            return implementation(*scalars) if is_runtime else python(*scalars)

        REPLACEMENTS.update(dict.fromkeys((python, *aliases), apply))
        return implementation

    return register


def promote(*values: Any) -> tuple[DType, list[Op]]:
    dtype = arithmetic_type(values)
    return dtype, [coerce(value, dtype) for value in values]


def _overflow_check(fits: Op, template: str, *operands: Op) -> None:
    context = current()
    message = f"{template} overflows a {context.index_type.bits}-bit cb.index"
    context.check(fits, OverflowFault, message, *operands)


def _ring(code: OpCode, a: Any, b: Any) -> Value:
    context = current()
    dtype, (x, y) = promote(a, b)
    if dtype is INDEX and context.checked:
        fits, symbol = _FITS[code]
        _overflow_check(context.builder.emit(fits, x, y), f"{{}} {symbol} {{}}", x, y)
    return Value(context.builder.emit(code, x, y), dtype)


add = _operator(operator.add, np.add)(functools.partial(_ring, ops.ADD))
subtract = _operator(operator.sub, np.subtract)(functools.partial(_ring, ops.SUB))
multiply = _operator(operator.mul, np.multiply)(functools.partial(_ring, ops.MUL))


def _require_divisor(x: Op, y: Op, symbol: str) -> None:
    context = current()
    nonzero = context.builder.with_const(ops.NE, y, 0)
    context.check(nonzero, ZeroDivisionFault, f"division by zero in {{}} {symbol} 0", x)


@_operator(operator.truediv, np.divide)
def divide(a: Any, b: Any) -> Value:
    context = current()
    builder = context.builder
    if is_float(a) or is_float(b):
        _, (x, y) = promote(a, b)
    else:
        x, y = (coerce(value, context.default_float) for value in (a, b))
        context.check(truth_op(b), ZeroDivisionFault, "division of an integer by zero")
    divisor = constant_of(y)
    if context.kernel.signature.fast_math and divisor and math.isfinite(divisor):
        return Value(builder.with_const(ops.MUL, x, 1 / divisor))
    return Value(builder.emit(ops.DIV, x, y))


@_operator(operator.floordiv, np.floor_divide)
def floor_divide(a: Any, b: Any) -> Value:
    builder = current().builder
    dtype, (x, y) = promote(a, b)
    if dtype.is_integer:
        _require_divisor(x, y, "//")
    if dtype is INDEX and (y.code is not ops.CONST or y.attr == -1):
        above_lowest = builder.emit(ops.LT, builder.const(x.type.element.min, x.type), x)
        fits = builder.emit(ops.OR, above_lowest, builder.with_const(ops.NE, y, -1))
        _overflow_check(fits, "{} // -1", x)
    return Value(builder.emit(ops.FLOORDIV, x, y), dtype)


@_operator(operator.mod, np.mod)
def modulo(a: Any, b: Any) -> Value:
    dtype, (x, y) = promote(a, b)
    if dtype.is_integer:
        _require_divisor(x, y, "%")
    return Value(current().builder.emit(ops.MOD, x, y), dtype)


@_operator(operator.neg, np.negative)
def negate(a: Any) -> Any:
    builder = current().builder
    if isinstance(a, Weak) and a.is_float:
        return Weak(True, lambda dtype: builder.emit(ops.NEG, a.make(dtype)), a.region, a.depth + 1)
    dtype, (x,) = promote(a)
    return subtract(0, a) if dtype is INDEX else Value(builder.emit(ops.NEG, x), dtype)


@_operator(operator.pos, np.positive)
def positive(a: Any) -> Any:
    dtype = arithmetic_type([a])
    return a if isinstance(a, Weak) else Value(coerce(a, dtype), dtype)


@_operator(abs, operator.abs, np.abs)
def absolute(a: Any) -> Value:
    builder = current().builder
    dtype, (x,) = promote(a)
    if dtype is INDEX:
        lowest = builder.const(x.type.element.min, x.type)
        _overflow_check(builder.emit(ops.LT, lowest, x), "abs({})", x)
    return Value(x if dtype.kind == "u" else builder.emit(ops.ABS, x), dtype)


def _bitwise(code: OpCode, *operands: Any) -> Value:
    builder = current().builder
    if len(operands) == 2 and all(map(is_bool, operands)):
        return Value(builder.emit(code, *map(truth_op, operands)))
    dtype, bits = promote(*(integer(x, "the operand of a bitwise operator") for x in operands))
    return Value(builder.emit(code, *bits), dtype)


_operator(operator.and_, np.bitwise_and)(functools.partial(_bitwise, ops.AND))
_operator(operator.or_, np.bitwise_or)(functools.partial(_bitwise, ops.OR))
_operator(operator.xor, np.bitwise_xor)(functools.partial(_bitwise, ops.XOR))
_operator(operator.invert)(functools.partial(_bitwise, ops.NOT))


def _shift(code: OpCode, a: Any, b: Any) -> Value:
    context = current()
    builder = context.builder
    a, b = (integer(value, "the operand of a shift") for value in (a, b))
    dtype = arithmetic_type([a if isinstance(a, Value) else b])
    x = coerce(a, dtype)
    register = x.type.element
    if isinstance(b, int):
        count = builder.const(max(-1, min(b, register.bits)), context.index_type)
    else:
        count = coerce(b, arithmetic_type([b]))
    if count.type.element.kind == "i":
        not_negative = builder.emit(ops.LE, builder.const(0, count.type), count)
        context.check(not_negative, ValueFault, "negative shift count {}", count)
    within = builder.with_const(ops.IN_RANGE, count, register.bits)
    amount = builder.convert(count, register)
    if code is ops.SHR and register.kind == "i":
        amount = builder.emit(
            ops.SELECT, within, amount, builder.const(register.bits - 1, register)
        )
        return Value(builder.emit(code, x, amount), dtype)
    shifted = builder.emit(
        ops.SELECT, within, builder.emit(code, x, amount), builder.const(0, register)
    )
    if dtype is INDEX and context.checked:
        if amount.code is ops.CONST and 0 <= amount.attr < register.bits - 1:
            fits = builder.with_const(ops.MUL_FITS, x, 1 << amount.attr)
        else:
            back = builder.emit(
                ops.SHR, shifted, builder.with_const(ops.AND, amount, register.bits - 1)
            )
            fits = builder.emit(ops.EQ, back, x)
        _overflow_check(fits, "{} << {}", x, count)
    return Value(shifted, dtype)


_operator(operator.lshift, np.left_shift)(functools.partial(_shift, ops.SHL))
_operator(operator.rshift, np.right_shift)(functools.partial(_shift, ops.SHR))


def compare(code: OpCode, a: Any, b: Any) -> Value:
    builder = current().builder
    if is_float(a) or is_float(b):
        return Value(builder.emit(code, *promote(a, b)[1]))
    if is_bool(a) and is_bool(b) and code in (ops.EQ, ops.NE):
        return Value(builder.emit(code, truth_op(a), truth_op(b)))
    own = [coerce(x, arithmetic_type([x])) for x in (a, b) if not isinstance(x, int)]
    if len(own) == 2:
        return Value(_compare_integers(code, *own))
    literal, dtype = a if isinstance(a, int) else b, own[0].type.element
    if not dtype.min <= literal <= dtype.max:
        assert code.meaning is not None
        sign = 1 if literal > 0 else -1
        known = code.meaning(sign, 0) if isinstance(a, int) else code.meaning(0, sign)
        return Value(builder.const(known, BOOL))
    operands = [builder.const(x, dtype) if isinstance(x, int) else own[0] for x in (a, b)]
    return Value(builder.emit(code, *operands))


def _compare_integers(code: OpCode, x: Op, y: Op) -> Op:
    """Exact, whatever the two types."""
    builder = current().builder
    types = x.type.element, y.type.element
    bits = max(dtype.bits for dtype in types)
    same_kind = types[0].kind == types[1].kind
    if same_kind or (I64 in types and types[0].bits != types[1].bits):
        dtype = integer_type(bits, signed=types[0].kind == "i" or not same_kind)
        return builder.emit(code, builder.convert(x, dtype), builder.convert(y, dtype))
    unsigned, signed = integer_type(bits, signed=False), x if types[0].kind == "i" else y
    as_unsigned = builder.emit(code, builder.convert(x, unsigned), builder.convert(y, unsigned))
    if_negative = code is ops.NE or (code is not ops.EQ and signed is x)
    negative = builder.with_const(ops.LT, signed, 0)
    return builder.emit(ops.SELECT, negative, builder.const(if_negative, BOOL), as_unsigned)


_operator(operator.eq, np.equal)(functools.partial(compare, ops.EQ))
_operator(operator.ne, np.not_equal)(functools.partial(compare, ops.NE))
_operator(operator.lt, np.less)(functools.partial(compare, ops.LT))
_operator(operator.le, np.less_equal)(functools.partial(compare, ops.LE))
_operator(operator.gt, np.greater)(lambda a, b: compare(ops.LT, b, a))
_operator(operator.ge, np.greater_equal)(lambda a, b: compare(ops.LE, b, a))


def extreme(code: OpCode, a: Any, b: Any) -> Any:
    """The lesser or the greater of two scalars, passing NaN on."""
    if not isinstance(a, Value | Weak) and not isinstance(b, Value | Weak):
        return a if a != a else b if b != b else (min if code is ops.MIN else max)(a, b)
    if is_bool(a) and is_bool(b):
        return _bitwise(ops.AND if code is ops.MIN else ops.OR, a, b)
    dtype, operands = promote(a, b)
    return Value(current().builder.emit(code, *operands), dtype)


def float_operands(*values: Any) -> list[Op]:
    """Scalars as operands of a maths function: integers become floats."""
    floats = [value for value in values if is_float(value)]
    dtype = arithmetic_type(floats) if floats else current().default_float
    return [coerce(value, dtype) for value in values]
