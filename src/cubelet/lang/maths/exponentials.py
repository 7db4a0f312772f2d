"""exp, exp2 and expm1. None has a branch: a clamp lets overflow and underflow take their course."""

from __future__ import annotations

import math

import numpy as np

from cubelet.ir import ops
from cubelet.lang.expansions import expands, maths_op
from cubelet.lang.maths.arithmetic import (
    at_least,
    at_most,
    has_close_natives,
    mad,
    may_approximate,
    nearest,
    polynomial,
    scaled,
    settled,
    subtract_multiple,
    within,
)
from cubelet.lang.maths.coefficients import EXP, EXP2, LN2, LOG2_E
from cubelet.lang.maths.formats import FORMATS, Number, copysign, in_f64, power_of_two
from cubelet.lang.primitives import emit, select


def exp2_limit(x: Number) -> float:
    """Past this magnitude, a power of two is zero or infinite."""
    form = FORMATS[x.dtype]
    return form.bias + form.fraction_bits + 2.0


def exp_limit(x: Number) -> float:
    return exp2_limit(x) * math.log(2)


def expm1_near_zero(x: Number) -> Number:
    """For `abs(x)` up to ln(2) / 2."""
    return settled(mad(x * x, polynomial(x, EXP[x.dtype]), x))


def exp_parts(x: Number) -> tuple[Number, Number]:
    """The `p` and `n` of exp(x) = (1 + p) * 2 ** n, for `abs(x)` up to `exp_limit`."""
    whole, exponent = nearest(x, LOG2_E[x.dtype][0])
    return expm1_near_zero(subtract_multiple(x, whole, LN2[x.dtype])), exponent


def _exp2_parts(x: Number) -> tuple[Number, Number]:
    whole, exponent = nearest(x)
    rest = settled(x - whole)
    return polynomial(rest, (1.0, *EXP2[x.dtype])), exponent


def normal_exp2(x: Number) -> Number:
    """2 ** x within 2.5 ULP, where that is a normal number."""
    if has_close_natives(x):
        return emit(ops.NATIVE_EXP2, x)
    significand, exponent = _exp2_parts(x)
    return significand * power_of_two(exponent)


@expands(ops.NATIVE_EXP2)
def _portable_exp2(x: Number) -> Number:
    significand, exponent = _exp2_parts(within(x, exp2_limit(x)))
    return scaled(significand, exponent)


@maths_op(in_f64(np.exp))
def exp(x: Number) -> Number:
    """e ** x."""
    high, low = LOG2_E[x.dtype]
    if may_approximate(x):
        return emit(ops.NATIVE_EXP2, x * high)
    if has_close_natives(x):
        # What the clamp cuts off stays in the instruction's operand.
        bias = FORMATS[x.dtype].bias
        whole, exponent = nearest(at_most(at_least(x, (1 - bias) / high), bias / high), high)
        return emit(ops.NATIVE_EXP2, mad(x, low, mad(x, high, -whole))) * power_of_two(exponent)
    excess, exponent = exp_parts(within(x, exp_limit(x)))
    return scaled(1 + excess, exponent)


@maths_op(in_f64(np.exp2))
def exp2(x: Number) -> Number:
    """2 ** x."""
    if may_approximate(x):
        return emit(ops.NATIVE_EXP2, x)
    if has_close_natives(x):
        subnormal = x < 1 - FORMATS[x.dtype].bias
        power = emit(ops.NATIVE_EXP2, select(subnormal, x + 64, x))
        return select(subnormal, power * 2.0**-64, power)
    return _portable_exp2(x)


@maths_op(in_f64(np.expm1))
def expm1(x: Number) -> Number:
    """e ** x - 1, accurate near zero too."""
    form = FORMATS[x.dtype]
    clamped = at_most(at_least(x, -form.fraction_bits), (form.bias + 1.25) * math.log(2))
    excess, exponent = exp_parts(clamped)
    scale = power_of_two(emit(ops.MIN, exponent, form.bias))
    result = settled(mad(scale, excess, settled(scale - 1)))
    return copysign(select(exponent > form.bias, result + result, result), x)
