"""Arithmetic on shapes and strides. Strides and offsets count elements."""

from __future__ import annotations

import math
import operator
from functools import lru_cache
from typing import Any

Shape = tuple[int, ...]


def as_shape(shape: Any, least: int = 0) -> Shape:
    """An int or a sequence of ints as a tuple. Raises `TypeError` or `ValueError`."""
    if type(shape) is int and shape >= least:
        return (shape,)
    sequence = shape if hasattr(shape, "__len__") and getattr(shape, "ndim", 1) > 0 else (shape,)
    lengths = tuple(map(operator.index, sequence))
    if lengths and min(lengths) < least:
        raise ValueError(f"a length cannot be negative: {shape!r}")
    return lengths


def dense_strides(shape: Shape) -> Shape:
    strides: Shape = ()
    step = 1
    for length in reversed(shape):
        strides = (step, *strides)
        step *= length or 1
    return strides


@lru_cache(maxsize=4096)
def is_dense(shape: Shape, strides: Shape) -> bool:
    dense = dense_strides(shape)
    if strides == dense or 0 in shape:
        return True
    return all(n == 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True))


def reach(shape: Shape, strides: Shape) -> tuple[int, int]:
    """The lowest offset of an element, and one past the highest. Needs at least one element."""
    steps = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(step for step in steps if step < 0), sum(step for step in steps if step > 0) + 1


def subscripted(shape: Shape, strides: Shape, key: Any) -> tuple[Shape, Shape, int]:
    """The shape, strides and offset that NumPy's basic indexing gives."""
    if key.__class__ is slice and shape:  # The usual case, in a third of the time.
        start, stop, step = key.indices(shape[0])
        if step == 1 and start < stop and 0 not in shape:
            return (stop - start, *shape[1:]), strides, start * strides[0]
    parts = list(key) if isinstance(key, tuple) else [key]
    taken = sum(part is not None and part is not ... for part in parts)
    ellipses = [position for position, part in enumerate(parts) if part is ...]
    if taken > len(shape):
        raise IndexError(f"{taken} indices are too many for a tensor of {len(shape)} axes")
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    rest = ellipses[0] if ellipses else len(parts)
    parts[rest : rest + 1] = [slice(None)] * (len(shape) - taken)

    lengths, steps, offset, axis = [], [], 0, 0
    for part in parts:
        if part is None:
            lengths.append(1)
            steps.append(0)
            continue
        if isinstance(part, slice):
            chosen = range(*part.indices(shape[axis]))
            lengths.append(len(chosen))
            steps.append(strides[axis] * (chosen.step if len(chosen) > 1 else 1))
            offset += strides[axis] * chosen.start
        else:
            offset += strides[axis] * _position(part, shape[axis], axis)
        axis += 1
    return tuple(lengths), tuple(steps), 0 if 0 in lengths else offset


def _position(index: Any, length: int, axis: int) -> int:
    if isinstance(index, bool) or getattr(index, "ndim", 0) > 0 or not hasattr(index, "__index__"):
        raise IndexError(
            f"a tensor takes integers, slices, None and ... as indices, not {type(index).__name__}"
        )
    position = operator.index(index)
    if not -length <= position < length:
        raise IndexError(f"index {position} is out of bounds for axis {axis} of length {length}")
    return position % length


def resolved_shape(wanted: Shape, size: int) -> Shape:
    """`wanted`, with its one -1, if any, replaced so that it has `size` elements."""
    known = math.prod(length for length in wanted if length != -1)
    shape = wanted
    if wanted.count(-1) == 1 and known:
        shape = tuple(size // known if length == -1 else length for length in wanted)
    if -1 in shape or math.prod(shape) != size:
        raise ValueError(f"cannot reshape a tensor of {size} elements to {wanted}")
    return shape


def reshaped_strides(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """Strides that show the same elements in C order under a new shape, if there are any."""
    if 0 in shape:
        return dense_strides(new_shape)
    runs: list[list[int]] = []  # Axes that merge into one, innermost last: [length, stride].
    for length, stride in zip(shape, strides, strict=True):
        if length > 1 and runs and runs[-1][1] == length * stride:
            runs[-1] = [runs[-1][0] * length, stride]
        elif length > 1:
            runs.append([length, stride])
    result, left, step = [], 1, 1
    for length in reversed(new_shape):
        if left == 1 and length > 1:
            left, step = runs.pop()
        if left % length:
            return None
        result.append(step)
        left, step = left // length, step * length
    return tuple(reversed(result))
