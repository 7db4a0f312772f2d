"""Expansions of the integer ops that some targets lack."""

from __future__ import annotations

from typing import Any, TypeAlias

from cubelet.ir import ops
from cubelet.ir.core import OpCode
from cubelet.ir.types import I64, U32, U64, integer_type
from cubelet.lang.expansions import expands
from cubelet.lang.primitives import bitcast, emit, kernel, select

Integer: TypeAlias = Any
"""A run-time integer."""


def unsigned(x: Integer) -> Integer:
    return bitcast(x, integer_type(x.dtype.bits, signed=False))


def _sign_mask(x: Integer) -> Integer:
    """All ones for a negative value, else zero."""
    return x >> (x.dtype.bits - 1)


def floor_quotient(a: Integer, b: Integer) -> Integer:
    """`a // b`, and zero where `b` is. With a constant `b`, every select folds away."""
    if a.dtype.kind == "u":
        return select(b == 0, b, emit(ops.QUOT, a, emit(ops.MAX, b, 1)))
    # For a negative n and a positive d, n // d is ~(~n // d).
    flipped = b < 0
    mask = select(flipped, -a.dtype(a > 0), _sign_mask(a))
    quotient = floor_quotient(unsigned(select(flipped, -a, a) ^ mask), unsigned(abs(b)))
    return select(b == 0, b, bitcast(quotient, a.dtype) ^ mask)


def floor_remainder(a: Integer, b: Integer) -> Integer:
    """`a % b`, and zero where `b` is."""
    return select(b == 0, b, a - floor_quotient(a, b) * b)


@expands(ops.IN_RANGE)
def in_range(index: Integer, length: Integer) -> Integer:
    return unsigned(index) < unsigned(length)


@expands(ops.ADD_FITS)
def add_fits(a: Integer, b: Integer) -> Integer:
    total = a + b
    return ((a ^ total) & (b ^ total)) >= 0


@expands(ops.SUB_FITS)
def sub_fits(a: Integer, b: Integer) -> Integer:
    return ((a ^ b) & (a ^ (a - b))) >= 0


@expands(ops.MUL_FITS)
def mul_fits(a: Integer, b: Integer) -> Integer:
    return emit(ops.EQ, emit(ops.MUL_HI, a, b), _sign_mask(a * b))


def _unsigned_mul_hi(a: Integer, b: Integer) -> Integer:
    half = a.dtype.bits // 2
    mask = (1 << half) - 1
    a_low, a_high, b_low, b_high = a & mask, a >> half, b & mask, b >> half
    first = a_high * b_low + ((a_low * b_low) >> half)
    second = a_low * b_high + (first & mask)
    return a_high * b_high + (first >> half) + (second >> half)


@expands(ops.MUL_HI)
def mul_hi(a: Integer, b: Integer) -> Integer:
    signed = a.dtype.kind == "i"
    if a.dtype.bits == 32 and I64 in kernel().target.dtypes:
        wide = I64 if signed else U64
        return emit(ops.CONVERT, (wide(a) * wide(b)) >> 32, attr=a.dtype)
    high = bitcast(_unsigned_mul_hi(unsigned(a), unsigned(b)), a.dtype)
    return high - (_sign_mask(a) & b) - (_sign_mask(b) & a) if signed else high


def _on_halves(code: OpCode, x: Integer) -> tuple[Integer, Integer]:
    """The op on the high word of a 64-bit value, and on the low word."""
    return emit(code, U32(x >> 32)), emit(code, U32(x))


@expands(ops.COUNT_ONES)
def count_ones(x: Integer) -> Integer:
    assert x.dtype.bits == 64, "every target counts the ones of 32 bits"
    high, low = _on_halves(ops.COUNT_ONES, x)
    return emit(ops.CONVERT, high + low, attr=x.dtype)


@expands(ops.REVERSE_BITS)
def reverse_bits(x: Integer) -> Integer:
    assert x.dtype.bits == 64, "every target reverses 32 bits"
    high, low = _on_halves(ops.REVERSE_BITS, x)
    return bitcast(U64(low) << 32 | U64(high), x.dtype)


@expands(ops.TRAILING_ZEROS)
def trailing_zeros(x: Integer) -> Integer:
    return emit(ops.COUNT_ONES, ~x & (x - 1))


@expands(ops.LEADING_ZEROS)
def leading_zeros(x: Integer) -> Integer:
    if x.dtype.bits == 32:
        return emit(ops.TRAILING_ZEROS, emit(ops.REVERSE_BITS, x))
    high, low = _on_halves(ops.LEADING_ZEROS, x)
    return emit(ops.CONVERT, select(high == 32, low + 32, high), attr=x.dtype)
