"""Removes the ops, results and carried values that nothing observable depends on."""

from __future__ import annotations

from collections.abc import Sequence

from cubelet.ir import ops
from cubelet.ir.builder import Values
from cubelet.ir.core import Effect, Kernel, Memory, Op, Region
from cubelet.ir.rewriter import Rewriter
from cubelet.ir.types import VOID
from cubelet.passes.structure import breaks_of, carried_of, initial_of


def remove_dead_code(kernel: Kernel) -> Kernel:
    liveness = _Liveness(kernel)
    if liveness.live.issuperset(liveness.defined) and not liveness.unchanging:
        return kernel
    return _Sweep(kernel, liveness).run()


class _Liveness:
    def __init__(self, kernel: Kernel) -> None:
        self.live: set[Op] = set()
        self.defined: list[Op] = []
        self.unchanging: dict[Op, Op] = {}
        """The initial value of each carried value, and its result, that its loop never changes."""
        self._needs: dict[Op | Memory, list[Op]] = {}
        self._pending: list[Op] = []
        self._scan(kernel.body, None)
        while self._pending:
            op = self._pending.pop()
            if op not in self.live:
                self.live.add(op)
                self._pending += self._needs.get(op, ())
                if type(op.attr) is Memory:
                    self._pending += self._needs.pop(op.attr, ())

    def _scan(self, region: Region, parent: Op | None) -> None:
        self.defined += region.ops
        for op in region.ops:
            code = op.code
            if code.effect is Effect.CONTROL:
                needs = self._scan_control(op)
            else:
                needs = list(op.args)
                self._needs.update((result, [op]) for result in op.results)
                if _only_writes_local_memory(op):
                    self._needs.setdefault(op.attr, []).append(op)
                elif code.effect in (Effect.WRITE, Effect.REPORT):
                    self._pending.append(op)
            if parent:
                needs.append(parent)
            self._needs[op] = needs

    def _scan_control(self, op: Op) -> list[Op]:
        for region in op.regions:
            self._scan(region, op)
        self.defined += op.results
        if op.code is ops.IF:
            for result, *yields in zip(op.results, *(r.yields for r in op.regions), strict=True):
                self._needs[result] = [op, *yields]
        if op.code in (ops.IF, ops.BREAK_IF):
            return [op.args[0]]
        breaks = breaks_of(op)
        slots = zip(op.results, carried_of(op), initial_of(op), op.regions[0].yields, strict=True)
        for position, (result, carried, initial, following) in enumerate(slots):
            updates = [following, *(exit.args[position + 1] for exit in breaks)]
            if all(value is carried or value is initial for value in updates):
                self.unchanging[result] = self.unchanging[carried] = initial
                self._needs[result] = self._needs[carried] = [initial]
            else:
                self._needs[result] = [op, initial, *updates]
                self._needs[carried] = [result]
        return [*op.args[:3], *breaks] if op.code is ops.FOR else breaks


def _only_writes_local_memory(op: Op) -> bool:
    is_local = type(op.attr) is Memory and op.attr.space == "local"
    return is_local and op.code.effect is Effect.WRITE and op.type is VOID and not op.results


class _Sweep(Rewriter):
    def __init__(self, kernel: Kernel, liveness: _Liveness) -> None:
        super().__init__(kernel)
        self._live, self._unchanging = liveness.live, liveness.unchanging

    def run(self) -> Kernel:
        self._sweep(self.kernel.body, ())
        return self.finish()

    def value(self, old: Op) -> Op:
        initial = self._unchanging.get(old)
        return self.value(initial) if initial else super().value(old)

    def _kept(self, values: Sequence[Op], positions: Sequence[int]) -> list[Op]:
        return [self.value(values[position]) for position in positions]

    def _sweep(self, region: Region, positions: Sequence[int]) -> list[Op]:
        """Emits the live ops, and returns the yields at the `positions` of the live results."""
        for op in region.ops:
            if op not in self._live:
                continue
            self.builder.location = op.location
            if op.regions:
                self._sweep_control(op)
            elif op.code is ops.BREAK_IF:
                results = self._kept(op.args[1:], positions)
                self.builder.emit(ops.BREAK_IF, self.value(op.args[0]), *results)
            else:
                new = self.copy(op, [self.values.get(arg) or self.value(arg) for arg in op.args])
                if isinstance(new, Op):
                    self.values[op] = new
                else:
                    self.values.update(zip(op.results, new, strict=True))
        return self._kept(region.yields, positions)

    def _sweep_control(self, op: Op) -> None:
        builder, region = self.builder, op.regions[0]
        kept = [
            position
            for position, result in enumerate(op.results)
            if result in self._live and result not in self._unchanging
        ]

        def body(*params: Op) -> Values:
            counter = region.params[:1] if op.code is ops.FOR else ()
            carried = carried_of(op)
            old = [*counter, *(carried[position] for position in kept)]
            self.values.update(zip(old, params, strict=True))
            return self._sweep(region, kept)

        if op.code is ops.IF:
            results = builder.if_(
                self.value(op.args[0]),
                lambda: self._sweep(region, kept),
                lambda: self._sweep(op.regions[1], kept),
            )
        elif op.code is ops.FOR:
            start, stop, step = map(self.value, op.args[:3])
            initial = self._kept(initial_of(op), kept)
            results = builder.for_(start, stop, step, initial, body, op.attr)
        else:
            results = builder.loop(self._kept(op.args, kept), body, op.attr)
        self.values.update(zip((op.results[position] for position in kept), results, strict=True))
