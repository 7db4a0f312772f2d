"""Gives each unit of an `over` launch on a GPU several positions, to move 128 bits at once.

The lanes are found by the widening analysis, but stay scalars, as a GPU has no wider arithmetic.
Each op is copied once for each lane, and the builder merges the copies that are alike.
"""

from __future__ import annotations

from functools import partial, reduce

from cubelet.ir import ops
from cubelet.ir.builder import Builder, Values
from cubelet.ir.core import Kernel, Memory, Op, Region
from cubelet.ir.fold import constant_of
from cubelet.ir.host import Slot
from cubelet.ir.rewriter import Rewriter
from cubelet.ir.signature import ALIGNMENT, TensorArgument
from cubelet.passes.grid import lengths_of, lower_over
from cubelet.passes.structure import holds_any
from cubelet.passes.widen.shapes import Affine, Shape, Shapes

# Bounds the code, and so the compile time. A maths function expands to about this many ops.
_MOST_OPS, _OPS_OF_A_FUNCTION = 640, 30


def coarsen(kernel: Kernel) -> Kernel:
    """Stands for `lower_over`. Kernels with loops keep one position a unit, to have many units."""
    if not kernel.signature.over_ndim or holds_any(kernel.body, (ops.FOR, ops.LOOP)):
        return lower_over(kernel)
    lanes = _choose_lanes(kernel)
    if lanes > 1:
        shapes = _AlignedShapes(kernel, lanes)
        if _gains(kernel, shapes):
            return lower_over(_Coarsen(kernel, shapes).run(), lanes)
    return lower_over(kernel)


def _choose_lanes(kernel: Kernel) -> int:
    """Enough to fill 128 bits with the widest element, and a whole word with the narrowest."""
    memories = kernel.memories()
    if not any(memory.align >= ALIGNMENT for memory in memories):
        return 1
    if any(memory.space == "local" for memory in memories):
        return 1
    shapes, body = Shapes(kernel, 2), list(kernel.body.walk())
    sizes = [
        op.attr.dtype.itemsize for op in _accesses(kernel.body) if shapes.stride(op.args[0]) == 1
    ]
    lanes = max(ALIGNMENT // max(sizes), 4 // min(sizes)) if sizes else 1
    size = sum(1 if op.code.exact else _OPS_OF_A_FUNCTION for op in body)
    while lanes > 1 and lanes * size > _MOST_OPS:
        lanes //= 2
    return lanes


def _accesses(region: Region) -> list[Op]:
    return [op for op in region.walk() if type(op.attr) is Memory and op.attr.space == "global"]


def _gains(kernel: Kernel, shapes: _AlignedShapes) -> bool:
    """Consecutive accesses that stay scalar get worse: neighbouring units no longer touch
    neighbouring elements. The cache hides that for some loads, but not for stores."""
    regular = [op for op in _accesses(kernel.body) if shapes.stride(op.args[0])]
    scalar = [op for op in regular if not shapes.width(op)]
    return 3 * len(scalar) < 2 * len(regular) and all(op.code is ops.LOAD for op in scalar)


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

    def width(self, op: Op) -> int:
        """How many lanes of a load or store one access can serve, if several; else zero."""
        if op.code not in (ops.LOAD, ops.STORE) or op.attr.space != "global":
            return 0
        offset, itemsize = self.of(op.args[0]), op.attr.dtype.itemsize
        width = min(self.lanes, ALIGNMENT // itemsize)
        if not offset or offset.stride != 1 or self.stride(op.args[1]) != 0:
            return 0
        return width if offset.multiple >= width and op.attr.align >= width * itemsize else 0


def _split_offset(offset: Op, depth: int = 4) -> tuple[tuple[Op, ...], int]:
    """The terms and the constant whose sum it is."""
    if offset.code is ops.CONST:
        return (), offset.attr
    if depth and offset.code in (ops.ADD, ops.SUB):
        (left, a), (right, b) = (_split_offset(arg, depth - 1) for arg in offset.args)
        if offset.code is ops.ADD:
            return left + right, a + b
        if not right:
            return left, a - b
    return (offset,), 0


class _Coarsen:
    def __init__(self, kernel: Kernel, shapes: _AlignedShapes) -> None:
        self._kernel, self._shapes, self._builder = kernel, shapes, Builder()
        self._lanes = [Rewriter(kernel, self._builder) for _ in range(shapes.lanes)]

    def run(self) -> Kernel:
        kernel, b, index = self._kernel, self._builder, self._kernel.signature.index_type
        b.location = kernel.location
        lengths = lengths_of(kernel)
        first = b.leaf(ops.POSITION, index, len(lengths) - 1 if len(lengths) > 1 else None)
        left = b.emit(ops.SUB, b.param(lengths[-1], index), first)
        moving = [leaf for leaf in kernel.leaves() if self._shapes.stride(leaf)]

        def place(lane: Rewriter, number: Op) -> Rewriter:
            for leaf in moving:
                lane.values[leaf] = b.emit(ops.ADD, b.leaf(leaf.code, index, leaf.attr), number)
            return lane

        def whole() -> None:
            for number, lane in enumerate(self._lanes):
                place(lane, b.const(number, index))
            self._together(kernel.body)

        def tail() -> None:
            zero, one = b.const(0, index), b.const(1, index)
            b.for_(zero, left, one, (), lambda k: place(Rewriter(kernel, b), k).inline(kernel.body))

        b.if_(b.with_const(ops.LT, left, len(self._lanes)), tail, whole)
        return self._lanes[0].finish()

    def _together(self, region: Region) -> list[Op]:
        """Emits a region for all lanes, op by op. Returns the yields of one lane after another."""
        rows = {
            (op.attr, *_split_offset(op.args[0])): op
            for op in region.ops
            if self._is_shareable(op) and self._shapes.width(op)
        }
        loaded: dict[Op, Values] = {}
        for op in region.ops:
            self._builder.location = op.location
            if op.code is ops.IF and any(self._wide_accesses(arm) for arm in op.regions):
                results = iter(self._branch(op))
                for lane in self._lanes:
                    lane.values.update(zip(op.results, results, strict=False))
            elif op.code is ops.STORE and self._shapes.width(op):
                self._store(op)
            elif self._shapes.width(op):
                self._assign(op, loaded.get(op) or loaded.setdefault(op, self._load(op, op, 0)))
            elif self._is_shareable(op):
                self._load_beside(op, rows, loaded)
            else:
                self._apart(op)
        return [lane.value(value) for lane in self._lanes for value in region.yields]

    def _apart(self, op: Op) -> list[Op]:
        alone = Region((), [op], op.results)
        return [value for lane in self._lanes for value in lane.inline(alone)]

    def _wide_accesses(self, region: Region) -> int:
        return sum(self._shapes.width(op) > 0 for op in region.walk())

    def _branch(self, op: Op) -> Values:
        """The lanes stay together if all take the arm that gains most, and otherwise part."""
        b, arms = self._builder, [partial(self._together, arm) for arm in op.regions]
        conditions = [lane.value(op.args[0]) for lane in self._lanes]
        if op not in self._shapes.divergent:
            return b.if_(conditions[0], *arms)
        best = self._wide_accesses(op.regions[1]) > self._wide_accesses(op.regions[0])
        agree = reduce(partial(b.emit, ops.AND), map(b.not_, conditions) if best else conditions)
        return b.if_(agree, arms[best], partial(self._apart, op))

    def _assign(self, op: Op, values: Values) -> None:
        for lane, value in zip(self._lanes, values, strict=True):
            lane.values[op] = value

    def _address(self, op: Op, distance: int) -> tuple[Op, Op]:
        offset, guard = map(self._lanes[0].value, op.args[:2])
        return self._builder.with_const(ops.ADD, offset, distance), guard

    def _load(self, row: Op, beside: Op, distance: int) -> Values:
        """All lanes of the wide load `row`, which lies `distance` past the load `beside`."""
        width = self._shapes.width(row)
        values: list[Op] = []
        for start in range(0, len(self._lanes), width):
            address = self._address(beside, distance + start)
            values += self._builder.emit_results(
                ops.LOAD_WIDE, [row.type] * width, *address, attr=row.attr
            )
        return values

    def _store(self, op: Op) -> None:
        width, values = self._shapes.width(op), [lane.value(op.args[2]) for lane in self._lanes]
        for start in range(0, len(values), width):
            operands = (*self._address(op, start), *values[start : start + width])
            self._builder.emit(ops.STORE_WIDE, *operands, attr=op.attr)

    def _is_shareable(self, op: Op) -> bool:
        is_plain = op.code is ops.LOAD and op.attr.frozen and constant_of(op.args[1]) is True
        return is_plain and self._shapes.stride(op.args[0]) == 1

    def _load_beside(
        self, op: Op, rows: dict[tuple[Memory, tuple[Op, ...], int], Op], loaded: dict[Op, Values]
    ) -> None:
        """A load such as `x[i + 1]` takes the lanes that it can from a wide load of `x[i]`."""
        (terms, constant), count = _split_offset(op.args[0]), len(self._lanes)
        known: dict[int, Op] = {}
        for distance in range(1 - count, count):
            if row := rows.get((op.attr, terms, constant + distance)):
                if row not in loaded:
                    loaded[row] = self._load(row, op, distance)
                known.update(enumerate(loaded[row], distance))
        load = partial(self._builder.emit, ops.LOAD, attr=op.attr)
        self._assign(op, [known.get(k) or load(*self._address(op, k)) for k in range(count)])
