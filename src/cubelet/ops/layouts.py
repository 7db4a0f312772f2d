"""Brings strided arrays to the fewest axes that describe them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from cubelet.runtime.strides import Shape
from cubelet.runtime.tensor import Form

Axis = int | tuple[int, ...] | None


def as_axis(axis: Any) -> int | None:
    """One axis as a plain int, so that what is no integer never finds the plan of an equal one."""
    return None if axis is None else operator.index(axis)


def axis_key(axis: Axis) -> Axis:
    """`as_axis`, where there may be several."""
    if axis is None or axis.__class__ is int:
        return axis
    return tuple(map(operator.index, axis)) if isinstance(axis, tuple) else operator.index(axis)


def axes_of(axis: Axis, ndim: int) -> tuple[int, ...]:
    """The axes that NumPy's `axis` names, counted from the front."""
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def broadcast_strides(form: Form, shape: Shape) -> Shape:
    """The strides that show `form` under a shape that it broadcasts to."""
    own = (stride * (length > 1) for length, stride in zip(form.shape, form.strides, strict=True))
    return (0,) * (len(shape) - len(form.shape)) + tuple(own)


def merge_axes(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Drops axes of one, and merges neighbours that every array steps through as one.
    `strides` has an entry for each array. At least one axis is left."""
    axes: list[tuple[int, Shape]] = []
    for axis, length in enumerate(shape):
        steps = tuple(each[axis] for each in strides)
        if length == 1:
            continue
        if axes and axes[-1][1] == tuple(step * length for step in steps):
            length *= axes.pop()[0]
        axes.append((length, steps))
    lengths, columns = zip(*axes or [(1, (1,) * len(strides))], strict=True)
    return lengths, list(zip(*columns, strict=True))
