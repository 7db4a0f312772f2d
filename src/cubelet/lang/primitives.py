"""The builtins that are one IR op, which the rest of the library is written on."""

from __future__ import annotations

from typing import Any

from cubelet.errors import CompileError
from cubelet.frontend.branches import choose
from cubelet.frontend.casts import (
    cast,
    coerce,
    is_float,
    narrow_integer,
    require_fit,
    scalar,
    typed,
)
from cubelet.frontend.context import current
from cubelet.frontend.operators import test
from cubelet.frontend.values import Value
from cubelet.frontend.vectors import Vec, map_components
from cubelet.ir import ops
from cubelet.ir.core import Kernel, OpCode
from cubelet.ir.types import BOOL, DTYPES, INDEX, U32, DType, as_dtype


def kernel() -> Kernel:
    """The kernel being compiled, for its target and signature."""
    return current().kernel


def emit(code: OpCode, *values: Any, attr: Any = None) -> Value:
    """One raw op. Weak operands take the type of the first that has one."""
    operands = [scalar(value) for value in values]
    if code is ops.SELECT:
        return typed(select(*operands))
    typed_ones = [operand for operand in operands if isinstance(operand, Value)]
    if code.kinds and operands:
        dtype = typed(typed_ones[0] if typed_ones else operands[0]).dtype
        args = [x.op if isinstance(x, Value) else coerce(x, dtype) for x in operands]
    else:
        args = [typed(operand).op for operand in operands]
    return Value(current().builder.emit(code, *args, attr=attr))


def select(condition: Any, a: Any, b: Any) -> Any:
    """`a` where `condition` holds, else `b`, component by component. Both are evaluated."""
    if Vec in (type(condition), type(a), type(b)):
        return map_components(select, (condition, a, b))
    return choose(test(condition), a, b)


def bitcast(value: Any, dtype: Any) -> Any:
    """The same bits, read as another type of the same width."""
    if isinstance(value, Vec):
        return Vec(bitcast(component, dtype) for component in value)
    context, to = current(), as_dtype(dtype)
    value = scalar(value)
    if not isinstance(value, Value):
        value = _literal_of_width(value, to)
    builder, source = context.builder, context.index_type if value.dtype is INDEX else value.dtype
    if source.bits != to.bits or BOOL in (source, to) or to is INDEX:
        raise CompileError(
            f"{value.dtype} cannot be bitcast to {to}",
            hint="cast to a type of the same width first",
        )
    if source.bits >= 32:
        return Value(builder.emit(ops.BITCAST, value.op, attr=to))
    if source.is_float:
        bits = builder.emit(ops.PACK_HALF, value.op, attr=source)
    else:
        bits = builder.convert(value.op, U32)
    if to.is_float:
        return Value(builder.emit(ops.UNPACK_HALF, bits, attr=to), to)
    return Value(narrow_integer(builder.convert(bits, to.register), to), to)


def _literal_of_width(value: Any, like: DType) -> Value:
    kind = "f" if is_float(value) else "i" if isinstance(value, int) and value < 0 else "u"
    dtype = DTYPES.get(f"{kind}{like.bits}", like)
    if isinstance(value, int):
        require_fit(value, dtype)
    return cast(value, dtype)
