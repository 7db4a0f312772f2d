"""The type rules of the language, and conversions between its types."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cubelet.errors import CompileError, OverflowFault
from cubelet.frontend.context import IndexTooNarrow, current
from cubelet.frontend.values import Builtin, Value, Weak
from cubelet.ir import ops
from cubelet.ir.core import Op
from cubelet.ir.types import BF16, BOOL, F16, F32, F64, I32, I64, INDEX, U64, DType

SCALARS = (Value, Weak, Builtin, int, float, np.number, np.bool_)
_ONLY_INDEX = {INDEX}


def describe(value: Any) -> str:
    if isinstance(value, Value | Weak):
        return f"a run-time {value.dtype}"
    return "None" if value is None else f"a {getattr(value, 'noun', type(value).__name__)}"


def scalar(value: Any) -> Any:
    """`value` as a `Value`, a `Weak` or a Python number."""
    if value.__class__ in (Value, int, float, Weak, bool):
        return value
    if isinstance(value, Builtin):
        return value.resolve()
    if isinstance(value, np.generic | np.ndarray) and value.shape == ():
        value = value.item()
    if isinstance(value, int | float):
        return value
    raise CompileError(f"a number is needed here, not {describe(value)}")


def is_float(value: Any) -> bool:
    if isinstance(value, Value):
        return value.dtype.is_float
    return value.is_float if isinstance(value, Weak) else isinstance(value, float)


def is_bool(value: Any) -> bool:
    return value.dtype is BOOL if isinstance(value, Value) else isinstance(value, bool)


def arithmetic_type(values: Sequence[Any]) -> DType:
    """The type in which these scalars are combined."""
    typed = {value.dtype for value in values if value.__class__ is Value}
    if F64 in typed:
        return F64
    if F32 in typed or F16 in typed or BF16 in typed:
        return F32
    for value in values:
        if value.__class__ is not Value and is_float(value):
            return current().default_float
    if typed == _ONLY_INDEX:
        return INDEX
    unsigned = [dtype for dtype in typed if dtype.kind == "u" and dtype.bits >= 32]
    if unsigned:
        widest = max(unsigned, key=lambda dtype: dtype.bits)
        for dtype in typed:
            if dtype.kind == "i":
                raise CompileError(
                    f"{widest} and {dtype} cannot be mixed: no type holds the values of both",
                    hint=f"cast one of them, as in `cb.{widest}(x)`",
                )
        return widest
    if I64 in typed:
        return I64
    return INDEX if INDEX in typed or not typed else I32


def common_type(values: Sequence[Any]) -> DType:
    """The type of a variable that may hold any of these scalars."""
    if all(map(is_bool, values)):
        return BOOL
    first = values[0]
    if all(value.__class__ is Value and value.dtype is first.dtype for value in values):
        dtype: DType = first.dtype
        return dtype
    return arithmetic_type(values)


def typed(value: Any) -> Value:
    """A scalar in the type it has with nothing to meet."""
    value = scalar(value)
    if isinstance(value, Value):
        return value
    dtype = common_type([value])
    return Value(coerce(value, dtype), dtype)


def coerce(value: Any, dtype: DType) -> Op:
    """A scalar in the register type of `dtype`, which the type rules chose for it."""
    context = current()
    register = context.register_type(dtype)
    if isinstance(value, Value):
        return (
            value.op if value.op.type is register else context.builder.convert(value.op, register)
        )
    if isinstance(value, Weak):
        return value.make(dtype if dtype is INDEX else register)
    if dtype.is_integer:
        require_fit(value, dtype)
    return context.builder.const(value, register)


def require_fit(value: int, dtype: DType) -> None:
    limits = current().index_type if dtype is INDEX else dtype
    if not limits.min <= value <= limits.max:
        error = IndexTooNarrow if dtype is INDEX and I64.min <= value <= I64.max else CompileError
        raise error(
            f"{value} does not fit in {dtype}" + (f" ({limits})" if dtype is INDEX else ""),
            hint="use a wider type, or wrap it with a cast such as `cb.u32(n)`",
        )


def truth(value: Any) -> bool | Op:
    """Python's truth of a scalar: a bool where it is known at compile time."""
    value = scalar(value)
    if not isinstance(value, Value | Weak):
        return bool(value)
    op = value.op
    if op.type is not BOOL:
        op = current().builder.with_const(ops.NE, op, 0)
    return bool(op.attr) if op.code is ops.CONST else op


def truth_op(value: Any) -> Op:
    known = truth(value)
    if isinstance(known, bool):
        builder = current().builder
        return builder.true if known else builder.false
    return known


def integer(value: Any, role: str) -> Any:
    value = scalar(value)
    if is_float(value):
        raise CompileError(
            f"{role} must be an integer, not a float", hint="convert it with `int()`"
        )
    return value


def index_op(value: Any, role: str = "an index") -> Op:
    """Any integer as a `cb.index`."""
    if value.__class__ is Value and value.dtype is INDEX:
        return value.op
    if value.__class__ is int and I32.min <= value <= I32.max:
        context = current()
        return context.builder.const(value, context.index_type)
    return cast(integer(value, role), INDEX).op


def cast(value: Any, dtype: DType) -> Value:
    """What `dtype(value)` gives for a scalar."""
    context = current()
    builder, value = context.builder, scalar(value)
    if isinstance(value, Value) and value.dtype is dtype:
        return value
    if dtype is BOOL:
        return Value(truth_op(value))
    if dtype.is_float:
        op = _to_float(value, dtype)
        if dtype.bits < 32:
            op = builder.emit(
                ops.UNPACK_HALF, builder.emit(ops.PACK_HALF, op, attr=dtype), attr=dtype
            )
        return Value(op, dtype)
    if dtype is INDEX:
        if isinstance(value, Value | Weak):
            return Value(_to_index(value.op), INDEX)
        return Value(coerce(int(value), INDEX), INDEX)
    register = dtype.register
    if not isinstance(value, Value | Weak):
        source = builder.const(value, F64) if is_float(value) else None
        op = source or builder.const(value, register)
    elif isinstance(value, Weak) and not value.is_float and dtype.bits == 64:
        op = value.make(dtype)
    else:
        op = value.op
    if op.type.element.is_float:
        op = builder.emit(ops.SATURATE, op, attr=register)
        if dtype.bits < 32:
            op = builder.with_const(ops.MIN, builder.with_const(ops.MAX, op, dtype.min), dtype.max)
        return Value(op, dtype)
    return Value(narrow_integer(builder.convert(op, register), dtype), dtype)


def narrow_integer(op: Op, dtype: DType) -> Op:
    """The low bits of `op`, extended as a load of `dtype` would."""
    builder, spare = current().builder, 32 - dtype.bits
    if spare <= 0:
        return op
    if dtype.kind == "u":
        return builder.with_const(ops.AND, op, dtype.max)
    return builder.with_const(ops.SHR, builder.with_const(ops.SHL, op, spare), spare)


def storable(value: Any, dtype: DType) -> Op:
    """The operand of a store of `value` into memory of `dtype`. The store does the narrowing."""
    value = scalar(value)
    if dtype is BOOL:
        return truth_op(value)
    if dtype.is_float:
        return _to_float(value, dtype)
    if is_float(value):
        raise CompileError(
            f"a float cannot be stored as {dtype} without a cast",
            hint=f"write `cb.{dtype}(x)`, which truncates, or round it first",
        )
    return cast(value, INDEX).op if dtype is INDEX else coerce(value, dtype)


def _to_float(value: Any, dtype: DType) -> Op:
    """`value` in the register type of `dtype`, such that narrowing it rounds only once."""
    builder = current().builder
    if dtype.bits >= 32:
        return coerce(value, dtype)
    if isinstance(value, int | float) and math.isfinite(value):
        value = Value(builder.const(value, F64))
    if not (isinstance(value, Value) and value.dtype is F64):
        return coerce(value, F32)
    # Rounding to odd keeps what the second rounding needs, in few enough bits to fit an f32.
    bits, dropped = builder.emit(ops.BITCAST, value.op, attr=U64), (1 << 40) - 1
    carry = builder.with_const(ops.ADD, builder.with_const(ops.AND, bits, dropped), dropped)
    odd = builder.with_const(ops.AND, builder.emit(ops.OR, bits, carry), ~dropped)
    return builder.convert(builder.emit(ops.BITCAST, odd, attr=F64), F32)


def _to_index(op: Op) -> Op:
    context = current()
    builder, index, source = context.builder, context.index_type, op.type.element
    converted = builder.convert(op, index)
    if source.is_float:
        whole = builder.emit(ops.TRUNC, op)
        low = builder.emit(ops.LE, builder.const(index.min, source), whole)
        fits = builder.emit(ops.AND, low, builder.with_const(ops.LT, whole, index.max + 1))
        fits = builder.emit(ops.AND, fits, builder.not_(builder.emit(ops.IS_NAN, op)))
    elif source.max <= index.max:
        return converted
    elif source.kind == "u":
        fits = builder.with_const(ops.LE, op, index.max)
    else:
        fits = builder.emit(ops.EQ, builder.convert(converted, source), op)
    context.check(fits, OverflowFault, f"{{}} does not fit in a {index.bits}-bit cb.index", op)
    return converted
