"""pow. The exponent magnifies the logarithm's error, so that is carried in two floats."""

from __future__ import annotations

import math

import numpy as np

from cubelet.ir import ops
from cubelet.lang.expansions import maths_op
from cubelet.lang.maths.arithmetic import (
    exact_product,
    mad,
    may_approximate,
    nearest,
    opaque,
    ordered_sum,
    polynomial,
    reciprocal,
    scaled,
    settled,
    subtract_multiple,
    within,
)
from cubelet.lang.maths.coefficients import EXP, LN2, LOG2_E, POW_LOG, TWO_THIRDS
from cubelet.lang.maths.exponentials import exp_limit
from cubelet.lang.maths.formats import (
    FORMATS,
    Number,
    bits,
    from_bits,
    in_f64,
    is_between,
    is_finite,
    is_infinite,
    is_nan,
    is_negative,
    is_zero,
    magnitude_bits,
)
from cubelet.lang.maths.logarithms import split
from cubelet.lang.primitives import emit, select


def _ratio(excess: Number) -> tuple[Number, Number]:
    """excess / (2 + excess), in two floats."""
    divisor, divisor_error = ordered_sum(excess.dtype(2), excess)
    inverse = opaque(reciprocal(divisor))
    ratio = opaque(excess * inverse)
    product, product_error = exact_product(ratio, divisor)
    residual = mad(-ratio, divisor_error, settled(excess - product) - product_error)
    return ratio, residual * inverse


def _long_log(x: Number) -> tuple[Number, Number]:
    """The logarithm of a positive, finite `x` in two floats, by log(1 + f) = 2 atanh(ratio)."""
    excess, exponent = split(x)
    ratio, ratio_error = _ratio(excess)
    square, square_error = exact_product(ratio, ratio)
    cube, cube_error = exact_product(square, ratio)
    two_thirds, two_thirds_error = TWO_THIRDS[x.dtype]
    cubic, low = exact_product(cube, x.dtype(two_thirds))
    low = mad(mad(square_error, ratio, cube_error), two_thirds, low)
    low = mad(ratio_error, polynomial(square, (2.0, 2.0, 2.0)), low)
    ln2, ln2_error = LN2[x.dtype]
    high, first_error = ordered_sum(ratio + ratio, cubic)
    high, second_error = ordered_sum(settled(exponent * ln2), high)
    low = settled(mad(exponent, ln2_error, low + first_error + second_error))
    higher_terms = polynomial(square, (two_thirds_error, *POW_LOG[x.dtype]))
    return ordered_sum(high, settled(mad(cube, higher_terms, low)))


def _long_exp(high: Number, low: Number) -> Number:
    """exp(high + low), so close that a result which the type can hold is exact."""
    clamped = within(high, exp_limit(high))
    whole, exponent = nearest(clamped, LOG2_E[high.dtype][0])
    ln2, ln2_error = LN2[high.dtype]
    head = subtract_multiple(clamped, whole, (ln2,))
    low = settled(mad(whole, -ln2_error, select(clamped == high, low, high.dtype(0))))
    rest = settled(head + low)
    total, error = ordered_sum(high.dtype(1), head)
    tail = mad(rest * rest, polynomial(rest, EXP[high.dtype]), error + low)
    return scaled(total + settled(tail), exponent)


def _positive_power(x: Number, y: Number) -> Number:
    if may_approximate(x):
        return emit(ops.NATIVE_EXP2, y * emit(ops.NATIVE_LOG2, x))
    # Past this, the power of any number but one is zero or infinite.
    y = within(y, 2.0 ** (FORMATS[x.dtype].fraction_bits + 12))
    logarithm, logarithm_error = _long_log(x)
    product, product_error = exact_product(y, logarithm)
    return _long_exp(product, mad(y, logarithm_error, product_error))


def _with_special_values(power: Number, x: Number, y: Number) -> Number:
    """C99's `x ** y`, from a `power` of `abs(x)` that is right for finite operands and x != 0."""
    zero, one, infinity, nan = (x.dtype(number) for number in (0, 1, math.inf, math.nan))
    whole = emit(ops.TRUNC, y) == y
    odd = whole & (emit(ops.TRUNC, y * 0.5) * 2 != y)
    extreme = is_zero(x) | is_infinite(x) | is_infinite(y)
    power = select(extreme, select((abs(x) < 1) == is_negative(y), infinity, zero), power)
    power = select(abs(x) == 1, one, power)
    power = select(is_negative(x) & odd, -power, power)
    power = select(whole | extreme, power, select(is_negative(x), nan, power))
    power = select(is_nan(x) | is_nan(y), nan, power)
    return select(is_zero(y) | (bits(x) == FORMATS[x.dtype].one), one, power)


@maths_op(in_f64(np.float_power))
def pow(x: Number, y: Number) -> Number:
    """x ** y. A negative `x` gives NaN unless `y` is a whole number."""
    # `abs` may flush a subnormal that the test below takes for a positive number.
    power = _positive_power(from_bits(magnitude_bits(x)), y)
    if not (is_between(x, 1, FORMATS[x.dtype].infinity) & is_finite(y)):
        power = _with_special_values(power, x, y)
    return power
