"""What the annotations of a kernel's parameters, and of a struct's fields, ask of an argument."""

from __future__ import annotations

import inspect
import sys
import types
import typing
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from cubelet.errors import CompileError
from cubelet.ir.types import BOOL, INDEX, DType, as_dtype, is_array_type
from cubelet.runtime.tensor import Tensor

_T = TypeVar("_T")
_COMPTIME = "cubelet.Comptime"

Comptime: TypeAlias = Annotated[_T, _COMPTIME]
"""`cb.Comptime[T]` marks a parameter whose value is fixed when the kernel is compiled."""


class Expected(NamedTuple):
    kind: Literal["any", "tensor", "number", "comptime", "instance", "items", "literal", "either"]
    detail: Any = None
    """Of `tensor`: the dtype, if given. Of `number`: the dtype, or `None` for a weak float.
    Of `instance`: the class. Of `literal`: the values. Of `items`: `tuple` or `list`."""
    parts: tuple[Expected, ...] = ()
    repeated: bool = False
    """Of `items`: any number of them, each like the one part."""

    @property
    def choices(self) -> tuple[Expected, ...]:
        return self.parts if self.kind == "either" else (self,)

    def __str__(self) -> str:
        match self.kind:
            case "tensor":
                return f"a tensor of {self.detail}" if self.detail else "a tensor"
            case "number":
                names = {None: "a float", INDEX: "an int", BOOL: "a bool"}
                return names.get(self.detail, f"a number of type {self.detail}")
            case "instance":
                return "None" if self.detail is type(None) else f"of type {self.detail.__name__}"
            case "items":
                count = "" if self.repeated else f" of {len(self.parts)} items"
                return f"a {self.detail.__name__}{count}"
            case "literal":
                return f"one of {', '.join(map(repr, self.detail))}"
        return " or ".join(map(str, self.parts)) or "anything"


ANY = Expected("any")
_NUMBERS: dict[Any, DType | None] = {int: INDEX, float: None, bool: BOOL}
_NUMPY_NUMBERS = {np.dtype(code).type for code in "?bBhHiIlLqQefd"}


def expected_by(annotation: Any, namespace: Mapping[str, Any]) -> Expected:
    """Annotations that say nothing which can be checked, such as a `TypeVar`, allow anything."""
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        return expected_by(_evaluate(annotation, namespace), namespace)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)

    def each(annotations: Any) -> tuple[Expected, ...]:
        return tuple(expected_by(one, namespace) for one in annotations)

    if origin is Annotated:
        inner = each(arguments[:1])
        return Expected("comptime", parts=inner) if _COMPTIME in arguments[1:] else inner[0]
    if origin in (typing.Union, types.UnionType):
        return Expected("either", parts=each(arguments))
    if origin is Literal:
        return Expected("literal", arguments)
    if origin is Tensor:
        return Expected("tensor", arguments[0])
    if origin is list or (origin is tuple and ... in arguments):
        return Expected("items", origin, each(arguments[:1]) or (ANY,), repeated=True)
    if origin is tuple and arguments:
        return Expected("items", tuple, each(arguments))
    return _expected_by_class(type(None) if annotation is None else origin or annotation)


def _expected_by_class(kind: Any) -> Expected:
    unchecked = (Any, object, inspect.Parameter.empty)
    if not isinstance(kind, type) or kind in unchecked or getattr(kind, "_is_protocol", False):
        return ANY
    if isinstance(kind, DType):
        return Expected("number", kind)
    if kind in _NUMBERS:
        return Expected("number", _NUMBERS[kind])
    if kind in _NUMPY_NUMBERS:
        return Expected("number", as_dtype(kind))
    return Expected("tensor") if is_array_type(kind) else Expected("instance", kind)


def _evaluate(text: str, namespace: Mapping[str, Any]) -> Any:
    try:
        return eval(text, dict(namespace))
    except Exception as error:
        raise CompileError(
            f"the annotation {text!r} cannot be evaluated: {error}",
            hint="Cubelet enforces annotations, so their names must exist at run time.",
        ) from None


@lru_cache(maxsize=256)
def expected_of_fields(struct: type) -> dict[str, Expected]:
    """By field name. Python does not keep the scope of a local class's annotations, so one that
    cannot be evaluated allows anything."""
    expected = {}
    for base in reversed(struct.__mro__):
        namespace = getattr(sys.modules.get(base.__module__), "__dict__", {})
        for name, annotation in inspect.get_annotations(base).items():
            try:
                expected[name] = expected_by(annotation, namespace)
            except CompileError:
                expected[name] = ANY
    return expected
