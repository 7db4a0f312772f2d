"""What each scalar value has become while a kernel is widened, and which lanes are active."""

from __future__ import annotations

from functools import cached_property, partial, reduce

from cubelet.ir import ops
from cubelet.ir.builder import Builder
from cubelet.ir.core import Kernel, Memory, Op
from cubelet.ir.types import BOOL
from cubelet.passes.widen.guesses import Guesses
from cubelet.passes.widen.lanes import Lanes
from cubelet.passes.widen.partials import Partials, used_values
from cubelet.passes.widen.shapes import Shapes

# On affine operands, the lanes in which these hold are consecutive.
_INTERVALS = {ops.LT, ops.LE, ops.IN_RANGE, ops.ADD_FITS, ops.SUB_FITS, ops.MUL_FITS}
_PREDICATE_DEPTH = 6


class WideningState(Lanes):
    """Code runs only while some lane is active, and inactive lanes hold anything."""

    def __init__(
        self, kernel: Kernel, builder: Builder, shapes: Shapes, partials: Partials
    ) -> None:
        super().__init__(builder, shapes.lanes)
        self.kernel = kernel
        self.shapes = shapes
        self.guesses = Guesses(shapes)
        self.partials = partials
        self.mask = self.full
        self.values: dict[Op, Op] = {}
        """A vector for each varying value, and lane zero's scalar for the others."""
        self.passed: dict[Op, Op] = {}
        """For each varying condition checked on the way here, whether no active lane failed it."""
        self.streams: dict[Op, Op] = {}
        """The contiguous stores that may bypass the cache, and whether they should."""
        self.tiled: dict[Op, tuple[Memory, Op]] = {}
        """The accesses that go to a tile for now, and the offset of their vector in it."""
        self.locals: dict[Memory, Memory] = {}
        """Each local array, with the lanes' copies of an element side by side."""

    @cached_property
    def used(self) -> set[Op]:
        return used_values(self.kernel)

    @cached_property
    def leaves(self) -> list[Op]:
        return self.kernel.leaves()

    def value(self, old: Op) -> Op:
        return self.values.get(old) or self.builder.leaf(old.code, old.type, old.attr)

    def scalar(self, old: Op) -> Op:
        """Lane zero."""
        return self.extract(self.value(old), 0)

    def vector(self, old: Op) -> Op:
        return self.progression(self.value(old), self.shapes.stride(old) or 0)

    def compact(self, old: Op) -> Op:
        """A scalar if the value is uniform, else a vector."""
        return self.value(old) if self.shapes.stride(old) == 0 else self.vector(old)

    def shaped_like(self, model: Op, old: Op) -> Op:
        return self.vector(old) if self.shapes.of(model) is None else self.value(old)

    def in_lane(self, old: Op, lane: Op) -> Op:
        b, value, stride = self.builder, self.value(old), self.shapes.stride(old)
        if not stride:
            return self.extract(value, lane)
        distance = b.with_const(ops.MUL, b.convert(lane, value.type.element), stride)
        return b.emit(ops.ADD, value, distance)

    def guard(self, old: Op, depth: int = _PREDICATE_DEPTH) -> tuple[Op, Op]:
        """An access's guard as a scalar and a mask of active lanes, both of which must hold.
        Outputs are unspecified after a fault, so one lane's failed check stops them all."""
        if old in self.passed:
            return self.passed[old], self.mask
        if self.shapes.of(old):
            return self.likely(self.value(old)), self.mask
        if old.code is ops.AND and depth:
            (a, a_lanes), (b, b_lanes) = (self.guard(arg, depth - 1) for arg in old.args)
            return self.likely(self.both(a, b)), self.both(a_lanes, b_lanes)
        return self.builder.true, self.both(self.mask, self.value(old))

    def surely(self, old: Op, truth: bool, depth: int = _PREDICATE_DEPTH) -> Op:
        """A scalar test, which passes only if the condition is `truth` in every lane."""
        b, code = self.builder, old.code
        if self.shapes.of(old):
            return self.value(old) if truth else b.not_(self.value(old))
        if code is ops.NOT:
            return self.surely(old.args[0], not truth, depth)
        if code in (ops.AND, ops.OR) and depth:
            parts = (self.surely(arg, truth, depth - 1) for arg in old.args)
            return b.emit(ops.AND if (code is ops.AND) == truth else ops.OR, *parts)
        if not old.args or old.args[0].type is BOOL or not all(map(self.shapes.of, old.args)):
            return b.false
        moving = [arg for arg in old.args if self.shapes.stride(arg)]
        if code is ops.MUL_FITS and len(moving) > 1:
            return b.false
        ends = [[self._end(arg, last) for arg in old.args] for last in (False, True)]
        if code in (ops.LT, ops.LE) and not truth:
            tests = [b.not_(b.emit(code, *operands)) for operands in ends]
        elif code in _INTERVALS and truth:
            tests = [b.emit(code, *operands) for operands in ends]
            if code is ops.IN_RANGE and old.args[0].type.element.kind == "i":
                moving = [arg for arg in moving if arg is old.args[1]]
        elif code is (ops.NE if truth else ops.EQ):
            sides = (self.both(*(b.emit(ops.LT, *pair[::k]) for pair in ends)) for k in (1, -1))
            tests = [b.emit(ops.OR, *sides)]
        else:
            return b.false
        return reduce(partial(b.emit, ops.AND), [*tests, *map(self._does_not_wrap, moving)])

    def _end(self, old: Op, last: bool) -> Op:
        distance = (self.shapes.stride(old) or 0) * (self.lanes - 1) * last
        return self.builder.with_const(ops.ADD, self.value(old), distance)

    def _does_not_wrap(self, old: Op) -> Op:
        ends = [self._end(old, last) for last in (False, True)]
        return self.builder.emit(
            ops.LE, *(ends if (self.shapes.stride(old) or 0) > 0 else ends[::-1])
        )
