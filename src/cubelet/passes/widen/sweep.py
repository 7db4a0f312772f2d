"""Makes a kernel the program of one CPU thread, which runs a range of the launch's work items.

The result's `grid` is the number of items, the estimated work of each, and the fewest that are
worth a call. An item is a cube, or one position of an `over` launch, where `cube_dim` becomes
the number of positions that run side by side.
"""

from __future__ import annotations

import dataclasses
from functools import partial

from cubelet.errors import CompileError
from cubelet.ir import lane_ops, ops
from cubelet.ir.builder import Builder, Values
from cubelet.ir.core import Kernel, Op
from cubelet.passes.barrier_split import for_each_group, split_at_barriers
from cubelet.passes.structure import holds_any
from cubelet.passes.widen.lockstep import in_lockstep
from cubelet.passes.widen.partials import Partials
from cubelet.passes.widen.plan import MOST_LANES, Holds, plan_for
from cubelet.passes.widen.positions import Positions, coordinates, product
from cubelet.passes.widen.shapes import Shapes
from cubelet.passes.widen.widener import Widener
from cubelet.passes.widen.work import estimate_work


def sweep(kernel: Kernel, holds: Holds | None = None) -> Kernel:
    """`holds` tells of the launch at hand. It guides choices, and nothing is assumed from it."""
    plan = plan_for(kernel, holds)
    if plan.lanes > MOST_LANES:
        raise CompileError(f"a plane on the CPU has at most {MOST_LANES} units", kernel.location)
    b, signature, work = Builder(), kernel.signature, estimate_work(kernel, plan.lanes)
    if signature.units_per_cube > plan.lanes:
        kernel = in_lockstep(kernel)
    b.location = kernel.location
    begin = b.leaf(lane_ops.WORK_BEGIN, signature.index_type)
    end = b.leaf(lane_ops.WORK_END, signature.index_type)
    partials = Partials(kernel, b, b.emit(ops.SUB, end, begin), plan.widths)
    if signature.over_ndim:
        positions = Positions(kernel, b, plan, partials)
        positions.run(begin, end)
        grid = (product(positions.counts), work, plan.tail_lanes)
        signature = dataclasses.replace(signature, cube_dim=(plan.lanes, 1, 1))
    else:
        cube = partial(_cube, kernel, b, Shapes(kernel, plan.lanes), partials)
        b.for_(begin, end, b.const(1, begin.type), (), cube)
        grid = (product(kernel.grid), work, 1)
    partials.flush()
    return dataclasses.replace(kernel, body=b.region, signature=signature, grid=grid)


def _cube(kernel: Kernel, b: Builder, shapes: Shapes, partials: Partials, flat: Op) -> None:
    units, leaves, lanes = kernel.signature.units_per_cube, kernel.leaves(), shapes.lanes
    position = coordinates(b, flat, kernel.grid)

    def cube_positions(leaves: Values) -> dict[Op, Op]:
        return {leaf: position[leaf.attr] for leaf in leaves if leaf.code is ops.CUBE_POS}

    def widen(b: Builder, known: dict[Op, Op], first_unit: Op) -> None:
        widener = Widener(kernel, b, shapes, partials)
        widener.values.update(known)
        for leaf in leaves:
            if leaf.code is ops.UNIT_POS:
                widener.values[leaf] = b.convert(first_unit, leaf.type.element)
        if units % lanes:
            widener.mask = b.with_const(ops.LT, widener.progression(first_unit, 1), units)
        widener.region(kernel.body)

    if not holds_any(kernel.body, ops.CUBE_BARRIERS):
        for_each_group(b, kernel, lanes, partial(widen, b, cube_positions(leaves)))
        return
    group = Builder()
    widen(group, {}, group.leaf(ops.UNIT_POS, flat.type))
    widened = dataclasses.replace(kernel, body=group.region)
    outer = {table.size: table.size for table in partials.tables.values()}
    split_at_barriers(widened, b, lanes, cube_positions(widened.leaves()) | outer)
