"""The hyperbolic functions and their inverses."""

from __future__ import annotations

import math

import numpy as np

from cubelet.ir import ops
from cubelet.lang.expansions import maths_op
from cubelet.lang.maths.arithmetic import (
    at_most,
    mad,
    odd_series,
    opaque,
    reciprocal,
    root,
    scaled,
    settled,
)
from cubelet.lang.maths.coefficients import LOG2_E, SINH, TANH, TANH_SPLIT
from cubelet.lang.maths.exponentials import exp_limit, exp_parts, normal_exp2
from cubelet.lang.maths.formats import (
    FORMATS,
    Number,
    bits,
    copysign,
    in_f64,
    is_finite,
    magnitude_bits,
)
from cubelet.lang.maths.logarithms import finite_log1p
from cubelet.lang.primitives import emit, select


def _half_exp_plus(x: Number, sign: int) -> Number:
    """(exp(abs(x)) + sign * exp(-abs(x))) / 2, which overflows only where the result does."""
    excess, exponent = exp_parts(at_most(abs(x), exp_limit(x)))
    half = settled(scaled(1 + excess, exponent - 1))
    return mad(reciprocal(half), sign / 4, half)


@maths_op(in_f64(np.sinh))
def sinh(x: Number) -> Number:
    """The hyperbolic sine."""
    return copysign(select(abs(x) < 1, odd_series(x, SINH[x.dtype]), _half_exp_plus(x, -1)), x)


@maths_op(in_f64(np.cosh))
def cosh(x: Number) -> Number:
    """The hyperbolic cosine."""
    return _half_exp_plus(x, 1)


@maths_op(in_f64(np.tanh))
def tanh(x: Number) -> Number:
    """The hyperbolic tangent."""
    growth = normal_exp2(at_most(abs(x), 20.0) * (2 * LOG2_E[x.dtype][0]))
    near_one = mad(reciprocal(growth + 1), -2.0, 1.0)
    return copysign(select(abs(x) < TANH_SPLIT, odd_series(x, TANH[x.dtype]), near_one), x)


def _log1p_or_log_of_twice(small: Number, x: Number) -> Number:
    """log1p(small), or log(2 * x) once `x` is so large that adding one changes nothing."""
    form = FORMATS[x.dtype]
    large = x > 2.0 * form.least_normal
    return select(is_finite(x), finite_log1p(select(large, x, small), form.integer(large)), x)


@maths_op(in_f64(np.arcsinh))
def asinh(x: Number) -> Number:
    """The inverse hyperbolic sine."""
    magnitude, square = abs(x), x * x
    excess = mad(square, reciprocal(1 + emit(ops.SQRT, 1 + square)), magnitude)
    return copysign(_log1p_or_log_of_twice(excess, magnitude), x)


@maths_op(in_f64(np.arccosh))
def acosh(x: Number) -> Number:
    """The inverse hyperbolic cosine."""
    above_one = settled(opaque(x) - 1)
    excess = above_one + root(mad(above_one, above_one, settled(above_one + above_one)))
    undefined = bits(x) < FORMATS[x.dtype].one
    return select(undefined, x.dtype(math.nan), _log1p_or_log_of_twice(excess, x))


@maths_op(in_f64(np.arctanh))
def atanh(x: Number) -> Number:
    """The inverse hyperbolic tangent."""
    magnitude, one = abs(x), FORMATS[x.dtype].one
    twice = magnitude + magnitude
    result = 0.5 * finite_log1p(mad(twice, settled(magnitude * reciprocal(1 - magnitude)), twice))
    limit = select(magnitude_bits(x) == one, x.dtype(math.inf), x.dtype(math.nan))
    return copysign(select(magnitude_bits(x) < one, result, limit), x)
