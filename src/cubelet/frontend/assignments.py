"""Evaluates assignments."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

from cubelet.errors import CompileError, ValueFault
from cubelet.frontend import items, operators
from cubelet.frontend.casts import cast, describe, index_op
from cubelet.frontend.expressions import Expressions
from cubelet.frontend.iteration import unrolled
from cubelet.frontend.operators import OPERATORS
from cubelet.frontend.snapshot import require_changeable
from cubelet.frontend.tensors import Subscriptable, TensorView
from cubelet.frontend.updates import update
from cubelet.frontend.vectors import COMPONENT_NAMES, Vec
from cubelet.ir import ops
from cubelet.ir.types import DType

UNNAMED = "an array"


class Reference(NamedTuple):
    """A target whose own subexpressions have been evaluated."""

    get: Callable[[], Any]
    set: Callable[[Any], None]
    view: TensorView | None = None


class Assignments(Expressions):
    def reference(self, node: ast.expr) -> Reference:
        if isinstance(node, ast.Name):
            return Reference(lambda: self.evaluate(node), lambda value: self._bind(node.id, value))
        if not isinstance(node, ast.Subscript | ast.Attribute):
            return Reference(lambda: self.evaluate(node), _refuse_temporary)
        parent = self.reference(node.value)
        owner = parent.get()
        key = self.subscript(node.slice) if isinstance(node, ast.Subscript) else node.attr
        self.at(node)
        if isinstance(owner, Vec) and (isinstance(node, ast.Subscript) or key in COMPONENT_NAMES):
            position = COMPONENT_NAMES[key] if isinstance(key, str) else key
            return _component(parent, owner, position)
        if isinstance(node, ast.Attribute):
            return Reference(
                lambda: items.get_attribute(owner, key),
                lambda value: items.set_attribute(owner, key, value),
            )
        if isinstance(owner, Subscriptable):
            view = owner.select(key)
            return Reference(view.read, view.assign, view)
        return Reference(
            lambda: items.get_item(owner, key), lambda value: items.set_item(owner, key, value)
        )

    def _bind(self, name: str, value: Any) -> None:
        if isinstance(value, TensorView) and value.memory.name == UNNAMED:
            value.memory.name = name
        self.scope.write(name, value)

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            return self._bind(target.id, value)
        if not isinstance(target, ast.Tuple | ast.List):
            return self.reference(target).set(value)
        targets = list(target.elts)
        if isinstance(value, TensorView) and not any(isinstance(t, ast.Starred) for t in targets):
            length = index_op(value.length())
            fits = self.builder.with_const(ops.EQ, length, len(targets))
            message = f"{{}} values cannot be unpacked into {len(targets)} names"
            self.context.check(fits, ValueFault, message, length)
            value = [value[position] for position in range(len(targets))]
        values = unrolled(value)
        for position, starred in enumerate(targets):
            if isinstance(starred, ast.Starred) and len(values) >= len(targets) - 1:
                gathered = slice(position, len(values) - (len(targets) - 1 - position))
                values[gathered], targets[position] = [values[gathered]], starred.value
        if len(values) != len(targets):
            raise CompileError(f"{len(values)} values cannot be unpacked into {len(targets)} names")
        for inner, part in zip(targets, values, strict=True):
            self.assign(inner, part)

    def on_Assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, value)

    def on_AnnAssign(self, node: ast.AnnAssign) -> None:
        """An element type as the annotation gives a literal that type."""
        if node.value:
            value = self.evaluate(node.value)
            if isinstance(value, int | float) and isinstance(node.annotation, ast.Attribute):
                dtype = self.evaluate(node.annotation)
                value = cast(value, dtype) if isinstance(dtype, DType) else value
            self.assign(node.target, value)

    def on_AugAssign(self, node: ast.AugAssign) -> None:
        reference, op = self.reference(node.target), OPERATORS[node.op.__class__]

        def operand() -> Any:
            value = self.evaluate(node.value)
            self.at(node)
            return value

        if reference.view is not None and not reference.view.shape:
            return update(reference.view, op.function, operand)
        old, value = reference.get(), operand()
        if method := items.special_method(old, f"__i{op.method}__"):
            reference.set(self.context.call(method, (old, value), {}))
        elif hasattr(type(old), f"__i{op.method}__"):
            require_changeable(old)
            reference.set(getattr(old, f"__i{op.method}__")(value))
        else:
            reference.set(operators.apply(op, old, value))


def _component(parent: Reference, vector: Vec, position: Any) -> Reference:
    if parent.view is not None and isinstance(position, int):
        lane = parent.view.lanes()[position]
        return Reference(lane.load, lane.assign, lane)

    def replace(value: Any) -> None:
        components = list(vector.components)
        items.replace_item(components, position, value)
        parent.set(Vec(components))

    return Reference(lambda: items.get_item(vector, position), replace)


def _refuse_temporary(value: Any) -> None:
    raise CompileError(f"this changes {describe(value)} that has no name, so it has no effect")
