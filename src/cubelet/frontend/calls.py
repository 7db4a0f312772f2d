"""Decides how each call is made: evaluated as kernel code, replaced, or handed to CPython."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Sequence
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from cubelet.errors import CompileError
from cubelet.frontend.captured_arrays import refuse_device_array, watching
from cubelet.frontend.casts import describe
from cubelet.frontend.context import current
from cubelet.frontend.function import Func, func
from cubelet.frontend.guards import cell_value, class_attribute, is_fixed
from cubelet.frontend.items import special_method
from cubelet.frontend.scopes import Closure, Scope
from cubelet.frontend.snapshot import require_changeable
from cubelet.frontend.source import assigned_names, definition_of
from cubelet.frontend.statements import Frame
from cubelet.frontend.structure import holds_runtime
from cubelet.frontend.values import REPLACEMENTS, Builtin, Operand, Runtime, Value
from cubelet.ir.types import DType

ALWAYS_REPLACED: set[Any] = set()
"""The functions of `REPLACEMENTS` that are replaced for compile-time arguments too."""

MAX_CALL_DEPTH = 40
_LANGUAGE = ("cubelet.frontend", "cubelet.lang", "cubelet.ir")
_UNREPEATABLE = ("random.", "numpy.random.", "secrets.", "time.", "uuid.")
_MUTATORS = frozenset(
    {"append", "extend", "insert", "pop", "remove", "clear", "sort", "reverse", "update"}
    | {"setdefault", "popitem", "add", "discard", "fill", "appendleft", "popleft", "__setitem__"}
)


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    context = current()
    if isinstance(function, Func):
        return run(closure_of(function.__wrapped__), args, kwargs)
    if isinstance(function, Closure):
        return run(function, args, kwargs)
    if isinstance(function, MethodType):
        _refuse_unrepeatable(function)
        return call(function.__func__, (function.__self__, *args), kwargs)
    if isinstance(function, functools.partial):
        return call(function.func, (*function.args, *args), function.keywords | kwargs)
    if function is func and isinstance(args[0], Closure):
        return args[0]
    if isinstance(function, DType) or str(getattr(function, "__module__", "")).startswith(
        _LANGUAGE
    ):
        return function(*args, **kwargs)
    if isinstance(function, Runtime):
        raise CompileError(f"{describe(function)} cannot be called")
    if method := not isinstance(function, type) and special_method(function, "__call__"):
        return call(method, (function, *args), kwargs)
    is_runtime = Value in map(type, args) or holds_runtime((args, kwargs))
    replacement = REPLACEMENTS.get(function) if type(function).__hash__ is not None else None
    if replacement and (is_runtime or function in ALWAYS_REPLACED):
        return replacement(*args, **kwargs)
    if _has_source(function) and (is_runtime or _uses_language(function)):
        return run(closure_of(function, is_plain=True), args, kwargs)
    if (
        isinstance(function, type)
        and is_runtime
        and class_attribute(function, "__new__") is object.__new__
    ):
        initialiser = context.captures.class_attribute(function, "__init__")
        if _has_source(initialiser):
            instance: Any = object.__new__(function)
            call(initialiser, (instance, *args), kwargs)
            return instance
    return _call_cpython(function, args, kwargs, is_runtime)


def _call_cpython(
    function: Any, args: Sequence[Any], kwargs: dict[str, Any], is_runtime: bool
) -> Any:
    context = current()
    for value in (getattr(function, "__self__", None), *args):
        refuse_device_array(value)
    _refuse_unrepeatable(function)
    if isinstance(function, BuiltinMethodType) and function.__name__ in _MUTATORS:
        if not isinstance(function.__self__, ModuleType):
            require_changeable(function.__self__)
    elif getattr(function, "__module__", None) in ("numpy", "math") and is_runtime:
        is_numeric = isinstance(function, np.ufunc | BuiltinMethodType)
        if is_numeric and any(isinstance(argument, Operand) for argument in args):
            raise CompileError(
                f"`{function.__name__}` does not work on run-time values",
                hint="the language reference lists the functions that do",
            )
    for value in (function, *args, *kwargs.values()):
        context.captures.expose(value)
    with watching(context.captures.device_arrays):
        return function(*args, **kwargs)


def _refuse_unrepeatable(function: Any) -> None:
    owner = getattr(function, "__self__", None)
    homes = (getattr(function, "__module__", None) or "", type(owner).__module__)
    if any(f"{home}.".startswith(_UNREPEATABLE) for home in homes):
        raise CompileError(
            f"`{function.__name__}` would run once, at compile time, and give all units one value",
            hint="pass the value as an argument; `cb.ops.random` has generators for kernels",
        )


def _has_source(function: Any) -> bool:
    if not isinstance(function, FunctionType):
        return False
    is_library = is_fixed(function.__module__) and not function.__module__.startswith("cubelet.")
    is_generator = function.__code__.co_flags & inspect.CO_GENERATOR
    return not is_library and not is_generator and definition_of(function) is not None


def _uses_language(function: FunctionType) -> bool:
    """Whether a plain function can get run-time values other than through its arguments."""
    names = [function.__globals__.get(name) for name in function.__code__.co_names]
    for value in (*names, *map(cell_value, function.__closure__ or ())):
        home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        if (
            isinstance(value, Func | Builtin)
            or home == "cubelet"
            or str(home).startswith(_LANGUAGE)
        ):
            return True
    return False


def closure_of(function: FunctionType, is_plain: bool = False) -> Closure:
    code, definition = function.__code__, definition_of(function)
    if definition is None:
        raise CompileError(
            f"the source of `{function.__name__}` cannot be found in {code.co_filename}",
            hint="define it with `def` or `lambda` in a file or a notebook cell",
        )
    context = current()
    if context.scopes:
        context.captures.function(function)
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    return Closure(
        definition,
        Scope(frozenset(), function.__globals__, cells),
        function.__defaults__ or (),
        function.__kwdefaults__ or {},
        code.co_filename,
        function.__name__,
        is_plain,
    )


def run(function: Closure, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return run_bound(function, _bind(function, args, kwargs))


def run_bound(function: Closure, parameters: dict[str, Any]) -> Any:
    context = current()
    builder, location = context.builder, context.builder.location
    _refuse_runaway_recursion(function)
    scope = function.scope.inner(assigned_names(function.definition))
    scope.variables.update(parameters)
    context.scopes.append(scope)
    context.calls.append((function.definition, context.depth))
    try:
        return Frame(function, scope).run()
    finally:
        context.scopes.pop()
        context.calls.pop()
        builder.location = location


def _refuse_runaway_recursion(function: Closure) -> None:
    """Recursion that compile-time values end is only inlining; any other cannot be compiled."""
    context = current()
    depths = [depth for definition, depth in context.calls if definition is function.definition]
    if len(context.calls) >= MAX_CALL_DEPTH or (len(depths) > 8 and depths[-9] + 8 < context.depth):
        problem = "is recursive" if depths else f"is called more than {MAX_CALL_DEPTH} helpers deep"
        raise CompileError(
            f"`{function.name}` {problem}, and helpers are inlined",
            hint="write a loop; recursion works only where compile-time values end it",
        )


def _bind(function: Closure, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    formal: ast.arguments = function.definition.args
    names = [argument.arg for argument in formal.posonlyargs + formal.args]
    keywords = [argument.arg for argument in formal.args + formal.kwonlyargs]
    given = dict(zip(names, args, strict=False))
    extra = {name: value for name, value in kwargs.items() if name not in keywords}
    problems = [f"got `{name}` twice" for name in kwargs if name in given and name not in extra]
    given.update((name, value) for name, value in kwargs.items() if name not in extra)
    defaults = dict(zip(reversed(names), reversed(function.defaults), strict=False))
    bound = defaults | function.keyword_defaults | given
    if formal.vararg:
        bound[formal.vararg.arg] = tuple(args[len(names) :])
    elif len(args) > len(names):
        problems.append(f"takes {len(names)} arguments, but got {len(args)}")
    if formal.kwarg:
        bound[formal.kwarg.arg] = extra
    else:
        problems += [f"has no parameter `{name}`" for name in extra]
    problems += [f"needs `{name}`" for name in names + keywords if name not in bound]
    if problems:
        raise CompileError(f"`{function.name}` {problems[0]}")
    return bound
