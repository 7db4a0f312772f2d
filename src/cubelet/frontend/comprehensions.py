"""Evaluates comprehensions and generator expressions."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from cubelet.errors import CompileError
from cubelet.frontend.assignments import Assignments
from cubelet.frontend.branches import branch
from cubelet.frontend.iteration import Counted, as_counted, needs_loop, unrolled
from cubelet.frontend.operators import as_bool, test
from cubelet.frontend.scopes import Scope

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


class Comprehensions(Assignments):
    def on_ListComp(self, node: ast.ListComp | ast.SetComp) -> list[Any]:
        return self._unrolled(node, self._source(node), lambda: self.evaluate(node.elt))

    def on_SetComp(self, node: ast.SetComp) -> set[Any]:
        return set(self.on_ListComp(node))

    def on_DictComp(self, node: ast.DictComp) -> dict[Any, Any]:
        def pair() -> tuple[Any, Any]:
            return self.evaluate(node.key), self.evaluate(node.value)

        return dict(self._unrolled(node, self._source(node), pair))

    def on_GeneratorExp(self, node: ast.GeneratorExp) -> Any:
        source = self._source(node)
        looped = self._looped(node, source)
        if looped is None:
            return tuple(self._unrolled(node, source, lambda: self.evaluate(node.elt)))
        return looped

    def search(self, function: Any, generator: ast.GeneratorExp) -> Any:
        """`any` or `all`, which evaluate no element past the one that decides."""
        source = self._source(generator)
        if (looped := self._looped(generator, source)) is not None:
            return self.context.call(function, (looped,), {})
        decisive = function is any
        result: Any = not decisive

        def step() -> None:
            nonlocal result
            arms = (lambda: decisive, lambda: as_bool(self.condition(generator.elt)))
            result = branch(test(result), *(arms if decisive else arms[::-1]))

        self._unrolled(generator, source, step)
        return result

    def _source(self, node: Comprehension) -> Any:
        return self.evaluate(node.generators[0].iter)

    @contextlib.contextmanager
    def _own_scope(self, node: Comprehension, parent: Scope) -> Iterator[None]:
        targets = [part for generator in node.generators for part in ast.walk(generator.target)]
        outer = self.scope
        self.scope = parent.inner(frozenset(n.id for n in targets if isinstance(n, ast.Name)))
        self.context.scopes.append(self.scope)
        try:
            yield
        finally:
            self.context.scopes.pop()
            self.scope = outer

    def _looped(self, node: ast.GeneratorExp, source: Any) -> Counted | None:
        """The generator as a run-time loop, if it cannot be unrolled and is that simple."""
        generator, *inner = node.generators
        if inner or generator.ifs or not needs_loop(source):
            return None
        counted, parent = as_counted(source), self.scope

        def item(counter: Any) -> Any:
            with self._own_scope(node, parent):
                self.assign(generator.target, counted.at(counter))
                return self.evaluate(node.elt)

        return Counted(counted.start, counted.stop, counted.step, item)

    def _unrolled(self, node: Comprehension, source: Any, element: Callable[[], Any]) -> list[Any]:
        results = []

        def generate(level: int, iterable: Any) -> None:
            generator, values = node.generators[level], unrolled(iterable)
            with self.context.unrolling(len(values)):
                for value in values:
                    self.assign(generator.target, value)
                    if not all(map(self._passes, generator.ifs)):
                        continue
                    if level + 1 < len(node.generators):
                        generate(level + 1, self.evaluate(node.generators[level + 1].iter))
                    else:
                        results.append(element())

        with self._own_scope(node, self.scope):
            generate(0, source)
        return results

    def _passes(self, node: ast.expr) -> bool:
        condition = self.condition(node)
        if not isinstance(condition, bool):
            raise CompileError(
                "a comprehension cannot filter on a run-time value: its length would be unknown",
                self.location(node),
                hint="write `a if condition else b` as its element",
            )
        return condition
