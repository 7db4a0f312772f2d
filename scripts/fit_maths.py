"""Derives every constant of the maths library, and writes `lang/maths/coefficients.py`.

Polynomials are weighted minimax fits, by the Remez exchange on a grid. Their leading
coefficients are rounded one at a time, and the later ones make up for each rounding.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from mpmath import mp, mpf

OUTPUT = Path(__file__).parent.parent / "src/cubelet/lang/maths/coefficients.py"
GRID_POINTS = 400
EXCHANGES = 30
ROUNDED_IN_TURN = 5
WORKING_BITS = 256


class Format(NamedTuple):
    name: str
    bits: int
    precision: int
    bias: int
    short_turn_bits: int
    """Multiples of pi / 2 with this many bits have exact products with its short pieces."""
    erf_end: float
    erfc_end: float
    erfc_centre: float
    terms: dict[str, int]


FORMATS = (
    Format(
        "f32", 32, 24, 127, 12, 4.0, 10.25, 2.0,
        {"exp": 5, "exp2": 6, "log": 8, "pow_log": 3, "sin": 3, "cos": 3, "tan": 7, "asin": 5,
         "atan": 8, "sinh": 3, "tanh": 5, "erf": 6, "erf_tail": 7, "erf_tail_log": 6, "erfc": 11},
    ),
    Format(
        "f64", 64, 53, 1023, 20, 6.0, 27.5, 4.0,
        {"exp": 10, "exp2": 11, "log": 20, "pow_log": 7, "sin": 6, "cos": 6, "tan": 15, "asin": 12,
         "atan": 20, "sinh": 7, "tanh": 11, "erf": 12, "erf_tail": 19, "erfc": 24},
    ),
)  # fmt: skip
TANH_SPLIT = 0.625


class Problem(NamedTuple):
    """Find P such that `(P(t) - target) * weight` is least, where `sample(x)` gives all three."""

    formula: str
    start: mpf
    stop: mpf
    sample: Callable[[mpf], tuple[mpf, mpf, mpf]]


def odd(function: Callable[[mpf], mpf], stop: mpf) -> Problem:
    def sample(square: mpf) -> tuple[mpf, mpf, mpf]:
        x = mp.sqrt(square)
        return square, (function(x) - x) / x**3, x**3 / function(x)

    return Problem("x + x^3 P(x^2)", mpf(0), mpf(stop) ** 2, sample)


def problems(form: Format) -> dict[str, Problem]:
    # Reductions overshoot a little, because the quotient that they round is itself rounded.
    half_ln2, eighth_turn = mp.ln2 / 2 * 1.001, mp.pi / 4 * 1.01
    pow_log_end = (3 - 2 * mp.sqrt(2)) ** 2 * 1.001

    def exp(x):
        return x, (mp.expm1(x) - x) / x**2, x**2 / mp.expm1(x)

    def exp2(x):
        return x, (2**x - 1) / x, x / 2**x

    def log(x):
        return x, (mp.log1p(x) - x) / x**2, x**2 / mp.log1p(x)

    def pow_log(square):
        x = mp.sqrt(square)
        return square, 2 * (mp.atanh(x) - x - x**3 / 3) / x**5, x**4 / 2

    def cos(square):
        value = mp.cos(mp.sqrt(square))
        return square, (value - 1 + square / 2) / square**2, square**2 / value

    def erf(square):
        x = mp.sqrt(square)
        return square, mp.erf(x) / x - 1, x / mp.erf(x)

    def erf_tail(x):
        root = mp.root(mp.erfc(x), 8)
        # The floor under the weight keeps the fit from straying where erf is all but one.
        return x - 1, root, 8 * root**7 + mp.ldexp(8, -form.precision)

    def erf_tail_log(x):
        return x, mp.log(mp.erfc(x), 2), mp.erfc(x) * mp.ln2

    def erfc(t):
        x = form.erfc_centre * t / (1 - t)
        value = (1 + 2 * x) * mp.exp(x**2) * mp.erfc(x)
        return 2 * t - 1, (value - 1) / t, t / value

    erfc_stop = mpf(form.erfc_end) / (form.erfc_end + form.erfc_centre)
    return {
        "exp": Problem("1 + x + x^2 P(x)", -half_ln2, half_ln2, exp),
        "exp2": Problem("1 + x P(x)", mpf(-0.5), mpf(0.5), exp2),
        "log": Problem("log(1 + x) = x + x^2 P(x)", mp.sqrt(0.5) - 1, mp.sqrt(2) - 1, log),
        "pow_log": Problem("2 atanh(x) = 2 x + 2/3 x^3 + x^5 P(x^2)", 0, pow_log_end, pow_log),
        "sin": odd(mp.sin, eighth_turn),
        "cos": Problem("1 - x^2 / 2 + x^4 P(x^2)", 0, eighth_turn**2, cos),
        "tan": odd(mp.tan, eighth_turn),
        "asin": odd(mp.asin, 0.5),
        "atan": odd(mp.atan, 1),
        "sinh": odd(mp.sinh, 1),
        "tanh": odd(mp.tanh, TANH_SPLIT),
        "erf": Problem("x + x P(x^2)", 0, 1, erf),
        "erf_tail": Problem("erf(x) = 1 - P(x - 1)^8", 1, form.erf_end, erf_tail),
        "erf_tail_log": Problem("erf(x) = 1 - 2^P(x)", 1, form.erf_end, erf_tail_log),
        "erfc": Problem(
            "exp(-x^2) (1 + t P(2 t - 1)) / (1 + 2 x), t = x / (x + centre)", 0, erfc_stop, erfc
        ),
    }


def rounded(value: mpf, precision: int) -> mpf:
    with mp.workprec(precision):
        return +value


def errors(coefficients: list[mpf], samples: list[tuple[mpf, mpf, mpf]]) -> list[mpf]:
    def horner(t: mpf) -> mpf:
        total = mpf(0)
        for coefficient in reversed(coefficients):
            total = total * t + coefficient
        return total

    return [(horner(t) - target) * abs(weight) for t, target, weight in samples]


def remez(samples: list[tuple[mpf, mpf, mpf]], terms: int) -> list[mpf]:
    """The minimax coefficients, lowest first."""
    reference = [(2 * k + 1) * len(samples) // (2 * terms + 2) for k in range(terms + 1)]
    for _ in range(EXCHANGES):
        points = [samples[index] for index in reference]
        rows = [
            [t**power for power in range(terms)] + [(-1) ** k / abs(weight)]
            for k, (t, _, weight) in enumerate(points)
        ]
        *coefficients, level = mp.lu_solve(mp.matrix(rows), [point[1] for point in points])
        error = errors(coefficients, samples)
        size = [abs(value) for value in error]
        if max(size) < 1.02 * abs(level):
            return coefficients
        large = [index for index, value in enumerate(size) if value > 0.999 * abs(level)]
        runs = groupby(large, [value > 0 for value in error].__getitem__)
        reference = [max(run, key=size.__getitem__) for _, run in runs]
        while len(reference) > terms + 1:
            reference.pop(0 if size[reference[0]] < size[reference[-1]] else -1)
    raise ArithmeticError("the exchange did not converge")


def fit(problem: Problem, terms: int, precision: int) -> tuple[list[mpf], mpf]:
    """Coefficients of `precision` bits, and their worst error in units of 2 ** -precision."""
    middle, radius = mpf(problem.stop + problem.start) / 2, mpf(problem.stop - problem.start) / 2
    angles = (mp.pi * (k + 0.5) / GRID_POINTS for k in range(GRID_POINTS))
    samples = left = [problem.sample(middle - radius * mp.cos(angle)) for angle in angles]
    found: list[mpf] = []
    for _ in range(min(ROUNDED_IN_TURN, terms - 1)):
        found.append(rounded(remez(left, terms - len(found))[0], precision))
        left = [(t, (target - found[-1]) / t, weight * t) for t, target, weight in left]
    found += [rounded(value, precision) for value in remez(left, terms - len(found))]
    return found, max(map(abs, errors(found, samples))) * 2**precision


def pieces(value: mpf, *precisions: int) -> list[mpf]:
    """Numbers of these precisions that add up to `value`."""
    found: list[mpf] = []
    for precision in precisions:
        found.append(rounded(value - sum(found), precision))
    return found


def constants(form: Format) -> dict[str, tuple[str, list[mpf]]]:
    full = form.precision
    beside_exponent = full - form.bias.bit_length() - 1
    short = [full - form.short_turn_bits] * (4 if form.bits == 32 else 3)
    exact_head = "The first piece times any exponent is exact."
    return {
        "ln2": (exact_head, pieces(mp.ln2, beside_exponent, full)),
        "log10_2": (exact_head, pieces(mp.log10(2), beside_exponent, full)),
        "log2_e": ("In two pieces.", pieces(1 / mp.ln2, full, full)),
        "two_thirds": ("In two pieces.", pieces(mpf(2) / 3, full, full)),
        "half_pi": ("In three pieces.", pieces(mp.pi / 2, full, full, full)),
        "half_pi_short": (
            "All pieces but the last have exact products with a count of SHORT_TURN_BITS bits.",
            pieces(mp.pi / 2, *short, full),
        ),
    }


def two_over_pi(form: Format) -> list[str]:
    """A zero word, then as many words of the fraction as the largest exponent reads."""
    count = (form.bias + form.bits - form.precision) // form.bits + 4
    with mp.workprec(count * form.bits + WORKING_BITS):
        fraction = int(mp.ldexp(2 / mp.pi, (count - 1) * form.bits))
    digits = form.bits // 4
    text = f"{fraction:0{count * digits}X}"
    return [f"0x{text[start : start + digits]}" for start in range(0, len(text), digits)]


def table(name: str, comment: str, by_format: dict[str, list[str]]) -> list[str]:
    lines = ["", f"# {comment}", f"{name.upper()} = {{"]
    for format_name, items in by_format.items():
        lines += [
            f"    {format_name.upper()}: (",
            *(f"        {item}," for item in items),
            "    ),",
        ]
    return [*lines, "}"]


def setting(name: str, value: Callable[[Format], object]) -> str:
    entries = ", ".join(f"{form.name.upper()}: {value(form)}" for form in FORMATS)
    return f"{name} = {{{entries}}}"


def literals(values: list[mpf]) -> list[str]:
    return [repr(float(value)) for value in values]


def module_text() -> str:
    lines = [
        '"""Generated by scripts/fit_maths.py: do not edit.',
        "",
        "Coefficients are lowest first. Errors are those of the fits, in units of 2 ** -precision.",
        '"""',
        "",
        "from cubelet.ir.types import F32, F64",
        "",
        f"TANH_SPLIT = {TANH_SPLIT}",
    ]
    for field in ("short_turn_bits", "erf_end", "erfc_end", "erfc_centre"):
        lines.append(setting(field.upper(), lambda form, field=field: getattr(form, field)))
    lines.append(setting("QUARTER_PI_WORD", lambda form: f"0x{int(mp.pi / 4 * 2**form.bits):X}"))
    words = {form.name: two_over_pi(form) for form in FORMATS}
    lines += table("two_over_pi_words", "A zero word, then the bits of 2 / pi.", words)
    for name, (comment, _) in constants(FORMATS[0]).items():
        values = {form.name: literals(constants(form)[name][1]) for form in FORMATS}
        lines += table(name, comment, values)
    for name, problem in problems(FORMATS[0]).items():
        fits = {
            form.name: fit(problems(form)[name], form.terms[name], form.precision)
            for form in FORMATS
            if name in form.terms
        }
        worst = " and ".join(f"{float(error):.2g}" for _, error in fits.values())
        values = {key: literals(coefficients) for key, (coefficients, _) in fits.items()}
        lines += table(name, f"{problem.formula}. Errors: {worst}.", values)
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    mp.prec = WORKING_BITS
    OUTPUT.write_text(module_text())
