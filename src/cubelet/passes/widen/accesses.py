"""Widens loads and stores: scalar at a uniform address, contiguous where lanes are consecutive,
and a gather or scatter only otherwise."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from cubelet.ir import lane_ops, ops
from cubelet.ir.builder import Builder, Values
from cubelet.ir.core import Memory, Op
from cubelet.ir.fold import constant_of
from cubelet.ir.types import BOOL, vector
from cubelet.passes.widen.lanes import is_full, takes_masks
from cubelet.passes.widen.state import WideningState

# Up to this stride, loading the gaps too and permuting is faster than a gather.
MOST_PERMUTED_STRIDE = 4


class Place(NamedTuple):
    """Where the lanes of an access lie. `offset` is lane zero's, unless `stride` is `None`."""

    memory: Memory
    offset: Op
    stride: int | None
    allowed: Op
    """A scalar: the access touches nothing unless it holds."""
    mask: Op


def place_of(w: WideningState, op: Op, element: int = 0) -> Place:
    """Where `op` points, or that many elements further."""
    if op in w.tiled:
        return Place(*w.tiled[op], 1, w.builder.true, w.mask)
    b, memory, stride = w.builder, op.attr, w.shapes.stride(op.args[0])
    offset = b.with_const(ops.ADD, w.value(op.args[0]), element)
    if memory.space == "local" and w.lanes > 1:
        if memory not in w.locals:
            w.locals[memory] = dataclasses.replace(memory, size=memory.size * w.lanes)
        memory, offset = w.locals[memory], b.with_const(ops.MUL, offset, w.lanes)
        if stride is None:
            offset = b.emit(ops.ADD, offset, w.numbers(offset.type.element))
        else:
            stride = stride * w.lanes + 1
    if stride is not None:
        rest, constant = _without_constant(b, offset)
        offset = b.with_const(ops.ADD, rest, constant)
    return Place(memory, offset, stride, *w.guard(op.args[1]))


def _without_constant(b: Builder, offset: Op, depth: int = 4) -> tuple[Op, int]:
    """Splits off a constant term, so that accesses near each other share the rest."""
    if offset.code is ops.CONST:
        return b.const(0, offset.type), offset.attr
    factor = constant_of(offset.args[1]) if offset.code is ops.MUL else None
    if depth and offset.code is ops.ADD:
        (x, first), (y, second) = (_without_constant(b, arg, depth - 1) for arg in offset.args)
        if first or second:
            return b.emit(ops.ADD, x, y), first + second
    elif depth and factor:
        rest, constant = _without_constant(b, offset.args[0], depth - 1)
        if constant:
            return b.with_const(ops.MUL, rest, factor), constant * factor
    return offset, 0


def offsets_of(w: WideningState, place: Place) -> Op:
    """One for each lane, or a scalar for all."""
    return w.progression(place.offset, place.stride) if place.stride else place.offset


def any_allowed(w: WideningState, place: Place) -> Op:
    if place.mask is w.mask:
        return place.allowed
    return w.both(place.allowed, w.any(place.mask))


def _is_whole_row(w: WideningState, place: Place) -> bool:
    """Whether it is one element of a local array, so that inactive lanes are in bounds too."""
    return place.memory.space == "local" and place.stride == 1 and place.mask is w.mask


def _where_guessed(
    w: WideningState, op: Op, place: Place, access: Callable[[Place], Values | None]
) -> Values:
    """Makes the access contiguous, if its offsets usually are, whenever they turn out to be."""
    b, is_local = w.builder, place.memory.space == "local"
    if (
        place.stride is not None
        or is_local
        or not is_full(place.mask)
        or w.guesses.stride(op.args[0]) != 1
    ):
        return access(place) or ()
    first = w.extract(place.offset, 0)
    is_contiguous = w.all(b.emit(ops.EQ, place.offset, w.progression(first, 1)))
    contiguous = place._replace(offset=first, stride=1)
    return b.if_(w.likely(is_contiguous), lambda: access(contiguous), lambda: access(place))


def load(w: WideningState, op: Op, element: int = 0) -> Op:
    b, place = w.builder, place_of(w, op, element)
    zeros = w.filled(0, place.memory.dtype.register)
    if place.stride != 0:
        access = partial(_where_guessed, w, op, place, lambda place: [load_lanes(w, place)])
        return b.if_(place.allowed, access, lambda: [zeros])[0]
    code = ops.LOAD if op.code is ops.LOAD_WIDE else op.code
    value = b.emit(code, place.offset, any_allowed(w, place), attr=place.memory)
    if w.shapes.of(op):
        return value
    return w.splat(value) if place.mask is w.mask else w.select(place.mask, w.splat(value), zeros)


def load_lanes(w: WideningState, place: Place) -> Op:
    b, (memory, offset, stride, _, mask) = w.builder, place
    if is_full(mask) or _is_whole_row(w, place):
        if stride and abs(stride) <= MOST_PERMUTED_STRIDE:
            return _load_strided(w, place, stride)
        return b.emit(ops.LOAD, offsets_of(w, place), w.full, attr=memory)
    is_native = takes_masks(w.kernel.target, memory.dtype)
    if stride == 1:

        def masked() -> Values:
            return [b.emit(lane_ops.LOAD_LANES, offset, mask, attr=memory)]

        if is_native and (mask is w.mask or "mask_registers" in w.kernel.target.features):
            return masked()[0]
        # A guard of the access's own seldom fails, and AVX2's masked loads stream at half the rate.
        return b.if_(w.likely(w.all(mask)), lambda: [_load_strided(w, place, 1)], masked)[0]
    if memory.dtype.bits >= 32 and is_native:
        return b.emit(ops.LOAD, offsets_of(w, place), mask, attr=memory)

    def load_one(offset: Op) -> Op:
        return b.emit(ops.LOAD, offset, b.true, attr=memory)

    loaded = w.each(mask, [offsets_of(w, place)], load_one, memory.dtype.register)
    assert loaded
    return loaded


def _load_consecutive(w: WideningState, place: Place, start: int, count: int) -> Op:
    b = w.builder
    offset, guard = b.with_const(ops.ADD, place.offset, start), b.const(True, vector(BOOL, count))
    return b.emit(lane_ops.LOAD_LANES, offset, guard, attr=place.memory)


def _load_strided(w: WideningState, place: Place, stride: int) -> Op:
    """Reads nothing before the lowest lane or after the highest, in two loads that may overlap."""
    if stride == 1:
        return _load_consecutive(w, place, 0, w.lanes)
    wanted = [lane * stride for lane in range(w.lanes)]
    count = w.lanes if abs(stride) <= 2 else 2 * w.lanes
    low, high = min(wanted), max(wanted) + 1 - count
    parts = [_load_consecutive(w, place, start, count) for start in dict.fromkeys((low, high))]
    places = (k - low if k < low + count else k - high + count for k in wanted)
    return w.permute(parts[0], parts[-1], places)


def store(w: WideningState, op: Op, element: int = 0) -> None:
    b, place, value = w.builder, place_of(w, op, element), op.args[2 + element]

    def store_all() -> None:
        if op in w.streams and is_full(place.mask):
            operands = (place.offset, place.mask, w.vector(value), w.streams[op])
            b.emit(lane_ops.STREAM_LANES, *operands, attr=place.memory)
        else:
            _where_guessed(w, op, place, lambda place: store_lanes(w, place, w.vector(value)))

    if place.stride != 0:
        b.if_(place.allowed, store_all)
        return
    code = ops.STORE if op.code is ops.STORE_WIDE else op.code

    def store_one() -> None:
        chosen = w.in_lane(value, w.first(place.mask))
        b.emit(code, place.offset, b.true, chosen, attr=place.memory)

    b.if_(any_allowed(w, place), store_one)


def store_lanes(w: WideningState, place: Place, value: Op) -> None:
    b, (memory, offset, stride, _, mask) = w.builder, place
    if not is_full(mask) and _is_whole_row(w, place):
        value, mask = w.select(mask, value, _load_strided(w, place, 1)), w.full
    if stride == -1 and is_full(mask):
        offset, stride = b.with_const(ops.ADD, offset, 1 - w.lanes), 1
        value = w.permute(value, value, reversed(range(w.lanes)))

    def store_consecutive(mask: Op) -> None:
        b.emit(lane_ops.STORE_LANES, offset, mask, value, attr=memory)

    def store_one(offset: Op, value: Op) -> None:
        b.emit(ops.STORE, offset, b.true, value, attr=memory)

    if stride == 1 and (is_full(mask) or takes_masks(w.kernel.target, memory.dtype)):
        store_consecutive(mask)
    elif stride == 1:
        b.if_(w.all(mask), lambda: store_consecutive(w.full), lambda: store_consecutive(mask))
    elif memory.dtype.bits >= 32 and "scatter" in w.kernel.target.features:
        b.emit(ops.STORE, offsets_of(w, place), mask, value, attr=memory)
    else:
        w.each(mask, [offsets_of(w, place), value], store_one)


def _dense_place(w: WideningState, op: Op, count: int) -> Place | None:
    """The place of a wide access, if all lanes' elements together are consecutive."""
    place = place_of(w, op)
    is_dense = place.stride == count and is_full(place.mask) and op.attr.space != "local"
    return place if is_dense else None


def load_wide(w: WideningState, op: Op) -> Values:
    count = len(op.results)
    place = _dense_place(w, op, count)
    if place is None:
        return [load(w, op, element) for element in range(count)]

    def split() -> Values:
        whole = _load_consecutive(w, place, 0, w.lanes * count)
        return [w.permute(whole, whole, range(k, w.lanes * count, count)) for k in range(count)]

    zeros = w.filled(0, place.memory.dtype.register)
    return w.builder.if_(place.allowed, split, lambda: [zeros] * count)


def store_wide(w: WideningState, op: Op) -> None:
    b, count = w.builder, len(op.args) - 2
    place = _dense_place(w, op, count)
    if place is None:
        for element in range(count):
            store(w, op, element)
        return

    def interleave() -> None:
        parts = [w.vector(value) for value in op.args[2:]]
        while half := len(parts) // 2:
            lanes = parts[0].type.lanes
            places = [k // 2 + k % 2 * lanes for k in range(2 * lanes)]
            parts = [w.permute(parts[k], parts[k + half], places) for k in range(half)]
        guard = b.const(True, vector(BOOL, w.lanes * count))
        b.emit(lane_ops.STORE_LANES, place.offset, guard, parts[0], attr=place.memory)

    b.if_(place.allowed, interleave)
