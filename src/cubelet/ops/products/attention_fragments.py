"""Attention on cooperative matrices, for tensor cores other than Hopper's.

Each plane takes one fragment's rows of queries. A fragment hides which unit holds what, so scores,
weights and the rows' factors pass through shared memory.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import cubelet as cb
from cubelet.ops.products.attention_softmax import HIDDEN, counted_keys, last_visible, no_keys
from cubelet.runtime.tensor import Form

_PLANES, _KEYS = 4, 32
_PADDING = 8  # Keeps the rows of a fragment in different banks.


def plan(q: Form, causal: bool, shape: cb.MatrixShape | None = None) -> Callable[..., None] | None:
    """A launch on `(q, k, v, lengths, out)`; `None` if the device has no product that suits."""
    (batch, heads, length, width), limits = q.shape, q.device.limits
    shapes = [shape] if shape else q.device.target.matrix_shapes
    fitting = [
        s
        for s in shapes
        if (s.inputs, s.accumulator) == (q.dtype, cb.f32)
        and limits.plane_dim % s.m == _KEYS % s.n == _KEYS % s.k == width % _KEYS == 0
        and limits.plane_dim <= s.m * s.n
        and _shared_bytes(s, width) <= limits.max_shared_bytes
    ]
    if not fitting:
        return None
    best = max(fitting, key=lambda s: s.m * s.n * s.k)
    cubes = batch * heads * cb.cdiv(length, _PLANES * best.m)
    return _kernel(width, causal, best)[cubes, _PLANES * limits.plane_dim]


def _shared_bytes(s: cb.MatrixShape, width: int) -> int:
    rows, narrow = _PLANES * s.m, s.inputs.itemsize
    staged = max(rows, 2 * _KEYS) * (width + _PADDING) * narrow
    return staged + rows * ((_KEYS + _PADDING) * (narrow + 4) + s.n * 4)


@cb.func
def _stage(to: Any, at: int, rows: int, x: Any, first: Any, width: int) -> None:
    """Starts to copy rows of `x` to those of `to` from `at`, with zeros past its end."""
    run = x.vector_width
    for piece in range(cb.UNIT_POS, rows * width // run, cb.CUBE_DIM):
        row, column = divmod(piece, width // run)
        cb.copy_async(
            to.vectorized(run), (at + row, column), x.vectorized(run), (first + row, column)
        )
    cb.commit_copies()


@functools.lru_cache(maxsize=256)
def _kernel(width: int, causal: bool, s: cb.MatrixShape) -> cb.Kernel:
    rows = _PLANES * s.m

    @cb.kernel
    def attention_in_fragments(q: Any, k: Any, v: Any, lengths: Any, out: Any) -> None:
        staged = cb.shared((max(rows, 2 * _KEYS), width + _PADDING), q.dtype, 16)
        scores = cb.shared((_PLANES, s.m, _KEYS + _PADDING), cb.f32, 16)[cb.PLANE_POS]
        weights = cb.shared((_PLANES, s.m, _KEYS + _PADDING), q.dtype, 16)[cb.PLANE_POS]
        fadings = cb.shared((_PLANES, s.m, s.n), cb.f32, 16)[cb.PLANE_POS]
        _, heads, length, _ = q.shape
        rest, place = divmod(cb.CUBE_POS, cb.cdiv(length, rows))
        batch, head = divmod(rest, heads)
        key_count = counted_keys(k, lengths, batch)
        shared_head, sharers = head // (heads // k.shape[1]), cb.PLANE_DIM // s.m
        sharer, row = cb.UNIT_POS_PLANE % sharers, cb.UNIT_POS_PLANE // sharers
        query = place * rows + cb.PLANE_POS * s.m + row
        run = min(4, _KEYS // sharers)
        runs = [first * sharers + sharer for first in range(_KEYS // sharers // run)]
        columns = [at * run + j for at in runs for j in range(run)]

        def own_part() -> list[Any]:
            return [x for at in runs for x in scores.vectorized(run)[row, at]]

        _stage(staged, 0, rows, q[batch, head], place * rows, width)
        cb.wait_copies()
        cb.sync_cube()
        queries = [cb.load_a(s, staged, cb.PLANE_POS * s.m, j) for j in range(0, width, s.k)]
        state, sums = no_keys(), [cb.fill_accumulator(s) for _ in range(0, width, s.n)]
        last = last_visible(query, length, key_count, causal)
        end = last_visible(place * rows + (rows - 1), length, key_count, causal) + 1
        for first in range(0, end, _KEYS):
            cb.sync_cube()
            _stage(staged, 0, _KEYS, k[batch, shared_head, :key_count], first, width)
            _stage(staged, _KEYS, _KEYS, v[batch, shared_head, :key_count], first, width)
            cb.wait_copies()
            cb.sync_cube()
            for key in cb.unroll(range(0, _KEYS, s.n)):
                total = cb.fill_accumulator(s)
                for j, part in enumerate(queries):
                    total = cb.mma(part, cb.load_b(s, staged, key, j * s.k, True), total)
                total.store(scores, 0, key)
            cb.sync_plane()
            pairs = zip(columns, own_part(), strict=True)
            seen = [HIDDEN if first + column > last else x for column, x in pairs]
            state, found, fading = state.absorb(seen, width, sharers)
            for j, at in enumerate(runs):
                weights.vectorized(run)[row, at] = cb.vec(*found[j * run :][:run])
            for column in cb.unroll(range(0, s.n, sharers)):
                fadings[row, column + sharer] = fading
            cb.sync_plane()
            factors = cb.load_accumulator(s, fadings)
            sums = [total.map(lambda x, y: x * y, factors) for total in sums]
            for key in cb.unroll(range(0, _KEYS, s.k)):
                part = cb.load_a(s, weights, 0, key)
                sums = [
                    cb.mma(part, cb.load_b(s, staged, _KEYS + key, j * s.n), total)
                    for j, total in enumerate(sums)
                ]

        normaliser = state.normaliser(sharers)
        for left in cb.unroll(range(0, width, _KEYS)):
            cb.sync_plane()
            for column in cb.unroll(range(0, _KEYS, s.n)):
                sums[(left + column) // s.n].store(scores, 0, column)
            cb.sync_plane()
            if query < length:
                for column, x in zip(columns, own_part(), strict=True):
                    out[batch, head, query, left + column] = x * normaliser

    return attention_in_fragments
