"""Scans across the units of a cube, for any associative function.

No function needs an identity, and the order of combination depends only on the launch's shape.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import cubelet as cb

Combiner = Callable[[Any, Any], Any]

_MOST_UNROLLED_PLANES = 8


class Scanned(NamedTuple):
    inclusive: Any
    """The values of this unit and all lower ones, combined."""
    exclusive: Any
    """The same without this unit's."""
    total: Any


class Prefix(NamedTuple):
    """The combination of a run of values that may be empty."""

    exists: Any
    value: Any


class Team(NamedTuple):
    """Groups of `size` units, each `stride` after the last, that scan together. Both are powers
    of two, unless the team is the whole cube."""

    size: int
    stride: int = 1


def _each(function: Callable[..., Any], *values: Any) -> Any:
    """`function` of scalars, over the fields of tuples too."""
    if isinstance(values[0], tuple):
        return tuple(_each(function, *fields) for fields in zip(*values, strict=True))
    return function(*values)


def _choose(condition: Any, chosen: Any, other: Any) -> Any:
    if isinstance(other, tuple):
        return tuple(_choose(condition, *pair) for pair in zip(chosen, other, strict=True))
    return cb.select(condition, chosen, other)


def _typed_like(value: Any, model: Any) -> Any:
    if isinstance(model, tuple):
        return tuple(_typed_like(*pair) for pair in zip(value, model, strict=True))
    return model.dtype(value)


@cb.func
def after(function: Combiner, prefix: Prefix | None, value: Any) -> Any:
    """`value` with `prefix` before it."""
    if prefix is None:
        return value
    return _choose(prefix.exists, _typed_like(function(prefix.value, value), value), value)


@cb.func
def joined(function: Combiner, earlier: Prefix | None, later: Prefix | None) -> Any:
    if earlier is None or later is None:
        return earlier or later
    value = _choose(later.exists, after(function, earlier, later.value), earlier.value)
    return Prefix(earlier.exists | later.exists, value)


@cb.func
def lanes_of(team: Team) -> Any:
    """How many of a team's units share a plane."""
    return max(1, min(team.size, cb.PLANE_DIM // team.stride))


@cb.func
def position_in(team: Team) -> Any:
    return cb.UNIT_POS // team.stride % team.size


def _from_below(value: Any, distance: int) -> Any:
    if isinstance(value, tuple):
        return tuple(_from_below(field, distance) for field in value)
    return cb.plane_shuffle_up(value, distance)


@cb.func
def scan_within_plane(function: Combiner, value: Any, team: Team) -> tuple[Any, Any]:
    """The `Prefix` of the team's lower units in this plane, and the total of all of them there."""
    lanes, stride = lanes_of(team), team.stride
    if lanes == 1:
        return None, value
    offset = cb.UNIT_POS_PLANE & (lanes - 1) * stride
    for distance in [stride << step for step in range(lanes.bit_length() - 1)]:
        value = after(function, Prefix(offset >= distance, _from_below(value, distance)), value)
    before = Prefix(offset > 0, _from_below(value, stride))
    last = lanes - 1 if lanes == cb.PLANE_DIM else cb.UNIT_POS_PLANE | (lanes - 1) * stride
    return before, _each(lambda v: cb.plane_shuffle(v, last), value)


@cb.func
def scan_across_planes(function: Combiner, total: Any, team: Team) -> tuple[Any, Any]:
    """From each plane's `total`: the `Prefix` of the team's lower planes, and its whole total."""
    lanes = lanes_of(team)
    parts = team.size // lanes
    if parts == 1:
        return None, total
    shape = (cb.CUBE_DIM // (team.size * team.stride), parts, team.stride)
    totals = _each(lambda v: cb.shared(shape, v.dtype), total)
    group, column = cb.UNIT_POS // (team.size * team.stride), cb.UNIT_POS % team.stride
    own, lane = divmod(position_in(team), lanes)

    def write(array: Any, value: Any) -> None:
        array[group, own, column] = value

    def read(part: Any) -> Any:
        return _each(lambda array: array[group, part, column], totals)

    if lane == 0:
        _each(write, totals, total)
    cb.sync_cube()
    before = total = read(0)
    for part in tuple(range(1, parts)) if parts <= _MOST_UNROLLED_PLANES else range(1, parts):
        before = _choose(part == own, total, before)
        total = _typed_like(function(total, read(part)), total)
    cb.sync_cube()  # In a loop, the next pass writes the array again.
    return Prefix(own > 0, before), total


@cb.func
def scan_team(function: Combiner, value: Any, team: Team) -> tuple[Any, Any]:
    """The `Prefix` of the team's lower units, which is `None` in a team of one, and its total."""
    in_plane, total = scan_within_plane(function, value, team)
    planes, total = scan_across_planes(function, total, team)
    return joined(function, planes, in_plane), total


@cb.func
def cube_scan(function: Combiner, value: Any, initial: Any = None) -> Scanned:
    """Scans `value`, a scalar or a tuple of them, over the cube in the order of `UNIT_POS`.

    `function(earlier, later)` must be associative. `initial` comes before all the values, and is
    the first unit's `exclusive`; without it, that is the unit's own value. All units of the cube
    must reach the call together.
    """
    value = _each(lambda v: cb.vec(v)[0], value)  # Gives a literal a type.
    before, total = scan_team(function, value, Team(cb.CUBE_DIM))
    if initial is not None:
        first = Prefix(True, _typed_like(initial, value))
        before, total = joined(function, first, before), after(function, first, total)
    exclusive = value if before is None else _choose(before.exists, before.value, value)
    return Scanned(after(function, before, value), exclusive, total)
