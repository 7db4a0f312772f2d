"""Atomic operations on an element, and `t[k] += v`, which is one where units may meet."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from cubelet.errors import CompileError
from cubelet.frontend.casts import storable
from cubelet.frontend.context import current
from cubelet.frontend.ownership import needs_atomic
from cubelet.frontend.tensors import TensorView
from cubelet.frontend.values import Value
from cubelet.ir import ops
from cubelet.ir.core import OpCode
from cubelet.ir.types import BOOL

_ATOMIC_FORMS = {
    operator.add: ops.ATOMIC_ADD,
    operator.sub: ops.ATOMIC_ADD,
    operator.and_: ops.ATOMIC_AND,
    operator.or_: ops.ATOMIC_OR,
    operator.xor: ops.ATOMIC_XOR,
}


def atomic(code: OpCode, element: TensorView, *values: Any, negated: bool = False) -> Value:
    """One atomic op on a view with no axes."""
    builder, memory, dtype = current().builder, element.memory, element.dtype
    if memory.space not in ("global", "shared") or element.form.width:
        raise CompileError("atomics work on the scalars of a tensor or of a shared array")
    if dtype is BOOL:
        code = _ON_BOOLS.get(code, code) if not negated else ops.ATOMIC_ADD
    if code in ops.ATOMIC_COMBINERS and dtype.kind not in ops.ATOMIC_COMBINERS[code].kinds:
        raise CompileError(f"`{'atomic_sub' if negated else code}` does not work on {dtype}")
    element.mark_written()
    operands = [storable(value, dtype) for value in values]
    if negated:
        operands = [builder.emit(ops.NEG, operand) for operand in operands]
    return Value(builder.emit(code, *element.address(), *operands, attr=memory), dtype)


_ON_BOOLS = {
    ops.ATOMIC_ADD: ops.ATOMIC_OR,
    ops.ATOMIC_MAX: ops.ATOMIC_OR,
    ops.ATOMIC_MIN: ops.ATOMIC_AND,
}


def update(
    element: TensorView, operation: Callable[[Any, Any], Any], operand: Callable[[], Any]
) -> None:
    """`element = operation(element, operand())`, for a view with no axes."""
    if operation in _ATOMIC_FORMS and needs_atomic(element.memory, element.owner):
        for lane, value in zip(element.lanes(), element.components_of(operand()), strict=True):
            atomic(_ATOMIC_FORMS[operation], lane, value, negated=operation is operator.sub)
    else:
        element.assign(operation(element.load(), operand()))
