"""Arithmetic and the type rules: Python's answer, or NumPy's for fixed-width types."""

import itertools
import math
import operator

import numpy as np
import pytest

import cubelet as cb
from tests.conformance.support import run


def apply(device, function, dtype, *operands):
    """`function` of each element of the operands, with one row of the result for each value."""

    @cb.kernel
    def each(out, inputs):
        i = cb.ABSOLUTE_POS
        values = function(*[x[i] for x in inputs])
        for row, value in enumerate(values):
            out[row, i] = value

    tensors = tuple(cb.asarray(x, device=device) for x in operands)
    out = cb.zeros((16, len(operands[0])), dtype, device)
    each.over(len(operands[0]))(out, tensors)
    return out.numpy()


def pairs(values, dtype):
    a, b = zip(*itertools.product(values, values), strict=True)
    return np.array(a, dtype), np.array(b, dtype)


def assert_rows(actual, *expected):
    for row, wanted in enumerate(expected):
        np.testing.assert_array_equal(actual[row], wanted, err_msg=f"value {row}")


@pytest.mark.parametrize("dtype", [cb.i32, cb.u32, cb.i64, cb.u64])
def test_fixed_width_integers_wrap_and_floor(device, dtype):
    values = [1, 2, 7, 10, 768, 16777219, dtype.max, dtype.max - 1]
    a, b = pairs(values + ([-1, -2, -7, dtype.min] if dtype.min else []), dtype.dtype)

    def operators(x, y):
        return (
            x + y,
            x - y,
            x * y,
            x // y,
            x % y,
            -x,
            x & y,
            x | y,
            x ^ y,
            ~x,
            abs(x),
            x // 3,
            x % 8,
            x == -x,
            x + x != 0,
        )

    with np.errstate(over="ignore"):
        assert_rows(apply(device, operators, dtype.dtype, a, b), *operators(a, b))


def test_float_floor_division_and_modulo(device):
    a = np.array([-7, -7.5, 1e10, 5, -5, 7.5, 0.5], np.float32)
    b = np.array([2, 2, 3, np.inf, 4, -2, 0.25], np.float32)
    result = apply(device, lambda x, y: (x % y, x // y), np.float32, a, b)
    assert_rows(result, a % b)
    np.testing.assert_allclose(result[1], a // b, rtol=2e-7)


def test_constants_fold_to_the_run_time_result(device):
    def constants(x):
        typed = cb.i32(-7) // 2, cb.i32(-7) % 2, cb.i32(-7) / 2, cb.f32(-7.5) % 2, cb.i32(-1) % 768
        casts = cb.i32(cb.f32(3e9)), cb.i32(cb.f32(math.nan)), cb.u32(1) << 32, cb.u8(300)
        return *typed, *casts, x / 2, cb.i32(2147483647) + 1

    result = apply(device, constants, np.float32, np.array([-7], np.int32))[:11, 0]
    expected = [-7 // 2, -7 % 2, -7 / 2, -7.5 % 2, -1 % 768, 2**31, 0, 0, 300 % 256, -3.5, -(2**31)]
    assert result.tolist() == expected


@pytest.mark.parametrize("dtype", [cb.i32, cb.u32, cb.i64])
def test_shifts_past_the_width(device, dtype):
    counts = [0, 1, 31, 32, 33, 63, 64, 1000]
    values = [1, 12345, dtype.max, dtype.min, dtype.wrap(-8)]
    a, n = zip(*itertools.product(values, counts), strict=True)
    result = apply(
        device,
        lambda x, k: (x << k, x >> k),
        dtype.dtype,
        np.array(a, dtype.dtype),
        np.array(n, np.uint32),
    )
    assert result[0].tolist() == [dtype.wrap(x << k) for x, k in zip(a, n, strict=True)]
    assert result[1].tolist() == [x >> k for x, k in zip(a, n, strict=True)]


def test_casts_from_floats_saturate(device):
    x = np.array([3e9, -3e9, np.nan, np.inf, -np.inf, -1.9, 200.9, 5e9, 2147483520], np.float32)
    dtypes = (cb.i32, cb.u32, cb.i8, cb.u8, cb.i16, cb.u16)
    result = apply(device, lambda v: [cb.u32(dtype(v)) for dtype in dtypes], np.uint32, x)
    for row, dtype in zip(result, dtypes, strict=False):
        expected = [0 if v != v else int(max(dtype.min, min(v, dtype.max))) for v in x.tolist()]
        assert row.tolist() == [value % 2**32 for value in expected], dtype


def test_integer_comparisons_are_exact(device):
    a = np.array([-1, -1, 5, 2**31 - 1, -(2**31), 0], np.int32)
    b = np.array([2**32 - 1, 0, 5, 2**31, 2**31, 0], np.uint32)
    comparisons = operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge

    def compare(x, y):
        both_ways = [f(p, q) for f in comparisons for p, q in ((x, y), (y, x))]
        return *both_ways, y > -1, x < 2**40, y == -1

    assert_rows(
        apply(device, compare, np.bool_, a, b), *compare(a.astype(object), b.astype(object))
    )


def test_nan_follows_python_and_numpy(device):
    a, b = pairs([np.nan, -1.0, 0.5, np.inf], np.float32)

    def numpy_forms(x, y):
        return (
            x != y,
            x == y,
            x < y,
            x >= y,
            np.minimum(x, y),
            np.maximum(x, y),
            np.clip(x, 0, 1),
            np.isnan(x),
            np.isinf(x),
        )

    result = apply(
        device, lambda x, y: (*numpy_forms(x, y), min(x, y), max(x, y), bool(x)), np.float32, a, b
    )
    python = [list(map(function, a.tolist(), b.tolist())) for function in (min, max)]
    assert_rows(result, *numpy_forms(a, b), *python, a != 0)


def test_rounding_goes_to_even_and_gives_indices(device):
    x = np.array([2.5, 3.5, -2.5, -0.4, 7.9], np.float32)
    functions = round, math.floor, math.ceil, math.trunc, int
    result = apply(device, lambda v: [function(v) for function in functions], np.int32, x)
    assert_rows(result, *([function(v) for v in x.tolist()] for function in functions))


def test_powers(device):
    a, n = np.array([2, -3, 7, 0, 10], np.int32), np.array([10, 3, 0, 0, 9], np.int32)
    assert_rows(
        apply(device, lambda x, k: (x**k, x**3, 2**k, x**0), np.int32, a, n), a**n, a**3, 2**n, 1
    )
    x = np.array([0.25, 4, 9], np.float32)
    result = apply(device, lambda v: (v**2, v**0.5, v**-1, v**1.5, 2**v), np.float32, x)
    np.testing.assert_allclose(result[:5], [x**2, x**0.5, 1 / x, x**1.5, 2**x], rtol=5e-7)


def test_literals_keep_their_bits(device):
    lowest = float(np.finfo(np.float32).min)
    result = apply(
        device, lambda x: (-math.inf, lowest, -0.0, math.inf), np.float32, np.zeros(1, np.float32)
    )
    assert (
        result[:4, 0].tobytes() == np.array([-np.inf, lowest, -0.0, np.inf], np.float32).tobytes()
    )


@pytest.mark.needs("f64")
def test_weak_floats_are_rounded_once_to_the_type_they_meet(device):
    @cb.kernel
    def scale(x, out, factor):
        one = cb.f64(x[0])
        chosen = 0.1 if x[0] > 0 else 0.3
        for k, value in enumerate((one * 0.1, one * factor, one * chosen, one * -factor * -1)):
            out[k] = value == cb.f64(0.1)
        out[4] = x[0] * factor == cb.f32(0.1)

    out = np.zeros(5, np.bool_)
    run(scale.over(1), device, np.ones(1, np.float32), out, 0.1)
    assert out.all()


@pytest.mark.needs("f64", "f16")
def test_a_double_narrows_to_a_half_in_one_rounding(device):
    x = np.array([1 + 2**-11 + 2**-30, 1 + 2**-11, 1 + 3 * 2**-11 - 2**-30, 1e10], np.float64)
    with np.errstate(over="ignore"):
        assert_rows(
            apply(device, lambda v: (v, cb.f16(v)), np.float16, x), *[x.astype(np.float16)] * 2
        )


@pytest.mark.parametrize(
    ("dtype", "value", "count"), [(cb.u8, 200, 9), (cb.f16, 1, 4096), (cb.bool, True, 300)]
)
def test_narrow_sums_do_not_narrow(device, dtype, value, count):
    @cb.kernel
    def total(x, out):
        s = 0
        for j in range(len(x)):
            s += x[j]
        out[0] = s
        out[1] = sum(x)

    out = np.zeros(2, np.float32)
    run(total.over(1), device, np.full(count, value, dtype.dtype), out)
    assert out.tolist() == [value * count] * 2


def test_a_literal_takes_the_type_that_reaches_it(device):
    @cb.kernel
    def totals(x, bits, out, hashed):
        s, first, second = 0, 0, 0
        for j in range(len(x)):
            out[1] = s // 2
            s += 2.5
            first += second
            second += bits[j]
        out[0] = s
        hashed[0] = first

    out, hashed = np.zeros(2, np.float32), np.zeros(1, np.uint32)
    run(
        totals.over(1),
        device,
        np.zeros(3, np.float32),
        np.full(3, 2**31 + 1, np.uint32),
        out,
        hashed,
    )
    assert out.tolist() == [7.5, 5.0 // 2]
    assert hashed[0] == 3 * (2**31 + 1) % 2**32


def test_an_index_never_wraps(device):
    @cb.kernel
    def square(out, i):
        out[0] = i * i % 7

    out = np.zeros(1, np.int32)
    run(square.over(1), device, out, 40_000)
    assert out[0] == 40_000**2 % 7
    with pytest.raises(OverflowError, match=r"100000 \* 100000"):
        run(square.over(1), device, out, 100_000)


@pytest.mark.needs("i64")
def test_a_large_literal_widens_the_index(device):
    @cb.kernel
    def scramble(out):
        i = cb.ABSOLUTE_POS
        out[i] = i * 2654435761 % 1000

    out = np.zeros(50, np.int32)
    run(scramble.over(50), device, out)
    assert out.tolist() == [i * 2654435761 % 1000 for i in range(50)]


@pytest.mark.parametrize(
    ("function", "operand", "error"),
    [
        (lambda x: [int(x)], np.float32(np.nan), OverflowError),
        (lambda x: [int(x)], np.float32(3e9), OverflowError),
        (lambda x: [1 << int(x)], np.int32(31), OverflowError),
        (lambda x: [int(x) // -1], np.int32(-(2**31)), OverflowError),
        (lambda x: [1 << x], np.int32(-1), ValueError),
        (lambda x: [2**x], np.int32(-1), ValueError),
        (lambda x: [1 / x], np.int32(0), ZeroDivisionError),
    ],
)
def test_what_python_refuses_is_a_fault(device, function, operand, error):
    with pytest.raises(error) as caught:
        apply(device, function, np.float32, np.array([operand]))
    assert isinstance(caught.value, cb.KernelFault)


def test_bitcasts(device):
    x = np.array([1.5, -2.0, 0.1], np.float32)

    def casts(v):
        half = cb.bitcast(cb.bf16(v), cb.u16)
        return cb.bitcast(v, cb.u32), half, cb.bitcast(cb.f32(cb.bitcast(half, cb.bf16)), cb.u32)

    rounded = x.astype(cb.bf16.dtype)
    expected = (
        x.view(np.uint32),
        rounded.view(np.uint16),
        rounded.astype(np.float32).view(np.uint32),
    )
    assert_rows(apply(device, casts, np.uint32, x), *expected)


def test_a_cast_before_a_narrow_store_rounds_once_for_each_type(device):
    x = np.array([1.00390625 + 2**-20, 0.1, 70000], np.float32)
    with np.errstate(over="ignore"):
        expected = x.astype(cb.bf16.dtype), x.astype(np.float16).astype(cb.bf16.dtype)
    result = apply(device, lambda v: (cb.bf16(v), cb.f16(v)), cb.bf16.dtype, x)
    assert_rows(result.astype(np.float32), *(row.astype(np.float32) for row in expected))
