"""`reduce`, `sum` and their kin: NumPy's conventions, and the order of the stages."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import cubelet as cb
from cubelet.ir.types import BOOL, F64, I32, I64, INDEX, U64, DType
from cubelet.ops.cube_reduce import Combine
from cubelet.ops.layouts import Axis, as_axis, axes_of, axis_key, merge_axes
from cubelet.ops.operators import plan_copy
from cubelet.ops.plans import Plan, dense_form, execute, stable, widest
from cubelet.ops.reducing.reducers import (
    Fold,
    FoldOfSome,
    Mean,
    Position,
    Reducer,
    Variance,
    highest,
    lowest,
)
from cubelet.ops.reducing.stage_plans import plan_stages
from cubelet.ops.result_types import result_types
from cubelet.runtime.tensor import Form, allocator, element_type


def reduce(
    function: Combine,
    x: Any,
    axis: Axis = None,
    *,
    initial: Any = None,
    dtype: Any = None,
    keepdims: bool = False,
    out: Any = None,
) -> Any:
    """The elements combined by `function(a, b)`, which is associative and commutative.

    `initial` counts once, as one more element, and is needed where there may be none.
    """
    return _execute(
        _plan_custom, x, initial, (axis_key(axis), keepdims, stable(function), dtype), out
    )


def sum(
    x: Any,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
) -> Any:
    """The sum. Integers and bools are added in 64 bits, and narrow floats in f32."""
    return _execute(_plan_total, x, initial, (axis_key(axis), keepdims, operator.add, dtype), out)


def prod(
    x: Any,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
) -> Any:
    """The product, in the same types as `sum`."""
    return _execute(_plan_total, x, initial, (axis_key(axis), keepdims, operator.mul, dtype), out)


def min(
    x: Any, axis: Axis = None, out: Any = None, keepdims: bool = False, initial: Any = None
) -> Any:
    """The least element, or NaN if any is."""
    return _execute(_plan_extreme, x, initial, (axis_key(axis), keepdims, False), out)


def max(
    x: Any, axis: Axis = None, out: Any = None, keepdims: bool = False, initial: Any = None
) -> Any:
    """The greatest element, or NaN if any is."""
    return _execute(_plan_extreme, x, initial, (axis_key(axis), keepdims, True), out)


def any(x: Any, axis: Axis = None, out: Any = None, keepdims: bool = False) -> Any:
    """Whether some element is not zero."""
    return execute(_plan_truth, (x,), (axis_key(axis), keepdims, False), out)


def all(x: Any, axis: Axis = None, out: Any = None, keepdims: bool = False) -> Any:
    """Whether no element is zero."""
    return execute(_plan_truth, (x,), (axis_key(axis), keepdims, True), out)


def mean(
    x: Any, axis: Axis = None, dtype: Any = None, out: Any = None, keepdims: bool = False
) -> Any:
    """The mean: in f64 for integers, and NaN of no elements."""
    return execute(_plan_moment, (x,), (axis_key(axis), keepdims, Mean, dtype, 0), out)


def var(
    x: Any,
    axis: Axis = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
) -> Any:
    """The squared deviations from the mean, over their number less `ddof`."""
    return execute(_plan_moment, (x,), (axis_key(axis), keepdims, Variance, dtype, ddof), out)


def argmin(x: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """The index of the first least element, or of the first NaN."""
    return execute(_plan_position, (x,), (as_axis(axis), keepdims, False), out)


def argmax(x: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    """The index of the first greatest element, or of the first NaN."""
    return execute(_plan_position, (x,), (as_axis(axis), keepdims, True), out)


def _execute(
    planner: Callable[..., Plan], x: Any, initial: Any, options: tuple[Any, ...], out: Any
) -> Any:
    """The planner's second argument is the type of `initial`, or `None`."""
    if initial is None:
        return execute(planner, (x,), (None, *options), out)
    if not isinstance(initial, int | float | np.generic):
        raise TypeError(f"initial must be a number, not {type(initial).__name__}")
    return execute(planner, (x, initial), options, out)


def _count(x: Form, axis: Axis) -> int:
    return math.prod(x.shape[each] for each in axes_of(axis, len(x.shape)))


def _require_elements(x: Form, axis: Axis, name: str, remedy: str = "") -> None:
    if not _count(x, axis):
        raise ValueError(f"{name} of no elements has no value{remedy}")


def _plan(
    x: Form,
    axis: Axis,
    keepdims: bool,
    reducer: Reducer,
    dtype: DType,
    initial: type | None = None,
    numbers: tuple[float, ...] = (),
) -> Plan:
    axes = axes_of(axis, len(x.shape))
    lengths = [(1 if k in axes else n) for k, n in enumerate(x.shape) if keepdims or k not in axes]
    result = dense_form(x.device, dtype, tuple(lengths))
    stages = plan_stages(reducer, x, axes, [result])
    results = [(result.shape, dtype)]
    if initial:
        # As in NumPy, a Python int must fit the result's type.
        convert = dtype.dtype.type
        return Plan(results, lambda x, start, out: stages(x, out, convert(start)))
    return Plan(results, (lambda x, out: stages(x, out, *numbers)) if numbers else stages)


def _plan_custom(
    x: Form, initial: type | None, axis: Axis, keepdims: bool, function: Combine, dtype: Any
) -> Plan:
    if not initial:
        _require_elements(x, axis, "reduce", ". Pass initial=")
    element = x if dtype is None else x._replace(dtype=element_type(dtype))
    is_weak = initial is None or (initial is int and element.dtype is not BOOL)
    found, guards = result_types(function, [element, element if is_weak else initial])
    if len(found) != 1:
        raise TypeError("the function of reduce must return one number")
    if dtype is not None or (found[0] is x.dtype.register and x.dtype.is_float):
        found = [element.dtype]
    result = widest(I64, x.device) if found[0] is INDEX else found[0]
    reducer = FoldOfSome(result.register, function)
    return _plan(x, axis, keepdims, reducer, result, initial)._replace(guards=guards)


def total_type(x: Form, dtype: Any = None) -> DType:
    """The type of a sum or a product."""
    if dtype is not None:
        return element_type(dtype)
    return x.dtype if x.dtype.is_float else widest(U64 if x.dtype.kind == "u" else I64, x.device)


def _plan_total(
    x: Form, initial: type | None, axis: Axis, keepdims: bool, function: Combine, dtype: Any
) -> Plan:
    result = total_type(x, dtype)
    reducer = Fold(result.register, function, int(function is operator.mul))
    return _plan(x, axis, keepdims, reducer, result, initial)


def _plan_extreme(
    x: Form, initial: type | None, axis: Axis, keepdims: bool, is_greatest: bool
) -> Plan:
    if not initial:
        _require_elements(x, axis, "max" if is_greatest else "min", ". Pass initial=")
    held = x.dtype.register
    function, identity = (cb.maximum, lowest) if is_greatest else (cb.minimum, highest)
    return _plan(x, axis, keepdims, Fold(held, function, identity(held)), x.dtype, initial)


def _plan_truth(x: Form, axis: Axis, keepdims: bool, is_all: bool) -> Plan:
    reducer = Fold(BOOL, operator.and_ if is_all else operator.or_, is_all)
    return _plan(x, axis, keepdims, reducer, BOOL)


def _plan_moment(
    x: Form, axis: Axis, keepdims: bool, moment: type[Reducer], dtype: Any, ddof: float
) -> Plan:
    result = x.dtype if x.dtype.is_float else widest(F64, x.device)
    result = result if dtype is None else element_type(dtype)
    if not result.is_float:
        raise TypeError(f"the dtype of a mean or a variance must be a float, not {result}")
    divisor = float(builtins.max(_count(x, axis) - ddof, 0))
    return _plan(x, axis, keepdims, moment(result.register), result, numbers=(divisor,))


def _plan_position(x: Form, axis: int | None, keepdims: bool, is_greatest: bool) -> Plan:
    _require_elements(x, axis, "argmax" if is_greatest else "argmin")
    lengths, _ = merge_axes(x.shape, [x.strides])
    if axis is None and len(lengths) > 1:  # The index counts in C order, along one axis.
        copy, new = plan_copy(x, None).run, allocator(x.device, x.dtype, x.shape)
        plan = _plan_position(dense_form(x.device, x.dtype, x.shape), None, keepdims, is_greatest)

        def run(x: cb.Tensor, out: cb.Tensor) -> None:
            copy(x, dense := new())
            plan.run(dense, out)

        return plan._replace(run=run)
    index = I32 if _count(x, axis) <= I32.max else I64
    reducer = Position(I32 if x.dtype is BOOL else x.dtype.register, index, is_greatest)
    return _plan(x, axis, keepdims, reducer, widest(I64, x.device))
