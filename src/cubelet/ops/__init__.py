"""The everyday kernels, with NumPy's names and conventions, on every device.

A result is the same kind of array as the first array argument.
"""

from cubelet.ops import random
from cubelet.ops.cube_reduce import cube_reduce
from cubelet.ops.elementwise import elementwise
from cubelet.ops.normalisation import layer_norm, rms_norm, softmax
from cubelet.ops.operators import ascontiguousarray, astype
from cubelet.ops.reductions import all, any, argmax, argmin, max, mean, min, prod, reduce, sum, var

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "ascontiguousarray",
    "astype",
    "cube_reduce",
    "elementwise",
    "layer_norm",
    "max",
    "mean",
    "min",
    "prod",
    "random",
    "reduce",
    "rms_norm",
    "softmax",
    "sum",
    "var",
]
