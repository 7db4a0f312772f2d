"""The everyday kernels, with NumPy's names and conventions, on every device.

A result is the same kind of array as the first array argument.
"""

from cubelet.ops import random
from cubelet.ops.attention import attention
from cubelet.ops.compaction import filter, nonzero
from cubelet.ops.convolution import conv2d
from cubelet.ops.cube_reduce import cube_reduce
from cubelet.ops.cube_scans import cube_scan
from cubelet.ops.elementwise import elementwise
from cubelet.ops.gathering import take
from cubelet.ops.histogram import bincount
from cubelet.ops.matmul import matmul
from cubelet.ops.normalisation import layer_norm, rms_norm, softmax
from cubelet.ops.operators import ascontiguousarray, astype
from cubelet.ops.reductions import all, any, argmax, argmin, max, mean, min, prod, reduce, sum, var
from cubelet.ops.scans import cumsum, scan
from cubelet.ops.selection import topk
from cubelet.ops.sorting import argsort, sort

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "argsort",
    "ascontiguousarray",
    "astype",
    "attention",
    "bincount",
    "conv2d",
    "cube_reduce",
    "cube_scan",
    "cumsum",
    "elementwise",
    "filter",
    "layer_norm",
    "matmul",
    "max",
    "mean",
    "min",
    "nonzero",
    "prod",
    "random",
    "reduce",
    "rms_norm",
    "scan",
    "softmax",
    "sort",
    "sum",
    "take",
    "topk",
    "var",
]
