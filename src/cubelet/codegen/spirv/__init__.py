"""Writes SPIR-V 1.6 for Vulkan 1.3, straight from the IR.

A module takes its parameters as push constants, and reaches tensors by their addresses. It reads
these `Target.features`:

| feature                           | the device has                                            |
|-----------------------------------|-----------------------------------------------------------|
| `storage_8`, `storage_16`         | values of that width in every kind of memory              |
| `fused_fma`                       | an `fma` that rounds once, so products and sums are fused |
| `fma_instruction`                 | `OpFmaKHR`                                                |
| `push_constants_256`              | 256 bytes of push constants rather than 128               |
| `reconvergence`                   | maximal reconvergence                                     |
| `unguarded_uniform_loads`         | a fault: it loads uniform addresses in untaken branches   |
| `lockstep`                        | lanes that never part, and a subgroup barrier to avoid    |
| `specials_N` (16, 32, 64)         | a mode that keeps NaN, infinity and the sign of zero      |
| `subnormals_N`, `round_to_even_N` | those modes, for floats of N bits                         |
"""

from __future__ import annotations

from cubelet.codegen.spirv import arithmetic, matrices, memory, planes
from cubelet.codegen.spirv.control import Emitter
from cubelet.codegen.spirv.writer import push_constant_bytes
from cubelet.ir.core import Effect, Kernel, Op
from cubelet.ir.target import Limits, Target
from cubelet.ir.types import STORAGE_TYPES

__all__ = ["default_target", "generate", "is_native", "push_constant_bytes"]

_HANDLERS = arithmetic.HANDLERS | memory.HANDLERS | planes.HANDLERS | matrices.HANDLERS


def generate(kernel: Kernel) -> bytes:
    return Emitter(kernel, _HANDLERS).run()


def is_native(op: Op, kernel: Kernel) -> bool:
    if op.code not in _HANDLERS:
        return False
    supports = planes.supports if op.code.effect is Effect.PLANE else arithmetic.supports
    return supports(op, kernel)


def default_target() -> Target:
    """What current desktop GPUs have in common."""
    limits = Limits(
        plane_dim=32,
        max_cube_dim=1024,
        max_cube_count=(65535, 65535, 65535),
        max_shared_bytes=32768,
        max_buffer_bytes=(1 << 31) - 16,
        multiprocessors=0,
    )
    features = {"storage_8", "storage_16", "round_to_even_16", "atomic_64"}
    features |= {f"specials_{bits}" for bits in (16, 32, 64)}
    return Target("spirv", limits, frozenset(STORAGE_TYPES), features=frozenset(features))
