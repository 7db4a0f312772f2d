"""The kernels that reduce one axis, and their launch shapes.

A team of units reduces a part of the axis. Where there are several parts, their states go to a
further stage. Nothing is atomic and the order is fixed, so float results repeat.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ops.reducing.reducers import Item, Reducer
from cubelet.ops.teams import (
    ACCESS_BYTES,
    cube_dim,
    is_cpu,
    power_of_two,
    read,
    team_place,
    wanted_cubes,
)
from cubelet.runtime.strides import Shape


class Tiling(NamedTuple):
    """What a team takes in one pass."""

    along: int
    """Units along the reduced axis."""
    depth: int
    """Elements of that axis for each unit."""
    across: int = 1
    """Units along the last axis, where that is not the reduced one."""
    width: int = 1
    """Columns for each unit."""
    is_ragged: bool = False
    """The last axis does not hold a whole number of the widest vectors."""
    is_whole: bool = False
    """One pass takes the whole axis."""


class Shaping(NamedTuple):
    tiling: Tiling
    parts: int
    passes: int
    """Of each part."""
    cubes: int
    units: int


# A unit adds up one number a pass, so these bound the rounding error as well as a cube's time.
_MOST_PASSES_ON_GPU, _MOST_PASSES_ON_CPU = 8, 256
# Fewer passes than this take less time than a second launch.
_UNSPLIT_PASSES = 8
_BYTES_IN_FLIGHT = 64
_SHORTEST_WALKED, _LONGEST_WALKED = 8, 64


def shape_rows(shape: Shape, dtype: cb.DType, device: cb.Device) -> Shaping:
    """For reducing the last axis."""
    rows, length = math.prod(shape[:-1]), power_of_two(shape[-1])
    if is_cpu(device):
        # A unit walks along a short row, in a loop whose loads the compiler turns in registers.
        along = 1 if length <= _LONGEST_WALKED else device.limits.plane_dim
        depth = 1 if _SHORTEST_WALKED <= shape[-1] <= _LONGEST_WALKED else length // along
        depth = depth if along == 1 else min(depth, 4)
    else:
        sector = 2 * ACCESS_BYTES // dtype.itemsize
        depth = min(length, max(sector, length // 2), _BYTES_IN_FLIGHT // dtype.itemsize, 32)
        # Few rows take the largest cubes, where that spares a second launch.
        is_short = shape[-1] <= cube_dim(device, largest=True) * depth * _UNSPLIT_PASSES // 2
        is_few = is_short and 2 * rows <= wanted_cubes(device)
        along = min(length // depth, cube_dim(device, largest=is_few))
    tiling = Tiling(along, depth, is_ragged=shape[-1] * dtype.itemsize % ACCESS_BYTES != 0)
    return _split(tiling, rows, shape[-1], cube_dim(device), device)


def shape_columns(shape: Shape, dtype: cb.DType, device: cb.Device) -> Shaping:
    """For reducing the last axis but one."""
    batches, length, columns = math.prod(shape[:-2]), power_of_two(shape[-2]), shape[-1]
    units = cube_dim(device)
    if is_cpu(device):
        width, depth = 1, min(length, 8)
        across = min(power_of_two(columns), cube_dim(device, largest=True))
        if length > depth and columns > 2:  # A narrow cube loads a row, where a wide one gathers.
            units = min(units, across)
    else:
        width = math.gcd(columns, min(4, ACCESS_BYTES // dtype.itemsize))
        depth = min(length, _BYTES_IN_FLIGHT // (width * dtype.itemsize), 16, 32 // width)
        is_few = batches * columns * length <= units * 16 * wanted_cubes(device)
        across = max(32 // width if is_few else 32, units // (length // depth))
        across = min(across, power_of_two(columns // width), units)
    tiling = Tiling(min(length // depth, max(1, units // across)), depth, across, width)
    return _split(tiling, batches * cb.cdiv(columns, across * width), shape[-2], units, device)


def _split(tiling: Tiling, teams: int, length: int, units: int, device: cb.Device) -> Shaping:
    team = tiling.along * tiling.across
    units = max(team, units)
    passes, parts = max(1, cb.cdiv(length, tiling.along * tiling.depth)), 1
    most = _MOST_PASSES_ON_CPU if is_cpu(device) else _MOST_PASSES_ON_GPU
    if passes > (most if is_cpu(device) else _UNSPLIT_PASSES):
        to_fill = cb.cdiv(wanted_cubes(device) * units, teams * team)
        parts = max(cb.cdiv(passes, most), min(to_fill, passes // 2))
    tiling, each = tiling._replace(is_whole=passes == 1), cb.cdiv(passes, parts)
    parts = cb.cdiv(passes, each)
    return Shaping(tiling, parts, each, cb.cdiv(teams * parts * team, units), units)


class Step(NamedTuple):
    """The place of a stage in its reduction."""

    reducer: Reducer
    is_first: bool
    """It reads elements, and not states."""
    is_last: bool
    """It writes results, and not states."""

    @property
    def sources(self) -> int:
        return 1 if self.is_first else len(self.reducer.fields)

    @cb.func
    def absorb(self, state: Any, items: Sequence[Item]) -> Any:
        if self.is_first:
            return self.reducer.absorb(state, [Item(v[0], i, p) for v, i, p in items])
        return self.reducer.absorb_states(state, items)

    @cb.func
    def write(self, state: Any, rest: Sequence[Any], place: tuple[Any, ...]) -> None:
        """`rest` is the targets, and then the numbers that the last stage takes."""
        targets = [each for each in rest if hasattr(each, "shape")]
        values = self.reducer.finish(state, *rest[len(targets) :]) if self.is_last else state
        for target, value in zip(targets, values, strict=True):
            target[place] = target.dtype(value)


@cb.func
def _passes_of(part: Any, passes: Any, length: Any, tiling: Tiling) -> Any:
    last = (length - 1) // (tiling.along * tiling.depth)
    return (0,) if tiling.is_whole else range(part * passes, min((part + 1) * passes, last + 1))


@cb.func
def _gather(sources: Sequence[Any], index: tuple[Any, ...], width: int, is_inside: bool) -> Any:
    """For each component of a vector, its value in each source."""
    return list(zip(*[read(source, index, width, is_inside) for source in sources], strict=True))


@functools.lru_cache(maxsize=1024)
def rows_kernel(step: Step, tiling: Tiling) -> cb.Kernel:
    """Sources are [..., length], and targets [..., parts]."""
    along, depth, reducer = tiling.along, tiling.depth, step.reducer

    @cb.kernel
    def reduce_rows(passes: int, *arguments: Any) -> None:
        sources, rest = arguments[: step.sources], arguments[step.sources :]
        shape, parts = sources[0].shape, rest[0].shape[-1]
        *row, part = team_place(along, (*shape[:-1], 1 if step.is_last else parts))
        lane, width = cb.UNIT_POS % along, min([depth] + [x.vector_width for x in sources])
        vectors = shape[-1] // width

        def items(indices: Sequence[Any], width: int, is_inside: bool) -> list[Item]:
            return [
                Item(value, i * width + k, is_inside or i < shape[-1] // width)
                for i in indices
                for k, value in enumerate(_gather(sources, (*row, i), width, is_inside))
            ]

        state, is_needed = reducer.empty(), row[0] < shape[0]
        if is_needed:
            for turn in _passes_of(part, passes, shape[-1], tiling):
                start = turn * (along * depth // width)
                indices = [start + lane + k * along for k in range(depth // width)]
                if start + (along * depth // width - 1) < vectors:
                    state = step.absorb(state, items(indices, width, True))
                else:
                    state = step.absorb(state, items(indices, width, False))
            if tiling.is_ragged and width > 1 and part == parts - 1:
                for i in range(vectors * width + lane, shape[-1], along):
                    state = step.absorb(state, items([i], 1, True))
        state = reducer.across(state, along)
        if is_needed and lane == 0:
            step.write(state, rest, (*row, part))

    return reduce_rows


@functools.lru_cache(maxsize=1024)
def columns_kernel(step: Step, tiling: Tiling) -> cb.Kernel:
    """Sources are [..., length, columns], and targets [..., parts, columns]."""
    along, depth, across, reducer = tiling.along, tiling.depth, tiling.across, step.reducer

    @cb.kernel
    def reduce_columns(passes: int, *arguments: Any) -> None:
        sources, rest = arguments[: step.sources], arguments[step.sources :]
        *batches, length, columns = sources[0].shape
        parts = 1 if step.is_last else rest[0].shape[-2]
        tiles = (columns - 1) // (across * tiling.width) + 1
        *batch, part, tile = team_place(along * across, (*batches, parts, tiles))
        lane, width = (
            cb.UNIT_POS // across % along,
            min([tiling.width] + [x.vector_width for x in sources]),
        )
        count = tiling.width // width
        own = [(tile * count + k) * across + cb.UNIT_POS % across for k in range(count)]
        states = [reducer.empty() for _ in range(tiling.width)]

        def absorb(rows: Sequence[Any], is_inside: bool) -> None:
            for k, column in enumerate(own):
                loaded = [_gather(sources, (*batch, i, column), width, is_inside) for i in rows]
                for j in cb.unroll(range(width)):
                    items = [
                        Item(values[j], i, is_inside or i < length)
                        for i, values in zip(rows, loaded, strict=True)
                    ]
                    states[k * width + j] = step.absorb(states[k * width + j], items)

        is_needed = batch[0] < batches[0]
        for turn in _passes_of(part, passes, length, tiling):
            rows = [(turn * depth + k) * along + lane for k in range(depth)]
            if is_needed and own[0] < columns // width:
                if rows[-1] < length and own[-1] < columns // width:
                    absorb(rows, True)
                else:
                    absorb(rows, False)
            if cb.target().language == "llvm" and across > cb.PLANE_DIM:
                cb.sync_cube()  # The CPU then sweeps along whole rows, as its prefetcher needs.
        for k, state in enumerate(states):
            total = reducer.across(state, along, across)
            column = own[k // width] * width + k % width
            if is_needed and lane == 0 and column < columns:
                step.write(total, rest, (*batch, part, column))

    return reduce_columns


def launch_of(step: Step, shaping: Shaping, is_rows: bool) -> Callable[..., None]:
    """It takes the passes of a part, the sources, the targets and the last stage's numbers."""
    kernel = (rows_kernel if is_rows else columns_kernel)(step, shaping.tiling)
    return kernel[shaping.cubes, shaping.units]
