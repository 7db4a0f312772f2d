"""`matmul`: brings arrays to one batch of matrices, and chooses how to multiply them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import cubelet as cb
from cubelet.frontend.guards import Guard
from cubelet.ir.types import BOOL, I8, INDEX, DType
from cubelet.ops.kinds import kind_of
from cubelet.ops.layouts import broadcast_strides, merge_axes
from cubelet.ops.operators import promoted as promoted
from cubelet.ops.plans import Plan, dense_form, execute, stable, widest
from cubelet.ops.products import hopper_matmul, matmul_lanes, matmul_staged, matmul_thin
from cubelet.ops.products.matmul_copies import with_copies, with_split_floats
from cubelet.ops.products.matmul_operands import transposed
from cubelet.ops.products.tiling import (
    Epilogue,
    Problem,
    Run,
    reshown,
    sum_type,
    view_of,
    whole_runs,
)
from cubelet.ops.result_types import result_types
from cubelet.ops.teams import ACCESS_BYTES
from cubelet.runtime.strides import Shape
from cubelet.runtime.tensor import Form, element_type

_SHORT_SUM = 32
_THIN_BESIDE_MATRICES = 2  # With more rows, tensor cores win, though their tiles are mostly empty.


def matmul(
    a: Any,
    b: Any,
    out: Any = None,
    *,
    epilogue: Callable[..., Any] | None = None,
    operands: Sequence[Any] = (),
    dtype: Any = None,
    tf32: bool = False,
) -> Any:
    """`a @ b`, as in NumPy: vectors, matrices, and batches of them that broadcast.

    Narrow types are summed in f32 or i32. Narrow floats are then rounded once, and narrow integers
    give i32, unless `dtype` or `out` says otherwise. `epilogue(total, *values)` is applied to each
    sum before that, with the elements of `operands`, which are numbers, or arrays that broadcast to
    the result. `tf32=True` lets an f32 product run on tensor cores, with fewer exact bits.
    """
    return execute(_plan, (a, b, *operands), (*result_options(epilogue, dtype, out), tf32), out)


def result_options(epilogue: Any, dtype: Any, out: Any) -> tuple[Any, DType | None, DType | None]:
    """What `plan_result` takes, in the form that `execute` needs."""
    kind = None if out is None else kind_of(out.__class__)
    wanted = None if dtype is None else element_type(dtype)
    return stable(epilogue), wanted, kind.view(out).dtype if kind else None


def plan_result(
    inputs: Sequence[Form], operands: Sequence[Any], options: Sequence[Any]
) -> tuple[DType, DType, list[Guard]]:
    """The type to multiply in and that of the result, and the guards under which those hold."""
    (function, wanted, of_out), device = options, inputs[0].device
    common = promoted(list(inputs), "matmul")
    factors = I8 if common is BOOL else common
    total, guards = sum_type(factors), list[Guard]()
    if function is not None:
        (total, *more), guards = result_types(function, [dense_form(device, total, ()), *operands])
        if more:
            raise TypeError("an epilogue returns one value")
        total = widest(cb.i64, device) if total is INDEX else total
    elif operands:
        raise TypeError("operands are for an epilogue, and none was given")
    keeps_type = (common.is_float and total is sum_type(common)) or (
        common is BOOL and not function
    )
    natural = common if keeps_type else total
    # A sum is rounded only once, to the type in which it ends.
    direct = of_out if of_out and of_out.is_float and natural.is_float else natural
    return factors, wanted or direct, guards


def _plan(a: Any, b: Any, *arguments: Any) -> Plan:
    *operands, function, wanted, of_out, tf32 = arguments
    if not (isinstance(a, Form) and isinstance(b, Form)):
        raise TypeError("matmul multiplies two arrays")
    if not a.shape or not b.shape:
        raise ValueError("matmul needs arrays with at least one axis. Scale with *")
    x, y = _as_matrices(a, -2, len(a.shape) == 1), _as_matrices(b, -1, len(b.shape) == 1)
    (m, k), (terms, n) = x.shape[-2:], y.shape[-2:]
    if k != terms:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not fit: {k} columns and {terms} rows")
    batch = np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    shape = (*batch, *(m,)[: len(a.shape) - 1], *(n,)[: len(b.shape) - 1])
    factors, dtype, guards = plan_result((a, b), operands, (function, wanted, of_out))
    arrays = [operand for operand in operands if isinstance(operand, Form)]
    for operand in arrays:
        if np.broadcast_shapes(operand.shape, shape) != shape:
            raise ValueError(f"an operand of shape {operand.shape} does not broadcast to {shape}")
    if 0 in shape:
        return Plan([(shape, dtype)], lambda *tensors: None, guards)

    def like_result(form: Form) -> Form:
        form = _as_matrices(_broadcast(form, shape), -1, len(b.shape) == 1)
        return _as_matrices(form, -2, len(a.shape) == 1)

    result = dense_form(a.device, dtype, shape)
    forms = [_broadcast(x, (*batch, m, k)), _broadcast(y, (*batch, k, n))]
    forms = _merged([*forms, *map(like_result, (result, *arrays))])
    swaps = forms[2].shape[-1] < min(forms[2].shape[-2], matmul_thin.MOST_ROWS + 1)
    if swaps:  # The product of the transposes has few rows.
        forms = [transposed(form) for form in (forms[1], forms[0], *forms[2:])]
    problem, shown = problem_of(forms, function, operands)
    can_split = tf32 and factors is cb.f32 and min(m, n) > matmul_thin.MOST_ROWS and k
    multiply = (with_split_floats(problem, plan_product) if can_split else None) or with_copies(
        problem, factors, plan_product
    )
    originals = (*((b, a) if swaps else (a, b)), result, *operands)
    views = [view_of(old, new) for old, new in zip(originals, shown, strict=True)]

    def run(a: Any, b: Any, *rest: Any) -> None:
        values = (b, a, rest[-1], *rest[:-1]) if swaps else (a, b, rest[-1], *rest[:-1])
        multiply(*[view(value) for view, value in zip(views, values, strict=True)])

    is_plain = not swaps and not operands and list(originals) == shown
    return Plan([(shape, dtype)], multiply if is_plain else run, guards)


def _broadcast(form: Form, shape: Shape) -> Form:
    return reshown(form, shape, broadcast_strides(form, shape))


def _as_matrices(form: Form, axis: int, lacks_it: bool) -> Form:
    """With a new axis of one, which becomes this one."""
    if not lacks_it:
        return form
    at = len(form.shape) + axis + 1
    shape, strides = form.shape, form.strides
    return reshown(form, (*shape[:at], 1, *shape[at:]), (*strides[:at], 0, *strides[at:]))


def _merged(forms: list[Form]) -> list[Form]:
    """With the fewest batch axes. Matrices of `a` that meet the same `b` become one tall one."""
    batch, m = forms[2].shape[:-2], forms[2].shape[-2]
    strides = [form.strides[:-1] for form in forms]
    strides[1] = (*strides[1][:-1], 0)
    lengths, merged = merge_axes((*batch, m), strides)
    if merged[1][-1] or math.prod(lengths) == 1:  # There is one row, and its axis was dropped.
        lengths = (*lengths, 1)[math.prod(lengths) == 1 :]
        merged = [(*steps, 0)[-len(lengths) :] for steps in merged]
    result = [
        reshown(form, (*lengths, form.shape[-1]), (*steps, form.strides[-1]))
        for form, steps in zip(forms, merged, strict=True)
    ]
    b = forms[1]
    result[1] = reshown(b, (*lengths[:-1], *b.shape[-2:]), (*merged[1][:-1], *b.strides[-2:]))
    return result


def problem_of(
    forms: Sequence[Form], function: Any, operands: Sequence[Any]
) -> tuple[Problem, list[Any]]:
    """Takes `a`, `b`, `out` and the arrays among the operands, which have the shape of `out`.
    Also gives all arguments of the product as its kernels see them."""
    a, b, out, *arrays = forms
    axes: list[tuple[int, ...] | None] = []
    shown: list[Any] = []
    for operand in operands:
        varying = None
        if isinstance(operand, Form):
            form = arrays.pop(0)
            varying = tuple(axis for axis, stride in enumerate(form.strides) if stride)
            operand = reshown(
                form, *([each[i] for i in varying] for each in (form.shape, form.strides))
            )
        axes.append(varying)
        shown.append(operand)
    width = 1 if out.device.is_host else whole_runs(out.shape[-1], out.dtype)
    return Problem(a, b, out, Epilogue(function, tuple(axes), width)), [a, b, out, *shown]


def plan_portable(problem: Problem) -> Run:
    """For a `b` that may be anything that reads like a tensor."""
    (m, _, k), is_cpu = problem.sizes, problem.device.target.language == "llvm"
    if not k or (k <= _SHORT_SUM and m <= matmul_thin.MOST_ROWS):
        return matmul_thin.short_sums_kernel(problem.epilogue).over(problem.out.shape)
    if m <= _thinnest(problem):
        return matmul_thin.plan(problem)
    return matmul_lanes.plan(problem) if is_cpu else matmul_staged.plan(problem)


def _thinnest(problem: Problem) -> int:
    has_matrices = matmul_staged.matrix_shape_for(problem) and problem.sizes[1] > _SHORT_SUM
    return _THIN_BESIDE_MATRICES if has_matrices else matmul_thin.MOST_ROWS


def plan_product(problem: Problem) -> Run:
    """Takes Hopper's own instructions where it can."""
    portable, target = plan_portable(problem), problem.device.target
    is_tiled = problem.sizes[0] > _THIN_BESIDE_MATRICES and problem.sizes[2] > _SHORT_SUM
    hopper = hopper_matmul.plan(problem) if is_tiled and target.language == "ptx" else None
    if hopper is None:
        return portable

    def run(a: Any, b: Any, *rest: Any) -> None:
        (portable if (a.address | b.address) % ACCESS_BYTES else hopper)(a, b, *rest)

    return run
