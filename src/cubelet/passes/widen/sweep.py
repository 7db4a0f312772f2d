"""Makes a kernel the program of one CPU thread, which runs a range of the launch's work items.

The result's `grid` is the number of items, the estimated work of each, and the fewest that are
worth a call. An item is a cube, or one position of an `over` launch, where `cube_dim` becomes
the number of positions that run side by side.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial, reduce

from cubelet.errors import CompileError
from cubelet.ir import lane_ops, ops
from cubelet.ir.builder import Builder, Values
from cubelet.ir.core import Kernel, Op
from cubelet.ir.host import Formula, HostValue, Slot
from cubelet.passes.barrier_split import for_each_group, split_at_barriers
from cubelet.passes.structure import holds_any
from cubelet.passes.widen.partials import Partials
from cubelet.passes.widen.plan import MOST_LANES, Plan, estimate_work, plan_for
from cubelet.passes.widen.shapes import Shapes
from cubelet.passes.widen.widener import Widener


def sweep(kernel: Kernel, plan: Plan | None = None) -> Kernel:
    plan = plan or plan_for(kernel)
    if plan.lanes > MOST_LANES:
        raise CompileError(f"a plane on the CPU has at most {MOST_LANES} units", kernel.location)
    builder, signature = Builder(), kernel.signature
    builder.location = kernel.location
    begin, end = (
        builder.leaf(code, signature.index_type)
        for code in (lane_ops.WORK_BEGIN, lane_ops.WORK_END)
    )
    partials = Partials(kernel, builder, builder.emit(ops.SUB, end, begin), dict.fromkeys(plan))
    counts: Sequence[HostValue] = kernel.grid
    if signature.over_ndim:
        counts = [Slot("count", 0, axis) for axis in range(signature.over_ndim)]
        signature = dataclasses.replace(signature, cube_dim=(plan.lanes, 1, 1))
        _Positions(kernel, builder, plan, partials, counts).run(begin, end)
    else:
        _cubes(kernel, builder, plan.lanes, partials, begin, end)
    partials.flush()
    items = reduce(partial(Formula, "mul"), [count for count in counts if count != 1] or [1])
    grid = (items, estimate_work(kernel), plan.tail_lanes if signature.over_ndim else 1)
    return dataclasses.replace(kernel, body=builder.region, signature=signature, grid=grid)


def _coordinates(b: Builder, flat: Op, counts: Sequence[HostValue]) -> list[Op]:
    """The digits of `flat`, whose bases are `counts`, the fastest first."""
    digits = []
    for axis, count in enumerate(counts):
        if all(slower == 1 for slower in counts[axis + 1 :]):
            digits.append(flat)
            flat = b.const(0, flat.type)
        else:
            base = b.param(count, flat.type.element)
            digits.append(b.emit(ops.REM, flat, base))
            flat = b.emit(ops.QUOT, flat, base)
    return digits


def _cubes(kernel: Kernel, b: Builder, lanes: int, partials: Partials, begin: Op, end: Op) -> None:
    units, leaves = kernel.signature.units_per_cube, kernel.leaves()
    shapes = Shapes(kernel, lanes)

    def widen(b: Builder, known: dict[Op, Op], first_unit: Op) -> None:
        widener = Widener(kernel, b, shapes, partials)
        widener.values.update(known)
        for leaf in leaves:
            if leaf.code is ops.UNIT_POS:
                widener.values[leaf] = b.convert(first_unit, leaf.type.element)
        if units % lanes:
            widener.mask = b.with_const(ops.LT, widener.progression(first_unit, 1), units)
        widener.region(kernel.body)

    def cube(flat: Op) -> None:
        position = _coordinates(b, flat, kernel.grid)
        if holds_any(kernel.body, ops.CUBE_BARRIERS):
            group = Builder()
            widen(group, {}, group.leaf(ops.UNIT_POS, flat.type))
            widened = dataclasses.replace(kernel, body=group.region)
            split_at_barriers(widened, b, lanes, _cube_positions(widened.leaves(), position))
        else:
            for_each_group(b, kernel, lanes, partial(widen, b, _cube_positions(leaves, position)))

    b.for_(begin, end, b.const(1, begin.type), (), cube)


def _cube_positions(leaves: Values, position: Values) -> dict[Op, Op]:
    return {leaf: position[leaf.attr] for leaf in leaves if leaf.code is ops.CUBE_POS}


class _Positions:
    """Whole vectors along the last axis, then the rest of each row in narrower ones, masked."""

    def __init__(
        self,
        kernel: Kernel,
        b: Builder,
        plan: Plan,
        partials: Partials,
        counts: Sequence[HostValue],
    ) -> None:
        self._kernel, self._builder, self._plan, self._counts = kernel, b, plan, counts
        self._partials = partials
        self._leaves = [leaf for leaf in kernel.leaves() if leaf.code is ops.POSITION]

    def run(self, begin: Op, end: Op) -> None:
        b = self._builder
        if len(self._counts) == 1 or all(leaf.attr is None for leaf in self._leaves):
            self._row(b.const(0, begin.type), [], begin, end)
            return
        length = b.param(self._counts[-1], begin.type.element)

        def row(number: Op) -> None:
            origin = b.emit(ops.MUL, number, length)
            start = b.with_const(ops.MAX, b.emit(ops.SUB, begin, origin), 0)
            stop = b.emit(ops.MIN, b.emit(ops.SUB, end, origin), length)
            self._row(origin, _coordinates(b, number, self._counts[-2::-1])[::-1], start, stop)

        last = b.emit(ops.QUOT, b.with_const(ops.SUB, end, 1), length)
        first = b.emit(ops.QUOT, begin, length)
        b.for_(first, b.with_const(ops.ADD, last, 1), b.const(1, begin.type), (), row)

    def _row(self, origin: Op, outer: Values, start: Op, stop: Op) -> None:
        b, (lanes, tail_lanes) = self._builder, self._plan
        left_over = b.with_const(ops.AND, b.emit(ops.SUB, stop, start), lanes - 1)
        middle = b.emit(ops.SUB, stop, left_over)

        def run(lanes: int, column: Op, remaining: Op | None = None) -> None:
            widener = Widener(self._kernel, b, Shapes(self._kernel, lanes), self._partials)
            for leaf in self._leaves:
                flat = b.emit(ops.ADD, column, origin)
                widener.values[leaf] = flat if leaf.attr is None else [*outer, column][leaf.attr]
            if remaining and lanes > 1:
                numbers = widener.numbers(remaining.type.element)
                widener.mask = b.emit(ops.LT, numbers, widener.splat(remaining))
            widener.region(self._kernel.body)
            b.location = self._kernel.location

        def tail(done: Op) -> None:
            run(tail_lanes, b.emit(ops.ADD, middle, done), b.emit(ops.SUB, left_over, done))

        b.for_(start, middle, b.const(lanes, start.type), (), partial(run, lanes), attr=True)
        if lanes > 1:
            zero, step = b.const(0, start.type), b.const(tail_lanes, start.type)
            b.for_(zero, left_over, step, (), tail, attr=True)
