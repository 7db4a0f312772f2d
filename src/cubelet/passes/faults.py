"""Lowers `check` and `print` to ordinary ops on the status words (see `cubelet.ir.status`).

A failed check only notes its site and values in a small local array. One epilogue reports the note.
"""

from __future__ import annotations

from collections.abc import Iterator

from cubelet.errors import CompileError, Location
from cubelet.ir import ops, status
from cubelet.ir.async_ops import TEST_BARRIER
from cubelet.ir.builder import Values
from cubelet.ir.core import Effect, Kernel, Memory, Op, OpCode, Region, Report
from cubelet.ir.host import Slot
from cubelet.ir.rewriter import Rewriter
from cubelet.ir.types import BOOL, I32, U32, U64, DType
from cubelet.passes.structure import holds_any
from cubelet.passes.uniformity import Uniformity, check_barriers

# A `while` loop that must ask other units about faults does so once in this many passes.
_POLL_PERIOD = 256
# A GPU's status words may lie across a bus, which all its waiting units would jam.
_PERIOD_ACROSS_A_BUS = 1 << 16
_WAITING_OPS = ops.ATOMICS - {ops.ATOMIC_STORE} | {TEST_BARRIER}
# In place of a site: the unit has learnt of another's fault, and waits no more.
_GAVE_UP = U32.max


def lower_faults(kernel: Kernel) -> Kernel:
    if not holds_any(kernel.body, (ops.CHECK, ops.PRINT)):
        return kernel
    lowering = _LowerFaults(kernel)
    lowered = lowering.run()
    # Units may now leave loops early, which changes the plane ops that whole planes reach.
    return check_barriers(lowered) if lowering.stoppable else lowered


def _stoppable_loops(region: Region, after_check: bool) -> Iterator[Op]:
    """The user's `while` loops that can run after a fault, or wait for a unit that has one."""
    for op in region.ops:
        if op.regions:
            checks = any(holds_any(inner, (ops.CHECK,)) for inner in op.regions)
            if op.code is ops.LOOP and op.attr and (after_check or checks or _waits(op)):
                yield op
            for inner in op.regions:
                yield from _stoppable_loops(
                    inner, after_check or (checks and op.code is not ops.IF)
                )
            after_check |= checks
        after_check |= op.code is ops.CHECK


def _waits(loop: Op) -> bool:
    return holds_any(loop.regions[0], _WAITING_OPS)


def _is_barrier_wait(loop: Op) -> bool:
    return any(op.code is TEST_BARRIER for op in loop.regions[0].ops)


def _loops_left_together(kernel: Kernel, stoppable: set[Op]) -> set[Op]:
    """Those that a whole cube must leave at once, for its units to meet at the same barriers."""
    if not stoppable or not holds_any(kernel.body, ops.CUBE_BARRIERS):
        return set()
    together = {loop for loop in stoppable if holds_any(loop.regions[0], ops.CUBE_BARRIERS)}
    if not any(Uniformity(kernel, stoppable - together).split_barriers()):
        return together
    uniformity = Uniformity(kernel)
    return {loop for loop in stoppable if not uniformity.of(loop.regions[0])}


class _LowerFaults(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        checks = [op for op in kernel.body.walk() if op.code is ops.CHECK]
        sizes = [sum(status.words_of(v.type.element) for v in op.args[1:]) for op in checks]
        for check, size in zip(checks, sizes, strict=True):
            if status.FAULT + status.RECORD_HEADER + size > status.LOG:
                raise CompileError("this message has too many run-time values", check.location)
        self.stoppable = set(_stoppable_loops(kernel.body, False)) if checks else set()
        self._left_together = _loops_left_together(kernel, self.stoppable)
        self._has_waiters = any(map(_waits, self.stoppable))
        self._status = Memory("global", U32, "status", align=16)
        # Word zero is the site of the unit's first fault, or zero. Its values follow.
        self._note = Memory("local", U32, "fault", 1 + max(sizes, default=-1), 4)
        self._vote = Memory("shared", U32, "faulted", 1, 4, location=kernel.location)
        self._program = self.builder.param(Slot("program"), U32)
        self._sites: dict[tuple[Report, tuple[DType, ...], Location | None], int] = {}
        self._passes: Values = ()
        """The count of passes, if the innermost loop carries one."""

    def run(self) -> Kernel:
        if self._note.size:
            self._access(ops.STORE, self._note, 0, 0)
        self.inline(self.kernel.body)
        if self._note.size:
            self.builder.location = self.kernel.location
            self.builder.if_(self._has_own_fault(), self._report_note)
        return self.finish(reports=tuple(self._sites))

    def rewrite(self, op: Op, args: list[Op]) -> Op | Values | None:
        b = self.builder
        if op.code is ops.CHECK:
            return b.if_(b.not_(args[0]), lambda: self._note_fault(op, args[1:]))
        if op.code is ops.PRINT:
            self._print(op, args)
            return None
        if op.code is ops.BREAK_IF:
            return self.copy(op, [*args, *self._passes])
        if op.code not in (ops.FOR, ops.LOOP):
            return self.copy(op, args)
        outer, self._passes = self._passes, ()
        results = self._stoppable_loop(op, args) if op in self.stoppable else self.copy(op, args)
        self._passes = outer
        return results

    def _access(
        self,
        code: OpCode,
        memory: Memory,
        word: Op | int,
        *values: Op | int,
        guard: Op | None = None,
    ) -> Op:
        b = self.builder
        offset = word if isinstance(word, Op) else b.const(word, I32)
        operands = [v if isinstance(v, Op) else b.const(v, U32) for v in values]
        return b.emit(code, offset, guard or b.true, *operands, attr=memory)

    def _has_faulted(self) -> Op:
        return self.builder.with_const(ops.NE, self._access(ops.LOAD, self._note, 0), 0)

    def _has_own_fault(self) -> Op:
        if not self._has_waiters:
            return self._has_faulted()
        b, site = self.builder, self._access(ops.LOAD, self._note, 0)
        return b.emit(ops.AND, self._has_faulted(), b.with_const(ops.NE, site, _GAVE_UP))

    def _record(self, op: Op, values: Values) -> list[Op]:
        """The site of a check or print, and its values as words."""
        b = self.builder
        key = (op.attr, tuple(value.type.element for value in values), op.location)
        words = [b.const(self._sites.setdefault(key, len(self._sites) + 1), U32)]
        for value in values:
            if value.type is BOOL:
                words.append(b.convert(value, U32))
            elif value.type.element.bits == 32:
                words.append(b.emit(ops.BITCAST, value, attr=U32))
            else:
                bits = b.emit(ops.BITCAST, value, attr=U64)
                words += [b.convert(bits, U32), b.convert(b.with_const(ops.SHR, bits, 32), U32)]
        return words

    def _note_fault(self, check: Op, values: Values) -> None:
        b = self.builder
        is_first = b.not_(self._has_faulted())
        for position, word in enumerate(self._record(check, values)):
            self._access(ops.STORE, self._note, position, word, guard=is_first)
        if self._has_waiters:
            # Not left to the epilogue: a barrier may hold this unit until the waiters arrive.
            stopped = b.not_(self._program)
            self._access(ops.ATOMIC_STORE, self._status, status.STOPPED, stopped, guard=is_first)

    def _raise_flag(self, flag: int) -> Op:
        """Sets a bit of the flags, and returns whether this unit was the first to."""
        b = self.builder

        def is_clear(flags: Op) -> Op:
            return b.with_const(ops.EQ, b.with_const(ops.AND, flags, flag), 0)

        wanted = b.true
        if self.kernel.target.language != "llvm":
            # The words may lie across a bus, where millions of atomic writes would take minutes.
            wanted = is_clear(self._access(ops.ATOMIC_LOAD, self._status, status.FLAGS))
        before = self._access(ops.ATOMIC_OR, self._status, status.FLAGS, flag, guard=wanted)
        return b.emit(ops.AND, wanted, is_clear(before))

    def _report_note(self) -> None:
        def write() -> None:
            site, *values = (self._access(ops.LOAD, self._note, k) for k in range(self._note.size))
            for position, word in enumerate((site, self._program, *values)):
                self._access(ops.STORE, self._status, status.FAULT + position, word)

        self.builder.if_(self._raise_flag(status.FAULTED), write)

    def _print(self, op: Op, values: Values) -> None:
        b = self.builder
        site, *words = self._record(op, values)
        record = (site, self._program, *words)
        # Asking only while there is room keeps the count of used words from wrapping.
        used = self._access(ops.ATOMIC_LOAD, self._status, status.LOG_USED)
        asks = b.with_const(ops.LT, used, status.LOG_WORDS)
        start = self._access(ops.ATOMIC_ADD, self._status, status.LOG_USED, len(record), guard=asks)
        fits = b.with_const(ops.LE, b.with_const(ops.ADD, start, len(record)), status.LOG_WORDS)

        def write() -> None:
            for position, word in enumerate(record):
                offset = b.with_const(ops.ADD, b.convert(start, I32), status.LOG + position)
                self._access(ops.STORE, self._status, offset, word)
            self._raise_flag(status.PRINTED)

        def drop() -> None:
            self._raise_flag(status.DROPPED)

        b.if_(b.emit(ops.AND, asks, fits), write, drop)

    def _stoppable_loop(self, loop: Op, initial: Values) -> Values:
        b, own, region = self.builder, len(initial), loop.regions[0]
        polls = loop in self._left_together or _waits(loop)

        def body(*params: Op) -> Values:
            self._passes = params[own:]
            passes = [b.with_const(ops.ADD, count, 1) for count in self._passes]
            if polls:
                is_due = self._is_multiple(passes[0], _POLL_PERIOD)
                (stop,) = b.if_(is_due, lambda: [self._must_stop(loop, *passes)], lambda: [b.false])
            else:
                stop = self._must_stop(loop)
            if _is_barrier_wait(loop):
                stop = self._give_up_if(stop)
            b.emit(ops.BREAK_IF, stop, *params)
            return [*self.inline(region, params[:own]), *passes]

        return b.loop([*initial, b.const(0, U32)] if polls else initial, body)[:own]

    def _is_multiple(self, count: Op, period: int) -> Op:
        return self.builder.with_const(ops.EQ, self.builder.with_const(ops.REM, count, period), 0)

    def _give_up_if(self, condition: Op) -> Op:
        """Makes the unit's later loops stop too. Gives whether it has faulted or given up."""
        b, has_faulted = self.builder, self._has_faulted()
        gives_up = b.emit(ops.AND, condition, b.not_(has_faulted))
        self._access(ops.STORE, self._note, 0, _GAVE_UP, guard=gives_up)
        return b.emit(ops.OR, condition, has_faulted)

    def _must_stop(self, loop: Op, passes: Op | None = None) -> Op:
        b, stop = self.builder, self._has_faulted()
        if passes is not None and _waits(loop):
            # A wait at a barrier object sleeps in each pass, so it asks seldom enough.
            is_near = self.kernel.target.language == "llvm" or _is_barrier_wait(loop)
            asks = None if is_near else self._is_multiple(passes, _PERIOD_ACROSS_A_BUS)
            stopped = self._access(ops.ATOMIC_LOAD, self._status, status.STOPPED, guard=asks)
            stop = self._give_up_if(b.emit(ops.EQ, stopped, b.not_(self._program)))
        if loop in self._left_together:
            self._access(ops.STORE, self._vote, 0, 0)
            b.emit(ops.SYNC_CUBE)
            self._access(ops.STORE, self._vote, 0, 1, guard=stop)
            return b.with_const(ops.NE, self._access(ops.UNIFORM_LOAD, self._vote, 0), 0)
        if any(op.code.effect is Effect.PLANE and op.attr for op in loop.regions[0].walk()):
            return b.emit(ops.PLANE_ANY, stop, attr=True)
        return stop
