"""asin, acos, atan and atan2."""

from __future__ import annotations

import math

import numpy as np

from cubelet.ir import ops
from cubelet.lang.expansions import maths_op
from cubelet.lang.maths.arithmetic import (
    divide,
    is_ieee,
    mad,
    odd_series,
    polynomial,
    reciprocal,
    root,
    settled,
)
from cubelet.lang.maths.coefficients import ASIN, ATAN, HALF_PI
from cubelet.lang.maths.formats import (
    FORMATS,
    Number,
    copysign,
    from_bits,
    in_f64,
    is_infinite,
    is_nan,
    is_negative,
    is_zero,
    magnitude_bits,
    unit_scales,
)
from cubelet.lang.primitives import emit, select


def _back_from(turns: int, angle: Number) -> Number:
    """That many quarter turns, less `angle`."""
    high, low, _ = HALF_PI[angle.dtype]
    return settled(turns * high - settled(settled(angle) - turns * low))


def _small_arcsine(x: Number) -> tuple[Number, Number]:
    """Whether `abs(x)` is past one half; and if so acos(abs(x)) / 2, else asin(abs(x))."""
    magnitude = abs(x)
    steep = magnitude > 0.5
    square = settled(select(steep, mad(magnitude, -0.5, 0.5), x * x))
    sine = select(steep, root(square), magnitude)
    return steep, settled(mad(square * polynomial(square, ASIN[x.dtype]), sine, sine))


def _nan_past_one(result: Number, x: Number) -> Number:
    return select(magnitude_bits(x) > FORMATS[x.dtype].one, x.dtype(math.nan), result)


@maths_op(in_f64(np.arcsin))
def asin(x: Number) -> Number:
    """The angle in [-pi / 2, pi / 2] whose sine is `x`."""
    steep, angle = _small_arcsine(x)
    return _nan_past_one(copysign(select(steep, _back_from(1, 2 * angle), angle), x), x)


@maths_op(in_f64(np.arccos))
def acos(x: Number) -> Number:
    """The angle in [0, pi] whose cosine is `x`."""
    steep, angle = _small_arcsine(x)
    near_an_end = select(is_negative(x), _back_from(2, 2 * angle), 2 * angle)
    return _nan_past_one(select(steep, near_an_end, _back_from(1, copysign(angle, x))), x)


def _arctangent(slope: Number, inverted: Number) -> Number:
    angle = odd_series(slope, ATAN[slope.dtype])
    return select(inverted, _back_from(1, angle), angle)


@maths_op(in_f64(np.arctan))
def atan(x: Number) -> Number:
    """The angle in [-pi / 2, pi / 2] whose tangent is `x`."""
    magnitude = abs(x)
    steep = magnitude_bits(x) > FORMATS[x.dtype].one
    return copysign(_arctangent(select(steep, reciprocal(magnitude), magnitude), steep), x)


@maths_op(in_f64(np.arctan2))
def atan2(y: Number, x: Number) -> Number:
    """The angle in [-pi, pi] of the point (x, y)."""
    rise, run = magnitude_bits(y), magnitude_bits(x)
    smaller, larger = from_bits(emit(ops.MIN, rise, run)), from_bits(emit(ops.MAX, rise, run))
    scale = 1 if is_ieee() else unit_scales(larger)[0]
    divisor = larger * scale
    degenerate = is_zero(divisor) | is_infinite(larger)
    slope = select(degenerate, x.dtype(is_infinite(smaller)), divide(smaller * scale, divisor))
    angle = _arctangent(slope, rise > run)
    angle = select(is_negative(x), _back_from(2, angle), angle)
    return select(is_nan(larger), larger, copysign(angle, y))
