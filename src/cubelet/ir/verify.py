"""Checks a kernel against the rules of the IR. A failure is a fault in Cubelet itself."""

from __future__ import annotations

from collections.abc import Iterable

from cubelet.ir import ops
from cubelet.ir.core import Effect, Kernel, Op, Region
from cubelet.ir.text import to_text
from cubelet.ir.types import BOOL, VALUE_TYPES, VOID, Type

_ACCESSES = {ops.LOAD, ops.STORE, ops.LOAD_WIDE, ops.STORE_WIDE, ops.UNIFORM_LOAD, *ops.ATOMICS}


class InvalidIR(AssertionError):
    """A pass or the front end has broken a rule of the IR."""


def verify(kernel: Kernel) -> None:
    try:
        _verify_region(kernel.body, set(), None)
    except InvalidIR as error:
        raise InvalidIR(f"{error}\n{to_text(kernel)}") from None


def _require(condition: object, op: Op, problem: str) -> None:
    if not condition:
        raise InvalidIR(f"{op} on {list(op.args)} at {op.location}: {problem}")


def _types(values: Iterable[Op]) -> list[Type]:
    return [value.type for value in values]


def _require_visible(values: Iterable[Op], visible: set[Op]) -> None:
    for value in values:
        _require(value.code.effect is Effect.LEAF or value in visible, value, "is not visible")
        _require(value.type is not VOID, value, "has no value")
        _require(value.type.element in (*VALUE_TYPES, VOID), value, "has a storage-only type")


def _verify_region(region: Region, visible: set[Op], loop: Op | None) -> None:
    defined = list(region.params)
    visible.update(defined)
    for op in region.ops:
        _require(op.code.effect is not Effect.LEAF, op, "a leaf stands in a region")
        _require(op not in visible, op, "stands twice")
        _require_visible(op.args, visible)
        _verify_types(op, loop)
        for inner in op.regions:
            _verify_region(inner, visible, None if op.code is ops.IF else op)
            _require(_types(inner.yields) == _types(op.results), op, "yields differ from results")
        defined += (op, *op.results)
        visible.update((op, *op.results))
    _require_visible(region.yields, visible)
    visible.difference_update(defined)


def _verify_types(op: Op, loop: Op | None) -> None:
    code, types = op.code, _types(op.args)
    _require(code.arity in (-1, len(types)), op, "wrong number of operands")
    _require(code.rule is None or code.rule(op.args, op.attr) is op.type, op, "wrong result type")
    if code.kinds:
        _require(len(set(types)) == 1, op, "operands differ in type")
        _require(types[0].element.kind in code.kinds, op, "operand of the wrong kind")
    if code in (ops.IF, ops.BREAK_IF):
        _require(types[0] is BOOL, op, "the condition is not one bool")
    if code is ops.SELECT:
        _require(types[0].element is BOOL and types[1] is types[2], op, "wrong operand types")
    elif code is ops.BITCAST:
        _require(types[0].element.bits == op.attr.bits, op, "changes the width")
    elif code is ops.BREAK_IF:
        _require(loop is not None, op, "is not directly in a loop")
        _require(loop and types[1:] == _types(loop.results), op, "values differ from results")
    elif code in (ops.FOR, ops.LOOP):
        if code is ops.FOR:
            _require(len(set(types[:3])) == 1 and types[0].element.kind == "i", op, "wrong bounds")
        params = types[2:] if code is ops.FOR else types
        _require(params == _types(op.regions[0].params), op, "parameters differ from operands")
        _require(params[code is ops.FOR :] == _types(op.results), op, "results differ from them")
    elif code in _ACCESSES:
        _require(types[0].element.kind == "i" and types[1].element is BOOL, op, "wrong address")
        for type in types[2:] + _types(op.results):
            _require(type.element is op.attr.dtype.register, op, "value differs from the memory")
