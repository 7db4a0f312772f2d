"""Range analysis: removes the checks and guards that cannot fail, and simplifies what it decides.

A check may be dropped on an assumption about the launch's shapes, counts and integer arguments,
which the launcher then tests. Conditions that the user wrote are folded only where they are true
outright, so that no assumption rests on an accident of one launch's sizes.
"""

from __future__ import annotations

from collections.abc import Callable

from cubelet.ir import ops
from cubelet.ir.builder import Values as Results
from cubelet.ir.core import Kernel, Memory, Op, Region
from cubelet.ir.host import HostValue
from cubelet.ir.rewriter import Rewriter
from cubelet.ir.types import BOOL
from cubelet.passes.ranges.assumptions import both
from cubelet.passes.ranges.atoms import Needs
from cubelet.passes.ranges.induction import Induction
from cubelet.passes.ranges.values import Values

_WITH_KNOWN_SIGNS = {ops.FLOORDIV: ops.QUOT, ops.MOD: ops.REM}
_FOLDED = {ops.LT, ops.LE, ops.EQ, ops.NE, ops.IN_RANGE}


def remove_checks(kernel: Kernel, holds: Callable[[HostValue], bool] | None = None) -> Kernel:
    """`holds(v)` says whether `v >= 0` in the launch at hand. With none, nothing is assumed."""
    return _RemoveChecks(kernel, holds).run()


def _repeats_guard(condition: Op, chosen: Op, otherwise: Op) -> bool:
    """Whether a choice is that of `x.get(index, 0)`: under a false guard, the load gives zero."""
    load = chosen.attr[0] if chosen.code is ops.RESULT else chosen
    is_zero = otherwise.code is ops.CONST and repr(otherwise.attr) in ("0", "0.0")  # Not -0.0.
    return is_zero and load.code in (ops.LOAD, ops.LOAD_WIDE) and load.args[1] is condition


class _RemoveChecks(Rewriter):
    def __init__(self, kernel: Kernel, holds: Callable[[HostValue], bool] | None) -> None:
        super().__init__(kernel)
        self._ranges = Values(kernel, holds)
        self._simplified: dict[Op, Op] = {}
        """What is left, in this scope, of each guard and condition of a check."""
        self._checked: set[Op] = set()
        pending = [op.args[0] for op in kernel.body.walk() if op.code is ops.CHECK]
        while pending:
            condition = pending.pop()
            if condition.code is ops.AND and condition not in self._checked:
                pending += condition.args
            self._checked.add(condition)

    def run(self) -> Kernel:
        self.inline(self.kernel.body)
        made = self._ranges.assumptions.formulas()
        return self.finish(assumptions=(*self.kernel.assumptions, *made))

    def _accept(self, needs: Needs | None) -> bool:
        if needs:
            self._ranges.assumptions.make(needs)
        return needs is not None

    def rewrite(self, op: Op, args: list[Op]) -> Op | Results | None:
        code, ranges = op.code, self._ranges
        if code is ops.IF:
            return self._branch(op, args[0])
        if op.regions:
            return self._loop(op, args)
        if code is ops.CHECK:
            args[0] = self._simplify(op.args[0])
        elif type(op.attr) is Memory and len(args) > 1 and args[1].type is BOOL:
            args[1] = self._simplify(op.args[1])
        elif code is ops.BREAK_IF:
            ranges.assume(op.args[0], False)
        elif code is ops.SELECT and _repeats_guard(*op.args):
            return args[1]
        elif args and args[0].type.element.is_integer and (new := self._fold(op, args)):
            return new
        return self.copy(op, args)

    def _simplify(self, condition: Op, depth: int = 0) -> Op:
        new = self.value(condition)
        if new.code is ops.CONST:
            return new
        if condition not in self._simplified:
            if condition.code is ops.AND and depth < 16:
                parts = [self._simplify(part, depth + 1) for part in condition.args]
                new = self.builder.emit(ops.AND, *parts)
            elif self._accept(self._ranges.decide(condition, True, condition in self._checked)):
                new = self.builder.true
            self._ranges.remember(self._simplified, condition, new)
        return self._simplified[condition]

    def _fold(self, op: Op, args: list[Op]) -> Op | None:
        code, ranges, b = op.code, self._ranges, self.builder
        if code in _FOLDED and op not in self._checked:
            for truth in (True, False):
                if self._accept(ranges.decide(op, truth, assuming=False)):
                    ranges.settle(op, truth)
                    return b.const(truth, BOOL)
        elif code in _WITH_KNOWN_SIGNS:
            positive = ranges.at_or_above(op.args[1], 1)
            if self._accept(both(positive, ranges.at_or_above(op.args[0], 0))):
                return b.emit(_WITH_KNOWN_SIGNS[code], *args)
        elif code in (ops.MIN, ops.MAX):
            x, y = map(ranges.form, op.args)
            gap = y.value - x.value if code is ops.MIN else x.value - y.value
            for winner, lead in zip(args, (gap, -gap), strict=True):
                if self._accept(both(x.needs, y.needs, ranges.prove(lead, assuming=False))):
                    return winner
        return None

    def _branch(self, op: Op, condition: Op) -> Results:
        def arm(region: Region, truth: bool) -> Results:
            with self._ranges.scope():
                if region.ops:
                    self._ranges.assume(op.args[0], truth)
                return self.inline(region)

        then, otherwise = op.regions
        return self.builder.if_(condition, lambda: arm(then, True), lambda: arm(otherwise, False))

    def _loop(self, op: Op, args: list[Op]) -> Results:
        induction = Induction(self._ranges, op)
        attr = self._cannot_overflow(op) or None if op.code is ops.FOR else op.attr
        types = [param.type for param in op.regions[0].params]
        with self._ranges.scope(), self.builder.inside(self.builder.open_loop(types)) as body:
            induction.enter()
            body.yields = tuple(self.inline(op.regions[0], body.params))
        induction.leave()
        return self.builder.close_loop(op.code, args, body, attr)

    def _cannot_overflow(self, loop: Op) -> bool:
        """Whether the step is positive, and the counter's first value past the stop fits."""
        _, stop, step = map(self._ranges.form, loop.args[:3])
        room = -(stop.value + step.value - 1) + loop.args[1].type.element.max
        ascends = self._ranges.at_or_above(loop.args[2], 1)
        return self._accept(both(ascends, stop.needs, self._ranges.prove(room)))
