"""`scan` and `cumsum`."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ir.types import I64, U64, DType
from cubelet.ops.cube_scans import (
    Combiner,
    Prefix,
    Team,
    after,
    joined,
    lanes_of,
    position_in,
    scan_across_planes,
    scan_within_plane,
)
from cubelet.ops.plans import Plan, dense_form, execute, stable, widest
from cubelet.ops.scanning import look_back
from cubelet.ops.scanning.lines import (
    Strips,
    as_axis,
    reshaper,
    split_at,
    zeroed_scratch,
)
from cubelet.ops.scanning.relays import Relay, Role
from cubelet.ops.teams import ACCESS_BYTES, cube_dim, is_cpu, power_of_two, wanted_cubes
from cubelet.runtime.device import Device
from cubelet.runtime.strides import Shape
from cubelet.runtime.tensor import Form, Tensor, allocator, element_type

_UNIT_BYTES = 128
_HELD_BYTES = 64 << 10
_HOST_ITEMS = 4
_COLUMNS, _HOST_COLUMNS = 32, 512
_SHORTEST_SHARED_RUN = 8
# A second launch costs about as much as this many tiles in a row.
_TILES_OF_A_LAUNCH, _HOST_TILES_OF_A_LAUNCH = 4, 512


def scan(
    function: Combiner, x: Any, axis: int | None = 0, dtype: Any = None, out: Any = None
) -> Any:
    """The running results of an associative `function(earlier, later)` along `axis`, like a NumPy
    ufunc's `accumulate`. They have `dtype`, by default that of `x`; narrow floats run in f32."""
    element = None if dtype is None else element_type(dtype)
    return execute(_plan, (x,), (stable(function), as_axis(axis), element), out)


def cumsum(x: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    """The running sums along `axis`, or of the flattened array. Integers are summed in 64 bits."""
    element = None if dtype is None else element_type(dtype)
    return execute(_plan_cumsum, (x,), (as_axis(axis), element), out)


def _plan_cumsum(x: Form, axis: int | None, dtype: DType | None) -> Plan:
    if dtype is None and not x.dtype.is_float:
        dtype = widest(U64 if x.dtype.kind == "u" else I64, x.device)
    return _plan(x, operator.add, axis, dtype)


def _plan(x: Form, function: Combiner, axis: int | None, dtype: DType | None) -> Plan:
    outer, length, inner = split_at(x.shape, axis)
    result = dense_form(x.device, dtype or x.dtype, (*outer, length, *inner))
    results = [(result.shape, result.dtype)]
    if 0 in result.shape:
        return Plan(results, lambda x, out: None)
    columns = math.prod(inner)
    shape = (math.prod(outer), length, *[columns] * (columns > 1))
    launch = scan_launch(function, x.device, shape, result.dtype)
    if x.shape == shape and shape[0] > 1:
        return Plan(results, launch)
    lines, result_lines = reshaper(x, shape), reshaper(result, shape)
    return Plan(results, lambda x, out: launch(lines(x), result_lines(out)))


class Tiling(NamedTuple):
    """A cube has `lines` groups of teams. A group's teams take neighbouring columns, and each of
    their units `items` elements of a tile."""

    lines: int
    team: Team
    items: int

    @property
    def units(self) -> int:
        return self.lines * self.team.size * self.team.stride

    @property
    def tile(self) -> int:
        return self.team.size * self.items


def holds_spans(device: Device) -> bool:
    """Whether several cubes can each keep a chained span in a multiprocessor's shared memory."""
    return device.limits.max_shared_bytes >= 3 * _HELD_BYTES and look_back.is_available(device)


def tiling_for(device: Device, lines: int, length: int, columns: int, dtype: DType) -> Tiling:
    items, most_columns = _UNIT_BYTES // max(dtype.itemsize, 4), _COLUMNS
    most_units = cube_dim(device)
    is_small = lines * length * columns < wanted_cubes(device) * most_units * items // 4
    if is_cpu(device):
        items, most_columns = _HOST_ITEMS, _HOST_COLUMNS
    elif is_small or (columns == 1 and holds_spans(device)):
        items //= 2
    across = min(power_of_two(columns), most_columns)
    along = min(power_of_two(cb.cdiv(length, 4)), max(most_units // across, 1))
    if length <= 4 * along:
        items = 4
    return Tiling(max(most_units // (along * across), 1), Team(along, across), items)


def scan_launch(
    function: Combiner, device: Device, shape: Shape, dtype: DType
) -> Callable[[Tensor, Tensor], None]:
    """Scans axis 1 of a tensor of two or three axes into another, of `dtype`."""
    lines, length, columns = (*shape, 1)[:3]
    running = dtype.register if dtype.is_float else dtype
    tiling = tiling_for(device, lines, length, columns, running)
    kernel = functools.partial(_scan_kernel, function, dtype, running, tiling)
    return relayed_launch(kernel, function, running, running, tiling, device, shape)


def relayed_launch(
    kernel: Callable[[Relay], cb.Kernel],
    function: Combiner,
    dtype: DType,
    kept: DType,
    tiling: Tiling,
    device: Device,
    shape: Shape,
    may_chain: bool = True,
) -> Callable[..., None]:
    """Launches kernels of `(links, span, *tensors)` that keep running totals of `dtype` along
    axis 1 of `shape`, in the roles that suit the device. A chained one holds `kept` elements."""
    lines, length, columns = (*shape, 1)[:3]
    chains = cb.cdiv(lines, tiling.lines) * cb.cdiv(columns, tiling.team.stride)
    tiles = cb.cdiv(length, tiling.tile)
    is_short = tiles <= (_HOST_TILES_OF_A_LAUNCH if is_cpu(device) else _TILES_OF_A_LAUNCH)
    if is_short or 4 * chains >= 3 * wanted_cubes(device):
        return functools.partial(kernel(Relay(Role.ALONE))[chains, tiling.units], None, None)

    if may_chain and look_back.is_available(device):
        span = _HELD_BYTES // (tiling.lines * max(kept.itemsize, 4))
        is_long = length >= span and 4 * chains * length >= span * wanted_cubes(device)
        if not (is_long and columns == 1 and holds_spans(device)):
            span = tiling.tile
        parts = cb.cdiv(length, span)
        relay = Relay(Role.CHAINED, look_back.depth_of(parts, tiling.team), span)
        chained = kernel(relay)[chains * parts, tiling.units]
        words = look_back.board_length(chains, parts, tiling.team, dtype)
        new_board = zeroed_scratch(device, U64, words)
        return lambda *tensors: chained(new_board(), None, *tensors)

    # Spans are few enough that one cube scans a line's totals.
    spans = wanted_cubes(device) if is_cpu(device) else tiling.tile * _TILES_OF_A_LAUNCH
    span = cb.cdiv(tiles, spans) * tiling.tile
    totals_shape = (lines, cb.cdiv(length, span), *shape[2:])
    grid = chains * totals_shape[1], tiling.units
    total, finish = kernel(Relay(Role.TOTALS))[grid], kernel(Relay(Role.CARRIED))[grid]
    new_totals = allocator(device, dtype, totals_shape)
    scan_totals = scan_launch(function, device, totals_shape, dtype)

    def launch(*tensors: Any) -> None:
        totals, carries = new_totals(), new_totals()
        total(totals, span, *tensors)
        scan_totals(totals, carries)
        finish(carries, span, *tensors)

    return launch


@cb.func
def _scan_strips(function: Combiner, strips: list[list[Any]], team: Team) -> Any:
    """Scans each strip in place. Gives the `Prefix` of each in its plane, and the plane's total."""
    earlier, prefixes = None, []
    for strip in strips:
        for k in cb.unroll(range(1, len(strip))):
            strip[k] = strip[k].dtype(function(strip[k - 1], strip[k]))
        lower, total = scan_within_plane(function, strip[-1], team)
        prefixes.append(joined(function, earlier, lower))
        total = after(function, earlier, total)
        earlier = Prefix(True, total)
    return prefixes, total


@cb.func
def _all_after(function: Combiner, prefixes: list[Any], strips: list[list[Any]]) -> Any:
    pairs = zip(prefixes, strips, strict=True)
    return [[after(function, prefix, value) for value in strip] for prefix, strip in pairs]


class _Held:
    """Each unit's items of several tiles, in shared memory."""

    def __init__(self, tiles: int, items: int, dtype: DType) -> None:
        self._tiles, self._width = tiles, min(ACCESS_BYTES // dtype.itemsize, items)
        self._count = items // self._width
        shape = (tiles, self._count, cb.CUBE_DIM * self._width)
        self._vectors = cb.shared(shape, dtype, ACCESS_BYTES).vectorized(self._width)

    @cb.func
    def put(self, tile: Any, strips: list[list[Any]]) -> None:
        values, own = [v for strip in strips for v in strip], self._own(tile)
        for k in cb.unroll(range(self._count)):
            own[k] = cb.vec(*values[k * self._width : (k + 1) * self._width])

    @cb.func
    def get(self, tile: Any, run: int) -> list[list[Any]]:
        values = [v for k in range(self._count) for v in self._own(tile)[k]]
        return [values[k : k + run] for k in range(0, len(values), run)]

    @cb.func
    def _own(self, tile: Any) -> Any:
        return self._vectors[cb.clamp(tile, 0, self._tiles - 1), :, cb.UNIT_POS]


@functools.lru_cache(maxsize=1024)
def _scan_kernel(
    function: Combiner, dtype: DType, running: DType, tiling: Tiling, relay: Relay
) -> cb.Kernel:
    team, tile, role = tiling.team, tiling.tile, relay.role

    @cb.kernel
    def scan(links: Any, span: Any, x: Any, out: Any) -> None:
        length, columns = x.shape[1], x.shape[2] if x.ndim == 3 else 1
        parts = relay.parts(span, length)
        blocks = cb.cdiv(columns, team.stride)
        rest, block = divmod(relay.cube(links), blocks)
        group, part = divmod(rest, parts)
        row = group * tiling.lines + cb.UNIT_POS // (team.size * team.stride)
        column = block * team.stride + cb.UNIT_POS % team.stride
        is_inside = row < len(x) and column < columns

        def line_of(tensor: Any) -> Any:
            lines = tensor[min(row, len(x) - 1)]
            return lines[:, min(column, columns - 1)] if x.ndim == 3 else lines

        source, target = line_of(x), line_of(out)
        if team.stride >= _SHORTEST_SHARED_RUN:
            run = tiling.items
        else:
            run = min(target.vector_width, tiling.items)
        mine = Strips(tiling.items, run, lanes_of(team), position_in(team))
        carry = relay.carry(line_of(links) if role is Role.CARRIED else None, part, running)
        first, end = relay.bounds(part, span, length)
        held = _Held(relay.span // tile, tiling.items, running) if relay.span > tile else None

        def earlier_parts(total: Any) -> Any:
            place = (group * blocks + block, part, parts)
            return look_back.look_back(function, total, links, place, team, relay.depth)

        for start in (first,) if relay.span == tile else range(first, end, tile):
            is_whole = length - start >= tile
            strips = [
                [running(dtype(v)) for v in strip] for strip in mine.load(source, start, is_whole)
            ]
            prefixes, total = _scan_strips(function, strips, team)
            planes, total = scan_across_planes(function, total, team)
            if relay.span == tile:
                carry = earlier_parts(total)
            before = joined(function, carry, planes)
            strips = _all_after(function, [joined(function, before, p) for p in prefixes], strips)
            if held is not None:
                held.put((start - first) // tile, strips)
            elif role is not Role.TOTALS and is_inside:
                mine.store(target, start, is_whole, strips)
            carry = Prefix(True, after(function, carry, total))
            if cb.target().language == "llvm" and cb.CUBE_DIM > cb.PLANE_DIM:
                cb.sync_cube()  # Makes the thread finish these rows before it starts the next.

        if role is Role.TOTALS and is_inside and position_in(team) == 0:
            line_of(links)[part] = carry.value
        if held is not None:
            before = earlier_parts(carry.value)
            for start in range(first, end if is_inside else first, tile):
                strips = held.get((start - first) // tile, run)
                strips = _all_after(function, [before] * len(strips), strips)
                mine.store(target, start, length - start >= tile, strips)

    return scan
