"""Chooses how many units run side by side, and estimates how long a kernel's units take."""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import NamedTuple

from cubelet.ir import ops
from cubelet.ir.core import Effect, Kernel, Memory, Op, Region
from cubelet.ir.fold import constant_of
from cubelet.ir.host import OPERATORS, Formula, HostValue
from cubelet.passes.structure import carried_of
from cubelet.passes.widen.accesses import MOST_PERMUTED_STRIDE
from cubelet.passes.widen.shapes import Shapes

# Work is counted in arithmetic ops of one unit.
WORK_WORTH_A_THREAD = 1 << 18
_ACCESS_WORK, _ATOMIC_WORK, _MOST_WORK, _MOST_PASSES = 8, 64, 1 << 30, 1 << 24

MOST_LANES = 64
# Past these, more lanes cost more in spills, cache and compile time than they hide in latency.
_MANY_OPS, _LARGE_LOCAL_BYTES = 400, 1024
_WIDE = (ops.LOAD_WIDE, ops.STORE_WIDE)


class Plan(NamedTuple):
    lanes: int
    tail_lanes: int
    """For what is left of a row of an `over` launch."""


def plan_for(kernel: Kernel) -> Plan:
    features, signature = kernel.target.features, kernel.signature
    body = list(kernel.body.walk())
    if any(op.code.effect is Effect.PLANE or op.code is ops.SYNC_PLANE for op in body):
        return Plan(kernel.plane_dim, kernel.plane_dim)
    register = 16 if "vector512" in features else 8 if "vector256" in features else 4
    shapes = Shapes(kernel, register)
    varying = [op for op in body if shapes.of(op) is None and op.type.element.kind in "iuf"]
    if 2 * sum(op.type.element.bits == 64 for op in varying) > len(varying):
        register //= 2
    loops = [op for op in body if op.regions and op.code is not ops.IF]
    is_scattered = any(_is_scattered(op, shapes) for loop in loops for op in loop.regions[0].walk())
    local_bytes = sum(m.size * m.dtype.itemsize for m in kernel.memories() if m.space == "local")
    if is_scattered or local_bytes > _LARGE_LOCAL_BYTES or len(body) > _MANY_OPS:
        registers = 1
    elif any(op.code in _WIDE for op in body):
        registers = 1
    else:
        carried = max((sum(not shapes.of(v) for v in carried_of(op)) for op in loops), default=0)
        spare = 32 if "registers32" in features else 16
        registers = (
            2 if not loops else 4 if 4 * carried <= spare else 2 if 2 * carried < spare else 1
        )
    lanes = min(register * registers, MOST_LANES)
    if signature.over_ndim:
        # A gather costs the same for one lane as for all, so a few long units run faster alone.
        return Plan(lanes, 1 if is_scattered else register)
    row = next((length for length in signature.cube_dim if length > 1), 1)
    for length in (row, signature.units_per_cube):
        if math.gcd(lanes, length) >= register // 2:
            return Plan(*[math.gcd(lanes, length)] * 2)
    return Plan(*[min(register, 1 << (signature.units_per_cube - 1).bit_length())] * 2)


def _is_scattered(op: Op, shapes: Shapes) -> bool:
    if type(op.attr) is not Memory or op.attr.space != "global" or op.code in ops.ATOMICS:
        return False
    stride = shapes.stride(op.args[0])
    return stride is None or abs(stride) > MOST_PERMUTED_STRIDE


def estimate_work(kernel: Kernel) -> HostValue:
    """Of one cube, or one position of an `over` launch. A loop whose length the host cannot know
    is taken to be worth a thread."""
    work = _work_of(kernel.body)
    return _combine("max", _combine("mul", work, kernel.signature.units_per_cube), 1)


def _combine(operator: str, left: HostValue, right: HostValue) -> HostValue:
    if isinstance(left, int) and isinstance(right, int):
        return OPERATORS[operator](left, right)
    return Formula(operator, left, right)  # type: ignore[arg-type]


def _work_of(region: Region) -> HostValue:
    fixed = 0
    terms: list[HostValue] = []
    for op in region.ops:
        is_access = type(op.attr) is Memory
        fixed += _ATOMIC_WORK if op.code in ops.ATOMICS else _ACCESS_WORK if is_access else 1
        for inner in op.regions:
            work = _work_of(inner)
            if op.code is not ops.IF:
                passes = _passes_of(op)
                work = WORK_WORTH_A_THREAD if passes is None else _combine("mul", work, passes)
                work = _combine("min", work, _MOST_WORK)
            if isinstance(work, int):
                fixed += work
            else:
                terms.append(work)
    return reduce(partial(_combine, "add"), terms[:_MOST_TERMS], fixed + _dropped(terms))


_MOST_TERMS = 8


def _dropped(terms: list[HostValue]) -> int:
    return WORK_WORTH_A_THREAD if len(terms) > _MOST_TERMS else 0


def _passes_of(loop: Op) -> HostValue | None:
    """Takes a range to start at zero, or to end there if it descends."""
    if loop.code is not ops.FOR:
        return None
    start, stop, step = loop.args[:3]
    stride = step.attr if step.code is ops.CONST else 1
    length = _upper_bound(stop if stride > 0 else start)
    if length is None or (step.code is not ops.CONST and _upper_bound(start) is not None):
        return None
    passes = _combine("floordiv", length, abs(stride)) if abs(stride) > 1 else length
    return _combine("max", _combine("min", passes, _MOST_PASSES), 1)


def _upper_bound(value: Op) -> HostValue | None:
    """Roughly."""
    if value.code in (ops.CONST, ops.PARAM):
        bound: HostValue = value.attr
        return bound
    if value.code in (ops.ADD, ops.SUB) and abs(constant_of(value.args[1]) or 99) <= 16:
        return _upper_bound(value.args[0])
    return None
