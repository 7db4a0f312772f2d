"""The facts about a launch that a kernel is specialised on."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeAlias

from cubelet.ir.types import DType

ALIGNMENT = 16


@dataclass(frozen=True)
class TensorArgument:
    name: str
    dtype: DType
    ndim: int
    unit_axis: int | None
    """An axis whose stride is one, if any."""
    contiguous: bool
    """The elements are dense, in C order."""
    aligned: bool
    """The address, and the stride of every axis but `unit_axis`, are multiples of `ALIGNMENT`
    bytes. Always false on devices that gain nothing from it."""
    alias_group: int
    """Tensors that may overlap (or on WebGPU share a buffer) have the same number: the position
    of the first of them among the arguments."""


@dataclass(frozen=True)
class ScalarArgument:
    name: str
    dtype: DType | None
    """`INDEX` for a Python int, and `None` for a Python float, which is weak."""


Argument: TypeAlias = TensorArgument | ScalarArgument


@dataclass(frozen=True)
class Signature:
    arguments: tuple[Argument, ...]
    """The run-time arguments, with tuples and structs flattened."""
    index_type: DType
    """I32 if the number of units, every int argument, and each tensor's size and offsets fit."""
    over_ndim: int = 0
    """The rank of an `over` launch; zero for a launch of cubes."""
    cube_dim: tuple[int, int, int] = (1, 1, 1)
    """In an `over` launch, set by the pass that maps positions to units."""
    grid_ndim: int = 3
    """The cube counts past this many axes are one."""
    oversized_grid: bool = False
    """A cube count is past the hardware's limit."""
    counts_argument: int | None = None
    """The contiguous u32 tensor that holds the cube counts, if they come from one."""
    cluster_dim: tuple[int, int, int] = (1, 1, 1)
    checked: bool = True
    fast_math: bool = False
    orders_tensors: bool = True
    """Barriers order accesses to tensors, and not only those to shared memory."""
    resident_cubes: int = 1
    """How many cubes a multiprocessor should have registers for."""

    @property
    def units_per_cube(self) -> int:
        return math.prod(self.cube_dim)
