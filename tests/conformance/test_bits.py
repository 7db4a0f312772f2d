"""Integer division and bit operations give CPython's answers, wrapped to the type."""

import itertools

import numpy as np
import pytest

import cubelet as cb
from tests.conformance.support import run

WIDE = [cb.i32, cb.u32, cb.i64, cb.u64]
NARROW = [cb.i8, cb.u8, cb.i16, cb.u16]


def digits(value, dtype):
    return f"{value % (1 << dtype.bits):0{dtype.bits}b}"


def zeros_at_start(text):
    return len(text) - len(text.lstrip("0"))


def clamped(value, dtype):
    return min(max(value, dtype.min), dtype.max)


def nonzero(b):
    return b + (b == 0) if isinstance(b, int) else cb.select(b == 0, b + 1, b)


def same_in_both(operation):
    return operation, lambda a, b, dtype: operation(a, b)


# Each is the kernel's (a, b) and CPython's (a, b, dtype).
ARITHMETIC = {
    "//": same_in_both(lambda a, b: a // nonzero(b)),
    "%": same_in_both(lambda a, b: a % nonzero(b)),
    "// 7": same_in_both(lambda a, b: a // 7),
    "% 768": same_in_both(lambda a, b: a % 768),
    "% 10": same_in_both(lambda a, b: a % 10),
    "// 8": same_in_both(lambda a, b: a // 8),
    "<<": same_in_both(lambda a, b: a << (b & 127)),
    ">>": same_in_both(lambda a, b: a >> (b & 127)),
    "logic": same_in_both(lambda a, b: (a & b) ^ (~a | 5)),
    "-": same_in_both(lambda a, b: -a),
    "abs": same_in_both(lambda a, b: abs(a)),
    "minimum": (cb.minimum, lambda a, b, dtype: min(a, b)),
    "maximum": (cb.maximum, lambda a, b, dtype: max(a, b)),
}
SIGNED = {
    "// -7": same_in_both(lambda a, b: a // -7),
    "% -8": same_in_both(lambda a, b: a % -8),
    "// -1": same_in_both(lambda a, b: a // -1),
}
OF_THE_WIDTH = {
    "mul_hi": (cb.mul_hi, lambda a, b, dtype: a * b >> dtype.bits),
    "saturating_add": (cb.saturating_add, lambda a, b, dtype: clamped(a + b, dtype)),
    "saturating_sub": (cb.saturating_sub, lambda a, b, dtype: clamped(a - b, dtype)),
    "count_ones": (lambda a, b: cb.count_ones(a), lambda a, b, t: digits(a, t).count("1")),
    "reverse_bits": (lambda a, b: cb.reverse_bits(a), lambda a, b, t: int(digits(a, t)[::-1], 2)),
    "leading_zeros": (
        lambda a, b: cb.leading_zeros(a),
        lambda a, b, dtype: zeros_at_start(digits(a, dtype)),
    ),
    "trailing_zeros": (
        lambda a, b: cb.trailing_zeros(a),
        lambda a, b, dtype: zeros_at_start(digits(a, dtype)[::-1]),
    ),
    "find_first_set": (lambda a, b: cb.find_first_set(a), lambda a, b, t: (a & -a).bit_length()),
}


@cb.kernel
def apply_operations(a, b, out, operations: cb.Comptime[tuple]):
    i = cb.ABSOLUTE_POS
    for k, operation in enumerate(operations):
        out[k, i] = out.dtype(operation(a[i], b[i]))


def operands(dtype):
    half = 1 << dtype.bits // 2
    edges = [
        0,
        1,
        2,
        7,
        8,
        31,
        32,
        63,
        64,
        768,
        16777219,
        half - 1,
        half,
        dtype.max // 2,
        dtype.max,
    ]
    edges = sorted({dtype.wrap(value) for edge in edges for value in (edge, -edge, ~edge)})
    rng = np.random.default_rng(0)
    random = rng.integers(dtype.min, dtype.max, (500, 2), dtype.dtype, endpoint=True)
    random >>= rng.integers(0, dtype.bits, random.shape, dtype.dtype)
    pairs = np.array(list(itertools.product(edges, repeat=2)), dtype)
    return np.concatenate([pairs, random]).T.copy()


@pytest.mark.parametrize("dtype", WIDE + NARROW, ids=str)
def test_integer_operations(device, dtype):
    operations = ARITHMETIC | OF_THE_WIDTH | (SIGNED if dtype.min else {})
    a, b = operands(dtype)
    out = np.empty((len(operations), len(a)), dtype)
    on_device = tuple(operation for operation, _ in operations.values())
    run(apply_operations.over(len(a)), device, a, b, out, on_device)
    failures = []
    for (name, (_, meaning)), row in zip(operations.items(), out.tolist(), strict=True):
        cases = zip(a.tolist(), b.tolist(), row, strict=True)
        wrong = [
            (name, x, y, got) for x, y, got in cases if got != dtype.wrap(meaning(x, y, dtype))
        ]
        failures += wrong[:2]
    assert failures == []
