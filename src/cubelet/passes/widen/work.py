"""Estimates how long a launch takes, so that the scheduler knows how many threads it is worth."""

from __future__ import annotations

from functools import partial, reduce
from typing import Literal

from cubelet.ir import ops
from cubelet.ir.core import Kernel, Memory, Op, Region
from cubelet.ir.fold import constant_of
from cubelet.ir.host import OPERATORS, Formula, HostValue

# Work is counted in arithmetic ops of one unit. This much takes about ten microseconds.
WORK_WORTH_A_THREAD = 1 << 20
_ACCESS_WORK, _ATOMIC_WORK = 8, 64
# These keep the formula short, and its value inside 64 bits.
_MOST_WORK, _MOST_PASSES, _MOST_TERMS = 1 << 30, 1 << 24, 8
_USUAL_LANES, _NEGLIGIBLE_PASSES = 16, 16


def estimate_work(kernel: Kernel, lanes: int) -> HostValue:
    """Of one cube, or one position of an `over` launch. A loop whose length the host cannot know
    is taken to be worth a thread."""
    units = kernel.signature.units_per_cube * max(_USUAL_LANES // lanes, 1)
    return _combine("mul", _work_of(kernel.body), units)


def _combine(
    operator: Literal["add", "mul", "min", "max", "floordiv"], left: HostValue, right: HostValue
) -> HostValue:
    if isinstance(left, int) and isinstance(right, int):
        return OPERATORS[operator](left, right)
    return Formula(operator, left, right)


def _work_of(region: Region) -> HostValue:
    fixed = 1
    terms: list[HostValue] = []
    for op in region.ops:
        is_access = type(op.attr) is Memory
        fixed += _ATOMIC_WORK if op.code in ops.ATOMICS else _ACCESS_WORK if is_access else 1
        for inner in op.regions:
            work = _work_of(inner) if op.code is ops.IF else _work_of_loop(op)
            if isinstance(work, int):
                fixed += work
            else:
                terms.append(work)
    if len(terms) > _MOST_TERMS:
        return WORK_WORTH_A_THREAD
    return reduce(partial(_combine, "add"), [*terms, fixed])


def _work_of_loop(loop: Op) -> HostValue:
    """Takes a range to start at zero, or to end there if it descends."""
    step = constant_of(loop.args[2]) if loop.code is ops.FOR else None
    length = _rough_value(loop.args[step > 0]) if step else None
    if not step or length is None:
        return WORK_WORTH_A_THREAD
    passes = _combine("floordiv", length, abs(step)) if abs(step) > 1 else length
    start = _rough_value(loop.args[step < 0])
    if start is not None and not (isinstance(start, int) and start >= -_NEGLIGIBLE_PASSES):
        passes = _combine("add", passes, _combine("max", _combine("mul", start, -1), 0))
    passes = _combine("max", _combine("min", passes, _MOST_PASSES), 1)
    return _combine("min", _combine("mul", _work_of(loop.regions[0]), passes), _MOST_WORK)


def _rough_value(value: Op) -> HostValue | None:
    """Within bounds that keep a formula from overflowing."""
    if value.code in (ops.CONST, ops.PARAM):
        return _combine("max", _combine("min", value.attr, _MOST_WORK), -_MOST_WORK)
    if value.code in (ops.ADD, ops.SUB):
        distance = constant_of(value.args[1])
        if distance is not None and abs(distance) <= _NEGLIGIBLE_PASSES:
            return _rough_value(value.args[0])
    return None
