"""Loops in which each unit walks along its own row: `for j in range(n): ... x[i, j] ...`.

Instead of a gather in every pass, a square tile is loaded row by row and transposed once for as
many passes as there are lanes. Stores go back the same way.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cubelet.ir import lane_ops, ops
from cubelet.ir.core import Memory, Op
from cubelet.ir.fold import constant_of
from cubelet.ir.types import I32
from cubelet.passes.widen.lanes import is_full
from cubelet.passes.widen.partials import accesses_by_alias_group
from cubelet.passes.widen.state import WideningState

_MOST_LANES, _MOST_TILES = 16, 6


class Tile(NamedTuple):
    accesses: list[Op]
    """In order. All name the same element, and run in every pass."""
    rows: list[Op]
    """For each lane, the offset that the counter is added to."""
    memory: Memory
    """One vector for each pass."""

    def fill(self, w: WideningState, first_pass: Op) -> None:
        if self.accesses[0].code is not ops.LOAD:
            return
        b, tensor = w.builder, self.accesses[0].attr
        offsets = (b.emit(ops.ADD, row, first_pass) for row in self.rows)
        rows = [b.emit(lane_ops.LOAD_LANES, offset, w.full, attr=tensor) for offset in offsets]
        for place, column in zip(_places(w), _transposed(w, rows), strict=True):
            b.emit(lane_ops.STORE_LANES, place, w.full, column, attr=self.memory)

    def drain(self, w: WideningState, first_pass: Op) -> None:
        if all(op.code is ops.LOAD for op in self.accesses):
            return
        b, tensor = w.builder, self.accesses[0].attr
        columns = [b.emit(lane_ops.LOAD_LANES, k, w.full, attr=self.memory) for k in _places(w)]
        for row, value in zip(self.rows, _transposed(w, columns), strict=True):
            offset = b.emit(ops.ADD, row, first_pass)
            b.emit(lane_ops.STORE_LANES, offset, w.full, value, attr=tensor)


def _places(w: WideningState) -> list[Op]:
    return [w.builder.const(k * w.lanes, I32) for k in range(w.lanes)]


def _transposed(w: WideningState, rows: Sequence[Op]) -> list[Op]:
    """Swaps the off-diagonal blocks of each size in turn."""
    lanes, rows = w.lanes, list(rows)
    for size in (1 << level for level in range(lanes.bit_length() - 1)):
        upper = [lanes + k - size if k & size else k for k in range(lanes)]
        lower = [place + size for place in upper]
        for k in (k for k in range(lanes) if not k & size):
            pair = rows[k], rows[k + size]
            rows[k], rows[k + size] = w.permute(*pair, upper), w.permute(*pair, lower)
    return rows


def tiles_for(w: WideningState, loop: Op) -> list[Tile]:
    """Of a loop that all lanes leave together."""
    body = loop.regions[0]
    if loop.code is not ops.FOR or constant_of(loop.args[2]) != 1 or not is_full(w.mask):
        return []
    if not 1 < w.lanes <= _MOST_LANES or any(map(_interrupts, body.walk())):
        return []
    counter, always = body.params[0], set(body.ops)
    changing = {*body.params, *always, *(result for op in always for result in op.results)}

    def row_of(op: Op) -> Op | None:
        offset, guard = op.args[:2]
        if op.code not in (ops.LOAD, ops.STORE) or op not in always or not is_full(guard):
            return None
        if offset.code is not ops.ADD or counter not in offset.args:
            return None
        row = offset.args[offset.args[0] is counter]
        return row if row not in changing and w.shapes.stride(row) not in (0, 1, -1) else None

    tiles: list[Tile] = []
    for group in accesses_by_alias_group(w.kernel, body):
        by_element: dict[tuple[Memory, Op | None], list[Op]] = {}
        for op in group:
            by_element.setdefault((op.attr, row_of(op)), []).append(op)
        # A tile moves accesses across passes, so nothing else may touch what it writes or reads.
        if len(by_element) == 1 or all(op.code is ops.LOAD for op in group):
            for (tensor, row), accesses in by_element.items():
                if row and len(tiles) < _MOST_TILES:
                    rows = [w.in_lane(row, w.builder.const(k, I32)) for k in range(w.lanes)]
                    memory = Memory("local", tensor.dtype, "tile", w.lanes**2)
                    tiles.append(Tile(accesses, rows, memory))
    return tiles


def _interrupts(op: Op) -> bool:
    """Inner loops too: the body is copied, and the innermost loop is where the time goes."""
    return op.code in (ops.FOR, ops.LOOP, ops.BREAK_IF, ops.SYNC_PLANE, *ops.CUBE_BARRIERS)
