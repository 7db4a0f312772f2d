"""Widens atomics. Lanes may name the same element, so they take turns, unless all name one."""

from __future__ import annotations

from cubelet.ir import ops
from cubelet.ir.builder import Values
from cubelet.ir.core import Op
from cubelet.passes.widen import accesses
from cubelet.passes.widen.accesses import Place
from cubelet.passes.widen.state import WideningState


def atomic(w: WideningState, op: Op) -> Op | None:
    b = w.builder
    if op.code is ops.ATOMIC_LOAD and w.shapes.stride(op.args[0]) == 0:
        return accesses.load(w, op)
    place = accesses.place_of(w, op)
    accumulator, table = w.partials.accumulators.get((op, w.lanes)), w.partials.tables.get(op.attr)

    def update() -> Values:
        if accumulator:
            w.store_all(
                accumulator, _applied(w, op, w.load_all(accumulator), _operands(w, op, place))
            )
            return ()
        if not table:
            return _update(w, op, place)
        return b.if_(
            w.likely(b.with_const(ops.NE, table.size, 0)),
            lambda: _update(w, op, place._replace(memory=table.memory)),
            lambda: _update(w, op, place),
        )

    zeros = [w.filled(0, op.type.element)] if op in w.used else []
    return next(iter(b.if_(accesses.any_allowed(w, place), update, lambda: zeros)), None)


def _update(w: WideningState, op: Op, place: Place) -> Values:
    """Returns the old values, if they are used."""
    is_used, dtype, memory = op in w.used, op.attr.dtype, place.memory

    def update_one(offset: Op, *values: Op) -> Op:
        return w.builder.emit(op.code, offset, w.builder.true, *values, attr=memory)

    # A narrow element would round, or be compared, differently.
    combines = op.code in ops.ATOMIC_COMBINERS and dtype.bits >= 32
    is_count = op.code is ops.ATOMIC_ADD and dtype.is_integer
    old: Op | None
    if w.lanes == 1:
        old = update_one(place.offset, *map(w.value, op.args[2:]))
    elif combines and place.stride == 0 and (is_count or not is_used):
        old = _combined(w, op, place)
    elif combines and place.stride and memory.space != "global":
        # The lanes name different elements, which only this thread touches.
        old = accesses.load_lanes(w, place)
        accesses.store_lanes(w, place, _applied(w, op, old, w.vector(op.args[2])))
    else:
        operands = [accesses.offsets_of(w, place), *map(w.compact, op.args[2:])]
        old = w.each(place.mask, operands, update_one, dtype.register if is_used else None)
    return [old] if old and is_used else []


def _operands(w: WideningState, op: Op, place: Place) -> Op:
    """The op's operand, and one that changes nothing in the lanes that do not take part."""
    neutral = w.neutral(ops.ATOMIC_COMBINERS[op.code], op.attr.dtype)
    return w.select(place.mask, w.vector(op.args[2]), neutral)


def _applied(w: WideningState, op: Op, old: Op, operands: Op) -> Op:
    b, combiner = w.builder, ops.ATOMIC_COMBINERS[op.code]
    if combiner in (ops.MIN, ops.MAX) and op.attr.dtype.is_float:
        pair = (operands, old) if combiner is ops.MIN else (old, operands)
        return w.select(b.emit(ops.LT, *pair), operands, old)
    return b.emit(combiner, old, operands)


def _combined(w: WideningState, op: Op, place: Place) -> Op | None:
    """One atomic for all the lanes."""
    b, combiner, operands = w.builder, ops.ATOMIC_COMBINERS[op.code], _operands(w, op, place)
    memory = place.memory
    if combiner in (ops.MIN, ops.MAX):
        operands = _applied(w, op, w.neutral(combiner, memory.dtype), operands)  # Drops NaN.
    old = b.emit(op.code, place.offset, b.true, w.reduce(combiner, operands), attr=memory)
    if op not in w.used:
        return None
    old = b.emit(ops.ADD, w.splat(old), w.exclusive_sums(operands))
    return w.select(place.mask, old, w.filled(0, memory.dtype))
