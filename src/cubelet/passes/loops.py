"""Lowers `for` to `loop`, in a form whose counter cannot overflow into an extra pass."""

from __future__ import annotations

from cubelet.ir import ops
from cubelet.ir.builder import Values
from cubelet.ir.core import Kernel, Op
from cubelet.ir.fold import constant_of
from cubelet.ir.rewriter import Rewriter
from cubelet.passes.structure import holds_any, unsigned


def lower_loops(kernel: Kernel) -> Kernel:
    return _LowerLoops(kernel).run() if holds_any(kernel.body, {ops.FOR}) else kernel


def _safe_direction(loop: Op, stop: Op, step: Op) -> int:
    """The sign of the step if the counter's first value past `stop` fits its type, else zero."""
    stride, last, dtype = constant_of(step), constant_of(stop), stop.type.element
    if not stride:
        return 1 if loop.attr else 0
    sign = 1 if stride > 0 else -1
    fits = last is not None and dtype.min <= last - sign + stride <= dtype.max
    return sign if loop.attr or stride == sign or fits else 0


class _LowerLoops(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self._counters: Values = ()
        """What the innermost loop carries besides its own values."""

    def rewrite(self, op: Op, args: list[Op]) -> Op | Values | None:
        if op.code is ops.BREAK_IF:
            return self.copy(op, [*args, *self._counters])
        if op.code not in (ops.FOR, ops.LOOP):
            return self.copy(op, args)
        outer, self._counters = self._counters, ()
        results = self._lower(op, *args) if op.code is ops.FOR else self.copy(op, args)
        self._counters = outer
        return results

    def _lower(self, op: Op, start: Op, stop: Op, step: Op, *initial: Op) -> Values:
        b, own = self.builder, len(initial)
        direction = _safe_direction(op, stop, step)

        def iterate(done: Op, params: Values) -> list[Op]:
            b.emit(ops.BREAK_IF, done, *params)
            self._counters = params[own:]
            following = self.inline(op.regions[0], (params[own], *params[:own]))
            b.location = op.location
            return [*following, b.emit(ops.ADD, params[own], step)]

        def compare_counter(*params: Op) -> Values:
            low, high = (stop, params[own])[::direction]
            return iterate(b.emit(ops.LE, low, high), params)

        if direction:
            return b.loop((*initial, start), compare_counter)[:own]

        # The distance left to go always fits the unsigned type.
        ascending = b.emit(ops.LT, b.const(0, step.type), step)
        low = b.emit(ops.SELECT, ascending, start, stop)
        high = b.emit(ops.SELECT, ascending, stop, start)
        distance = b.emit(ops.SUB, b.emit(ops.MAX, high, low), low)
        stride = b.emit(ops.SELECT, ascending, step, b.emit(ops.NEG, step))
        distance, stride = (b.convert(value, unsigned(step.type)) for value in (distance, stride))

        def count_down(*params: Op) -> Values:
            left = params[-1]
            following = iterate(b.with_const(ops.EQ, left, 0), params)
            return [*following, b.emit(ops.SUB, left, b.emit(ops.MIN, left, stride))]

        return b.loop((*initial, start, distance), count_down)[:own]
