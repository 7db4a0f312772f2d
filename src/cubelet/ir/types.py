"""Element types, and the vector types that widening makes."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

# Set by the front end while it compiles, so that calling a dtype casts a run-time value.
kernel_cast: ContextVar[Callable[[Any, DType], Any] | None] = ContextVar("cast", default=None)


class Type:
    """The type of an IR value. Types are interned: compare them with `is`."""

    name: str
    element: DType
    lanes: int


class DType(Type, type):
    """An element type. Each is a class, so that it also serves as an annotation."""

    kind: Literal["b", "i", "u", "f", "v"]
    bits: int
    itemsize: int
    is_float: bool
    is_integer: bool
    min: int
    max: int

    def __init__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> None:
        type.__init__(cls, name, bases, namespace)
        cls.name, cls.element, cls.lanes = name, cls, 1
        cls.itemsize = cls.bits // 8
        cls.is_float, cls.is_integer = cls.kind == "f", cls.kind in "iu"
        cls.min = -(1 << cls.bits - 1) if cls.kind == "i" else 0
        cls.max = 1 if cls.kind == "b" else cls.min + (1 << cls.bits) - 1

    @property
    def dtype(cls) -> np.dtype[Any]:
        """The NumPy dtype. NumPy reads this name, so it takes `cb.f32` as a dtype."""
        return _numpy_dtype(cls)

    @property
    def register(cls) -> DType:
        """The type of the value that a load of this type gives."""
        if cls.bits >= 32 or cls is BOOL:
            return cls
        return F32 if cls.is_float else I32

    def wrap(cls, value: int) -> int:
        """`value` modulo this integer type's range."""
        return (value - cls.min) % (1 << cls.bits) + cls.min

    def __call__(cls, value: Any = 0) -> Any:
        cast = kernel_cast.get()
        return cast(value, cls) if cast else cls._cast_on_host(value)

    def _cast_on_host(cls, value: Any) -> Any:
        if cls is INDEX:
            return int(value)
        if cls.is_integer:
            if isinstance(value, int | np.integer | np.bool_):
                value = cls.wrap(int(value))
            else:
                value = 0 if value != value else int(min(max(float(value), cls.min), cls.max))
        with np.errstate(over="ignore"):
            return cls.dtype.type(value)

    def __repr__(cls) -> str:
        return cls.name


if TYPE_CHECKING:
    _Number = Any
else:
    _Number = object


class Scalar(_Number, metaclass=DType):  # type: ignore[misc]
    """The base of the element types, and the type of an op with no value."""

    kind, bits = "v", 8


def _define(name: str, kind: str, bits: int) -> DType:
    doc = f"The element type {name}. Calling it casts."
    facts = {"kind": kind, "bits": bits, "__doc__": doc, "__module__": "cubelet"}
    return DType(name, (Scalar,), facts)


VOID: DType = Scalar
BOOL = _define("bool", "b", 8)
I8, I16, I32, I64 = (_define(f"i{bits}", "i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (_define(f"u{bits}", "u", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (_define(f"f{bits}", "f", bits) for bits in (16, 32, 64))
BF16 = _define("bf16", "f", 16)
INDEX = _define("index", "i", 64)  # Of the language only: the IR sees I32 or I64.

STORAGE_TYPES = (BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64)
VALUE_TYPES = (BOOL, I32, U32, I64, U64, F32, F64)
DTYPES = {dtype.name: dtype for dtype in (*STORAGE_TYPES, INDEX)}

_NUMPY_PREFIXES = {"i": "int", "u": "uint", "f": "float"}
_NUMPY_NAMES = {BOOL: "bool", BF16: "bfloat16"}


def _numpy_name(dtype: DType) -> str:
    return _NUMPY_NAMES.get(dtype) or f"{_NUMPY_PREFIXES[dtype.kind]}{dtype.bits}"


_BY_NUMPY_NAME = {_numpy_name(dtype): dtype for dtype in STORAGE_TYPES}


@cache
def _numpy_dtype(dtype: DType) -> np.dtype[Any]:
    if dtype is BF16:
        import ml_dtypes  # noqa: F401  (registers the name with NumPy)
    return np.dtype(_numpy_name(dtype))


def as_dtype(dtype: Any) -> DType:
    """The element type for a Cubelet or NumPy dtype. Raises `TypeError` where there is none."""
    if isinstance(dtype, DType):
        return dtype
    numpy_dtype = np.dtype(dtype)
    if numpy_dtype.name not in _BY_NUMPY_NAME or not numpy_dtype.isnative:
        raise TypeError(f"Cubelet has no element type for {numpy_dtype!r}")
    return _BY_NUMPY_NAME[numpy_dtype.name]


def integer_type(bits: int, signed: bool) -> DType:
    return DTYPES[f"{'i' if signed else 'u'}{bits}"]


@dataclass(frozen=True, eq=False)
class Vector(Type):
    """One value for each of several units. Make them with `vector`."""

    name: str
    element: DType
    lanes: int

    def __repr__(self) -> str:
        return self.name


@cache
def vector(element: DType, lanes: int) -> Type:
    """`lanes` values of `element`; one lane is the element type itself."""
    return element if lanes == 1 else Vector(f"{element}x{lanes}", element, lanes)


def is_array_type(kind: type) -> bool:
    """NumPy's scalars offer DLPack too, but are numbers."""
    return hasattr(kind, "__dlpack__") and not issubclass(kind, np.generic)
