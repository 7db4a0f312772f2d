"""Copies of a product's operands, in another type or with aligned lines."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import cubelet as cb
from cubelet.ir.types import DType
from cubelet.ops.matmul_operands import dense_axis
from cubelet.ops.matmul_staged import matrix_shape_for
from cubelet.ops.plans import viewer
from cubelet.ops.tiling import ACCESS_BYTES, Problem, Run
from cubelet.runtime.strides import dense_strides
from cubelet.runtime.tensor import Form, allocate, form_of

Copier = tuple[Form, Callable[[Any], Any]]

# An operand is worth aligning when each element is used this often, in a product of this size.
_LEAST_USES, _LEAST_WORK = 64, 1 << 27
_UPPER_HALF = 0xFFFF0000


@cb.kernel
def pad_operand(x: Any, out: Any) -> None:
    position = cb.position()
    out[position] = out.dtype(x.get(position, 0))


@cb.kernel
def split_operand(x: Any, out: Any, terms: cb.Comptime[int], rest_at: cb.Comptime[int]) -> None:
    """Writes each term three times along that axis. In a product, the upper bits of `a` and `b` then
    meet each other, and each other's rest."""
    position = list(cb.position())
    value = x.get(tuple(position), 0)
    upper = cb.bitcast(cb.bitcast(value, cb.u32) & _UPPER_HALF, cb.f32)
    is_finite = not (cb.isnan(value) or cb.isinf(value))
    parts = [upper if is_finite else value, upper if is_finite else 0]
    parts.insert(rest_at, value - upper if is_finite else 0)
    for part in parts:
        out[tuple(position)] = part
        position[terms] += out.shape[terms] // 3


def _copier(
    form: Form, dtype: DType, terms: int | None = None, rest_at: int | None = None
) -> Copier:
    """To lines of whole accesses, along the same axis. `terms` is the axis to split floats on."""
    order = [*range(len(form.shape))]
    if dense_axis(form) == -2:
        order[-2:] = order[:-3:-1]
    # What is broadcast over the batch is copied once.
    once = [
        n if stride or axis >= len(order) - 2 else 1
        for axis, (n, stride) in enumerate(zip(form.shape, form.strides, strict=True))
    ]
    show_source = viewer(form, tuple(once[i] for i in order), tuple(form.strides[i] for i in order))
    run = ACCESS_BYTES // dtype.itemsize
    padded = [once[i] for i in order]
    for axis in {
        len(order) - 1,
        order[-1 if terms is None else terms] if terms else len(order) - 1,
    }:
        padded[axis] = cb.cdiv(padded[axis], run) * run
    launch, extra = pad_operand.over(tuple(padded)), list[Any]()
    if terms is not None:
        launch, extra = split_operand.over(tuple(padded)), [order[terms], rest_at]
        padded[order[terms]] *= 3
    stored, strides = tuple(padded), dense_strides(tuple(padded))
    shape = (*form.shape[:-2], *(stored[i] for i in order[-2:]))
    steps = tuple(strides[i] * (stored[i] > 1) for i in order)
    show_copy = viewer(form_of(form.device, dtype, stored, strides, True), shape, steps)

    def copy(x: Any) -> Any:
        out = allocate(stored, dtype, form.device)
        launch(show_source(x), out, *extra)
        return show_copy(out)

    return form_of(form.device, dtype, shape, steps, True), copy


def _is_ragged(form: Form) -> bool:
    axis, run = dense_axis(form) % len(form.shape), ACCESS_BYTES // form.dtype.itemsize
    others = (stride for other, stride in enumerate(form.strides) if other != axis)
    return form.strides[axis] != 1 or any(n % run for n in (form.shape[axis], *others))


def _through(problem: Problem, a: Copier, b: Copier, plan: Callable[[Problem], Run]) -> Run:
    multiply, copy_a, copy_b = plan(problem._replace(a=a[0], b=b[0])), a[1], b[1]
    return lambda a, b, *rest: multiply(copy_a(a), copy_b(b), *rest)


def with_copies(problem: Problem, dtype: DType, plan: Callable[[Problem], Run]) -> Run:
    """Casts the operands to `dtype`, and aligns them where tensor cores would otherwise wait."""
    m, n, k = problem.sizes
    is_large = math.prod(problem.out.shape) * k >= _LEAST_WORK and matrix_shape_for(problem)
    forms = (problem.a, problem.b)
    copied = [
        form.dtype is not dtype or bool(is_large and uses >= _LEAST_USES and _is_ragged(form))
        for form, uses in zip(forms, (n, m), strict=True)
    ]
    if not any(copied):
        return plan(problem)
    a, b = (
        _copier(form, dtype) if is_copied else (form, lambda x: x)
        for form, is_copied in zip(forms, copied, strict=True)
    )
    return _through(problem, a, b, plan)


def with_split_floats(problem: Problem, plan: Callable[[Problem], Run]) -> Run | None:
    """An f32 product as one of bf16s with three times the terms, where the hardware has those.
    It keeps about 16 bits of each factor, to TF32's 11."""
    has_bf16 = any(shape.inputs is cb.bf16 for shape in problem.device.target.matrix_shapes)
    if not has_bf16 or {problem.a.dtype, problem.b.dtype} != {cb.f32}:
        return None
    a, b = _copier(problem.a, cb.bf16, -1, 1), _copier(problem.b, cb.bf16, -2, 2)
    return _through(problem, a, b, plan)
