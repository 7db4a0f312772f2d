"""Float operations that have one right answer give it, bit for bit."""

import ml_dtypes
import numpy as np
import pytest

import cubelet as cb
from cubelet.ir import meanings
from tests.conformance import maths_reference as ref
from tests.conformance.support import run

FLOATS = pytest.mark.parametrize("dtype", [cb.f32, cb.f64], ids=str)
COUNT = 8_000

OPERATIONS = {
    "mod": (lambda a, b: a % b, np.mod),
    "floordiv": (lambda a, b: a // b, np.floor_divide),
    "floor": (lambda a, b: cb.floor(a), lambda a, b: np.floor(a)),
    "ceil": (lambda a, b: cb.ceil(a), lambda a, b: np.ceil(a)),
    "trunc": (lambda a, b: cb.trunc(a), lambda a, b: np.trunc(a)),
    "round": (lambda a, b: cb.round(a), lambda a, b: np.rint(a)),
    "abs": (lambda a, b: abs(a), lambda a, b: np.abs(a)),
    "copysign": (cb.copysign, np.copysign),
    "minimum": (cb.minimum, np.minimum),
    "maximum": (cb.maximum, np.maximum),
    "isnan": (lambda a, b: a.dtype(cb.isnan(a)), lambda a, b: np.isnan(a)),
    "isinf": (lambda a, b: a.dtype(cb.isinf(a)), lambda a, b: np.isinf(a)),
}
ON_DEVICE = tuple(operation for operation, _ in OPERATIONS.values())


@cb.kernel
def apply_operations(a, b, out):
    i = cb.ABSOLUTE_POS
    for k, operation in enumerate(ON_DEVICE):
        out[k, i] = operation(a[i], b[i])


def same(got, expected):
    both_nan = np.isnan(got) & np.isnan(expected)
    return both_nan | ((got == expected) & (np.signbit(got) == np.signbit(expected)))


@FLOATS
def test_operations(device, dtype):
    a, b = ref.inputs("fmod", dtype.dtype.type, COUNT)
    a[-40:], b[-40:] = np.arange(-10, 10, 0.5), 2
    a[-43:-40], b[-43:-40] = (1e10, 5, 1), (3, np.inf, 0.1)
    out = np.empty((len(OPERATIONS), COUNT), dtype)
    run(apply_operations.over(COUNT), device, a, b, out)
    failures = []
    for (name, (_, meaning)), got in zip(OPERATIONS.items(), out, strict=True):
        with np.errstate(all="ignore"):
            expected = meaning(a, b).astype(dtype)
            right = same(got, expected)
            if name in ("minimum", "maximum"):
                right |= got == expected  # Either zero will do.
            if ref.may_flush(device):
                right |= ref.is_subnormal(a) | ref.is_subnormal(b)
                if name in ("mod", "floordiv"):
                    right |= ref.is_subnormal(np.fmod(a, b)) | ref.is_subnormal(expected)
                if name == "floordiv":  # Past the whole numbers, it is as good as the division.
                    rough = np.abs(expected) >= 0.25 / np.finfo(dtype).eps
                    right |= rough & (ref.ulp_error(got, expected.astype(np.longdouble)) <= 4)
        failures += [(name, a[k], b[k], got[k], expected[k]) for k in np.flatnonzero(~right)[:3]]
    assert failures == []


@cb.kernel
def multiply_add(a, b, c, out):
    i = cb.ABSOLUTE_POS
    out[i] = cb.fma(a[i], b[i], c[i])


@FLOATS
def test_fma_survives_cancellation(device, dtype):
    a, b, c = np.random.default_rng(0).uniform(-4, 4, (3, 1000)).astype(dtype)
    c[::2] = -(a * b)[::2]
    out = np.empty_like(a)
    run(multiply_add.over(len(a)), device, a, b, c, out)
    np.testing.assert_array_max_ulp(out, meanings.fma(a, b, c).astype(dtype), 1)


@cb.kernel
def cast(x, out):
    i = cb.ABSOLUTE_POS
    out[i] = out.dtype(x[i])


@FLOATS
@pytest.mark.parametrize("integer", [cb.i32, cb.u32, cb.i64, cb.u64], ids=str)
def test_casts_saturate(device, dtype, integer):
    edges = np.array([integer.min, integer.max, 3e9, -0.9, 1234.9], dtype)
    around = [edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)]
    x = np.concatenate([ref.special_values(dtype.dtype.type), *around])
    out = np.empty(len(x), integer)
    run(cast.over(len(x)), device, x, out)
    clamped = [0 if v != v else int(min(max(v, integer.min), integer.max)) for v in x.tolist()]
    assert out.tolist() == clamped


@cb.kernel
def widen_and_narrow(halves, widened, floats, narrowed):
    i = cb.ABSOLUTE_POS
    widened[i] = halves[i]
    narrowed[i] = floats[i]


@pytest.mark.parametrize("half", [cb.f16, cb.bf16], ids=str)
def test_every_half_and_every_tie(device, half):
    halves = np.tile(np.arange(1 << 16, dtype=np.uint16), 3).view(half)
    with np.errstate(all="ignore"):
        exact = halves.astype(np.float32)
        # Half a step past each finite value, then one f32 either side of that.
        exponent = np.maximum(np.frexp(exact)[1] - 1, ml_dtypes.finfo(half).minexp)
        exponent[exact == 0] = ml_dtypes.finfo(half).minexp
        step = np.ldexp(np.float32(0.5), exponent - ml_dtypes.finfo(half).nmant)
        ties = (exact + np.copysign(step, exact)).view(np.int32)
        floats = (ties + np.repeat(np.array([0, -1, 1], np.int32), 1 << 16)).view(np.float32)
        widened, narrowed = np.empty_like(exact), np.empty_like(halves)
        run(widen_and_narrow.over(len(halves)), device, halves, widened, floats, narrowed)
        widened_right = same(widened, exact)
        narrowed_right = same(narrowed.astype(np.float32), floats.astype(half).astype(np.float32))
    if ref.may_flush(device):
        widened_right |= ref.is_subnormal(exact)
        narrowed_right |= ref.is_subnormal(floats)
    assert exact[~widened_right].tolist() == []
    assert floats[~narrowed_right].tolist() == []
