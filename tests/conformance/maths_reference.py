"""Inputs for each maths function, its value in a wider type, and the error against that."""

import itertools
import math

import numpy as np

import cubelet as cb
from cubelet.lang import maths

ULP_LIMIT = 4
WIDER = {np.float32: np.float64, np.float64: np.longdouble}
SERIES_END, SERIES_TERMS, FRACTION_TERMS = 1.5, 32, 130


def _erf_and_erfc(x):
    """By the series of positive terms near zero, and Laplace's continued fraction beyond."""
    magnitude = np.minimum(np.abs(x), 200)
    head = magnitude.astype(np.float32).astype(x.dtype)
    gaussian = np.exp(-head * head) * np.exp((head - magnitude) * (head + magnitude))
    gaussian /= np.sqrt(4 * np.arctan(x.dtype.type(1)))
    near = magnitude < SERIES_END
    small, large = magnitude[near], magnitude[~near]
    series, fraction, twice_square = np.ones_like(small), large, 2 * np.maximum(small, 1e-30) ** 2
    for k in range(SERIES_TERMS, 0, -1):
        series = 1 + series * twice_square / (2 * k + 1)
    for k in range(FRACTION_TERMS, 0, -1):
        fraction = large + k / 2 / fraction
    value = np.empty_like(x)
    value[near], value[~near] = 2 * small * series, 1 / fraction
    value *= gaussian
    erf, erfc = np.where(near, value, 1 - value), np.where(near, 1 - value, value)
    return np.copysign(erf, x), np.where(x < 0, 2 - erfc, erfc)


# Each function's value on a wider type, and the range where it does most of its changing.
REFERENCES = {
    "exp": (np.exp, "exp"),
    "exp2": (np.exp2, "exp2"),
    "expm1": (np.expm1, "exp"),
    "log": (np.log, (0, 4)),
    "log2": (np.log2, (0, 4)),
    "log10": (np.log10, (0, 4)),
    "log1p": (np.log1p, (-1, 4)),
    "sqrt": (np.sqrt, (0, 4)),
    "rsqrt": (lambda x: 1 / np.sqrt(x), (0, 4)),
    "recip": (np.reciprocal, (-4, 4)),
    "erf": (lambda x: _erf_and_erfc(x)[0], (-6, 6)),
    "erfc": (lambda x: _erf_and_erfc(x)[1], (-6, 28)),
    "sin": (np.sin, (-5000, 70000)),
    "cos": (np.cos, (-5000, 70000)),
    "tan": (np.tan, (-5000, 5000)),
    "asin": (np.arcsin, (-1, 1)),
    "acos": (np.arccos, (-1, 1)),
    "atan": (np.arctan, (-8, 8)),
    "sinh": (np.sinh, "exp"),
    "cosh": (np.cosh, "exp"),
    "tanh": (np.tanh, (-20, 20)),
    "asinh": (np.arcsinh, (-8, 8)),
    "acosh": (np.arccosh, (1, 8)),
    "atanh": (np.arctanh, (-1, 1)),
    "degrees": (np.degrees, (-7, 7)),
    "radians": (np.radians, (-360, 360)),
    "pow": (np.power, (0, 4)),
    "atan2": (np.arctan2, (-4, 4)),
    "hypot": (np.hypot, (-4, 4)),
    "fmod": (np.fmod, (-1000, 1000)),
}
NAMES = tuple(REFERENCES)
BINARY = ("pow", "atan2", "hypot", "fmod")
# Of each type, the numbers that lie closest to a multiple of pi / 2.
HARD_ANGLES = {
    np.float32: [16367173 * 2.0**72, 252.89820861816406, 4.71238899230957],
    np.float64: [6381956970095103 * 2.0**797, 45.553093477052, 14461176.67027838],
}


def builtin(name):
    return getattr(maths, name, None) or getattr(cb, name)


def special_values(dtype):
    info = np.finfo(dtype)
    magnitudes = [
        0,
        0.5,
        1,
        2,
        2.5,
        3,
        1 + info.eps,
        1 - info.epsneg,
        2 / info.eps - 1,
        2 / info.eps,
    ]
    magnitudes += [info.smallest_subnormal, info.smallest_normal, info.max, np.inf, np.nan]
    positive = np.array(magnitudes, dtype)
    return np.concatenate([positive, -positive])


def special_pairs(dtype):
    return np.array(list(itertools.product(special_values(dtype), repeat=2))).T


def random_bits(rng, dtype, count):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


def _mixture(name, dtype, count, rng):
    """Any bits, the function's own range, small numbers, and the neighbours of its hard points."""
    info = np.finfo(dtype)
    exponents = np.array([info.minexp - info.nmant - 2, info.maxexp + 2])
    spans = {"exp": exponents * math.log(2), "exp2": exponents}
    span = spans.get(REFERENCES[name][1], REFERENCES[name][1])
    if name in ("sin", "cos", "tan"):
        centres = np.round(2 ** rng.uniform(0, info.nmant, count)) * (math.pi / 2)
    else:
        centres = rng.choice([1, math.log(info.max), math.log(2) + math.log(info.max)], count)
    signs = rng.choice([-1, 1], (2, count))
    kinds = [
        random_bits(rng, dtype, count),
        rng.uniform(*span, count),
        rng.uniform(-2, 2, count),
        signs[0] * 2 ** rng.uniform(-info.nmant - 4, info.nmant + 4, count),
        signs[0] * centres * (1 + signs[1] * 2 ** rng.uniform(-info.nmant - 12, -1, count)),
    ]
    # Runs of one kind, then all kinds mixed, so that SIMD lanes both agree and differ.
    runs = np.arange(count) * 2 * len(kinds) // count
    choice = np.where(runs < len(kinds), runs, rng.integers(len(kinds), size=count))
    return np.choose(choice, [kind.astype(dtype) for kind in kinds])


def inputs(name, dtype, count, seed=0):
    """`count` pairs of operands, the special ones first. A unary function ignores the second."""
    rng = np.random.default_rng([seed, NAMES.index(name)])
    with np.errstate(all="ignore"):
        x, y = (_mixture(name, dtype, count, rng) for _ in range(2))
        if name == "pow":
            info = np.finfo(dtype)
            reach = rng.uniform(info.minexp - info.nmant, info.maxexp + 1, count)
            y[::2] = (reach / np.log2(np.abs(x)))[::2]
            y[::6] = np.round(y[::6])
        elif name in BINARY:
            y[::3] = (x * 2 ** rng.uniform(-26, 4, count))[::3]
    pairs = special_pairs(dtype)
    x[: pairs.shape[1]], y[: pairs.shape[1]] = pairs
    x[-len(HARD_ANGLES[dtype]) :] = HARD_ANGLES[dtype]
    return x, y


def reference(name, x, y):
    with np.errstate(all="ignore"):
        operands = [operand.astype(WIDER[x.dtype.type]) for operand in (x, y)]
        # Widening to a long double can keep a NaN signalling, which `pow` and `hypot` tell apart.
        operands = [np.where(np.isnan(operand), np.nan, operand) for operand in operands]
        return REFERENCES[name][0](*operands[: 2 if name in BINARY else 1])


def ulp_error(got, exact, may_flush=False):
    """Infinite for a wrong sign, and where an exact zero, infinity or NaN is missed."""
    info, wide = np.finfo(got.dtype), exact.dtype.type
    with np.errstate(all="ignore"):
        overflow = np.ldexp(wide(1), info.maxexp)
        value, target = (np.clip(v.astype(wide), -overflow, overflow) for v in (got, exact))
        _, exponent = np.frexp(np.clip(np.abs(target), info.smallest_normal, info.max))
        error = np.ldexp(np.abs(value - target), info.nmant + 1 - exponent).astype(np.float64)
        if may_flush:
            underflows = np.abs(exact) < info.smallest_normal * (1 + ULP_LIMIT * info.eps)
            error[underflows & (got == 0)] = 0
        missed = ((exact == 0) | np.isinf(exact)) & (value != target)
        error[missed | np.isnan(got) | (np.signbit(got) != np.signbit(exact))] = np.inf
        return np.where(np.isnan(exact), np.where(np.isnan(got), 0, np.inf), error)


def is_subnormal(x):
    with np.errstate(invalid="ignore"):
        return (x != 0) & (np.abs(x) < np.finfo(x.dtype).smallest_normal)


def flushed(x):
    return np.where(is_subnormal(x), np.copysign(x.dtype.type(0), x), x)


def errors(name, x, y, got, may_flush, exact=None):
    """In ULP. Where subnormals may flush, the best against each way of reading the operands."""
    error = ulp_error(got, reference(name, x, y) if exact is None else exact, may_flush)
    if may_flush:
        rows = is_subnormal(x) | is_subnormal(y)
        for a, b in itertools.product((x[rows], flushed(x[rows])), (y[rows], flushed(y[rows]))):
            error[rows] = np.minimum(error[rows], ulp_error(got[rows], reference(name, a, b), True))
    return error


def describe_worst(name, x, y, got, error):
    k = np.argmax(error)
    operands = f"{x[k]!s}, {y[k]!s}" if name in BINARY else str(x[k])
    exact = reference(name, x[k : k + 1], y[k : k + 1])[0]
    return f"{name}({operands}) gave {got[k]!s} for {exact!s}: {error[k]:.2f} ULP"


def may_flush(device):
    return "ieee" not in device.target.features


@cb.kernel
def apply_each(x, y, out, names: cb.Comptime[tuple]):
    """Row k of `out` is function k of row k of the operands."""
    i = cb.ABSOLUTE_POS
    for k, name in enumerate(names):
        function = builtin(name)
        out[k, i] = function(x[k, i], y[k, i]) if name in BINARY else function(x[k, i])
