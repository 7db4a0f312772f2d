"""`filter` and `nonzero`: keeping some elements, in order."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import cubelet as cb
from cubelet.ir.types import I32, I64, DType
from cubelet.ops.cube_scans import Prefix, Team, after, joined, scan_across_planes
from cubelet.ops.plans import Plan, execute, stable, widest
from cubelet.ops.scanning import look_back
from cubelet.ops.scanning.lines import Strips, bits_type, read_count, reshaper
from cubelet.ops.scanning.relays import Relay, Role
from cubelet.ops.scanning.scans import Tiling, holds_spans, relayed_launch, tiling_for
from cubelet.runtime.device import Device
from cubelet.runtime.tensor import Form, Tensor, allocator

_BATCH, _SCARCE_ITEMS = 4, 8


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
    kept = counter if gives_indices else x.dtype
    tiling = _tiling(device, size, kept)
    kernel = functools.partial(_kernel, function, gives_indices, counter, tiling)
    launch = relayed_launch(
        kernel, operator.add, counter, kept, tiling, device, (1, size), holds_spans(device)
    )
    flat, new_count = reshaper(x, (size,)), allocator(device, counter, ())
    inner = x.shape[1:] if gives_indices else ()

    def run(x: Tensor, *outputs: Tensor) -> int:
        launch(flat(x), count := new_count(), outputs, inner)
        return read_count(count)

    return Plan(results, run)


def _tiling(device: Device, size: int, staged: DType) -> Tiling:
    usual = tiling_for(device, 1, size, 1, staged)
    # Where shared memory is scarce, large tiles leave room for few cubes.
    items = usual.items if holds_spans(device) else min(usual.items, _SCARCE_ITEMS)
    return Tiling(1, Team(usual.units), items)


@cb.func
def _write(outputs: tuple[Any, ...], place: Any, item: Any, inner: tuple[Any, ...]) -> None:
    """Stores an element, or the coordinates of a flat index."""
    for output, length in zip(outputs[:0:-1], inner[::-1], strict=True):
        item, coordinate = divmod(item, length)
        output[place] = output.dtype(coordinate)
    outputs[0][place] = outputs[0].dtype(item)


@cb.func
def _count_in_plane(keeps: list[Any]) -> tuple[Any, Any]:
    """How many of these hold in the plane's lower units, and in all of them."""
    if len(keeps) == 1 and cb.PLANE_DIM <= 32 and cb.target().language != "llvm":
        votes = cb.plane_ballot(keeps[0])[0]
        lower = votes & (cb.u32(1) << cb.UNIT_POS_PLANE) - 1
        return cb.i32(cb.count_ones(lower)), cb.i32(cb.count_ones(votes))
    own = sum(cb.i32(keep) for keep in keeps)
    return cb.plane_exclusive_sum(own), cb.plane_sum(own)


@cb.func
def _unpack(packed: Any, kept: Any, first: Any, outputs: Any, inner: Any) -> None:
    """Copies a plane's items out. Each unit reads several before it writes the first."""
    batch = min(_BATCH, len(packed) // cb.PLANE_DIM)
    for done in range(0, cb.clamp(kept, 0, len(packed)), batch * cb.PLANE_DIM):
        slots = [done + k * cb.PLANE_DIM + cb.UNIT_POS_PLANE for k in range(batch)]
        items = [packed[k & len(packed) - 1] if k < kept else packed.dtype(0) for k in slots]
        for slot, item in zip(slots, items, strict=True):
            place = cb.select(slot < kept, first + first.dtype(slot), -1)
            if 0 <= place < len(outputs[0]):
                _write(outputs, place, item, inner)


@functools.lru_cache(maxsize=1024)
def _kernel(
    function: Callable[[Any], Any],
    gives_indices: bool,
    counter: DType,
    tiling: Tiling,
    relay: Relay,
) -> cb.Kernel:
    team, role, add = tiling.team, relay.role, operator.add
    # A chained cube packs its whole span before it looks back.
    tile = relay.span or tiling.tile

    @cb.kernel
    def compact(links: Any, span: Any, x: Any, count: Any, outputs: Any, inner: Any) -> None:
        parts, part = relay.parts(span, len(x)), relay.cube(links)
        planes, step = cb.CUBE_DIM // cb.PLANE_DIM, cb.PLANE_DIM * tiling.items
        run, share = min(x.vector_width, tiling.items), tile // planes
        mine = Strips(tiling.items, run, cb.PLANE_DIM, cb.UNIT_POS_PLANE)
        # Each plane packs what it keeps of its share here, so that its stores are dense.
        packed = cb.shared((planes, share), counter if gives_indices else x.dtype)[cb.PLANE_POS]

        def pack(start: Any, kept: Any) -> Any:
            strips = mine.load(x, start, len(x) - start >= step)
            for indices, strip in zip(mine.indices(start), strips, strict=True):
                pairs = list(zip(indices, strip, strict=True))
                keeps = [bool(function(value)) & (i < len(x)) for i, value in pairs]
                lower, total = _count_in_plane(keeps)
                slot, kept = kept + lower, kept + total
                for keep, (i, value) in zip(keeps, pairs, strict=True):
                    if role is not Role.TOTALS and keep:
                        packed[slot & share - 1] = packed.dtype(i if gives_indices else value)
                    slot += cb.i32(keep)
            cb.sync_plane()  # Other units of the plane copy these items out.
            return kept

        carry = relay.carry(links[0] if role is Role.CARRIED else None, part, counter)
        first, end = relay.bounds(part, span, len(x))
        for start in (first,) if role is Role.CHAINED else range(first, end, tile):
            kept = cb.i32(0)
            for done in range(0, share, step):
                kept = pack(start + cb.PLANE_POS * share + done, kept)
            lower, total = scan_across_planes(add, counter(kept), team)
            if role is Role.CHAINED:
                carry = look_back.look_back(add, total, links, (0, part, parts), team, relay.depth)
            if role is not Role.TOTALS:
                _unpack(
                    packed, kept, after(add, joined(add, carry, lower), counter(0)), outputs, inner
                )
            carry = Prefix(True, after(add, carry, total))
            if end - start > tile:
                cb.sync_plane()  # The next tile is packed in the same place.
        if cb.UNIT_POS == 0 and role is Role.TOTALS:
            links[0, part] = carry.value
        elif cb.UNIT_POS == 0 and part == parts - 1:
            count[()] = carry.value

    return compact
