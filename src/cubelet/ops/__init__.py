"""The everyday kernels, with NumPy's names and conventions, on every device.

A result is the same kind of array as the first array argument.
"""

from cubelet.ops.elementwise import elementwise
from cubelet.ops.operators import ascontiguousarray, astype

__all__ = ["ascontiguousarray", "astype", "elementwise"]
