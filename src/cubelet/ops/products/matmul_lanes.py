"""Products on the CPU. A cube is one vector register wide. It packs a block of `b` that stays in
the second-level cache, and runs six rows of `a` at a time across it, with the sums in registers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import cubelet as cb
from cubelet.ir.types import DType
from cubelet.ops.products.matmul_operands import Access, accesses_of
from cubelet.ops.products.tiling import (
    Epilogue,
    Output,
    Problem,
    Run,
    Tiling,
    locate,
    splits_for,
    sum_type,
    tile_count,
    with_splits,
)

_ROWS = 6
_MOST_ROWS, _MOST_COLUMNS = 86 * _ROWS, 256
_DEPTH_BYTES = 1024
_PADDING = 16  # Keeps neighbouring rows out of each other's cache sets.
_LEAST_WORK = 1 << 19  # Multiplications that are worth another thread.


def _most_rows(dtype: DType) -> int:
    """Half as many of 64 bits, so that the sums fit in shared memory."""
    return _MOST_ROWS * 32 // dtype.bits


@cb.func
def _pack_rows(a: Any, access: Access, top: Any, first: Any, terms: Any, rows: Any) -> None:
    if access.along_terms:
        for k in range(cb.UNIT_POS, terms, cb.CUBE_DIM):
            for i in cb.unroll(range(_ROWS)):
                rows[i, k] = a.get((top + i, first + k), 0)
    else:
        for k in range(terms):
            for i in range(cb.UNIT_POS, _ROWS, cb.CUBE_DIM):
                rows[i, k] = a.get((top + i, first + k), 0)


@cb.func
def _pack_panels(
    b: Any, access: Access, left: Any, first: Any, terms: Any, count: Any, panels: Any
) -> None:
    width = panels.shape[2]
    if access.along_terms:
        for panel in range(count):
            for j in range(width):
                for k in range(cb.UNIT_POS, terms, cb.CUBE_DIM):
                    panels[panel, k, j] = b.get((first + k, left + panel * width + j), 0)
    else:
        for k in range(terms):
            for panel in range(count):
                for j in [cb.UNIT_POS + at for at in range(0, width, cb.CUBE_DIM)]:
                    panels[panel, k, j] = b.get((first + k, left + panel * width + j), 0)


@cb.func
def _multiply(rows: Any, panel: Any, terms: Any, columns: Sequence[Any]) -> list[list[Any]]:
    sums = [[panel.dtype(0) for _ in columns] for _ in range(_ROWS)]
    for k in range(terms):
        ys = [panel[k, j] for j in columns]
        for i, line in enumerate(sums):
            x = rows[i, k]
            for j, y in enumerate(ys):
                line[j] += x * y
    return sums


@functools.lru_cache(maxsize=1024)
def _kernel(width: int, depth: int, accesses: Sequence[Access], epilogue: Epilogue) -> cb.Kernel:
    @cb.kernel
    def matmul_in_lanes(size: tuple[int, int], a: Any, b: Any, out: Any, *operands: Any) -> None:
        tile, dtype = locate(cb.CUBE_POS, a, out, Tiling(*size, depth)), sum_type(a.dtype)
        height = min(size[0], out.shape[-2] - tile.top, _most_rows(dtype))
        length = min(size[1], out.shape[-1] - tile.left, _MOST_COLUMNS)
        count, columns = (
            cb.cdiv(length, width),
            [cb.UNIT_POS + j for j in range(0, width, cb.CUBE_DIM)],
        )
        panels = cb.shared((_MOST_COLUMNS // width, depth + 1, width), dtype, align=64)
        totals = cb.shared((_most_rows(dtype), _MOST_COLUMNS + _PADDING), dtype, align=64)
        rows = cb.shared((_ROWS, depth + _PADDING), dtype, align=64)
        for step in range(tile.first, tile.end):
            first = step * depth
            terms = min(a.shape[-1] - first, depth)
            _pack_panels(b[tile.batch], accesses[1], tile.left, first, terms, count, panels)
            for band in range(cb.cdiv(height, _ROWS)):
                _pack_rows(a[tile.batch], accesses[0], tile.top + band * _ROWS, first, terms, rows)
                cb.sync_cube()
                for panel in range(count):
                    for i, line in enumerate(_multiply(rows, panels[panel], terms, columns)):
                        for j, total in zip(columns, line, strict=True):
                            at = (band * _ROWS + i, panel * width + j)
                            totals[at] = totals[at] + total if step > tile.first else total
                cb.sync_cube()
        output = Output(out, epilogue, operands)
        for i in range(height):
            for j in range(cb.UNIT_POS, length, cb.CUBE_DIM):
                output.write(tile, i, j, [totals[i, j]])

    return matmul_in_lanes


def _even_parts(length: int, parts: int, multiple: int) -> int:
    return int(cb.cdiv(cb.cdiv(length, parts), multiple)) * multiple


def _tiling(problem: Problem, width: int, depth: int, threads: int) -> Tiling:
    """Equal tiles, as large as they may be while the threads get about as many each."""
    (m, n, _), shape = problem.sizes, problem.out.shape
    down, across = cb.cdiv(m, _most_rows(sum_type(problem.a.dtype))), cb.cdiv(n, _MOST_COLUMNS)
    while True:
        tiling = Tiling(_even_parts(m, down, _ROWS), _even_parts(n, across, width), depth)
        count = tile_count(shape, tiling)
        if count >= 0.85 * cb.cdiv(count, threads) * threads or max(tiling[:2]) <= 64:
            return tiling
        down, across = (down + 1, across) if tiling.rows > tiling.columns else (down, across + 1)


def plan(problem: Problem) -> Run:
    features, itemsize = problem.device.target.features, sum_type(problem.a.dtype).itemsize
    lanes = (64 if "vector512" in features else 32 if "vector256" in features else 16) // itemsize
    width, depth = lanes * (4 if "registers32" in features else 2), _DEPTH_BYTES // itemsize
    work = math.prod(problem.out.shape) * problem.sizes[2]
    threads = min(problem.multiprocessors, cb.cdiv(work, _LEAST_WORK))
    tiling, accesses = _tiling(problem, width, depth, threads), accesses_of(problem)

    def launcher(shape: Sequence[int], epilogue: Epilogue) -> Run:
        launch = _kernel(width, depth, accesses, epilogue)[tile_count(shape, tiling), lanes]
        return functools.partial(launch, tiling[:2])

    return with_splits(problem, splits_for(problem, tiling, threads), launcher)
