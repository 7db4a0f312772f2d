"""Finds the types that a user's function of scalars returns, without running it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cubelet.frontend.casts import typed
from cubelet.frontend.guards import Guard
from cubelet.frontend.trace import tracing
from cubelet.frontend.values import Value, Weak
from cubelet.ir import ops
from cubelet.ir.core import Kernel, Op
from cubelet.ir.signature import Signature
from cubelet.ir.types import BOOL, F64, I32, I64, INDEX, DType, as_dtype
from cubelet.runtime.tensor import Form


def result_types(
    function: Callable[..., Any], operands: Sequence[Any]
) -> tuple[list[DType], list[Guard]]:
    """The type of each result, for elements of these `Form`s and numbers of these Python types,
    and the guards under which that holds."""
    forms = [operand for operand in operands if isinstance(operand, Form)]
    target = forms[0].device.target
    signature = Signature((), I64 if I64 in target.dtypes else I32, over_ndim=1)
    with tracing(Kernel("elementwise", signature, target)) as context:
        if any(form.dtype is F64 for form in forms):
            context.default_float = F64

        def unknown(dtype: DType) -> Op:
            return Op(ops.CARRIED, context.register_type(dtype))

        def stand_in(operand: Any) -> Any:
            dtype = operand.dtype if isinstance(operand, Form) else _type_of_number(operand)
            return Value(unknown(dtype), dtype) if dtype else Weak(True, unknown)

        result = context.call(context.captures.capture(function), list(map(stand_in, operands)), {})
        results = result if isinstance(result, tuple) else (result,)
        return [typed(value).dtype for value in results], context.captures.guards


def _type_of_number(cls: type) -> DType | None:
    if issubclass(cls, np.generic):
        return as_dtype(cls)
    if not issubclass(cls, int | float):
        raise TypeError(f"an operand is an array or a number, not {cls.__name__}")
    return BOOL if cls is bool else INDEX if issubclass(cls, int) else None
