"""What Python's own builtins, `math` and NumPy do with run-time values."""

from __future__ import annotations

import ast
import builtins
import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cubelet.errors import CompileError, ValueFault
from cubelet.frontend import text
from cubelet.frontend.arithmetic import extreme, float_operands
from cubelet.frontend.branches import choose
from cubelet.frontend.calls import ALWAYS_REPLACED
from cubelet.frontend.casts import cast, describe, index_op, is_float, scalar, truth_op
from cubelet.frontend.context import current
from cubelet.frontend.function import func
from cubelet.frontend.items import get_attribute, special_method
from cubelet.frontend.iteration import (
    Counted,
    as_counted,
    is_counted,
    length_of,
    needs_loop,
    unrolled,
)
from cubelet.frontend.operators import OPERATORS, all_of, any_of, apply, as_bool, negation, test
from cubelet.frontend.tensors import TensorView
from cubelet.frontend.values import REPLACEMENTS, Runtime, Value, Weak, replaces
from cubelet.frontend.vectors import Vec, elementwise
from cubelet.ir import ops
from cubelet.ir.core import Report
from cubelet.ir.types import BF16, BOOL, INDEX, STORAGE_TYPES
from cubelet.lang import maths, numeric
from cubelet.lang.primitives import select

ALWAYS_REPLACED.update({print, zip, enumerate, reversed, map, getattr, iter, next, len})

_ARC_FUNCTIONS = ("asin", "acos", "atan", "atan2", "asinh", "acosh", "atanh")
_LIBRARY = (
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc", "hypot", "sin"),
    *("cos", "tan", "sinh", "cosh", "tanh", "degrees", "radians", "fmod", *_ARC_FUNCTIONS),
)
_EXACT = (
    "sqrt",
    "floor",
    "ceil",
    "trunc",
    "fma",
    "copysign",
    "minimum",
    "maximum",
    "isnan",
    "isinf",
)

for _home, _names in ((maths, _LIBRARY), (numeric, _EXACT)):
    for _name in _names:
        _originals = (getattr(module, _name) for module in (math, np) if hasattr(module, _name))
        replaces(*_originals)(getattr(_home, _name))
for _dtype in STORAGE_TYPES:
    if _dtype is not BF16:
        replaces(_dtype.dtype.type)(_dtype)


@replaces(float)
def _float(x: Any) -> Any:
    return x if isinstance(x, Weak) and x.is_float else Value(float_operands(scalar(x))[0])


replaces(operator.pow, np.power)(numeric.power)
replaces(math.pow, np.float_power)(maths.pow)
replaces(np.rint, np.round)(numeric.round)
replaces(np.clip)(numeric.clamp)
replaces(np.where)(select)
replaces(np.reciprocal)(maths.recip)
replaces(np.deg2rad)(maths.radians)
replaces(np.rad2deg)(maths.degrees)
replaces(np.square)(lambda x: x * x)
replaces(math.fabs, np.fabs)(lambda x: abs(_float(x)))
replaces(math.isfinite, np.isfinite)(
    elementwise()(lambda x: negation(numeric.isnan(x) | numeric.isinf(x)))
)
replaces(math.hypot)(lambda *xs: functools.reduce(maths.hypot, xs[1:], abs(_float(xs[0]))))
replaces(divmod, np.divmod)(lambda a, b: (a // b, a % b))
replaces(len)(length_of)
replaces(bool, operator.truth)(lambda value: as_bool(test(value)))
replaces(operator.not_, np.logical_not)(elementwise()(negation))
replaces(np.logical_and)(elementwise()(lambda a, b: all_of([a, b])))
replaces(np.logical_or)(elementwise()(lambda a, b: any_of([a, b])))


@replaces(math.log)
def _log(x: Any, base: Any = None) -> Any:
    if base is None:
        return maths.log(x)
    x, base = map(Value, float_operands(scalar(x), scalar(base)))
    return maths.log2(x) / maths.log2(base)


@replaces(builtins.pow)
def _pow(base: Any, exponent: Any) -> Any:
    return base**exponent


def _to_int(rounding: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: cast(rounding(x) if is_float(x) else x, INDEX)


replaces(int)(_to_int(lambda x: x))
replaces(round)(_to_int(numeric.round))
replaces(math.floor)(_to_int(numeric.floor))
replaces(math.ceil)(_to_int(numeric.ceil))
replaces(math.trunc)(_to_int(numeric.trunc))


@replaces(abs)
def _abs(x: Any, on_numbers: Callable[[Any], Any] = REPLACEMENTS[abs]) -> Any:
    method = special_method(x, "__abs__")
    result = current().call(method, (x,), {}) if method else on_numbers(x)
    if result is NotImplemented:
        raise CompileError(f"`abs` does not work on {describe(x)}")
    return result


def _python_extreme(is_min: bool, *args: Any, key: Any = None) -> Any:
    """Python's rule: a later item wins only if it compares past the best so far."""
    if len(args) == 1 and needs_loop(args[0]):
        counted = as_counted(args[0])
        current().check(truth_op(counted.length() > 0), ValueFault, "min or max of no items")
        return _extreme_in_a_loop(is_min, counted, key)
    items = unrolled(args[0]) if len(args) == 1 else args
    if any(isinstance(item, Vec) for item in items):
        raise CompileError("vectors have no order", hint="use `cb.minimum` or `cb.maximum`")
    keys = [current().call(key, (item,), {}) for item in items] if key else items
    best, best_key = items[0], keys[0]
    for item, item_key in zip(items[1:], keys[1:], strict=True):
        are_integers = all(
            isinstance(x, Value | Weak | int) and not is_float(x) for x in (best, item)
        )
        if are_integers and not key:
            best = best_key = extreme(ops.MIN if is_min else ops.MAX, best, item)
        else:
            wins = test(item_key < best_key if is_min else item_key > best_key)
            best, best_key = choose(wins, (item, item_key), (best, best_key))
    return best


@func
def _extreme_in_a_loop(is_min: bool, items: Any, key: Any) -> Any:
    best = items.nth(0)
    for position in range(1, len(items)):
        best = _python_extreme(is_min, best, items.nth(position), key=key)
    return best


@func
def _finds(items: Any, wanted: bool) -> Any:
    for item in items:  # noqa: SIM110  (this is what `any` becomes)
        if bool(item) == wanted:
            return True
    return False


replaces(min)(functools.partial(_python_extreme, True))
replaces(max)(functools.partial(_python_extreme, False))
replaces(all)(lambda xs: negation(_finds(xs, False)) if needs_loop(xs) else all_of(unrolled(xs)))
replaces(any)(lambda xs: _finds(xs, True) if needs_loop(xs) else any_of(unrolled(xs)))


@replaces(sum)
def _sum(items: Any, start: Any = 0) -> Any:
    if needs_loop(items):
        return _sum_in_a_loop(items, start)
    return functools.reduce(functools.partial(apply, OPERATORS[ast.Add]), unrolled(items), start)


@func
def _sum_in_a_loop(items: Any, total: Any) -> Any:
    for item in items:
        total += item
    return total


@replaces(range)
def _range(*bounds: Any) -> Counted:
    if not 1 <= len(bounds) <= 3:
        raise TypeError(f"range takes one to three arguments, not {len(bounds)}")
    indices: list[Any] = [
        x if isinstance(x, int) else Value(index_op(x, "a range's bound"), INDEX) for x in bounds
    ]
    return Counted(0, *indices) if len(indices) == 1 else Counted(*indices)


@replaces(zip)
def _zip(*iterables: Any, strict: bool = False) -> Any:
    """A run-time loop if every iterable makes one and some has a run-time length."""
    if not all(map(is_counted, iterables)) or not any(isinstance(x, Runtime) for x in iterables):
        listed = [x if isinstance(x, Iterator | range) else unrolled(x) for x in iterables]
        return tuple(unrolled(zip(*listed, strict=strict)))
    ranges = [as_counted(iterable) for iterable in iterables]
    lengths = [counted.length() for counted in ranges]
    if strict:
        equal = all_of([length == lengths[0] for length in lengths])
        current().check(truth_op(equal), ValueFault, "the arguments of zip differ in length")
    shortest = _python_extreme(True, lengths)
    return Counted(0, shortest, 1, lambda i: tuple(counted.nth(i) for counted in ranges))


@replaces(enumerate)
def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if not is_counted(iterable):
        return tuple((start + number, item) for number, item in enumerate(unrolled(iterable)))
    counted = as_counted(iterable)
    return Counted(0, counted.length(), 1, lambda i: (start + i, counted.nth(i)))


@replaces(reversed)
def _reversed(iterable: Any) -> Any:
    if isinstance(iterable, range):
        return iterable[::-1]
    if not is_counted(iterable):
        return tuple(unrolled(iterable)[::-1])
    counted = as_counted(iterable)
    return Counted(counted.length() - 1, -1, -1, counted.nth)


@replaces(map)
def _map(function: Any, *iterables: Any) -> tuple[Any, ...]:
    return tuple(current().call(function, items, {}) for items in unrolled(_zip(*iterables)))


@replaces(iter, next)
def _refuse_iterators(*args: Any) -> None:
    raise CompileError("`iter` and `next` are not supported in a kernel", hint="use a `for` loop")


@replaces(getattr)
def _getattr(owner: Any, name: str, *default: Any) -> Any:
    return default[0] if default and not hasattr(owner, name) else get_attribute(owner, name)


@replaces(isinstance)
def _isinstance(value: Any, kinds: Any) -> bool:
    """A run-time scalar is of the Python type that it stands for."""
    if isinstance(value, Value | Weak):
        stands_for = bool if value.dtype is BOOL else float if is_float(value) else int
        return (
            issubclass(stands_for, kinds)
            or issubclass(value.dtype, kinds)
            or isinstance(value, kinds)
        )
    if isinstance(value, TensorView):
        classes = kinds if isinstance(kinds, tuple) else (kinds,)
        return isinstance(value, kinds) or any(
            getattr(cls, "__name__", "") == "Tensor" for cls in classes
        )
    return isinstance(value, kinds)


@replaces(print)
def _print(*values: Any, sep: str = " ", flush: bool = False) -> None:
    line = text.join(sep, map(text.as_text, values))
    current().builder.emit(ops.PRINT, *line.operands, attr=Report(None, line.template))
