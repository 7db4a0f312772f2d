"""Operations across the units of a plane that reach them together."""

from __future__ import annotations

from typing import Any

from cubelet.errors import OverflowFault
from cubelet.frontend.arithmetic import extreme, promote
from cubelet.frontend.casts import cast, integer, scalar, truth_op, typed
from cubelet.frontend.context import current
from cubelet.frontend.values import Value
from cubelet.frontend.vectors import Vec
from cubelet.ir import ops
from cubelet.ir.core import Op, OpCode
from cubelet.ir.types import F32, I32, INDEX, U32
from cubelet.lang.topology import UNIT_POS_PLANE, require_cubes


def _emit(code: OpCode, *operands: Op) -> Op:
    require_cubes(code.name)
    return current().builder.emit(code, *operands)


def _combine(code: OpCode, value: Any) -> Any:
    if isinstance(value, Vec):
        return Vec(_combine(code, component) for component in value)
    dtype, (operand,) = promote(scalar(value))
    result = Value(_emit(code, operand), dtype)
    if dtype is INDEX and code not in (ops.PLANE_MIN, ops.PLANE_MAX):
        _check_index_total(code, Value(operand, INDEX), result)
    return result


def _check_index_total(code: OpCode, value: Value, total: Value) -> None:
    """A total that wrapped is far from the same total taken in floats."""
    context = current()
    if context.checked:
        estimate = Value(_emit(code, cast(value, F32).op))
        gap = abs(estimate - cast(total, F32))
        limit = 2.0 ** (context.index_type.bits - 2)
        context.check(truth_op(gap < limit), OverflowFault, f"{code} overflows cb.index")


def plane_sum(value: Any) -> Any:
    """The sum of `value` over the plane."""
    return _combine(ops.PLANE_SUM, value)


def plane_prod(value: Any) -> Any:
    """The product of `value` over the plane."""
    return _combine(ops.PLANE_PROD, value)


def plane_min(value: Any) -> Any:
    """The least `value` of the plane, or NaN if any is."""
    return _combine(ops.PLANE_MIN, value)


def plane_max(value: Any) -> Any:
    """The greatest `value` of the plane, or NaN if any is."""
    return _combine(ops.PLANE_MAX, value)


def plane_inclusive_sum(value: Any) -> Any:
    """The sum of `value` over this unit and the lower ones."""
    return _combine(ops.PLANE_INCLUSIVE_SUM, value)


def plane_exclusive_sum(value: Any) -> Any:
    """The sum of `value` over the lower units."""
    return _combine(ops.PLANE_EXCLUSIVE_SUM, value)


def plane_all(condition: Any) -> Any:
    """Whether `condition` holds in every unit."""
    return Value(_emit(ops.PLANE_ALL, truth_op(condition)))


def plane_any(condition: Any) -> Any:
    """Whether `condition` holds in some unit."""
    return Value(_emit(ops.PLANE_ANY, truth_op(condition)))


def plane_elect() -> Any:
    """True in the lowest unit alone."""
    return Value(_emit(ops.PLANE_ELECT))


def plane_ballot(condition: Any) -> Any:
    """A vector of four u32s, with one bit for each unit in which `condition` holds."""
    context, holds = current(), truth_op(condition)
    used = range((context.kernel.plane_dim + 31) // 32)
    words = [Value(_emit(ops.PLANE_BALLOT, holds, context.builder.const(k, I32))) for k in used]
    return Vec([*words, *[cast(0, U32)] * (4 - len(words))])


def _lane(lane: Any) -> Value:
    """Any integer as an i32, those too large for a plane staying so."""
    lane = typed(integer(lane, "a lane"))
    if lane.op.type.element.bits > 32 or lane.dtype is U32:
        lane = extreme(ops.MIN, lane, 1 << 16)
        lane = lane if lane.dtype.kind == "u" else extreme(ops.MAX, lane, -(1 << 16))
    return cast(lane, I32)


def plane_shuffle(value: Any, lane: Any) -> Any:
    """`value` as the unit at `lane` has it, or the caller's own if that unit is absent."""
    if isinstance(value, Vec):
        return Vec(plane_shuffle(component, lane) for component in value)
    value = typed(value)
    return Value(_emit(ops.PLANE_SHUFFLE, value.op, _lane(lane).op), value.dtype)


def plane_broadcast(value: Any, lane: Any) -> Any:
    """`plane_shuffle` from one lane, the same for all."""
    return plane_shuffle(value, lane)


def plane_shuffle_xor(value: Any, mask: Any) -> Any:
    """`plane_shuffle` from the lane whose number differs by the bits of `mask`."""
    return plane_shuffle(value, cast(UNIT_POS_PLANE, I32) ^ _lane(mask))


def plane_shuffle_up(value: Any, distance: Any) -> Any:
    """`plane_shuffle` from `distance` lanes lower."""
    return plane_shuffle(value, cast(UNIT_POS_PLANE, I32) - _lane(distance))


def plane_shuffle_down(value: Any, distance: Any) -> Any:
    """`plane_shuffle` from `distance` lanes higher."""
    return plane_shuffle(value, cast(UNIT_POS_PLANE, I32) + _lane(distance))
