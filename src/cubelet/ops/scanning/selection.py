"""`topk`.

The first `k` elements of a row lie in the `k` groups of neighbours whose own first elements come
first. So one pass finds each group's first, and little is left to select from, whatever the data.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import cubelet as cb
from cubelet.ir.types import I32, I64, DType
from cubelet.ops.cube_scans import cube_scan
from cubelet.ops.plans import Plan, execute, widest
from cubelet.ops.scanning.lines import bits_type, kernel_with, split_at
from cubelet.ops.scanning.sort_kernels import (
    digit_starts,
    move,
    own_digits,
    rank_by_counting,
)
from cubelet.ops.scanning.sort_keys import DIGIT_BITS, DIGITS, Order, digit_of
from cubelet.ops.scanning.sorting import plan_on_rows, sorter_for
from cubelet.ops.teams import cube_dim, is_cpu, power_of_two, wanted_cubes
from cubelet.runtime.device import Device
from cubelet.runtime.strides import Shape
from cubelet.runtime.tensor import Form, Tensor, allocator

_SMALLEST_GROUP = 64
_LONGEST_SORTED = 32
_LONGEST_UNGROUPED = 8192
# Past this many candidates, a cube that has the device to itself is slower than a whole sort.
_MOST_CANDIDATES = 1 << 17
_MOST_SORTED_AT_ONCE = 128
_RUN, _LOADS, _UNIT_ITEMS = 8, 4, 16


def topk(x: Any, k: int, axis: int = -1, largest: bool = True) -> tuple[Any, Any]:
    """The `k` greatest elements along `axis`, or the least, and their indices: the first `k` of a
    stable sort. NaN counts as the greatest value."""
    options = (operator.index(k), operator.index(axis), bool(largest))
    values, indices = execute(_plan, (x,), options)
    return values, indices


def _plan(x: Form, k: int, axis: int, largest: bool) -> Plan:
    device, (outer, length, inner) = x.device, split_at(x.shape, axis)
    if not 0 <= k <= length:
        raise ValueError(f"k must be from 0 to {length}, the length of the axis, not {k}")
    dtypes, rows = [x.dtype, widest(I64, device)], math.prod(outer + inner)
    if rows * k == 0:
        return Plan([((*outer, k, *inner), dtype) for dtype in dtypes], lambda *tensors: None)
    order = Order(x.dtype, largest)
    group = max(power_of_two(math.isqrt(length // k)), _SMALLEST_GROUP)
    if length <= _LONGEST_UNGROUPED or 2 * k * group > length:
        group = 1
    candidates = length if group == 1 else k * group
    is_crowded = candidates > _MOST_CANDIDATES * rows and 8 * rows < wanted_cubes(device)
    if length <= _LONGEST_SORTED or candidates > I32.max or (is_crowded and not is_cpu(device)):
        run = _by_sorting(device, order, (rows, length), k, dtypes[1])
    else:
        run = _by_selecting(device, order, (rows, length), k, dtypes[1], group)
    return plan_on_rows(x, axis, k, dtypes, [True, False], run)


def _by_sorting(
    device: Device, order: Order, shape: Shape, k: int, index: DType
) -> Callable[..., None]:
    sort, cut = sorter_for(device, order, shape, has_indices=True), _cut.over((shape[0], k))
    new_values, new_indices = (allocator(device, d, shape) for d in (bits_type(order.dtype), index))

    def run(x: Tensor, values: Tensor, indices: Tensor) -> None:
        sort(x, None, all_values := new_values(), all_indices := new_indices())
        cut(all_values, all_indices, values, indices)

    return run


@cb.kernel
def _cut(all_values: Any, all_indices: Any, values: Any, indices: Any) -> None:
    position = cb.position()
    values[position], indices[position] = all_values[position], all_indices[position]


def _by_selecting(
    device: Device, order: Order, shape: Shape, k: int, index: DType, group: int
) -> Callable[..., None]:
    (rows, length), bits, plane = shape, bits_type(order.dtype), device.limits.plane_dim
    most_units = min(cube_dim(device), DIGITS)
    units = min(max(power_of_two(length // 8), plane), most_units)
    run_length, sorts = 1 if is_cpu(device) else _RUN, k <= _MOST_SORTED_AT_ONCE
    select = kernel_with(_select, order, group, run_length, sorts)[rows, units]
    select_groups = kernel_with(_select, Order(bits), 1, run_length, False)[rows, units]
    groups = cb.cdiv(length, group)
    lanes = plane if is_cpu(device) else min(group // _UNIT_ITEMS, plane)
    grid = rows * cb.cdiv(groups * lanes, most_units), most_units
    find_firsts = kernel_with(_find_firsts, order, group, lanes)[grid]
    new_firsts = allocator(device, bits, (rows, groups if group > 1 else 0))
    new_values, new_indices = (allocator(device, dtype, (rows, k)) for dtype in (bits, index))
    sort = sorter_for(device, order, (rows, k), has_indices=True)

    def run(x: Tensor, values: Tensor, indices: Tensor) -> None:
        chosen = None
        if group > 1:
            find_firsts(x, firsts := new_firsts())
            select_groups(firsts, None, None, chosen := new_indices())
        if sorts:
            select(x, chosen, values, indices)
        else:
            unsorted = new_values(), new_indices()
            select(x, chosen, *unsorted)
            sort(*unsorted, values, indices)

    return run


@cb.func
def _find_firsts(x: Any, firsts: Any, order: Order, group: int, lanes: int) -> None:
    """The least key of each group, which `lanes` units share."""
    row, part = divmod(cb.CUBE_POS, cb.cdiv(firsts.shape[1] * lanes, cb.CUBE_DIM))
    number, lane = part * (cb.CUBE_DIM // lanes) + cb.UNIT_POS // lanes, cb.UNIT_POS % lanes
    line, least = x[row], order.key_type(order.last_key)
    width = min(line.vector_width, group // lanes)
    if number < len(line) // group:
        vectors, count = line.vectorized(width), group // width
        loads = min(count // lanes, _LOADS)
        for done in range(0, count, lanes * loads):
            first = number * count + done + lane
            for vector in [vectors[first + k * lanes] for k in range(loads)]:
                least = min(least, *[order.key(bits) for bits in vector])
    else:
        for i in range(number * group + lane, len(line), lanes):
            least = min(least, order.key(line[i]))
    if lanes == cb.PLANE_DIM:
        least = cb.plane_min(least)
    else:
        for step in cb.unroll(range(lanes.bit_length() - 1)):
            least = min(least, cb.plane_shuffle_xor(least, 1 << step))
    if lane == 0 and number < firsts.shape[1]:
        firsts[row, number] = firsts.dtype(least)


@cb.func
def _select(
    x: Any,
    groups: Any,
    values: Any,
    indices: Any,
    order: Order,
    group: int,
    run: int,
    sorts: bool,
) -> None:
    """Fills a row of `indices` and `values` with the elements that come first, in their old order
    unless it `sorts`. With `groups`, which rise, only the elements of those are candidates."""
    row, step = cb.CUBE_POS, cb.CUBE_DIM * run
    line, candidates = x[row], x.shape[1] if groups is None else groups.shape[1] * group

    def read_run(start: Any) -> Any:
        first = start + cb.UNIT_POS * run
        if groups is not None:
            number = groups.get((row, first // group), 0)
            number = cb.index(
                cb.clamp(number, 0, len(line) // group)
            )  # Bounds it for the compiler.
            first = cb.select(first < candidates, number * group + first % group, len(line))
        return [(first + k, line.get(first + k, 0)) for k in range(run)]

    # Finds the last key that is taken, digit by digit, and how many elements that have it are.
    counts, found = cb.shared(DIGITS, cb.i32), cb.shared(2, cb.i32)
    limit, known, wanted = order.key_type(0), order.key_type(0), cb.i32(indices.shape[1])
    for shift in range(order.dtype.bits - DIGIT_BITS, -1, -DIGIT_BITS):
        for digit in own_digits():
            counts[digit] = 0
        cb.sync_cube()
        for start in range(0, candidates, step):
            for i, bits in read_run(start):
                key = order.key(bits)
                if (i < len(line)) & (key & known == limit):
                    cb.atomic_add(counts, digit_of(key, shift), 1)
        cb.sync_cube()
        own = [counts[digit] for digit in own_digits()]
        for digit, lower, count in zip(own_digits(), digit_starts(own), own, strict=True):
            if lower < wanted <= lower + count:
                found[0], found[1] = cb.i32(digit), lower
        cb.sync_cube()
        limit |= order.key_type(found[0]) << shift
        known |= order.key_type(DIGITS - 1) << shift
        wanted -= found[1]

    taken = [cb.shared(_MOST_SORTED_AT_ONCE, dtype) for dtype in (order.key_type, cb.index)]
    below, equal = cb.i32(0), cb.i32(0)
    for start in range(0, candidates, step):
        items = read_run(start)
        keys = [(i < len(line), order.key(bits)) for i, bits in items]
        # One scan counts both kinds, each in a half of the word.
        marks = [
            cb.i32(ok & (key < limit)) + (cb.i32(ok & (key == limit)) << 16) for ok, key in keys
        ]
        _, lower, total = cube_scan(operator.add, sum(marks[1:], marks[0]), 0)
        for (i, bits), mark in zip(items, marks, strict=True):
            ties = equal + (lower >> 16)
            if mark == 1 or (mark > 1 and ties < wanted):
                place = below + (lower & 0xFFFF) + min(ties, wanted)
                if sorts:
                    taken[0][place], taken[1][place] = order.key(bits), i
                else:
                    move(x, None, values, indices, row, i, place)
            lower += mark
        below, equal = below + (total & 0xFFFF), equal + (total >> 16)
    if sorts:
        cb.sync_cube()
        keys = taken[0][: indices.shape[1]]
        for i in range(cb.UNIT_POS, len(keys), cb.CUBE_DIM):
            move(
                x,
                None,
                values,
                indices,
                row,
                taken[1][i],
                rank_by_counting(keys, i, Order(keys.dtype)),
            )
