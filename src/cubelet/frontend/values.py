"""Run-time values, and the table through which Python's operators and functions act on them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from cubelet.frontend.context import NeedsConstant, current
from cubelet.ir.core import Op, Region
from cubelet.ir.types import INDEX, DType

Function = TypeVar("Function", bound=Callable[..., Any])

REPLACEMENTS: dict[Any, Callable[..., Any]] = {}
"""What a function of Python or NumPy does when one of its arguments is a run-time value."""


def replaces(*originals: Any) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        REPLACEMENTS.update(dict.fromkeys(originals, function))
        return function

    return register


class Runtime:
    """The base of everything that exists only while the kernel runs."""

    __slots__ = ()

    def _needs_constant(self, *unused: Any) -> NoReturn:
        raise NeedsConstant(
            "a compile-time value is needed here, but this one is known only at run time",
            hint="annotate the argument `cb.Comptime[int]`, or loop over `cb.unroll(range(n))`",
        )

    __index__: Callable[..., Any] = _needs_constant
    __float__: Callable[..., Any] = _needs_constant

    def __bool__(self) -> bool:
        raise NeedsConstant(
            "this tests a run-time value in code that Cubelet cannot see",
            hint="decorate the function that holds the test with `@cb.func`",
        )


def _forward(function: Any) -> Callable[..., Any]:
    return lambda *operands: REPLACEMENTS[function](*operands)


def _both_ways(function: Any) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _forward(function), lambda right, left: REPLACEMENTS[function](left, right)


class Operand(Runtime):
    """A run-time value with the operators of a number."""

    __slots__ = ()

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __and__, __rand__ = _both_ways(operator.and_)
    __or__, __ror__ = _both_ways(operator.or_)
    __xor__, __rxor__ = _both_ways(operator.xor)
    __lshift__, __rlshift__ = _both_ways(operator.lshift)
    __rshift__, __rrshift__ = _both_ways(operator.rshift)
    __lt__, __gt__ = _both_ways(operator.lt)
    __le__, __ge__ = _both_ways(operator.le)
    __eq__ = _forward(operator.eq)
    __ne__ = _forward(operator.ne)
    __neg__ = _forward(operator.neg)
    __pos__ = _forward(operator.pos)
    __invert__ = _forward(operator.invert)
    __abs__ = _forward(abs)

    def __hash__(self) -> int:
        self._needs_constant()

    def __format__(self, specification: str) -> str:
        self._needs_constant()

    def __str__(self) -> str:
        self._needs_constant()

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options or function not in REPLACEMENTS:
            return NotImplemented
        return REPLACEMENTS[function](*operands)


class Value(Operand):
    """A run-time scalar. `op` has the register type of `dtype`."""

    __slots__ = ("dtype", "op")

    def __init__(self, op: Op, dtype: DType | None = None) -> None:
        self.op = op
        self.dtype = dtype or op.type.element

    def __repr__(self) -> str:
        return f"<run-time {self.dtype}>"


class Weak(Operand):
    """A run-time scalar that, like a literal, takes the type it meets: a `float` argument, a choice
    between literals, or an element of a table of them. `make` gives it in one type, and works
    inside `region` (everywhere, for `None`)."""

    __slots__ = ("depth", "is_float", "make", "region")

    def __init__(
        self,
        is_float: bool,
        make: Callable[[DType], Op],
        region: Region | None = None,
        depth: int = 0,
    ) -> None:
        self.is_float = is_float
        self.make = make
        self.region = region
        self.depth = depth

    @property
    def dtype(self) -> DType:
        return current().default_float if self.is_float else INDEX

    @property
    def op(self) -> Op:
        return self.make(self.dtype)

    def __repr__(self) -> str:
        return f"<run-time {'float' if self.is_float else 'int'}>"


class Builtin(Operand):
    """A name such as `cb.UNIT_POS`, whose value depends on the kernel that reads it."""

    def __init__(self, name: str, resolve: Callable[[], Any], doc: str) -> None:
        self.name = name
        self.resolve = resolve
        self.__doc__ = doc

    def __index__(self) -> int:
        return operator.index(self.resolve())

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"cb.{self.name}"

    __str__ = __repr__
