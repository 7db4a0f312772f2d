"""Attention on Hopper. One unit copies in keys and values, and each group takes 64 queries.

The tensor cores multiply one block's weights by its values while the group finds the next block's
weights, and the groups take turns to start their products. Blocks go from the last to the first,
so that only the earliest can hold hidden keys.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ir.async_ops import GROUP_DIM, GROUP_ROWS
from cubelet.ops.products.attention_softmax import HIDDEN, Softmax, last_visible, no_keys
from cubelet.ops.products.hopper_pipeline import (
    Ring,
    counter,
    has_tiles,
    outboxes,
    panel_of,
    ring,
    send,
)
from cubelet.runtime.tensor import Form

_STAGES, _KEYS, _SHARERS = 2, 128, 4
# What a block of keys takes on an H100, in nanoseconds, by width and consumers.
_BLOCK_TIMES = {64: {1: 900, 2: 1250, 3: 1550}, 128: {1: 1100, 2: 1600}}


class _Task(NamedTuple):
    batch: Any
    head: Any
    top: Any
    blocks: Any


def plan(q: Form, k: Form, v: Form, causal: bool) -> Callable[..., None] | None:
    """A launch on `(q, k, v, out)`, whose addresses must be aligned; `None` if there is none."""
    batch, heads, length, width = q.shape
    is_able = "group_mma" in q.device.target.features and q.dtype in (cb.f16, cb.bf16)
    if not (is_able and width in _BLOCK_TIMES and all(map(has_tiles, (q, k, v)))):
        return None
    cores, times = q.device.limits.multiprocessors, _BLOCK_TIMES[width]
    tasks = {groups: batch * heads * cb.cdiv(length, groups * GROUP_ROWS) for groups in times}
    consumers = min(times, key=lambda groups: cb.cdiv(tasks[groups], cores) * times[groups])
    cubes = min(tasks[consumers], cores)
    return _kernel(width, causal, consumers)[cubes, (consumers + 1) * GROUP_DIM]


@cb.func
def _fetch(slots: Ring, step: Any, tiles: Any, x: Any, corner: tuple[Any, ...]) -> None:
    slot, full = slots.claim(step)
    cb.load_tile(tiles[slot], x, corner, full)


@cb.func
def _hide(scores: Sequence[Any], lasts: Sequence[Any]) -> list[list[Any]]:
    """`lasts` has the last visible column of each row."""
    own = cb.i32(cb.group_coordinates(8)[1][0])
    return [
        [HIDDEN if k // 2 * 8 + k % 2 > last else x for k, x in enumerate(row)]
        for row, last in zip(scores, [cb.i32(last) - own for last in lasts], strict=True)
    ]


@cb.func
def _weigh(
    states: Sequence[Softmax], scores: Sequence[Any], width: int
) -> tuple[list[Softmax], cb.GroupMatrix, list[Any]]:
    steps = [state.absorb(row, width, _SHARERS) for state, row in zip(states, scores, strict=True)]
    weights = cb.group_matrix([step[1] for step in steps])
    return [step[0] for step in steps], weights, [step[2] for step in steps]


@cb.func
def _scaled(matrix: cb.GroupMatrix, factors: Sequence[Any]) -> list[list[Any]]:
    return [[x * factor for x in row] for row, factor in zip(matrix.rows, factors, strict=True)]


@functools.lru_cache(maxsize=64)
def _kernel(width: int, causal: bool, consumers: int) -> cb.Kernel:
    rows, takes_turns = consumers * GROUP_ROWS, consumers > 1

    @cb.kernel(fast_math=True)
    def attention_in_groups(q: Any, k: Any, v: Any, out: Any) -> None:
        queries = cb.shared_tiles(1, (rows, width), q.dtype)
        keys = cb.shared_tiles(_STAGES, (_KEYS, width), q.dtype)
        values = cb.shared_tiles(_STAGES, (_KEYS, width), q.dtype)
        boxes = outboxes(consumers, out.dtype)
        q_ring = ring(1, 1, consumers)
        k_ring, v_ring = ring(_STAGES, 1, consumers), ring(_STAGES, 1, consumers)
        turns = cb.barriers(consumers, 1)
        (batches, heads, length, _), key_count = q.shape, k.shape[2]
        down = cb.cdiv(length, rows)
        count = batches * heads * down
        laps = cb.cdiv(count, cb.CUBE_COUNT)

        def number_in(lap: Any) -> Any:
            """To and fro, which evens out tasks of falling length."""
            is_back = causal and lap % 2 == 1
            place = cb.CUBE_COUNT - 1 - cb.CUBE_POS if is_back else cb.CUBE_POS
            return lap * cb.CUBE_COUNT + place

        def task_of(number: Any) -> _Task:
            rest, place = divmod(number, down)
            top = (down - 1 - place) * rows
            last = last_visible(top + (rows - 1), length, key_count, causal)
            return _Task(rest // heads, rest % heads, top, max(last, 0) // _KEYS + 1)

        own_laps = range(laps - (number_in(laps - 1) >= count))

        def produce() -> None:
            step = counter()
            for lap in own_laps:
                batch, head, top, blocks = task_of(number_in(lap))
                shared = (batch, head // (heads // k.shape[1]))
                _fetch(k_ring, step, keys, k, (*shared, (blocks - 1) * _KEYS, 0))
                _fetch(q_ring, lap, queries, q, (batch, head, top, 0))
                for first in range((blocks - 1) * _KEYS, -1, -_KEYS):
                    if first > 0:
                        _fetch(k_ring, step + 1, keys, k, (*shared, first - _KEYS, 0))
                    _fetch(v_ring, step, values, v, (*shared, first, 0))
                    step += 1

        def consume(consumer: Any) -> None:
            own_queries, own_rows = (
                queries[0].band(consumer, GROUP_ROWS),
                cb.group_coordinates(8)[0],
            )

            def pass_turn() -> None:
                if takes_turns and cb.UNIT_POS_GROUP == 0:
                    turns[(consumer + 1) % consumers].arrive()

            def start_scores(step: Any) -> cb.GroupMatrix:
                slot = k_ring.take(step)
                if takes_turns:
                    turns[consumer].wait(cb.i32(step) - cb.i32(consumer == 0))
                return cb.group_mma(own_queries, keys[slot].T)

            step, sent = counter(), counter()
            for lap in own_laps:
                batch, head, top, blocks = task_of(number_in(lap))
                top += consumer * GROUP_ROWS
                lasts = [last_visible(top + row, length, key_count, causal) for row in own_rows]
                all_see = last_visible(top, length, key_count, causal)
                q_ring.take(lap)
                scores = start_scores(step)
                pass_turn()
                scores = cb.group_wait(scores)
                k_ring.release(step)
                seen = _hide(scores.rows, [last - (blocks - 1) * _KEYS for last in lasts])
                states, weights, _ = _weigh([no_keys(), no_keys()], seen, width)
                factor, total = weights.cast(q.dtype), cb.group_zeros(width)
                for first in range((blocks - 2) * _KEYS, -1, -_KEYS):
                    scores = start_scores(step + 1)
                    total = cb.group_mma(factor, values[v_ring.take(step)], total)
                    pass_turn()
                    seen = [list(row) for row in cb.group_wait(scores, pending=1).rows]
                    k_ring.release(step + 1)
                    if causal and first + (_KEYS - 1) > all_see:
                        seen = _hide(seen, [last - first for last in lasts])
                    states, weights, fadings = _weigh(states, seen, width)
                    total = cb.group_wait(total)
                    v_ring.release(step)
                    factor, total = weights.cast(q.dtype), cb.group_matrix(_scaled(total, fadings))
                    step += 1
                q_ring.release(lap)
                total = cb.group_mma(factor, values[v_ring.take(step)], total)
                normalisers = [state.normaliser(_SHARERS) for state in states]
                results = _scaled(cb.group_wait(total), normalisers)
                v_ring.release(step)
                step += 1
                held = panel_of(out.dtype) // _SHARERS
                for at in cb.unroll(range(0, width // _SHARERS, held)):
                    panel = [row[at : at + held] for row in results]
                    send(boxes, consumer, sent, panel, out, (batch, head, top, at * _SHARERS))
                    sent += 1

        cb.specialise(produce, consume)

    return attention_in_groups
