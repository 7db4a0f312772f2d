"""f16 and bf16 products on Hopper: one unit copies tiles in, and groups multiply them.

Each cube stays for many tiles, so the next tile's operands arrive while this one is written. In a
cluster, two cubes make tiles one above the other, and each fetches half of their common `b`.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ir.async_ops import GROUP_DIM, GROUP_ROWS, PANEL_BYTES, PIECE_BYTES
from cubelet.ops.plans import dense_form, viewer
from cubelet.ops.products.hopper_pipeline import counter, has_tiles, outboxes, panel_of, ring, send
from cubelet.ops.products.matmul_operands import transposed
from cubelet.ops.products.tiling import (
    Epilogue,
    Output,
    Problem,
    Run,
    Tile,
    Tiling,
    finish,
    locate,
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
# What one step of `_DEPTH` terms takes on an H100, in nanoseconds, by consumers and columns.
_STEP_TIMES = {
    (2, 256): 640,
    (2, 192): 490,
    (2, 128): 370,
    (2, 64): 235,
    (1, 128): 205,
    (1, 64): 150,
}
_WRITTEN_PER_NANOSECOND, _ADDED_PER_NANOSECOND, _LAUNCH_TIME = 25, 700, 2200
# Sharing `b` saves the cache's bandwidth and power, which counts only in long products.
_LEAST_CLUSTERED_TIME = 500_000


class Schedule(NamedTuple):
    consumers: int
    columns: int
    cluster: int = 1
    splits: int = 1

    @property
    def rows(self) -> int:
        return GROUP_ROWS * self.consumers

    @property
    def tiling(self) -> Tiling:
        """Of a whole cluster."""
        return Tiling(self.rows * self.cluster, self.columns, _DEPTH)


def plan(problem: Problem, schedule: Schedule | None = None) -> Run | None:
    """`None` where the copy engine cannot read the operands. Their addresses must be aligned."""
    (a, a_is_turned), (b, b_is_turned) = _as_stored(problem.a), _as_stored(problem.b)
    is_able = "group_mma" in problem.device.target.features and a.dtype in (cb.f16, cb.bf16)
    if not (is_able and has_tiles(a) and has_tiles(b)):
        return None
    chosen = schedule or _choose(problem)
    view_a, view_b = viewer(problem.a, a.shape, a.strides), viewer(problem.b, b.shape, b.strides)

    def launcher(shape: Shape, epilogue: Epilogue) -> Run:
        dtype = problem.out.dtype if chosen.splits == 1 else sum_type(a.dtype)
        is_tiled = dtype in (cb.f16, cb.bf16, cb.f32)
        is_tiled &= shape[-1] * dtype.itemsize % PIECE_BYTES == 0
        is_tiled &= has_tiles(dense_form(a.device, dtype, shape))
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
    return (form, False) if form.strides[-1] == 1 else (transposed(form), True)


def _choose(problem: Problem) -> Schedule:
    schedules = []
    for consumers, columns in _STEP_TIMES:
        whole = Schedule(consumers, columns)
        most = splits_for(problem, whole.tiling, problem.multiprocessors)
        schedules += [whole, whole._replace(splits=most)]
    best = min(schedules, key=functools.partial(_nanoseconds, problem))
    pairs_up = problem.device.limits.max_cluster_dim > 1 and problem.sizes[0] % (2 * best.rows) == 0
    is_long = _nanoseconds(problem, best) > _LEAST_CLUSTERED_TIME
    return best._replace(cluster=2) if pairs_up and is_long and best.columns == 256 else best


def _nanoseconds(problem: Problem, schedule: Schedule) -> float:
    shape, splits = problem.out.shape, schedule.splits
    waves = cb.cdiv(tile_count(shape, schedule.tiling) * splits, problem.multiprocessors)
    steps = cb.cdiv(problem.sizes[2], _DEPTH * splits)
    writing = schedule.rows * schedule.columns / _WRITTEN_PER_NANOSECOND
    adding = _LAUNCH_TIME + math.prod(shape) * splits / _ADDED_PER_NANOSECOND if splits > 1 else 0
    return float(waves * (steps * _STEP_TIMES[schedule[:2]] + writing) + adding)


@cb.func
def _slots(stages: int, shape: tuple[int, int], is_turned: bool, dtype: cb.DType) -> Any:
    return cb.shared_tiles(stages, shape[::-1] if is_turned else shape, dtype)


@functools.lru_cache(maxsize=1024)
def _kernel(
    schedule: Schedule, a_is_turned: bool, b_is_turned: bool, epilogue: Epilogue, stores_tiles: bool
) -> cb.Kernel:
    consumers, columns, cluster, _ = schedule
    rows, tiling = schedule.rows, schedule.tiling
    reserved = 2 * rows * PANEL_BYTES * stores_tiles + _BARRIER_ROOM

    @cb.kernel(cluster_dim=cluster)
    def matmul_in_groups(a: Any, b: Any, out: Any, *operands: Any) -> None:
        room = cb.target().limits.max_shared_bytes - reserved
        stages = min(room // ((rows + columns) * _DEPTH * _ITEMSIZE), _MOST_STAGES)
        a_slots = _slots(stages, (rows, _DEPTH), a_is_turned, a.dtype)
        b_slots = _slots(stages, (_DEPTH, columns), b_is_turned, b.dtype)
        boxes = outboxes(consumers, out.dtype) if stores_tiles else None
        slots = ring(stages, 2, consumers)
        count = tile_count(out.shape, tiling)
        numbers = range(cb.CUBE_POS // cluster, count, max(cb.CUBE_COUNT // cluster, 1))

        def own_tile(number: Any) -> Tile:
            tile = locate(number, _Shaped(a.shape, a_is_turned), out, tiling)
            return tile._replace(top=tile.top + cb.CLUSTER_POS * rows)

        def produce() -> None:
            step = counter()
            for number in numbers:
                tile = own_tile(number)
                for k in range(tile.first * _DEPTH, tile.end * _DEPTH, _DEPTH):
                    slot, full = slots.claim(step)
                    in_a = (k, tile.top) if a_is_turned else (tile.top, k)
                    in_b = (tile.left, k) if b_is_turned else (k, tile.left)
                    cb.load_tile(a_slots[slot], a, (*tile.batch, *in_a), full)
                    cb.load_tile(b_slots[slot], b, (*tile.batch, *in_b), full, multicast=True)
                    step += 1

        def consume(consumer: Any) -> None:
            step, sent = counter(), counter()
            for number in numbers:
                tile, total = own_tile(number), cb.group_zeros(columns)
                for k in range(tile.first, tile.end):
                    slot = slots.take(step)
                    left = a_slots[slot].T if a_is_turned else a_slots[slot]
                    right = b_slots[slot].T if b_is_turned else b_slots[slot]
                    total = cb.group_mma(left.band(consumer, GROUP_ROWS), right, total)
                    cb.group_wait(pending=1)
                    if k > tile.first:
                        slots.release(step - 1)
                    step += 1
                total = cb.group_wait(total)
                slots.release(step - 1)
                own = tile._replace(top=tile.top + consumer * GROUP_ROWS)
                sent = _write(Output(out, epilogue, operands), own, total, boxes, consumer, sent)

        cb.specialise(produce, consume)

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
    output: Output, tile: Tile, total: cb.GroupMatrix, boxes: Any, consumer: Any, sent: Any
) -> Any:
    """Writes a group's sums, a few columns at a time. Gives the new count of panels sent."""
    out, epilogue, operands = output
    width = _DIRECT_COLUMNS if boxes is None else panel_of(out.dtype)
    (rows, columns), sums = cb.group_coordinates(width), total.rows
    firsts, held = range(0, total.shape[1], width), len(columns)

    def finished(row: Any, column: Any, value: Any) -> Any:
        if epilogue.function is not None:
            # Past an edge, where the result is dropped, the operands are read at the edge.
            i = min(tile.top + row, out.shape[-2] - 1)
            j = min(tile.left + column, out.shape[-1] - 1)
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
