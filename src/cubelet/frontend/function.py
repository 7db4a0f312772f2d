"""`@cb.func`: marks a function as kernel code."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, TypeVar, cast

from cubelet.frontend.context import active
from cubelet.frontend.source import remember_source

Function = TypeVar("Function", bound=Callable[..., Any])


class Func:
    """Inside a kernel it is inlined; outside, it is the plain Python function."""

    __wrapped__: Any

    def __init__(self, function: Any) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError(
                f"`@cb.func` goes directly on a function, not on a {type(function).__name__}"
            )
        functools.update_wrapper(self, function)
        remember_source(function)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        context = active.get()
        return context.call(self, args, kwargs) if context else self.__wrapped__(*args, **kwargs)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<cb.func {self.__wrapped__.__qualname__}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        function = self.__wrapped__
        is_importable = function.__globals__.get(function.__qualname__) is self
        if is_importable and function.__module__ != "__main__":
            return str(function.__qualname__)
        return Func, (function,)


def func(function: Function) -> Function:
    """Marks a helper that kernels call. It may branch and loop on run-time values."""
    return cast(Function, Func(function))
