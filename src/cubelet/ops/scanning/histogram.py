"""`bincount`. The result's length depends on the data, so it counts on a guess, and finds the
extremes in the same pass. Only a wrong guess costs a second."""

from __future__ import annotations

import functools
import operator
from typing import Any

import cubelet as cb
from cubelet.ir.types import F64, I32, I64, U32, U64, DType
from cubelet.ops.cube_reduce import cube_reduce
from cubelet.ops.plans import Plan, execute, widest
from cubelet.ops.scanning.counts import read_count
from cubelet.ops.scanning.lines import Strips
from cubelet.ops.teams import cube_dim, is_cpu, wanted_cubes
from cubelet.runtime.tensor import Form, Tensor, allocator, form_of

_SHARED_BYTES, _HOST_SHARED_BYTES = 16_000, 1 << 15
_ITEMS, _HOST_ITEMS = 16, 2
_SHORTEST_HOST_SPAN = 1 << 16
_NEGATIVE, _TOO_GREAT = U32.max, I32.max + 1


class _TooFewBins(Exception):
    def __init__(self, needed: int) -> None:
        self.needed = needed


def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Any:
    """How often each of 0 to `max(x)` occurs in `x`, or the sum of the `weights` where it does."""
    minlength = operator.index(minlength)
    if minlength < 0:
        raise ValueError("minlength must not be negative")
    try:
        return execute(_plan, (x, weights), (minlength,))
    except _TooFewBins as error:
        needed = error.needed
    return execute(_plan, (x, weights), (needed,))


def _plan(x: Any, weights: Any, least: int) -> Plan:
    if not isinstance(x, Form):
        raise TypeError(f"bincount needs an array, not {x.__name__}")
    device, is_weighted = x.device, isinstance(weights, Form)
    if x.dtype.is_float:
        raise TypeError(f"bincount counts integers, not {x.dtype}")
    if len(x.shape) != 1:
        raise ValueError(f"bincount needs an array of one axis, not of shape {x.shape}")
    if not is_weighted and weights is not type(None):
        raise TypeError(f"weights must be an array, not {weights.__name__}")
    if is_weighted and weights.shape != x.shape:
        raise ValueError(f"weights has shape {weights.shape}, but x has {x.shape}")
    dtype = widest(F64 if is_weighted else I64, device)
    total = dtype if is_weighted else U32 if x.shape[0] <= U32.max else U64
    private = (_HOST_SHARED_BYTES if is_cpu(device) else _SHARED_BYTES) // total.itemsize
    if total is F64 and not _has_shared_atomics_of_64_bits(device.target):
        private = 0
    bins = max(least, private, 1)

    cubes, units, items = _shape_launch(device, x.shape[0])
    count, clear = _kernel(private, items)[cubes, units], _clear.over(bins)
    new_extent = allocator(device, U32, ())
    # Counts of 32 bits go straight to the low halves of the result.
    halves = form_of(device, total, (bins,), (dtype.itemsize // total.itemsize,), True)

    def run(x: Tensor, weights: Tensor | None, out: Tensor) -> int:
        clear(out, extent := new_extent())
        count(x, weights, Tensor(halves, out.address, out.buffer, out.owner), extent)
        needed = read_count(extent)
        if needed == _NEGATIVE:
            raise ValueError("bincount needs values that are not negative")
        if needed == _TOO_GREAT:
            raise MemoryError(f"bincount takes values under {I32.max:,}")
        if needed > bins:
            raise _TooFewBins(needed)
        return max(needed, least)

    return Plan([((bins,), dtype)], run)


def _shape_launch(device: cb.Device, length: int) -> tuple[int, int, int]:
    """The cubes, their units, and the elements that a unit loads at once."""
    usual, wanted = cube_dim(device), wanted_cubes(device)
    if is_cpu(device):
        return min(cb.cdiv(length, _SHORTEST_HOST_SPAN), wanted), usual, _HOST_ITEMS
    # Cubes are large and few, as all add their counts to the same bins at the end.
    units = cube_dim(device, largest=True)
    return min(cb.cdiv(length, units * _ITEMS), wanted * usual // units), units, _ITEMS


def _has_shared_atomics_of_64_bits(target: Any) -> bool:
    return target.language not in ("spirv", "wgsl") or "shared_atomic_64" in target.features


@cb.kernel
def _clear(out: Any, extent: Any) -> None:
    out[cb.ABSOLUTE_POS] = 0
    if cb.ABSOLUTE_POS == 0:
        extent[()] = 0


@cb.func
def _extent(greatest: Any, dtype: DType) -> Any:
    """The bins that a value needs, given its bits as an unsigned number."""
    if dtype.kind == "i" and greatest > dtype.max:
        return cb.u32(_NEGATIVE)
    return cb.u32(min(greatest, I32.max)) + 1


@functools.cache
def _kernel(private: int, items: int) -> cb.Kernel:
    @cb.kernel(orders_tensors=False)
    def bincount(x: Any, weights: Any, totals: Any, extent: Any) -> None:
        unsigned, tile = cb.u64 if x.dtype.bits == 64 else cb.u32, cb.CUBE_DIM * items
        own = cb.shared(private, totals.dtype)
        for k in range(cb.UNIT_POS, private, cb.CUBE_DIM):
            own[k] = 0
        cb.sync_cube()
        mine = Strips(items, min(x.vector_width, items), cb.PLANE_DIM, cb.UNIT_POS)
        greatest = [unsigned(0)]

        def count(i: Any, element: Any) -> None:
            value, amount = unsigned(element), totals.dtype(1 if weights is None else weights[i])
            greatest[0] = max(greatest[0], value)
            if value < private:
                cb.atomic_add(own, value, amount)
            elif value < len(totals):
                cb.atomic_add(totals, value, amount)

        tiles = cb.cdiv(len(x), tile)
        share = cb.cdiv(tiles, cb.CUBE_COUNT)
        for step in range(cb.CUBE_POS * share, min(cb.CUBE_POS * share + share, tiles)):
            mine.visit(x, step * tile, tile, count)
        needed = cube_reduce(cb.maximum, _extent(greatest[0], x.dtype))
        if cb.UNIT_POS == 0:
            cb.atomic_max(extent, (), needed)
        cb.sync_cube()
        for k in range(cb.UNIT_POS, private, cb.CUBE_DIM):
            if own[k] != 0:
                cb.atomic_add(totals, k, own[k])

    return bincount
