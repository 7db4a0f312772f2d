"""sin, cos, tan, and the conversions between degrees and radians."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cubelet.frontend.function import func
from cubelet.ir import ops
from cubelet.ir.core import OpCode
from cubelet.lang.expansions import expands, maths_op
from cubelet.lang.maths.arithmetic import (
    divide,
    mad,
    may_approximate,
    odd_series,
    polynomial,
    settled,
)
from cubelet.lang.maths.coefficients import COS, SIN, TAN
from cubelet.lang.maths.formats import Number, bits, from_bits, in_f64, sign_bit
from cubelet.lang.maths.quarter_turns import quarter_turns
from cubelet.lang.primitives import emit, select


def _in_long_double(function: Callable[[Any], Any]) -> Callable[..., Any]:
    """glibc's f64 functions miss by several ULP at the angles closest to a quarter turn."""
    return in_f64(lambda x: function(x.astype(np.longdouble)))


@expands(ops.NATIVE_SIN, ops.NATIVE_COS)
def _expand_native(x: Number, code: OpCode) -> Number:
    return _sine_or_cosine(x, cosine=code is ops.NATIVE_COS)


@func
def _sine_or_cosine(x: Number, cosine: bool) -> Number:
    turns, angle, _ = quarter_turns(abs(x))
    turns = turns + int(cosine)
    even_series = polynomial(angle * angle, (1.0, -0.5, *COS[x.dtype]))
    value = select((turns & 1) == 0, odd_series(angle, SIN[x.dtype]), even_series)
    half_turn = sign_bit(from_bits(turns << (x.dtype.bits - 2)))
    return from_bits(bits(value) ^ (half_turn if cosine else half_turn ^ sign_bit(x)))


@maths_op(_in_long_double(np.sin))
def sin(x: Number) -> Number:
    """The sine of an angle in radians."""
    return emit(ops.NATIVE_SIN, x) if may_approximate(x) else _sine_or_cosine(x, cosine=False)


@maths_op(_in_long_double(np.cos))
def cos(x: Number) -> Number:
    """The cosine of an angle in radians."""
    return emit(ops.NATIVE_COS, x) if may_approximate(x) else _sine_or_cosine(x, cosine=True)


@maths_op(_in_long_double(np.tan))
def tan(x: Number) -> Number:
    """The tangent of an angle in radians."""
    if may_approximate(x):
        return emit(ops.NATIVE_SIN, x) * emit(ops.NATIVE_RECIP, emit(ops.NATIVE_COS, x))
    turns, angle, error = quarter_turns(abs(x), with_error=True)
    square = angle * angle
    tail = mad(square * polynomial(square, TAN[x.dtype]), angle, mad(square, error, error))
    tangent = settled(angle + settled(tail))
    value = select((turns & 1) == 0, tangent, divide(x.dtype(-1), tangent))
    return from_bits(bits(value) ^ sign_bit(x))


@maths_op(in_f64(np.degrees))
def degrees(x: Number) -> Number:
    """An angle in radians, in degrees."""
    return x * (180 / math.pi)


@maths_op(in_f64(np.radians))
def radians(x: Number) -> Number:
    """An angle in degrees, in radians."""
    return x * (math.pi / 180)
