"""Ops written in the kernel language, for the devices that lack them."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar

from cubelet.frontend.arithmetic import float_operands
from cubelet.frontend.calls import closure_of, run
from cubelet.frontend.casts import coerce, scalar
from cubelet.frontend.context import current
from cubelet.frontend.function import Func
from cubelet.frontend.trace import tracing
from cubelet.frontend.values import Value
from cubelet.frontend.vectors import elementwise
from cubelet.ir import ops
from cubelet.ir.core import Effect, Kernel, Op, OpCode, Region
from cubelet.ir.signature import Signature
from cubelet.ir.target import Target
from cubelet.ir.types import I32, Type

Function = TypeVar("Function", bound=Callable[..., Any])

_EXPANSIONS: dict[OpCode, FunctionType] = {}
_HOMES = {Effect.PLANE: ("plane_expansions",), Effect.PURE: ("integers", "maths")}


def expands(*codes: OpCode) -> Callable[[Function], Function]:
    """Makes `f(*operands)` the expansion of these ops. It gets `attr` and `code` if it has them."""

    def register(function: Any) -> Any:
        helper = function if isinstance(function, Func) else Func(function)
        _EXPANSIONS.update(dict.fromkeys(codes, helper.__wrapped__))
        return helper

    return register


def maths_op(meaning: Callable[..., Any]) -> Callable[[Function], Function]:
    """Defines a float op, its expansion and its builtin from one function. Outside a kernel the
    builtin is `meaning`."""

    def define(function: Any) -> Any:
        arity = function.__code__.co_argcount
        code = ops.pure(function.__name__, "f", arity, meaning, exact=False)
        expands(code)(function)

        @functools.wraps(function)
        def builtin(*operands: Any) -> Value:
            if len(operands) != arity:
                raise TypeError(f"{code} takes {arity} arguments, but got {len(operands)}")
            return Value(current().builder.emit(code, *float_operands(*operands)))

        return elementwise(meaning)(builtin)

    return define


def expansion(op: Op, kernel: Kernel) -> Region | None:
    """A region from `op`'s operands to its value, which may hold ops to expand in turn."""
    for module in () if op.code in _EXPANSIONS else _HOMES.get(op.code.effect, ()):
        importlib.import_module(f"cubelet.lang.{module}")
    if op.code not in _EXPANSIONS:
        return None
    # A plane's width is all that an expansion knows of the cube.
    plane_dim = kernel.plane_dim if op.code.effect is Effect.PLANE else 1
    types = tuple(operand.type for operand in op.args)
    facts = (kernel.target, plane_dim, kernel.signature.fast_math)
    return _template(op.code, types, op.type, op.attr, *facts)


@functools.lru_cache(maxsize=1024)
def _template(
    code: OpCode,
    types: tuple[Type, ...],
    result: Type,
    attr: Any,
    target: Target,
    plane_dim: int,
    fast_math: bool,
) -> Region:
    signature = Signature((), I32, cube_dim=(plane_dim, 1, 1), checked=False, fast_math=fast_math)
    function = _EXPANSIONS[code]
    wanted = inspect.signature(function).parameters
    options = {name: value for name, value in (("attr", attr), ("code", code)) if name in wanted}
    with tracing(Kernel(code.name, signature, target)) as context:
        region = context.builder.region
        region.params = tuple(Op(ops.CARRIED, type) for type in types)
        context.checked = False
        floats = [type.element for type in (*types, result) if type.element.is_float]
        context.default_float = floats[0] if floats else context.default_float
        value = run(closure_of(function), [Value(param) for param in region.params], options)
        region.yields = (coerce(scalar(value), result.element),)
    return region
