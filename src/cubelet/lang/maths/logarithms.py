"""log, log2, log10 and log1p."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from cubelet.frontend.function import func
from cubelet.ir import ops
from cubelet.lang.expansions import expands, maths_op
from cubelet.lang.maths.arithmetic import mad, may_approximate, opaque, polynomial, settled
from cubelet.lang.maths.coefficients import LN2, LOG, LOG2_E, LOG10_2
from cubelet.lang.maths.formats import (
    FORMATS,
    Number,
    bits,
    copysign,
    from_bits,
    in_f64,
    is_between,
    is_zero,
    power_of_two,
)
from cubelet.lang.primitives import emit, select


def _exponent_bits(x: Number) -> Number:
    """What to take from the bits of a positive, normal `x` to leave [sqrt(1 / 2), sqrt(2))."""
    form = FORMATS[x.dtype]
    return (bits(x) - form.bits_of(math.sqrt(0.5))) & -form.least_normal


def _split_normal(x: Number) -> tuple[Number, Number]:
    exponent = _exponent_bits(x)
    excess = settled(from_bits(bits(x) - exponent) - 1)
    return excess, x.dtype(exponent >> FORMATS[x.dtype].fraction_bits)


def split(x: Number) -> tuple[Number, Number]:
    """The `f` and `e` of a positive x = (1 + f) * 2 ** e, with 1 + f in [sqrt(1 / 2), sqrt(2))."""
    form = FORMATS[x.dtype]
    subnormal = bits(x) < form.least_normal
    excess, exponent = _split_normal(select(subnormal, x.dtype(bits(x)), x))
    return excess, select(subnormal, exponent - (form.bias + form.fraction_bits - 1), exponent)


def _tail(excess: Number) -> Number:
    """log(1 + excess) - excess."""
    return excess * excess * polynomial(excess, LOG[excess.dtype])


def _natural(excess: Number, exponent: Number) -> Number:
    high, low = LN2[excess.dtype]
    return mad(exponent, high, settled(excess + settled(mad(exponent, low, _tail(excess)))))


def _binary(excess: Number, exponent: Number) -> Number:
    factor = LOG2_E[excess.dtype][0]
    return exponent + settled(mad(excess, factor, _tail(excess) * factor))


def _decimal(excess: Number, exponent: Number) -> Number:
    high, low = LOG10_2[excess.dtype]
    factor = math.log10(math.e)
    small = settled(mad(_tail(excess), factor, exponent * low))
    return mad(exponent, high, settled(mad(excess, factor, small)))


def _with_special_values(result: Number, x: Number) -> Number:
    """A logarithm of `x`, from one that is right where `x` is positive and finite."""
    special = select(bits(x) < 0, x.dtype(math.nan), x)
    special = select(is_zero(x), x.dtype(-math.inf), special)
    return select(is_between(x, 1, FORMATS[x.dtype].infinity), result, special)


@func
def _logarithm(x: Number, combine: Callable[[Number, Number], Number]) -> Number:
    form = FORMATS[x.dtype]
    result = combine(*_split_normal(x))
    if not is_between(x, form.least_normal, form.infinity):
        result = _with_special_values(combine(*split(x)), x)
    return result


def finite_log1p(x: Number, doublings: Number = 0) -> Number:
    """log((1 + x) * 2 ** doublings), for a finite `x` above -1."""
    form = FORMATS[x.dtype]
    x = settled(x)
    exponent_bits = _exponent_bits(1 + x)
    exponent = exponent_bits >> form.fraction_bits
    # The 1 and the x are scaled apart, so that no bit of x is rounded away.
    scaled_one = power_of_two(-emit(ops.MIN, exponent, form.bias - 1))
    excess = settled(from_bits(bits(x) - exponent_bits) + settled(scaled_one - 1))
    return _natural(excess, x.dtype(exponent + doublings))


@expands(ops.NATIVE_LOG2)
def _portable_log2(x: Number) -> Number:
    return _logarithm(x, _binary)


@maths_op(in_f64(np.log))
def log(x: Number) -> Number:
    """The natural logarithm."""
    if may_approximate(x):
        return emit(ops.NATIVE_LOG2, x) * math.log(2)
    return _logarithm(x, _natural)


@maths_op(in_f64(np.log2))
def log2(x: Number) -> Number:
    """The logarithm to base 2."""
    return emit(ops.NATIVE_LOG2, x) if may_approximate(x) else _logarithm(x, _binary)


@maths_op(in_f64(np.log10))
def log10(x: Number) -> Number:
    """The logarithm to base 10."""
    if may_approximate(x):
        return emit(ops.NATIVE_LOG2, x) * math.log10(2)
    return _logarithm(x, _decimal)


@maths_op(in_f64(np.log1p))
def log1p(x: Number) -> Number:
    """log(1 + x), accurate near zero too."""
    x = opaque(x)  # A product fused into `1 + x` would disagree with `x` near -1.
    return _with_special_values(copysign(finite_log1p(x), x), 1 + x)
