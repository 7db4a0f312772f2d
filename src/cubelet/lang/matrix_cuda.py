"""Matrices in the registers of `mma.sync`, in the layout that the PTX manual gives.

A matrix is made of blocks of 8 lines. Four consecutive lanes share a line, and each holds one run
of consecutive elements of it: a u32's worth of A or B, or two of the accumulator. The lines of B
are its columns.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from cubelet.codegen.llvm import ptx_ops
from cubelet.codegen.llvm.ptx_ops import Assembly
from cubelet.frontend.casts import storable
from cubelet.frontend.context import current
from cubelet.frontend.values import Value
from cubelet.ir import ops
from cubelet.ir.async_ops import READ_ADDRESS
from cubelet.ir.builder import Values
from cubelet.ir.core import Op
from cubelet.ir.fold import constant_of
from cubelet.ir.matrix_ops import MatrixType
from cubelet.ir.signature import ALIGNMENT
from cubelet.ir.target import MatrixShape
from cubelet.ir.types import I32, INDEX, U32, DType
from cubelet.lang.matrix_layout import Parts, Tile, are_multiples
from cubelet.lang.matrix_units import UnitLayout

_LINES, _LANES_PER_LINE = 8, 4


def _run_length(kind: MatrixType) -> int:
    return 2 if kind.use == "accumulator" else 32 // kind.dtype.bits


def _as_lines(kind: MatrixType, pair: tuple[Any, Any]) -> tuple[Any, Any]:
    """Turns (row, column) into (line, place in the line), and back."""
    return (pair[1], pair[0]) if kind.use == "b" else pair


def _blocks(kind: MatrixType) -> list[tuple[int, int]]:
    """The first line and place of each block, in the order of the registers."""
    lines, length = _as_lines(kind, (kind.rows, kind.columns))
    places = range(0, length, _LANES_PER_LINE * _run_length(kind))
    return [(line, place) for place in places for line in range(0, lines, _LINES)]


def _is_aligned(tile: Tile, strides: tuple[Op, Op], elements: int) -> Op:
    """Whether runs of `elements` along the second stride can each be one access."""
    b, memory = current().builder, tile.memory
    size = elements * memory.dtype.itemsize
    if memory.space == "shared":
        memory.align = max(memory.align, ALIGNMENT)
    if constant_of(strides[1]) != 1 or size > min(memory.align, ALIGNMENT):
        return b.false
    return are_multiples((tile.offset, strides[0]), elements)


def _either(condition: Op, then: Callable[[], Values], otherwise: Callable[[], Parts]) -> Parts:
    chosen = current().builder.if_(condition, then, lambda: [part.op for part in otherwise()])
    return tuple(map(Value, chosen))


def _registers(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + k}" for k in range(count)) + "}"


def _ptx_name(dtype: DType) -> str:
    # PTX has only signed sums, which wrap to the same bits.
    return f"s{dtype.bits}" if dtype.kind == "i" or dtype is U32 else dtype.name


class MmaLayout(UnitLayout):
    def coordinates(self, kind: MatrixType) -> Sequence[tuple[Any, Any]]:
        b, lane, run = current().builder, self.lane().op, _run_length(kind)
        own_line = b.with_const(ops.QUOT, lane, _LANES_PER_LINE)
        own_place = b.with_const(ops.MUL, b.with_const(ops.REM, lane, _LANES_PER_LINE), run)

        def plus(own: Op, start: int) -> Value:
            return Value(b.with_const(ops.ADD, own, start), INDEX)

        return [
            _as_lines(kind, (plus(own_line, line), plus(own_place, place + k)))
            for line, place in _blocks(kind)
            for k in range(run)
        ]

    def is_owner(self, kind: MatrixType) -> Op:
        return current().builder.true

    def pack(self, kind: MatrixType, scalars: Sequence[Value]) -> Parts:
        if kind.use == "accumulator":
            return tuple(scalars)
        b, run = current().builder, _run_length(kind)
        runs = (scalars[k : k + run] for k in range(0, len(scalars), run))
        return tuple(Value(b.emit(ptx_ops.PACK, *(x.op for x in r), attr=kind.dtype)) for r in runs)

    def unpack(self, kind: MatrixType, parts: Parts) -> Sequence[Value]:
        if kind.use == "accumulator":
            return parts
        b, dtype = current().builder, kind.dtype

        def element(word: Op, shift: int) -> Op:
            if dtype.is_float:
                return b.emit(ops.UNPACK_HALF, b.with_const(ops.SHR, word, shift), attr=dtype)
            top = b.with_const(ops.SHL, word, 32 - dtype.bits - shift)
            top = b.convert(top, I32) if dtype.kind == "i" else top
            return b.convert(b.with_const(ops.SHR, top, 32 - dtype.bits), I32)

        return [Value(element(p.op, shift)) for p in parts for shift in range(0, 32, dtype.bits)]

    def load(self, kind: MatrixType, tile: Tile) -> Parts:
        b, memory, run = current().builder, tile.memory, _run_length(kind)
        strides = _as_lines(kind, tile.strides)

        def by_elements() -> Parts:
            return UnitLayout.load(self, kind, tile)

        def by_runs() -> Values:
            types, loaded = [kind.dtype.register] * run, list[Op]()
            for at in self._offsets(kind, tile)[::run]:
                loaded += b.emit_results(ops.LOAD_WIDE, types, at, tile.guard, attr=memory)
            return [part.op for part in self.pack(kind, [Value(op) for op in loaded])]

        if memory.dtype is not kind.dtype:
            return by_elements()
        if memory.space != "shared" or kind.use == "accumulator":
            return _either(_is_aligned(tile, strides, run), by_runs, by_elements)
        transposed = constant_of(strides[1]) != 1 and kind.dtype.bits == 16
        if transposed:
            strides = (strides[1], strides[0])
        aligned = _is_aligned(tile, strides, _LANES_PER_LINE * run)
        return _either(aligned, lambda: self._ldmatrix(kind, tile, transposed), by_elements)

    def _ldmatrix(self, kind: MatrixType, tile: Tile, transposed: bool) -> Values:
        """Each eight lanes name the eight 16-byte pieces of one block."""
        b, lane, blocks = current().builder, self.lane().op, _blocks(kind)
        line_stride, place_stride = _as_lines(kind, tile.strides)
        block = b.with_const(ops.REM, b.with_const(ops.QUOT, lane, _LINES), len(blocks))
        blocks_down = _as_lines(kind, (kind.rows, kind.columns))[0] // _LINES
        line = b.with_const(ops.MUL, b.with_const(ops.REM, block, blocks_down), _LINES)
        place = b.with_const(ops.QUOT, block, blocks_down)
        place = b.with_const(ops.MUL, place, _LANES_PER_LINE * _run_length(kind))
        piece = b.with_const(ops.REM, lane, _LINES)
        within = b.emit(ops.MUL, piece, place_stride if transposed else line_stride)
        for coordinate, stride in ((line, line_stride), (place, place_stride)):
            within = b.emit(ops.ADD, within, b.emit(ops.MUL, coordinate, stride))
        offset = b.emit(ops.ADD, within, tile.offset)
        address = b.emit(READ_ADDRESS, offset, tile.guard, attr=tile.memory)
        count = len(blocks)
        template = (
            f"ldmatrix.sync.aligned.m8n8.x{count}{'.trans' * transposed}.shared.b16 "
            f"{_registers(0, count)}, [${count}];"
        )
        return b.emit_results(ptx_ops.COLLECTIVE, [U32] * count, address, attr=Assembly(template))

    def store(self, kind: MatrixType, parts: Parts, tile: Tile) -> None:
        b, memory, run = current().builder, tile.memory, _run_length(kind)

        def by_runs() -> None:
            values = [storable(scalar, memory.dtype) for scalar in self._scalars(kind, parts)]
            for k, at in list(enumerate(self._offsets(kind, tile)))[::run]:
                b.emit(ops.STORE_WIDE, at, tile.guard, *values[k : k + run], attr=memory)

        aligned = _is_aligned(tile, _as_lines(kind, tile.strides), run)
        b.if_(aligned, by_runs, lambda: UnitLayout.store(self, kind, parts, tile))

    def multiply(self, shape: MatrixShape, a: Parts, b: Parts, c: Parts) -> Parts:
        inputs, sums = _ptx_name(shape.inputs), _ptx_name(shape.accumulator)
        groups, first = [], 0
        for parts in (c, a, b, c):
            groups.append(_registers(first, len(parts)))
            first += len(parts)
        template = (
            f"mma.sync.aligned.m{shape.m}n{shape.n}k{shape.k}.row.col."
            f"{sums}.{inputs}.{inputs}.{sums} {', '.join(groups)};"
        )
        results = current().builder.emit_results(
            ptx_ops.COLLECTIVE,
            [shape.accumulator] * len(c),
            *(part.op for part in (*a, *b, *c)),
            attr=Assembly(template),
        )
        return tuple(map(Value, results))


LAYOUT = MmaLayout()
