"""Chooses how many units run side by side."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cubelet.ir import ops
from cubelet.ir.core import Effect, Kernel, Memory, Op
from cubelet.ir.host import Formula, HostValue, Slot
from cubelet.passes.structure import carried_of
from cubelet.passes.widen.accesses import MOST_PERMUTED_STRIDE
from cubelet.passes.widen.guesses import Guesses
from cubelet.passes.widen.shapes import Shapes

MOST_LANES = 64
# Past these, more lanes cost more in spills, cache and compile time than they hide in latency.
_MANY_OPS, _LARGE_LOCAL_BYTES = 400, 1024
_FEW_OPS, _SHORT_ROW = 32, 4


Holds = Callable[[HostValue], bool]


class Plan(NamedTuple):
    """All but `lanes` are of `over` launches."""

    lanes: int
    tail_lanes: int
    """For the ends of a row."""
    axis: int | None = None
    """Along which a row runs, if not the last."""
    in_strips: bool = False
    """Whether to go down all of a call's rows a vector at a time, as a transpose needs."""

    @property
    def widths(self) -> list[int]:
        return sorted({self.lanes, self.tail_lanes})


def plan_for(kernel: Kernel, holds: Holds | None = None) -> Plan:
    body = list(kernel.body.walk())
    if any(op.code.effect is Effect.PLANE or op.code is ops.SYNC_PLANE for op in body):
        return Plan(kernel.plane_dim, kernel.plane_dim)
    features, ndim = kernel.target.features, kernel.signature.over_ndim
    register = 16 if "vector512" in features else 8 if "vector256" in features else 4
    loops = [op for op in body if op.regions and op.code is not ops.IF]
    repeated = {op for loop in loops for op in loop.regions[0].walk()}

    def cost(view: _View) -> int:
        return sum(
            (8 if op in repeated else 1) * (2 if op.code is ops.STORE else 1)
            for op in view.scattered
        )

    views = [_view_along(kernel, body, register, None)]
    is_flat = any(leaf.code is ops.POSITION and leaf.attr is None for leaf in kernel.leaves())
    if views[0].scattered and not is_flat:
        views += [_view_along(kernel, body, register, axis) for axis in range(ndim - 1)]
    axis, shapes, scattered = min(views, key=cost)
    varying = [op for op in body if shapes.of(op) is None and op.type.element.kind in "iuf"]
    if 2 * sum(op.type.element.bits == 64 for op in varying) > len(varying):
        register //= 2
    loops_gather = not repeated.isdisjoint(scattered)
    lanes = register * (1 if loops_gather else _registers(kernel, body, loops, shapes))
    if not ndim:
        lanes = _fitted_to_cube(kernel, lanes, register)
        return Plan(lanes, lanes)
    # A gather costs the same for one lane as for all, so a few long units run faster alone.
    # So do a few light ones, where a mask is most of the work.
    row = Slot("count", 0, ndim - 1 if axis is None else axis)
    is_light = ndim > 1 and not loops and len(body) <= _FEW_OPS
    is_short = holds and holds(Formula("add", _SHORT_ROW, Formula("mul", row, -1)))
    tail_lanes = 1 if loops_gather or (is_light and is_short) else register
    in_strips = any(not set(scattered) <= set(view.scattered) for view in views)
    return Plan(lanes, tail_lanes, axis, in_strips)


class _View(NamedTuple):
    """A kernel with its lanes along one axis."""

    axis: int | None
    shapes: Shapes
    scattered: list[Op]


def _view_along(kernel: Kernel, body: Sequence[Op], lanes: int, axis: int | None) -> _View:
    shapes = Shapes(kernel, lanes, axis)
    guesses = Guesses(shapes)
    return _View(axis, shapes, [op for op in body if _is_scattered(op, guesses)])


def _registers(kernel: Kernel, body: Sequence[Op], loops: Sequence[Op], shapes: Shapes) -> int:
    """How many a value takes. Each is an independent chain of instructions, which hides latency
    where the processor cannot look ahead to the next units: above all in loops."""
    local_bytes = sum(m.size * m.dtype.itemsize for m in kernel.memories() if m.space == "local")
    if local_bytes > _LARGE_LOCAL_BYTES or len(body) > _MANY_OPS:
        return 1
    if any(op.code in (ops.LOAD_WIDE, ops.STORE_WIDE) for op in body):
        return 1
    if not loops:
        return 2
    carried = max(sum(not shapes.of(value) for value in carried_of(loop)) for loop in loops)
    available = 32 if "registers32" in kernel.target.features else 16
    return 4 if 4 * carried <= available else 2 if 2 * carried < available else 1


def _fitted_to_cube(kernel: Kernel, lanes: int, register: int) -> int:
    """Lanes that divide a row of the cube keep its accesses contiguous, and lanes that divide the
    whole cube need no mask."""
    units = kernel.signature.units_per_cube
    row = next((length for length in kernel.signature.cube_dim if length > 1), 1)
    for length in (row, units):
        if 2 * math.gcd(lanes, length) >= register:
            return math.gcd(lanes, length)
    return min(register, 1 << (units - 1).bit_length())


def _is_scattered(op: Op, guesses: Guesses) -> bool:
    if type(op.attr) is not Memory or op.attr.space != "global" or op.code in ops.ATOMICS:
        return False
    stride = guesses.stride(op.args[0])
    return stride is None or abs(stride) > MOST_PERMUTED_STRIDE
