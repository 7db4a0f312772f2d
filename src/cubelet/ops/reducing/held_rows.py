"""A row that a team of units reads once, and then goes over several times."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ops.cube_reduce import Combine, cube_reduce, pairwise
from cubelet.ops.teams import ACCESS_BYTES, cube_dim, is_cpu, power_of_two, read

Visit = Callable[[Any], tuple[Any, Any]]
"""From an element, what the row holds in its place from then on, and a term to combine."""

_BYTES_OF_A_UNIT, _MOST_OF_A_UNIT = 64, 32
_DENSE_BYTES, _FEWEST_OF_A_UNIT = 64, 4
_CACHED_BYTES, _LONGEST_OF_A_UNIT = 512 << 10, 64


class Holding(NamedTuple):
    team: int
    depth: int
    """Elements for each unit."""
    width: int
    """The widest vector that divides the row; zero where the row is held in the cache."""


def holding_for(length: int, dtype: cb.DType, held: cb.DType, device: cb.Device) -> Holding | None:
    """`None` if the row is too long."""
    rounded = power_of_two(length)
    if is_cpu(device):
        if length <= _LONGEST_OF_A_UNIT:  # A plane would wait on its sums longer than it works.
            return Holding(1, _LONGEST_OF_A_UNIT, 0)
        team = device.limits.plane_dim
        depth = max(rounded // team, 128)  # Few sizes, so few kernels.
        return Holding(team, depth, 0) if rounded * held.itemsize <= _CACHED_BYTES else None
    vector = ACCESS_BYTES // dtype.itemsize
    width = math.gcd(length, vector)
    usual = min(_BYTES_OF_A_UNIT // dtype.itemsize, 16 * width, max(vector, rounded // 2))
    # A team's store should fill whole sectors, or each is written several times.
    most = rounded // max(2 * width, _FEWEST_OF_A_UNIT)
    dense = min(_DENSE_BYTES // (width * dtype.itemsize), most)
    team = min(max(1, rounded // usual, dense), cube_dim(device, largest=True))
    depth = cb.cdiv(length, team * width) * width
    return Holding(team, depth, width) if depth * held.itemsize <= _MOST_OF_A_UNIT * 4 else None


class RowInRegisters:
    @cb.func
    def __init__(self, x: Any, others: Sequence[Any], holding: Holding, held: cb.DType) -> None:
        self.team = holding.team
        self.width = min([holding.width] + [each.vector_width for each in (x, *others)])
        lane, count = cb.UNIT_POS % self.team, holding.depth // self.width
        self.indices = [k * self.team + lane for k in cb.unroll(range(count))]
        self.are_present = [i < len(x) // self.width for i in self.indices]
        self.vectors = [[held(v) for v in read(x, (i,), self.width)] for i in self.indices]

    @cb.func
    def sweep(self, visit: Visit, function: Combine, identity: Any) -> Any:
        """The terms of all the elements, combined."""
        visited = [[visit(value) for value in vector] for vector in self.vectors]
        self.vectors = [[value for value, _ in pairs] for pairs in visited]
        totals = [
            cb.select(is_present, pairwise(function, [term for _, term in pairs]), identity)
            for is_present, pairs in zip(self.are_present, visited, strict=True)
        ]
        return cube_reduce(function, pairwise(function, totals), self.team)

    @cb.func
    def write(self, out: Any, function: Callable[..., Any], others: Sequence[Any]) -> None:
        """Stores `function` of each element and of those at its place in the other rows."""
        for i, vector in zip(self.indices, self.vectors, strict=True):
            if i < len(out) // self.width:
                beside = [read(each, (i,), self.width, True) for each in others]
                values = [function(*operands) for operands in zip(vector, *beside, strict=True)]
                out.vectorized(self.width)[i] = cb.vec(*values)


class RowInCache:
    """The same in an array, on the CPU. A team is one unit or the whole cube."""

    @cb.func
    def __init__(self, x: Any, others: Sequence[Any], holding: Holding, held: cb.DType) -> None:
        self.team, self.length, self.source = holding.team, len(x), x
        self.copy = (cb.local if self.team == 1 else cb.shared)(holding.depth * self.team, held)

    @cb.func
    def sweep(self, visit: Visit, function: Combine, identity: Any) -> Any:
        total, source, copy = self.copy.dtype(identity), self.source, self.copy
        for i in range(cb.UNIT_POS % self.team, self.length, self.team):
            copy[i], term = visit(copy.dtype(source[i]))
            total = function(total, term)
        self.source = copy
        return cube_reduce(function, total, self.team)

    @cb.func
    def write(self, out: Any, function: Callable[..., Any], others: Sequence[Any]) -> None:
        for i in range(cb.UNIT_POS % self.team, self.length, self.team):
            out[i] = function(self.source[i], *[each[i] for each in others])
