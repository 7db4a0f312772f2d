"""Evaluates statements. `break`, `continue` and `return` become flags that guard what follows."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from cubelet.errors import AssertionFault, CompileError
from cubelet.frontend import patterns, text
from cubelet.frontend.branches import branch
from cubelet.frontend.casts import truth, truth_op
from cubelet.frontend.comprehensions import Comprehensions
from cubelet.frontend.iteration import as_counted, is_counted, needs_loop, unrolled
from cubelet.frontend.loops import Loop
from cubelet.frontend.operators import any_of, as_bool, negation, test
from cubelet.frontend.scopes import BROKE, LIVE, RESULT, RETURNED, Closure, Conflict, Scope
from cubelet.frontend.source import assigned_names
from cubelet.frontend.values import Value
from cubelet.ir import ops
from cubelet.ir.core import Op
from cubelet.ir.types import INDEX

# Up to this depth, what follows an exit nests under its guard, which tells range analysis more.
_NESTED_GUARD_DEPTH = 16
_RUNNING = {LIVE: True, BROKE: False, RETURNED: False}


@dataclass
class _Jumps:
    """The names that were bound at each jump of one loop."""

    breaks: list[frozenset[str]] = field(default_factory=list)
    continues: list[frozenset[str]] = field(default_factory=list)


class Frame(Comprehensions):
    def __init__(self, function: Closure, scope: Scope) -> None:
        super().__init__(function, scope)
        self.variables = scope.variables
        self.variables.update(_RUNNING)
        self.loops: list[_Jumps] = []
        self.depth_at_call = self.context.depth

    def run(self) -> Any:
        """The function's result."""
        definition = self.function.definition
        if isinstance(definition, ast.Lambda):
            return self.evaluate(definition.body)
        self.run_block(definition.body, lambda: self._return(None))
        result = self.variables.get(RESULT)
        if isinstance(result, Conflict):
            raise CompileError(
                f"the result of `{self.function.name}` has no one type: {result.reason}",
                self.location(definition),
                hint="return the same kind of value on every path",
            )
        return result

    def flag(self, name: str) -> bool | Op:
        return truth(self.variables[name])

    def run_block(
        self, statements: Sequence[ast.stmt], end: Callable[[], None] | None = None
    ) -> None:
        for position, statement in enumerate(statements):
            if self.variables[LIVE] is True:
                self.evaluate(statement)
            elif self.context.depth < _NESTED_GUARD_DEPTH:
                return self.if_live(functools.partial(self.run_block, statements[position:], end))
            else:
                self.if_live(functools.partial(self.evaluate, statement))
        if end:
            self.if_live(end)

    def if_live(self, action: Callable[[], Any]) -> None:
        def resume() -> None:
            self.variables.update(_RUNNING)
            action()

        def stay_out() -> None:
            self.variables[LIVE] = False
            if not any(jumps.breaks or jumps.continues for jumps in self.loops):
                self.variables[RETURNED] = True

        branch(self.flag(LIVE), resume, stay_out)

    def on_Expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def on_Pass(self, node: ast.Pass | ast.Nonlocal) -> None:
        pass

    on_Nonlocal = on_Pass

    def on_FunctionDef(self, node: ast.FunctionDef) -> None:
        function: Any = self.on_Lambda(node)
        for decorator in reversed(list(map(self.evaluate, node.decorator_list))):
            function = self.context.call(decorator, (function,), {})
        self.scope.write(node.name, function)

    def on_If(self, node: ast.If) -> None:
        condition = self.condition(node.test)
        branch(condition, lambda: self.run_block(node.body), lambda: self.run_block(node.orelse))

    def on_Match(self, node: ast.Match) -> None:
        subject = self.evaluate(node.subject)

        def try_from(position: int) -> None:
            if position == len(node.cases):
                return
            case, bindings = node.cases[position], dict[str, Any]()
            self.at(case.pattern)
            fits = test(patterns.matches(self, case.pattern, subject, bindings))

            def bind() -> None:
                for name, value in bindings.items():
                    self.scope.write(name, value)

            def passes_guard() -> Any:
                bind()
                return as_bool(self.condition(case.guard)) if case.guard else True

            def run() -> None:
                bind()
                self.run_block(case.body)

            if case.guard:
                fits = test(branch(fits, passes_guard, lambda: False))
            branch(fits, run, lambda: try_from(position + 1))

        try_from(0)

    def on_Assert(self, node: ast.Assert) -> None:
        holds = self.condition(node.test)
        if holds is True:
            return
        message = text.as_text(self.evaluate(node.msg) if node.msg else "")
        message = text.join(": " if node.msg else "", [text.as_text("assertion failed"), message])
        if holds is False and not self.context.depth and not message.values:
            raise CompileError(message.template.format())
        self.at(node)
        self.context.check(
            truth_op(as_bool(holds)), AssertionFault, message.template, *message.operands
        )

    def on_Raise(self, node: ast.Raise) -> None:
        """Reached at compile time, it refuses the kernel: how helpers reject their arguments."""
        if node.exc is None or self.context.depth > self.depth_at_call:
            raise CompileError(
                "`raise` is not supported under run-time control flow",
                hint="write `assert condition, message`",
            )
        raise self.evaluate(node.exc)

    def on_Return(self, node: ast.Return) -> None:
        self._return(self.evaluate(node.value) if node.value else None)

    def _return(self, value: Any) -> None:
        self.variables.update({RESULT: value, RETURNED: True, LIVE: False})

    def on_Break(self, node: ast.Break) -> None:
        self.loops[-1].breaks.append(self.scope.bound_names())
        self.variables.update({BROKE: True, LIVE: False})

    def on_Continue(self, node: ast.Continue) -> None:
        self.loops[-1].continues.append(self.scope.bound_names())
        self.variables[LIVE] = False

    def on_For(self, node: ast.For) -> None:
        iterable = self.evaluate(node.iter)
        is_short = isinstance(iterable, range) and not needs_loop(iterable)
        if not is_counted(iterable) or (is_short and self.function.is_plain):
            return self._unroll(node, unrolled(iterable))
        self.at(node.iter)
        counted = as_counted(iterable)
        bounds = counted.bounds()
        known = [bound.attr for bound in bounds if bound.code is ops.CONST]
        if len(known) == len(bounds) and not range(*known):
            return self.run_block(node.orelse)
        unentered = [] if len(known) == len(bounds) else [self.scope.bound_names()]

        def body(loop: Loop, counter: Op) -> list[frozenset[str]]:
            self.assign(node.target, counted.at(Value(counter, INDEX)))
            return unentered + self._run_pass(loop, node)

        self._run_loop(node, bounds, body)

    def on_While(self, node: ast.While) -> None:
        def body(loop: Loop, counter: Op) -> list[frozenset[str]]:
            goes_on = self.condition(node.test)
            ends = [] if goes_on is True else [self.scope.bound_names()]
            if ends:
                loop.leave_if(truth_op(negation(as_bool(goes_on))))
            if goes_on is not False:
                self._run_pass(loop, node)
            return ends

        self.at(node)
        self._run_loop(node, (), body)

    @contextlib.contextmanager
    def _jumps(self) -> Iterator[_Jumps]:
        self.loops.append(_Jumps())
        try:
            yield self.loops[-1]
        finally:
            self.loops.pop()

    def _unroll(self, node: ast.For, values: list[Any]) -> None:
        def run_pass(value: Any) -> None:
            self.assign(node.target, value)
            self.run_block(node.body)
            self._rejoin_continues()
            left = any_of([self.variables[BROKE], self.variables[RETURNED]])
            self.variables[LIVE] = negation(left)

        with self._jumps() as jumps, self.context.unrolling(len(values)):
            for value in values:
                self.if_live(functools.partial(run_pass, value))
        self._leave_loop(node, jumps)

    def _rejoin_continues(self) -> list[frozenset[str]]:
        """Returns the names bound at the end of a pass, if that can be reached."""
        jumps = self.loops[-1]
        paths = jumps.continues + ([] if self.flag(LIVE) is False else [self.scope.bound_names()])
        if jumps.continues:
            self.scope.keep_bound(paths)
            jumps.continues = []
        return paths

    def _run_pass(self, loop: Loop, node: ast.For | ast.While) -> list[frozenset[str]]:
        """The body of a run-time loop, with a `break_if` after each statement that may leave."""
        jumps, variables = self.loops[-1], self.variables
        for position, statement in enumerate(node.body):
            is_guarded = variables[LIVE] is not True
            self.run_block(node.body[position:] if is_guarded else [statement])
            leaves = test(any_of([variables[BROKE], variables[RETURNED]]))
            if leaves is not False:
                live, variables[LIVE] = variables[LIVE], True
                variables[BROKE] = variables[BROKE] if node.orelse else False
                self.at(statement)
                loop.leave_if(truth_op(as_bool(leaves)))
                if leaves is True:
                    return []
                variables.update(_RUNNING, **{LIVE: live if jumps.continues else True})
            if is_guarded:
                break
        ends = self._rejoin_continues()
        variables.update(_RUNNING)
        loop.leave_if(None)
        return ends

    def _run_loop(
        self,
        node: ast.For | ast.While,
        bounds: Sequence[Op],
        body: Callable[[Loop, Op], list[frozenset[str]]],
    ) -> None:
        """`body` returns the names bound on each path that ends the loop with no jump."""
        loop, jumps, ends = Loop(node, self.scope, assigned_names(node), bounds), _Jumps(), []

        def attempt(counter: Any) -> frozenset[str]:
            nonlocal jumps, ends
            with self._jumps() as jumps:
                ends = body(loop, counter)
            paths = jumps.breaks + ends
            return frozenset.union(*paths) if paths else frozenset()

        loop.run(attempt)
        if not ends and not jumps.breaks:
            self.variables[RETURNED] = True
        self.scope.keep_bound(ends)
        left = any_of([self.variables[BROKE], self.variables[RETURNED]])
        self.variables[LIVE] = bool(ends) and negation(left)
        self._leave_loop(node, jumps)

    def _leave_loop(self, node: ast.For | ast.While, jumps: _Jumps) -> None:
        """Runs the `else` for the units that did not break, then lets those that did rejoin."""
        variables = self.variables
        if node.orelse:
            broke, variables[BROKE] = self.flag(BROKE), False

            def rejoin() -> None:
                variables.update(_RUNNING)
                self.scope.keep_bound(jumps.breaks)

            def run_else() -> None:
                variables[LIVE] = negation(variables[RETURNED])
                self.run_block(node.orelse)

            branch(broke, rejoin, run_else)
            return
        ends = [] if self.flag(LIVE) is False else [self.scope.bound_names()]
        self.scope.keep_bound(jumps.breaks + ends if jumps.breaks else [])
        variables.update({BROKE: False, LIVE: negation(variables[RETURNED])})
