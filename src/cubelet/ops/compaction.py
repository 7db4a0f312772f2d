"""`filter` and `nonzero`: keeping some elements, in order."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import cubelet as cb
from cubelet.ir.types import I32, I64, DType
from cubelet.ops import look_back
from cubelet.ops.cube_scans import Prefix, Team, after, joined, scan_across_planes
from cubelet.ops.lines import Strips, bits_type, reshaper, scratch
from cubelet.ops.plans import Plan, execute, stable, widest
from cubelet.ops.relays import Relay, Role
from cubelet.ops.scans import Tiling, relayed_launch, tiling_for
from cubelet.runtime.device import Device
from cubelet.runtime.tensor import Form, Tensor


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
    tiling = _tiling(device, size, counter if gives_indices else x.dtype)
    kernel = functools.partial(_kernel, function, gives_indices, counter, tiling)
    launch = relayed_launch(kernel, operator.add, counter, tiling, device, (1, size))
    flat, new_count = reshaper(x, (size,)), scratch(device, counter, ())
    inner = x.shape[1:] if gives_indices else ()

    def run(x: Tensor, *outputs: Tensor) -> int:
        launch(flat(x), count := new_count(), outputs, inner)
        return int(count.item())

    return Plan(results, run)


def _tiling(device: Device, size: int, staged: DType) -> Tiling:
    """One team, whose tile fits in shared memory with room to spare."""
    usual = tiling_for(device, 1, size, 1, staged)
    room = device.limits.max_shared_bytes * 3 // 4 // max(staged.itemsize, 4)
    items = min(usual.items, 1 << (room // usual.units).bit_length() - 1)
    return Tiling(1, Team(usual.units), items)


@cb.func
def _write(outputs: tuple[Any, ...], place: Any, item: Any, inner: tuple[Any, ...]) -> None:
    """Stores an element, or the coordinates of a flat index."""
    for output, length in zip(outputs[:0:-1], inner[::-1], strict=True):
        item, coordinate = divmod(item, length)
        output[place] = output.dtype(coordinate)
    outputs[0][place] = outputs[0].dtype(item)


@functools.lru_cache(maxsize=1024)
def _kernel(
    function: Callable[[Any], Any],
    gives_indices: bool,
    counter: DType,
    tiling: Tiling,
    relay: Relay,
) -> cb.Kernel:
    team, tile, role, add = tiling.team, tiling.tile, relay.role, operator.add

    @cb.kernel
    def compact(links: Any, span: Any, x: Any, count: Any, outputs: Any, inner: Any) -> None:
        parts = 1 if role is Role.ALONE else cb.cdiv(len(x), tile if span is None else span)
        part = relay.cube(links)
        mine = Strips(tiling.items, min(x.vector_width, tiling.items), cb.PLANE_DIM, cb.UNIT_POS)
        # Each plane packs what it keeps here, so that its stores are dense.
        shape = (cb.CUBE_DIM // cb.PLANE_DIM, cb.PLANE_DIM * tiling.items)
        packed = cb.shared(shape, counter if gives_indices else x.dtype)[cb.PLANE_POS]
        carry = relay.carry(links[0] if role is Role.CARRIED else None, part, counter)
        for start in relay.tile_starts(part, span, len(x), tile):
            strips, kept = mine.load(x, start, len(x) - start >= tile), cb.i32(0)
            for indices, strip in zip(mine.indices(start), strips, strict=True):
                keeps = [
                    bool(function(v)) & (i < len(x)) for i, v in zip(indices, strip, strict=True)
                ]
                own = sum(cb.i32(keep) for keep in keeps)
                slot = kept + cb.plane_exclusive_sum(own)
                kept += cb.plane_sum(own)
                for keep, item in zip(keeps, indices if gives_indices else strip, strict=True):
                    if role is not Role.TOTALS and keep:
                        packed[slot & len(packed) - 1] = packed.dtype(item)
                    slot += cb.i32(keep)
            cb.sync_plane()
            planes, total = scan_across_planes(add, counter(kept), team)
            if role is Role.CHAINED:
                carry = look_back.look_back(add, total, links, (0, part, parts), team, relay.depth)
            if role is not Role.TOTALS:
                first = cb.index(after(add, joined(add, carry, planes), counter(0)))
                for k in range(cb.UNIT_POS_PLANE, min(kept, len(packed)), cb.PLANE_DIM):
                    _write(outputs, first + k, packed[k], inner)
                cb.sync_plane()
            carry = Prefix(True, after(add, carry, total))
        if cb.UNIT_POS == 0 and role is Role.TOTALS:
            links[0, part] = carry.value
        elif cb.UNIT_POS == 0 and part == parts - 1:
            count[()] = carry.value

    return compact
