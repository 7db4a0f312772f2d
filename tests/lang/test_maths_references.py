"""The values that the maths tests trust, and the ops' own meanings, agree with mpmath."""

import inspect
import math

import mpmath
import numpy as np
import pytest

import cubelet as cb
from cubelet.ir import ops
from tests.conformance import maths_reference as ref


@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_error_function_reference(name):
    x = np.concatenate([np.linspace(-3, 3, 101)[51:] - 1.47, np.linspace(1.4, 26, 50), [1e-300]])
    fractions, exponents = np.frexp(ref.reference(name, x, x))
    with mpmath.workprec(100):
        for point, fraction, exponent in zip(x.tolist(), fractions, exponents, strict=True):
            value = mpmath.ldexp(int(np.ldexp(fraction, 64)), int(exponent) - 64)
            assert abs(value / getattr(mpmath, name)(point) - 1) < 2**-56, point


@pytest.mark.parametrize("name", ref.NAMES)
def test_f32_meaning_is_under_one_ulp(name):
    x, y = ref.inputs(name, np.float32, 2_000)
    with np.errstate(all="ignore"):
        got = ops.TABLE[name].meaning(*((x, y) if name in ref.BINARY else (x,)))
    assert got.dtype == np.float32
    assert ref.errors(name, x, y, got, may_flush=False).max() < 1


def test_the_error_measure_sees_mistakes():
    exact = np.array([1, 1, 0.0, np.inf, np.nan, 2, 2.0**-149])
    got = np.array([1, 1 + 2**-21, -0.0, 3.4028235e38, 1, np.nan, 0], np.float32)
    assert ref.ulp_error(got, exact).tolist() == [0, 4, np.inf, np.inf, np.inf, np.inf, 1]


def test_functions_work_outside_a_kernel():
    assert cb.erf(0.5) == math.erf(0.5)
    assert cb.pow(2, -1) == 0.5
    assert cb.recip(np.array([2, 4])).tolist() == [0.5, 0.25]
    assert cb.hypot(np.float32([3]), 4.0).dtype == np.float32
    assert list(inspect.signature(cb.atan2).parameters) == ["y", "x"]
