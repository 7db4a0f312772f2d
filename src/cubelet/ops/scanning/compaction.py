"""`filter` and `nonzero`: keeping some elements, in order."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import cubelet as cb
from cubelet.ir.types import I32, I64, DType
from cubelet.ops.cube_scans import Prefix, Team, after, scan_across_planes
from cubelet.ops.plans import Plan, execute, stable, widest
from cubelet.ops.scanning.counts import read_count
from cubelet.ops.scanning.lines import Strips, bits_type, reshaper
from cubelet.ops.scanning.relays import Relay, Role
from cubelet.ops.scanning.scans import Tiling, relayed_launch, tiling_for
from cubelet.runtime.tensor import Form, Tensor, allocator


def filter(function: Callable[[Any], Any], x: Any) -> Any:
    """The elements for which `function` is true, in C order, as an array of one axis."""
    return execute(_plan, (x,), (stable(function), False))


def nonzero(x: Any) -> tuple[Any, ...]:
    """The indices of the elements that are not zero, in C order: an array for each axis."""
    indices = execute(_plan, (x,), (_is_not_zero, True))
    return indices if isinstance(indices, tuple) else (indices,)


@cb.func
def _is_not_zero(value: Any) -> Any:
    dtype = value.dtype
    if dtype.is_float:  # A GPU may take a subnormal for zero.
        return cb.bitcast(value, bits_type(dtype)) & (1 << dtype.bits - 1) - 1 != 0
    return value != 0


def _plan(x: Form, function: Callable[[Any], Any], gives_indices: bool) -> Plan:
    device, size = x.device, math.prod(x.shape)
    if gives_indices and not x.shape:
        raise ValueError("nonzero needs an array of at least one axis")
    dtypes = [widest(I64, device)] * len(x.shape) if gives_indices else [x.dtype]
    results = [((size,), dtype) for dtype in dtypes]
    if size == 0:
        return Plan(results, lambda *tensors: 0)
    counter = I32 if size <= I32.max else I64
    usual = tiling_for(device, 1, size, 1, counter if gives_indices else x.dtype)
    tiling = Tiling(1, Team(usual.units), usual.items)
    kernel = functools.partial(_kernel, function, gives_indices, counter)
    launch = relayed_launch(kernel, operator.add, counter, tiling, device, (1, size))
    flat, new_count = reshaper(x, (size,)), allocator(device, counter, ())
    inner = x.shape[1:] if gives_indices else ()

    def run(x: Tensor, *outputs: Tensor) -> int:
        launch(flat(x), count := new_count(), outputs, inner)
        return read_count(count)

    return Plan(results, run)


@cb.func
def _write(outputs: tuple[Any, ...], place: Any, item: Any, inner: tuple[Any, ...]) -> None:
    """Stores an element, or the coordinates of a flat index. `place` counts earlier elements, so
    it is in bounds."""
    for output, length in zip(outputs[:0:-1], inner[::-1], strict=True):
        item, coordinate = divmod(item, length)
        output.unchecked[place] = output.dtype(coordinate)
    outputs[0].unchecked[place] = outputs[0].dtype(item)


@cb.func
def _count_in_plane(keeps: Any) -> tuple[Any, Any]:
    """In how many of the plane's lower units this holds, and in how many of all."""
    if cb.PLANE_DIM <= 32 and cb.target().language != "llvm":
        votes = cb.plane_ballot(keeps)[0]
        lower = votes & (cb.u32(1) << cb.UNIT_POS_PLANE) - 1
        return cb.i32(cb.count_ones(lower)), cb.i32(cb.count_ones(votes))
    return cb.plane_exclusive_sum(cb.i32(keeps)), cb.plane_sum(cb.i32(keeps))


@functools.lru_cache(maxsize=1024)
def _kernel(
    function: Callable[[Any], Any],
    gives_indices: bool,
    counter: DType,
    tiling: Tiling,
    relay: Relay,
) -> cb.Kernel:
    team, items, add = tiling.team, tiling.items, operator.add

    @relay.kernel
    def compact(links: Any, parts: Any, x: Any, count: Any, outputs: Any, inner: Any) -> None:
        place, tiles = relay.place(links, parts, 1), cb.cdiv(len(x), tiling.tile)
        # Neighbouring units take neighbouring elements, so what a plane keeps is one dense store.
        mine = Strips(items, 1, cb.PLANE_DIM, cb.UNIT_POS)

        def read(tile: Any) -> tuple[Any, Any]:
            start = tile * tiling.tile
            keeps: Any = cb.u32(0)
            is_whole = len(x) - start >= tiling.tile
            values = [value for (value,) in mine.load(x, start, is_whole)]
            for k, value in enumerate(values):
                keeps = cb.select(bool(function(value)), keeps | 1 << k, keeps)
            if not is_whole:
                present = cb.clamp(cb.cdiv(len(x) - start - mine.first_run, cb.PLANE_DIM), 0, items)
                keeps &= (cb.u32(1) << present) - 1
            kept = counter(cb.plane_sum(cb.i32(cb.count_ones(keeps))))
            planes, total = scan_across_planes(add, kept, team)
            return total, (after(add, planes, counter(0)), keeps, [] if gives_indices else values)

        def write(tile: Any, before: Prefix, held: Any) -> None:
            first, keeps, values = held
            first = after(add, before, first)
            indices = [i for (i,) in mine.indices(tile * tiling.tile)]
            for k, item in enumerate(indices if gives_indices else values):
                is_kept = keeps >> k & 1 == 1
                lower, total = _count_in_plane(is_kept)
                slot, first = first + counter(lower), first + counter(total)
                if is_kept:
                    _write(outputs, slot, counter(item) if gives_indices else item, inner)
            if tile == tiles - 1 and cb.UNIT_POS == cb.CUBE_DIM - 1:
                count[()] = first

        links = None if links is None else links[0]
        blank = counter(0), (counter(0), cb.u32(0), [] if gives_indices else [x.dtype(0)] * items)
        total = relay.run(add, links, place, tiles, read, write, blank)
        if relay.role is Role.TOTALS and cb.UNIT_POS == 0:
            links[place.part] = total

    return compact
