"""Maps the launch that the user asked for onto the grid of cubes that the hardware runs."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial, reduce

from cubelet.errors import CompileError, OverflowFault
from cubelet.ir import ops
from cubelet.ir.builder import Builder
from cubelet.ir.core import Kernel, Memory, Op, Report
from cubelet.ir.host import Formula, HostValue, Slot, ceil_div
from cubelet.ir.rewriter import Rewriter
from cubelet.ir.types import I32, U32
from cubelet.passes.structure import holds_any, unsigned

# Streaming kernels are limited by how fast cubes start; looping ones gain from an even spread.
_STREAMING_CUBE, _LOOPING_CUBE = 256, 128
# With counts in a tensor, the hardware runs this many cubes for each core, or this many in all.
_CUBES_PER_CORE, _CUBES_WITHOUT_CORE_COUNT = 16, 1024

_TOO_MANY_CUBES = Report(OverflowFault, "the cube counts ({}, {}, {}) overflow cb.index")


def runs_virtual_cubes(kernel: Kernel) -> bool:
    """Whether the lowered body is one loop, each of whose passes is one of the user's cubes."""
    signature = kernel.signature
    oversized = signature.oversized_grid and kernel.target.language != "llvm"
    return not signature.over_ndim and (oversized or signature.counts_argument is not None)


def check_cube_size(kernel: Kernel) -> Kernel:
    units, limit = kernel.signature.units_per_cube, kernel.target.limits.max_cube_dim
    if units > limit:
        raise CompileError(
            f"a cube of {units} units is past this device's limit of {limit}",
            kernel.location,
            "launch more cubes of fewer units: see `dev.limits.max_cube_dim`",
        )
    return kernel


def lower_cubes(kernel: Kernel) -> Kernel:
    """Sets the grid of a launch of cubes. Where the hardware cannot run that grid, or the host
    does not know it, each hardware cube runs several of the user's in a loop."""
    if kernel.signature.over_ndim:
        return kernel
    if runs_virtual_cubes(kernel):
        return _VirtualCubes(kernel).run()
    x, y, z = _host_counts(kernel)
    return dataclasses.replace(kernel, grid=(x, y, z))


def lower_over(kernel: Kernel, lanes: int = 1) -> Kernel:
    """Maps the positions of an `over` launch to the units of a GPU. With several `lanes`, a unit's
    position is the first of that many along the last axis."""
    if not kernel.signature.over_ndim:
        return kernel
    rewriter, index = Rewriter(kernel), kernel.signature.index_type
    b = rewriter.builder
    b.location = kernel.location
    loops = lanes == 1 and holds_any(kernel.body, (ops.FOR, ops.LOOP))
    units = min(_LOOPING_CUBE if loops else _STREAMING_CUBE, kernel.target.limits.max_cube_dim)
    lengths = lengths_of(kernel)
    counts = [*lengths[:-1], ceil_div(lengths[-1], lanes) if lanes > 1 else lengths[-1]]
    total = _product(counts)
    grid, cube = _spill(b, kernel, ceil_div(total, units), index.max // units + 1)
    # The grid overshoots by little, so a number that wraps is negative and fails the guard.
    unit = b.emit(ops.ADD, b.with_const(ops.MUL, cube, units), b.leaf(ops.UNIT_POS, index))

    def body() -> None:
        coordinates, rest = [], unit
        for count in reversed(counts[1:]):
            rest, coordinate = _divide(b, rest, count)
            coordinates.append(coordinate)
        coordinates = [rest, *reversed(coordinates)]
        coordinates[-1] = b.with_const(ops.MUL, coordinates[-1], lanes)
        flat = unit if lanes == 1 else coordinates[0]
        for length, coordinate in zip(lengths[1:], coordinates[1:], strict=True):
            if lanes > 1:
                flat = b.emit(ops.ADD, b.emit(ops.MUL, flat, b.param(length, index)), coordinate)
        for leaf in kernel.leaves():
            if leaf.code is ops.POSITION:
                rewriter.values[leaf] = flat if leaf.attr is None else coordinates[leaf.attr]
        rewriter.inline(kernel.body)

    b.if_(b.emit(ops.IN_RANGE, unit, b.param(total, index)), body)
    signature = dataclasses.replace(kernel.signature, cube_dim=(units, 1, 1))
    return rewriter.finish(grid=grid, signature=signature)


def lengths_of(kernel: Kernel) -> list[HostValue]:
    """The shape of an `over` launch. It has one axis if the kernel reads only the flat position."""
    lengths: list[HostValue] = [Slot("count", 0, k) for k in range(kernel.signature.over_ndim)]
    has_axes = any(leaf.code is ops.POSITION and leaf.attr is not None for leaf in kernel.leaves())
    return lengths if has_axes else [_product(lengths)]


def _host_counts(kernel: Kernel) -> list[HostValue]:
    return [Slot("count", 0, axis) if axis < kernel.signature.grid_ndim else 1 for axis in range(3)]


def _product(values: Sequence[HostValue]) -> HostValue:
    return reduce(partial(Formula, "mul"), [value for value in values if value != 1] or [1])


def _spill(
    b: Builder, kernel: Kernel, cubes: HostValue, most: int
) -> tuple[tuple[HostValue, HostValue, HostValue], Op]:
    """A grid that just covers `cubes`, which is at `most` that, and a cube's number in it."""
    index, width = kernel.signature.index_type, kernel.target.limits.max_cube_count[0]
    x = b.leaf(ops.CUBE_POS, index, 0)
    if most <= width:
        return (cubes, 1, 1), x
    rows = ceil_div(cubes, width)
    columns = ceil_div(cubes, rows)
    before = b.emit(ops.MUL, b.leaf(ops.CUBE_POS, index, 1), b.param(columns, index))
    return (columns, rows, 1), b.emit(ops.ADD, before, x)


def _divide(b: Builder, number: Op, divisor: HostValue) -> tuple[Op, Op]:
    """`divmod` of a number that is not negative, by a reciprocal that the host computes."""
    signed, wide = number.type.element, unsigned(number.type)
    n, d = b.convert(number, wide), b.param(divisor, wide)
    reciprocal = b.param(Formula("floordiv", signed.max, divisor), wide)
    quotient = b.emit(ops.MUL_HI, b.emit(ops.ADD, n, n), reciprocal)  # right, or one too small
    remainder = b.emit(ops.SUB, n, b.emit(ops.MUL, quotient, d))
    is_small = b.emit(ops.LE, d, remainder)
    quotient = b.emit(ops.ADD, quotient, b.convert(is_small, wide))
    remainder = b.emit(ops.SELECT, is_small, b.emit(ops.SUB, remainder, d), remainder)
    return b.convert(quotient, signed), b.convert(remainder, signed)


class _VirtualCubes(Rewriter):
    def run(self) -> Kernel:
        kernel, b, index = self.kernel, self.builder, self.kernel.signature.index_type
        b.location = kernel.location
        if kernel.signature.cluster_dim != (1, 1, 1):
            raise CompileError(
                "clusters need cube counts that are numbers within the device's limits",
                kernel.location,
                "drop `cluster_dim`, or see `dev.limits.max_cube_count`",
            )
        limits = kernel.target.limits
        cubes: HostValue
        if kernel.signature.counts_argument is None:
            counts = [b.param(count, index) for count in _host_counts(kernel)]
            most = min(index.max // 2, limits.max_cube_count[0] * limits.max_cube_count[1])
            cubes = Formula("min", _product(_host_counts(kernel)), most)
        else:
            counts = self._load_counts()
            cubes = most = limits.multiprocessors * _CUBES_PER_CORE or _CUBES_WITHOUT_CORE_COUNT
        grid, first = _spill(b, kernel, cubes, most)
        leaves = kernel.leaves()
        uses_shared = any(memory.space == "shared" for memory in kernel.memories())

        def body(cube: Op) -> None:
            above = b.emit(ops.QUOT, cube, counts[0])
            position = [
                b.emit(ops.REM, cube, counts[0]),
                b.emit(ops.REM, above, counts[1]),
                b.emit(ops.QUOT, above, counts[1]),
            ]
            for leaf in leaves:
                if leaf.code is ops.CUBE_POS:
                    self.values[leaf] = position[leaf.attr]
                elif type(leaf.attr) is Slot and leaf.attr.kind == "count":
                    self.values[leaf] = b.convert(counts[leaf.attr.axis], leaf.type.element)
            self.inline(kernel.body)
            if uses_shared:
                b.emit(ops.SYNC_CUBE)

        total = reduce(partial(b.emit, ops.MUL), counts)
        b.for_(first, total, b.param(_product(grid), index), (), body)
        return self.finish(grid=grid)

    def _load_counts(self) -> list[Op]:
        """The counts; zeros, after a fault, if the number of units does not fit the index type."""
        b, signature = self.builder, self.kernel.signature
        index, zero = signature.index_type, b.const(0, signature.index_type)
        tensor = Memory("global", U32, "counts", 0, 4, signature.counts_argument, frozen=True)
        loaded = [b.emit(ops.LOAD, b.const(axis, I32), b.true, attr=tensor) for axis in range(3)]
        counts = [b.convert(count, index) for count in loaded]
        units, fits, is_empty = b.const(signature.units_per_cube, index), b.true, b.false
        for count in counts:
            for condition in (b.emit(ops.LE, zero, count), b.emit(ops.MUL_FITS, units, count)):
                fits = b.emit(ops.AND, fits, condition)
            is_empty = b.emit(ops.OR, is_empty, b.emit(ops.EQ, count, zero))
            units = b.emit(ops.MUL, units, count)
        b.emit(ops.CHECK, b.emit(ops.OR, fits, is_empty), *loaded, attr=_TOO_MANY_CUBES)
        return [b.emit(ops.SELECT, fits, count, zero) for count in counts]
