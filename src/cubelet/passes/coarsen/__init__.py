"""Gives each unit of an `over` launch on a GPU several positions, to move 128 bits at once.

The lanes are found by the widening analysis, but stay scalars, as a GPU has no wider arithmetic.
Each op is copied once for each lane, and the builder merges the copies that are alike. A unit at
the end of a row, or at an edge that the kernel tests for, takes its positions one at a time.
"""

from __future__ import annotations

from functools import partial

from cubelet.ir import ops
from cubelet.ir.builder import Builder, Values
from cubelet.ir.core import Kernel, Memory, Op, Region
from cubelet.ir.rewriter import Rewriter
from cubelet.ir.types import BOOL
from cubelet.passes.coarsen.plan import Plan, plan_for
from cubelet.passes.grid import lengths_of, lower_over


def coarsen(kernel: Kernel) -> Kernel:
    """Stands for `lower_over`."""
    plan = plan_for(kernel)
    return (
        lower_over(_Coarsen(kernel, plan).run(), plan.shapes.lanes) if plan else lower_over(kernel)
    )


def _split_offset(offset: Op, depth: int = 4) -> tuple[tuple[Op, ...], int]:
    """The terms and the constant whose sum it is."""
    if offset.code is ops.CONST:
        return (), offset.attr
    if depth and offset.code in (ops.ADD, ops.SUB):
        (left, a), (right, b) = (_split_offset(arg, depth - 1) for arg in offset.args)
        if offset.code is ops.ADD:
            return left + right, a + b
        if not right:
            return left, a - b
    return (offset,), 0


class _Coarsen:
    def __init__(self, kernel: Kernel, plan: Plan) -> None:
        self._kernel, self._plan, self._builder = kernel, plan, Builder()
        self._moving = [leaf for leaf in kernel.leaves() if plan.shapes.stride(leaf)]
        self._lanes: list[Rewriter] = []

    def run(self) -> Kernel:
        kernel, b, count = self._kernel, self._builder, self._plan.shapes.lanes
        index, lengths = kernel.signature.index_type, lengths_of(kernel)
        b.location = kernel.location
        first = b.leaf(ops.POSITION, index, len(lengths) - 1 if len(lengths) > 1 else None)
        left = b.emit(ops.SUB, b.param(lengths[-1], index), first)
        self._lanes = [self._lane(b.const(number, index)) for number in range(count)]
        is_whole = b.emit(ops.LE, b.const(count, index), left)
        for condition, truth in self._plan.interior.items():
            for lane in self._lanes:
                value = self._compute(lane, condition)
                is_whole = b.emit(ops.AND, is_whole, value if truth else b.not_(value))

        def one_at_a_time() -> None:
            bounds = b.const(0, index), b.with_const(ops.MIN, left, count), b.const(1, index)
            b.for_(*bounds, (), lambda number: self._lane(number).inline(kernel.body))

        b.if_(is_whole, partial(self._together, kernel.body), one_at_a_time)
        return self._lanes[0].finish()

    def _lane(self, number: Op) -> Rewriter:
        b, lane = self._builder, Rewriter(self._kernel, self._builder)
        for leaf in self._moving:
            lane.values[leaf] = b.emit(ops.ADD, b.leaf(leaf.code, leaf.type, leaf.attr), number)
        return lane

    def _compute(self, lane: Rewriter, value: Op) -> Op:
        """Emits a pure value ahead of its place."""
        if value.args and value not in lane.values:
            args = [self._compute(lane, arg) for arg in value.args]
            lane.values[value] = self._builder.emit(value.code, *args, attr=value.attr)
        return lane.value(value)

    def _together(self, region: Region) -> list[Op]:
        """Emits a region for all lanes, op by op. Returns the yields of one lane after another."""
        b, widths = self._builder, self._plan.widths
        rows = {
            (op.attr, *_split_offset(op.args[0])): op
            for op in region.ops
            if op in widths and self._is_shareable(op)
        }
        loaded: dict[Op, Values] = {}
        for op in region.ops:
            b.location = op.location
            if op in self._plan.interior:
                self._assign(op, [b.const(self._plan.interior[op], BOOL)] * len(self._lanes))
            elif op.code is ops.IF and self._is_uniform(op.args[0]):
                arms = (partial(self._together, arm) for arm in op.regions)
                results = iter(b.if_(self._lanes[0].value(op.args[0]), *arms))
                for lane in self._lanes:
                    lane.values.update(zip(op.results, results, strict=False))
            elif op in widths and op.code is ops.STORE:
                self._store(op)
            elif op in widths:
                self._assign(op, loaded.get(op) or loaded.setdefault(op, self._load(op, op, 0)))
            elif self._is_shareable(op):
                self._load_beside(op, rows, loaded)
            elif op not in self._lanes[0].values:
                alone = Region((), [op])
                for lane in self._lanes:
                    lane.inline(alone)
        return [lane.value(value) for lane in self._lanes for value in region.yields]

    def _is_uniform(self, condition: Op) -> bool:
        return condition in self._plan.interior or self._plan.shapes.stride(condition) == 0

    def _assign(self, op: Op, values: Values) -> None:
        for lane, value in zip(self._lanes, values, strict=True):
            lane.values[op] = value

    def _address(self, op: Op, distance: int) -> tuple[Op, Op]:
        offset, guard = map(self._lanes[0].value, op.args[:2])
        return self._builder.with_const(ops.ADD, offset, distance), guard

    def _load(self, row: Op, beside: Op, distance: int) -> Values:
        """All lanes of the wide load `row`, which lies `distance` past the load `beside`."""
        b, width = self._builder, self._plan.widths[row]
        values: list[Op] = []
        for start in range(0, len(self._lanes), width):
            address = self._address(beside, distance + start)
            values += b.emit_results(ops.LOAD_WIDE, [row.type] * width, *address, attr=row.attr)
        return values

    def _store(self, op: Op) -> None:
        width, values = self._plan.widths[op], [lane.value(op.args[2]) for lane in self._lanes]
        for start in range(0, len(values), width):
            operands = (*self._address(op, start), *values[start : start + width])
            self._builder.emit(ops.STORE_WIDE, *operands, attr=op.attr)

    def _is_shareable(self, op: Op) -> bool:
        """Whether it reads consecutive elements that nothing changes, and is not guarded."""
        if op.code is not ops.LOAD or not op.attr.frozen:
            return False
        offset, guard = op.args[:2]
        is_allowed = guard.attr is True or self._plan.interior.get(guard, False)
        return is_allowed and self._plan.shapes.stride(offset) == 1

    def _load_beside(
        self, op: Op, rows: dict[tuple[Memory, tuple[Op, ...], int], Op], loaded: dict[Op, Values]
    ) -> None:
        """A load such as `x[i + 1]` takes the lanes that it can from a wide load of `x[i]`."""
        (terms, constant), count = _split_offset(op.args[0]), len(self._lanes)
        known: dict[int, Op] = {}
        for distance in range(1 - count, count):
            if row := rows.get((op.attr, terms, constant + distance)):
                if row not in loaded:
                    loaded[row] = self._load(row, op, distance)
                known.update(enumerate(loaded[row], distance))
        load = partial(self._builder.emit, ops.LOAD, attr=op.attr)
        self._assign(op, [known.get(k) or load(*self._address(op, k)) for k in range(count)])
