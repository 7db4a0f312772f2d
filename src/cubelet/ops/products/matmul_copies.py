"""Copies of a product's operands, in another type or with aligned lines."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import cubelet as cb
from cubelet.ir.types import DType
from cubelet.ops.layouts import broadcast_strides
from cubelet.ops.plans import dense_form, viewer
from cubelet.ops.products.matmul_operands import dense_axis, transposed
from cubelet.ops.products.matmul_staged import matrix_shape_for
from cubelet.ops.products.tiling import Problem, Run, reshown, view_of
from cubelet.ops.teams import ACCESS_BYTES
from cubelet.runtime.tensor import Form, allocate

Copier = tuple[Form, Callable[[Any], Any]]
"""The form of a copy, and what makes it."""

# An operand is worth aligning when each element is used this often, in a product of this size.
_LEAST_USES, _LEAST_WORK = 64, 1 << 27
_UPPER_HALF = 0xFFFF0000


@cb.kernel
def pad_operand(x: Any, out: Any) -> None:
    position = cb.position()
    out[position] = out.dtype(x.get(position, 0))


@cb.kernel
def split_operand(x: Any, out: Any, terms: cb.Comptime[int], rest_at: cb.Comptime[int]) -> None:
    """Writes each term three times along that axis, so that in a product the upper bits of `a` and
    `b` meet each other, and each other's rest."""
    position = list(cb.position())
    value = x.get(tuple(position), 0)
    upper = cb.bitcast(cb.bitcast(value, cb.u32) & _UPPER_HALF, cb.f32)
    is_finite = not (cb.isnan(value) or cb.isinf(value))
    parts = [upper if is_finite else value, upper if is_finite else 0]
    parts.insert(rest_at, value - upper if is_finite else 0)
    for part in parts:
        out[tuple(position)] = part
        position[terms] += out.shape[terms] // 3


def _copier(form: Form, dtype: DType, terms: int, rest_at: int | None = None) -> Copier:
    """To lines of whole accesses. `terms` is the axis that is summed: -1 or -2. With `rest_at`,
    the floats are split."""
    if _best_axis(form, dtype, terms) == -1:
        return _row_copier(form, dtype, terms, rest_at)
    turned = transposed(form)
    made, copy = _row_copier(turned, dtype, -3 - terms, rest_at)
    turn, turn_back = (view_of(x, transposed(x)) for x in (form, made))
    return transposed(made), lambda x: turn_back(copy(turn(x)))


def _row_copier(form: Form, dtype: DType, terms: int, rest_at: int | None) -> Copier:
    # What is broadcast over the batch is copied once.
    batch = [n if stride else 1 for n, stride in zip(form.shape[:-2], form.strides, strict=False)]
    show_source = viewer(form, (*batch, *form.shape[-2:]), form.strides)
    run, padded = ACCESS_BYTES // dtype.itemsize, [*batch, *form.shape[-2:]]
    for axis in (-1,) if rest_at is None else (-1, terms):
        padded[axis] = cb.cdiv(padded[axis], run) * run
    launch = (pad_operand if rest_at is None else split_operand).over(tuple(padded))
    options = () if rest_at is None else (terms, rest_at)
    padded[terms] *= 1 if rest_at is None else 3
    stored = dense_form(form.device, dtype, tuple(padded))
    shape = (*form.shape[:-2], *padded[-2:])
    made = reshown(stored, shape, broadcast_strides(stored, shape))
    show_copy = view_of(stored, made)

    def copy(x: Any) -> Any:
        out = allocate(stored.shape, dtype, form.device)
        launch(show_source(x), out, *options)
        return show_copy(out)

    return made, copy


def _best_axis(form: Form, dtype: DType, terms: int) -> int:
    """Tensor cores take bytes only along the terms of a sum."""
    return terms if dtype.bits < 16 else dense_axis(form)


def _is_awkward(form: Form, terms: int) -> bool:
    axis = _best_axis(form, form.dtype, terms) % len(form.shape)
    others = (stride for other, stride in enumerate(form.strides) if other != axis)
    run = ACCESS_BYTES // form.dtype.itemsize
    return form.strides[axis] != 1 or any(n % run for n in (form.shape[axis], *others))


def _through(problem: Problem, a: Copier, b: Copier, plan: Callable[[Problem], Run]) -> Run:
    multiply, copy_a, copy_b = plan(problem._replace(a=a[0], b=b[0])), a[1], b[1]
    return lambda a, b, *rest: multiply(copy_a(a), copy_b(b), *rest)


def with_copies(problem: Problem, dtype: DType, plan: Callable[[Problem], Run]) -> Run:
    """Casts the operands to `dtype`, and aligns them where tensor cores would otherwise wait."""
    m, n, k = problem.sizes
    is_large = math.prod(problem.out.shape) * k >= _LEAST_WORK and matrix_shape_for(problem)

    def copier(form: Form, terms: int, uses: int) -> Copier:
        is_slow = is_large and uses >= _LEAST_USES and _is_awkward(form, terms)
        is_copied = is_slow or form.dtype is not dtype
        return _copier(form, dtype, terms) if is_copied else (form, lambda x: x)

    a, b = copier(problem.a, -1, n), copier(problem.b, -2, m)
    is_ready = a[0] is problem.a and b[0] is problem.b
    return plan(problem) if is_ready else _through(problem, a, b, plan)


def with_split_floats(problem: Problem, plan: Callable[[Problem], Run]) -> Run | None:
    """An f32 product as one of bf16s with three times the terms, where the hardware has those.
    It keeps about 16 bits of each factor, to TF32's 11."""
    has_bf16 = any(shape.inputs is cb.bf16 for shape in problem.device.target.matrix_shapes)
    if not has_bf16 or {problem.a.dtype, problem.b.dtype} != {cb.f32}:
        return None
    a, b = _copier(problem.a, cb.bf16, -1, 1), _copier(problem.b, cb.bf16, -2, 2)
    return _through(problem, a, b, plan)
