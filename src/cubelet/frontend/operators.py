"""Applies Python's operators to whatever a kernel holds: numbers, vectors or users' objects."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cubelet.errors import CompileError
from cubelet.frontend import arithmetic  # noqa: F401  (registers the operators)
from cubelet.frontend.casts import describe, truth
from cubelet.frontend.context import current
from cubelet.frontend.items import special_method
from cubelet.frontend.structure import LEAVES, holds_runtime
from cubelet.frontend.values import Operand, Value
from cubelet.frontend.vectors import Vec
from cubelet.ir.core import Op


class Operator(NamedTuple):
    function: Callable[..., Any]
    method: str
    reflected: str = ""


def _arithmetic(name: str) -> Operator:
    return Operator(getattr(operator, f"__{name}__"), name, f"r{name}")


OPERATORS: dict[type, Operator] = {
    ast.Add: _arithmetic("add"),
    ast.Sub: _arithmetic("sub"),
    ast.Mult: _arithmetic("mul"),
    ast.MatMult: _arithmetic("matmul"),
    ast.Div: _arithmetic("truediv"),
    ast.FloorDiv: _arithmetic("floordiv"),
    ast.Mod: _arithmetic("mod"),
    ast.Pow: _arithmetic("pow"),
    ast.LShift: _arithmetic("lshift"),
    ast.RShift: _arithmetic("rshift"),
    ast.BitAnd: _arithmetic("and"),
    ast.BitOr: _arithmetic("or"),
    ast.BitXor: _arithmetic("xor"),
    ast.Eq: Operator(operator.eq, "eq", "eq"),
    ast.NotEq: Operator(operator.ne, "ne", "ne"),
    ast.Lt: Operator(operator.lt, "lt", "gt"),
    ast.LtE: Operator(operator.le, "le", "ge"),
    ast.Gt: Operator(operator.gt, "gt", "lt"),
    ast.GtE: Operator(operator.ge, "ge", "le"),
    ast.USub: Operator(operator.neg, "neg"),
    ast.UAdd: Operator(operator.pos, "pos"),
    ast.Invert: Operator(operator.invert, "invert"),
}

# Past this, compile-time integer arithmetic could run for as long as it liked.
_MAX_CONSTANT_BITS = 1 << 16


def apply(op: Operator, *operands: Any) -> Any:
    left, right = operands[0], operands[-1]
    if left.__class__ in LEAVES and right.__class__ in LEAVES:
        grows = op.method in ("pow", "lshift") and isinstance(left, int)
        if (
            grows
            and isinstance(right, int)
            and right > _MAX_CONSTANT_BITS
            and left not in (-1, 0, 1)
        ):
            raise CompileError("this constant is too large")
        return op.function(*operands)
    attempts = [(op.method, operands), (op.reflected, operands[::-1])][: len(operands)]
    for name, arguments in attempts:
        if method := special_method(arguments[0], f"__{name}__"):
            result = current().call(method, arguments, {})
            if result is not NotImplemented:
                return result
    if op.method in ("eq", "ne") and _are_like_sequences(left, right):
        equal = all_of([apply(OPERATORS[ast.Eq], *pair) for pair in zip(left, right, strict=True)])
        return equal if op.method == "eq" else negation(equal)
    if isinstance(left, np.generic) and isinstance(right, Operand):
        operands = (left.item(), right)
    try:
        return op.function(*operands)
    except TypeError:
        if not any(map(holds_runtime, operands)):
            raise
        raise CompileError(
            f"this operator does not work on {' and '.join(map(describe, operands))}",
            hint="kernels compute on numbers and vectors: index a tensor to get one",
        ) from None


def _are_like_sequences(left: Any, right: Any) -> bool:
    return type(left) is type(right) and isinstance(left, tuple | list) and len(left) == len(right)


def test(value: Any) -> bool | Op:
    """Python's truth of any value."""
    if isinstance(value, Vec):
        raise CompileError("a vector has no truth value", hint="use `any(v)` or `all(v)`")
    if isinstance(value, Operand):
        return truth(value)
    if method := special_method(value, "__bool__") or special_method(value, "__len__"):
        return test(current().call(method, (value,), {}))
    return bool(value)


def as_bool(condition: bool | Op) -> Any:
    return condition if isinstance(condition, bool) else Value(condition)


def negation(value: Any) -> Any:
    condition = test(value)
    return (
        not condition if isinstance(condition, bool) else Value(current().builder.not_(condition))
    )


def all_of(values: list[Any]) -> Any:
    result: Any = True
    for value in values:
        result = as_bool(test(result & as_bool(test(value))))
    return result


def any_of(values: list[Any]) -> Any:
    return negation(all_of([negation(value) for value in values]))


def contains(item: Any, container: Any) -> Any:
    if method := special_method(container, "__contains__"):
        return as_bool(test(current().call(method, (container, item), {})))
    if not holds_runtime(item) and (isinstance(container, dict) or not holds_runtime(container)):
        return item in container
    if isinstance(container, range) and container.step == 1 and not item.dtype.is_float:
        return (container.start <= item) & (item < container.stop)
    return any_of([apply(OPERATORS[ast.Eq], item, member) for member in container])
