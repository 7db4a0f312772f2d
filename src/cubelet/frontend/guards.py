"""What a trace read from outside the kernel, so that a launch can tell when it has changed."""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import operator
import os
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cubelet.ir.types import DType, is_array_type

MISSING: Any = object()

_IMMUTABLE = (int, float, complex, str, bytes, type(None), range, np.generic, np.dtype, DType)
_COLLECTIONS = (list, set, deque, bytearray)
_FRAMEWORKS = ("torch", "cupy", "jax", "jaxlib")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


class ItemGuard(NamedTuple):
    mapping: dict[str, Any]
    key: str
    value: Any

    def holds(self) -> bool:
        return self.mapping.get(self.key, MISSING) is self.value


class CellGuard(NamedTuple):
    cell: CellType
    value: Any

    def holds(self) -> bool:
        return cell_value(self.cell) is self.value


class CallGuard(NamedTuple):
    holds: Callable[[], bool]


Guard: TypeAlias = ItemGuard | CellGuard | CallGuard


def cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def is_own(module: str | None) -> bool:
    return module is not None and module.partition(".")[0] == "cubelet"


@functools.cache
def is_fixed(module: str | None) -> bool:
    """Whether a module's names are taken never to change: Cubelet's, NumPy's and Python's own."""
    package = (module or "").partition(".")[0]
    if package in sys.stdlib_module_names:
        # A user's file may have the name of a standard module.
        file = getattr(sys.modules.get(package), "__file__", None)
        return file is None or file.startswith(_STANDARD_LIBRARY)
    return package in ("cubelet", "numpy", "ml_dtypes")


def _is_unwatched(module: str | None) -> bool:
    """For code that CPython runs. A method of torch's leads to a hundred thousand of its names."""
    return is_fixed(module) or (module or "").partition(".")[0] in _FRAMEWORKS


def is_device_array(value: Any) -> bool:
    """A tensor of Cubelet's or of any library but NumPy."""
    return is_array_type(type(value)) and not isinstance(value, np.ndarray)


def class_attribute(cls: type, name: str) -> Any:
    """What `cls` or a base defines under `name`, before any binding."""
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def fields_of(value: Any) -> dict[str, Any]:
    """A copy of an object's own attributes, from its `__dict__` and its slots."""
    state = object.__getstate__(value)
    if isinstance(state, tuple):
        return {**(state[0] or {}), **state[1]}
    return dict(state) if isinstance(state, dict) else {}


def _members(value: Any) -> list[Any]:
    return [*value, *value.values()] if isinstance(value, dict) else list(value)


def _identical(a: list[Any], b: list[Any]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


def _array_state(array: np.ndarray[Any, Any]) -> tuple[Any, ...]:
    return array.shape, array.dtype, array.tobytes()


def _layout_of(array: Any) -> list[Any]:
    """Of another library's array. torch's `stride` is a method."""
    facts = [getattr(array, name, None) for name in ("shape", "dtype", "device", "strides")]
    return [*facts, array.stride() if hasattr(array, "stride") else None]


def _global_reads(code: CodeType) -> Iterator[tuple[str, str]]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield "global", instruction.argval
        elif instruction.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"):
            yield "attribute", instruction.argval
        elif instruction.opname == "IMPORT_NAME":
            yield "module", instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_reads(constant)


class Captures:
    """Each method that reads a value also guards it."""

    def __init__(self) -> None:
        self._guards: dict[Any, Guard] = {}
        self._objects: dict[int, Any] = {}
        self._exposed: set[Any] = set()
        self.device_arrays: list[Any] = []
        """Those among the exposed values."""

    @property
    def guards(self) -> list[Guard]:
        return list(self._guards.values())

    def __contains__(self, value: Any) -> bool:
        return id(value) in self._objects

    def capture(self, value: Any) -> Any:
        """Notes that `value` comes from outside, and guards what it holds if it is a container."""
        if isinstance(value, _IMMUTABLE) or id(value) in self._objects:
            return value
        self._objects[id(value)] = value
        if isinstance(value, np.ndarray):
            state = _array_state(value)
            self._guards[id(value)] = CallGuard(lambda: _array_state(value) == state)
        elif isinstance(value, (tuple, frozenset, dict, *_COLLECTIONS)):
            members = _members(value)
            if not isinstance(value, tuple | frozenset):
                self._guards[id(value)] = CallGuard(lambda: _identical(_members(value), members))
            for member in members:
                self.capture(member)
        elif isinstance(value, functools.partial):
            self.capture((value.func, value.args, value.keywords))
        elif isinstance(value, MethodType):
            self.capture((value.__func__, value.__self__))
        return value

    def item(self, mapping: dict[str, Any], key: str) -> Any:
        value = mapping.get(key, MISSING)
        self._guards[id(mapping), key] = ItemGuard(mapping, key, value)
        return self.capture(value)

    def global_name(self, namespace: dict[str, Any], name: str) -> Any:
        if is_fixed(namespace.get("__name__")):
            value = namespace.get(name, MISSING)
        else:
            value = self.item(namespace, name)
        return getattr(builtins, name, MISSING) if value is MISSING else value

    def cell(self, cell: CellType) -> Any:
        value = cell_value(cell)
        self._guards[id(cell)] = CellGuard(cell, value)
        return self.capture(value)

    def function(self, function: FunctionType) -> None:
        """Guards a helper against being patched in place, as reloading tools do."""
        if is_fixed(function.__module__) or (id(function), "code") in self._guards:
            return
        code, defaults = function.__code__, self.capture(function.__defaults__)
        self.capture(function.__kwdefaults__)
        self._guards[id(function), "code"] = CallGuard(
            lambda: function.__code__ is code and function.__defaults__ is defaults
        )

    def class_attribute(self, cls: type, name: str) -> Any:
        value = class_attribute(cls, name)
        if not is_fixed(cls.__module__):
            self._guards[id(cls), name] = CallGuard(lambda: class_attribute(cls, name) is value)
            self.capture(value)
        return value

    def attribute(self, owner: Any, name: str) -> Any:
        value = getattr(owner, name)
        if isinstance(owner, ModuleType):
            if not is_fixed(owner.__name__):
                self.item(vars(owner), name)
            self.capture(value)
        elif isinstance(owner, type):
            self.class_attribute(owner, name)
        elif name in getattr(owner, "__dict__", ()):
            if owner in self:
                self.item(owner.__dict__, name)
        elif not isinstance(owner, (*_IMMUTABLE, np.ndarray, enum.Enum)):
            self.class_attribute(type(owner), name)
            if owner in self and not isinstance(owner, tuple):
                self._guard_unlisted_attribute(owner, name, value)
        return value

    def _guard_unlisted_attribute(self, owner: Any, name: str, value: Any) -> None:
        """Of a slot, a class's value, or one computed on each read."""
        if callable(value) and getattr(value, "__self__", None) is owner:
            if hasattr(owner, "__dict__"):
                self.item(owner.__dict__, name)
            return

        def holds() -> bool:
            now = getattr(owner, name, MISSING)
            is_plain = type(now) is type(value) and isinstance(now, (*_IMMUTABLE, tuple))
            return now is value or (is_plain and repr(now) == repr(value))

        self._guards[id(owner), name] = CallGuard(holds)
        self.capture(value)

    def expose(self, value: Any, attributes: frozenset[str] = frozenset()) -> None:
        """Guards all that CPython might read through `value`, out of the evaluator's sight.
        Of a module, only `attributes` are followed."""
        key = (id(value), attributes if isinstance(value, ModuleType) else None)
        if isinstance(value, _IMMUTABLE) or value is MISSING or key in self._exposed:
            return
        self._exposed.add(key)
        self._objects.setdefault(~id(value), value)  # Keeps its `id` from being reused.
        if is_device_array(value):
            self.device_arrays.append(value)
            if not is_fixed(type(value).__module__):  # Its layout can change in place.
                layout = _layout_of(value)
                self._guards[id(value), "layout"] = CallGuard(lambda: _layout_of(value) == layout)
        for inner in self._reachable(value, attributes):
            self.expose(inner, attributes)

    def _reachable(self, value: Any, attributes: frozenset[str]) -> list[Any]:
        if isinstance(value, (tuple, frozenset, dict, *_COLLECTIONS)):
            return [*_members(value), type(value)]
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, ModuleType):
            if _is_unwatched(value.__name__):
                return []
            return [self.item(vars(value), name) for name in attributes & vars(value).keys()]
        if isinstance(value, FunctionType):
            self._expose_function(value)
            return []
        if isinstance(value, type):
            bases = [base for base in value.__mro__ if not _is_unwatched(base.__module__)]
            names = [n for base in bases for n in vars(base) if n not in _CLASS_BOOKKEEPING]
            return [self.class_attribute(value, name) for name in names]
        if class_attribute(type(value), "__get__") is not MISSING and hasattr(value, "__wrapped__"):
            return [value.__wrapped__]
        if is_own(type(value).__module__):
            return []
        return [*self.fields(value).values(), type(value)]

    def fields(self, value: Any) -> dict[str, Any]:
        fields = fields_of(value)
        if value in self and fields:
            members = self.capture(tuple(_members(fields)))
            self._guards[id(value), None] = CallGuard(
                lambda: _identical(_members(fields_of(value)), members)
            )
        return fields

    def _expose_function(self, function: FunctionType) -> None:
        if _is_unwatched(function.__module__):
            return
        self.function(function)
        reads = set(_global_reads(function.__code__))
        attributes = frozenset(name for kind, name in reads if kind == "attribute")
        found: list[Any] = [function.__defaults__, function.__kwdefaults__]
        found += [self.cell(cell) for cell in function.__closure__ or ()]
        found += [self.item(vars(function), name) for name in attributes & vars(function).keys()]
        for kind, name in reads:
            if kind == "global":
                found.append(self.global_name(function.__globals__, name))
            elif kind == "module":
                found.append(sys.modules.get(name))
        for value in found:
            self.expose(value, attributes)


_CLASS_BOOKKEEPING = frozenset(
    {"__dict__", "__weakref__", "__doc__", "__module__", "__annotations__", "__repr__"}
    | {"__dataclass_fields__", "__dataclass_params__", "__match_args__", "__slotnames__"}
)
