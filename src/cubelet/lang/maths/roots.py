"""recip, rsqrt and hypot."""

from __future__ import annotations

import math

import numpy as np

from cubelet.ir import ops
from cubelet.ir.types import F32
from cubelet.lang.expansions import expands, maths_op
from cubelet.lang.maths.arithmetic import (
    has_close_natives,
    is_ieee,
    mad,
    may_approximate,
    root,
    settled,
)
from cubelet.lang.maths.formats import (
    FORMATS,
    Number,
    from_bits,
    in_f64,
    is_finite,
    is_infinite,
    magnitude_bits,
    unit_scales,
)
from cubelet.lang.primitives import emit, select


@expands(ops.NATIVE_RECIP)
def _portable_recip(x: Number) -> Number:
    return 1 / x


@expands(ops.NATIVE_RSQRT)
def _portable_rsqrt(x: Number) -> Number:
    return 1 / emit(ops.SQRT, x)


@maths_op(in_f64(np.reciprocal))
def recip(x: Number) -> Number:
    """1 / x."""
    return emit(ops.NATIVE_RECIP, x) if may_approximate(x) else 1 / x


@maths_op(in_f64(lambda x: 1 / np.sqrt(x)))
def rsqrt(x: Number) -> Number:
    """1 / sqrt(x)."""
    # Vulkan and WGSL hold the instruction to 2 ULP, which is closer than they hold `sqrt`.
    if may_approximate(x) or (x.dtype is F32 and not is_ieee()):
        return emit(ops.NATIVE_RSQRT, x)
    if has_close_natives(x):
        subnormal = abs(x) < 2.0 ** (1 - FORMATS[x.dtype].bias)
        result = emit(ops.NATIVE_RSQRT, select(subnormal, x * 2.0**24, x))
        return select(subnormal, result * 2.0**12, result)
    return 1 / emit(ops.SQRT, x)


@maths_op(in_f64(np.hypot))
def hypot(x: Number, y: Number) -> Number:
    """sqrt(x * x + y * y), with no overflow or underflow on the way."""
    larger = from_bits(emit(ops.MAX, magnitude_bits(x), magnitude_bits(y)))
    scale, inverse = unit_scales(larger)
    a, b = settled(x * scale), settled(y * scale)
    length = select(is_finite(larger), root(mad(a, a, b * b)) * inverse, larger)
    return select(is_infinite(x) | is_infinite(y), x.dtype(math.inf), length)
