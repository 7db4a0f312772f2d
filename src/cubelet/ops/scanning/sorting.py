"""`sort` and `argsort`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import cubelet as cb
from cubelet.ir.types import I32, I64, DType
from cubelet.ops.layouts import as_axis
from cubelet.ops.plans import Plan, dense_form, execute, widest
from cubelet.ops.scanning import sort_kernels as kernels
from cubelet.ops.scanning.lines import (
    axis_last,
    bits_type,
    copier,
    kernel_with,
    reshaper,
    split_at,
)
from cubelet.ops.scanning.scans import table_scan_launch
from cubelet.ops.scanning.sort_keys import DIGIT_BITS, DIGITS, Order
from cubelet.ops.teams import is_cpu, power_of_two, wanted_cubes
from cubelet.runtime.device import Device
from cubelet.runtime.strides import Shape, dense_strides
from cubelet.runtime.tensor import Form, Tensor, allocator, form_of

Sorter = Callable[[Tensor, Tensor | None, Tensor | None, Tensor | None], None]
"""Takes rows of bits, labels, values and indices: see `sort_kernels`."""

_LONGEST_COUNTED, _LONGEST_HOST_COUNTED = 64, 128
_MOST_PLANES = 8
_TILE_BYTES, _SCARCE_TILE_BYTES, _HOST_TILE = 32 << 10, 8 << 10, 1 << 16
_LONGEST_IN_CUBE = 8192
# Up to here, it costs each cube less to sum the counts itself than a launch does.
_MOST_TILES_UNSUMMED = 64
_BATCH, _HOST_BATCH = 8, 2


def sort(x: Any, axis: int | None = -1, descending: bool = False, out: Any = None) -> Any:
    """A stably sorted copy, along `axis` or flattened. NaN counts as the greatest value."""
    return execute(_plan, (x,), (as_axis(axis), bool(descending), False), out)


def argsort(x: Any, axis: int | None = -1, descending: bool = False, out: Any = None) -> Any:
    """The indices that `sort` takes its elements from. Those of equal elements rise."""
    return execute(_plan, (x,), (as_axis(axis), bool(descending), True), out)


def _plan(x: Form, axis: int | None, descending: bool, gives_indices: bool) -> Plan:
    outer, length, inner = split_at(x.shape, axis)
    dtype = widest(I64, x.device) if gives_indices else x.dtype
    results = [((*outer, length, *inner), dtype)]
    if 0 in x.shape:
        return Plan(results, lambda x, out: None)
    shape = (math.prod(outer + inner), length)
    sorter = sorter_for(x.device, Order(x.dtype, descending), shape, gives_indices)

    def run(rows: Tensor, out: Tensor) -> None:
        sorter(rows, None, *((None, out) if gives_indices else (out, None)))

    return plan_on_rows(x, axis, length, [dtype], [not gives_indices], run)


def plan_on_rows(
    x: Form,
    axis: int | None,
    length: int,
    dtypes: list[DType],
    as_bits: list[bool],
    run: Callable[..., None],
) -> Plan:
    """The plan of `run(rows, *results)`, which sees the lines along `axis` as the rows of the bits
    of `x`, and fills dense rows of `length`."""
    device, (outer, old_length, inner) = x.device, split_at(x.shape, axis)
    before, behind = math.prod(outer), math.prod(inner)
    rows = reshaper(axis_last(x, axis), (before * behind, old_length), bits_type(x.dtype))
    shape, results = (before * behind, length), [((*outer, length, *inner), d) for d in dtypes]
    seen = [bits_type(d) if bits else d for d, bits in zip(dtypes, as_bits, strict=True)]
    if behind == 1:
        views = [reshaper(dense_form(device, dtype, shape), shape) for dtype in seen]
        return Plan(
            results,
            lambda x, *outs: run(rows(x), *[view(t) for view, t in zip(views, outs, strict=True)]),
        )
    strides = dense_strides((before, behind, length))
    turned = (before, length, behind), (strides[0], strides[2], strides[1])
    copiers = [copier(form_of(device, dtype, *turned, True)) for dtype in seen]
    makers = [allocator(device, dtype, shape) for dtype in seen]

    def run_and_turn(x: Tensor, *outs: Tensor) -> None:
        made = [new() for new in makers]
        run(rows(x), *made)
        for copy, source, target in zip(copiers, made, outs, strict=True):
            copy(source, target)

    return Plan(results, run_and_turn)


def sorter_for(device: Device, order: Order, shape: Shape, has_indices: bool) -> Sorter:
    rows, length = shape
    if length <= (_LONGEST_HOST_COUNTED if is_cpu(device) else _LONGEST_COUNTED):
        return kernel_with(kernels.sort_by_counting, order).over(shape)
    plane = device.limits.plane_dim
    units = min(DIGITS, _MOST_PLANES * plane, device.limits.max_cube_dim)
    room = device.limits.max_shared_bytes - 4 * DIGITS * (units // plane + 5)
    capacity = power_of_two(length)
    source_bytes = 8 if device.target.language == "wgsl" else 4
    fits = capacity * (order.key_type.itemsize + source_bytes) <= room
    if fits and capacity <= _LONGEST_IN_CUBE and not is_cpu(device):
        # With rows to spare, smaller cubes spend less on their counters.
        each = 16 if 2 * rows >= wanted_cubes(device) else 4
        in_cube = kernel_with(kernels.sort_in_cube, order, max(capacity, 2 * plane), 2)
        return in_cube[rows, min(max(capacity // each, plane), units)]
    return _sorter_in_passes(device, order, shape, has_indices, units, room)


def _sorter_in_passes(
    device: Device,
    order: Order,
    shape: Shape,
    has_indices: bool,
    units: int,
    room: int,
) -> Sorter:
    """Each pass counts the digits of each tile, sums the counts, and scatters the tiles."""
    (rows, length), bits = shape, bits_type(order.dtype)
    counter = I32 if length <= I32.max else I64
    if is_cpu(device):
        tile = capacity = _HOST_TILE
        units, batch = device.limits.plane_dim, _HOST_BATCH
    else:
        item_bytes = max(bits.itemsize, 4) + counter.itemsize * has_indices
        # Where shared memory is scarce, a large tile leaves room for one cube in a multiprocessor.
        is_scarce = device.limits.max_shared_bytes < 3 * _TILE_BYTES
        most = _SCARCE_TILE_BYTES if is_scarce else _TILE_BYTES * (1 + has_indices)
        tile = capacity = 1 << (min(most, room) // item_bytes).bit_length() - 1
        batch = min(_BATCH, tile // units)
        while tile > units * batch and 2 * rows * length < tile * wanted_cubes(device):
            tile //= 2
    tiles, passes = cb.cdiv(length, tile), order.dtype.bits // DIGIT_BITS
    count = kernel_with(kernels.count_digits, order, batch)[rows * tiles, units]
    counts_shape = (rows, tiles, DIGITS)
    is_summed = tiles > (1 if is_cpu(device) else _MOST_TILES_UNSUMMED)
    if is_cpu(device):
        scatter = kernel_with(kernels.scatter_serially, order, capacity)[rows * tiles, 1]
    else:
        kernel = kernel_with(kernels.scatter_tile, order, capacity, batch, is_summed)
        scatter = kernel[rows * tiles, units]
    add_up = table_scan_launch(device, counts_shape, counter)
    new_counts = allocator(device, counter, counts_shape)
    new_values = allocator(device, bits, shape)
    new_indices = allocator(device, widest(I64, device), shape) if has_indices else lambda: None

    def run(
        x: Tensor, labels: Tensor | None, values: Tensor | None, indices: Tensor | None
    ) -> None:
        # The passes alternate between two targets, and the last fills the results.
        last = new_values() if values is None else values
        targets = [(last, indices), (new_values(), new_indices())]
        counts = new_counts()
        sums = new_counts() if is_summed else counts
        for turn in range(passes):
            target, shift = targets[(passes - 1 - turn) % 2], turn * DIGIT_BITS
            count(x, counts, shift, tile)
            if is_summed:
                add_up(counts, sums)
            is_labelled = labels is not None
            # Unread labels stand in for absent ones, so that one kernel serves every pass.
            source = labels if is_labelled else targets[(passes - turn) % 2][1]
            scatter(x, source, *target, sums, is_labelled, shift, tile)
            x, labels = target

    return run
