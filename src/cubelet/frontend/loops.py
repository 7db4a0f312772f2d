"""Run-time loops: finds what the body carries from one pass to the next, and in which types.

The body is evaluated under a plan of carried scalars, and again if it shows the plan wrong. The
first plan is a guess from the names that the body assigns, and a literal takes its type when it
is first used, so most loops are evaluated once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from cubelet.errors import Location
from cubelet.frontend.branches import as_type, form_conflict, merged_type, refuse_in_object
from cubelet.frontend.casts import is_bool, is_float
from cubelet.frontend.context import NeedsConstant, current
from cubelet.frontend.guards import MISSING
from cubelet.frontend.scopes import RESULT, Conflict, Scope, Unsure, unwrap
from cubelet.frontend.snapshot import Place, Snapshot
from cubelet.frontend.structure import LEAVES, Flat, flatten, rebuild, same
from cubelet.frontend.values import Value, Weak
from cubelet.frontend.vectors import Vec
from cubelet.ir import ops
from cubelet.ir.core import Op, Region
from cubelet.ir.types import BOOL, VOID, DType

Leaf: TypeAlias = tuple[Place, int]


class _Carrier:
    """The loop parameter of one scalar. With no `dtype`, each type asked for gets one."""

    def __init__(self, entry: Any, dtype: DType | None, region: Region) -> None:
        self.params: dict[DType, Op] = {}
        self._entry = entry
        self.value: Any
        if dtype is None and (isinstance(entry, Value) or is_bool(entry)):
            dtype = entry.dtype if isinstance(entry, Value) else BOOL
        if dtype is None:
            self.value = Weak(is_float(entry), self.param, region)
        else:
            self.value = Value(self.param(dtype), dtype)

    def param(self, dtype: DType) -> Op:
        if dtype not in self.params:
            type = self._entry.op.type if dtype is VOID else current().register_type(dtype)
            self.params[dtype] = Op(ops.CARRIED, type)
        return self.params[dtype]


@dataclass
class _Exit:
    """The state at a `break_if`, or with no `condition`, at the end of the body."""

    condition: Op | None
    position: int
    location: Location | None
    flats: dict[Place, Flat | None]


@dataclass
class _Column:
    """One carried scalar: its value on entry and at each exit."""

    leaf: Leaf
    dtype: DType
    param: Op
    entry: Any
    at_exits: list[Any]

    def operand(self, value: Any) -> Op:
        if value is MISSING:
            return current().builder.const(0, self.param.type)
        return as_type(value, self.dtype)


def _columns_of(settled: dict[Place, Any]) -> list[_Column]:
    merged = [value for value in settled.values() if isinstance(value, tuple)]
    return [leaf for _, leaves in merged for leaf in leaves if isinstance(leaf, _Column)]


class Loop:
    """Emits one loop. `bounds` are a `for`'s start, stop and step; without them it is a `while`."""

    def __init__(self, key: Any, scope: Scope, assigned: frozenset[str], bounds: Sequence[Op]):
        self.context = current()
        self.scope, self.bounds = scope, bounds
        self.before = Snapshot()
        self.entries: dict[Place, Flat | None] = {}
        self.conflicts: dict[Place, Conflict] = {}
        self.hints = self.context.loop_hints.setdefault(key, set())
        self.plan: dict[Leaf, DType | None] = {}
        position = self.before.positions[id(scope)]
        for place in [
            *((position, name) for name in sorted(assigned)),
            *sorted(self.hints, key=str),
        ]:
            old = self.before.old(place) if place[0] < len(self.before.holders) else None
            if old.__class__ in LEAVES or isinstance(old, Vec):
                self.plan.update(dict.fromkeys((place, k) for k in range(len(flatten(old).leaves))))
        self.guesses = set(self.plan)
        self.exits: list[_Exit] = []
        self.region = Region()

    def leave_if(self, condition: Op | None) -> None:
        """Notes an exit at this point of the body, with the variables as they are now."""
        flats = {
            place: None if unwrap(value) is MISSING else flatten(unwrap(value))
            for place, value in self.before.changes().items()
        }
        location = self.context.builder.location
        self.exits.append(_Exit(condition, len(self.region.ops), location, flats))

    def run(self, body: Callable[[Op | None], frozenset[str]]) -> None:
        """`body(counter)` calls `leave_if` at each exit, and with `None` at its end if that is
        reached. It returns the names that are bound after the loop."""
        while True:
            try:
                carriers, bound = self._attempt(body)
            except NeedsConstant:
                if not self.guesses & self.plan.keys():
                    raise
                # A name may be assigned only in code that compile-time branches leave out.
                self.plan = {k: v for k, v in self.plan.items() if k not in self.guesses}
                self.guesses = set()
                continue
            settled = self._settle(carriers, bound)
            if settled is not None:
                return self._close(settled)

    def _entry(self, place: Place) -> Flat | None:
        """The value before the loop, if the body can read it."""
        if place not in self.entries:
            old = self.before.old(place)
            is_unreadable = old is MISSING or isinstance(old, Unsure) or place[1] == RESULT
            self.entries[place] = None if is_unreadable else flatten(old)
        return self.entries[place]

    def _attempt(
        self, body: Callable[[Op | None], frozenset[str]]
    ) -> tuple[dict[Leaf, _Carrier], frozenset[str]]:
        self.exits = []
        self.region = self.context.builder.open_loop([bound.type for bound in self.bounds[:1]])
        carriers: dict[Leaf, _Carrier] = {}
        starts: dict[Place, Any] = dict(self.conflicts)
        for place in dict.fromkeys(place for place, _ in self.plan):
            entry = self._entry(place)
            if entry and place not in starts:
                leaves = list(entry.leaves)
                for k, leaf in enumerate(leaves):
                    if (place, k) in self.plan:
                        carriers[place, k] = _Carrier(leaf, self.plan[place, k], self.region)
                        leaves[k] = carriers[place, k].value
                starts[place] = rebuild([entry], leaves)
        self.before.apply(starts)
        try:
            with self.context.nested(self.region):
                return carriers, body(self.region.params[0] if self.bounds else None)
        finally:
            self.before.undo(self.before.changes())

    def _settle(
        self, carriers: dict[Leaf, _Carrier], bound: frozenset[str]
    ) -> dict[Place, Any] | None:
        """What each changed place becomes; `None` after amending a plan that was wrong."""
        plan, known_conflicts = dict(self.plan), len(self.conflicts)
        settled: dict[Place, Any] = {}
        changed = [place for exit in self.exits for place in exit.flats]
        # A body may read a carried value, and then put back the one from before the loop.
        for place in dict.fromkeys(changed + [place for place, _ in carriers]):
            holder, entry = self.before.holder(place), self._entry(place)
            if entry is None and holder.__class__ is not Scope:
                refuse_in_object(holder, Conflict(f"only the loop sets `{place[1]}`"))
            if (
                entry is None
                and place[1] != RESULT
                and not (holder is self.scope and place[1] in bound)
            ):
                settled[place] = Unsure(MISSING)
                continue
            settled[place] = self._settle_place(place, entry, carriers)
            if isinstance(settled[place], Conflict):
                refuse_in_object(holder, settled[place])
                if entry is not None:
                    self.conflicts[place] = settled[place]
        columns = _columns_of(settled)
        # This may ask a weak carrier for one more type, so it comes before their check.
        self._emit_exits(columns)
        for column in columns:
            carrier = carriers.get(column.leaf)
            if carrier and carrier.params.keys() - {column.dtype}:
                self.plan[column.leaf] = column.dtype
        return settled if plan == self.plan and known_conflicts == len(self.conflicts) else None

    def _settle_place(
        self, place: Place, entry: Flat | None, carriers: dict[Leaf, _Carrier]
    ) -> Any:
        at_exits = [exit.flats.get(place, entry) for exit in self.exits]
        flats = [flat for flat in (entry, *at_exits) if flat]
        if not flats:
            return Unsure(MISSING)
        if conflict := form_conflict(flats, self.before):
            return conflict
        repeats = self.exits[-1].condition is None
        leaves: list[Any] = []
        for k in range(len(flats[0].leaves)):
            carrier = carriers.get((place, k))
            sources = [flat.leaves[k] for flat in flats]
            others = [leaf for leaf in sources if not (carrier and same(leaf, carrier.value))]
            is_invariant = all(same(leaf, others[0]) for leaf in others)
            if is_invariant and (place, k) in self.guesses:
                self.guesses.remove((place, k))
                self.plan.pop((place, k), None)
                carrier = None
            if is_invariant and not carrier and (entry or not isinstance(others[0], Value | Weak)):
                leaves.append(others[0])
                continue
            dtype = merged_type([*sources, carrier.value] if carrier else sources)
            if isinstance(dtype, Conflict):
                return dtype
            values = [flat.leaves[k] if flat else MISSING for flat in (entry, *at_exits)]
            if (
                entry
                and not carrier
                and (entry.mutables or (repeats and not same(values[0], values[-1])))
            ):
                self.plan[place, k] = dtype if any(isinstance(x, Value) for x in sources) else None
                self.hints.add(place)
            param = (carrier or _Carrier(sources[0], dtype, self.region)).param(dtype)
            leaves.append(_Column((place, k), dtype, param, values[0], values[1:]))
        return flats, leaves

    def _emit_exits(self, columns: list[_Column]) -> None:
        builder, region = self.context.builder, self.region
        region.yields = tuple(column.param for column in columns)
        region.params += region.yields
        for number, exit in reversed(list(enumerate(self.exits))):
            with builder.inside(Region()) as conversions:
                builder.location = exit.location
                values = [column.operand(column.at_exits[number]) for column in columns]
                if exit.condition is None:
                    region.yields = tuple(values)
                else:
                    builder.emit(ops.BREAK_IF, exit.condition, *values)
            region.ops[exit.position : exit.position] = conversions.ops

    def _close(self, settled: dict[Place, Any]) -> None:
        builder, region = self.context.builder, self.region
        initial = [*self.bounds, *(column.operand(column.entry) for column in _columns_of(settled))]
        if self.bounds:
            results = iter(builder.close_loop(ops.FOR, initial, region))
        else:
            results = iter(
                builder.close_loop(ops.LOOP, initial, region, self.context.checked or None)
            )
        for place, value in settled.items():
            if isinstance(value, tuple):
                leaves = [
                    Value(next(results), x.dtype) if isinstance(x, _Column) else x for x in value[1]
                ]
                value = rebuild(value[0], leaves)
            self.before.set(place, unwrap(value) if place[1] == RESULT else value)
