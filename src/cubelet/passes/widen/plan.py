"""Chooses how many units run side by side."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from cubelet.ir import ops
from cubelet.ir.core import Effect, Kernel, Memory, Op
from cubelet.passes.structure import carried_of
from cubelet.passes.widen.accesses import MOST_PERMUTED_STRIDE
from cubelet.passes.widen.guesses import Guesses
from cubelet.passes.widen.shapes import Shapes

CACHE_LINE = 64
MOST_LANES = 64
# Past these, more lanes cost more in spills, cache and compile time than they hide in latency.
_MANY_OPS, _LARGE_LOCAL_BYTES = 400, 1024


class Plan(NamedTuple):
    lanes: int
    tail_lanes: int
    """For the ends of a row of an `over` launch."""


def plan_for(kernel: Kernel) -> Plan:
    body = list(kernel.body.walk())
    if any(op.code.effect is Effect.PLANE or op.code is ops.SYNC_PLANE for op in body):
        return Plan(kernel.plane_dim, kernel.plane_dim)
    features = kernel.target.features
    register = 16 if "vector512" in features else 8 if "vector256" in features else 4
    shapes = Shapes(kernel, register)
    varying = [op for op in body if shapes.of(op) is None and op.type.element.kind in "iuf"]
    if 2 * sum(op.type.element.bits == 64 for op in varying) > len(varying):
        register //= 2
    loops = [op for op in body if op.regions and op.code is not ops.IF]
    guesses = Guesses(shapes)
    is_scattered = any(
        _is_scattered(op, guesses) for loop in loops for op in loop.regions[0].walk()
    )
    lanes = register * (1 if is_scattered else _registers(kernel, body, loops, shapes))
    if kernel.signature.over_ndim:
        # A gather costs the same for one lane as for all, so a few long units run faster alone.
        return Plan(lanes, 1 if is_scattered else register)
    lanes = _fitted_to_cube(kernel, lanes, register)
    return Plan(lanes, lanes)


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
