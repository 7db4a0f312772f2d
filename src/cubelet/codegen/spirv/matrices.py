"""Cooperative matrices, through SPV_KHR_cooperative_matrix."""

from __future__ import annotations

from typing import cast

from cubelet.codegen.spirv import spv
from cubelet.codegen.spirv.arithmetic import convert
from cubelet.codegen.spirv.places import cell_of, locate, size_of
from cubelet.codegen.spirv.writer import Handlers, Writer, registrar
from cubelet.ir import matrix_ops, ops
from cubelet.ir.core import Op
from cubelet.ir.matrix_ops import MatrixType
from cubelet.ir.types import U32, Type, vector

HANDLERS: Handlers = {}
_handles = registrar(HANDLERS)

_SIGNED = (
    spv.CooperativeMatrixOperandsMatrixASignedComponentsKHR,
    spv.CooperativeMatrixOperandsMatrixBSignedComponentsKHR,
    spv.CooperativeMatrixOperandsMatrixCSignedComponentsKHR
    | spv.CooperativeMatrixOperandsMatrixResultSignedComponentsKHR,
)


def _kind(matrix: Op) -> MatrixType:
    return cast(MatrixType, matrix.type)


def _narrowed(w: Writer, value: int, kind: MatrixType) -> int:
    return convert(w, value, kind.dtype.register, kind.dtype)


@_handles(matrix_ops.MATRIX_FILL)
def _fill(w: Writer, op: Op, value: int) -> int:
    return w.op(spv.OpCompositeConstruct, op.type, _narrowed(w, value, _kind(op)))


@_handles(matrix_ops.MATRIX_CONVERT)
def _convert(w: Writer, op: Op, matrix: int) -> int:
    return w.convert_float(matrix, op.type)


def _tile(w: Writer, op: Op, kind: MatrixType) -> tuple[int, ...]:
    """The pointer, layout, stride and memory operands of an access."""
    offset, _, stride, column_major = op.args[:4]
    layout, line = spv.CooperativeMatrixLayoutRowMajorKHR, kind.columns
    if column_major.attr:
        layout, line = spv.CooperativeMatrixLayoutColumnMajorKHR, kind.rows
    # A pointer to the widest cell that the tile is aligned to tells the driver that alignment.
    words = min(4, line * kind.dtype.itemsize // 4)
    cell: Type = vector(U32, words) if words else cell_of(op.attr)
    per_cell = size_of(cell) // kind.dtype.itemsize
    if stride.code is ops.CONST:
        cells = w.module.word(stride.attr // per_cell)
    else:
        elements = w.resize(w.value(stride), stride.type.element, U32)
        cells = w.with_word(spv.OpUDiv, elements, per_cell)
    place = locate(w, op.attr, offset, cell, many=True)
    return (place.pointer, w.module.word(layout), cells, *place.operands)


@_handles(matrix_ops.MATRIX_LOAD)
def _load(w: Writer, op: Op, *args: int) -> int:
    def load() -> int:
        return w.op(spv.OpCooperativeMatrixLoadKHR, op.type, *_tile(w, op, _kind(op)))

    return w.guarded(op.args[1], op.type, load)


@_handles(matrix_ops.MATRIX_STORE)
def _store(w: Writer, op: Op, *args: int) -> None:
    def store() -> None:
        pointer, *rest = _tile(w, op, _kind(op.args[4]))
        w.do(spv.OpCooperativeMatrixStoreKHR, pointer, args[4], *rest)

    w.guarded(op.args[1], None, store)


@_handles(matrix_ops.MATRIX_MMA)
def _multiply_add(w: Writer, op: Op, *args: int) -> int:
    signed = [_kind(matrix).dtype.kind == "i" for matrix in op.args]
    flags = sum(flag for flag, is_signed in zip(_SIGNED, signed, strict=True) if is_signed)
    return w.op(spv.OpCooperativeMatrixMulAddKHR, op.type, *args, flags)


@_handles(matrix_ops.MATRIX_LENGTH)
def _length(w: Writer, op: Op, matrix: int) -> int:
    return w.op(spv.OpCooperativeMatrixLengthKHR, U32, w.module.type(op.args[0].type))


def _element(w: Writer, kind: MatrixType, matrix: int, index: int) -> tuple[int, int]:
    """A variable that holds `matrix`, and a pointer to one of its elements."""
    variable = w.variable(w.module.type(kind))
    w.do(spv.OpStore, variable, matrix)
    return variable, w.chain(spv.StorageClassFunction, kind.dtype, variable, index)


@_handles(matrix_ops.MATRIX_EXTRACT)
def _extract(w: Writer, op: Op, matrix: int, index: int) -> int:
    kind = _kind(op.args[0])
    _, pointer = _element(w, kind, matrix, index)
    return convert(w, w.op(spv.OpLoad, kind.dtype, pointer), kind.dtype, kind.dtype.register)


@_handles(matrix_ops.MATRIX_INSERT)
def _insert(w: Writer, op: Op, matrix: int, index: int, value: int) -> int:
    variable, pointer = _element(w, _kind(op), matrix, index)
    w.do(spv.OpStore, pointer, _narrowed(w, value, _kind(op)))
    return w.op(spv.OpLoad, op.type, variable)
