"""`softmax`, `layer_norm` and `rms_norm`.

A row that a cube can hold is read once. Any other is reduced, and then read again to be scaled.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import cubelet as cb
from cubelet.ops.cube_reduce import pairwise
from cubelet.ops.elementwise import plan_map
from cubelet.ops.layouts import merge_axes
from cubelet.ops.plans import Plan, dense_form, execute, viewer, widest
from cubelet.ops.reducing.held_rows import Holding, RowInCache, RowInRegisters, holding_for
from cubelet.ops.reducing.reducers import Item, Mean, Reducer, Variance
from cubelet.ops.reducing.stage_plans import plan_stages
from cubelet.ops.teams import cube_dim, is_cpu, team_place
from cubelet.runtime.tensor import Form, allocator

# Up to this many elements, one launch with scattered reads beats three.
_MOST_READ_ACROSS_ON_GPU, _MOST_READ_ACROSS_ON_CPU = 1 << 20, 1 << 12
_ROW_CUBE_DIM = 128  # The units of a cube wait for each other, so it is best small.


def softmax(x: Any, axis: int = -1, *, out: Any = None) -> Any:
    """`exp(x)` over its sum along `axis`, with no overflow."""
    return execute(_plan, (x,), (_Softmax, operator.index(axis), False), out)


def layer_norm(
    x: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, *, out: Any = None
) -> Any:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, along the last axis."""
    inputs = [each for each in (weight, bias) if each is not None]
    return execute(_plan, (x, *inputs, float(eps)), (_LayerNorm, -1, weight is not None), out)


def rms_norm(x: Any, weight: Any = None, eps: float = 1e-6, *, out: Any = None) -> Any:
    """`x / sqrt(mean(x * x) + eps) * weight`, along the last axis."""
    inputs = (x, float(eps)) if weight is None else (x, weight, float(eps))
    return execute(_plan, inputs, (_RmsNorm, -1, weight is not None), out)


def _exp(gap: Any) -> Any:
    """Its error grows with `gap`, as does that of the subtraction which made `gap`."""
    return cb.fast_exp2(gap * math.log2(math.e))


# Each of these is a reducer, whose results are a shift and a scale. `sweep` finds the scale of a
# held row, and leaves the row as `shifted` would.


@dataclass(frozen=True)
class _Softmax(Reducer):
    """The greatest element, and the sum of the exponentials relative to it."""

    @property
    def fields(self) -> tuple[cb.DType, ...]:
        return (self.dtype, self.dtype)

    def empty(self) -> tuple[Any, ...]:
        # Finite, so that a part which is all masked by -inf adds nothing.
        return (self.dtype(float(np.finfo(self.dtype.dtype).min)), self.dtype(0))

    def merge(self, a: Any, b: Any) -> Any:
        top = cb.maximum(a[0], b[0])
        return (top, a[1] * _exp(a[0] - top) + b[1] * _exp(b[0] - top))

    @cb.func
    def absorb(self, state: Any, items: Sequence[Item]) -> Any:
        values = [cb.select(i.is_present, self.dtype(i.value), -math.inf) for i in items]
        top = pairwise(cb.maximum, [state[0], *values])
        total = pairwise(operator.add, [_exp(value - top) for value in values])
        return (top, state[1] * _exp(state[0] - top) + total)

    def finish(self, state: Any, *numbers: Any) -> tuple[Any, ...]:
        return (state[0], 1 / state[1])

    def shifted(self, value: Any, shift: Any) -> Any:
        return _exp(value - shift)

    @cb.func
    def sweep(self, row: Any, count: Any) -> Any:
        top = row.sweep(lambda v: (v, v), cb.maximum, -math.inf)
        return 1 / row.sweep(lambda v: (_exp(v - top),) * 2, operator.add, 0)


@dataclass(frozen=True)
class _LayerNorm(Variance):
    def finish(self, state: Any, *numbers: Any) -> tuple[Any, ...]:
        count, eps = numbers
        return (state[1], cb.rsqrt(state[2] / count + eps))

    def shifted(self, value: Any, shift: Any) -> Any:
        return value - shift

    @cb.func
    def sweep(self, row: Any, count: Any, eps: Any) -> Any:
        mean = row.sweep(lambda v: (v, v), operator.add, 0) / count
        squares = row.sweep(lambda v: (v - mean, (v - mean) ** 2), operator.add, 0)
        return cb.rsqrt(squares / count + eps)


@dataclass(frozen=True)
class _RmsNorm(Mean):
    def lift(self, value: Any) -> tuple[Any, ...]:
        return (self.dtype(value) ** 2,)

    def finish(self, state: Any, *numbers: Any) -> tuple[Any, ...]:
        count, eps = numbers
        return (0, cb.rsqrt(state[0] / count + eps))

    def shifted(self, value: Any, shift: Any) -> Any:
        return value

    @cb.func
    def sweep(self, row: Any, count: Any, eps: Any) -> Any:
        return cb.rsqrt(row.sweep(lambda v: (v, v * v), operator.add, 0) / count + eps)


_Norm = _Softmax | _LayerNorm | _RmsNorm


def _plan(x: Form, *arguments: Any) -> Plan:
    *inputs, kind, axis, has_weight = arguments
    axis = normalize_axis_index(axis, len(x.shape))
    length, parameters = x.shape[axis], inputs[:-1]
    for form in parameters:
        if not isinstance(form, Form):
            raise TypeError(f"a weight or a bias must be an array, not {form.__name__}")
        if form.shape != (length,):
            raise ValueError(f"a weight or a bias must have shape {(length,)}, not {form.shape}")
    dtype = x.dtype if x.dtype.is_float else widest(cb.f64, x.device)
    result, norm = dense_form(x.device, dtype, x.shape), kind(dtype.register)
    if 0 in x.shape:
        return Plan([(x.shape, dtype)], lambda *tensors: None)
    holding = holding_for(length, x.dtype, norm.dtype, x.device)
    is_across = length > 1 and (abs(x.strides[axis]) > 2 or result.strides[axis] > 1)
    most = _MOST_READ_ACROSS_ON_CPU if is_cpu(x.device) else _MOST_READ_ACROSS_ON_GPU
    if holding and not (is_across and math.prod(x.shape) > most):
        run = _in_one_pass(norm, has_weight, holding, x, result, axis)
    else:
        run = _in_two_passes(norm, has_weight, parameters, x, result, axis)
    return Plan([(x.shape, dtype)], run)


@cb.func
def _weighted(value: Any, has_weight: bool, parameters: Sequence[Any]) -> Any:
    """`parameters` are the weight and the bias, where given."""
    if has_weight:
        value *= value.dtype(parameters[0])
    return value + value.dtype(parameters[-1]) if len(parameters) > has_weight else value


def _in_one_pass(
    norm: _Norm, has_weight: bool, holding: Holding, x: Form, result: Form, axis: int
) -> Callable[..., None]:
    def others(values: tuple[int, ...]) -> tuple[int, ...]:
        return values[:axis] + values[axis + 1 :]

    rows, strides = merge_axes(others(x.shape), [others(x.strides), others(result.strides)])
    if math.prod(rows) == 1:
        strides = [(0,), (0,)]
    source, target = (
        viewer(form, (*rows, x.shape[axis]), (*steps, form.strides[axis]))
        for form, steps in zip((x, result), strides, strict=True)
    )
    units = max(holding.team, min(cube_dim(x.device), _ROW_CUBE_DIM))
    cubes = cb.cdiv(math.prod(rows) * holding.team, units)
    launch = _row_kernel(norm, has_weight, holding)[cubes, units]
    return lambda x, *rest: launch(source(x), target(rest[-1]), *rest[:-1])


@functools.lru_cache(maxsize=1024)
def _row_kernel(norm: _Norm, has_weight: bool, holding: Holding) -> cb.Kernel:
    @cb.kernel
    def normalise_rows(x: cb.Tensor, out: cb.Tensor, *rest: Any) -> None:
        """`rest` is the weight and the bias, where given, and `eps` where there is one."""
        first, *later = team_place(holding.team, x.shape[:-1])
        place = (min(first, len(x) - 1), *later)  # A spare team must still meet the barriers.
        hold = RowInRegisters if holding.width else RowInCache
        row = hold(x[place], (out, *rest[:-1]), holding, norm.dtype)
        scale = norm.sweep(row, norm.dtype(x.shape[-1]), *rest[-1:])

        def finished(value: Any, *parameters: Any) -> Any:
            return _weighted(value * scale, has_weight, parameters)

        if first < len(x):
            row.write(out[place], finished, rest[:-1])

    return normalise_rows


@functools.cache
def _scaling(norm: _Norm, has_weight: bool) -> Callable[..., Any]:
    @cb.func
    def scaled(value: Any, shift: Any, scale: Any, *parameters: Any) -> Any:
        return _weighted(norm.shifted(norm.dtype(value), shift) * scale, has_weight, parameters)

    return scaled


def _in_two_passes(
    norm: _Norm, has_weight: bool, parameters: Sequence[Form], x: Form, result: Form, axis: int
) -> Callable[..., None]:
    shape, count = (*x.shape[:axis], 1, *x.shape[axis + 1 :]), float(x.shape[axis])
    statistic, new = dense_form(x.device, norm.dtype, shape), allocator(x.device, norm.dtype, shape)
    measure = plan_stages(norm, x, (axis,), [statistic, statistic])
    operands = [x, statistic, statistic, *parameters]
    apply = plan_map(_scaling(norm, has_weight), operands, [result.dtype]).run

    def run(x: cb.Tensor, *rest: Any) -> None:
        shift, scale, given = new(), new(), len(parameters)
        measure(x, shift, scale, count, *rest[given:-1])
        apply(x, shift, scale, *rest[:given], rest[-1])

    return run
