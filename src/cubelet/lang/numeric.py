"""The maths builtins that are exact, and powers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from cubelet.errors import ValueFault
from cubelet.frontend.arithmetic import extreme, float_operands, promote
from cubelet.frontend.casts import is_float, truth_op
from cubelet.frontend.context import current
from cubelet.frontend.function import func
from cubelet.frontend.values import Value, Weak
from cubelet.frontend.vectors import elementwise
from cubelet.ir import meanings, ops
from cubelet.ir.core import OpCode
from cubelet.ir.types import integer_type
from cubelet.lang import maths
from cubelet.lang.primitives import bitcast

# Up to this exponent, repeated products of floats stay within the accuracy of `pow`.
_MULTIPLIED_POWER = 4


def _on_floats(code: OpCode, *values: Any) -> Value:
    return Value(current().builder.emit(code, *float_operands(*values)))


@elementwise(np.sqrt)
def sqrt(x: Any) -> Any:
    """The square root."""
    return _on_floats(ops.SQRT, x)


@elementwise(np.floor)
def floor(x: Any) -> Any:
    """The greatest whole number not above `x`, as a float."""
    return _on_floats(ops.FLOOR, x)


@elementwise(np.ceil)
def ceil(x: Any) -> Any:
    """The least whole number not below `x`, as a float."""
    return _on_floats(ops.CEIL, x)


@elementwise(np.trunc)
def trunc(x: Any) -> Any:
    """`x` rounded towards zero, as a float."""
    return _on_floats(ops.TRUNC, x)


@elementwise(np.rint)
def round(x: Any) -> Any:
    """The nearest whole number, ties to even, as a float."""
    return _on_floats(ops.ROUND, x)


def _fma_on_host(a: Any, b: Any, c: Any) -> Any:
    dtype = np.result_type(a, b, c, 1.0)
    return np.asarray(meanings.fma(*(np.asarray(x, dtype) for x in (a, b, c))), dtype)[()]


@elementwise(_fma_on_host)
def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, rounded once on the devices that have the instruction."""
    return _on_floats(ops.FMA, a, b, c)


@elementwise(np.copysign)
def copysign(x: Any, sign: Any) -> Any:
    """The magnitude of `x` with the sign of `sign`."""
    return _on_floats(ops.COPYSIGN, x, sign)


@elementwise(np.minimum)
def minimum(a: Any, b: Any) -> Any:
    """The lesser, or NaN if either is."""
    return extreme(ops.MIN, a, b)


@elementwise(np.maximum)
def maximum(a: Any, b: Any) -> Any:
    """The greater, or NaN if either is."""
    return extreme(ops.MAX, a, b)


def clamp(x: Any, low: Any, high: Any) -> Any:
    """`x` brought between `low` and `high`. NaN stays NaN."""
    return minimum(maximum(x, low), high)


@elementwise(np.isnan)
def isnan(x: Any) -> Any:
    """Whether `x` is NaN."""
    return _on_floats(ops.IS_NAN, x) if is_float(x) else False


@elementwise(np.isinf)
def isinf(x: Any) -> Any:
    """Whether `x` is either infinity."""
    if not isinstance(x, Value | Weak) or not is_float(x):
        return isinstance(x, float) and math.isinf(x)
    # On the bits, since a driver may assume that floats are finite.
    value = Value(float_operands(x)[0])
    bits = bitcast(value, integer_type(value.dtype.bits, signed=False))
    return bits << 1 == bitcast(value.dtype(math.inf), bits.dtype) << 1


@elementwise()
def power(base: Any, exponent: Any) -> Any:
    """`base ** exponent`."""
    if not isinstance(base, Value | Weak) and not isinstance(exponent, Value | Weak):
        return base**exponent
    if not is_float(base) and not is_float(exponent):
        if not isinstance(exponent, int):
            return _integer_power(base, exponent)
        if exponent >= 0:
            return _repeated_product(base, exponent)
    if isinstance(exponent, int | float):
        x = Value(float_operands(base, exponent)[0])
        if exponent in range(_MULTIPLIED_POWER + 1):
            return _repeated_product(x, int(exponent))
        if exponent == -1:
            return 1 / x
        if exponent == 0.5:
            return sqrt(x)
    return maths.pow(base, exponent)


def _repeated_product(base: Any, exponent: int) -> Any:
    if exponent < 2:
        return +base if exponent else (+base).dtype(1)
    half = _repeated_product(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def _integer_power(base: Any, exponent: Any) -> Any:
    message = "an integer to the negative power {} is not an integer"
    current().check(truth_op(exponent >= 0), ValueFault, message, exponent.op)
    dtype, (operand,) = promote(base if isinstance(base, Value) else exponent.dtype(0) + base)
    return _by_squaring(Value(operand, dtype), +exponent)


@func
def _by_squaring(base: Any, exponent: Any) -> Any:
    result = base.dtype(1)
    while exponent > 0:
        if exponent & 1:
            result *= base
        exponent >>= 1
        if exponent > 0:
            base *= base
    return result
