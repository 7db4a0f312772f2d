"""The maths functions are within 4 ULP, with C99's special values, on every device."""

import functools
import math

import numpy as np
import pytest

import cubelet as cb
from tests.conformance import maths_reference as ref
from tests.conformance.support import run

COUNT = 20_000
FLOATS = pytest.mark.parametrize("dtype", [cb.f32, cb.f64], ids=str)

CLOSE_CASES = [
    ("log1p", 1e-8, 0, 1e-8),
    ("expm1", 1.1e-5, 0, 1.100006e-5),
    ("sinh", 1e-8, 0, 1e-8),
    ("erf", 1e-6, 0, 1.128379e-6),
    ("sinh", 89, 0, 2.244806e38),
    ("asinh", -1e20, 0, -46.74485),
    ("sin", 1e10, 0, -0.487506),
    ("hypot", 3e20, 4e20, 5e20),
]
EXACT_CASES = [
    ("tanh", 50, 0, 1),
    ("pow", -2, 3, -8),
    ("pow", 0, 0, 1),
    ("atan2", 0, 0, 0),
    ("exp", 0, 0, 1),
    ("cos", 0, 0, 1),
    ("cosh", 0, 0, 1),
    ("sin", math.pi / 2, 0, 1),
    ("cos", math.pi, 0, -1),
    ("erf", math.inf, 0, 1),
    ("erfc", 0, 0, 1),
    ("erfc", -math.inf, 0, 2),
    ("expm1", -math.inf, 0, -1),
    ("hypot", 3, 4, 5),
    *(("exp2", k, 0, 2.0**k) for k in range(-126, 128)),
    *(("log2", 2.0**k, 0, k) for k in range(-126, 128)),
    *(("log10", 10**k, 0, k) for k in range(11)),
    *(("pow", n, k, n**k) for n in range(-40, 41) for k in range(1, 5)),
]


@functools.cache
def operands(dtype):
    return np.stack([ref.inputs(name, dtype.dtype.type, COUNT) for name in ref.NAMES], axis=1)


@functools.cache
def exact(name, dtype):
    return ref.reference(name, *operands(dtype)[:, ref.NAMES.index(name)])


def apply_all(device, x, y):
    out = np.empty_like(x)
    run(ref.apply_each.over(x.shape[1]), device, x, y, out, ref.NAMES)
    return out


def results_of(cases, device, dtype):
    _, x, y, _ = zip(*cases, strict=True)
    padded = np.zeros((2, len(ref.NAMES), COUNT), dtype)
    padded[0, :, : len(cases)], padded[1, :, : len(cases)] = x, y
    out = apply_all(device, *padded)
    return [out[ref.NAMES.index(name), k] for k, (name, *_) in enumerate(cases)]


@FLOATS
def test_sweep(device, dtype):
    x, y = operands(dtype)
    failures = []
    for name, *row in zip(ref.NAMES, x, y, apply_all(device, x, y), strict=True):
        error = ref.errors(name, *row, ref.may_flush(device), exact(name, dtype))
        if error.max() > (0 if name == "fmod" else ref.ULP_LIMIT):
            failures.append(ref.describe_worst(name, *row, error))
    assert not failures, "\n".join(failures)


@FLOATS
def test_known_values(device, dtype):
    results = results_of(CLOSE_CASES + EXACT_CASES, device, dtype)
    close, whole = results[: len(CLOSE_CASES)], results[len(CLOSE_CASES) :]
    np.testing.assert_allclose(close, [case[-1] for case in CLOSE_CASES], rtol=1e-6)
    assert [
        (case, got) for case, got in zip(EXACT_CASES, whole, strict=True) if got != case[-1]
    ] == []


CONSTANTS = (0.0, -0.5, 1e30, math.inf, math.nan)


@cb.kernel
def of_constants(out):
    for k, name in enumerate(ref.NAMES):
        for j, number in enumerate(CONSTANTS):
            x = cb.f32(number)
            function = ref.builtin(name)
            out[k, j] = function(x, cb.f32(3)) if name in ref.BINARY else function(x)


def test_constant_operands(device):
    """Our folding, and the driver's, see the whole of each expansion."""
    out = np.empty((len(ref.NAMES), len(CONSTANTS)), np.float32)
    run(of_constants[1, 1], device, out)
    x = np.array(CONSTANTS, np.float32)
    for name, got in zip(ref.NAMES, out, strict=True):
        assert ref.errors(name, x, np.full_like(x, 3), got, False).max() <= ref.ULP_LIMIT, name


@cb.kernel
def of_products(a, b, out):
    i = cb.ABSOLUTE_POS
    for k, name in enumerate(CANCELLING):
        out[k, i] = ref.builtin(name)(a[k, i] * b[k, i])


CANCELLING = {"log1p": -1, "acosh": 1, "log": 1, "sin": 355, "exp": 80}


def test_a_product_is_not_fused_into_a_function(device):
    rng = np.random.default_rng(0)
    a = rng.uniform(1, 2, (len(CANCELLING), 1000)).astype(np.float32)
    points = np.array(list(CANCELLING.values()))[:, None]
    b = (points * (1 + rng.uniform(-1e-6, 1e-6, a.shape)) / a).astype(np.float32)
    out = np.empty_like(a)
    run(of_products.over(a.shape[1]), device, a, b, out)
    for name, x, got in zip(CANCELLING, a * b, out, strict=True):
        assert ref.errors(name, x, x, got, False).max() <= ref.ULP_LIMIT, name


@cb.kernel(fast_math=True)
def approximations(x, out):
    i = cb.ABSOLUTE_POS
    for k, name in enumerate(APPROXIMATED):
        out[k, i] = ref.builtin(name)(x[i])
    out[len(APPROXIMATED), i] = cb.pow(x[i], x[i])


APPROXIMATED = ("exp", "exp2", "log", "log2", "log10", "sin", "cos", "tan", "tanh", "erf", "rsqrt")


def test_fast_math_stays_close(device):
    x = np.linspace(0.01, 1.4, 1000, dtype=np.float32)
    out = np.empty((len(APPROXIMATED) + 1, len(x)), np.float32)
    run(approximations.over(len(x)), device, x, out)
    expected = [ref.reference(name, x, x) for name in (*APPROXIMATED, "pow")]
    np.testing.assert_allclose(out, expected, rtol=1e-3, atol=1e-3)
