"""fmod, and Python's `//` and `%`. Remainders are exact."""

from __future__ import annotations

import math

import numpy as np

from cubelet.frontend.function import func
from cubelet.ir import ops
from cubelet.lang.expansions import expands, maths_op
from cubelet.lang.integers import floor_quotient, floor_remainder, unsigned
from cubelet.lang.maths.arithmetic import divide, exact_product, is_ieee, opaque, scaled, settled
from cubelet.lang.maths.formats import (
    FORMATS,
    Number,
    bits,
    copysign,
    in_f64,
    is_between,
    is_finite,
    is_negative,
    is_nonzero,
    is_zero,
    magnitude_bits,
    unit_scales,
)
from cubelet.lang.primitives import emit, select

# A quotient of this many bits is off by far less than a half, however roughly it is divided.
_SHORT_QUOTIENT_BITS = 19


def _significand_and_exponent(x: Number) -> tuple[Number, Number]:
    fraction_bits = FORMATS[x.dtype].fraction_bits
    exponent = emit(ops.MAX, magnitude_bits(x) >> fraction_bits, 1)
    return unsigned(magnitude_bits(x) - ((exponent - 1) << fraction_bits)), exponent


@func
def _long_division(a: Number, b: Number) -> Number:
    """The remainder of any two magnitudes, a few bits of the quotient at a time."""
    form = FORMATS[a.dtype]
    rest, a_exponent = _significand_and_exponent(a)
    divisor, b_exponent = _significand_and_exponent(b)
    defined = is_finite(a) & is_between(b, 1, form.infinity + 1)
    divisor = emit(ops.MAX, divisor, 1)
    rest = emit(ops.REM, rest, divisor)
    places = select(defined, a_exponent - b_exponent, form.integer(0))
    while places > 0:
        step = emit(ops.MIN, places, a.dtype.bits - form.fraction_bits - 1)
        rest = emit(ops.REM, emit(ops.SHL, rest, unsigned(step)), divisor)
        places -= step
    remainder = scaled(a.dtype(rest), b_exponent - (form.bias + form.fraction_bits))
    return select(defined, select(bits(a) < bits(b), a, remainder), a.dtype(math.nan))


@maths_op(in_f64(np.fmod))
def fmod(x: Number, y: Number) -> Number:
    """The exact remainder of x / y, with the sign of `x`."""
    form = FORMATS[x.dtype]
    a, b = abs(x), abs(y)
    product, error = exact_product(emit(ops.ROUND, a / b), b)
    rest = settled(settled(settled(a) - product) - error)
    rest = select(bits(a) < bits(b), a, select(rest < 0, rest + b, rest))
    margin = (form.fraction_bits + 2) * form.least_normal
    ordinary = is_between(b, margin, form.infinity - margin)
    if not (ordinary & (bits(a) - bits(b) < _SHORT_QUOTIENT_BITS * form.least_normal)):
        rest = _long_division(a, b)
    return copysign(rest, x)


def _must_step_down(rest: Number, b: Number) -> Number:
    """Whether flooring and truncating disagree, given the remainder of truncating."""
    return is_nonzero(rest) & (is_negative(rest) ^ is_negative(b))


@expands(ops.MOD)
def _modulo(a: Number, b: Number) -> Number:
    if a.dtype.is_integer:
        return floor_remainder(a, b)
    rest = fmod(a, b)
    return copysign(select(_must_step_down(rest, b), rest + opaque(b), rest), b)


@expands(ops.FLOORDIV)
def _floor_divide(a: Number, b: Number) -> Number:
    if a.dtype.is_integer:
        return floor_quotient(a, b)
    rest = fmod(a, b)
    multiple = settled(a - rest)
    quotient = multiple / b
    if not is_ieee():
        scale, _ = unit_scales(b)
        # Zero counts: a driver may give it for any quotient whose divisor is past 2 ** 126.
        countable = magnitude_bits(quotient) < FORMATS[a.dtype].bits_of(2.0**a.dtype.bits)
        quotient = select(countable, divide(multiple * scale, b * scale), quotient)
    quotient = settled(select(_must_step_down(rest, b), quotient - 1, quotient))
    # The quotient is whole but for rounding. CPython and NumPy snap it in this way.
    whole = emit(ops.FLOOR, quotient)
    whole = select(quotient - whole > 0.5, whole + 1, whole)
    return copysign(select(is_zero(b), a / b, whole), copysign(a.dtype(1), a) * b)
