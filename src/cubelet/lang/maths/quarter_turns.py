"""Takes whole quarter turns off an angle, with no loss of accuracy at any size."""

from __future__ import annotations

import math

import numpy as np

from cubelet.frontend.function import func
from cubelet.ir import ops
from cubelet.ir.types import F32, F64, I32, U32, U64
from cubelet.lang.integers import unsigned
from cubelet.lang.maths.arithmetic import (
    has_fma,
    mad,
    nearest,
    ordered_sum,
    settled,
    subtract_multiple,
)
from cubelet.lang.maths.coefficients import (
    HALF_PI,
    HALF_PI_SHORT,
    QUARTER_PI_WORD,
    SHORT_TURN_BITS,
    TWO_OVER_PI_WORDS,
)
from cubelet.lang.maths.formats import FORMATS, Number, bits, is_finite, power_of_two
from cubelet.lang.primitives import bitcast, emit, select

_WORDS = {
    F32: np.array(TWO_OVER_PI_WORDS[F32], U32.dtype),
    F64: np.array(TWO_OVER_PI_WORDS[F64], U64.dtype),
}
# Below these, three pieces of pi / 2 are enough for the angle that is closest to a multiple.
_FUSED_LIMIT = {F32: 2.0**16, F64: 2.0**30}


def _funnel(high: Number, low: Number, shift: Number) -> Number:
    """The high word of a pair that is shifted left by less than a word."""
    return emit(ops.SHL, high, shift) | emit(ops.SHR, low >> 1, high.dtype.bits - 1 - shift)


def _fraction_to_radians(high: Number, low: Number) -> tuple[Number, Number]:
    """A fraction of a quarter turn, in two words of which the first is not zero, as two floats."""
    width = high.dtype.bits
    dtype = F32 if width == 32 else F64
    form = FORMATS[dtype]
    zeros = emit(ops.LEADING_ZEROS, high)
    radians = emit(ops.MUL_HI, _funnel(high, low, zeros), QUARTER_PI_WORD[dtype])
    tail = radians & ((1 << width - form.fraction_bits - 1) - 1)
    angle, error = ordered_sum(dtype(radians - tail), dtype(tail))
    scale = power_of_two(1 - width - bitcast(zeros, form.integer))
    return angle * scale, error * scale


@func
def _reduce_exactly(x: Number) -> tuple[Number, Number, Number]:
    """Payne and Hanek's method: of 2 / pi, only three words bear on x * 2 / pi modulo 4."""
    form, width = FORMATS[x.dtype], x.dtype.bits
    pattern = unsigned(bits(x))
    significand = (pattern & (form.least_normal - 1)) | form.least_normal
    exponent = (pattern >> form.fraction_bits) & (2 * form.bias + 1)
    first_bit = exponent + width - (form.bias + form.fraction_bits + 2)
    words = [_WORDS[x.dtype][I32(first_bit // width) + k] for k in range(4)]
    first, second, third = [_funnel(words[k], words[k + 1], first_bit % width) for k in range(3)]

    middle = significand * second
    low = middle + emit(ops.MUL_HI, significand, third)
    high = significand * first + emit(ops.MUL_HI, significand, second) + low.dtype(low < middle)

    # The top two bits count quarter turns. From a half up, the fraction counts back from the next.
    turns = bitcast((high + (1 << width - 3)) >> (width - 2), form.integer)
    high, low = high << 2 | low >> (width - 2), low << 2
    backwards = (high >> (width - 1)) != 0
    angle, error = _fraction_to_radians(
        select(backwards, ~high, high), select(backwards, ~low, low)
    )
    sign = select(backwards, x.dtype(-1), x.dtype(1))
    return turns, select(is_finite(x), angle * sign, x.dtype(math.nan)), error * sign


def _subtract_short_pieces(x: Number, count: Number) -> tuple[Number, Number]:
    first, *others = HALF_PI_SHORT[x.dtype]
    angle = subtract_multiple(x, count, (first,))
    errors = []
    for piece in others:
        rounded = subtract_multiple(angle, count, (piece,))
        errors.append(settled(mad(count, -piece, settled(angle - rounded))))
        angle = rounded
    return ordered_sum(angle, settled(sum(errors[1:], errors[0])))


@func
def quarter_turns(x: Number, with_error: bool = False) -> tuple[Number, Number, Number]:
    """For an `x` with no sign: the nearest count of quarter turns (modulo 4), the angle that is
    left, and if asked for, that angle's rounding error."""
    count, turns = nearest(x, 2 / math.pi)
    if has_fma() and not with_error:
        angle, error = subtract_multiple(x, count, HALF_PI[x.dtype]), x.dtype(0)
        limit = _FUSED_LIMIT[x.dtype]
    else:
        angle, error = _subtract_short_pieces(x, count)
        limit = 2.0 ** SHORT_TURN_BITS[x.dtype]
    if bits(x) >= FORMATS[x.dtype].bits_of(limit):
        turns, angle, error = _reduce_exactly(x)
    return turns, angle, error
