"""Captured tuples and NumPy arrays that are indexed at run time."""

from __future__ import annotations

from typing import Any

import numpy as np

from cubelet.errors import CompileError
from cubelet.frontend.casts import require_fit
from cubelet.frontend.context import current
from cubelet.frontend.values import Value, Weak
from cubelet.ir import ops
from cubelet.ir.core import Memory, Op
from cubelet.ir.types import F64, I64, DType, as_dtype

MAX_CONSTANT_ELEMENTS = 4096


def constant_memory(array: np.ndarray[Any, Any], dtype: DType | None = None) -> Memory:
    if not 0 < array.size <= MAX_CONSTANT_ELEMENTS:
        raise CompileError(
            f"a captured array that is indexed at run time holds 1 to {MAX_CONSTANT_ELEMENTS} "
            f"elements, not {array.size}",
            hint="pass it to the kernel as an argument",
        )
    dtype = dtype or as_dtype(array.dtype)
    with np.errstate(over="ignore"):
        data = array.astype(dtype.dtype).ravel()
    memory = Memory("constant", dtype, "a constant array", data.size, frozen=True, data=data)
    return current().constants.setdefault((dtype, data.tobytes()), memory)


def load_constant(memory: Memory, offset: Op, guard: Op) -> Value | Weak:
    """Elements in Python's own types, f64 and i64, are weak as literals are."""
    context = current()

    def load(dtype: DType) -> Op:
        if dtype.is_integer:
            require_fit(int(memory.data.min()), dtype)
            require_fit(int(memory.data.max()), dtype)
        table = constant_memory(memory.data, context.register_type(dtype))
        return context.builder.emit(ops.LOAD, offset, guard, attr=table)

    if memory.dtype in (F64, I64):
        return Weak(memory.dtype.is_float, load, context.builder.region)
    return Value(load(memory.dtype), memory.dtype)
