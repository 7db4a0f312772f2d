"""Decides whether a unit takes several positions, how many, and which accesses become wide."""

from __future__ import annotations

from cubelet.ir import ops
from cubelet.ir.core import Effect, Kernel, Memory, Op, Region
from cubelet.ir.host import Slot
from cubelet.ir.signature import ALIGNMENT, TensorArgument
from cubelet.passes.grid import lengths_of
from cubelet.passes.structure import holds_any
from cubelet.passes.widen.shapes import Affine, Shape, Shapes

# Bounds the code, and so the compile time. A maths function expands to about this many ops.
_MOST_OPS, _OPS_OF_A_FUNCTION = 640, 30
_CONDITION_DEPTH = 12
_LOGIC = (ops.AND, ops.OR, ops.NOT)


class Plan:
    def __init__(self, kernel: Kernel, lanes: int) -> None:
        self.shapes = _AlignedShapes(kernel, lanes)
        self.widths: dict[Op, int] = {}
        """For each load and store that becomes wide, the lanes that one access serves."""
        self.interior: dict[Op, bool] = {}
        """Conditions on the position, and their values away from the edges of the tensors. A unit
        with a lane for which one differs takes its positions one at a time."""
        self.narrow: list[Op] = []
        """The other accesses whose lanes are evenly spaced."""
        self._scan(kernel.body)

    def gains(self) -> bool:
        """Narrow accesses get worse, as neighbouring units no longer touch neighbouring elements.
        The cache hides that for some loads, but not for stores."""
        only_loads = all(op.code is ops.LOAD for op in self.narrow)
        return only_loads and len(self.narrow) < 2 * len(self.widths)

    def _scan(self, region: Region) -> None:
        for op in region.ops:
            if op.code is ops.IF:
                self._scan_branch(op)
            elif type(op.attr) is Memory and self.shapes.stride(op.args[0]):
                guard, width = op.args[1], self._width(op)
                is_uniform = self.shapes.stride(guard) == 0 or self._assume(guard, True)
                if width and is_uniform:
                    self.widths[op] = width
                else:
                    self.narrow.append(op)

    def _scan_branch(self, op: Op) -> None:
        then, otherwise = [_regular_accesses(arm, self.shapes) for arm in op.regions]
        truth = len(then) > len(otherwise)
        if op not in self.shapes.divergent:
            for arm in op.regions:
                self._scan(arm)
        elif len(then) != len(otherwise) and self._assume(op.args[0], truth):
            self._scan(op.regions[not truth])
        else:
            self.narrow += then + otherwise

    def _assume(self, condition: Op, truth: bool) -> bool:
        is_rare = condition.code is (ops.EQ if truth else ops.NE)
        if is_rare or not self._tests_position(condition, _CONDITION_DEPTH):
            return False
        return self.interior.setdefault(condition, truth) is truth

    def _tests_position(self, value: Op, depth: int) -> bool:
        """Whether it compares affine values, and can be computed before the kernel's body."""
        if value.code.effect is not Effect.PURE or not depth:
            return value.code.effect is Effect.LEAF
        if value.code not in _LOGIC and not all(map(self.shapes.of, value.args)):
            return False
        return all(self._tests_position(arg, depth - 1) for arg in value.args)

    def _width(self, op: Op) -> int:
        if op.code not in (ops.LOAD, ops.STORE) or op.attr.space != "global":
            return 0
        offset, itemsize = self.shapes.of(op.args[0]), op.attr.dtype.itemsize
        width = min(self.shapes.lanes, ALIGNMENT // itemsize)
        is_aligned = offset and offset.multiple >= width and op.attr.align >= width * itemsize
        return width if is_aligned and self.shapes.stride(op.args[0]) == 1 else 0


def plan_for(kernel: Kernel) -> Plan | None:
    """Kernels with loops keep one position a unit: they gain more from having many units."""
    if not kernel.signature.over_ndim or holds_any(kernel.body, (ops.FOR, ops.LOOP)):
        return None
    memories = kernel.memories()
    if any(memory.space == "local" for memory in memories):
        return None
    if all(memory.align < ALIGNMENT for memory in memories):
        return None
    sizes = [op.attr.dtype.itemsize for op in _regular_accesses(kernel.body, Shapes(kernel, 2))]
    # Enough to fill 128 bits with the widest element, and a whole word with the narrowest.
    lanes = max(ALIGNMENT // max(sizes), 4 // min(sizes)) if sizes else 1
    size = sum(1 if op.code.exact else _OPS_OF_A_FUNCTION for op in kernel.body.walk())
    while lanes > 1 and lanes * size > _MOST_OPS:
        lanes //= 2
    plan = Plan(kernel, lanes)
    return plan if plan.gains() else None


def _regular_accesses(region: Region, shapes: Shapes) -> list[Op]:
    return [op for op in region.walk() if type(op.attr) is Memory and shapes.stride(op.args[0])]


class _AlignedShapes(Shapes):
    """Also knows that a unit's first position is a multiple of the lanes, and which strides are."""

    def _of_leaf(self, leaf: Op) -> Shape:
        shape = super()._of_leaf(leaf)
        if leaf.code is ops.POSITION and shape and shape.stride:
            begins_rows = leaf.attr is not None or len(lengths_of(self._kernel)) == 1
            return Affine(1, self.lanes if begins_rows else 1)
        if type(leaf.attr) is Slot and leaf.attr.kind == "stride":
            tensor = self._kernel.signature.arguments[leaf.attr.argument]
            assert isinstance(tensor, TensorArgument)
            if tensor.aligned and leaf.attr.axis != tensor.unit_axis:
                return Affine(0, ALIGNMENT // tensor.dtype.itemsize)
        return shape
