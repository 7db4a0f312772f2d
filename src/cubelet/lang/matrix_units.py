"""Matrices as ordinary scalars in each unit, which runs on every device.

The units of a plane form a grid. Each holds the accumulator's elements at its own rows and columns
of that grid, with the whole rows of A and whole columns of B that they need, so a product needs no
exchange between units.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from cubelet.frontend.casts import cast, index_op, storable
from cubelet.frontend.context import current
from cubelet.frontend.values import Value
from cubelet.ir import ops
from cubelet.ir.core import Op
from cubelet.ir.matrix_ops import MatrixType, operand_types
from cubelet.ir.target import MatrixShape
from cubelet.ir.types import INDEX
from cubelet.lang.matrix_layout import Layout, Parts, Tile, unit_pos


def _grid() -> tuple[int, int]:
    """The plane as rows and columns of units, as nearly square as it can be."""
    units = current().kernel.plane_dim
    rows = 1 << (units.bit_length() - 1) // 2
    return rows, units // rows


def _spread(kind: MatrixType) -> tuple[int, int]:
    """How many units share out the matrix's rows, and its columns. The others hold copies."""
    rows, columns = _grid()
    return (
        1 if kind.use == "b" else math.gcd(rows, kind.rows),
        1 if kind.use == "a" else math.gcd(columns, kind.columns),
    )


def _rounded(value: Any, kind: MatrixType) -> Value:
    """A scalar as the matrix holds it: cast to its dtype, in the register type of that."""
    return Value(cast(value, kind.dtype).op)


class UnitLayout(Layout):
    """A layout that the hardware fixes overrides `coordinates`, `is_owner` and `multiply`."""

    def lane(self) -> Value:
        context = current()
        lane = context.builder.with_const(ops.REM, unit_pos(), context.kernel.plane_dim)
        return Value(lane, INDEX)

    def _place(self) -> tuple[Op, Op]:
        b, lane, columns = current().builder, self.lane().op, _grid()[1]
        return b.with_const(ops.QUOT, lane, columns), b.with_const(ops.REM, lane, columns)

    def coordinates(self, kind: MatrixType) -> Sequence[tuple[Any, Any]]:
        """The row and column of each element that this unit holds."""
        b = current().builder
        rows, columns = (
            [
                Value(b.with_const(ops.ADD, b.with_const(ops.REM, place, step), start), INDEX)
                for start in range(0, length, step)
            ]
            for place, step, length in zip(
                self._place(), _spread(kind), (kind.rows, kind.columns), strict=True
            )
        )
        return [(row, column) for row in rows for column in columns]

    def is_owner(self, kind: MatrixType) -> Op:
        """Of the units that hold the same elements, whether this is the one that stores them."""
        b = current().builder
        owner = b.true
        for place, step, length in zip(self._place(), _spread(kind), _grid(), strict=True):
            if step < length:
                owner = b.emit(ops.AND, owner, b.with_const(ops.LT, place, step))
        return owner

    def pack(self, kind: MatrixType, scalars: Sequence[Value]) -> Parts:
        return tuple(scalars)

    def unpack(self, kind: MatrixType, parts: Parts) -> Sequence[Value]:
        return parts

    def _scalars(self, kind: MatrixType, parts: Parts) -> list[Value]:
        return [Value(scalar.op, kind.dtype) for scalar in self.unpack(kind, parts)]

    def _offsets(self, kind: MatrixType, tile: Tile) -> list[Op]:
        b, offsets = current().builder, []
        for coordinates in self.coordinates(kind):
            offset = tile.offset
            for coordinate, stride in zip(coordinates, tile.strides, strict=True):
                offset = b.emit(ops.ADD, offset, b.emit(ops.MUL, index_op(coordinate), stride))
            offsets.append(offset)
        return offsets

    def fill(self, kind: MatrixType, value: Value) -> Parts:
        return self.pack(kind, [Value(value.op)] * len(self.coordinates(kind)))

    def load(self, kind: MatrixType, tile: Tile) -> Parts:
        b, memory = current().builder, tile.memory
        loaded = [b.emit(ops.LOAD, at, tile.guard, attr=memory) for at in self._offsets(kind, tile)]
        return self.pack(kind, [_rounded(Value(op, memory.dtype), kind) for op in loaded])

    def store(self, kind: MatrixType, parts: Parts, tile: Tile) -> None:
        b, memory = current().builder, tile.memory
        guard = b.emit(ops.AND, tile.guard, self.is_owner(kind))
        for at, scalar in zip(self._offsets(kind, tile), self._scalars(kind, parts), strict=True):
            b.emit(ops.STORE, at, guard, storable(scalar, memory.dtype), attr=memory)

    def multiply(self, shape: MatrixShape, a: Parts, b: Parts, c: Parts) -> Parts:
        builder, kind = current().builder, operand_types(shape)[2]
        left, right = ([builder.convert(x.op, kind.dtype.register) for x in m] for m in (a, b))
        columns, sums = len(right) // shape.k, []
        for position, part in enumerate(c):
            row, column = divmod(position, columns)
            total = part.op
            for k in range(shape.k):
                term = builder.emit(ops.MUL, left[row * shape.k + k], right[k * columns + column])
                total = builder.emit(ops.ADD, total, term)
            sums.append(_rounded(Value(total), kind))
        return tuple(sums)

    def map(self, kind: MatrixType, function: Callable[..., Any], inputs: Sequence[Parts]) -> Parts:
        elements = zip(*(self._scalars(kind, parts) for parts in inputs), strict=True)
        return self.pack(kind, [Value(function(*scalars).op) for scalars in elements])

    def convert(self, kind: MatrixType, parts: Parts, to: MatrixType) -> Parts | None:
        old, new = (
            [index_op(number) for pair in self.coordinates(one) for number in pair]
            for one in (kind, to)
        )
        if old != new:
            return None
        return self.pack(to, [_rounded(scalar, to) for scalar in self._scalars(kind, parts)])


PORTABLE = UnitLayout()
