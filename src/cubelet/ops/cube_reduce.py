"""`cube_reduce`: combines a value across the units of a cube."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import cubelet as cb

Combine = Callable[[Any, Any], Any]

_PLANE_FORMS: tuple[tuple[Combine, Callable[[Any], Any]], ...] = (
    (operator.add, cb.plane_sum),
    (cb.maximum, cb.plane_max),
    (cb.minimum, cb.plane_min),
)


@cb.func
def cube_reduce(function: Combine, value: Any, units: int | None = None, stride: int = 1) -> Any:
    """`value`, a number or a tuple of numbers, combined over the cube and given to every unit.

    `function(a, b)` is associative and commutative, and is applied in a fixed order. Every unit of
    the cube makes the call. With `units`, each team of that many is reduced apart: its units are
    `stride` apart, in a run of `units * stride`.
    """
    count = cb.CUBE_DIM // stride if units is None else units
    run = count * stride
    if stride < 1 or stride & stride - 1 or run < 1 or cb.CUBE_DIM % run:
        raise ValueError("stride must be a power of two, and units * stride must divide CUBE_DIM")
    if run % cb.PLANE_DIM and cb.PLANE_DIM % run:
        raise ValueError("units * stride must be a power of two or a multiple of PLANE_DIM")
    in_plane = max(1, min(run, cb.PLANE_DIM) // stride)
    value = _across_lanes(function, value, in_plane, stride)
    if in_plane == count:
        return value

    partials, member = count // in_plane, cb.UNIT_POS // stride
    team, column = cb.UNIT_POS // run, cb.UNIT_POS % stride
    shape = (cb.CUBE_DIM // run, partials, stride)
    slots = [cb.shared(shape, cb.vec(field).dtype) for field in fields_of(value)]
    if member % in_plane == 0:
        for slot, field in zip(slots, fields_of(value), strict=True):
            slot[team, member // in_plane % partials, column] = field
    cb.sync_cube()

    readers = min(partials & -partials, in_plane)

    def read(turn: Any) -> Any:
        row = turn * readers + member % readers
        return shaped_like(value, [slot[team, row, column] for slot in slots])

    total = read(0)
    for turn in range(1, partials // readers):
        total = function(total, read(turn))
    cb.sync_cube()  # The call may stand in a loop, whose next pass writes the slots again.
    return _across_lanes(function, total, readers, stride)


@cb.func
def _across_lanes(function: Combine, value: Any, count: int, stride: int) -> Any:
    for known, plane_form in _PLANE_FORMS:
        if function is known and count == cb.PLANE_DIM and not isinstance(value, tuple):
            return plane_form(value)
    for level in cb.unroll(range(count.bit_length() - 1)):
        others = [cb.plane_shuffle_xor(field, stride << level) for field in fields_of(value)]
        value = function(value, shaped_like(value, others))
    return value


@cb.func
def fields_of(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


@cb.func
def shaped_like(value: Any, fields: Sequence[Any]) -> Any:
    return tuple(fields) if isinstance(value, tuple) else fields[0]


@cb.func
def pairwise(function: Combine, values: Sequence[Any]) -> Any:
    """A unit's own values combined as a tree, which rounds less and waits less than a chain."""
    if len(values) == 1:
        return values[0]
    half = len(values) // 2
    return function(pairwise(function, values[:half]), pairwise(function, values[half:]))
