"""Moves what is the same in every pass of a loop to just before it."""

from __future__ import annotations

from cubelet.ir import ops
from cubelet.ir.builder import Values
from cubelet.ir.core import Effect, Kernel, Op
from cubelet.ir.fold import constant_of
from cubelet.ir.rewriter import Rewriter
from cubelet.passes.structure import holds_any

_LOOPS = (ops.FOR, ops.LOOP)


def hoist_invariants(kernel: Kernel) -> Kernel:
    return _Hoist(kernel).run() if holds_any(kernel.body, _LOOPS) else kernel


class _Hoist(Rewriter):
    """An op is invariant when its operands have been copied already, before its loop has."""

    def rewrite(self, op: Op, args: list[Op]) -> Op | Values | None:
        if op in self.values:
            return None
        # On the CPU, a value that lives across a barrier is kept in memory.
        if op.code in _LOOPS and not (
            self.kernel.target.language == "llvm" and holds_any(op.regions[0], ops.CUBE_BARRIERS)
        ):
            self._hoist(op, is_entered=op.code is ops.FOR)
            self.builder.location = op.location
        return self.copy(op, args)

    def _hoist(self, loop: Op, is_entered: bool) -> None:
        """Loads and checks move only from where the first pass is sure to reach them, if it is
        known when that pass `is_entered`; a check also waits its turn behind other reports."""
        b, is_first_report = self.builder, True
        for op in loop.regions[0].ops:
            code = op.code
            if op in self.values:
                continue
            b.location = op.location
            if code in _LOOPS:
                self._hoist(op, is_entered=False)
            elif all(arg in self.values or arg.code.effect is Effect.LEAF for arg in op.args):
                args = [self.value(arg) for arg in op.args]
                if code.effect is Effect.PURE:
                    self.values[op] = b.emit(code, *args, attr=op.attr, type=op.type)
                elif is_entered and code is ops.LOAD and op.attr.frozen:
                    guard = b.emit(ops.AND, args[1], self._runs(loop))
                    self.values[op] = b.emit(code, args[0], guard, attr=op.attr)
                elif is_entered and code is ops.CHECK and is_first_report:
                    passes = b.emit(ops.OR, args[0], b.not_(self._runs(loop)))
                    self.values[op] = b.emit(code, passes, *args[1:], attr=op.attr)
                    continue
            is_entered &= code is not ops.BREAK_IF
            is_first_report &= code.effect is not Effect.REPORT and not op.regions

    def _runs(self, loop: Op) -> Op:
        b = self.builder
        start, stop, step = map(self.value, loop.args[:3])
        stride = 1 if loop.attr else constant_of(step)
        ascends = (
            b.const(stride > 0, b.true.type)
            if stride
            else b.emit(ops.LT, b.const(0, step.type), step)
        )
        return b.emit(ops.SELECT, ascends, b.emit(ops.LT, start, stop), b.emit(ops.LT, stop, start))
