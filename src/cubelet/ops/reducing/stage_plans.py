"""Splits a reduction over any axes of any strided array into stages that each reduce one axis."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cubelet.ops.layouts import merge_axes
from cubelet.ops.plans import dense_form, shows_as, viewer
from cubelet.ops.reducing.reducers import Reducer
from cubelet.ops.reducing.stages import Step, launch_of, shape_columns, shape_rows
from cubelet.runtime.strides import Shape, dense_strides
from cubelet.runtime.tensor import Form, Tensor, allocator

# Shorter rows than this shrink the data too little to go first.
_SHORTEST_FIRST_ROW = 16


class _Axis(NamedTuple):
    length: int
    stride: int
    result_stride: int
    """Zero if it is reduced."""


def plan_stages(
    reducer: Reducer, x: Form, reduced: Sequence[int], results: Sequence[Form]
) -> Callable[..., None]:
    """A function of `x`, the dense results and the numbers that `reducer.finish` takes."""
    kept = tuple(1 if axis in reduced else length for axis, length in enumerate(x.shape))
    if 0 in kept:
        return lambda *arguments: None
    steps = [0 if axis in reduced else step for axis, step in enumerate(dense_strides(kept))]
    axes = list(map(_Axis, x.shape, x.strides, steps))
    if 0 in x.shape:
        axes = [_Axis(n, 0, step) for n, _, step in axes if step] + [_Axis(0, 1, 0)]
    else:
        axes.sort(key=lambda axis: -abs(axis.stride) or -math.inf)
    return _plan_from(reducer, [x], axes, results, is_first=True)


def _merged(axes: Sequence[_Axis]) -> list[_Axis]:
    longer = [axis for axis in axes if axis.length != 1]
    if not longer:
        return []
    shape, *strides = zip(*longer, strict=True)
    shape, strides = merge_axes(shape, strides)
    return list(map(_Axis, shape, *strides))


def _arranged(axes: Sequence[_Axis]) -> tuple[list[_Axis], int]:
    """The axes as a kernel takes them, and which it reduces: -1 or -2."""
    axes = _merged(axes)
    if all(axis.result_stride for axis in axes):
        axes.append(_Axis(1, 1, 0))
    reduced = [k for k, axis in enumerate(axes) if not axis.result_stride]
    chosen = max(reversed(reduced), key=lambda k: axes[k].length)
    if not axes[-1].result_stride and axes[-1].length >= _SHORTEST_FIRST_ROW:
        chosen = len(axes) - 1
    if chosen < len(axes) - 1:
        axes.insert(-1, axes.pop(chosen))
    at = -1 if chosen == len(axes) - 1 else -2
    return (axes if axes[:at] else [_Axis(1, 0, 0), *axes]), at


def _plan_from(
    reducer: Reducer,
    sources: Sequence[Form],
    axes: Sequence[_Axis],
    results: Sequence[Form],
    is_first: bool,
) -> Callable[..., None]:
    axes, at = _arranged(axes)
    shape, strides, result_strides = zip(*axes, strict=True)
    device, dtype = sources[0].device, sources[0].dtype
    shaping = (shape_rows if at == -1 else shape_columns)(shape, dtype, device)
    left: Shape = (*shape[:at], shaping.parts, *shape[len(shape) + at + 1 :])
    is_last = all(step or n == 1 for n, step in zip(left, result_strides, strict=True))
    launch = launch_of(Step(reducer, is_first, is_last), shaping, at == -1)
    passes, count = shaping.passes, len(sources)
    source, *others = (viewer(form, shape, strides) for form in sources)
    if is_last and count == len(results) == 1:  # The usual case, where the host's time counts most.
        target = viewer(results[0], left, result_strides)
        return lambda x, out, *numbers: launch(passes, source(x), target(out), *numbers)

    if is_last:
        layouts = [(form, shape, strides) for form in sources]
        layouts += [(form, left, result_strides) for form in results]
        views = [(k, viewer(*layout)) for k, layout in enumerate(layouts) if not shows_as(*layout)]

        def finish(*arguments: Any) -> None:
            values = list(arguments)
            for k, view in views:
                values[k] = view(values[k])
            launch(passes, *values)

        return finish

    makers = [allocator(device, field, left) for field in reducer.fields]
    forms = [dense_form(device, field, left) for field in reducer.fields]
    later = list(map(_Axis, left, dense_strides(left), result_strides))
    go_on = _plan_from(reducer, forms, later, results, is_first=False)

    def run(x: Tensor, *rest: Any) -> None:
        states = [new() for new in makers]
        launch(passes, source(x), *map(operator.call, others, rest), *states)
        go_on(*states, *rest[count - 1 :])

    return run
