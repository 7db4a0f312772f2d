"""Evaluates expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from cubelet.errors import CompileError, CubeletError, Location
from cubelet.frontend import items, operators, text
from cubelet.frontend.branches import branch
from cubelet.frontend.casts import describe
from cubelet.frontend.context import MAX_STEPS, current
from cubelet.frontend.iteration import unrolled
from cubelet.frontend.operators import OPERATORS, as_bool, test
from cubelet.frontend.scopes import Closure, Scope
from cubelet.frontend.source import Definition
from cubelet.frontend.subscripts import FromEnd
from cubelet.frontend.values import Operand, Value
from cubelet.ir.core import Op
from cubelet.ir.types import BOOL

_UNSUPPORTED_HINTS = {
    ast.Try: "a fault is raised on the host: catch it around the launch",
    ast.Global: "pass the value as an argument, and write results to a tensor",
    ast.Yield: "return a tuple or a list",
    ast.Delete: "leave the name as it is",
    ast.ClassDef: "define the class outside the kernel",
}


class Expressions:
    """One call of one function."""

    handlers: ClassVar[dict[type, Callable[[Any, Any], Any]]] = {}

    def __init_subclass__(cls) -> None:
        names = [name for name in dir(cls) if name.startswith("on_")]
        cls.handlers = {getattr(ast, name[3:]): getattr(cls, name) for name in names}

    def __init__(self, function: Closure, scope: Scope) -> None:
        self.context = current()
        self.builder = self.context.builder
        self.function = function
        self.scope = scope
        self.caller = self.builder.location
        self.in_library = function.scope.namespace.get("__name__", "").startswith("cubelet.lang")

    def location(self, node: Any) -> Location:
        function = self.function
        end = node.end_col_offset if node.end_lineno == node.lineno else 1 << 20
        return Location(
            function.file,
            node.lineno,
            node.col_offset,
            end,
            function.name,
            self.caller,
            self.in_library,
        )

    def at(self, node: ast.AST) -> None:
        """Attributes the ops that follow to `node`."""
        self.builder.location = self.location(node)

    def evaluate(self, node: ast.AST) -> Any:
        try:
            self.context.steps += 1
            if self.context.steps > MAX_STEPS:
                raise CompileError(
                    f"the kernel is too large: unrolled, it has over {MAX_STEPS} expressions",
                    hint="unroll less, or loop over a plain `range`",
                )
            return self.handlers.get(node.__class__, _unsupported)(self, node)
        except CompileError as error:
            error.location = error.location or self.location(node)
            raise
        except (CubeletError, RecursionError):
            raise
        except Exception as error:
            raise CompileError(f"{type(error).__name__}: {error}", self.location(node)) from error

    def condition(self, node: ast.expr) -> bool | Op:
        """The truth of an expression, whose own value need not have one type."""
        if isinstance(node, ast.BoolOp):
            tests = [lambda part=part: as_bool(self.condition(part)) for part in node.values]
            return test(self._short_circuit(isinstance(node.op, ast.And), tests))
        value = self.evaluate(node)
        self.at(node)
        try:
            return test(value)
        except CompileError as error:
            error.location = error.location or self.location(node)
            raise

    def assign(self, target: ast.expr, value: Any) -> None:
        raise NotImplementedError

    def search(self, function: Any, generator: ast.GeneratorExp) -> Any:
        raise NotImplementedError

    def on_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def on_Name(self, node: ast.Name) -> Any:
        return items.resolved(self.scope.read(node.id))

    def on_Attribute(self, node: ast.Attribute) -> Any:
        owner = self.evaluate(node.value)
        self.at(node)
        return items.get_attribute(owner, node.attr)

    def on_Subscript(self, node: ast.Subscript) -> Any:
        container, index = self.evaluate(node.value), self.subscript(node.slice)
        self.at(node)
        return items.get_item(container, index)

    def subscript(self, node: ast.expr) -> Any:
        match node:
            case ast.UnaryOp(ast.USub(), ast.Constant(int(distance))) if distance:
                return FromEnd(-distance)
            case ast.Tuple(parts) if not any(isinstance(part, ast.Starred) for part in parts):
                return tuple(map(self.subscript, parts))
        return self.evaluate(node)

    def on_Slice(self, node: ast.Slice) -> slice:
        return slice(
            *(part and self.evaluate(part) for part in (node.lower, node.upper, node.step))
        )

    def on_BinOp(self, node: ast.BinOp) -> Any:
        left, right = self.evaluate(node.left), self.evaluate(node.right)
        self.at(node)
        return operators.apply(OPERATORS[node.op.__class__], left, right)

    def on_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return operators.negation(as_bool(self.condition(node.operand)))
        operand = self.evaluate(node.operand)
        self.at(node)
        return operators.apply(OPERATORS[node.op.__class__], operand)

    def on_BoolOp(self, node: ast.BoolOp) -> Any:
        operands = [lambda part=part: self.evaluate(part) for part in node.values]
        return self._short_circuit(isinstance(node.op, ast.And), operands)

    def _short_circuit(self, is_and: bool, operands: Sequence[Callable[..., Any]]) -> Any:
        value = operands[0]()
        for operand in operands[1:]:
            kept = (not is_and) if isinstance(value, Value) and value.dtype is BOOL else value
            arms = (operand, lambda kept=kept: kept)
            value = branch(test(value), *(arms if is_and else arms[::-1]))
        return value

    def on_Compare(self, node: ast.Compare) -> Any:
        def compare_from(position: int, left: Any) -> Any:
            right = self.evaluate(node.comparators[position])
            self.at(node)
            result = _compare(node.ops[position], left, right)
            if position + 1 == len(node.ops):
                return result
            return self._short_circuit(
                True, [lambda: result, lambda: compare_from(position + 1, right)]
            )

        return compare_from(0, self.evaluate(node.left))

    def on_IfExp(self, node: ast.IfExp) -> Any:
        condition = self.condition(node.test)
        return branch(
            condition, lambda: self.evaluate(node.body), lambda: self.evaluate(node.orelse)
        )

    def on_NamedExpr(self, node: ast.NamedExpr) -> Any:
        value = self.evaluate(node.value)
        self.scope.write(node.target.id, value)
        return value

    def on_Call(self, node: ast.Call) -> Any:
        function = self.evaluate(node.func)
        match node.args:
            case [ast.GeneratorExp() as generator] if function is any or function is all:
                return self.search(function, generator)
        args = self._sequence(node.args)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            kwargs.update({keyword.arg: value} if keyword.arg else value)
        if function is super and not args:
            args = [
                self.scope.read("__class__"),
                self.scope.read(self.function.definition.args.args[0].arg),
            ]
        self.at(node)
        return items.resolved(self.context.call(function, args, kwargs))

    def _sequence(self, nodes: list[ast.expr]) -> list[Any]:
        values = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                values += unrolled(self.evaluate(node.value))
            else:
                values.append(self.evaluate(node))
        return values

    def on_Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self._sequence(node.elts))

    def on_List(self, node: ast.List) -> list[Any]:
        return self._sequence(node.elts)

    def on_Set(self, node: ast.Set) -> set[Any]:
        return set(self._sequence(node.elts))

    def on_Dict(self, node: ast.Dict) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            result.update(
                {self.evaluate(key): self.evaluate(value)} if key else self.evaluate(value)
            )
        return result

    def on_Lambda(self, node: Definition) -> Closure:
        arguments = node.args
        named = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        return Closure(
            node,
            self.scope,
            tuple(map(self.evaluate, arguments.defaults)),
            {argument.arg: self.evaluate(default) for argument, default in named if default},
            self.function.file,
            getattr(node, "name", "<lambda>"),
            self.function.is_plain,
        )

    def on_JoinedStr(self, node: ast.JoinedStr) -> Any:
        joined = text.join("", (text.as_text(self.evaluate(part)) for part in node.values))
        return joined if joined.values else joined.template.format()

    def on_FormattedValue(self, node: ast.FormattedValue) -> text.Text:
        value = self.evaluate(node.value)
        if node.conversion != -1 and not isinstance(value, Operand):
            value = {"r": repr, "s": str, "a": ascii}[chr(node.conversion)](value)
        return text.as_text(value, self.evaluate(node.format_spec) if node.format_spec else "")


def _compare(op: ast.cmpop, left: Any, right: Any) -> Any:
    if isinstance(op, ast.In | ast.NotIn):
        found = operators.contains(left, right)
        return found if isinstance(op, ast.In) else operators.negation(found)
    if isinstance(op, ast.Is | ast.IsNot):
        for value, other in ((left, right), (right, left)):
            is_number = isinstance(value, Operand) and isinstance(other, Operand | int | float)
            if is_number or (id(value) in current().rebuilt and type(other) is type(value)):
                raise CompileError(
                    f"`is` does not work on {describe(value)} whose value is chosen at run time",
                    hint="use `==`",
                )
        return (left is right) == isinstance(op, ast.Is)
    return operators.apply(OPERATORS[op.__class__], left, right)


def _unsupported(evaluator: Expressions, node: ast.AST) -> None:
    word = {"ClassDef": "class", "Delete": "del", "YieldFrom": "yield from"}
    name = word.get(type(node).__name__, type(node).__name__.lower())
    hint = _UNSUPPORTED_HINTS.get(type(node), "do this in Python, outside the kernel")
    raise CompileError(f"`{name}` is not supported in a kernel", hint=hint)
