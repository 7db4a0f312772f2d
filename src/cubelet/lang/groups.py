"""Groups of 128 units, which take roles of their own and multiply tiles on the tensor cores."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cubelet.codegen.llvm.ptx_ops import PACK
from cubelet.errors import CompileError
from cubelet.frontend.casts import cast, describe, storable, truth_op
from cubelet.frontend.context import current
from cubelet.frontend.function import func
from cubelet.frontend.values import Builtin, Value
from cubelet.ir import async_ops, ops
from cubelet.ir.async_ops import GROUP_DEPTH, GROUP_DIM, GROUP_ROWS, Operand, Product
from cubelet.ir.core import Op
from cubelet.ir.types import BF16, F16, F32, INDEX, DType, as_dtype
from cubelet.lang.async_copies import pending_count
from cubelet.lang.barriers import require_feature, require_once_a_cube
from cubelet.lang.matrix_layout import unit_pos
from cubelet.lang.tiles import Tile
from cubelet.lang.topology import UNIT_POS, require_cubes

_BLOCK, _MOST_COLUMNS = 8, 256
_WARP, _UNITS_PER_ROW = 32, 4
# By the number of groups: the registers of a unit at the start, in the producer and in a consumer.
_REGISTERS = {3: (168, 40, 232), 4: (128, 32, 160), 5: (96, 32, 112)}


def _in_group(code: Any) -> Value:
    require_cubes("GROUP_POS")
    return Value(current().builder.with_const(code, unit_pos(), GROUP_DIM), INDEX)


GROUP_POS: Any = Builtin("GROUP_POS", lambda: _in_group(ops.QUOT), "The group's place in its cube.")
UNIT_POS_GROUP: Any = Builtin(
    "UNIT_POS_GROUP", lambda: _in_group(ops.REM), "The unit's position in its group."
)


def _require_groups(name: str) -> int:
    require_feature(name, "group_mma")
    groups, rest = divmod(current().kernel.signature.units_per_cube, GROUP_DIM)
    if rest:
        raise CompileError(f"`cb.{name}` needs a cube whose units are a multiple of {GROUP_DIM}")
    return groups


def sync_group() -> None:
    """Waits for every unit of the group, and orders their accesses."""
    _require_groups("sync_group")
    current().builder.emit(async_ops.SYNC_GROUP)


def _begin_roles() -> None:
    require_once_a_cube("specialise")
    if _require_groups("specialise") < 2:
        raise CompileError("`cb.specialise` needs a cube of at least two groups")
    if any(op.code is async_ops.SET_REGISTERS for op in current().builder.region.walk()):
        raise CompileError("a kernel can call `cb.specialise` only once")


def _take_registers(is_consumer: bool) -> None:
    if counts := _REGISTERS.get(_require_groups("specialise")):
        current().builder.emit(async_ops.SET_REGISTERS, attr=(counts[0], counts[1 + is_consumer]))


@func
def specialise(producer: Callable[[], None], consumer: Callable[[Any], None]) -> None:
    """Runs `producer()` on the cube's first unit, and `consumer(k)` on the `k`th of the groups
    after the first, which get most of that group's registers. It should end the kernel."""
    _begin_roles()
    if GROUP_POS < 1:
        _take_registers(False)
        if UNIT_POS == 0:
            producer()
    else:
        _take_registers(True)
        consumer(GROUP_POS - 1)


def _require_columns(columns: int) -> None:
    if columns % _BLOCK or not 0 < columns <= _MOST_COLUMNS:
        raise CompileError(
            f"a group's matrix has a multiple of {_BLOCK} columns up to {_MOST_COLUMNS}, "
            f"not {columns}"
        )


def group_coordinates(columns: int) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
    """The two rows, and the `columns // 4` columns, at which this unit holds a group's matrix."""
    _require_columns(operator.index(columns))
    b, unit = current().builder, _in_group(ops.REM).op
    top = b.with_const(ops.MUL, b.with_const(ops.QUOT, unit, _WARP), 2 * _BLOCK)
    row = b.with_const(ops.QUOT, b.with_const(ops.REM, unit, _WARP), _UNITS_PER_ROW)
    row = b.emit(ops.ADD, top, row)
    column = b.with_const(ops.MUL, b.with_const(ops.REM, unit, _UNITS_PER_ROW), 2)

    def shifted(start: Op, steps: Sequence[int]) -> tuple[Value, ...]:
        return tuple(Value(b.with_const(ops.ADD, start, step), INDEX) for step in steps)

    pairs = [first + k for first in range(0, columns, _BLOCK) for k in range(2)]
    return shifted(row, (0, _BLOCK)), shifted(column, pairs)


@dataclass(frozen=True)
class GroupFactor:
    """A matrix of 64 rows that a group holds as the left operand of products."""

    words: tuple[Value, ...]
    dtype: DType

    @property
    def shape(self) -> tuple[int, int]:
        return GROUP_ROWS, len(self.words) * 4


@dataclass(frozen=True)
class GroupMatrix:
    """An f32 matrix of 64 rows that a group holds. It is a value: its methods give new ones."""

    sums: tuple[Value, ...]
    """In the order of the hardware's registers: a pair of each row in turn."""

    @property
    def shape(self) -> tuple[int, int]:
        return GROUP_ROWS, len(self.sums) * 2

    def _finished(self) -> tuple[Value, ...]:
        context = current()
        if context.kernel.target.language == "check":
            context.builder.emit(async_ops.SUMS_READY, self.sums[0].op)
        return self.sums

    @property
    def rows(self) -> tuple[tuple[Value, ...], ...]:
        """This unit's elements of its two rows: see `group_coordinates`."""
        sums = self._finished()
        return tuple(tuple(x for k, x in enumerate(sums) if k // 2 % 2 == row) for row in range(2))

    def cast(self, dtype: Any) -> GroupFactor:
        """Rounded to f16 or bf16, to be the left operand of a product."""
        element, b, sums = as_dtype(dtype), current().builder, self._finished()
        if element not in (F16, BF16):
            raise CompileError(f"a group multiplies f16 or bf16, not {element}")
        pairs = zip(sums[::2], sums[1::2], strict=True)
        words = (Value(b.emit(PACK, x.op, y.op, attr=element)) for x, y in pairs)
        return GroupFactor(tuple(words), element)

    def store(self, tile: Tile) -> None:
        """Writes a tile of the same shape, narrowing as an assignment does."""
        if not isinstance(tile, Tile) or tile.shape != self.shape or tile.extent.is_transposed:
            raise CompileError(f"`store` takes a tile of shape {self.shape}, not transposed")
        b, guard, memory = current().builder, truth_op(tile.first.guard), tile.first.memory
        rows, columns = group_coordinates(self.shape[1])
        # One panel's offsets serve all, so that the rest are constants in the instructions.
        pairs = async_ops.PANEL_BYTES // tile.dtype.itemsize // _UNITS_PER_ROW
        for row, values in zip(rows, self.rows, strict=True):
            for k in range(0, len(values), 2):
                offset = tile.offset_of(row.op, columns[k % pairs].op)
                offset = b.with_const(ops.ADD, offset, k // pairs * tile.extent.pitch)
                pair = (storable(value, tile.dtype) for value in values[k : k + 2])
                b.emit(ops.STORE_WIDE, offset, guard, *pair, attr=memory)


def group_matrix(rows: Sequence[Sequence[Any]]) -> GroupMatrix:
    """The matrix whose `.rows` are these."""
    if len(rows) != 2 or len(rows[0]) != len(rows[1]):
        raise CompileError("a unit holds two rows of a group's matrix, of one length")
    _require_columns(len(rows[0]) * _UNITS_PER_ROW)
    pairs = (row[k : k + 2] for k in range(0, len(rows[0]), 2) for row in rows)
    return GroupMatrix(tuple(cast(x, F32) for pair in pairs for x in pair))


def group_zeros(columns: int) -> GroupMatrix:
    """A 64 x `columns` matrix of zeros."""
    _require_columns(operator.index(columns))
    return group_matrix([[0.0] * (columns // _UNITS_PER_ROW)] * 2)


def group_mma(a: Tile | GroupFactor, b: Tile, total: GroupMatrix | None = None) -> GroupMatrix:
    """Starts `a @ b + total`. Only another product may use the result before `group_wait`."""
    _require_groups("group_mma")
    if not isinstance(a, Tile | GroupFactor) or not isinstance(b, Tile):
        raise CompileError(
            f"`cb.group_mma` multiplies tiles, not {describe(a)} and {describe(b)}",
            hint="the left one may also be the `cast` of a group's matrix",
        )
    (depth, columns), builder = b.shape, current().builder
    _require_columns(columns)
    if a.dtype is not b.dtype or b.dtype not in (F16, BF16):
        raise CompileError(f"a group multiplies f16 or bf16, not {a.dtype} by {b.dtype}")
    if a.shape != (GROUP_ROWS, depth) or depth % GROUP_DEPTH:
        raise CompileError(
            f"a group multiplies {GROUP_ROWS} x k by k x n, with k a multiple of {GROUP_DEPTH}, "
            f"not {a.shape} by {b.shape}"
        )
    shape = (GROUP_ROWS, columns)
    if total is not None and (not isinstance(total, GroupMatrix) or total.shape != shape):
        raise CompileError(f"this product is added to a group's matrix of shape {shape}")
    operands, left = [b.address(async_ops.READ_ADDRESS)], None
    if isinstance(a, Tile):
        operands.append(a.address(async_ops.READ_ADDRESS))
        left = Operand(a.extent.pitch * a.dtype.itemsize, a.extent.is_transposed)
    else:
        operands += [word.op for word in a.words]
    operands += [x.op for x in total.sums] if total else []
    right = Operand(b.extent.pitch * b.dtype.itemsize, not b.extent.is_transposed)
    product = Product(b.dtype, columns, depth, left, right, total is not None)
    types = [F32] * (columns // 2)
    sums = builder.emit_results(async_ops.GROUP_MMA, types, *operands, attr=product)
    return GroupMatrix(tuple(map(Value, sums)))


def group_wait(matrix: GroupMatrix | None = None, pending: int = 0) -> Any:
    """Waits for all but the group's last `pending` products, whose tiles may then be reused.
    Gives `matrix`, a result of one of them, ready for use."""
    _require_groups("group_wait")
    if matrix is not None and not isinstance(matrix, GroupMatrix):
        raise CompileError(f"`cb.group_wait` takes a group's matrix, not {describe(matrix)}")
    sums = [x.op for x in matrix.sums] if matrix else []
    ready = current().builder.emit_results(
        async_ops.GROUP_WAIT, [F32] * len(sums), *sums, attr=pending_count(pending)
    )
    return GroupMatrix(tuple(map(Value, ready))) if matrix else None
