"""Constant folding and the algebraic identities that hold for every input."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from cubelet.ir import ops
from cubelet.ir.core import Op, OpCode
from cubelet.ir.ops import CONST
from cubelet.ir.types import BOOL, DType

if TYPE_CHECKING:
    from cubelet.ir.builder import Builder

Identity = Callable[..., Op | None]
_IDENTITIES: dict[OpCode, Identity] = {}


def fold(builder: Builder, op: Op) -> Op | None:
    """A simpler value equal to the pure `op`, if there is one. Constants stand on the right."""
    code = op.code
    for arg in op.args:
        if arg.code is not CONST:
            identity = _IDENTITIES.get(code)
            return identity(builder, op, *op.args) if identity else None
    if not code.exact or code.meaning is None:
        return None
    arrays = [np.array([arg.attr], arg.type.element.dtype) for arg in op.args]
    value = ops.evaluate(op, arrays).item()
    if code is ops.BITCAST and value != value:
        return None  # A constant does not keep a NaN's payload.
    return builder.const(value, op.type)


def before_rounding(value: Op, dtype: DType) -> Op:
    """What a store to `dtype`, which rounds by itself, may take in place of `value`."""
    if value.code is ops.UNPACK_HALF and value.args[0].code is ops.PACK_HALF:
        packed = value.args[0]
        return packed.args[0] if value.attr is packed.attr is dtype else value
    return value


def constant_of(value: Op) -> Any:
    """The number, if `value` is a constant, else `None`."""
    return value.attr if value.code is CONST else None


def _identity(*codes: OpCode) -> Callable[[Identity], Identity]:
    def register(function: Identity) -> Identity:
        _IDENTITIES.update(dict.fromkeys(codes, function))
        return function

    return register


def _is_power_of_two(value: Any) -> bool:
    return value is not None and value > 0 and math.frexp(value)[0] == 0.5 and value == float(value)


@_identity(ops.ADD)
def _add(b: Builder, op: Op, x: Op, y: Op) -> Op | None:
    if y.code is not CONST or op.type.element.is_float:
        return None
    if y.attr == 0:
        return x
    if x.code is ops.ADD and x.args[1].code is CONST:
        return b.emit(ops.ADD, x.args[0], b.const(x.args[1].attr + y.attr, op.type))
    return None


@_identity(ops.SUB)
def _sub(b: Builder, op: Op, x: Op, y: Op) -> Op | None:
    if op.type.element.is_float:
        return None
    if x is y:
        return b.const(0, op.type)
    if x.code is ops.ADD and y in x.args:
        return x.args[x.args[0] is y]
    return x if constant_of(y) == 0 else None


@_identity(ops.MUL)
def _mul(b: Builder, op: Op, x: Op, y: Op) -> Op | None:
    factor = constant_of(y)
    if factor == 1:
        return x
    return y if factor == 0 and op.type.element.is_integer else None


@_identity(ops.DIV)
def _div(b: Builder, op: Op, x: Op, y: Op) -> Op | None:
    divisor = constant_of(y)
    if _is_power_of_two(divisor) and 2.0**-126 <= divisor <= 2.0**126:
        return b.emit(ops.MUL, x, b.const(1 / divisor, op.type))
    return None


@_identity(ops.FLOORDIV, ops.QUOT, ops.MOD, ops.REM)
def _divide_integers(b: Builder, op: Op, x: Op, y: Op) -> Op | None:
    divisor = constant_of(y)
    if op.type.element.is_float or not _is_power_of_two(divisor):
        return None
    if op.code in (ops.MOD, ops.REM):
        return b.emit(ops.AND, x, b.const(divisor - 1, op.type))
    return b.emit(ops.SHR, x, b.const(divisor.bit_length() - 1, op.type))


@_identity(ops.SHL, ops.SHR, ops.XOR)
def _unchanged_by_zero(b: Builder, op: Op, x: Op, y: Op) -> Op | None:
    return x if constant_of(y) == 0 else None


@_identity(ops.AND, ops.OR)
def _and_or(b: Builder, op: Op, x: Op, y: Op) -> Op | None:
    if x is y:
        return x
    dtype = op.type.element
    if y.code is CONST and y.attr in (0, True if dtype is BOOL else dtype.wrap(-1)):
        return y if bool(y.attr) == (op.code is ops.OR) else x
    return None


@_identity(ops.NOT)
def _not(b: Builder, op: Op, x: Op) -> Op | None:
    if x.code is ops.NOT:
        return x.args[0]
    if x.code in (ops.EQ, ops.NE):
        return b.emit(ops.NE if x.code is ops.EQ else ops.EQ, *x.args)
    if x.code in (ops.LT, ops.LE) and x.args[0].type.element.is_integer:
        return b.emit(ops.LE if x.code is ops.LT else ops.LT, x.args[1], x.args[0])
    return None


@_identity(ops.MIN, ops.MAX)
def _min_max(b: Builder, op: Op, x: Op, y: Op) -> Op | None:
    return x if x is y else None


@_identity(ops.EQ, ops.NE, ops.LT, ops.LE)
def _compare(b: Builder, op: Op, x: Op, y: Op) -> Op | None:
    if x is y and not x.type.element.is_float:
        return b.const(op.code in (ops.EQ, ops.LE), op.type)
    if op.code in (ops.EQ, ops.NE) and x.type.element.is_integer:
        # One form for these, since lavapipe 26.2 gets the others wrong in some loops.
        half = _doubled(x) if constant_of(y) == 0 else None
        half = half or next((p for p, q in ((x, y), (y, x)) if _negated(q) is p), None)
        if half is not None:
            low_bits = b.with_const(ops.AND, half, (1 << half.type.element.bits - 1) - 1)
            return b.with_const(op.code, low_bits, 0)
    return None


def _doubled(value: Op) -> Op | None:
    """`a`, if `value` is `2 * a`."""
    if value.code is ops.ADD and value.args[0] is value.args[1]:
        return value.args[0]
    factor = {ops.MUL: 2, ops.SHL: 1}.get(value.code)
    return value.args[0] if factor and constant_of(value.args[1]) == factor else None


def _negated(value: Op) -> Op | None:
    """`a`, if `value` is `-a`."""
    if value.code is ops.SUB and constant_of(value.args[0]) == 0:
        return value.args[1]
    is_product = value.code is ops.MUL and constant_of(value.args[1]) == -1
    return value.args[0] if value.code is ops.NEG or is_product else None


@_identity(ops.SELECT)
def _select(b: Builder, op: Op, condition: Op, x: Op, y: Op) -> Op | None:
    if condition.code is CONST:
        return x if condition.attr else y
    if x is y:
        return x
    if condition.code is ops.NOT:
        return b.emit(ops.SELECT, condition.args[0], y, x)
    if op.type.element is BOOL and condition.type is op.type:
        if x.code is CONST:
            return b.emit(ops.OR, condition, y) if x.attr else b.emit(ops.AND, b.not_(condition), y)
        if y.code is CONST:
            return b.emit(ops.OR, b.not_(condition), x) if y.attr else b.emit(ops.AND, condition, x)
    return None


@_identity(ops.ADD_FITS, ops.SUB_FITS, ops.MUL_FITS)
def _fits(b: Builder, op: Op, x: Op, y: Op) -> Op | None:
    harmless = (0, 1) if op.code is ops.MUL_FITS else (0,)
    return b.const(True, op.type) if constant_of(y) in harmless else None


@_identity(ops.CONVERT)
def _convert(b: Builder, op: Op, x: Op) -> Op | None:
    if x.type is op.type:
        return x
    if x.code is ops.CONVERT and x.args[0].type is op.type:
        middle, outer = x.type.element, op.type.element
        if middle.bits >= outer.bits and middle.is_float == outer.is_float:
            return x.args[0]
    return None


@_identity(ops.BITCAST)
def _bitcast(b: Builder, op: Op, x: Op) -> Op | None:
    if x.type is op.type:
        return x
    return b.emit(ops.BITCAST, x.args[0], attr=op.attr) if x.code is ops.BITCAST else None
