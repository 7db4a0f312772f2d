"""The operators of `Tensor`. The kernels behind them are in `cubelet.ops`, loaded on first use."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

Method = Callable[..., Any]


@functools.cache
def library(module: str, name: str) -> Method:
    """A function of `cubelet.ops`, which is built on the layers that call it."""
    function: Method = getattr(importlib.import_module(f"cubelet.ops.{module}"), name)
    return function


def _forward(name: str) -> Method:
    return lambda *operands: library("operators", "apply")(name, *operands)


def _three_ways(name: str) -> tuple[Method, Method, Method]:
    """The operator, its reflection, and its form in place."""
    apply = _forward(name)
    return (
        apply,
        lambda self, other: apply(other, self),
        lambda self, other: library("operators", "apply")(name, self, other, out=self),
    )


class Operators:
    __slots__ = ()

    __add__, __radd__, __iadd__ = _three_ways("add")
    __sub__, __rsub__, __isub__ = _three_ways("sub")
    __mul__, __rmul__, __imul__ = _three_ways("mul")
    __truediv__, __rtruediv__, __itruediv__ = _three_ways("truediv")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _three_ways("floordiv")
    __mod__, __rmod__, __imod__ = _three_ways("mod")
    __pow__, __rpow__, __ipow__ = _three_ways("pow")
    __and__, __rand__, __iand__ = _three_ways("and_")
    __or__, __ror__, __ior__ = _three_ways("or_")
    __xor__, __rxor__, __ixor__ = _three_ways("xor")
    __lshift__, __rlshift__, __ilshift__ = _three_ways("lshift")
    __rshift__, __rrshift__, __irshift__ = _three_ways("rshift")
    __lt__, __le__, __gt__, __ge__ = map(_forward, ("lt", "le", "gt", "ge"))
    __eq__, __ne__ = _forward("eq"), _forward("ne")
    __pos__, __neg__, __abs__, __invert__ = map(_forward, ("pos", "neg", "abs", "invert"))
    __hash__ = object.__hash__
    __array_priority__ = 100  # So that `np.float32(2) * tensor` stays on the device.

    def __matmul__(self, other: Any) -> Any:
        return library("products.matmul", "matmul")(self, other)

    def astype(self, dtype: Any) -> Any:
        """A copy in another element type."""
        return library("operators", "astype")(self, dtype)
