"""The maths library: one implementation for f32 and f64, on every target.

Importing it also registers the expansions of the core float ops.
"""

from cubelet.lang.maths import basic as basic
from cubelet.lang.maths.error_function import erf, erfc
from cubelet.lang.maths.exponentials import exp, exp2, expm1
from cubelet.lang.maths.hyperbolic import acosh, asinh, atanh, cosh, sinh, tanh
from cubelet.lang.maths.inverse_trigonometry import acos, asin, atan, atan2
from cubelet.lang.maths.logarithms import log, log1p, log2, log10
from cubelet.lang.maths.power import pow
from cubelet.lang.maths.remainders import fmod
from cubelet.lang.maths.roots import hypot, recip, rsqrt
from cubelet.lang.maths.trigonometry import cos, degrees, radians, sin, tan

__all__ = [
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "degrees", "erf",
    "erfc", "exp", "exp2", "expm1", "fmod", "hypot", "log", "log1p", "log2", "log10", "pow",
    "radians", "recip", "rsqrt", "sin", "sinh", "tan", "tanh",
]  # fmt: skip
