"""Finds what an arm or a loop body changed, in variables and in the objects they reach.

Comparing copies, instead of watching stores, also catches what CPython changes.
"""

from __future__ import annotations

from collections import deque
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from cubelet.errors import CompileError
from cubelet.frontend.casts import describe
from cubelet.frontend.context import current
from cubelet.frontend.guards import MISSING
from cubelet.frontend.scopes import Closure, Scope, Unsure
from cubelet.frontend.structure import LEAVES, hidden_parts, is_mutable, parts_of, put, same
from cubelet.frontend.values import Runtime
from cubelet.ir.types import DType

Place: TypeAlias = tuple[int, Any]
"""The position of a holder in a snapshot, and a key in it."""

_INERT = LEAVES | {str, type(None), DType, Unsure}
_UNMERGEABLE = (set, deque, bytearray, np.ndarray)


def _contents(holder: Any) -> dict[Any, Any] | None:
    if holder.__class__ is Scope:
        return dict(holder.variables)
    if isinstance(holder, np.ndarray):
        return {0: holder.tobytes()}
    return dict(enumerate(holder)) if isinstance(holder, _UNMERGEABLE) else parts_of(holder)


class Snapshot:
    """The contents of every scope and mutable object that the kernel can reach."""

    def __init__(self) -> None:
        context = current()
        self.holders: list[tuple[Any, dict[Any, Any]]] = []
        self.positions: dict[int, int] = {}
        seen: set[int] = set()
        pending: list[Any] = list(context.scopes)
        while pending:
            value = pending.pop()
            if id(value) in seen or value in context.captures:
                continue
            seen.add(id(value))
            if isinstance(value, Runtime) and not isinstance(value, Closure):
                continue
            contents = _contents(value)
            inner = hidden_parts(value) if contents is None else contents.values()
            pending += [part for part in inner if part.__class__ not in _INERT]
            if value.__class__ is Scope and value.parent:
                pending.append(value.parent)
            if contents is not None and is_mutable(value):
                self.positions[id(value)] = len(self.holders)
                self.holders.append((value, contents))

    def holder(self, place: Place) -> Any:
        return self.holders[place[0]][0]

    def old(self, place: Place) -> Any:
        return self.holders[place[0]][1].get(place[1], MISSING)

    def changes(self) -> dict[Place, Any]:
        """The present value of each place that has changed."""
        found = {}
        for position, (holder, old) in enumerate(self.holders):
            new = holder.variables if holder.__class__ is Scope else _contents(holder) or {}
            keys = [k for k, v in new.items() if v is not old.get(k) or v is None]
            changed = {(position, k): new[k] for k in keys if not same(new[k], old.get(k, MISSING))}
            if holder.__class__ is not Scope:
                resized = len(new) != len(old) and isinstance(holder, list | dict)
                if (
                    resized
                    or old.keys() - new.keys()
                    or (changed and isinstance(holder, _UNMERGEABLE))
                ):
                    raise CompileError(
                        f"{describe(holder)} grows, shrinks or changes under run-time control flow",
                        hint="make it its full length first and assign to items, or use `cb.local`",
                    )
            found.update(changed)
        return found

    def set(self, place: Place, value: Any) -> None:
        holder, key = self.holder(place), place[1]
        if holder.__class__ is Scope:
            holder = holder.variables
        if value is not MISSING:
            put(holder, key, value)
        elif isinstance(holder, dict):
            holder.pop(key, None)
        elif hasattr(holder, key):
            object.__delattr__(holder, key)

    def apply(self, changes: dict[Place, Any]) -> None:
        for place, value in changes.items():
            self.set(place, value)

    def undo(self, changes: dict[Place, Any]) -> None:
        for place in changes:
            self.set(place, self.old(place))


def require_changeable(holder: Any) -> None:
    """Refuses a change whose effect in Python the kernel could not give."""
    context = current()
    twins = context.twins.get(id(holder), ())
    if holder in context.captures or isinstance(holder, type | ModuleType):
        raise CompileError(
            f"a kernel cannot change {describe(holder)} that belongs to the Python code around it",
            hint="change a copy of it, or write the result to a tensor",
        )
    if twins:
        reachable = Snapshot().positions
        others = [twin for twin in twins if twin is not holder]
        if any(id(twin) in reachable or twin in context.captures for twin in others):
            raise CompileError(
                f"this changes {describe(holder)} that, depending on a run-time branch, "
                "may also be known by another name",
                hint="build a new one instead of changing it in place",
            )
