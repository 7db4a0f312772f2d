"""Arithmetic whose rounding error is known on every target.

A target without the `ieee` feature may reorder sums and products, flush subnormals, and miss a
quotient by 2.5 ULP. One without `fused_fma` may round a product before it adds. Any target may
fuse `a * b + c`.
"""

from __future__ import annotations

from collections.abc import Sequence

from cubelet.ir import ops
from cubelet.ir.types import F32
from cubelet.lang.maths.formats import (
    FORMATS,
    Number,
    bits,
    from_bits,
    magnitude_bits,
    power_of_two,
)
from cubelet.lang.primitives import emit, kernel, select

_LONGEST_CHAIN = 11


def is_ieee() -> bool:
    return "ieee" in kernel().target.features


def has_fma() -> bool:
    return "fused_fma" in kernel().target.features


def keeps_order() -> bool:
    return is_ieee() and not kernel().signature.fast_math


def may_approximate(x: Number) -> bool:
    """Whether the kernel has asked for a GPU's special-function instructions as they are."""
    on_gpu = kernel().target.language in ("ptx", "spirv", "wgsl")
    return x.dtype is F32 and on_gpu and kernel().signature.fast_math


def has_close_natives(x: Number) -> bool:
    """Whether `native_exp2`, `native_rsqrt` and `native_recip` may be used. PTX documents 2, 2
    and 1 ULP for them, with subnormals flushed."""
    return (x.dtype is F32 and kernel().target.language == "ptx") or may_approximate(x)


def opaque(x: Number) -> Number:
    """`x`, in a form that no compiler can see through. Only one NaN changes, into another."""
    return from_bits(emit(ops.MIN, bits(x), FORMATS[x.dtype].integer.max - 1))


def settled(x: Number) -> Number:
    """`x`, kept from being reordered with the operations that use it."""
    return x if keeps_order() else opaque(x)


def mad(a: Number, b: Number, c: Number) -> Number:
    """`a * b + c`, rounded once or twice."""
    return emit(ops.FMA, a, b, c) if has_fma() else a * b + c


def polynomial(x: Number, coefficients: Sequence[float]) -> Number:
    """Lowest coefficient first."""
    if len(coefficients) > _LONGEST_CHAIN and kernel().target.language == "llvm":
        # A CPU waits on each step, so two chains are faster. The largest terms keep their order.
        even, odd = (polynomial(x * x, coefficients[start::2]) for start in (2, 3))
        total, remaining = mad(odd, x, even), coefficients[:2]
    else:
        total, remaining = mad(x, coefficients[-1], coefficients[-2]), coefficients[:-2]
    for coefficient in reversed(remaining):
        total = mad(total, x, coefficient)
    return total


def odd_series(x: Number, coefficients: Sequence[float]) -> Number:
    """x + x^3 P(x^2). It may lose the sign of a zero."""
    square = x * x
    return mad(square * polynomial(square, coefficients), x, x)


def at_most(x: Number, limit: float) -> Number:
    """The smaller of the two, or NaN. The select is one instruction on x86, where `min` is not."""
    if kernel().target.language == "llvm":
        return select(x > limit, x.dtype(limit), x)
    return emit(ops.MIN, x, limit)


def at_least(x: Number, limit: float) -> Number:
    if kernel().target.language == "llvm":
        return select(x < limit, x.dtype(limit), x)
    return emit(ops.MAX, x, limit)


def within(x: Number, limit: float) -> Number:
    return at_most(at_least(x, -limit), limit)


def nearest(x: Number, factor: float = 1.0) -> tuple[Number, Number]:
    """The integer nearest to a small `x * factor`, as a float and as an integer."""
    form = FORMATS[x.dtype]
    if not keeps_order():
        whole = emit(ops.ROUND, x * factor)
        return whole, emit(ops.CONVERT, whole, attr=form.integer)
    # Adding this leaves no bits for a fraction, and the integer in the low bits of the sum.
    shifter = 1.5 * form.least_normal
    shifted = x + shifter if factor == 1 else mad(x, factor, shifter)
    return shifted - shifter, bits(shifted) + -form.bits_of(shifter)


def subtract_multiple(x: Number, count: Number, pieces: Sequence[float]) -> Number:
    """`x - count * sum(pieces)`, one piece after another."""
    x = settled(x)
    for piece in pieces:
        x = settled(mad(count, -piece, x))
    return x


def scaled(x: Number, exponent: Number) -> Number:
    """`x * 2 ** exponent`, in two steps so that the result may be subnormal or infinite."""
    half = exponent >> 1
    return settled(settled(x) * power_of_two(half)) * power_of_two(exponent - half)


def ordered_sum(large: Number, small: Number) -> tuple[Number, Number]:
    """The rounded sum and its error. `large` is zero, or its exponent is at least `small`'s."""
    total = settled(large + small)
    return total, settled(settled(large - total) + small)


def _halves(x: Number) -> tuple[Number, Number]:
    high = from_bits(bits(x) & -(1 << FORMATS[x.dtype].fraction_bits // 2 + 1))
    return high, settled(x - high)


def exact_product(a: Number, b: Number) -> tuple[Number, Number]:
    """The rounded product and its error, unless that underflows."""
    a, b = settled(a), settled(b)
    product = opaque(a * b)
    if has_fma():
        return product, settled(mad(a, b, -product))
    error = -product
    for a_half in _halves(a):
        for b_half in _halves(b):
            error = settled(a_half * b_half + error)
    return product, error


def reciprocal(x: Number) -> Number:
    """`1 / x` within 2.5 ULP. It may flush subnormals."""
    return emit(ops.NATIVE_RECIP, x) if has_close_natives(x) else 1 / x


def divide(a: Number, b: Number) -> Number:
    """`a / b` within 1.5 ULP (2.5 near underflow), for operands and a quotient that are finite."""
    if is_ieee():
        return a / b
    a, b = settled(a), settled(b)
    quotient = opaque(a / b)
    refined = settled(quotient + settled(mad(-quotient, b, a)) / b)
    # A subnormal quotient may count as zero in the residual, and so be added twice.
    return select(magnitude_bits(quotient) < FORMATS[a.dtype].least_normal, quotient, refined)


def root(x: Number) -> Number:
    """The square root within 1 ULP, for a finite `x` that is zero or far from underflow."""
    estimate = emit(ops.SQRT, x)
    if is_ieee():
        return estimate
    estimate = opaque(estimate)
    residual = settled(mad(-estimate, estimate, settled(x)))
    return select(x == 0, x, settled(estimate + residual / (2 * estimate)))
