"""What a device can do, as far as the compiler needs to know."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from cubelet.ir.types import DType

Language: TypeAlias = Literal["wgsl", "spirv", "ptx", "llvm", "check"]


class MatrixShape(NamedTuple):
    """A cooperative product: `m` x `k` times `k` x `n` of `inputs`, added to `accumulator`."""

    m: int
    n: int
    k: int
    inputs: DType
    accumulator: DType


@dataclass(frozen=True)
class Limits:
    """A device's limits, as its driver reports them."""

    plane_dim: int
    """The widest plane: a power of two."""
    max_cube_dim: int
    max_cube_count: tuple[int, int, int]
    """Of one hardware dispatch. Larger launches still run."""
    max_shared_bytes: int
    max_buffer_bytes: int
    multiprocessors: int
    """How many cores run cubes side by side; zero where the driver does not say."""
    forward_progress: bool = False
    """Whether a cube may wait on one that has already started."""
    max_cluster_dim: int = 1


@dataclass(frozen=True)
class Target:
    """Everything about a device that changes the code compiled for it."""

    language: Language
    limits: Limits
    dtypes: frozenset[DType]
    """The element types that tensors and values may have."""
    architecture: str = ""
    """The processor, as the code generator names it: `sm_90`, `znver3`."""
    features: frozenset[str] = frozenset()
    """Optional abilities. Each code generator documents the names that it reads. Shared by all:
    `fused_fma` (the `fma` op rounds once) and `ieee` (NaN, infinity, subnormals and the written
    order of operations are kept, and `div` and `sqrt` round correctly). With
    `started_cubes_run`, cubes may wait on each other's atomics, though there is no fence."""
    matrix_shapes: tuple[MatrixShape, ...] = ()
    """The cooperative products that the hardware has."""
