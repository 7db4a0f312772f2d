"""Keys of compile-time arguments: equal exactly when the values must compile alike.

A key is a snapshot, so a value that is changed in place gets a new one.
"""

from __future__ import annotations

import enum
import struct
import types
from typing import Any

import numpy as np

from cubelet.frontend.guards import cell_value, class_attribute, fields_of, is_own
from cubelet.runtime.device import Device
from cubelet.runtime.tensor import Tensor

_PLAIN = frozenset({type(None), bool, int, str, bytes, range, type(...)})
_BY_IDENTITY = (type, enum.Enum, types.ModuleType, np.ufunc, Tensor, Device)


class _Identity:
    """Equal only for the same object, which it keeps alive so that its `id` is not reused."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


def key_of(value: Any, enclosing: tuple[int, ...] = ()) -> object:
    kind = type(value)
    if kind in _PLAIN:
        return kind, value
    if kind is float:
        return kind, struct.pack("d", value)
    if kind is _Identity:
        return value
    if isinstance(value, _BY_IDENTITY):
        return _Identity(value)
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return kind, value.dtype, value.shape, value.tobytes()
    if id(value) in enclosing:
        return enclosing.index(id(value))
    enclosing = (*enclosing, id(value))
    return kind, *[key_of(part, enclosing) for part in _parts(value)]


def is_frozen(value: Any) -> bool:
    """Whether this object's key can never change."""
    if isinstance(value, tuple) and not hasattr(value, "__dict__"):
        return all(map(is_frozen, value))
    if (options := getattr(type(value), "__dataclass_params__", None)) and options.frozen:
        return all(map(is_frozen, fields_of(value).values()))
    if type(value) is types.FunctionType:
        return not (value.__closure__ or value.__defaults__ or value.__kwdefaults__)
    if function := _function_in(value):
        return is_frozen(function)
    if isinstance(value, types.BuiltinFunctionType):
        return is_frozen(value.__self__)
    return type(value) in _PLAIN or isinstance(value, (float, np.number, np.dtype, *_BY_IDENTITY))


def is_function(value: Any) -> bool:
    return type(value) is types.FunctionType or _function_in(value) is not None


def _function_in(value: Any) -> Any:
    """The Python function of a `@cb.func` or the like."""
    return getattr(value, "__wrapped__", None) if is_own(type(value).__module__) else None


def _parts(value: Any) -> list[Any]:
    """What a value is made of."""
    kind = type(value)
    if kind in (tuple, list, set, frozenset):
        return list(value)
    if kind is dict:
        return list(value.items())
    if kind is types.FunctionType:
        # By content, so that a lambda which is made afresh for each launch compiles once.
        cells = [cell_value(cell) for cell in value.__closure__ or ()]
        place = _Identity(value.__code__), _Identity(value.__globals__)
        return [*place, cells, value.__defaults__, value.__kwdefaults__, vars(value)]
    if function := _function_in(value):
        return [function]
    try:
        recipe = value.__reduce_ex__(4)  # Pickle's way to ask any object for its state.
    except Exception:
        return [_Identity(value), getattr(value, "__dict__", None)]
    if isinstance(recipe, str):
        return [_Identity(value)]
    state = [*recipe[1:3], *[list(items or ()) for items in recipe[3:5]]]
    compares_by_value = class_attribute(kind, "__eq__") is not object.__eq__
    return state if compares_by_value else [_Identity(value), *state]
