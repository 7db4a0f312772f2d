"""What all matrix products share: the order of tiles, their edges, split sums and the epilogue.

A kernel takes `a` [*batch, m, k], `b` [*batch, k, n], `out` [*batch, m, n] and the epilogue's
operands. It finds its tile with `locate`, sums it in its own way, and hands the sums to `write`.
`out` gives m and n, since `a` and `b` may be padded with zeros.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ir.types import DType
from cubelet.ops.plans import viewer
from cubelet.ops.teams import ACCESS_BYTES, multiprocessors
from cubelet.runtime.device import Device
from cubelet.runtime.strides import Shape
from cubelet.runtime.tensor import Form, allocate, form_of

Run = Callable[..., None]
"""Takes `a`, `b`, `out` and the epilogue's operands."""

# Cubes that run together cover this many rows of tiles, and so share operands in the cache.
_BAND = 8


class Tiling(NamedTuple):
    """A cube makes `rows` x `columns` of the product, `depth` terms at a time."""

    rows: int
    columns: int
    depth: int


class Epilogue(NamedTuple):
    """What happens to a finished sum."""

    function: Callable[..., Any] | None = None
    axes: tuple[tuple[int, ...] | None, ...] = ()
    """For each operand, the axes of `out` that it has; `None` for a number."""
    width: int = 1
    """A power of two that divides n."""


class Problem(NamedTuple):
    a: Form
    b: Form
    out: Form
    epilogue: Epilogue

    @property
    def device(self) -> Device:
        return self.out.device

    @property
    def sizes(self) -> tuple[int, int, int]:
        """m, n and k."""
        return self.out.shape[-2], self.out.shape[-1], min(self.a.shape[-1], self.b.shape[-2])

    @property
    def multiprocessors(self) -> int:
        return multiprocessors(self.device)


class Tile(NamedTuple):
    """A cube's share of the work."""

    batch: tuple[Any, ...]
    """Subscripts `a` and `b`."""
    matrix: tuple[Any, ...]
    """Subscripts `out`."""
    top: Any
    left: Any
    first: Any
    end: Any
    """The steps of `depth` terms to sum. There is at least one."""


def reshown(form: Form, shape: Sequence[int], strides: Sequence[int]) -> Form:
    return form_of(form.device, form.dtype, tuple(shape), tuple(strides), form.writable)


def view_of(old: Any, new: Any) -> Callable[[Any], Any]:
    return viewer(old, new.shape, new.strides) if isinstance(old, Form) else lambda number: number


def sum_type(dtype: DType) -> DType:
    """What products of `dtype` are summed in."""
    return dtype.register


def tile_count(shape: Sequence[Any], tiling: Tiling) -> Any:
    """Of an `out` of this shape, on the host or in a kernel."""
    count = cb.cdiv(shape[-2], tiling.rows) * cb.cdiv(shape[-1], tiling.columns)
    for length in shape[:-2]:
        count = count * length
    return count


@cb.func
def locate(index: Any, a: Any, out: Any, tiling: Tiling) -> Tile:
    """The tile with this number, which is below `tile_count(out.shape, tiling)`."""
    down, across = cb.cdiv(out.shape[-2], tiling.rows), cb.cdiv(out.shape[-1], tiling.columns)
    rest, within = divmod(index, down * across)
    band, within = divmod(within, _BAND * across)
    column, row = divmod(within, max(min(down - band * _BAND, _BAND), 1))
    matrix: list[Any] = []
    for length in out.shape[-3::-1]:
        rest, position = divmod(rest, length)
        matrix.insert(0, position)
    batch, first, end = tuple(matrix), 0, max(cb.cdiv(a.shape[-1], tiling.depth), 1)
    if out.ndim > a.ndim:
        share, longer = divmod(end, out.shape[0])
        split, batch = matrix[0], batch[1:]
        first = split * share + min(split, longer)
        end = first + share + (split < longer)
    # The clamps change nothing, but prove to the compiler that the corner is inside.
    top = cb.clamp((band * _BAND + row) * tiling.rows, 0, out.shape[-2] - 1)
    left = cb.clamp(column, 0, across - 1) * tiling.columns
    top = top // tiling.rows * tiling.rows
    return Tile(batch, tuple(matrix), top, left, first, end)


@cb.func
def finish(epilogue: Epilogue, operands: Sequence[Any], position: Sequence[Any], total: Any) -> Any:
    """The result at a position of `out`, before it is narrowed."""
    if epilogue.function is None:
        return total
    values = [
        x if axes is None else x[tuple(position[axis] for axis in axes)]
        for x, axes in zip(operands, epilogue.axes, strict=True)
    ]
    return epilogue.function(total, *values)


class Output(NamedTuple):
    """Where a kernel's sums go."""

    out: Any
    epilogue: Epilogue
    operands: Sequence[Any]

    @cb.func
    def write(self, tile: Tile, row: Any, column: Any, sums: Sequence[Any]) -> None:
        """Finishes consecutive sums of a row, at `[row, column]` of the tile, and drops those past
        the edge. Their number is a power of two that divides `column`."""
        out, i, left = self.out[tile.matrix], tile.top + row, tile.left + column
        width = min(len(sums), self.epilogue.width, out.vector_width)
        runs = out.vectorized(width)
        for first in cb.unroll(range(0, len(sums), width)):
            run = (left + first) // width
            if i < runs.shape[0] and run < runs.shape[1]:
                results = [
                    finish(self.epilogue, self.operands, (*tile.batch, i, run * width + j), total)
                    for j, total in enumerate(sums[first : first + width])
                ]
                # A store rounds floats, and two at a time.
                runs[i, run] = cb.vec(*(results if out.dtype.is_float else map(out.dtype, results)))


def splits_for(problem: Problem, tiling: Tiling, cubes: int, least_steps: int = 4) -> int:
    """Into how many parts to cut each sum, so that there are up to `cubes` tiles."""
    steps = problem.sizes[2] // tiling.depth
    return max(1, min(cubes // tile_count(problem.out.shape, tiling), steps // least_steps))


def with_splits(problem: Problem, splits: int, launcher: Callable[[Shape, Epilogue], Run]) -> Run:
    """Runs the launch that `launcher` gives for the shape of its `out` and its epilogue.

    With several splits, that `out` has a first axis for the partial sums. A second kernel adds
    them in order, so that the result repeats bit for bit.
    """
    shape, epilogue = problem.out.shape, problem.epilogue
    if splits == 1:
        return launcher(shape, epilogue)
    parts, dtype, device = (splits, *shape), sum_type(problem.a.dtype), problem.device
    multiply = launcher(parts, Epilogue(width=epilogue.width))
    add = _adding_kernel(epilogue).over(shape)

    def run(a: Any, b: Any, out: Any, *operands: Any) -> None:
        partial = allocate(parts, dtype, device)
        multiply(a, b, partial)
        add(partial, out, *operands)

    return run


@functools.lru_cache(maxsize=1024)
def _adding_kernel(epilogue: Epilogue) -> cb.Kernel:
    @cb.kernel
    def add_partial_products(partial: Any, out: Any, *operands: Any) -> None:
        position = cb.position()
        total = sum_type(partial.dtype)(0)
        for split in range(len(partial)):
            total += partial[(split, *position)]
        out[position] = out.dtype(finish(epilogue, operands, position, total))

    return add_partial_products


def whole_runs(length: int, dtype: DType) -> int:
    """The most elements that one access may move along an axis, with none left over."""
    return math.gcd(length, ACCESS_BYTES // dtype.itemsize)
