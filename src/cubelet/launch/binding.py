"""Matches a call's arguments to a kernel's parameters, and flattens them."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import numbers
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cubelet.errors import LaunchError
from cubelet.ir.types import BOOL, I64, INDEX, DType, as_dtype, is_array_type
from cubelet.launch.annotations import ANY, Expected, expected_of_fields
from cubelet.launch.keys import key_of
from cubelet.runtime.creation import as_view
from cubelet.runtime.tensor import Tensor

_DEEPEST = 32


class Constant:
    """A compile-time argument."""

    __slots__ = ("key", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self.key = key_of(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)


class Group(NamedTuple):
    """A tuple, list, dict or struct that passes field by field."""

    kind: type
    names: tuple[Any, ...]
    """The keys of a dict, or the attributes of a dataclass."""
    items: tuple[Pattern, ...]


Pattern: TypeAlias = int | Constant | Group
"""The shape of an argument. An int is a position among the run-time arguments."""


class Number(NamedTuple):
    value: Any
    """A Python number that `dtype` holds."""
    dtype: DType | None
    """`None` for a weak float."""


class Bound:
    """The arguments of one launch."""

    def __init__(self, values: Mapping[str, Any], expected: Mapping[str, Expected]) -> None:
        self.names: list[str] = []
        self.arguments: list[Tensor | Number] = []
        self.borrowed: list[Any] = []
        """The arrays that are not Cubelet's."""
        patterns = [self._take(name, value, expected[name]) for name, value in values.items()]
        self.pattern = Group(dict, tuple(values), tuple(patterns))

    def assemble(self, stand_ins: Sequence[Any]) -> dict[str, Any]:
        """The kernel's parameters, with these in place of the run-time arguments."""
        parameters: dict[str, Any] = _rebuild(self.pattern, stand_ins)
        return parameters

    def add(self, name: str, argument: Tensor | Number) -> int:
        self.names.append(name)
        self.arguments.append(argument)
        return len(self.arguments) - 1

    def _take(self, name: str, value: Any, expected: Expected, depth: int = 0) -> Pattern:
        declared, choices = expected, expected.choices
        for expected in choices:
            if accepts(expected, value):
                break
        else:
            raise _mismatch(name, declared, value)
        if expected.kind in ("comptime", "literal"):
            return Constant(value)
        if expected.kind == "number":
            return self.add(name, _number(name, value, expected.detail))
        if (tensor := view_of(name, value)) is not None:
            if (
                expected.kind == "tensor"
                and expected.detail
                and not any(
                    one.kind == "tensor" and one.detail in (None, tensor.dtype) for one in choices
                )
            ):
                raise _mismatch(name, declared, value)
            if tensor is not value:
                self.borrowed.append(value)
            return self.add(name, tensor)
        if _is_compile_time(value):
            return Constant(value)
        if isinstance(value, int | float | np.generic):
            return self.add(name, _number(name, value, _own_type(name, value)))
        if depth > _DEEPEST:
            raise LaunchError(f"argument {name[:40]!r}... is nested too deeply, or holds itself")
        if group := _fields(value, expected):
            names, fields = group
            items = [self._take(name + path, item, one, depth + 1) for path, item, one in fields]
            return Group(type(value), names, tuple(items))
        if callable(value):
            return Constant(value)
        raise LaunchError(
            f"argument {name!r} is {_describe(value)}, which a kernel cannot take. Pass an array, "
            "a number, a tuple or a dataclass, or annotate it cb.Comptime"
        )


def view_of(name: str, value: Any) -> Tensor | None:
    try:
        return as_view(value)
    except (TypeError, BufferError, RuntimeError, ValueError) as error:
        raise LaunchError(f"argument {name!r} cannot be used: {error}") from None


def accepts(expected: Expected, value: Any, comptime: bool = False) -> bool:
    """Whether `value` is of the right kind. Element types and run-time items are left out."""
    match expected.kind:
        case "tensor":
            return is_array_type(value.__class__)
        case "number":
            return _is_number_for(expected.detail, value)
        case "instance":
            return isinstance(value, expected.detail)
        case "literal":
            return key_of(value) in map(key_of, expected.detail)
        case "comptime":
            return accepts(expected.parts[0], value, comptime=True)
        case "either":
            return any(accepts(part, value, comptime) for part in expected.parts)
        case "items":
            if not isinstance(value, tuple | list):
                return False
            parts = expected.parts * (len(value) if expected.repeated else 1)
            return len(parts) == len(value) and (
                not comptime or all(accepts(*pair, True) for pair in zip(parts, value, strict=True))
            )
    return True


def _is_number_for(dtype: DType | None, value: Any) -> bool:
    if isinstance(value, bool | np.bool_):
        return True
    if dtype is None or dtype.is_float:
        return isinstance(value, numbers.Real) or type(value).__name__ == "bfloat16"
    return dtype is not BOOL and isinstance(value, numbers.Integral)


def _is_compile_time(value: Any) -> bool:
    return value is None or isinstance(value, str | bytes | type | np.dtype | enum.Enum)


def _own_type(name: str, value: Any) -> DType | None:
    if not isinstance(value, np.generic):
        return BOOL if isinstance(value, bool) else INDEX if isinstance(value, int) else None
    try:
        return as_dtype(value.dtype)
    except TypeError as error:
        raise LaunchError(f"argument {name!r} cannot be used: {error}") from None


def _number(name: str, value: Any, dtype: DType | None) -> Number:
    if dtype is None or dtype.is_float:
        with suppress(OverflowError):
            real = float(value)
            return Number(real if dtype is None else float(dtype._cast_on_host(real)), dtype)
    elif dtype.min <= int(value) <= dtype.max:
        return Number(int(value), dtype)
    wide = I64 if dtype is INDEX else dtype or "a float"
    raise LaunchError(f"argument {name!r} is {_describe(value)}, which does not fit in {wide}")


def _fields(
    value: Any, expected: Expected
) -> tuple[tuple[Any, ...], list[tuple[str, Any, Expected]]] | None:
    """Of a group: its `names`, and the path, value and annotation of each field."""
    kind: type = type(value)
    if dataclasses.is_dataclass(kind):
        declared = [field.name for field in dataclasses.fields(kind) if hasattr(value, field.name)]
        names = tuple(dict.fromkeys([*declared, *getattr(value, "__dict__", ())]))
    elif isinstance(value, tuple) and hasattr(kind, "_fields"):
        names = kind._fields
    elif kind is dict and all(type(key) is str for key in value):
        return tuple(value), [(f"[{key!r}]", item, ANY) for key, item in value.items()]
    elif isinstance(value, tuple | list):
        parts = expected.parts if expected.kind == "items" else (ANY,)
        return (), [(f"[{k}]", item, parts[k % len(parts)]) for k, item in enumerate(value)]
    else:
        return None
    annotations = expected_of_fields(kind)
    return names, [(f".{one}", getattr(value, one), annotations.get(one, ANY)) for one in names]


def _rebuild(pattern: Pattern, stand_ins: Sequence[Any]) -> Any:
    if isinstance(pattern, int):
        return stand_ins[pattern]
    if isinstance(pattern, Constant):
        return pattern.value
    kind, items = pattern.kind, [_rebuild(item, stand_ins) for item in pattern.items]
    if kind is dict:
        return dict(zip(pattern.names, items, strict=True))
    if issubclass(kind, tuple):
        return tuple.__new__(kind, items) if pattern.names else tuple(items)
    if issubclass(kind, list):
        return items
    struct: Any = object.__new__(kind)  # `__post_init__` has already run, on the real values.
    for name, item in zip(pattern.names, items, strict=True):
        object.__setattr__(struct, name, item)
    return struct


def _describe(value: Any) -> str:
    if is_array_type(value.__class__):
        return f"an array of {value.dtype}"
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an int of {value.bit_length()} bits"
    if value is None or isinstance(value, numbers.Number):
        return repr(value)
    kind = f"of type {type(value).__name__}"
    return f"{kind}, with {len(value)} items" if isinstance(value, tuple | list) else kind


def _mismatch(name: str, expected: Expected, value: Any) -> LaunchError:
    return LaunchError(f"argument {name!r} must be {expected}, but is {_describe(value)}")


def match_parameters(
    signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    """The value of each parameter, in order, with defaults filled in."""
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise LaunchError(
            f"{error}; the parameters are {', '.join(signature.parameters)}"
        ) from None
    bound.apply_defaults()
    return bound.arguments
