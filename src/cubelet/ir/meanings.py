"""Reference meanings, on NumPy arrays, of the ops that NumPy has no function for."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from cubelet.ir.types import DType


def _unsigned(x: Any) -> Any:
    return x.view(f"u{x.itemsize}")


def in_range(index: Any, length: Any) -> Any:
    return (index >= 0) & (index < length)


def fits(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def meaning(a: Any, b: Any) -> Any:
        exact_type = np.int64 if a.itemsize == 4 else object
        return operation(a.astype(exact_type), b.astype(exact_type)) == operation(a, b)

    return meaning


def mul_hi(a: Any, b: Any) -> Any:
    exact_type = f"{a.dtype.kind}8" if a.itemsize == 4 else object
    return (a.astype(exact_type) * b.astype(exact_type)) >> (8 * a.itemsize)


def count_ones(x: Any) -> Any:
    return np.bitwise_count(_unsigned(x))


def trailing_zeros(x: Any) -> Any:
    return count_ones(~x & (x - 1))


def leading_zeros(x: Any) -> Any:
    return trailing_zeros(reverse_bits(x))


def reverse_bits(x: Any) -> Any:
    octets = np.ascontiguousarray(x).byteswap().view(np.uint8)
    return np.packbits(np.unpackbits(octets), bitorder="little").view(x.dtype).reshape(x.shape)


def _fused(a: float, b: float, c: float) -> float:
    if not np.isfinite([a, b, c]).all():
        return c if np.isfinite([a, b]).all() else a * b + c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact) if exact else a * b + c
    except OverflowError:
        return np.inf if exact > 0 else -np.inf


def fma(a: Any, b: Any, c: Any) -> Any:
    if a.itemsize == 4:
        return a.astype(np.float64) * b + c
    return np.frompyfunc(_fused, 3, 1)(a, b, c)


def saturate(x: Any, to: DType) -> Any:
    too_high, too_low = x >= float(to.max + 1), x <= float(to.min)
    inside = np.where(too_high | too_low | np.isnan(x), 0, x).astype(to.dtype)
    return np.where(too_high, to.max, np.where(too_low, to.min, inside))
