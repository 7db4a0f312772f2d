"""The Triton twin of the kernel in launch.py."""

import triton
import triton.language as tl


@triton.jit
def add(x, y, z, length: tl.constexpr):
    i = tl.arange(0, length)
    tl.store(z + i, tl.load(x + i) + tl.load(y + i))
