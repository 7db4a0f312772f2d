"""The facts about a launch that choose its variant.

The functions on numbers never branch on one. So they take either Python ints or the values of
the native launcher, and the two launch paths cannot disagree.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from cubelet.ir.signature import ALIGNMENT
from cubelet.ir.target import Target
from cubelet.ir.types import I32

# Launches are rounded up to whole cubes and vectors, which must not pass the index type's end.
_MOST_UNITS_OF_I32 = I32.max - (1 << 20)
NO_AXIS = -1


def where(condition: Any, then: Any, otherwise: Any) -> Any:
    if isinstance(condition, bool):
        return then if condition else otherwise
    return condition.select(then, otherwise)


def every(conditions: Any) -> Any:
    result = True
    for condition in conditions:
        result = result & condition
    return result


class Geometry(NamedTuple):
    """How a tensor's elements lie. Strides and offsets count elements."""

    shape: Sequence[Any]
    strides: Sequence[Any]
    """Zero where the length is under two, since there it means nothing."""
    itemsize: int
    size: Any
    low: Any
    high: Any
    """The offsets of the first element in memory, and of one past the last."""
    contiguous: Any
    unit_axis: Any
    """`NO_AXIS` if there is none. The last axis counts as one where its length is under two."""


def geometry_of(shape: Sequence[Any], strides: Sequence[Any], itemsize: int) -> Geometry:
    last = len(shape) - 1
    short = [length < 2 for length in shape]
    strides = [where(flag, 0, stride) for flag, stride in zip(short, strides, strict=True)]
    size, low, high, dense = 1, 0, 1, True
    for axis in range(last, -1, -1):
        dense = dense & (short[axis] | (strides[axis] == size))
        size = size * shape[axis]
        step = strides[axis] * (shape[axis] - 1)
        backward = where(step < 0, step, 0)
        low, high = low + backward, high + step - backward
    contiguous = dense | (size == 0)
    unit_axis = where(short[last], last, NO_AXIS) if shape else NO_AXIS
    for axis in range(last + 1):
        unit_axis = where(strides[axis] == 1, axis, unit_axis)
    unit_axis = where(contiguous, last, unit_axis)
    return Geometry(shape, strides, itemsize, size, low, high, contiguous, unit_axis)


def is_aligned(geometry: Geometry, address: Any, unit_axis: int, target: Target) -> Any:
    if target.language in ("llvm", "check"):
        return False
    bits = address
    for axis, stride in enumerate(geometry.strides):
        if axis != unit_axis:
            bits = bits | stride * geometry.itemsize
    return (bits & (ALIGNMENT - 1)) == 0


def elements_are_distinct(geometry: Geometry) -> Any:
    """Whether each axis steps past all that the finer ones reach, as in any slice of an array."""
    steps = [where(stride < 0, 0 - stride, stride) for stride in geometry.strides]
    distinct = True
    for axis, step in enumerate(steps):
        finer: Any = 0
        for other, (length, other_step) in enumerate(zip(geometry.shape, steps, strict=True)):
            if other != axis:
                finer = finer + where(other_step <= step, other_step * (length - 1), 0)
        distinct = distinct & ((geometry.shape[axis] < 2) | (step > finer))
    return distinct | (geometry.size == 0)


class Placed(NamedTuple):
    """A tensor in memory."""

    geometry: Geometry
    address: Any
    start: Any
    end: Any
    """The bytes that it spans."""
    binding: Any
    """Where addresses are relative to a buffer, the identity of that buffer; else `None`."""


def place(geometry: Geometry, address: Any, binding: Any) -> Placed:
    start, end = (address + offset * geometry.itemsize for offset in (geometry.low, geometry.high))
    return Placed(geometry, address, start, where(geometry.size == 0, start, end), binding)


def overlap(a: Placed, b: Placed) -> Any:
    crossing = (a.start < b.end) & (b.start < a.end)
    return crossing if a.binding is None else crossing & (a.binding == b.binding)


def alias(a: Placed, b: Placed) -> Any:
    return overlap(a, b) if a.binding is None else a.binding == b.binding


def coincide(a: Placed, b: Placed) -> Any:
    """Whether each index of two overlapping tensors names the same bytes in both."""
    first, second = a.geometry, b.geometry
    if (len(first.shape), first.itemsize) != (len(second.shape), second.itemsize):
        return False
    numbers = ((one.address, *one.geometry.shape, *one.geometry.strides) for one in (a, b))
    return every(x == y for x, y in zip(*numbers, strict=True))


def fits_i32(units: Any, ints: Sequence[Any], tensors: Sequence[Placed]) -> Any:
    fits = [units <= _MOST_UNITS_OF_I32]
    fits += [(value >= I32.min) & (value <= I32.max) for value in ints]
    for geometry, _, _, end, binding in tensors:
        largest = geometry.size | (geometry.high - geometry.low)
        for length in geometry.shape if len(geometry.shape) > 1 else ():
            largest = largest | length  # One may be huge in an empty tensor.
        fits.append(largest <= I32.max)
        if binding is not None:
            fits.append(end <= I32.max * geometry.itemsize)
    return every(fits)


def within_limits(counts: Sequence[Any], target: Target) -> Any:
    limits = target.limits.max_cube_count
    return every(count <= limit for count, limit in zip(counts, limits, strict=False))


def units_of(counts: Sequence[Any], cube_dim: Sequence[int]) -> Any:
    return math.prod(counts, start=math.prod(cube_dim))
