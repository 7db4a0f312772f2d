"""Products with a few rows, such as a vector times a matrix. Their cost is that of reading `b`,
which they do once, along its dense axis, with no staging."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import cubelet as cb
from cubelet.ops.products.matmul_operands import Access, accesses_of, read_run
from cubelet.ops.products.tiling import (
    Epilogue,
    Output,
    Problem,
    Run,
    Tiling,
    finish,
    locate,
    splits_for,
    sum_type,
    tile_count,
    with_splits,
)
from cubelet.ops.teams import power_of_two

MOST_ROWS = 8
_GPU_UNITS = 128
_GPU_CUBES = 8  # For each multiprocessor, to keep enough loads in flight.
_MOST_SPLITS = 128


@functools.lru_cache(maxsize=1024)
def _dots_kernel(tiling: Tiling, accesses: Sequence[Access], epilogue: Epilogue) -> cb.Kernel:
    a_width, count = accesses[0].width if accesses[0].along_terms else 1, accesses[1].width

    @cb.kernel
    def matmul_by_dots(a: Any, b: Any, out: Any, *operands: Any) -> None:
        """The units of a plane share the terms of a few columns."""
        tile, runs = locate(cb.CUBE_POS, a, out, tiling), tiling.depth // count
        share = tiling.columns * cb.PLANE_DIM // cb.CUBE_DIM
        left = cb.PLANE_POS * share
        sums = [[sum_type(a.dtype)(0) for _ in range(share)] for _ in range(tiling.rows)]
        for step in range(tile.first, tile.end):
            for run in [
                step * runs + at + cb.UNIT_POS_PLANE for at in range(0, runs, cb.PLANE_DIM)
            ]:
                columns = [
                    read_run(b[tile.batch].T, tile.left + left + j, run, count, count)
                    for j in range(share)
                ]
                for i, line in enumerate(sums):
                    xs = read_run(a[tile.batch], i, run, count, a_width)
                    for j, ys in enumerate(columns):
                        for x, y in zip(xs, ys, strict=True):
                            line[j] += x * y
        totals = [cb.plane_sum(total) for line in sums for total in line]
        for place in range(cb.UNIT_POS_PLANE, len(totals), cb.PLANE_DIM):
            mine = totals[0]
            for other, total in enumerate(totals):
                mine = cb.select(place == other, total, mine)
            Output(out, epilogue, operands).write(
                tile, place // share, left + place % share, [mine]
            )

    return matmul_by_dots


@functools.lru_cache(maxsize=1024)
def _rows_kernel(tiling: Tiling, count: int, epilogue: Epilogue) -> cb.Kernel:
    @cb.kernel
    def matmul_by_rows(a: Any, b: Any, out: Any, *operands: Any) -> None:
        """Each row of units adds up multiples of some rows of `b`."""
        tile, dtype = locate(cb.CUBE_POS, a, out, tiling), sum_type(a.dtype)
        run = tile.left // count + cb.UNIT_POS_X
        sums = [[dtype(0) for _ in range(count)] for _ in range(tiling.rows)]
        for step in range(tile.first, tile.end):
            first = step * tiling.depth + cb.UNIT_POS_Y
            terms = [first + k for k in range(0, tiling.depth, cb.CUBE_DIM_Y)]
            rows = [read_run(b[tile.batch], k, run, count, count) for k in terms]
            for i, line in enumerate(sums):
                xs = [a[tile.batch].get((i, k), 0) for k in terms]
                for j in cb.unroll(range(count)):
                    line[j] += sum(x * ys[j] for x, ys in zip(xs, rows, strict=True))
            if cb.target().language == "llvm":
                cb.sync_cube()  # So that the thread goes along the rows, and not down the columns.
        partial = cb.shared((tiling.rows, cb.CUBE_DIM_Y, tiling.columns), dtype)
        for i, line in enumerate(sums):
            partial.vectorized(count)[i, cb.UNIT_POS_Y, cb.UNIT_POS_X] = cb.vec(*line)
        cb.sync_cube()
        for i in range(tiling.rows):
            for j in range(cb.UNIT_POS, tiling.columns, cb.CUBE_DIM):
                total = sum(partial[i, y, j] for y in range(cb.CUBE_DIM_Y))
                Output(out, epilogue, operands).write(tile, i, j, [total])

    return matmul_by_rows


def plan(problem: Problem) -> Run:
    (m, n, _), accesses = problem.sizes, accesses_of(problem)
    rows, count = power_of_two(m), accesses[1].width
    plane_dim, is_cpu = problem.device.limits.plane_dim, problem.device.target.language == "llvm"
    cubes = problem.multiprocessors * (1 if is_cpu else _GPU_CUBES)
    cube_dim: int | tuple[int, int]
    if accesses[1].along_terms:
        cube_dim = plane_dim if is_cpu else _GPU_UNITS
        share = max(1, 4 // rows) if is_cpu else min(rows, 4)
        runs = 1 if is_cpu else max(1, 4 // share)
        tiling = Tiling(rows, cube_dim // plane_dim * share, plane_dim * runs * count)
        kernel = functools.partial(_dots_kernel, tiling, accesses)
        cubes //= 1 if is_cpu else _GPU_CUBES
    else:
        count = min(count, 32 // rows * 4 // sum_type(problem.a.dtype).itemsize)
        cube_dim = (512 if n >= 512 else 64, 1) if is_cpu else (16, _GPU_UNITS // 16)
        tiling = Tiling(rows, cube_dim[0] * count, cube_dim[1] * 8)
        kernel = functools.partial(_rows_kernel, tiling, count)
    least_steps = (1 << 16) // (tiling.depth * tiling.columns) if is_cpu else 2
    return with_splits(
        problem,
        min(splits_for(problem, tiling, cubes, least_steps), _MOST_SPLITS),
        lambda shape, epilogue: kernel(epilogue)[tile_count(shape, tiling), cube_dim],
    )


@functools.lru_cache(maxsize=1024)
def short_sums_kernel(epilogue: Epilogue) -> cb.Kernel:
    """For sums too short to share anything: one unit for each element of `out`."""

    @cb.kernel
    def matmul_by_elements(a: Any, b: Any, out: Any, *operands: Any) -> None:
        position = cb.position()
        batch, i, j = position[:-2], position[-2], position[-1]
        total = sum_type(a.dtype)(0)
        for k in range(a.shape[-1]):
            total += a[batch][i, k] * b[batch].get((k, j), 0)
        out[position] = out.dtype(finish(epilogue, operands, position, total))

    return matmul_by_elements
