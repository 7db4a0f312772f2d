"""Attention in ordinary arithmetic, for every device and type, and for decoding.

A team of neighbouring units takes a few rows, and each of its units a share of the width. The rows
of a head of keys are the queries of all the heads that use it. Where rows are few, the teams of a
cube, and then several cubes, share out the keys.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ops.products.attention_softmax import (
    HIDDEN,
    Softmax,
    across,
    add,
    counted_keys,
    last_visible,
    merged,
    no_keys,
)
from cubelet.ops.teams import multiprocessors, power_of_two
from cubelet.runtime.tensor import Form, allocate

_GPU_UNITS, _CUBES_PER_CORE = 128, 4
_MOST_ROWS, _KEYS, _GPU_SHARE = 4, 4, 8
_LEAST_STEPS, _MOST_UNROLLED = 8, 16
# Their scores fill twelve vector registers.
_CPU_ROWS, _CPU_KEYS = 2, 6
_CPU_TEAM = 8
_STATE = 2
"""The columns that a row's softmax takes, after its partial sums."""


class _Teams(NamedTuple):
    units: int
    rows: int
    down: int
    """How many of a cube's teams take different rows."""
    along: int
    """How many take different keys."""
    keys: int = _KEYS
    """How many a team takes at a time."""


def plan(q: Form, k: Form, causal: bool) -> Callable[..., None]:
    """A function of `(q, k, v, lengths, out)`."""
    (batch, heads, length, width), device = q.shape, q.device
    rows = heads // k.shape[1] * length
    teams = _choose_teams(q, rows)
    cubes = batch * k.shape[1] * cb.cdiv(rows, teams.rows * teams.down)
    wanted = multiprocessors(device) * _CUBES_PER_CORE
    splits = max(1, min(wanted // cubes, k.shape[2] // (teams.along * teams.keys * _LEAST_STEPS)))
    units = teams.units * teams.down * teams.along
    launch = _kernel(width, causal, teams)[(cubes, splits), units]
    if splits == 1:
        return launch
    merge = _merge_splits.over(q.shape)

    def run(q: Any, k: Any, v: Any, lengths: Any, out: Any) -> None:
        parts = allocate((batch, heads, length, splits, width + _STATE), cb.f32, device)
        launch(q, k, v, lengths, parts)
        merge(parts, out)

    return run


def _choose_teams(q: Form, rows: int) -> _Teams:
    width, limits = q.shape[-1], q.device.limits
    if q.device.is_host:
        # The lanes of a vector take a row each, or where rows are few, a column each.
        if rows >= limits.plane_dim // 2:
            return _Teams(1, _CPU_ROWS, limits.plane_dim, 1, _CPU_KEYS)
        return _Teams(math.gcd(limits.plane_dim, _CPU_TEAM, width), 1, 1, 1)
    units = math.gcd(limits.plane_dim, width // math.gcd(width, _GPU_SHARE))
    held = min(power_of_two(rows), _MOST_ROWS if width // units <= _GPU_SHARE else 1)
    teams = _GPU_UNITS // units
    if rows > 2 * held:
        return _Teams(units, held, teams, 1)
    while teams * held * (width + _STATE) * cb.f32.itemsize > limits.max_shared_bytes:
        teams //= 2
    return _Teams(units, held, 1, teams)


@cb.kernel
def _merge_splits(parts: Any, out: Any) -> None:
    batch, head, query, column = cb.position()
    state, value = merged(parts[batch, head, query], column)
    out[batch, head, query, column] = value * state.normaliser()


@functools.lru_cache(maxsize=256)
def _kernel(width: int, causal: bool, teams: _Teams) -> cb.Kernel:
    share, cube_rows = width // teams.units, teams.rows * teams.down

    @cb.kernel
    def attention(q: Any, k: Any, v: Any, lengths: Any, out: Any) -> None:
        length, group = q.shape[2], q.shape[1] // k.shape[1]
        row_count = group * length
        rest, place = divmod(cb.CUBE_POS_X, cb.cdiv(row_count, cube_rows))
        batch, shared_head = divmod(rest, k.shape[1])
        key_count = counted_keys(k, lengths, batch)
        team, lane = divmod(cb.UNIT_POS, teams.units) if teams.units > 1 else (cb.UNIT_POS, 0)
        if teams.units == cb.CUBE_DIM:
            team, lane = 0, cb.UNIT_POS
        top = place * cube_rows + (team * teams.rows if teams.down > 1 else 0)
        run = math.gcd(share, q.vector_width, k.vector_width, v.vector_width)
        rows, block = cb.unroll(range(teams.rows)), cb.unroll(range(teams.keys))
        runs = cb.unroll(range(share // run)) if share <= _MOST_UNROLLED else range(share // run)

        def read(line: Any, at: Any) -> list[Any]:
            return [cb.f32(x) for x in line.vectorized(run)[at * teams.units + lane]]

        def query_of(row: Any) -> tuple[Any, Any, Any]:
            query, member = divmod(min(row, row_count - 1), group)
            return batch, shared_head * group + member, query

        def write(row: Any, state: Softmax, column: Any, value: Any) -> None:
            if out.ndim == q.ndim:
                out[query_of(row)][column] = value * state.normaliser()
            else:
                _put(out[query_of(row)][cb.CUBE_POS_Y], state, column, value)

        places = [query_of(top + row) for row in rows]
        queries, sums = (cb.local((teams.rows, share // run, run), cb.f32) for _ in range(2))
        for at in runs:
            for row in rows:
                for j, x in enumerate(read(q[places[row]], at)):
                    queries[row, at, j] = x
        lasts = [last_visible(at[2], length, key_count, causal) for at in places]
        states = [no_keys() for _ in rows]
        keys, values, stride = (
            k[batch, shared_head],
            v[batch, shared_head],
            teams.along * teams.keys,
        )
        last = last_visible(query_of((place + 1) * cube_rows - 1)[2], length, key_count, causal)
        for start in range(cb.CUBE_POS_Y * stride, last + 1, cb.CUBE_COUNT_Y * stride):
            first = start + (team * teams.keys if teams.along > 1 else 0)
            numbers = [cb.clamp(first + j, 0, key_count - 1) for j in block]
            scores = [[cb.f32(0) for _ in block] for _ in rows]
            for at in runs:
                for j in block:
                    key = read(keys[numbers[j]], at)
                    for row in rows:
                        own = [queries[row, at, i] for i in range(run)]
                        scores[row][j] = _dot(own, key, scores[row][j])
            steps = []
            for row in rows:
                whole = [across(add, score, teams.units) for score in scores[row]]
                seen = [HIDDEN if first + j > lasts[row] else whole[j] for j in block]
                steps.append(states[row].absorb(seen, width))
            states = [step[0] for step in steps]
            for at in runs:
                lines = [read(values[number], at) for number in numbers]
                for row, (_, weights, fading) in enumerate(steps):
                    for i in cb.unroll(range(run)):
                        terms = [line[i] for line in lines]
                        sums[row, at, i] = _dot(weights, terms, sums[row, at, i] * fading)

        def hand_over(row: int, take: Callable[[Any, Any], None]) -> None:
            for at in runs:
                for i in cb.unroll(range(run)):
                    take((at * teams.units + lane) * run + i, sums[row, at, i])

        if teams.along == 1:
            for row in rows:
                if top + row < row_count:
                    hand_over(row, functools.partial(write, top + row, states[row]))
        else:
            parts = cb.shared((teams.rows, teams.along, width + _STATE), cb.f32)
            for row in rows:
                hand_over(row, functools.partial(_put, parts[row, team], states[row]))
            cb.sync_cube()
            for item in range(cb.UNIT_POS, min(teams.rows, row_count - top) * width, cb.CUBE_DIM):
                row, column = divmod(item, width)
                state, value = merged(parts[row], column)
                write(top + row, state, column, value)

    return attention


@cb.func
def _put(part: Any, state: Softmax, column: Any, value: Any) -> None:
    """Writes a sum of one share of the keys, as `merged` reads it."""
    part[column] = value
    if column == 0:
        part[-2], part[-1] = state


@cb.func
def _dot(a: list[Any], b: list[Any], total: Any) -> Any:
    for x, y in zip(a, b, strict=True):
        total = x * y + total
    return total
