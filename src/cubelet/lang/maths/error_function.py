"""erf and erfc."""

from __future__ import annotations

import math

import numpy as np

from cubelet.ir import ops
from cubelet.lang.expansions import maths_op
from cubelet.lang.maths.arithmetic import (
    at_most,
    exact_product,
    has_close_natives,
    has_fma,
    mad,
    nearest,
    opaque,
    polynomial,
    reciprocal,
    scaled,
    settled,
    subtract_multiple,
)
from cubelet.lang.maths.coefficients import (
    ERF,
    ERF_END,
    ERF_TAIL,
    ERF_TAIL_LOG,
    ERFC,
    ERFC_CENTRE,
    ERFC_END,
    LN2,
    LOG2_E,
)
from cubelet.lang.maths.exponentials import expm1_near_zero
from cubelet.lang.maths.formats import Number, copysign, in_f64, is_negative
from cubelet.lang.primitives import emit, select


def _erfc_past_one(x: Number) -> Number:
    """With a small absolute error, which is all that `erf` needs."""
    x = at_most(x, ERF_END[x.dtype])
    if has_close_natives(x):
        return emit(ops.NATIVE_EXP2, polynomial(x, ERF_TAIL_LOG[x.dtype]))
    power = polynomial(settled(x - 1), ERF_TAIL[x.dtype])
    for _ in range(3):
        power = power * power
    return power


@maths_op(in_f64(np.vectorize(math.erf, otypes="d")))
def erf(x: Number) -> Number:
    """The error function."""
    excess = polynomial(x * x, ERF[x.dtype])
    # Unfused, `excess * x` could flush to zero while the result is normal.
    near_zero = mad(excess, x, x) if has_fma() else settled(1 + excess) * x
    return select(abs(x) < 1, near_zero, copysign(1 - _erfc_past_one(abs(x)), x))


def _gaussian_parts(x: Number) -> tuple[Number, Number]:
    """The `p` and `n` of exp(-x * x) = (1 + p) * 2 ** n."""
    square, square_error = exact_product(x, x)
    whole, exponent = nearest(square, -LOG2_E[x.dtype][0])
    ln2, ln2_error = LN2[x.dtype]
    head = subtract_multiple(-square, whole, (ln2,))
    return expm1_near_zero(settled(head - settled(mad(whole, ln2_error, square_error)))), exponent


def _one_plus_over_half_plus(excess: Number, x: Number) -> Number:
    """(1 + excess) / (0.5 + x), without the rounding errors of the two sums."""
    divisor = settled(x + 0.5)
    inverse = opaque(reciprocal(divisor))
    quotient = opaque(mad(excess, inverse, inverse))
    product, product_error = exact_product(quotient, divisor)
    residual = settled(settled(1 - product) + excess) - product_error
    divisor_error = settled(x - settled(divisor - 0.5))
    return mad(settled(mad(-quotient, divisor_error, residual)), inverse, quotient)


@maths_op(in_f64(np.vectorize(math.erfc, otypes="d")))
def erfc(x: Number) -> Number:
    """1 - erf(x), accurate for large `x` too."""
    magnitude = at_most(abs(x), ERFC_END[x.dtype])
    ratio = settled(magnitude * reciprocal(magnitude + ERFC_CENTRE[x.dtype]))
    fitted = settled(ratio * polynomial(settled(mad(ratio, 2.0, -1.0)), ERFC[x.dtype]))
    gaussian, exponent = _gaussian_parts(magnitude)
    excess = settled(gaussian + settled(mad(gaussian, fitted, fitted)))
    tail = scaled(_one_plus_over_half_plus(excess, magnitude), exponent - 1)
    return select(is_negative(x), 2 - tail, tail)
