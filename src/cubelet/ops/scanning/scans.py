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
from cubelet.ops.layouts import as_axis
from cubelet.ops.plans import Plan, dense_form, execute, stable, widest
from cubelet.ops.scanning import look_back, streaming
from cubelet.ops.scanning.lines import (
    Strips,
    kernel_with,
    reshaper,
    split_at,
    zeroed_scratch,
)
from cubelet.ops.scanning.posts import may_wait
from cubelet.ops.scanning.relays import RESIDENT_CUBES, Relay, Role
from cubelet.ops.teams import (
    cube_dim,
    is_cpu,
    multiprocessors,
    power_of_two,
    wanted_cubes,
)
from cubelet.runtime.device import Device
from cubelet.runtime.strides import Shape
from cubelet.runtime.tensor import Form, Tensor, allocator, element_type

_UNIT_BYTES = 128
_HOST_ITEMS, _TABLE_ITEMS = 4, 16
_LONGEST_OF_A_UNIT = 256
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

    def chains(self, lines: int, columns: int) -> int:
        return int(cb.cdiv(lines, self.lines) * cb.cdiv(columns, self.team.stride))


def tiling_for(device: Device, lines: int, length: int, columns: int, dtype: DType) -> Tiling:
    items, most_columns = _UNIT_BYTES // max(dtype.itemsize, 4), _COLUMNS
    most_units = cube_dim(device)
    is_small = lines * length * columns < wanted_cubes(device) * most_units * items // 4
    if is_cpu(device):
        items, most_columns = _HOST_ITEMS, _HOST_COLUMNS
    elif is_small:
        items //= 2
    across = min(power_of_two(columns), most_columns)
    along = min(power_of_two(cb.cdiv(length, 4)), max(most_units // across, 1))
    items = min(items, max(power_of_two(cb.cdiv(length, along)), 4))
    return Tiling(max(most_units // (along * across), 1), Team(along, across), items)


def scan_launch(
    function: Combiner, device: Device, shape: Shape, dtype: DType
) -> Callable[[Tensor, Tensor], None]:
    """Scans axis 1 of a tensor of two or three axes into another, of `dtype`."""
    lines, length, columns = (*shape, 1)[:3]
    running = dtype.register if dtype.is_float else dtype
    if is_cpu(device) and columns == 1 and length <= _LONGEST_OF_A_UNIT:
        return kernel_with(_scan_serially, function, dtype, running).over(lines)
    tiling = tiling_for(device, lines, length, columns, running)
    kernel = functools.partial(_scan_kernel, function, dtype, running)
    return relayed_launch(kernel, function, running, tiling, device, shape)


def table_scan_launch(device: Device, shape: Shape, dtype: DType) -> Callable[..., None]:
    """Sums along axis 1 of a table that is small beside the work around it. On a GPU a cube takes
    a few columns alone, which compiles in half the time."""
    if is_cpu(device):
        return scan_launch(operator.add, device, shape, dtype)
    (lines, length, columns), across, items = shape, _SHORTEST_SHARED_RUN, _TABLE_ITEMS
    along = min(power_of_two(cb.cdiv(length, items)), cube_dim(device, largest=True) // across)
    tiling = Tiling(max(cube_dim(device) // (along * across), 1), Team(along, across), items)
    kernel = _scan_kernel(operator.add, dtype, dtype, tiling, Relay(Role.ALONE, tiling.team))
    return functools.partial(kernel[tiling.chains(lines, columns), tiling.units], None, None)


def relayed_launch(
    kernel: Callable[[Tiling, Relay], cb.Kernel],
    function: Combiner,
    dtype: DType,
    tiling: Tiling,
    device: Device,
    shape: Shape,
) -> Callable[..., None]:
    """Launches kernels of `(links, parts, *tensors)` that keep running totals of `dtype` along
    axis 1 of `shape`, in the roles that suit the device."""
    (lines, length, columns), team = (*shape, 1)[:3], tiling.team
    chains, tiles = tiling.chains(lines, columns), cb.cdiv(length, tiling.tile)

    def launch_as(role: Role, tiling: Tiling, parts: int, depth: int = 0) -> Callable[..., None]:
        return kernel(tiling, Relay(role, team, depth))[chains * parts, tiling.units]

    is_short = tiles <= (_HOST_TILES_OF_A_LAUNCH if is_cpu(device) else _TILES_OF_A_LAUNCH)
    if is_short or 4 * chains >= 3 * wanted_cubes(device):
        return functools.partial(launch_as(Role.ALONE, tiling, 1), None, None)

    if may_wait(device):
        if columns == 1:
            shorter = tiling._replace(items=tiling.items * 3 // 4)  # A unit holds two tiles' items.
            tiles, cubes = cb.cdiv(length, shorter.tile), RESIDENT_CUBES * multiprocessors(device)
            parts = min(tiles, cb.cdiv(cubes, chains))
            waiting = launch_as(Role.STREAMED, shorter, parts)
            board: Shape = (chains, streaming.board_length(tiles, dtype))
        else:
            parts = tiles
            waiting = launch_as(Role.CHAINED, tiling, parts, look_back.depth_of(tiles, team))
            board = (look_back.board_length(chains, tiles, team, dtype),)
        new_board = zeroed_scratch(device, U64, board)
        return lambda *tensors: waiting(new_board(), parts, *tensors)

    # Spans are few enough that one cube scans a line's totals.
    most = wanted_cubes(device) if is_cpu(device) else tiling.tile * _TILES_OF_A_LAUNCH
    parts = cb.cdiv(tiles, cb.cdiv(tiles, most))
    total, finish = launch_as(Role.TOTALS, tiling, parts), launch_as(Role.CARRIED, tiling, parts)
    totals_shape = (lines, parts, *shape[2:])
    new_totals = allocator(device, dtype, totals_shape)
    scan_totals = scan_launch(function, device, totals_shape, dtype)

    def launch(*tensors: Any) -> None:
        totals, carries = new_totals(), new_totals()
        total(totals, parts, *tensors)
        scan_totals(totals, carries)
        finish(carries, parts, *tensors)

    return launch


@cb.func
def _scan_serially(x: Any, out: Any, function: Combiner, dtype: DType, running: DType) -> None:
    """A unit takes a whole line."""
    row, total = cb.ABSOLUTE_POS, running(dtype(x[cb.ABSOLUTE_POS, 0]))
    for i in range(x.shape[1]):
        value = running(dtype(x[row, i]))
        total = after(function, Prefix(i > 0, total), value)
        out[row, i] = out.dtype(total)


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


@functools.lru_cache(maxsize=1024)
def _scan_kernel(
    function: Combiner, dtype: DType, running: DType, tiling: Tiling, relay: Relay
) -> cb.Kernel:
    team, role = tiling.team, relay.role

    @relay.kernel
    def scan(links: Any, parts: Any, x: Any, out: Any) -> None:
        length, columns = x.shape[1], x.shape[2] if x.ndim == 3 else 1
        place = relay.place(links, parts, cb.cdiv(columns, team.stride))
        row = place.group * tiling.lines + cb.UNIT_POS // (team.size * team.stride)
        column = place.block * team.stride + cb.UNIT_POS % team.stride
        is_inside = row < len(x) and column < columns

        def line_of(tensor: Any) -> Any:
            lines = tensor[min(row, len(x) - 1)]
            return lines[:, min(column, columns - 1)] if x.ndim == 3 else lines

        source, target = line_of(x), line_of(out)
        if team.stride >= _SHORTEST_SHARED_RUN:
            run = tiling.items
        else:
            run = math.gcd(target.vector_width, tiling.items)
        mine = Strips(tiling.items, run, lanes_of(team), position_in(team))

        def read(tile: Any) -> tuple[Any, Any]:
            start = tile * tiling.tile
            loaded = mine.load(source, start, length - start >= tiling.tile)
            strips = [[running(dtype(value)) for value in strip] for strip in loaded]
            prefixes, total = _scan_strips(function, strips, team)
            planes, total = scan_across_planes(function, total, team)
            prefixes = [joined(function, planes, prefix) for prefix in prefixes]
            return total, _all_after(function, prefixes, strips)

        def write(tile: Any, before: Prefix, strips: Any) -> None:
            start, strips = tile * tiling.tile, _all_after(function, [before] * len(strips), strips)
            if is_inside:
                mine.store(target, start, length - start >= tiling.tile, strips)

        if role is Role.STREAMED:
            links = links[place.group]
        elif role in (Role.TOTALS, Role.CARRIED):
            links = line_of(links)
        blank = running(0), [[running(0)] * run for _ in range(tiling.items // run)]
        total = relay.run(function, links, place, cb.cdiv(length, tiling.tile), read, write, blank)
        if role is Role.TOTALS and is_inside and position_in(team) == 0:
            links[place.part] = total

    return scan
