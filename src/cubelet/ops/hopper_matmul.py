"""f16 and bf16 products on Hopper: one unit copies tiles in, and groups multiply them.

Each cube stays for many tiles, so the next tile's operands arrive while this one is written. The
two cubes of a cluster make tiles one above the other, and each fetches half of their common `b`.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ir.async_ops import GROUP_DIM, GROUP_ROWS, PANEL_BYTES, PIECE_BYTES
from cubelet.lang.barriers import barriers
from cubelet.lang.groups import (
    GroupMatrix,
    group_coordinates,
    group_mma,
    group_wait,
    group_zeros,
    specialise,
)
from cubelet.lang.tiles import load_tile, shared_tiles
from cubelet.ops.hopper_pipeline import Turns, has_tiles, outboxes, panel_of, ring, send
from cubelet.ops.plans import dense_form, viewer
from cubelet.ops.tiling import (
    Epilogue,
    Output,
    Problem,
    Run,
    Tile,
    Tiling,
    finish,
    locate,
    reshown,
    splits_for,
    sum_type,
    tile_count,
    with_splits,
)
from cubelet.runtime.strides import Shape
from cubelet.runtime.tensor import Form

_DEPTH, _ITEMSIZE = 64, 2
_MOST_STAGES, _BARRIER_ROOM = 8, 256
_DIRECT_COLUMNS = 32


class Schedule(NamedTuple):
    consumers: int
    columns: int
    cluster: int = 1
    alternates: bool = False
    """Each consumer makes whole tiles, and writes one while the other multiplies."""
    splits: int = 1

    @property
    def rows(self) -> int:
        return GROUP_ROWS * (1 if self.alternates else self.consumers)

    @property
    def tiling(self) -> Tiling:
        """Of a whole cluster."""
        return Tiling(self.rows * self.cluster, self.columns, _DEPTH)


_SHAPES = ((2, 256, 2), (2, 256, 1), (2, 192, 1), (2, 128, 1), (2, 64, 1), (1, 128, 1), (1, 64, 1))


def plan(problem: Problem, schedule: Schedule | None = None) -> Run | None:
    """`None` where the copy engine cannot read the operands. Their addresses must be aligned."""
    (a, a_is_turned), (b, b_is_turned) = _as_stored(problem.a), _as_stored(problem.b)
    is_able = "group_mma" in problem.device.target.features and a.dtype in (cb.f16, cb.bf16)
    if not (is_able and has_tiles(a) and has_tiles(b)):
        return None
    chosen = schedule or min(_schedules(problem), key=functools.partial(_cycles, problem))
    view_a, view_b = viewer(problem.a, a.shape, a.strides), viewer(problem.b, b.shape, b.strides)

    def launcher(shape: Shape, epilogue: Epilogue) -> Run:
        dtype = problem.out.dtype if chosen.splits == 1 else sum_type(a.dtype)
        is_tiled = dtype in (cb.f16, cb.bf16, cb.f32) and has_tiles(
            dense_form(a.device, dtype, shape)
        )
        clusters = max(1, problem.multiprocessors // chosen.cluster)
        cubes = min(tile_count(shape, chosen.tiling), clusters) * chosen.cluster
        layout = (chosen._replace(splits=1), a_is_turned, b_is_turned, epilogue)
        usual, direct = (
            _kernel(*layout, stores_tiles)[cubes, (chosen.consumers + 1) * GROUP_DIM]
            for stores_tiles in (is_tiled, False)
        )

        def run(a: Any, b: Any, out: Any, *operands: Any) -> None:
            (direct if out.address % PIECE_BYTES else usual)(view_a(a), view_b(b), out, *operands)

        return run

    return with_splits(problem, chosen.splits, launcher)


def _as_stored(form: Form) -> tuple[Form, bool]:
    """The operand with its stride of one last, and whether that transposed it."""
    if form.strides[-1] == 1:
        return form, False
    shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (form.shape, form.strides))
    return reshown(form, shape, strides), True


def _schedules(problem: Problem) -> list[Schedule]:
    found = []
    for shape in _SHAPES:
        whole = Schedule(*shape)
        if whole.cluster <= problem.device.limits.max_cluster_dim:
            most = splits_for(problem, whole.tiling, problem.multiprocessors // whole.cluster)
            found += [whole._replace(splits=splits) for splits in {1, most}]
    return found


def _cycles(problem: Problem, schedule: Schedule) -> float:
    """An estimate for an H100."""
    rows, columns, k = schedule.rows, schedule.columns, problem.sizes[2]
    cubes = tile_count(problem.out.shape, schedule.tiling) * schedule.cluster * schedule.splits
    fetched = (rows + columns / schedule.cluster) * _DEPTH * _ITEMSIZE
    step = max(rows * columns / 32, fetched / 44)
    tile = cb.cdiv(k, _DEPTH * schedule.splits) * step + rows * columns / 16 + 500
    adding = 5000 + math.prod(problem.out.shape) * schedule.splits / 200
    return cb.cdiv(cubes, problem.multiprocessors) * tile + adding * (schedule.splits > 1)


@cb.func
def _slots(stages: int, shape: tuple[int, int], is_turned: bool, dtype: cb.DType) -> Any:
    return shared_tiles(stages, shape[::-1] if is_turned else shape, dtype)


@functools.lru_cache(maxsize=1024)
def _kernel(
    schedule: Schedule, a_is_turned: bool, b_is_turned: bool, epilogue: Epilogue, stores_tiles: bool
) -> cb.Kernel:
    consumers, columns, cluster, alternates, _ = schedule
    rows, tiling = schedule.rows, schedule.tiling
    reserved = 2 * consumers * GROUP_ROWS * PANEL_BYTES * stores_tiles + _BARRIER_ROOM

    @cb.kernel(cluster_dim=cluster)
    def matmul_in_groups(a: Any, b: Any, out: Any, *operands: Any) -> None:
        room = cb.target().limits.max_shared_bytes - reserved
        stages = min(room // ((rows + columns) * _DEPTH * _ITEMSIZE), _MOST_STAGES)
        a_slots = _slots(stages, (rows, _DEPTH), a_is_turned, a.dtype)
        b_slots = _slots(stages, (_DEPTH, columns), b_is_turned, b.dtype)
        boxes = outboxes(consumers, out.dtype) if stores_tiles else None
        slots = ring(stages, 2, rows // GROUP_ROWS)
        turns = Turns(barriers(consumers, 1)) if alternates else None
        count = tile_count(out.shape, tiling)
        numbers = range(cb.CUBE_POS // cluster, count, max(cb.CUBE_COUNT // cluster, 1))

        def own_tile(number: Any) -> Tile:
            tile = locate(number, _Shaped(a.shape, a_is_turned), out, tiling)
            return tile._replace(top=tile.top + cb.CLUSTER_POS * rows)

        def produce() -> None:
            step = cb.u32(0)
            for number in numbers:
                tile = own_tile(number)
                for k in range(tile.first * _DEPTH, tile.end * _DEPTH, _DEPTH):
                    slot, full = slots.claim(step)
                    in_a = (k, tile.top) if a_is_turned else (tile.top, k)
                    in_b = (tile.left, k) if b_is_turned else (k, tile.left)
                    load_tile(a_slots[slot], a, (*tile.batch, *in_a), full)
                    load_tile(b_slots[slot], b, (*tile.batch, *in_b), full, multicast=True)
                    step += 1

        def multiply(tile: Tile, band: Any, step: Any) -> GroupMatrix:
            total = group_zeros(columns)
            for k in range(tile.first, tile.end):
                slot = slots.take(step)
                left = a_slots[slot].T if a_is_turned else a_slots[slot]
                right = b_slots[slot].T if b_is_turned else b_slots[slot]
                total = group_mma(left.band(band, GROUP_ROWS), right, total)
                group_wait(pending=1)
                if k > tile.first:
                    slots.release(step - 1)
                step += 1
            return total

        def consume(consumer: Any) -> None:
            step, sent, band = cb.u32(0), cb.i32(0), 0 if alternates else consumer
            for lap, number in enumerate(numbers):
                tile = own_tile(number)
                first, step = step, step + cb.u32(tile.end - tile.first)
                if alternates and lap % consumers != consumer:
                    continue
                if turns is not None:
                    turns.wait(consumer, lap // consumers)
                total = multiply(tile, band, first)
                if turns is not None:
                    turns.hand_on(consumer)
                total = group_wait(total)
                slots.release(step - 1)
                own = tile._replace(top=tile.top + band * GROUP_ROWS)
                sent = _write(Output(out, epilogue, operands), own, total, boxes, consumer, sent)

        specialise(produce, consume)

    return matmul_in_groups


class _Shaped(NamedTuple):
    """Shows `locate` the shape that an operand had before `_as_stored`."""

    stored: tuple[Any, ...]
    is_turned: bool

    @property
    def ndim(self) -> int:
        return len(self.stored)

    @property
    def shape(self) -> tuple[Any, ...]:
        *batch, rows, columns = self.stored
        return (*batch, columns, rows) if self.is_turned else self.stored


@cb.func
def _write(
    output: Output, tile: Tile, total: GroupMatrix, boxes: Any, consumer: Any, sent: Any
) -> Any:
    """Writes a group's sums, a few columns at a time. Gives the new count of panels sent."""
    out, epilogue, operands = output
    width = _DIRECT_COLUMNS if boxes is None else panel_of(out.dtype)
    (rows, columns), sums = group_coordinates(width), total.rows
    firsts, held = range(0, total.shape[1], width), len(columns)

    def finished(row: Any, column: Any, value: Any) -> Any:
        if epilogue.function is not None:
            # Past an edge, where the result is dropped, the operands are read at the edge.
            i, j = (
                min(tile.top + row, out.shape[-2] - 1),
                min(tile.left + column, out.shape[-1] - 1),
            )
            value = finish(epilogue, operands, (*tile.batch, i, j), value)
        return value

    # A run-time loop keeps a long epilogue from being compiled for each element.
    for first in cb.unroll(firsts) if boxes is not None and not epilogue.function else firsts:
        if boxes is None:
            for row, values in zip(rows, sums, strict=True):
                for k in cb.unroll(range(0, held, 2)):
                    output.write(tile, row, first + columns[k], values[k : k + 2])
        else:
            panel = [
                [finished(row, first + at, x) for at, x in zip(columns, values, strict=False)]
                for row, values in zip(rows, sums, strict=True)
            ]
            send(boxes, consumer, sent, panel, out, (*tile.matrix, tile.top, tile.left + first))
            sent += 1
        sums = tuple([values[held:] + values[-held:] for values in sums])
    return sent
