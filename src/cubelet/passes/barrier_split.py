"""Splits a widened cube at its barriers, so that one thread can run all of it.

The code between two barriers becomes a loop over the cube's groups of lanes, and the control flow
around barriers runs once. A value that outlives its loop is computed once for the cube if it is
the same for all groups, computed again if that is cheap, and otherwise kept in a slot.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence

from cubelet.ir import lane_ops, ops
from cubelet.ir.builder import Builder, Values
from cubelet.ir.core import Effect, Kernel, Memory, Op, Region
from cubelet.ir.rewriter import Rewriter
from cubelet.ir.types import BOOL, vector
from cubelet.passes.structure import breaks_of, carried_of, initial_of

_MOST_RECOMPUTED_OPS = 12

_Moves = Sequence[tuple[Op, Op]]
"""Each parameter or result of a control op, with the value that it takes next."""


def for_each_group(b: Builder, kernel: Kernel, lanes: int, body: Callable[[Op], None]) -> None:
    """Emits `body(first unit)` for each group of a cube."""
    units, index = kernel.signature.units_per_cube, kernel.signature.index_type
    if units <= lanes:
        body(b.const(0, index))
    else:
        b.for_(b.const(0, index), b.const(units, index), b.const(lanes, index), (), body)


def split_at_barriers(kernel: Kernel, builder: Builder, lanes: int, known: dict[Op, Op]) -> None:
    """Emits one cube of a widened kernel, whose `UNIT_POS` is the first unit of a group.
    `known` holds the new values of its other leaves, where they change."""
    if kernel.signature.units_per_cube <= lanes:
        single = _SingleGroup(kernel, builder)
        single.values.update(known)
        single.inline(kernel.body)
    else:
        splitter = _Splitter(kernel, builder, lanes)
        splitter.values.update(known)
        splitter.region(kernel.body, ())


class _SingleGroup(Rewriter):
    def rewrite_leaf(self, leaf: Op) -> Op:
        if leaf.code is ops.UNIT_POS:
            return self.builder.const(0, leaf.type)
        return super().rewrite_leaf(leaf)

    def rewrite(self, op: Op, args: list[Op]) -> Op | Values | None:
        if op.code is ops.UNIFORM_LOAD:
            return self.builder.emit(ops.LOAD, *args, attr=op.attr)
        return None if op.code is ops.SYNC_CUBE else self.copy(op, args)


def _within(op: Op) -> Iterator[Op]:
    yield op
    for region in op.regions:
        yield from region.walk()


def _operands_within(op: Op) -> Iterator[Op]:
    for inner in _within(op):
        yield from inner.args
        for region in inner.regions:
            yield from region.yields


class _Lifetimes:
    """Where each value that stands between barriers lives."""

    def __init__(self, kernel: Kernel) -> None:
        self.boundaries: set[Op] = set()
        """Barriers, the control ops around them, and the exits of those."""
        self.per_group: set[Op] = {leaf for leaf in kernel.leaves() if leaf.code is ops.UNIT_POS}
        """The values that may differ between groups, and the ops that run for each."""
        self.cost: dict[Op, int] = dict.fromkeys(self.per_group, 0)
        """How many ops compute it again, for those that can be."""
        self.kept: set[Op] = set()
        """The values that need a slot."""
        self.lasting: set[Memory] = set()
        """The local arrays that outlive a barrier."""
        self.replaces: dict[Op, Op] = {}
        """For a value that a loop carries on: the dead parameter whose slot it can take at once."""
        self._stretch_of: dict[Op | Memory, int] = {}
        self._last_use: dict[Op, int] = {}
        self._stretch = 0
        self._find_boundaries(kernel.body)
        known = -1
        while known != len(self.per_group):
            known = len(self.per_group)
            self._classify(kernel.body)
        self._find_kept(kernel.body)

    def _find_boundaries(self, region: Region) -> bool:
        found = False
        for op in region.ops:
            if sum(map(self._find_boundaries, op.regions)) or op.code in ops.CUBE_BARRIERS:
                self.boundaries.add(op)
                if op.code in (ops.FOR, ops.LOOP):
                    self.boundaries.update(breaks_of(op))
                found = True
        return found

    def _classify(self, region: Region) -> None:
        per_group = self.per_group
        for op in region.ops:
            if op in self.boundaries:
                for inner in op.regions:
                    self._classify(inner)
                for targets, sources in _flows(op):
                    if any(v in per_group or v.type.lanes > 1 for v in (*sources, *targets)):
                        per_group.update(targets)
            elif not _may_run_once(op) or not per_group.isdisjoint(op.args):
                per_group.update((op, *op.results))

    def _find_kept(self, region: Region) -> None:
        self._stretch += 1
        for op in region.ops:
            if op in self.boundaries:
                self._use(op.args)
                # The boundary reads group zero's conditions, and an exit moves its values late.
                self._stretch += 1
                self._use(op.args[: {ops.FOR: 3, ops.LOOP: 0}.get(op.code, len(op.args))])
                for inner in op.regions:
                    self._find_kept(inner)
                if op.code in (ops.FOR, ops.LOOP):
                    self._find_replacements(op)
                self._stretch += 1
            elif op in self.per_group:
                self._use(_operands_within(op))
                self._define(op)
        self._use(region.yields)

    def _find_replacements(self, loop: Op) -> None:
        region = loop.regions[0]
        own = {value for op in region.ops for value in (op, *op.results)} & self.kept
        for param, value in zip(carried_of(loop), region.yields, strict=True):
            if value in own and self._last_use.get(param, 0) <= self._stretch_of[value]:
                self.replaces[value] = param

    def _define(self, op: Op) -> None:
        self._stretch_of.update(dict.fromkeys((op, *op.results), self._stretch))
        operands = [arg for arg in op.args if arg in self.per_group]
        if op.code.effect is Effect.PURE and all(arg in self.cost for arg in operands):
            cost = 1 + sum(self.cost[arg] for arg in operands)
            if cost <= _MOST_RECOMPUTED_OPS:
                self.cost[op] = cost
        for inner in _within(op):
            memory = inner.attr
            is_local = type(memory) is Memory and memory.space == "local"
            if is_local and self._stretch_of.setdefault(memory, self._stretch) != self._stretch:
                self.lasting.add(memory)

    def _use(self, values: Iterable[Op]) -> None:
        for value in values:
            self._last_use[value] = self._stretch
            is_earlier = self._stretch_of.get(value, self._stretch) != self._stretch
            if is_earlier and value not in self.cost:
                self.kept.add(value)


def _may_run_once(op: Op) -> bool:
    is_fixed_load = op.code is ops.LOAD and (op.attr.frozen or op.attr.space == "constant")
    return op.type.lanes == 1 and (op.code.effect is Effect.PURE or is_fixed_load)


def _flows(op: Op) -> Iterator[tuple[Values, Values]]:
    """For each result of a control op: the values that share its slot, and what flows in."""
    if op.code is ops.IF:
        for result, *sources in zip(op.results, *(r.yields for r in op.regions), strict=True):
            yield [result], sources
    elif op.regions:
        inputs = [initial_of(op), op.regions[0].yields, *(exit.args[1:] for exit in breaks_of(op))]
        for result, carried, *sources in zip(op.results, carried_of(op), *inputs, strict=True):
            yield [result, carried], sources


class _Splitter(Rewriter):
    """`values` holds what is computed once for the cube."""

    def __init__(self, kernel: Kernel, builder: Builder, lanes: int) -> None:
        super().__init__(kernel, builder)
        self.lanes = lanes
        self.lifetimes = _Lifetimes(kernel)
        self.groups = -(-kernel.signature.units_per_cube // lanes)
        self.arrays = {
            memory: dataclasses.replace(memory, size=memory.size * self.groups)
            for memory in self.lifetimes.lasting
        }
        self.slots: dict[Op, Memory] = {}
        self._loops: list[Op] = []

    def add_slot(self, *values: Op) -> None:
        type = values[0].type
        memory = Memory("local", type.element, "kept", type.lanes * self.groups)
        self.slots.update(dict.fromkeys(values, memory))

    def region(self, region: Region, moves: _Moves) -> Values:
        """Returns the values of those `moves` that are made once for the cube."""
        pending: list[Op] = []
        for op in region.ops:
            self.builder.location = op.location
            if op in self.lifetimes.boundaries:
                self._boundary(op, pending)
                pending = []
            elif op in self.lifetimes.per_group:
                pending.append(op)
            else:
                new = self.copy(op, [self.value(arg) for arg in op.args])
                assert isinstance(new, Op)
                self.values[op] = new
        return self._stretch(pending, moves)

    def _stretch(self, body: Sequence[Op], moves: _Moves = ()) -> Values:
        slots = self.slots
        stored = [(to, v) for to, v in moves if to in slots and slots[to] is not slots.get(v)]
        if body or stored:
            for_each_group(
                self.builder,
                self.kernel,
                self.lanes,
                lambda u: _Group(self, u).run_ops(body, stored),
            )
        return [self.value(value) for target, value in moves if target not in slots]

    def _agreed(self, value: Op) -> Op:
        """A value that the language has made the same in every unit."""
        first_unit = self.builder.const(0, self.kernel.signature.index_type)
        return _Group(self, first_unit).value(value)

    def _boundary(self, op: Op, pending: Sequence[Op]) -> None:
        b = self.builder
        for targets, _ in _flows(op):
            if targets[0] in self.lifetimes.per_group:
                self.add_slot(*targets)
        if op.code in (ops.FOR, ops.LOOP):
            results = self._loop(op, pending)
        else:
            self._stretch(pending)
            results = ()
        if op.code is ops.IF:
            then, otherwise = op.regions
            results = b.if_(
                self._agreed(op.args[0]),
                lambda: self.region(then, _paired(op.results, then.yields)),
                lambda: self.region(otherwise, _paired(op.results, otherwise.yields)),
            )
        elif op.code is ops.BREAK_IF:
            condition, moves = (
                self._agreed(op.args[0]),
                _paired(self._loops[-1].results, op.args[1:]),
            )
            b.if_(condition, lambda: self._stretch((), moves)[:0])
            b.emit(
                ops.BREAK_IF, condition, *(self.value(v) for to, v in moves if to not in self.slots)
            )
        elif op.code is ops.UNIFORM_LOAD:
            self.values[op] = b.emit(ops.LOAD, *map(self._agreed, op.args), attr=op.attr)
        self.values.update(zip(self._unslotted(op.results), results, strict=True))

    def _unslotted(self, values: Values) -> list[Op]:
        return [value for value in values if value not in self.slots]

    def _loop(self, op: Op, pending: Sequence[Op]) -> Values:
        b, region, carried = self.builder, op.regions[0], carried_of(op)
        initial = self._stretch(pending, _paired(carried, initial_of(op)))

        def body(*params: Op) -> Values:
            self.values.update(zip(self._unslotted(region.params), params, strict=True))
            self._loops.append(op)
            following = self.region(region, _paired(carried, region.yields))
            self._loops.pop()
            return following

        if op.code is ops.LOOP:
            return b.loop(initial, body, op.attr)
        start, stop, step = map(self._agreed, op.args[:3])
        return b.for_(start, stop, step, initial, body, op.attr)


def _paired(targets: Values, values: Values) -> _Moves:
    return list(zip(targets, values, strict=True))


class _Group(Rewriter):
    """One group's pass through the code between two barriers."""

    def __init__(self, splitter: _Splitter, first_unit: Op) -> None:
        super().__init__(splitter.kernel, splitter.builder)
        self._splitter, self._first_unit = splitter, first_unit
        self._number = self.builder.with_const(ops.QUOT, first_unit, splitter.lanes)

    def run_ops(self, body: Sequence[Op], moves: _Moves) -> None:
        splitter, lifetimes, moves = self._splitter, self._splitter.lifetimes, list(moves)
        for op in body:
            self.builder.location = op.location
            # Fetched here, not at their first use, so that all of `op`'s regions see them.
            for operand in _operands_within(op) if op.regions else ():
                if operand in lifetimes.per_group:
                    self.value(operand)
            self.inline(Region((), [op]))
            for value in (op, *op.results):
                if value in lifetimes.replaces:
                    splitter.slots[value] = splitter.slots[lifetimes.replaces[value]]
                    moves.append((value, value))
                elif value in lifetimes.kept:
                    splitter.add_slot(value)
                    self._keep(value, self.values[value])
        for target, value in [(target, self.value(value)) for target, value in moves]:
            self._keep(target, value)

    def value(self, old: Op) -> Op:
        b, splitter = self.builder, self._splitter
        if old in self.values:
            return self.values[old]
        if old not in splitter.lifetimes.per_group:
            return splitter.value(old)
        if old.code is ops.UNIT_POS:
            new = self._first_unit
        elif old in splitter.slots:
            code = ops.LOAD if old.type.lanes == 1 else lane_ops.LOAD_LANES
            new = b.emit(code, *self._slot_place(old), attr=splitter.slots[old])
        else:
            new = b.emit(old.code, *map(self.value, old.args), attr=old.attr, type=old.type)
        self.values[old] = new
        return new

    def rewrite(self, op: Op, args: list[Op]) -> Op | Values | None:
        b, arrays = self.builder, self._splitter.arrays
        if type(op.attr) is not Memory or op.attr not in arrays:
            return self.copy(op, args)
        offset, lanes = args[0], args[0].type.lanes
        start = b.with_const(ops.MUL, b.convert(self._number, offset.type.element), op.attr.size)
        if lanes > 1:
            start = b.emit(lane_ops.SPLAT, start, attr=lanes)
        return b.emit(op.code, b.emit(ops.ADD, start, offset), *args[1:], attr=arrays[op.attr])

    def _slot_place(self, value: Op) -> tuple[Op, Op]:
        b, lanes = self.builder, value.type.lanes
        return b.with_const(ops.MUL, self._number, lanes), b.const(True, vector(BOOL, lanes))

    def _keep(self, target: Op, value: Op) -> None:
        code = ops.STORE if target.type.lanes == 1 else lane_ops.STORE_LANES
        self.builder.emit(code, *self._slot_place(target), value, attr=self._splitter.slots[target])
