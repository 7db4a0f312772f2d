"""Expansions of the core float ops that some targets lack."""

from __future__ import annotations

from cubelet.ir import ops
from cubelet.ir.core import OpCode
from cubelet.ir.types import BF16, F32, U32, DType
from cubelet.lang.expansions import expands
from cubelet.lang.maths.arithmetic import exact_product, opaque, settled
from cubelet.lang.maths.formats import (
    FORMATS,
    Number,
    bits,
    copysign,
    from_bits,
    is_finite,
    is_nan,
    is_nonzero,
    magnitude_bits,
    sign_bit,
)
from cubelet.lang.primitives import bitcast, emit, select

# Of f16, as they stand in the bits of an f32.
_HALF_SHIFT = 13
_HALF_REBIAS = (127 - 15) << 23
_HALF_INFINITY, _HALF_NAN, _HALF_LEAST_NORMAL = 0x7C00, 0x7E00, 0x0400


@expands(ops.IS_NAN)
def _is_nan(x: Number) -> Number:
    return is_nan(x)


@expands(ops.COPYSIGN)
def _copysign(x: Number, sign: Number) -> Number:
    return from_bits(magnitude_bits(x) | sign_bit(sign))


@expands(ops.NEG)
def _negate(x: Number) -> Number:
    return from_bits(bits(x) ^ FORMATS[x.dtype].integer.min) if x.dtype.is_float else 0 - x


@expands(ops.ABS)
def _absolute(x: Number) -> Number:
    return from_bits(magnitude_bits(x)) if x.dtype.is_float else select(x < 0, -x, x)


@expands(ops.MIN, ops.MAX)
def _extreme(a: Number, b: Number, code: OpCode) -> Number:
    extreme = select(a < b if code is ops.MIN else b < a, a, b)
    return select(is_nan(a), a, select(is_nan(b), b, extreme)) if a.dtype.is_float else extreme


@expands(ops.ROUND, ops.FLOOR, ops.CEIL, ops.TRUNC)
def _to_whole(x: Number, code: OpCode) -> Number:
    form = FORMATS[x.dtype]
    no_fraction = float(form.least_normal)
    magnitude = opaque(abs(x))
    whole = opaque(opaque(magnitude + no_fraction) - no_fraction)
    if code is ops.TRUNC:
        whole = select(whole > magnitude, whole - 1, whole)
    whole = copysign(whole, x)
    if code is ops.FLOOR:
        whole = select(whole > x, whole - 1, whole)
    if code is ops.CEIL:
        whole = copysign(select(whole < x, whole + 1, whole), x)
    return select(magnitude_bits(x) < form.bits_of(no_fraction), whole, x)


@expands(ops.FMA)
def _fused_multiply_add(a: Number, b: Number, c: Number) -> Number:
    """Within 1 ULP, unless the product overflows or its error underflows."""
    product, product_error = exact_product(a, b)
    c = settled(c)
    total = settled(product + c)
    from_c = settled(total - product)
    error = settled(settled(product - settled(total - from_c)) + settled(c - from_c))
    correction = settled(error + product_error)
    return select(is_finite(correction) & is_nonzero(correction), total + correction, total)


@expands(ops.SATURATE)
def _saturate(x: Number, attr: DType) -> Number:
    too_high, too_low, nan = x >= float(attr.max + 1), x <= float(attr.min), is_nan(x)
    inside = emit(ops.CONVERT, select(too_high | too_low | nan, x.dtype(0), x), attr=attr)
    clamped = select(too_high, attr(attr.max), select(too_low, attr(attr.min), inside))
    return select(nan, attr(0), clamped)


def _shifted_to_even(value: Number, shift: Number) -> Number:
    """`value / 2 ** shift`, rounded to even."""
    below_half = emit(ops.SHL, U32(1), shift - 1) - 1
    return emit(ops.SHR, value + below_half + (emit(ops.SHR, value, shift) & 1), shift)


@expands(ops.PACK_HALF)
def _pack_half(x: Number, attr: DType) -> Number:
    pattern = bitcast(x, U32)
    if attr is BF16:
        return select(is_nan(x), pattern >> 16 | 0x40, _shifted_to_even(pattern, U32(16)))
    magnitude = bitcast(magnitude_bits(x), U32)
    # A subnormal result counts as having the least exponent, and is shifted further.
    least = _HALF_REBIAS + FORMATS[F32].least_normal
    exponent = emit(ops.MIN, magnitude & FORMATS[F32].infinity, least)
    shift = emit(ops.MIN, ((least - exponent) >> 23) + _HALF_SHIFT, 31)
    rounded = _shifted_to_even(magnitude - exponent + FORMATS[F32].least_normal, shift)
    packed = select(is_nan(x), U32(_HALF_NAN), emit(ops.MIN, rounded, _HALF_INFINITY))
    return packed | (pattern >> 16 & 0x8000)


@expands(ops.UNPACK_HALF)
def _unpack_half(packed: Number, attr: DType) -> Number:
    if attr is BF16:
        return bitcast(packed << 16, F32)
    magnitude = packed & 0x7FFF
    rebias = select(magnitude >= _HALF_INFINITY, U32(2 * _HALF_REBIAS), U32(_HALF_REBIAS))
    subnormal = bitcast(F32(magnitude) * 2.0**-24, U32)
    pattern = select(magnitude < _HALF_LEAST_NORMAL, subnormal, (magnitude << _HALF_SHIFT) + rebias)
    return bitcast(pattern | (packed & 0x8000) << 16, F32)
