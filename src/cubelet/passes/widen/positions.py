"""The loops over an `over` launch's positions: whole vectors along the last axis, then the ends
of each row in narrower ones, masked."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

from cubelet.ir import ops
from cubelet.ir.builder import Builder, Values
from cubelet.ir.core import Kernel, Op
from cubelet.ir.host import Formula, HostValue, Slot
from cubelet.ir.layout import address_of
from cubelet.ir.types import U64
from cubelet.passes.widen.lanes import CACHE_LINE
from cubelet.passes.widen.partials import Partials, accesses_by_alias_group, recomputed
from cubelet.passes.widen.plan import Plan
from cubelet.passes.widen.shapes import Shapes
from cubelet.passes.widen.widener import Widener

# An output this large would leave the cache anyway, so its lines need not be read first.
_STREAMED_BYTES = 1 << 24
_MOST_STREAMS = 4
_STRIP_WIDTH = 16
# A shorter row does not repay starting its vectors on a cache line.
_ALIGNED_ROW_BYTES = 2048


def product(counts: Sequence[HostValue]) -> HostValue:
    return reduce(partial(Formula, "mul"), [count for count in counts if count != 1] or [1])


def coordinates(b: Builder, flat: Op, counts: Sequence[HostValue]) -> list[Op]:
    """The digits of `flat`, whose bases are `counts`, the fastest first."""
    digits = []
    for axis, count in enumerate(counts):
        if all(slower == 1 for slower in counts[axis + 1 :]):
            digits.append(flat)
            flat = b.const(0, flat.type)
        else:
            base = b.param(count, flat.type.element)
            digits.append(b.emit(ops.REM, flat, base))
            flat = b.emit(ops.QUOT, flat, base)
    return digits


class Positions:
    def __init__(self, kernel: Kernel, b: Builder, plan: Plan, partials: Partials) -> None:
        self._kernel, self._builder, self._plan, self._partials = kernel, b, plan, partials
        ndim = kernel.signature.over_ndim
        self._axes = sorted(range(ndim), key=lambda axis: axis == plan.axis)
        """From the slowest to the fastest."""
        self.counts = [Slot("count", 0, axis) for axis in self._axes]
        self._leaves = [leaf for leaf in kernel.leaves() if leaf.code is ops.POSITION]
        self._shapes = {lanes: Shapes(kernel, lanes, plan.axis) for lanes in plan.widths}

    def run(self, begin: Op, end: Op) -> None:
        b = self._builder
        zero, one = b.const(0, begin.type), b.const(1, begin.type)
        if len(self.counts) == 1 or all(leaf.attr is None for leaf in self._leaves):
            self._row(zero, [], begin, end)
            return
        length = b.param(self.counts[-1], begin.type.element)
        first = b.emit(ops.QUOT, begin, length)
        past = b.emit(ops.ADD, b.emit(ops.QUOT, b.emit(ops.SUB, end, one), length), one)

        def row(left: Op, right: Op, number: Op) -> None:
            origin = b.emit(ops.MUL, number, length)
            start = b.emit(ops.MAX, b.emit(ops.SUB, begin, origin), left)
            stop = b.emit(ops.MAX, b.emit(ops.MIN, b.emit(ops.SUB, end, origin), right), start)
            self._row(origin, coordinates(b, number, self.counts[-2::-1])[::-1], start, stop)

        def strip(left: Op) -> None:
            right = b.emit(ops.ADD, left, b.emit(ops.MIN, b.emit(ops.SUB, length, left), width))
            b.for_(first, past, one, (), partial(row, left, right))

        if self._plan.in_strips:
            # A call with no whole row must not go through all the strips of a long one.
            has_rows = b.emit(ops.LT, b.const(2, begin.type), b.emit(ops.SUB, past, first))
            narrow = b.const(max(self._plan.lanes, _STRIP_WIDTH), begin.type)
            width = b.emit(ops.SELECT, has_rows, narrow, length)
            b.for_(zero, length, width, (), strip)
        else:
            b.for_(first, past, one, (), partial(row, zero, length))

    def _row(self, origin: Op, outer: Values, start: Op, stop: Op) -> None:
        b, lanes, tail_lanes = self._builder, self._plan.lanes, self._plan.tail_lanes
        zero = b.const(0, start.type)

        def positions(column: Op) -> dict[Op, Op]:
            flat, place = (
                b.emit(ops.ADD, column, origin),
                dict(zip(self._axes, [*outer, column], strict=False)),
            )
            return {leaf: flat if leaf.attr is None else place[leaf.attr] for leaf in self._leaves}

        def run(lanes: int, streams: dict[Op, Op], column: Op, remaining: Op | None = None) -> None:
            widener = Widener(self._kernel, b, self._shapes[lanes], self._partials)
            widener.values.update(positions(column))
            widener.streams = streams
            if remaining:
                numbers = widener.numbers(remaining.type.element)
                widener.mask = b.emit(ops.LT, numbers, widener.splat(remaining))
            widener.region(self._kernel.body)
            b.location = self._kernel.location

        def masked(first: Op, count: Op) -> None:
            def body(done: Op) -> None:
                run(tail_lanes, {}, b.emit(ops.ADD, first, done), b.emit(ops.SUB, count, done))

            step = b.const(tail_lanes, start.type)
            if tail_lanes == 1:
                b.for_(first, b.emit(ops.ADD, first, count), step, (), partial(run, 1, {}))
            else:
                b.for_(zero, count, step, (), body, attr=True)

        length = b.emit(ops.SUB, stop, start)
        head, streams = self._align_outputs(positions(start), length)
        tail = b.with_const(ops.AND, b.emit(ops.SUB, length, head), lanes - 1)
        first, last = b.emit(ops.ADD, start, head), b.emit(ops.SUB, stop, tail)
        b.for_(first, last, b.const(lanes, start.type), (), partial(run, lanes, streams), attr=True)

        def either_end(side: Op) -> None:
            is_head = b.emit(ops.EQ, side, zero)
            masked(
                b.emit(ops.SELECT, is_head, start, last), b.emit(ops.SELECT, is_head, head, tail)
            )

        if head is not zero:
            b.for_(zero, b.const(2, start.type), b.const(1, start.type), (), either_end)
        elif lanes > 1:
            masked(last, tail)

    def _align_outputs(self, positions: dict[Op, Op], length: Op) -> tuple[Op, dict[Op, Op]]:
        """How many positions lie before the first output's next cache line, and for each store
        that fills a whole output, whether it should bypass the cache."""
        b, kernel, index = self._builder, self._kernel, length.type.element
        shapes, always = self._shapes[self._plan.lanes], set(kernel.body.ops)
        stores = [
            op
            for op, *others in accesses_by_alias_group(kernel, kernel.body)
            if not others and op.code is ops.STORE and op in always
            if shapes.stride(op.args[0]) == 1
        ]
        offset = recomputed(b, stores[0].args[0], positions) if stores else None
        if (
            not offset
            or self._plan.in_strips
            or self._plan.tail_lanes == 1
            or any(op.regions and op.code is not ops.IF for op in kernel.body.walk())
        ):
            return b.const(0, index), {}
        itemsize = stores[0].attr.dtype.itemsize
        address = b.param(address_of(stores[0].attr), U64)
        element = b.emit(
            ops.ADD, b.convert(b.with_const(ops.QUOT, address, itemsize), index), offset
        )
        head = b.with_const(ops.AND, b.emit(ops.NEG, element), CACHE_LINE // itemsize - 1)
        is_long = b.emit(ops.LE, b.const(_ALIGNED_ROW_BYTES // itemsize, index), length)
        items = b.param(product(self.counts), index)
        is_large = b.emit(ops.LE, b.const(_STREAMED_BYTES // itemsize, index), items)
        streamed = stores[:_MOST_STREAMS] if "x86" in kernel.target.features else []
        streams = dict.fromkeys(streamed, b.emit(ops.AND, is_long, is_large))
        return b.emit(ops.SELECT, is_long, head, b.const(0, index)), streams
