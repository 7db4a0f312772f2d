"""Tiles: matrices in shared memory, laid out for the bulk copy engine and the tensor cores."""

from __future__ import annotations

import dataclasses
import operator
from dataclasses import dataclass
from typing import Any

from cubelet.errors import CompileError, IndexFault, ValueFault
from cubelet.frontend.casts import index_op, truth_op
from cubelet.frontend.context import current
from cubelet.frontend.structure import same
from cubelet.frontend.subscripts import index_value, resolve_index
from cubelet.frontend.tensors import Subscriptable, TensorView
from cubelet.frontend.values import Value
from cubelet.ir import async_ops, ops
from cubelet.ir.async_ops import (
    PANEL_BYTES,
    PIECE_BYTES,
    SWIZZLED_ROWS,
    Extent,
    TensorMap,
    TileCopy,
)
from cubelet.ir.core import Op, OpCode
from cubelet.ir.host import Slot
from cubelet.ir.signature import TensorArgument
from cubelet.ir.types import BOOL, I32, I64, INDEX, DType, as_dtype
from cubelet.lang.async_copies import pending_count
from cubelet.lang.barriers import Barrier, require_feature
from cubelet.lang.matrix_layout import are_multiples
from cubelet.lang.memory import shared
from cubelet.lang.topology import CLUSTER_DIM

_MOST_ROWS, _MOST_AXES = 256, 5
# Far enough to be outside any tensor that has 32-bit coordinates, with room to add a tile's size.
_FARTHEST = I32.max - (1 << 16)


@dataclass(frozen=True, eq=False)
class Tile(Subscriptable):
    first: TensorView
    extent: Extent

    noun = "tile"

    @property
    def dtype(self) -> DType:
        return self.first.dtype

    @property
    def shape(self) -> tuple[int, int]:
        return self._as_stored((self.extent.rows, self.extent.columns))

    @property
    def T(self) -> Tile:
        is_transposed = not self.extent.is_transposed
        return Tile(self.first, dataclasses.replace(self.extent, is_transposed=is_transposed))

    @property
    def _panel(self) -> int:
        return PANEL_BYTES // self.dtype.itemsize

    def _as_stored(self, pair: tuple[Any, Any]) -> tuple[Any, Any]:
        return (pair[1], pair[0]) if self.extent.is_transposed else pair

    def band(self, index: Any, rows: int) -> Tile:
        """Rows `index * rows` up to `(index + 1) * rows`, as a tile."""
        extent, rows = self.extent, operator.index(rows)
        grain = self._panel if extent.is_transposed else SWIZZLED_ROWS
        if rows % grain or not 0 < rows <= self.shape[0]:
            raise CompileError(f"a band of this tile has a multiple of {grain} rows, not {rows}")
        if extent.is_transposed:
            step, extent = rows // grain * extent.pitch, dataclasses.replace(extent, columns=rows)
        else:
            step, extent = rows * self._panel, dataclasses.replace(extent, rows=rows)
        bands = dataclasses.replace(self.first, shape=(self.shape[0] // rows,), strides=(step,))
        return Tile(bands.element(index), extent)

    def offset_of(self, row: Op, column: Op) -> Op:
        """In the memory, of an element that is in bounds."""
        b, piece = current().builder, PIECE_BYTES // self.dtype.itemsize
        row, column = self._as_stored((row, column))
        twist = b.with_const(ops.MUL, b.with_const(ops.AND, row, SWIZZLED_ROWS - 1), piece)
        within = b.emit(ops.XOR, b.with_const(ops.AND, column, self._panel - 1), twist)
        panel = b.with_const(ops.SHR, column, self._panel.bit_length() - 1)
        offset = b.emit(ops.ADD, index_op(self.first.offset), within)
        offset = b.emit(ops.ADD, offset, b.with_const(ops.MUL, row, self._panel))
        return b.emit(ops.ADD, offset, b.with_const(ops.MUL, panel, self.extent.pitch))

    def length(self) -> int:
        return self.shape[0]

    def select(self, index: Any) -> TensorView:
        if not isinstance(index, tuple) or len(index) != 2:
            raise CompileError("a tile takes a row and a column", hint="for a part, use `band`")
        context, guard, place = current(), truth_op(self.first.guard), []
        for axis, (part, length) in enumerate(zip(index, self.shape, strict=True)):
            position, inside, shown = resolve_index(part, length)
            message = f"index {{}} is out of bounds for axis {axis} of a tile, of length {length}"
            context.check(inside, IndexFault, message, shown)
            guard = context.builder.emit(ops.AND, guard, inside)
            place.append(position)
        offset = index_value(self.offset_of(*place))
        return dataclasses.replace(self.first, offset=offset, guard=Value(guard))

    def address(self, code: OpCode) -> Op:
        return current().builder.emit(code, *self.first.address(), attr=self.first.memory)


@dataclass(frozen=True, eq=False)
class Tiles(Subscriptable):
    firsts: TensorView
    extent: Extent

    def select(self, index: Any) -> TensorView:
        raise CompileError("a whole tile cannot be assigned", hint="use `cb.load_tile`")

    def length(self) -> Any:
        return self.firsts.length()

    def __getitem__(self, index: Any) -> Tile:
        return Tile(self.firsts.element(index), self.extent)


def shared_tiles(count: int, shape: tuple[int, int], dtype: Any) -> Tiles:
    """`count` uninitialised tiles. The rows are a multiple of 8, and a row one of 128 bytes."""
    require_feature("shared_tiles", "tile_copy")
    element, (rows, columns) = as_dtype(dtype), map(operator.index, shape)
    if element in (BOOL, INDEX):
        raise CompileError(f"a tile holds floats or fixed-width integers, not {element}")
    panel = PANEL_BYTES // element.itemsize
    if (
        min(count, columns, rows) < 1
        or rows > _MOST_ROWS
        or rows % SWIZZLED_ROWS
        or columns % panel
    ):
        raise CompileError(
            f"there cannot be {count} tiles of {rows} x {columns}",
            hint=f"the rows are a multiple of {SWIZZLED_ROWS} up to {_MOST_ROWS}, "
            f"and the columns of {element} a multiple of {panel}",
        )
    array = shared((count, rows * columns), element, SWIZZLED_ROWS * PANEL_BYTES)
    array.memory.name = f"{rows} x {columns} tiles"
    return Tiles(array.select((slice(None), 0)), Extent(rows, columns, rows * panel))


def load_tile(tile: Tile, x: Any, corner: Any, barrier: Barrier, multicast: bool = False) -> None:
    """Starts to fill `tile` from the last two axes of `x` at `corner`, with zeros past its edges.

    That is one arrival at `barrier`, for each unit that calls it. With `multicast`, every cube of
    the cluster makes the same call, and each fetches a share for all.
    """
    if not isinstance(barrier, Barrier):
        raise CompileError("`cb.load_tile` needs one barrier", hint="index `cb.barriers(...)`")
    cubes = operator.index(CLUSTER_DIM) if multicast else 1
    copy, _, operands = _describe("load_tile", tile, x, corner, cubes)
    b = current().builder
    source = b.emit(async_ops.READ_ADDRESS, index_op(0), b.true, attr=x.memory)
    to = tile.address(async_ops.WRITE_ADDRESS)
    b.emit(async_ops.LOAD_TILE, to, source, barrier.address(), *operands, attr=copy)


def store_tile(tile: Tile, x: Any, corner: Any) -> None:
    """Starts to copy `tile` to `x` at `corner`, but for what lies past the far edges."""
    copy, guard, operands = _describe("store_tile", tile, x, corner, 1)
    context = current()
    b = context.builder
    for start in operands[: x.ndim]:
        is_natural = b.emit(ops.LE, b.const(0, I32), start)
        context.check(is_natural, IndexFault, "a tile cannot be stored at index {}", start)
        guard = b.emit(ops.AND, guard, is_natural)
    # The engine clips only whole pieces, so it would write past the end of any other row.
    piece, length = PIECE_BYTES // tile.dtype.itemsize, index_op(x.shape[-1])
    ends_evenly = are_multiples([length], piece)
    message = f"tiles are stored in rows whose length is a multiple of {piece}, not {{}}"
    context.check(ends_evenly, ValueFault, message, length)
    guard = b.emit(ops.AND, guard, ends_evenly)
    x.mark_written()
    to = b.emit(async_ops.WRITE_ADDRESS, index_op(0), b.true, attr=x.memory)
    source = tile.address(async_ops.READ_ADDRESS)
    b.emit(async_ops.STORE_TILE, source, to, guard, *operands, attr=copy)


def wait_stores(pending: int = 0) -> None:
    """Waits until all but the unit's last `pending` stores have read their tiles."""
    require_feature("wait_stores", "tile_copy")
    current().builder.emit(async_ops.WAIT_STORES, attr=pending_count(pending))


def _describe(
    name: str, tile: Tile, x: Any, corner: Any, cubes: int
) -> tuple[TileCopy, Op, list[Op]]:
    """The copy, whether its corner is aligned, and its last operands."""
    if not isinstance(tile, Tile) or tile.extent.is_transposed:
        raise CompileError(f"`cb.{name}` takes one of `cb.shared_tiles(...)`, not transposed")
    if not _is_whole_argument(x) or x.dtype is not tile.dtype:
        raise CompileError(
            f"`cb.{name}` takes a whole tensor argument of {tile.dtype}, with 2 to {_MOST_AXES} "
            "axes and a stride of one on the last",
            hint="slice or transpose it before the launch",
        )
    if not isinstance(corner, tuple) or len(corner) != x.ndim:
        raise CompileError(f"the corner needs one index for each of the tensor's {x.ndim} axes")
    extent, itemsize, context = tile.extent, tile.dtype.itemsize, current()
    if extent.rows % (cubes * SWIZZLED_ROWS):
        raise CompileError(f"{extent.rows} rows cannot be shared in eights among {cubes} cubes")
    b, piece = context.builder, PIECE_BYTES // itemsize
    *starts, column = map(index_op, corner)
    is_aligned = are_multiples([column], piece)
    message = f"a tile's first column is a multiple of {piece}, not {{}}"
    context.check(is_aligned, ValueFault, message, column)
    coordinates = [_narrowed(start) for start in (*starts, column)]
    coordinates[-1] = b.with_const(ops.AND, coordinates[-1], -piece)
    tensor = TensorMap(x.memory.argument, x.dtype, x.ndim, extent.rows // cubes)
    numbers = [b.param(value, I64) for value in (*tensor.lengths, *tensor.strides)]
    panels = extent.columns * itemsize // PANEL_BYTES
    copy = TileCopy(tensor, extent.rows, panels, extent.pitch * itemsize, cubes)
    return copy, b.emit(ops.AND, is_aligned, truth_op(tile.first.guard)), coordinates + numbers


def _narrowed(start: Op) -> Op:
    b = current().builder
    if start.type is not I32:
        start = b.with_const(ops.MAX, b.with_const(ops.MIN, start, _FARTHEST), -_FARTHEST)
    return b.convert(start, I32)


def _is_whole_argument(x: Any) -> bool:
    if not isinstance(x, TensorView) or x.memory.argument is None or x.form.width:
        return False
    context, position = current(), x.memory.argument
    argument = context.kernel.signature.arguments[position]
    assert isinstance(argument, TensorArgument)

    def own(kind: Any, axis: int) -> Any:
        return index_value(context.builder.param(Slot(kind, position, axis), context.index_type))

    return (
        2 <= x.ndim == argument.ndim <= _MOST_AXES
        and same(x.strides[-1], 1)
        and all(same(length, own("shape", axis)) for axis, length in enumerate(x.shape))
    )
