"""Run-time branches: evaluates both arms, then merges all that either changed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from cubelet.errors import CompileError
from cubelet.frontend.casts import coerce, common_type, describe, is_bool, is_float
from cubelet.frontend.context import current
from cubelet.frontend.guards import MISSING
from cubelet.frontend.scopes import LIVE, RESULT, RETURNED, Closure, Conflict, Scope, Unsure, unwrap
from cubelet.frontend.snapshot import Place, Snapshot
from cubelet.frontend.structure import (
    Flat,
    flatten,
    holds_runtime,
    mismatch,
    rebuild,
    same,
    wholes,
)
from cubelet.frontend.values import Value, Weak
from cubelet.ir import ops
from cubelet.ir.core import Op, Region
from cubelet.ir.types import VOID, DType

# A chain of choices between literals stays weak up to this length.
_MAX_WEAK_DEPTH = 8
_ARM_VALUE: Place = (-1, None)


def merged_type(leaves: Sequence[Any]) -> DType | Conflict:
    opaque = {leaf.op.type for leaf in leaves if isinstance(leaf, Value) and leaf.dtype is VOID}
    if opaque:
        all_opaque = all(isinstance(leaf, Value) and leaf.dtype is VOID for leaf in leaves)
        return VOID if all_opaque and len(opaque) == 1 else Conflict("its type depends on the path")
    try:
        return common_type(leaves)
    except CompileError as error:
        return Conflict(error.message)


def as_type(leaf: Any, dtype: DType) -> Op:
    """A scalar in the type that `merged_type` gave."""
    return leaf.op if dtype is VOID else coerce(leaf, dtype)


def form_conflict(flats: Sequence[Flat], before: Snapshot) -> Conflict | None:
    for flat in flats:
        if conflict := mismatch(flats[0].tree, flat.tree):
            return conflict
        for whole in wholes(flat.tree):
            if isinstance(whole, Conflict):
                return whole
            if isinstance(whole, Closure):
                is_older = id(whole.scope) in before.positions and not holds_runtime(whole.defaults)
            else:
                is_older = id(whole) in before.positions or not holds_runtime(whole)
            if not is_older:
                return Conflict(f"it is {describe(whole)} made under run-time control flow")
    return None


def refuse_in_object(holder: Any, conflict: Conflict) -> None:
    """Only a variable can hold a conflict until it is read."""
    if holder.__class__ is not Scope:
        raise CompileError(
            f"an item of {describe(holder)} has no one type after this: {conflict.reason}",
            hint="give it the same kind of value on every path",
        )


@dataclass
class _Arm:
    region: Region
    changes: dict[Place, Any]
    value: Any


class _Merger:
    """Collects the scalars that leave the arms, then builds the merged values."""

    def __init__(self, condition: Op, regions: Sequence[Region], before: Snapshot) -> None:
        self.context = current()
        self.condition = condition
        self.regions = regions
        self.before = before
        self.yields: list[list[Op]] = [[], []]
        self.types: list[DType] = []
        self.defined = {value for r in regions for op in r.ops for value in (op, *op.results)}

    def plan(self, flats: Sequence[Flat | None]) -> Callable[[list[Value]], Any] | Conflict:
        """`None` stands for an arm whose value does not matter."""
        present = [flat for flat in flats if flat]
        if conflict := form_conflict(present, self.before):
            return conflict
        absent = [MISSING] * len(present[0].leaves)
        pairs = list(zip(*(flat.leaves if flat else absent for flat in flats), strict=True))
        leaves = [self._merge_scalars(*pair) for pair in pairs]
        for leaf in leaves:
            if isinstance(leaf, Conflict):
                return leaf
        return lambda results: rebuild(
            present, [results[leaf[0]] if isinstance(leaf, list) else leaf for leaf in leaves]
        )

    def _is_inner(self, leaf: Any) -> bool:
        if isinstance(leaf, Weak):
            return leaf.region in self.regions
        return isinstance(leaf, Value) and leaf.op in self.defined

    def _merge_scalars(self, a: Any, b: Any) -> Any:
        """The merged scalar, or in a list the position of the result that will be it."""
        present = [leaf for leaf in (a, b) if leaf is not MISSING]
        is_outer = not any(map(self._is_inner, present))
        if is_outer and same(present[0], present[-1]):
            return present[0]
        if is_outer and (weak := weak_choice(self.condition, a, b)) is not None:
            return weak
        dtype = merged_type(present)
        if isinstance(dtype, Conflict):
            return dtype
        builder, converted = self.context.builder, []
        for region, leaf in zip(self.regions, (a, b), strict=True):
            if leaf.__class__ is Value and leaf.dtype is dtype:
                converted.append(leaf.op)
            elif leaf is not MISSING:
                with builder.inside(region):
                    converted.append(as_type(leaf, dtype))
        if len(converted) == 1:
            converted.insert(b is MISSING, builder.const(0, converted[0].type))
        for yields, op in zip(self.yields, converted, strict=True):
            yields.append(op)
        self.types.append(dtype)
        return [len(self.types) - 1]

    def close(self) -> list[Value]:
        for region, yields in zip(self.regions, self.yields, strict=True):
            region.yields = tuple(yields)
        results = self.context.builder.close_if(self.condition, *self.regions)
        return list(map(Value, results, self.types))


def weak_choice(condition: Op, a: Any, b: Any) -> Weak | None:
    """`a if condition else b`, if both are weak and the choice can stay so."""
    if isinstance(a, Value) or isinstance(b, Value) or (is_bool(a) and is_bool(b)):
        return None
    depth = 1 + max(getattr(leaf, "depth", 0) for leaf in (a, b))
    if depth > _MAX_WEAK_DEPTH:
        return None
    builder = current().builder

    def make(dtype: DType) -> Op:
        return builder.emit(ops.SELECT, condition, coerce(a, dtype), coerce(b, dtype))

    return Weak(is_float(a) or is_float(b), make, builder.region, depth)


def branch(condition: bool | Op, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`then() if condition else otherwise()`, with every effect of the arm that runs."""
    if isinstance(condition, bool):
        return then() if condition else otherwise()
    context, before, arms = current(), Snapshot(), []
    for run in (then, otherwise):
        with context.nested(Region()) as region:
            value = run()
        arms.append(_Arm(region, before.changes(), value))
        before.undo(arms[-1].changes)

    places = list({**arms[0].changes, **arms[1].changes})
    values = {place: _values_that_matter(place, arms, before) for place in places}
    values[_ARM_VALUE] = [arm.value for arm in arms]
    flats: dict[Place, list[Flat | None]] = {place: [] for place in values}
    for side, arm in enumerate(arms):
        before.apply(arm.changes)
        for place, pair in values.items():
            # An older object that is the only candidate stays itself, so aliases keep working.
            is_only = pair[0] is pair[1] or pair[1 - side] is MISSING
            keep = before.positions if is_only else ()
            flats[place].append(None if pair[side] is MISSING else flatten(pair[side], keep))
        before.undo(arm.changes)

    merger = _Merger(condition, [arm.region for arm in arms], before)
    plans: dict[Any, Any] = {}
    for place, pair in values.items():
        key = (id(pair[0]), id(pair[1]))
        if key not in plans and any(flats[place]):
            plans[key] = merger.plan(flats[place])
    results = merger.close()
    merged = {key: plan(results) if callable(plan) else plan for key, plan in plans.items()}

    for place in places:
        value = merged.get((id(values[place][0]), id(values[place][1])), MISSING)
        if isinstance(value, Conflict):
            refuse_in_object(before.holder(place), value)
        is_bound = value is not MISSING and _is_bound(place, arms, before)
        before.set(place, value if is_bound or place[1] == RESULT else Unsure(value))
    result = merged[id(arms[0].value), id(arms[1].value)]
    if isinstance(result, Conflict):
        raise CompileError(f"this expression has no one type: {result.reason}")
    return result


def _in_arm(arm: _Arm, place: Place, before: Snapshot) -> Any:
    return arm.changes[place] if place in arm.changes else before.old(place)


def _flag(arm: _Arm, place: Place, name: str, before: Snapshot) -> Any:
    """A progress flag of the function that the variable at `place` belongs to."""
    return _in_arm(arm, (place[0], name), before)


def _values_that_matter(place: Place, arms: list[_Arm], before: Snapshot) -> list[Any]:
    """The value of a place after each arm; `MISSING` where nothing can read it later."""
    values = [_in_arm(arm, place, before) for arm in arms]
    holder, name = before.holder(place), place[1]
    if holder.__class__ is not Scope:
        if any(value is MISSING for value in values):
            refuse_in_object(holder, Conflict(f"only one path sets `{name}`"))
        return values
    if name == RESULT:
        matters = [_flag(arm, place, RETURNED, before) is not False for arm in arms]
    elif name not in holder.names:
        return values
    elif all((place[0], LIVE) not in arm.changes for arm in arms):
        matters = [_is_bound(place, arms, before)] * 2
    else:
        matters = [_flag(arm, place, RETURNED, before) is not True for arm in arms]
    return [unwrap(v) if m else MISSING for v, m in zip(values, matters, strict=True)]


def _is_bound(place: Place, arms: list[_Arm], before: Snapshot) -> bool:
    holder = before.holder(place)
    if holder.__class__ is not Scope or place[1] not in holder.names:
        return True
    values = [_in_arm(a, place, before) for a in arms if _flag(a, place, LIVE, before) is not False]
    return not any(value is MISSING or value.__class__ is Unsure for value in values)


def choose(condition: bool | Op, a: Any, b: Any) -> Any:
    """`a if condition else b`, for values already computed."""
    if isinstance(condition, bool):
        return a if condition else b
    flats = [flatten(a), flatten(b)]
    problem = mismatch(flats[0].tree, flats[1].tree)
    leaves = []
    for x, y in zip(flats[0].leaves, flats[1].leaves, strict=False):
        leaf = x if same(x, y) else weak_choice(condition, x, y)
        if leaf is None:
            dtype = merged_type([x, y])
            if isinstance(dtype, Conflict):
                problem = dtype
                break
            operands = as_type(x, dtype), as_type(y, dtype)
            leaf = Value(current().builder.emit(ops.SELECT, condition, *operands), dtype)
        leaves.append(leaf)
    if problem:
        raise CompileError(f"this choice has no one type: {problem.reason}")
    return rebuild(flats, leaves)
