"""Bulk copies of tiles, and the products of groups."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from cubelet.errors import LaunchError
from cubelet.ir import async_ops
from cubelet.ir.async_ops import (
    GROUP_DIM,
    GROUP_ROWS,
    PANEL_BYTES,
    PIECE_BYTES,
    SWIZZLED_ROWS,
    Operand,
    Product,
    TileCopy,
)
from cubelet.ir.core import Op, OpCode
from cubelet.runtime.check.accesses import touch
from cubelet.runtime.check.asynchrony import Use, arrive, at, fault_at, state_of
from cubelet.runtime.check.machine import Machine, interprets
from cubelet.runtime.check.ordering import Array
from cubelet.runtime.check.races import Access


class _Unfinished(np.ndarray):
    """The first of a product's sums, until it passes through a wait that ends the product."""

    uses: list[Use]


def _swizzled(rows: int, columns: int, pitch: int, itemsize: int) -> Array:
    """The offset of each element of a tile from its first."""
    row, byte = np.arange(rows)[:, None], np.arange(columns) * itemsize
    within = byte % PANEL_BYTES ^ row % SWIZZLED_ROWS * PIECE_BYTES
    offsets: Array = (byte // PANEL_BYTES * pitch + row * PANEL_BYTES + within) // itemsize
    return offsets


def _each_copy(
    machine: Machine, op: Op, args: list[Array], mask: Array
) -> Iterator[tuple[int, Array, Array, Array]]:
    """For each unit: the tile's offsets, which lie inside the tensor, and their offsets there."""
    copy: TileCopy = op.attr
    ndim, itemsize = copy.tensor.ndim, copy.tensor.dtype.itemsize
    numbers = [at(value, 0) for value in args[3 + ndim :]]
    lengths, strides = numbers[:ndim], numbers[ndim:]
    start = machine.memory(op.args[1].attr).origin * itemsize
    if 0 in lengths or any(n < 0 or n % PIECE_BYTES for n in (start, *strides)):
        raise LaunchError(async_ops.UNFIT_TENSOR)
    shape = copy.rows, copy.panels * PANEL_BYTES // itemsize
    steps = [0] * (ndim - 2) + list(np.indices(shape).reshape(2, -1))
    for unit in np.flatnonzero(mask).tolist():
        inside, offsets = np.ones(shape[0] * shape[1], np.bool_), 0
        for first, step, n, stride in zip(
            args[3:], steps, lengths, [*strides, itemsize], strict=False
        ):
            position = at(first, unit) + step
            inside &= (position >= 0) & (position < n)
            offsets = offsets + position * (stride // itemsize)
        tile = at(args[0], unit) + _swizzled(*shape, copy.pitch, itemsize).ravel()
        yield unit, tile, inside, np.asarray(offsets)[inside]


def _all_by(unit: int, offsets: Array) -> tuple[Array, Array]:
    return np.full(len(offsets), unit), offsets


@interprets(async_ops.LOAD_TILE)
def _load_tile(machine: Machine, op: Op, args: list[Array], mask: Array) -> None:
    for unit, tile, inside, offsets in _each_copy(machine, op, args, mask):
        tensor, elements = touch(machine, op.args[1], Access.READ, *_all_by(unit, offsets), True)
        values = np.zeros(len(tile), tensor.values.dtype)
        values[inside] = tensor.values[elements]
        use = Use.begin(machine, op.args[0], Access.WRITE, *_all_by(unit, tile))
        use.memory.store(use.elements, values)
        arrive(machine, op.args[2], at(args[2], unit), unit, use)


@interprets(async_ops.STORE_TILE)
def _store_tile(machine: Machine, op: Op, args: list[Array], mask: Array) -> None:
    for unit, tile, inside, offsets in _each_copy(machine, op, args, mask):
        use = Use.begin(machine, op.args[0], Access.READ, *_all_by(unit, tile[inside]))
        tensor, elements = touch(machine, op.args[1], Access.WRITE, *_all_by(unit, offsets), False)
        tensor.store(elements, use.memory.values[use.elements])
        state_of(machine).queues[op.code, unit].append([use])


def _finish(machine: Machine, code: OpCode, unit: int, pending: int) -> None:
    queue = state_of(machine).queues[code, unit]
    while len(queue) > pending:
        uses = queue.popleft()
        while uses:
            uses.pop().end(machine)


@interprets(async_ops.WAIT_STORES)
def _wait_stores(machine: Machine, op: Op, args: list[Array], mask: Array) -> None:
    for unit in np.flatnonzero(mask).tolist():
        _finish(machine, async_ops.STORE_TILE, unit, op.attr)


@interprets(async_ops.SET_REGISTERS)
def _set_registers(machine: Machine, op: Op, args: list[Array], mask: Array) -> None:
    pass


@interprets(async_ops.SYNC_GROUP)
def _sync_group(machine: Machine, op: Op, args: list[Array], mask: Array) -> None:
    state_of(machine).meet(mask)


def _places(columns: int) -> tuple[Array, Array]:
    """The row and the column of each register (first axis) of each unit of a group."""
    register, unit = np.arange(columns // 2)[:, None], np.arange(GROUP_DIM)
    rows = unit // 32 * 16 + unit % 32 // 4 + register // 2 % 2 * 8
    return rows, register // 4 * 8 + unit % 4 * 2 + register % 2


def _held(registers: Sequence[Array], mask: Array) -> Array:
    return np.stack([np.broadcast_to(value, mask.shape)[mask] for value in registers])


@interprets(async_ops.GROUP_MMA)
def _group_mma(machine: Machine, op: Op, args: list[Array], mask: Array) -> Sequence[Array]:
    """The group's first unit stands for all as the reader, so its arrival releases the tiles."""
    product: Product = op.attr
    unit, count, dtype, uses = int(mask.argmax()), len(op.results), product.dtype, []

    def read(position: int, operand: Operand, lines: int) -> Array:
        shape = (product.depth, lines) if operand.is_turned else (lines, product.depth)
        tile = at(args[position], unit) + _swizzled(*shape, operand.pitch, dtype.itemsize).ravel()
        uses.append(Use.begin(machine, op.args[position], Access.READ, *_all_by(unit, tile)))
        values = uses[-1].memory.load(uses[-1].elements).reshape(shape)
        return values.T if operand.is_turned else values

    if product.a:
        a = read(1, product.a, GROUP_ROWS)
    else:
        pairs = _held(args[1 : 1 + product.depth // 4], mask)[..., None].view(dtype.dtype)
        a = np.empty((GROUP_ROWS, product.depth), np.float32)
        a[_places(product.depth)] = pairs.swapaxes(1, 2).reshape(-1, GROUP_DIM)
    sums = np.zeros((count, len(mask)), np.float32)
    sums[:, mask] = (a @ read(0, product.b, product.columns).T)[_places(product.columns)]
    if product.accumulates:
        sums[:, mask] += _held(args[-count:], mask)
    state_of(machine).queues[op.code, unit].append(uses)
    first = sums[0].view(_Unfinished)
    first.uses = uses
    return [first, *sums[1:]]


@interprets(async_ops.GROUP_WAIT)
def _group_wait(machine: Machine, op: Op, args: list[Array], mask: Array) -> Sequence[Array]:
    _finish(machine, async_ops.GROUP_MMA, int(mask.argmax()), op.attr)
    return [value if getattr(value, "uses", None) else np.asarray(value) for value in args]


@interprets(async_ops.SUMS_READY)
def _sums_ready(machine: Machine, op: Op, args: list[Array], mask: Array) -> None:
    if isinstance(args[0], _Unfinished):
        raise fault_at(machine, op, "a product is used before `cb.group_wait` has given it back")
