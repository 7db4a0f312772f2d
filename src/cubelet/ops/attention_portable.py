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
from cubelet.ops.attention_softmax import HIDDEN, across, add, last_visible, merged, no_keys
from cubelet.runtime.tensor import Form, allocate

_GPU_UNITS, _CUBES_PER_CORE, _USUAL_CORES = 128, 4, 32
_MOST_ROWS, _KEYS, _GPU_SHARE = 4, 4, 8
_LEAST_STEPS = 8
_STATE = 2
"""The columns that a row's softmax takes, after its partial sums."""


class _Teams(NamedTuple):
    units: int
    rows: int
    down: int
    """How many of a cube's teams take different rows."""
    along: int
    """How many take different keys."""


def plan(q: Form, k: Form, causal: bool) -> Callable[..., None]:
    """A function of `(q, k, v, lengths, out)`."""
    (batch, heads, length, width), device = q.shape, q.device
    rows = heads // k.shape[1] * length
    teams = _choose_teams(q, rows)
    cubes = batch * k.shape[1] * cb.cdiv(rows, teams.rows * teams.down)
    wanted = (device.limits.multiprocessors or _USUAL_CORES) * _CUBES_PER_CORE
    splits = max(1, min(wanted // cubes, k.shape[2] // (teams.along * _KEYS * _LEAST_STEPS)))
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
        lanes = limits.plane_dim
        units = 1 if rows > lanes // 2 else math.gcd(lanes, width)
        return _Teams(units, 1, lanes // units, 1)
    units = math.gcd(limits.plane_dim, width // math.gcd(width, _GPU_SHARE))
    held = min(1 << (rows - 1).bit_length(), _MOST_ROWS if width // units <= _GPU_SHARE else 1)
    teams = _GPU_UNITS // units
    if rows > 2 * held:
        return _Teams(units, held, teams, 1)
    while teams * held * (width + _STATE) * cb.f32.itemsize > limits.max_shared_bytes:
        teams //= 2
    return _Teams(units, held, 1, teams)


@cb.kernel(fast_math=True)
def _merge_splits(parts: Any, out: Any) -> None:
    batch, head, query, column = cb.position()
    state, value = merged(parts[batch, head, query], column)
    out[batch, head, query, column] = value * state.normaliser()


@functools.lru_cache(maxsize=256)
def _kernel(width: int, causal: bool, teams: _Teams) -> cb.Kernel:
    share, cube_rows = width // teams.units, teams.rows * teams.down

    @cb.kernel(fast_math=True)
    def attention(q: Any, k: Any, v: Any, lengths: Any, out: Any) -> None:
        length, group = q.shape[2], q.shape[1] // k.shape[1]
        row_count = group * length
        rest, place = divmod(cb.CUBE_POS_X, cb.cdiv(row_count, cube_rows))
        batch, shared_head = divmod(rest, k.shape[1])
        key_count = k.shape[2]
        if lengths is not None:
            assert 0 <= lengths[batch] <= key_count, "a length is negative or past the last key"
            key_count = cb.index(cb.clamp(lengths[batch], 0, key_count))
        team, lane = divmod(cb.UNIT_POS, teams.units) if teams.units > 1 else (cb.UNIT_POS, 0)
        if teams.units == cb.CUBE_DIM:
            team, lane = 0, cb.UNIT_POS
        top = place * cube_rows + (team * teams.rows if teams.down > 1 else 0)
        run = math.gcd(share, q.vector_width, k.vector_width, v.vector_width)
        runs = [first * teams.units + lane for first in range(share // run)]
        columns = [at * run + j for at in runs for j in range(run)]

        def own_part(line: Any) -> list[Any]:
            return [cb.f32(x) for at in runs for x in line.vectorized(run)[at]]

        def query_of(row: Any) -> tuple[Any, Any, Any]:
            query, member = divmod(min(row, row_count - 1), group)
            return batch, shared_head * group + member, query

        def write(row: Any, column: Any, state: Any, value: Any) -> None:
            if out.ndim == q.ndim:
                out[query_of(row)][column] = value * state.normaliser()
            else:
                part = out[query_of(row)][cb.CUBE_POS_Y]
                part[column] = value
                if column == 0:
                    part[width], part[width + 1] = state

        places = [query_of(top + row) for row in range(teams.rows)]
        queries = [own_part(q[at]) for at in places]
        lasts = [last_visible(at[2], length, key_count, causal) for at in places]
        states, sums = [no_keys() for _ in places], [[cb.f32(0)] * share for _ in places]
        keys, values, stride = k[batch, shared_head], v[batch, shared_head], teams.along * _KEYS
        last = last_visible(query_of((place + 1) * cube_rows - 1)[2], length, key_count, causal)
        for start in range(cb.CUBE_POS_Y * stride, last + 1, cb.CUBE_COUNT_Y * stride):
            first = start + (team * _KEYS if teams.along > 1 else 0)
            numbers = [cb.clamp(first + j, 0, key_count - 1) for j in range(_KEYS)]
            some_keys = [own_part(keys[number]) for number in numbers]
            some_values = [own_part(values[number]) for number in numbers]
            for row in cb.unroll(range(teams.rows)):
                scores = [across(add, _dot(queries[row], key), teams.units) for key in some_keys]
                seen = [HIDDEN if first + j > lasts[row] else x for j, x in enumerate(scores)]
                states[row], weights, fading = states[row].absorb(seen, width)
                sums[row] = [
                    _dot(weights, [value[j] for value in some_values], total * fading)
                    for j, total in enumerate(sums[row])
                ]

        if teams.along == 1:
            for row in cb.unroll(range(teams.rows)):
                if top + row < row_count:
                    for column, value in zip(columns, sums[row], strict=True):
                        write(top + row, column, states[row], value)
        else:
            parts = cb.shared((teams.rows, teams.along, width + _STATE), cb.f32)
            for row in cb.unroll(range(teams.rows)):
                for column, value in zip(columns, sums[row], strict=True):
                    parts[row, team, column] = value
                if lane == 0:
                    parts[row, team, width], parts[row, team, width + 1] = states[row]
            cb.sync_cube()
            for item in range(cb.UNIT_POS, min(teams.rows, row_count - top) * width, cb.CUBE_DIM):
                row, column = divmod(item, width)
                write(top + row, column, *merged(parts[row], column))

    return attention


@cb.func
def _dot(a: list[Any], b: list[Any], total: Any = None) -> Any:
    for x, y in zip(a, b, strict=True):
        total = x * y if total is None else total + x * y
    return total
