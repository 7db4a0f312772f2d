"""Products on a GPU. Tiles of the operands pass through shared memory, and the next are on their
way while one is multiplied: by each unit's own scalars, or by cooperative matrices."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ir.target import MatrixShape
from cubelet.ir.types import DType
from cubelet.ops.products.matmul_operands import Access, accesses_of, read_run
from cubelet.ops.products.tiling import (
    Epilogue,
    Output,
    Problem,
    Run,
    Tile,
    Tiling,
    locate,
    splits_for,
    sum_type,
    tile_count,
    with_splits,
)
from cubelet.ops.teams import ACCESS_BYTES

_QUAD = 4
_LEAST_TERMS = 256  # In a part of a split sum.
_WORTH_SPLITTING = 2048  # Terms for each part, past which splitting beats smaller tiles.
_MOST_LOADS = 40  # That a unit has in flight.
_BUSY_UNITS = 256  # On each multiprocessor.
# In fragments, a tile's rows, columns and depth, and a plane's rows and columns. Then `places`.
_FRAGMENT_COUNTS = [
    (8, 16, 4, 4, 4, 2),
    (8, 16, 2, 4, 4, 2),
    (8, 8, 2, 4, 4, 1),
    (4, 8, 2, 2, 4, 2),
    (4, 4, 2, 2, 2, 2),
    (2, 4, 4, 1, 2, 2),
]


class Scalars(NamedTuple):
    """Each unit sums `rows` x `columns` of the tile, in blocks of four by four."""

    tiling: Tiling
    rows: int
    columns: int
    places: int = 2
    """How many tiles of each operand shared memory holds: one or two."""

    @property
    def units(self) -> int:
        return self.tiling.rows * self.tiling.columns // (self.rows * self.columns)

    def layout(self, dtype: DType, access: Access) -> tuple[DType, bool]:
        """The type of a shared tile, and whether its terms are neighbours."""
        return sum_type(dtype), False

    def _quads(self) -> tuple[list[Any], list[Any]]:
        """The unit's blocks down and across. Four neighbouring units form a square, which lets the
        hardware serve two of them with each read of shared memory."""
        down, across = self.tiling.rows // self.rows, self.tiling.columns // self.columns
        square, corner = divmod(cb.UNIT_POS, 4)
        y = square // (across // 2) * 2 + corner // 2
        x = square % (across // 2) * 2 + corner % 2
        return (
            [y + down * i for i in range(self.rows // _QUAD)],
            [x + across * j for j in range(self.columns // _QUAD)],
        )

    def zeros(self, dtype: DType) -> list[list[Any]]:
        return [[sum_type(dtype)(0) for _ in range(self.columns)] for _ in range(self.rows)]

    @cb.func
    def multiply(self, a: Any, b: Any, sums: list[list[Any]]) -> list[list[Any]]:
        terms = range(self.tiling.depth)
        if self.rows > _QUAD:
            return self._add_terms(a, b, cb.unroll(terms), sums)
        # With registers to spare, a step is summed apart, which keeps long sums more exact.
        parts = self._add_terms(a, b, terms, self.zeros(a.dtype))
        return [
            [total + part for total, part in zip(*lines, strict=True)]
            for lines in zip(sums, parts, strict=True)
        ]

    @cb.func
    def _add_terms(self, a: Any, b: Any, terms: Any, sums: list[list[Any]]) -> list[list[Any]]:
        rows, columns = self._quads()
        for k in terms:
            xs = [x for quad in rows for x in a.vectorized(_QUAD)[k, quad]]
            ys = [y for quad in columns for y in b.vectorized(_QUAD)[k, quad]]
            sums = [
                [x * y + total for y, total in zip(ys, line, strict=True)]
                for x, line in zip(xs, sums, strict=True)
            ]
        return sums

    @cb.func
    def write(self, output: Output, tile: Tile, sums: list[list[Any]]) -> None:
        rows, columns = self._quads()
        for i in range(self.rows):
            row = (rows[0] + i // _QUAD * (self.tiling.rows // self.rows)) * _QUAD + i % _QUAD
            for j, quad in enumerate(columns):
                output.write(tile, row, quad * _QUAD, sums[0][j * _QUAD :][:_QUAD])
            sums = _advanced(sums)


class Fragments(NamedTuple):
    """Each plane sums `rows` x `columns` of the tile, in cooperative matrices."""

    tiling: Tiling
    rows: int
    columns: int
    shape: MatrixShape
    plane_dim: int
    places: int = 2

    @property
    def units(self) -> int:
        return self.tiling.rows * self.tiling.columns // (self.rows * self.columns) * self.plane_dim

    def layout(self, dtype: DType, access: Access) -> tuple[DType, bool]:
        """The hardware turns only 16-bit elements as it loads them."""
        return dtype, access.along_terms or dtype.bits < 16

    def _corner(self) -> tuple[Any, Any]:
        down, across = divmod(cb.PLANE_POS, self.tiling.columns // self.columns)
        return down * self.rows, across * self.columns

    def zeros(self, dtype: DType) -> list[list[Any]]:
        s = self.shape
        return [
            [cb.fill_accumulator(s) for _ in range(self.columns // s.n)]
            for _ in range(self.rows // s.m)
        ]

    @cb.func
    def multiply(self, a: Any, b: Any, sums: list[list[Any]]) -> list[list[Any]]:
        s, (top, left) = self.shape, self._corner()
        for k in cb.unroll(range(0, self.tiling.depth, s.k)):
            xs = [cb.load_a(s, a.T, top + i, k) for i in range(0, self.rows, s.m)]
            ys = [cb.load_b(s, b, k, left + j) for j in range(0, self.columns, s.n)]
            sums = [
                [cb.mma(x, y, total) for y, total in zip(ys, line, strict=True)]
                for x, line in zip(xs, sums, strict=True)
            ]
        return sums

    @cb.func
    def write(self, output: Output, tile: Tile, sums: list[list[Any]]) -> None:
        """Through shared memory, which gives each unit neighbouring sums at known places."""
        s, (top, left) = self.shape, self._corner()
        cb.sync_cube()
        shape = (cb.CUBE_DIM // cb.PLANE_DIM, s.m, self.columns + 2 * _QUAD)
        band = cb.shared(shape, s.accumulator, align=ACCESS_BYTES)[cb.PLANE_POS]
        quads = self.columns // _QUAD
        for i in range(0, self.rows, s.m):
            for j, fragment in enumerate(sums[0]):
                fragment.store(band, 0, j * s.n)
            cb.sync_plane()
            for piece in range(cb.UNIT_POS_PLANE, s.m * quads, cb.PLANE_DIM):
                row, quad = divmod(piece, quads)
                values = list(band.vectorized(_QUAD)[row, quad])
                output.write(tile, top + i + row, left + quad * _QUAD, values)
            cb.sync_plane()
            sums = _advanced(sums)


Multiplier = Scalars | Fragments


def _advanced(lines: list[list[Any]]) -> list[list[Any]]:
    """Brings the next line to the front. A run-time loop can so walk through registers, and the
    epilogue is compiled for only one line."""
    return [list(line) for line in (*lines[1:], lines[-1])]


class _Stage:
    """Moves tiles of one operand, seen as [terms, outputs], to its places in shared memory."""

    def __init__(
        self, x: Any, access: Access, first_output: Any, outputs: int, multiplier: Multiplier
    ) -> None:
        self.source = x.T if access.along_terms else x
        self.access, self.first_output = access, first_output
        self.shape = (multiplier.tiling.depth, outputs)
        dtype, self.along_terms = multiplier.layout(x.dtype, access)
        shape = (multiplier.places, *_padded(self.shape, dtype, self.along_terms))
        self.tiles = cb.shared(shape, dtype, ACCESS_BYTES)

    def _pieces(self) -> tuple[int, list[tuple[Any, Any]]]:
        """How many neighbours the unit moves at a time, and the line and run of each such piece."""
        lines, length = self.shape[::-1] if self.access.along_terms else self.shape
        width = min(self.access.width, self.source.vector_width)
        count = min(width, length, lines * length // cb.CUBE_DIM)
        runs = length // count
        line, run = divmod(cb.UNIT_POS, runs)
        moves = [divmod(piece, runs) for piece in range(0, lines * runs, cb.CUBE_DIM)]
        return count, [(line + down, run + along) for down, along in moves]

    def fetch(self, step: Any) -> list[list[Any]]:
        count, pieces = self._pieces()
        corner = (step * self.shape[0], self.first_output)
        top, left = corner[::-1] if self.access.along_terms else corner
        return [read_run(self.source, top + i, left // count + j, count, count) for i, j in pieces]

    def put(self, place: Any, runs: list[list[Any]]) -> None:
        tile, (count, pieces) = self.tiles[place], self._pieces()
        for (i, j), values in zip(pieces, runs, strict=True):
            if self.along_terms == self.access.along_terms:
                tile.vectorized(count)[i, j] = cb.vec(*values)
            else:
                for k, value in enumerate(values):
                    tile[j * count + k, i] = value

    def tile(self, place: Any) -> Any:
        return self.tiles[place].T if self.along_terms else self.tiles[place]


def _padded(shape: tuple[int, int], dtype: DType, along_terms: bool) -> tuple[int, int]:
    """Of a shared tile. The padding spreads its lines over the banks."""
    lines, length = shape[::-1] if along_terms else shape
    return lines, length + ACCESS_BYTES // dtype.itemsize


@functools.lru_cache(maxsize=1024)
def _kernel(
    multiplier: Multiplier, accesses: Sequence[Access], epilogue: Epilogue, is_filled: bool
) -> cb.Kernel:
    """`is_filled`: the first tiles are fetched ahead of the loop, and not by its first passes."""
    tiling, places = multiplier.tiling, multiplier.places

    @cb.kernel
    def matmul_in_tiles(a: Any, b: Any, out: Any, *operands: Any) -> None:
        tile = locate(cb.CUBE_POS, a, out, tiling)
        stages = (
            _Stage(a[tile.batch].T, accesses[0], tile.top, tiling.rows, multiplier),
            _Stage(b[tile.batch], accesses[1], tile.left, tiling.columns, multiplier),
        )
        sums = multiplier.zeros(a.dtype)
        if is_filled:
            for step in [tile.first + place for place in range(places)]:
                for stage in stages:
                    stage.put(step % places, stage.fetch(step))
            cb.sync_cube()
        for step in range(tile.first - (0 if is_filled else places), tile.end):
            place, ahead = step & (places - 1), [stage.fetch(step + places) for stage in stages]
            if places == 1:
                cb.sync_cube()
            if is_filled or step >= tile.first:
                sums = multiplier.multiply(stages[0].tile(place), stages[1].tile(place), sums)
            cb.sync_cube()
            for stage, runs in zip(stages, ahead, strict=True):
                stage.put(place, runs)
        multiplier.write(Output(out, epilogue, operands), tile, sums)

    return matmul_in_tiles


def matrix_shape_for(problem: Problem) -> MatrixShape | None:
    """The hardware's largest product of the operands' type, if it has one."""
    types = (problem.a.dtype, sum_type(problem.a.dtype))
    shapes = [s for s in problem.device.target.matrix_shapes if (s.inputs, s.accumulator) == types]
    is_narrow = problem.a.dtype.bits < 32  # A driver may round the factors of an f32 product.
    return max(shapes, key=lambda s: s.m * s.n * s.k) if shapes and is_narrow else None


def _multipliers(problem: Problem) -> list[Multiplier]:
    """From the fastest on a large product to the smallest."""
    plane_dim = problem.device.limits.plane_dim
    if s := matrix_shape_for(problem):
        side = max(s.m, s.n)
        return [
            Fragments(Tiling(m * side, n * side, k * s.k), i * side, j * side, s, plane_dim, places)
            for m, n, k, i, j, places in _FRAGMENT_COUNTS
        ]
    small: list[Multiplier] = [Scalars(Tiling(64, 64, 16), 4, 4), Scalars(Tiling(32, 32, 16), 4, 4)]
    return small if problem.a.dtype.bits > 32 else [Scalars(Tiling(64, 128, 16), 8, 8), *small]


def _fits(multiplier: Multiplier, problem: Problem) -> bool:
    tiling, limits, nbytes = multiplier.tiling, problem.device.limits, 0
    for access, outputs in zip(accesses_of(problem), tiling[:2], strict=True):
        dtype, along_terms = multiplier.layout(problem.a.dtype, access)
        nbytes += math.prod(_padded((tiling.depth, outputs), dtype, along_terms)) * dtype.itemsize
    return (
        multiplier.places * nbytes <= limits.max_shared_bytes
        and multiplier.units <= limits.max_cube_dim
    )


def _busy_count(multiplier: Multiplier, problem: Problem) -> int:
    """How many cubes keep the device busy."""
    return problem.multiprocessors * max(1, _BUSY_UNITS // multiplier.units)


def _choose(problem: Problem) -> Multiplier:
    """The largest tiles that are mostly full, that are enough, and whose loads fit in registers."""
    (m, n, k), candidates = problem.sizes, [x for x in _multipliers(problem) if _fits(x, problem)]
    left, right = accesses_of(problem)
    for multiplier in candidates:
        rows, columns, depth = multiplier.tiling
        loads = (rows // left.width + columns // right.width) * depth // multiplier.units
        is_full = 2 * m > rows and 2 * n > columns
        cubes = tile_count(problem.out.shape, multiplier.tiling) * max(1, k // _WORTH_SPLITTING)
        if is_full and loads <= _MOST_LOADS and 4 * cubes >= 3 * _busy_count(multiplier, problem):
            return multiplier
    return candidates[-1]


def plan(problem: Problem) -> Run:
    # Drivers other than CUDA's delay the loads, unless a branch parts them from the product.
    return plan_with(problem, _choose(problem), problem.device.target.language == "ptx")


def plan_with(problem: Problem, chosen: Multiplier, is_filled: bool) -> Run:
    tiling, accesses, cubes = chosen.tiling, accesses_of(problem), _busy_count(chosen, problem)
    return with_splits(
        problem,
        splits_for(problem, tiling, cubes, least_steps=_LEAST_TERMS // tiling.depth),
        lambda shape, epilogue: _kernel(chosen, accesses, epilogue, is_filled)[
            tile_count(shape, tiling), chosen.units
        ],
    )
