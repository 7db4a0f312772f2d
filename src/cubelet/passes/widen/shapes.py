"""How each value differs between the lanes of a vector of consecutive units."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from cubelet.ir import ops
from cubelet.ir.core import Effect, Kernel, Op, Region
from cubelet.ir.fold import constant_of
from cubelet.passes.structure import breaks_of, carried_of, holds_any, initial_of

# Bounding both keeps the distance between the first and last lanes far from any overflow.
_MOST = 1 << 20
_PLANE_WIDE = {*ops.PLANE_COMBINERS, ops.PLANE_ALL, ops.PLANE_ANY, ops.PLANE_BALLOT}
_LOADS = {ops.LOAD, ops.LOAD_WIDE, ops.ATOMIC_LOAD}


class Affine(NamedTuple):
    """Lane `k`, if active, holds `base + k * stride`, which wraps. A uniform value has stride zero.
    `base` is a multiple of the power of two `multiple`."""

    stride: int
    multiple: int = 1


UNIFORM = Affine(0)
Shape = Affine | None
"""`None` is varying: nothing is known."""


class Shapes:
    """The shape of each value, where `UNIT_POS`, or else the flat position and the position along
    `axis`, go up by one from lane to lane. Lane zero's `UNIT_POS` is a multiple of `lanes`."""

    def __init__(self, kernel: Kernel, lanes: int, axis: int | None = None) -> None:
        self.lanes = lanes
        self.divergent: set[Op] = set()
        """The `if`s whose arms, and the loops whose number of passes, may differ between lanes."""
        self._kernel = kernel
        self._axis = kernel.signature.over_ndim - 1 if axis is None else axis
        self._shapes: dict[Op, Shape] = {}
        self._has_barriers = holds_any(kernel.body, ops.CUBE_BARRIERS)
        self._changed = lanes > 1
        while self._changed:
            self._changed = False
            self._scan(kernel.body)

    def of(self, value: Op) -> Shape:
        if self.lanes == 1:
            return UNIFORM
        if value not in self._shapes:
            self._shapes[value] = self._of_leaf(value)
        return self._shapes[value]

    def stride(self, value: Op) -> int | None:
        """Zero for a uniform value, and `None` for a varying one."""
        shape = self.of(value)
        return None if shape is None else shape.stride

    def are_uniform(self, values: Iterable[Op]) -> bool:
        return all(self.stride(value) == 0 for value in values)

    def _of_leaf(self, leaf: Op) -> Shape:
        if leaf.code is ops.UNIT_POS:
            return Affine(1, self.lanes)
        if leaf.code is ops.POSITION and leaf.attr in (None, self._axis):
            return Affine(1)
        if leaf.code is ops.CONST and leaf.type.element.is_integer:
            return Affine(0, _lowest_bit(leaf.attr))
        return UNIFORM

    def _scan(self, region: Region) -> None:
        for op in region.ops:
            if op.regions:
                self._scan_control(op)
            else:
                shape = self._of_op(op)
                for value in (op, *op.results):
                    self._shapes[value] = shape

    def _joined(self, values: Iterable[Op]) -> Shape:
        shapes = list(map(self.of, values))
        known = [shape for shape in shapes if shape is not None]
        if len(known) < len(shapes) or len({shape.stride for shape in known}) > 1:
            return None
        return min(known)

    def _scan_control(self, op: Op) -> None:
        region, shapes = op.regions[0], self._shapes
        if op.code is ops.IF:
            self._scan(region)
            self._scan(op.regions[1])
            conditions, sources = list(op.args), [r.yields for r in op.regions]
        else:
            conditions, sources = self._scan_loop(op)
        # The language has made the conditions around a barrier uniform, seen from here or not.
        if not self.are_uniform(conditions) and not (
            self._has_barriers and any(holds_any(r, ops.CUBE_BARRIERS) for r in op.regions)
        ):
            self.divergent.add(op)
        for result, *values in zip(op.results, *sources, strict=True):
            shapes[result] = None if op in self.divergent else self._joined(values)

    def _scan_loop(self, op: Op) -> tuple[list[Op], list[tuple[Op, ...]]]:
        """Returns what decides when the loop ends, and what its results may be."""
        region, shapes, carried = op.regions[0], self._shapes, tuple(carried_of(op))
        conditions: list[Op] = []
        if op.code is ops.FOR:
            start, step = self.of(op.args[0]), self.of(op.args[2])
            shapes[region.params[0]] = None
            if start and step and not step.stride:
                shapes[region.params[0]] = Affine(start.stride, min(start.multiple, step.multiple))
            conditions += op.args[:3]
        for param, initial in zip(carried, initial_of(op), strict=True):
            shapes[param] = self._joined((initial, param) if param in shapes else (initial,))
        self._scan(region)
        for param, following in zip(carried, region.yields, strict=True):
            before, shapes[param] = shapes[param], self._joined((param, following))
            self._changed |= before != shapes[param]
        breaks = breaks_of(op)
        conditions += [exit.args[0] for exit in breaks]
        return conditions, [carried, *(exit.args[1:] for exit in breaks)]

    def _of_op(self, op: Op) -> Shape:
        code = op.code
        if code.effect is Effect.PURE:
            shapes = [shape for shape in map(self.of, op.args) if shape]
            return self._of_pure(op, *shapes) if len(shapes) == len(op.args) else None
        if code in _LOADS:
            return UNIFORM if op.attr.space != "local" and self.are_uniform(op.args) else None
        if code is ops.PLANE_SHUFFLE:
            reaches_all = op.attr and constant_of(op.args[1]) in range(self.lanes)
            return UNIFORM if reaches_all or self.are_uniform(op.args[:1]) else None
        return UNIFORM if code in _PLANE_WIDE or code is ops.UNIFORM_LOAD else None

    def _of_pure(self, op: Op, x: Affine, y: Affine = UNIFORM, z: Affine = UNIFORM) -> Shape:
        code, dtype, source = op.code, op.type.element, op.args[-1].type.element
        if source.is_integer and code in (ops.LT, ops.LE, ops.IN_RANGE):
            moving, bound = (y, x) if code is ops.LE else (x, y)
            if not bound.stride and self._stays_within(moving, bound.multiple):
                return UNIFORM
        elif source.is_integer and dtype.is_integer and (shape := self._of_integer(op, x, y, z)):
            is_bounded = abs(shape.stride) <= _MOST
            return Affine(shape.stride, min(shape.multiple, _MOST)) if is_bounded else None
        return None if x.stride or y.stride or z.stride else UNIFORM

    def _of_integer(self, op: Op, x: Affine, y: Affine, z: Affine) -> Shape:
        code, number = op.code, constant_of(op.args[-1])
        if code in (ops.ADD, ops.SUB):
            sign = 1 if code is ops.ADD else -1
            return Affine(x.stride + sign * y.stride, min(x.multiple, y.multiple))
        if code is ops.NEG:
            return Affine(-x.stride, x.multiple)
        if code in (ops.CONVERT, ops.BITCAST):
            may_have_wrapped = op.type.element.bits > op.args[0].type.element.bits
            return None if may_have_wrapped and not self._stays_within(x, _MOST) else x
        if code is ops.SELECT:
            return None if x.stride or y.stride != z.stride else min(y, z)
        if code is ops.MUL and (number is not None or not (x.stride or y.stride)):
            return Affine(x.stride * (number or 0), x.multiple * y.multiple)
        if number is None:
            return None
        if code in (ops.SHL, ops.SHR) and 0 <= number < op.type.element.bits:
            if code is ops.SHL:
                return Affine(x.stride << number, x.multiple << number)
            return UNIFORM if self._stays_within(x, 1 << number) else None
        if code is ops.AND:
            if self._stays_within(x, _lowest_bit(number)):
                return Affine(0, _lowest_bit(number))
            return x if self._stays_within(x, _lowest_bit(number + 1)) else None
        if code in (ops.QUOT, ops.REM) and number > 0 and self._stays_within(x, y.multiple):
            return UNIFORM if code is ops.QUOT else Affine(x.stride, min(x.multiple, y.multiple))
        return None

    def _stays_within(self, shape: Affine, block: int) -> bool:
        """Whether all lanes lie in one aligned block of this size, a power of two."""
        return 0 <= shape.stride * (self.lanes - 1) < min(shape.multiple, block)


def _lowest_bit(number: int) -> int:
    return min(number & -number or _MOST, _MOST)
