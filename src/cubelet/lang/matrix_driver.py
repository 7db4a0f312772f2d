"""Matrices that a Vulkan driver lays out: each is one opaque value.

The driver's own loads and stores take only dense, aligned lines of the matrix's dtype. Any other
tile passes through shared memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cubelet.frontend.context import current
from cubelet.frontend.function import func
from cubelet.frontend.values import Value
from cubelet.ir import matrix_ops, ops
from cubelet.ir.builder import Values
from cubelet.ir.core import Op, OpCode
from cubelet.ir.fold import constant_of
from cubelet.ir.matrix_ops import MatrixType, hardware_types, matrix_type
from cubelet.ir.signature import ALIGNMENT
from cubelet.ir.target import MatrixShape
from cubelet.ir.types import BOOL, I32, I64
from cubelet.lang.matrix_layout import Layout, Parts, Tile, are_multiples, scratch_tile, sync_plane
from cubelet.lang.matrix_units import PORTABLE


def _direct_access(kind: MatrixType, tile: Tile) -> tuple[Op, Op, Op]:
    """Whether the driver can reach the tile as it is, the stride, and whether it is by columns."""
    b, memory = current().builder, tile.memory
    by_columns = constant_of(tile.strides[1]) != 1
    stride, step = tile.strides[::-1] if by_columns else tile.strides
    alignment = min(ALIGNMENT, (kind.rows if by_columns else kind.columns) * kind.dtype.itemsize)
    if memory.space == "shared":
        memory.align = max(memory.align, alignment)
    is_dense = constant_of(step) == 1 and memory.dtype is kind.dtype
    is_reachable = memory.space in ("global", "shared") and memory.align >= alignment
    if not (is_dense and is_reachable):
        return b.false, stride, b.false
    direct = b.emit(ops.LT, b.const(0, stride.type), stride)
    if stride.type is I64:
        direct = b.emit(ops.AND, direct, b.with_const(ops.LE, stride, I32.max))
    aligned = are_multiples((tile.offset, stride), alignment // kind.dtype.itemsize)
    return b.emit(ops.AND, direct, aligned), stride, b.const(by_columns, BOOL)


def _copy(kind: MatrixType, source: Tile, destination: Tile) -> None:
    spread = matrix_type("accumulator", kind.rows, kind.columns, kind.dtype)
    PORTABLE.store(spread, PORTABLE.load(spread, source), destination)
    sync_plane()


def _emit(code: OpCode, *values: Value) -> Value:
    return Value(current().builder.emit(code, *(value.op for value in values)))


def _replace(matrix: Value, index: Value, function: Callable[..., Any], inputs: Parts) -> Value:
    assert isinstance(matrix.op.type, MatrixType)
    dtype = matrix.op.type.dtype
    elements = [Value(_emit(matrix_ops.MATRIX_EXTRACT, x, index).op, dtype) for x in inputs]
    return _emit(matrix_ops.MATRIX_INSERT, matrix, index, function(*elements))


@func
def _map(function: Callable[..., Any], inputs: Parts) -> Value:
    result = inputs[0]
    for index in range(_emit(matrix_ops.MATRIX_LENGTH, result)):
        result = _replace(result, I32(index), function, inputs)
    return result


class DriverLayout(Layout):
    def fill(self, kind: MatrixType, value: Value) -> Parts:
        return (Value(current().builder.emit(matrix_ops.MATRIX_FILL, value.op, type=kind)),)

    def load(self, kind: MatrixType, tile: Tile) -> Parts:
        b = current().builder
        direct, *form = _direct_access(kind, tile)

        def directly() -> Values:
            address = (tile.offset, tile.guard, *form)
            return [b.emit(matrix_ops.MATRIX_LOAD, *address, attr=tile.memory, type=kind)]

        def staged() -> Values:
            scratch = scratch_tile(kind)
            _copy(kind, tile, scratch)
            (matrix,) = self.load(kind, scratch)
            sync_plane()
            return [matrix.op]

        return (Value(b.if_(direct, directly, staged)[0]),)

    def store(self, kind: MatrixType, parts: Parts, tile: Tile) -> None:
        b, stored = current().builder, kind.with_dtype(tile.memory.dtype)
        if stored is not kind and (converted := self.convert(kind, parts, stored)):
            kind, parts = stored, converted
        direct, *form = _direct_access(kind, tile)

        def directly() -> None:
            address = (tile.offset, tile.guard, *form)
            b.emit(matrix_ops.MATRIX_STORE, *address, parts[0].op, attr=tile.memory)

        def staged() -> None:
            scratch = scratch_tile(kind)
            self.store(kind, parts, scratch)
            sync_plane()
            _copy(kind, scratch, tile)

        b.if_(direct, directly, staged)

    def multiply(self, shape: MatrixShape, a: Parts, b: Parts, c: Parts) -> Parts:
        return (_emit(matrix_ops.MATRIX_MMA, *a, *b, *c),)

    def map(self, kind: MatrixType, function: Callable[..., Any], inputs: Sequence[Parts]) -> Parts:
        return (current().call(_map, (function, tuple(parts[0] for parts in inputs)), {}),)

    def convert(self, kind: MatrixType, parts: Parts, to: MatrixType) -> Parts | None:
        context = current()
        # Lavapipe 26.2 cancels a widening against the narrowing before it, so that uses memory.
        narrows = kind.dtype.is_float and to.dtype.is_float and to.dtype.bits < kind.dtype.bits
        if not (narrows and to.use == kind.use and to in hardware_types(context.kernel)):
            return None
        return (Value(context.builder.emit(matrix_ops.MATRIX_CONVERT, parts[0].op, type=to)),)


LAYOUT = DriverLayout()
