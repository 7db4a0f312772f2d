"""Partial results that a thread keeps to itself, in place of contended atomics.

Atomics are relaxed, so where a tensor is only ever updated with one operator, and nothing reads it,
a thread may combine its updates and apply them at the end of its range of work.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import partial, reduce
from typing import NamedTuple

from cubelet.ir import ops
from cubelet.ir.builder import Builder
from cubelet.ir.core import Effect, Kernel, Memory, Op, OpCode, Region
from cubelet.ir.host import Formula, HostValue, Slot
from cubelet.ir.signature import TensorArgument
from cubelet.ir.types import I64, integer_type
from cubelet.passes.widen.lanes import Lanes, identity_of

_TABLE_ELEMENTS = 1 << 14
_MOST_ACCUMULATORS = 16
# How many updates a unit is taken to make when they stand in a loop.
_UPDATES_IN_A_LOOP = 64


class Table(NamedTuple):
    """A private copy of a small tensor."""

    memory: Memory
    code: OpCode
    size: Op
    """Zero where the tensor is too large, or the range too short, for a copy to pay."""


def used_values(kernel: Kernel) -> set[Op]:
    found: set[Op] = set()
    for op in kernel.body.walk():
        found.update(op.args, *(region.yields for region in op.regions))
    return found


def accesses_by_alias_group(kernel: Kernel, region: Region) -> Collection[list[Op]]:
    """The accesses to each set of tensors that may overlap; none if a fence orders them."""
    accesses: dict[int, list[Op]] = {}
    for op in region.walk():
        if op.code is ops.FENCE:
            return ()
        if type(op.attr) is Memory and op.attr.argument is not None:
            accesses.setdefault(_argument(kernel, op.attr).alias_group, []).append(op)
    return accesses.values()


def _only_updated(kernel: Kernel) -> dict[Memory, list[Op]]:
    """The tensors whose updates may wait, with those updates."""
    updated = {
        first.attr: [first, *rest]
        for first, *rest in accesses_by_alias_group(kernel, kernel.body)
        if first.code in ops.ATOMIC_COMBINERS
        and first.attr.dtype.bits >= 32
        and all(op.code is first.code and op.attr is first.attr for op in rest)
    }
    used = used_values(kernel) if updated else set()
    return {memory: updates for memory, updates in updated.items() if used.isdisjoint(updates)}


def _argument(kernel: Kernel, memory: Memory) -> TensorArgument:
    assert memory.argument is not None
    argument = kernel.signature.arguments[memory.argument]
    assert isinstance(argument, TensorArgument)
    return argument


def recomputed(b: Builder, old: Op, known: dict[Op, Op], depth: int = 8) -> Op | None:
    """The value, if it depends only on the launch's numbers and on `known` values."""
    if old.code in (ops.CONST, ops.PARAM):
        return b.leaf(old.code, old.type, old.attr)
    if old.code.effect is not Effect.PURE or not depth:
        return known.get(old)
    operands = []
    for arg in old.args:
        if not (new := recomputed(b, arg, known, depth - 1)):
            return None
        operands.append(new)
    return b.emit(old.code, *operands, attr=old.attr)


class Partials:
    """Made before a thread's loop over `items` work items, and flushed after it. Their memory is
    `shared` with no offset: one for the thread, whatever the cube and the group."""

    def __init__(self, kernel: Kernel, b: Builder, items: Op, widths: Collection[int]) -> None:
        self._builder = b
        self.accumulators: dict[tuple[Op, int], Memory] = {}
        """For an update of one fixed element and a number of lanes: the vector that takes it."""
        self.tables: dict[Memory, Table] = {}
        self._offsets: dict[Op, Op] = {}
        for memory, updates in _only_updated(kernel).items():
            for op in updates:
                has_room = len(self._offsets) < _MOST_ACCUMULATORS
                if has_room and (offset := recomputed(b, op.args[0], {})):
                    self._offsets[op] = offset
                    for lanes in widths:
                        self._add_accumulator(op, Lanes(b, lanes))
            others = [op for op in updates if op not in self._offsets]
            if others and _argument(kernel, memory).contiguous:
                self._add_table(kernel, others, items)

    def _add_accumulator(self, op: Op, w: Lanes) -> None:
        dtype = op.attr.dtype
        memory = self.accumulators[op, w.lanes] = Memory("shared", dtype, "partial", w.lanes)
        w.store_all(memory, w.neutral(ops.ATOMIC_COMBINERS[op.code], dtype))

    def _add_table(self, kernel: Kernel, updates: list[Op], items: Op) -> None:
        b, tensor, code = self._builder, updates[0].attr, updates[0].code
        lengths: list[HostValue] = [
            Slot("shape", tensor.argument, axis) for axis in range(_argument(kernel, tensor).ndim)
        ]
        size = b.param(reduce(partial(Formula, "mul"), lengths or [1]), I64)
        loops = (op for op in kernel.body.walk() if op.regions and op.code is not ops.IF)
        repeats = any(op in updates for loop in loops for op in loop.regions[0].walk())
        per_item = kernel.signature.units_per_cube * (_UPDATES_IN_A_LOOP if repeats else 1)
        counted = b.with_const(ops.MIN, b.convert(items, I64), _TABLE_ELEMENTS)
        limit = b.with_const(ops.MIN, b.with_const(ops.MUL, counted, per_item), _TABLE_ELEMENTS)
        size = b.emit(ops.SELECT, b.emit(ops.LE, size, limit), size, b.const(0, I64))
        memory = Memory("shared", tensor.dtype, "partials", _TABLE_ELEMENTS)
        self.tables[tensor] = Table(memory, code, size)
        neutral = b.const(identity_of(ops.ATOMIC_COMBINERS[code], tensor.dtype), tensor.dtype)

        def clear(offset: Op) -> None:
            b.emit(ops.STORE, offset, b.true, neutral, attr=memory)

        b.for_(b.const(0, I64), size, b.const(1, I64), (), clear)

    def flush(self) -> None:
        b = self._builder
        for (op, lanes), memory in self.accumulators.items():
            w = Lanes(b, lanes)
            total = w.reduce(ops.ATOMIC_COMBINERS[op.code], w.load_all(memory))
            self._apply(op.code, op.attr, self._offsets[op], total)
        for tensor, table in self.tables.items():
            apply = partial(self._apply_entry, tensor, table)
            b.for_(b.const(0, I64), table.size, b.const(1, I64), (), apply)

    def _apply_entry(self, tensor: Memory, table: Table, offset: Op) -> None:
        b = self._builder
        self._apply(table.code, tensor, offset, b.emit(ops.LOAD, offset, b.true, attr=table.memory))

    def _apply(self, code: OpCode, tensor: Memory, offset: Op, total: Op) -> None:
        """A total that is still neutral may never have been touched, nor its offset checked."""
        b, dtype = self._builder, tensor.dtype
        neutral = b.const(identity_of(ops.ATOMIC_COMBINERS[code], dtype), dtype)
        bits = (
            b.emit(ops.BITCAST, v, attr=integer_type(dtype.bits, False)) for v in (total, neutral)
        )
        b.emit(code, offset, b.emit(ops.NE, *bits), total, attr=tensor)
