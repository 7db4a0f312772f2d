"""Cooperative matrices whose layout only the driver knows. All units of a plane run each op."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeAlias

from cubelet.ir.core import Effect, Kernel, Op
from cubelet.ir.ops import define, like_first, no_value
from cubelet.ir.target import MatrixShape
from cubelet.ir.types import I32, VOID, DType, Type

Use: TypeAlias = Literal["a", "b", "accumulator"]


@dataclass(frozen=True, eq=False)
class MatrixType(Type):
    """A matrix spread over the units of a plane. Make them with `matrix_type`."""

    name: str
    use: Use
    rows: int
    columns: int
    dtype: DType
    element: DType = VOID
    lanes: int = 1

    def __repr__(self) -> str:
        return self.name

    def with_dtype(self, dtype: DType) -> MatrixType:
        return matrix_type(self.use, self.rows, self.columns, dtype)


@cache
def matrix_type(use: Use, rows: int, columns: int, dtype: DType, /) -> MatrixType:
    return MatrixType(f"{use}<{rows}x{columns} {dtype}>", use, rows, columns, dtype)


def operand_types(shape: MatrixShape) -> tuple[MatrixType, MatrixType, MatrixType]:
    """The types of A, B and the accumulator."""
    return (
        matrix_type("a", shape.m, shape.k, shape.inputs),
        matrix_type("b", shape.k, shape.n, shape.inputs),
        matrix_type("accumulator", shape.m, shape.n, shape.accumulator),
    )


def hardware_shapes(kernel: Kernel) -> tuple[MatrixShape, ...]:
    """The products that `kernel` can give to the hardware, which needs whole subgroups."""
    target = kernel.target
    return target.matrix_shapes if kernel.plane_dim == target.limits.plane_dim else ()


def hardware_types(kernel: Kernel) -> set[MatrixType]:
    return {kind for shape in hardware_shapes(kernel) for kind in operand_types(shape)}


def _element(args: Sequence[Op], attr: Any) -> Type:
    assert isinstance(args[0].type, MatrixType)
    return args[0].type.dtype.register


# A scalar going in or out has the type `dtype.register`, and is narrowed as by a store.
MATRIX_FILL = define("matrix_fill", Effect.PLANE, arity=1)
# (offset, guard, stride, column_major), and for a store the matrix. attr: a global or shared
# Memory of the matrix's dtype. The last is a constant, and the plane agrees on the others. The
# stride is positive, and it and the address are multiples of 16 bytes, or of a shorter line.
MATRIX_LOAD = define("matrix_load", Effect.READ, arity=4)
MATRIX_STORE = define("matrix_store", Effect.WRITE, no_value, arity=5)
MATRIX_CONVERT = define("matrix_convert", Effect.PLANE, arity=1)  # to a narrower float
MATRIX_MMA = define("matrix_mma", Effect.PLANE, lambda args, attr: args[2].type, arity=3)

# The elements that the calling unit holds, in no known order: how many, (matrix, index), and
# (matrix, index, scalar), which gives the changed matrix.
MATRIX_LENGTH = define("matrix_length", Effect.PLANE, lambda args, attr: I32, arity=1)
MATRIX_EXTRACT = define("matrix_extract", Effect.PLANE, _element, arity=2)
MATRIX_INSERT = define("matrix_insert", Effect.PLANE, like_first, arity=3)

# Stands before each use of a matrix in any layout, until `check_matrices` proves or checks that
# the whole plane reaches it, with the same operands. attr: the name of the function.
PLANE_AGREES = define("plane_agrees", Effect.REPORT, no_value)
