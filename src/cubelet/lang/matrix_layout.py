"""What each way of spreading a matrix over a plane provides, and the tiles that they access."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from cubelet.frontend.context import current
from cubelet.frontend.offsets import known_multiple
from cubelet.frontend.values import Value
from cubelet.ir import ops
from cubelet.ir.core import Memory, Op
from cubelet.ir.matrix_ops import MatrixType
from cubelet.ir.signature import ALIGNMENT
from cubelet.ir.target import MatrixShape

Parts: TypeAlias = tuple[Value, ...]
"""One unit's share of a matrix."""


class Tile(NamedTuple):
    """Where a matrix lies in memory. Under a true `guard`, all of it is in bounds."""

    memory: Memory
    offset: Op
    guard: Op
    strides: tuple[Op, Op]
    """From one row to the next, and from one column to the next, in elements."""


class Layout(ABC):
    @abstractmethod
    def fill(self, kind: MatrixType, value: Value) -> Parts:
        """`value` has been cast to the matrix's dtype."""

    @abstractmethod
    def load(self, kind: MatrixType, tile: Tile) -> Parts:
        """Casts each element to the matrix's dtype."""

    @abstractmethod
    def store(self, kind: MatrixType, parts: Parts, tile: Tile) -> None:
        """Narrows each element as an assignment does."""

    @abstractmethod
    def multiply(self, shape: MatrixShape, a: Parts, b: Parts, c: Parts) -> Parts:
        """`a @ b + c`."""

    @abstractmethod
    def map(self, kind: MatrixType, function: Callable[..., Any], inputs: Sequence[Parts]) -> Parts:
        """`function` gives a value of the matrix's dtype."""

    @abstractmethod
    def convert(self, kind: MatrixType, parts: Parts, to: MatrixType) -> Parts | None:
        """The matrix as another type of this layout, unless elements must move between units."""


def unit_pos() -> Op:
    context = current()
    return context.builder.leaf(ops.UNIT_POS, context.index_type)


def scratch_tile(kind: MatrixType) -> Tile:
    """Shared memory of the plane's own. Put `sync_plane` after writing it and after reading it."""
    context = current()
    b, kernel, size = context.builder, context.kernel, kind.rows * kind.columns
    key = ("matrix scratch", kind.dtype, size)
    if key not in context.constants:
        planes = kernel.signature.units_per_cube // kernel.plane_dim
        context.constants[key] = Memory(
            "shared", kind.dtype, "matrix scratch", planes * size, ALIGNMENT, location=b.location
        )
    offset = b.with_const(ops.MUL, b.with_const(ops.QUOT, unit_pos(), kernel.plane_dim), size)
    strides = b.const(kind.columns, offset.type), b.const(1, offset.type)
    return Tile(context.constants[key], offset, b.true, strides)


def sync_plane() -> None:
    current().builder.emit(ops.SYNC_PLANE)


def are_multiples(values: Sequence[Op], multiple: int) -> Op:
    """Whether a power of two divides them all: a constant, where their form shows that it does."""
    context = current()
    b, divides = context.builder, context.builder.true
    for value in values:
        if known_multiple(value, context.kernel.signature) < multiple:
            remainder = b.with_const(ops.AND, value, multiple - 1)
            divides = b.emit(ops.AND, divides, b.with_const(ops.EQ, remainder, 0))
    return divides
