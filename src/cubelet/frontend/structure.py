"""Takes compound values apart into their scalars, and puts them together again."""

from __future__ import annotations

import copy
import enum
import functools
from collections.abc import Container, Iterator
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from cubelet.frontend.casts import describe, scalar
from cubelet.frontend.context import current
from cubelet.frontend.guards import cell_value, fields_of
from cubelet.frontend.scopes import Closure, Conflict, Scope
from cubelet.frontend.values import Builtin, Runtime, Value, Weak
from cubelet.ir.types import DType

LEAVES = frozenset({Value, Weak, int, float, bool})
_WHOLE = (type, ModuleType, FunctionType, enum.Enum, Closure, Scope, Builtin, np.ndarray)


def parts_of(value: Any) -> dict[Any, Any] | None:
    """What a tuple, list, dict or object holds; `None` for a value that is not taken apart."""
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, _WHOLE) or value in current().captures:
        return None
    module = type(value).__module__
    if module.startswith("cubelet.") and not isinstance(value, Runtime):
        is_state = module.startswith(("cubelet.lang.", "cubelet.ops"))
        return (fields_of(value) or None) if is_state and not callable(value) else None
    return None if module in ("builtins", "functools") else fields_of(value) or None


def hidden_parts(value: Any) -> tuple[Any, ...]:
    """What a value that is not taken apart refers to."""
    if isinstance(value, Closure):
        return value.scope, value.defaults, value.keyword_defaults
    if isinstance(value, slice):
        return value.start, value.stop, value.step
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, MethodType | BuiltinMethodType) and not isinstance(value.__self__, _WHOLE):
        return (value.__self__,)
    if isinstance(value, FunctionType) and value not in current().captures:
        return tuple(map(cell_value, value.__closure__ or ()))
    return ()


def holds_runtime(value: Any, seen: set[int] | None = None) -> bool:
    if isinstance(value, Runtime):
        return True
    seen = set() if seen is None else seen
    if value.__class__ in (int, float, str, DType) or id(value) in seen:
        return False
    seen.add(id(value))
    parts = parts_of(value)
    inner = hidden_parts(value) if parts is None else parts.values()
    return any(holds_runtime(part, seen) for part in inner)


def same(a: Any, b: Any) -> bool:
    """Whether two values are known to be interchangeable."""
    if a is b or a.__class__ is not b.__class__:
        return a is b
    if a.__class__ is Value:
        return a.op is b.op and a.dtype is b.dtype
    if a.__class__ is float:
        return bool(a.hex() == b.hex())
    is_plain = a.__class__ in (int, str, bytes, range, frozenset, np.dtype)
    return (is_plain or getattr(a, "compares_by_value", False)) and bool(a == b)


class Tree(NamedTuple):
    """The form of a value. A scalar has no `original`; a value kept whole has no `children`."""

    original: Any
    children: dict[Any, Tree] | None


_SCALAR = Tree(None, {})


class Flat(NamedTuple):
    tree: Tree
    leaves: list[Any]
    mutables: list[Any]
    """The lists, dicts and objects that were taken apart, outermost first."""


def is_mutable(value: Any) -> bool:
    frozen = getattr(getattr(value, "__dataclass_params__", None), "frozen", False)
    return not (frozen or isinstance(value, tuple | Runtime))


def flatten(value: Any, keep_whole: Container[int] = ()) -> Flat:
    """Objects whose `id` is in `keep_whole` are not taken apart."""
    if value.__class__ in LEAVES:
        return Flat(_SCALAR, [value], [])
    leaves: list[Any] = []
    mutables: list[Any] = []
    captures = current().captures

    def visit(part: Any) -> Tree:
        if part.__class__ in LEAVES or isinstance(part, np.number | np.bool_):
            leaves.append(scalar(part))
            return _SCALAR
        parts = None if id(part) in keep_whole else parts_of(part)
        if parts is None and part in captures and hasattr(type(part), "__dataclass_fields__"):
            parts = captures.fields(part)
        if parts is None:
            return Tree(part, None)
        if is_mutable(part):
            mutables.append(part)
        return Tree(part, {key: visit(inner) for key, inner in parts.items()})

    return Flat(visit(value), leaves, mutables)


def wholes(tree: Tree) -> Iterator[Any]:
    if tree.children is None:
        yield tree.original
    for child in (tree.children or {}).values():
        yield from wholes(child)


def mismatch(a: Tree, b: Tree) -> Conflict | None:
    """Why one variable cannot hold values of both forms."""
    if a is b:
        return None
    for tree in (a, b):
        if isinstance(tree.original, Conflict):
            return tree.original
    if a.children is None and b.children is None and same(a.original, b.original):
        return None
    if a.children is None or b.children is None or type(a.original) is not type(b.original):
        first, second = ("a number" if t is _SCALAR else describe(t.original) for t in (a, b))
        second = "another" if first == second else second
        return Conflict(f"it is {first} on one path and {second} on the other")
    if list(a.children) != list(b.children):
        return Conflict(f"it is {describe(a.original)} whose length or fields depend on the path")
    reasons = (mismatch(child, b.children[key]) for key, child in a.children.items())
    return next(filter(None, reasons), None)


def put(holder: Any, key: Any, value: Any) -> None:
    if isinstance(holder, list | dict):
        holder[key] = value
    else:
        object.__setattr__(holder, key, value)


def rebuild(flats: list[Flat], leaves: list[Any]) -> Any:
    """A value of the form that `flats` share, around new scalars. Its mutable parts are copies,
    noted as twins of those they stand for."""
    tree = flats[0].tree
    if tree is _SCALAR:
        return leaves[0]
    remaining, copies = iter(leaves), []

    def build(node: Tree) -> Any:
        if node is _SCALAR:
            return next(remaining)
        original = node.original
        if node.children is None:
            return original
        if isinstance(original, tuple):
            return tuple.__new__(type(original), map(build, node.children.values()))
        if isinstance(original, list | dict):
            new = copy.copy(original)
        else:
            new = object.__new__(type(original))
        current().rebuilt[id(new)] = new
        if is_mutable(original):
            copies.append(new)
        for key, child in node.children.items():
            put(new, key, build(child))
        return new

    value, twins = build(tree), current().twins
    for new, *sources in zip(copies, *(flat.mutables for flat in flats), strict=True):
        family = {id(twin): twin for s in (new, *sources) for twin in twins.get(id(s), (s,))}
        twins.update(dict.fromkeys(family, tuple(family.values())))
    return value
