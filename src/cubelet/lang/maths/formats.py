"""The layout of f32 and f64, and the work that is done on their bits.

A driver that assumes no NaN or infinity cannot change the answer of a test on bits.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias

import numpy as np

from cubelet.ir import ops
from cubelet.ir.types import F32, F64, DType, integer_type
from cubelet.lang.primitives import bitcast, emit

Number: TypeAlias = Any
"""A run-time scalar. The public functions also take vectors, Python numbers and NumPy arrays."""


class Format:
    def __init__(self, dtype: DType, fraction_bits: int) -> None:
        self.fraction_bits = fraction_bits
        self.integer = integer_type(dtype.bits, signed=True)
        self.bias = (1 << dtype.bits - fraction_bits - 2) - 1
        self.least_normal = 1 << fraction_bits
        """The bits of the least normal number, which are also one step of the exponent."""
        self.one = self.bias << fraction_bits
        self.infinity = (2 * self.bias + 1) << fraction_bits
        self._dtype = dtype

    def bits_of(self, number: float) -> int:
        return int(np.array(number, self._dtype.dtype).view(self.integer.dtype))


FORMATS = {F32: Format(F32, 23), F64: Format(F64, 52)}


def bits(x: Number) -> Number:
    """The bits of a float, as a signed integer."""
    return bitcast(x, FORMATS[x.dtype].integer)


def from_bits(pattern: Number) -> Number:
    return bitcast(pattern, F32 if pattern.dtype.bits == 32 else F64)


def magnitude_bits(x: Number) -> Number:
    """Ordered as `abs(x)` is, with NaN above infinity."""
    return bits(x) & FORMATS[x.dtype].integer.max


def sign_bit(x: Number) -> Number:
    return bits(x) & FORMATS[x.dtype].integer.min


def is_negative(x: Number) -> Number:
    """Whether the sign bit is set, as it is in -0.0."""
    return bits(x) < 0


def is_nan(x: Number) -> Number:
    return magnitude_bits(x) > FORMATS[x.dtype].infinity


def is_infinite(x: Number) -> Number:
    return emit(ops.EQ, magnitude_bits(x), FORMATS[x.dtype].infinity)


def is_finite(x: Number) -> Number:
    return magnitude_bits(x) < FORMATS[x.dtype].infinity


def is_zero(x: Number) -> Number:
    return emit(ops.EQ, magnitude_bits(x), 0)


def is_nonzero(x: Number) -> Number:
    return emit(ops.NE, magnitude_bits(x), 0)


def is_between(x: Number, low: int, high: int) -> Number:
    """Whether `low <= bits(x) < high`, for the bits of two positive numbers."""
    return emit(ops.IN_RANGE, bits(x) - low, high - low)


def copysign(x: Number, sign: Number) -> Number:
    return emit(ops.COPYSIGN, x, sign)


def power_of_two(exponent: Number) -> Number:
    """2 ** exponent, which must be a normal number. The integer's width chooses the float's."""
    form = FORMATS[F32 if exponent.dtype.bits == 32 else F64]
    return from_bits((exponent + form.bias) << form.fraction_bits)


def unit_scales(x: Number) -> tuple[Number, Number]:
    """A normal power of two that takes a normal `abs(x)` into [1, 4), and its inverse."""
    form = FORMATS[x.dtype]
    exponent = emit(ops.MAX, bits(x) & form.infinity, 2 * form.least_normal)
    exponent = emit(ops.MIN, exponent, form.infinity - form.least_normal)
    return from_bits(form.infinity - exponent), from_bits(exponent - form.least_normal)


def in_f64(function: Callable[..., Any]) -> Callable[..., Any]:
    """A NumPy function as a meaning: computed in f64, and rounded once to its operands' type."""

    @wraps(function)
    def meaning(*operands: Any) -> Any:
        result = function(*(np.asarray(operand, np.float64) for operand in operands))
        return np.asarray(result, np.result_type(*operands, 0.0))[()]

    return meaning
