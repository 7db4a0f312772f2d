"""Turns the program of one unit into that of several, with masks for their control flow."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce

from cubelet.ir import ops
from cubelet.ir.builder import Builder, Values
from cubelet.ir.core import Effect, Kernel, Memory, Op, Region
from cubelet.ir.fold import constant_of
from cubelet.passes.structure import breaks_of, carried_of, initial_of
from cubelet.passes.widen import accesses
from cubelet.passes.widen.atomics import atomic
from cubelet.passes.widen.lanes import is_full
from cubelet.passes.widen.partials import Partials
from cubelet.passes.widen.planes import plane_op
from cubelet.passes.widen.prefetch import prefetch_next_cube
from cubelet.passes.widen.shapes import Shapes
from cubelet.passes.widen.state import WideningState
from cubelet.passes.widen.tiles import Tile, tiles_for

# An arm of this few pure ops costs less than testing whether any lane takes it.
_UNTESTED_OPS = 10
_UNROLLED_OPS = 160
_OPS_BEFORE_A_TEST = 24
# Each unmasked path is one more copy of the code inside it.
_NESTED_FAST_PATHS = 3

_ACCESSES: dict[object, Callable[[WideningState, Op], Op | Values | None]] = {
    ops.LOAD: accesses.load,
    ops.STORE: accesses.store,
    ops.LOAD_WIDE: accesses.load_wide,
    ops.STORE_WIDE: accesses.store_wide,
    **dict.fromkeys(ops.ATOMICS, atomic),
}


@dataclass
class _Loop:
    op: Op
    carried: Values
    kept: Values | None = None
    """Where lanes leave at different times: the results of those that have left."""
    is_untested: bool = False
    """Whether the last lane may have left in this pass, and no branch has followed yet."""


class Widener(WideningState):
    """Fill `values` for the positions, narrow `mask` if need be, and call `region`.
    Cube barriers, checks and prints remain, on scalars."""

    def __init__(
        self, kernel: Kernel, builder: Builder, shapes: Shapes, partials: Partials
    ) -> None:
        super().__init__(kernel, builder, shapes, partials)
        self._loops: list[_Loop] = []
        self._fast_paths = 0

    def region(self, region: Region, params: Values = ()) -> None:
        values, passed = self.values, len(self.passed)
        values.update(zip(region.params, params, strict=True))
        for op in region.ops:
            self.builder.location = op.location
            new = self._widen(op)
            if isinstance(new, Op):
                values[op] = new
            elif new is not None:
                values.update(zip(op.results, new, strict=True))
        while len(self.passed) > passed:
            self.passed.popitem()

    def _widen(self, op: Op) -> Op | Values | None:
        b, code = self.builder, op.code
        if code.effect is Effect.PURE:
            return self._pure(op)
        if code in _ACCESSES:
            return _ACCESSES[code](self, op)
        if code.effect is Effect.PLANE:
            return plane_op(self, op)
        if code is ops.IF:
            return self._divergent_if(op) if op in self.shapes.divergent else self._uniform_if(op)
        if op.regions and (counters := _unrolled_counters(op)) is not None:
            return self._unrolled(op, counters)
        if op.regions:
            return self._divergent_loop(op) if op in self.shapes.divergent else self._loop(op)
        if code is ops.BREAK_IF:
            self._break(op)
        elif code is ops.CHECK:
            self._check(op, op.args[0])
        elif code is ops.PRINT and self.lanes > 1:
            operands = list(map(self.compact, op.args))
            self.each(self.mask, operands, lambda *values: b.emit(code, *values, attr=op.attr))
        elif code is not ops.SYNC_PLANE:
            return b.emit(code, *map(self.scalar, op.args), attr=op.attr)
        return None

    def _pure(self, op: Op) -> Op:
        operands = map(self.value if self.shapes.of(op) else self.vector, op.args)
        return self.builder.emit(op.code, *operands, attr=op.attr)

    @contextmanager
    def _masked(self, mask: Op) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    def _yields(self, region: Region, models: Values, params: Values = ()) -> list[Op]:
        self.region(region, params)
        return self._shaped(models, region.yields)

    def _shaped(self, models: Values, values: Values) -> list[Op]:
        return [self.shaped_like(*pair) for pair in zip(models, values, strict=True)]

    def _check(self, op: Op, condition: Op) -> None:
        b = self.builder

        def report(holds: Op, failing: Op) -> None:
            def first_failure() -> None:
                lane = self.first(failing)
                values = (self.in_lane(value, lane) for value in op.args[1:])
                b.emit(ops.CHECK, b.false, *values, attr=op.attr)

            b.if_(self.likely(holds), tuple, first_failure)

        def test_lanes() -> Values:
            failing = self.both(self.mask, b.not_(self.value(condition)))
            holds = b.not_(self.any(failing))
            report(holds, failing)
            return [holds]

        if self.shapes.of(condition):
            report(self.value(condition), self.mask)
        elif condition not in self.passed:
            surely = self.surely(condition, True) if is_full(self.mask) else b.false
            (holds,) = b.if_(self.likely(surely), lambda: [b.true], test_lanes)
            self.passed[condition] = self.likely(holds)

    def _uniform_if(self, op: Op) -> Values:
        then, otherwise = op.regions
        return self.builder.if_(
            self.scalar(op.args[0]),
            lambda: self._yields(then, op.results),
            lambda: self._yields(otherwise, op.results),
        )

    def _may_add_fast_path(self) -> bool:
        return is_full(self.mask) and self._fast_paths < _NESTED_FAST_PATHS

    def _unmasked(self, region: Region, models: Values, params: Values = ()) -> list[Op]:
        self._fast_paths += 1
        values = self._yields(region, models, params)
        self._fast_paths -= 1
        return values

    def _divergent_if(self, op: Op) -> Values:
        b, arms = self.builder, dict(zip((True, False), op.regions, strict=True))
        if self._may_add_fast_path():
            gains = {truth: _masked_accesses(arm) for truth, arm in arms.items()}
            truth = gains[True] >= gains[False]
            if gains[truth]:
                return b.if_(
                    self.surely(op.args[0], truth),
                    lambda: self._unmasked(arms[truth], op.results),
                    lambda: self._both_arms(op),
                )
        return self._both_arms(op)

    def _both_arms(self, op: Op) -> Values:
        condition = self.value(op.args[0])
        then, otherwise = self._arm(op, True), self._arm(op, False)
        return [self.select(condition, x, y) for x, y in zip(then, otherwise, strict=True)]

    def _arm(self, op: Op, truth: bool) -> Values:
        b, arm, condition = self.builder, op.regions[not truth], self.value(op.args[0])
        mask = self.both(self.mask, condition if truth else b.not_(condition))
        taken, skipped = partial(self._yields, arm, op.results), partial(self._zeros, op.results)
        with self._masked(mask):
            if len(arm.ops) <= _UNTESTED_OPS and all(map(_is_pure, arm.ops)):
                return taken()
            is_empty = self.surely(op.args[0], not truth)
            return b.if_(is_empty, skipped, lambda: b.if_(self.any(mask), taken, skipped))

    def _zeros(self, models: Values) -> list[Op]:
        return [self.filled(0, model.type.element) for model in models]

    def _close(
        self, op: Op, bounds: Values, initial: Values, body: Callable[..., Values], attr: object
    ) -> Values:
        """A `for` if it has bounds, else a `loop`."""
        b = self.builder
        with b.inside(b.open_loop([value.type for value in (*bounds[:1], *initial)])) as region:
            region.yields = tuple(body(*region.params))
        b.location = op.location
        return b.close_loop(ops.FOR if bounds else ops.LOOP, (*bounds, *initial), region, attr)

    def _unrolled(self, op: Op, counters: range) -> Values:
        carried = carried_of(op)
        state = self._shaped(carried, initial_of(op))
        for number in counters:
            counter = self.builder.const(number, op.args[0].type)
            state = self._yields(op.regions[0], carried, [counter, *state])
        return state

    def _loop(self, op: Op) -> Values:
        """One that all lanes leave together. Its values take the shapes of its results."""
        region, carried = op.regions[0], carried_of(op)
        bounds = list(map(self.scalar, op.args[:3])) if op.code is ops.FOR else []
        initial: Values = self._shaped(op.results, initial_of(op))
        if tiles := tiles_for(self, op):
            bounds[0], initial = self._tiled_passes(op, tiles, bounds, initial)

        def body(*params: Op) -> Values:
            counter, state = params[: len(bounds[:1])], params[len(bounds[:1]) :]
            own = [
                self.extract(value, 0) if self.shapes.of(model) else value
                for model, value in zip(carried, state, strict=True)
            ]
            if counter and self.shapes.of(region.params[0]) is None:
                counter = (self.splat(counter[0]),)
            self._loops.append(_Loop(op, state))
            following = self._yields(region, op.results, [*counter, *own])
            self._loops.pop()
            return following

        return self._close(op, bounds, initial, body, op.attr)

    def _tiled_passes(
        self, op: Op, tiles: Sequence[Tile], bounds: Values, initial: Values
    ) -> tuple[Op, Values]:
        """Runs the passes that fill whole tiles. Returns the counter and the values after them."""
        b, (start, stop, one) = self.builder, bounds
        zero, width = b.const(0, start.type), b.const(self.lanes, start.type)
        passes = b.emit(ops.SUB, b.emit(ops.MAX, stop, start), start)
        middle = b.emit(ops.ADD, start, b.with_const(ops.AND, passes, -self.lanes))

        def one_pass(first: Op, number: Op, *state: Op) -> Values:
            offset = b.emit(ops.MUL, number, width)
            self.tiled = {x: (tile.memory, offset) for tile in tiles for x in tile.accesses}
            params = [b.emit(ops.ADD, first, number), *state]
            following = self._yields(op.regions[0], op.results, params)
            self.tiled = {}
            return following

        def one_tile(first: Op, *state: Op) -> Values:
            for tile in tiles:
                tile.fill(self, first)
            following = b.for_(zero, width, one, state, partial(one_pass, first))
            for tile in tiles:
                tile.drain(self, first)
            return following

        return middle, b.for_(start, middle, width, initial, one_tile, attr=True)

    def _break(self, op: Op) -> None:
        b, loop, (condition, *results) = self.builder, self._loops[-1], op.args
        if loop.kept is None:
            b.emit(ops.BREAK_IF, self.scalar(condition), *self._shaped(loop.op.results, results))
            return
        # A term that all lanes share is a scalar branch, and stays out of the mask.
        shared, own = [b.false], [b.not_(self.full)]
        for term, truth in _alternatives(condition, True, self.shapes):
            value = self.value(term) if truth else b.not_(self.value(term))
            (shared if self.shapes.of(term) else own).append(value)
        either = partial(b.emit, ops.OR)
        # Testing for an empty mask after the last few ops leaves fewer values live at the branch.
        last = loop.op.regions[0].ops[-_OPS_BEFORE_A_TEST:]
        is_pure_after = op in last and all(
            _is_pure(later) or later.code is ops.BREAK_IF for later in last[last.index(op) :]
        )
        self._leave(loop, results, reduce(either, shared), reduce(either, own), is_pure_after)

    def _leave(
        self, loop: _Loop, results: Values, all_leave: Op, leaving: Op, is_pure_after: bool = False
    ) -> None:
        """Every active lane notes the results; those that stay will overwrite them."""
        b = self.builder
        loop.kept = [
            self.select(self.mask, self.vector(new), old)
            for new, old in zip(results, loop.kept or (), strict=True)
        ]
        b.emit(ops.BREAK_IF, all_leave, *loop.kept, b.not_(self.full), *loop.carried)
        if not is_full(staying := b.not_(leaving)):
            self.mask = self.both(self.mask, staying)
            if is_pure_after:
                loop.is_untested = True
            else:
                self._leave_if_empty(loop)

    def _leave_if_empty(self, loop: _Loop) -> None:
        b = self.builder
        b.emit(
            ops.BREAK_IF, b.not_(self.any(self.mask)), *(loop.kept or ()), self.mask, *loop.carried
        )

    def _divergent_loop(self, op: Op) -> Values:
        region, carried = op.regions[0], carried_of(op)
        count, initial = len(carried), self._shaped(carried, initial_of(op))
        is_counted = op.code is ops.FOR and not self.shapes.are_uniform(op.args[:3])
        bounds = list(map(self.value, op.args[:3])) if op.code is ops.FOR else []
        if is_counted:
            bounds, initial = [], [*self._whole_passes(op, initial), self.full]

        def body(*params: Op) -> Values:
            counter, state = params[: len(bounds[:1])], params[len(bounds[:1]) :]
            kept, mask, own = state[:count], state[count], state[count + 1 :]
            self._loops.append(loop := _Loop(op, own, kept))
            with self._masked(mask):
                if is_counted:
                    following = self._counted_pass(loop, *own[count:])
                else:
                    following = self._yields(region, carried, [*counter, *own])
                if loop.is_untested:
                    self._leave_if_empty(loop)
                mask = self.mask
            self._loops.pop()
            return [*(loop.kept or ()), mask, *following]

        initial = [*self._zeros(carried), self.mask, *initial]
        results = self._close(op, bounds, initial, body, None if is_counted else op.attr)
        if not bounds:
            return results[:count]
        # The lanes that never left take the values of the last pass.
        self.values.update(zip(carried, results[count + 1 :], strict=True))
        pairs = zip(carried, results[:count], strict=True)
        return [self.select(results[count], self.vector(last), kept) for last, kept in pairs]

    def _counted_pass(self, loop: _Loop, counter: Op, fits: Op) -> Values:
        """One pass of a `for` whose bounds differ between lanes."""
        b, op = self.builder, loop.op
        region, carried, step = op.regions[0], carried_of(op), op.args[2]
        params = [counter, *loop.carried[: len(carried)]]
        self.values.update(zip(region.params, params, strict=True))
        current, stop, steps = map(self.vector, (region.params[0], *op.args[1:3]))
        ascending = self.full if op.attr else b.not_(b.with_const(ops.LT, steps, 0))
        inside = self.select(
            ascending, b.emit(ops.LT, current, stop), b.emit(ops.LT, stop, current)
        )
        may_overflow = not op.attr and constant_of(step) not in (1, -1)
        self._leave(
            loop, carried, b.false, b.not_(self.both(inside, fits) if may_overflow else inside)
        )
        following = self._yields(region, carried, params)
        advanced = b.emit(ops.ADD, counter, self.shaped_like(region.params[0], step))
        return [
            *following,
            advanced,
            b.emit(ops.ADD_FITS, current, steps) if may_overflow else fits,
        ]

    def _whole_passes(self, op: Op, initial: Sequence[Op]) -> Values:
        """Runs without a mask the passes of a `for` that every lane makes. Returns the carried
        values and the counter after them."""
        b, region = self.builder, op.regions[0]
        first, stride = (
            self.shaped_like(region.params[0], op.args[0]),
            self.shapes.stride(op.args[0]),
        )
        is_regular = stride and stride > 0 and self.shapes.are_uniform(op.args[1:3])
        if not stride or not is_regular or breaks_of(op) or not self._may_add_fast_path():
            return [*initial, first]
        stop, step, dtype = self.value(op.args[1]), self.value(op.args[2]), first.type.element
        span, stride_ahead = stride * (self.lanes - 1), b.with_const(ops.MAX, step, 1)
        # Where a bound is so near the type's ends that a lane might wrap, no pass is made here.
        is_safe = self.both(b.emit(ops.EQ, step, stride_ahead), b.emit(ops.ADD_FITS, stop, step))
        last = b.with_const(ops.ADD, b.with_const(ops.MAX, stop, dtype.min + span), -span)

        def body(counter: Op, *state: Op) -> Values:
            prefetch_next_cube(self, op, counter)
            following = self._unmasked(region, carried_of(op), [counter, *state[:-1]])
            return [*following, b.emit(ops.ADD, counter, step)]

        bounds = [first, self.select(is_safe, last, first), stride_ahead]
        return self._close(op, bounds, [*initial, first], body, True)


def _alternatives(
    condition: Op, truth: bool, shapes: Shapes, depth: int = 4
) -> list[tuple[Op, bool]]:
    """Conditions with their truths, any one of which makes `condition` have `truth`."""
    if condition.code is ops.NOT:
        return _alternatives(condition.args[0], not truth, shapes, depth)
    if depth and condition.code is (ops.OR if truth else ops.AND) and not shapes.of(condition):
        return [
            term for arg in condition.args for term in _alternatives(arg, truth, shapes, depth - 1)
        ]
    return [(condition, truth)]


def _unrolled_counters(loop: Op) -> range | None:
    """The counter's values, if the loop is small enough to unroll, with all those inside it."""
    counters = _counters(loop)
    return counters if counters is not None and _unrolled_ops(loop) <= _UNROLLED_OPS else None


def _counters(loop: Op) -> range | None:
    if loop.code is not ops.FOR or any(bound.code is not ops.CONST for bound in loop.args[:3]):
        return None
    return range(*(bound.attr for bound in loop.args[:3])) if loop.args[2].attr else None


def _unrolled_ops(op: Op) -> float:
    if op.code is ops.BREAK_IF or op.code in ops.CUBE_BARRIERS:
        return math.inf
    inner = 1 + sum(_unrolled_ops(inner) for region in op.regions for inner in region.ops)
    if op.code is ops.IF or not op.regions:
        return inner
    counters = _counters(op)
    return math.inf if counters is None else inner * max(len(counters[: _UNROLLED_OPS + 1]), 1)


def _is_pure(op: Op) -> bool:
    return op.code.effect is Effect.PURE


def _masked_accesses(region: Region) -> int:
    return sum(type(op.attr) is Memory for op in region.walk())
