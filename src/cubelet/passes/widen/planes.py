"""The plane ops, on a vector that is exactly one plane."""

from __future__ import annotations

from typing import Any

import numpy as np

from cubelet.ir import ops
from cubelet.ir.core import Effect, Op
from cubelet.ir.fold import constant_of
from cubelet.ir.types import U32
from cubelet.passes.widen.lanes import is_full
from cubelet.passes.widen.state import WideningState

_MOST_FOLDED_DEPTH = 8


def plane_op(w: WideningState, op: Op) -> Op:
    b, code, dtype = w.builder, op.code, op.type.element
    if w.lanes == 1:
        return _alone(w, op)
    if code is ops.PLANE_ELECT:
        return b.emit(ops.EQ, w.numbers(), w.splat(w.first(w.mask)))
    if code is ops.PLANE_SHUFFLE:
        return _shuffle(w, op, *op.args)
    value = w.vector(op.args[0])
    if code is ops.PLANE_ANY:
        return w.any(w.both(w.mask, value))
    if code is ops.PLANE_ALL:
        return b.not_(w.any(w.both(w.mask, b.not_(value))))
    if code is ops.PLANE_BALLOT:
        first = 32 * op.args[1].attr
        if first >= w.lanes:
            return b.const(0, U32)
        return b.convert(b.with_const(ops.SHR, w.bits(w.both(w.mask, value)), first), U32)
    combiner = ops.PLANE_COMBINERS.get(code, ops.ADD)
    value = w.select(w.mask, value, w.neutral(combiner, dtype))
    if code is ops.PLANE_INCLUSIVE_SUM:
        return w.inclusive_sums(value)
    return w.exclusive_sums(value) if code is ops.PLANE_EXCLUSIVE_SUM else w.reduce(combiner, value)


def _alone(w: WideningState, op: Op) -> Op:
    b = w.builder
    if op.code is ops.PLANE_ELECT:
        return b.true
    if op.code is ops.PLANE_EXCLUSIVE_SUM or (op.code is ops.PLANE_BALLOT and op.args[1].attr):
        return b.const(0, op.type)
    value = w.value(op.args[0])
    return b.convert(value, U32) if op.code is ops.PLANE_BALLOT else value


def _shuffle(w: WideningState, op: Op, old: Op, lane: Op) -> Op:
    b = w.builder
    if w.shapes.of(op):
        return w.value(old) if w.shapes.stride(old) == 0 else w.in_lane(old, w.value(lane))
    value, known = w.vector(old), _known_lanes(w, lane, _MOST_FOLDED_DEPTH)
    mask = w.full if op.attr else w.mask
    if known is not None:
        places = [int(k) if 0 <= k < w.lanes else own for own, k in enumerate(known)]
        present = mask if is_full(mask) else w.permute(mask, mask, places)
        return w.select(present, w.permute(value, value, places), value)
    source = w.compact(lane)
    inside = b.with_const(ops.IN_RANGE, source, w.lanes)
    source = b.with_const(ops.AND, source, w.lanes - 1)

    def fetched(values: Op) -> Op:
        if source.type.lanes == 1 or values.code is ops.CONST:
            return w.splat(w.extract(values, source))
        return b.emit(ops.LOAD, source, w.full, attr=w.staged(values))

    return w.select(w.both(w.splat(inside), fetched(mask)), fetched(value), value)


def _known_lanes(w: WideningState, old: Op, depth: int) -> Any:
    """The value in each lane, if it is the same in every plane and known now."""
    dtype = old.type.element.dtype
    if old.code is ops.CONST:
        return np.full(w.lanes, old.attr, dtype)
    if old.code is ops.UNIT_POS and w.kernel.signature.units_per_cube == w.lanes:
        return np.arange(w.lanes, dtype=dtype)
    if old.code is ops.AND and constant_of(old.args[1]) in range(w.lanes):
        shape = w.shapes.of(old.args[0])
        if shape and shape.multiple >= w.lanes:
            return (np.arange(w.lanes) * shape.stride & old.args[1].attr).astype(dtype)
    if old.code.effect is not Effect.PURE or not old.code.exact or not depth:
        return None
    operands = [_known_lanes(w, arg, depth - 1) for arg in old.args]
    return None if any(x is None for x in operands) else ops.evaluate(old, operands)
