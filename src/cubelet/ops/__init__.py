"""The everyday kernels, with NumPy's names and conventions, on every device.

A result is the same kind of array as the first array argument.
"""

from cubelet.ops import random
from cubelet.ops.cube_reduce import cube_reduce
from cubelet.ops.cube_scans import cube_scan
from cubelet.ops.elementwise import elementwise
from cubelet.ops.operators import ascontiguousarray, astype
from cubelet.ops.products.attention import attention
from cubelet.ops.products.convolution import conv2d
from cubelet.ops.products.matmul import matmul
from cubelet.ops.reducing.normalisation import layer_norm, rms_norm, softmax
from cubelet.ops.reducing.reductions import (
    all,
    any,
    argmax,
    argmin,
    max,
    mean,
    min,
    prod,
    reduce,
    sum,
    var,
)
from cubelet.ops.scanning.compaction import filter, nonzero
from cubelet.ops.scanning.gathering import take
from cubelet.ops.scanning.histogram import bincount
from cubelet.ops.scanning.scans import cumsum, scan
from cubelet.ops.scanning.selection import topk
from cubelet.ops.scanning.sorting import argsort, sort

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
