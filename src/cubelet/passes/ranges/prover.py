"""Proves that a polynomial is not negative, given the facts in scope.

It replaces the latest atom by each of its bounds in turn, until only launch values are left.
What is left is true outright, or is a condition that the launcher can test.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from cubelet.ir.host import Formula, HostValue
from cubelet.passes.ranges.assumptions import HUGE, Assumptions, both, is_roomy
from cubelet.passes.ranges.atoms import NOTHING, Atoms, Bound, Form, Needs, Side, is_on_host
from cubelet.passes.ranges.polynomial import Polynomial

# These keep each proof, and so the pass, short. A proof that hits one fails, and its check stays.
_STEPS, _DEPTH, _RECENT_FACTS = 160, 14, 6
# Unrolled code asks much the same many times over. Where only a fold is at stake, a goal that has
# failed this often, but for its constant, gets few steps.
_PATIENCE, _FEW_STEPS = 4, 4


class Prover:
    def __init__(self, holds: Callable[[HostValue], bool] | None) -> None:
        self.atoms = Atoms()
        self.assumptions = Assumptions(self.atoms, holds)
        self._host_facts: list[Form] = []
        self._undo: list[Callable[[], Any]] = []
        self._failures: Counter[object] = Counter()
        self._steps = self._depth = 0
        self._assuming = self._rounding = self._skipped_rounding = False

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forgets, on leaving, all that was learnt inside."""
        known = len(self._undo)
        yield
        while len(self._undo) > known:
            self._undo.pop()()

    def remember(self, table: dict[Any, Any], key: Any, value: Any) -> None:
        """Sets an entry until the scope ends."""
        table[key] = value
        self._undo.append(lambda: table.pop(key, None))

    def learn(self, fact: Polynomial, needs: Needs, only_latest: bool = False) -> None:
        """Takes `fact >= 0` as true until the scope ends."""
        if self.atoms.interval(fact)[0] >= 0:
            return
        if is_on_host(fact):
            self._push(self._host_facts, Form(fact, needs))
            return
        self._add_bounds(fact, needs, only_latest, is_rounded=False)
        varying = {m: c for m, c in fact.items() if m and m[0] >= 0}
        divisor, rest = math.gcd(*varying.values()), fact - Polynomial(varying)
        if divisor > 1 and not rest.is_constant:
            low, high = self.atoms.interval(rest)
            quotient = Formula("floordiv", self.atoms.on_host(rest.frozen()), divisor)
            rounded = Polynomial({m: c // divisor for m, c in varying.items()})
            rounded += self.atoms.launch_value(quotient, low // divisor, high // divisor)
            self._add_bounds(rounded, needs, only_latest, is_rounded=True)

    def _add_bounds(
        self, fact: Polynomial, needs: Needs, only_latest: bool, is_rounded: bool
    ) -> None:
        numbers = sorted({number for monomial in fact for number in monomial if number >= 0})
        for number in numbers[-1:] if only_latest else numbers:
            factor, rest = fact.split(number)
            low, high = self.atoms.interval(factor)
            if low > 0 or high < 0:
                side = self.atoms.table[number][high < 0]
                scale, limit = (factor, -rest) if low > 0 else (-factor, rest)
                is_unit = low == high and abs(low) == 1
                bound = Bound(limit, needs, None if is_unit else scale, fact, is_rounded)
                self._push(side.bounds, bound)

    def _push(self, stack: list[Any], entry: Any) -> None:
        stack.append(entry)
        self._undo.append(stack.pop)

    def prove(self, goal: Polynomial, assuming: bool = True) -> Needs | None:
        """What `goal >= 0` needs, all of which holds in this launch; `None` if it is unproven.
        Unless `assuming`, only what the facts themselves need may be asked of the launch."""
        is_fold = not self._depth and not assuming
        family = (goal - goal.constant).frozen() if is_fold else None
        if not self._depth:
            self._steps = _FEW_STEPS if is_fold and self._failures[family] >= _PATIENCE else _STEPS
        outer = self._assuming, self._rounding, self._skipped_rounding
        self._assuming, self._rounding, self._skipped_rounding = assuming, False, False
        needs = self._met(self._search(goal, ()))
        if needs is None and assuming and self._skipped_rounding:
            self._rounding = True
            needs = self._met(self._search(goal, ()))
        self._assuming, self._rounding, self._skipped_rounding = outer
        if is_fold and needs is None:
            self._failures[family] += 1
        return needs

    def _met(self, needs: Needs | None) -> Needs | None:
        return needs if not needs or self.assumptions.hold(needs) else None

    def _search(self, goal: Polynomial, used: tuple[object, ...]) -> Needs | None:
        low, high = self.atoms.interval(goal)
        if low >= 0:
            return NOTHING
        if high < 0 or self._steps <= 0 or self._depth >= _DEPTH:
            return None
        self._steps -= 1
        latest = max(goal)[0]
        if latest < 0:
            return self._on_host(goal)
        self._depth += 1
        best = None
        for needs in self._eliminate(latest, goal.lowest_terms(), used):
            if needs is not None:
                if not needs or self.assumptions.are_harmless(needs):
                    best = needs
                    break
                best = self.assumptions.either(best, needs)
        self._depth -= 1
        return best

    def _eliminate(
        self, number: int, goal: Polynomial, used: tuple[object, ...]
    ) -> Iterator[Needs | None]:
        """A proof, or `None`, for each way to be rid of one atom."""
        factor, rest = goal.split(number)
        side, sign_needs = self._worst_side(number, factor, used)
        if side is None:
            return
        for bound in reversed(side.bounds[-_RECENT_FACTS:]):
            if bound.is_rounded and not self._rounding:
                self._skipped_rounding = True
            elif bound.fact is None or not any(bound.fact is fact for fact in used):
                # An integer is not negative if `scale` times it is above `-scale`.
                scaled = bound.scale * (rest + 1) - 1 if bound.scale else rest
                needs = self._search(factor * bound.limit + scaled, (*used, bound.fact))
                yield both(needs, bound.needs, sign_needs)
        if abs(side.number) < HUGE or not (side.bounds or side.cases):
            yield both(self._search(factor * side.number + rest, used), sign_needs)
        if side.cases:
            needs = sign_needs
            for case in side.cases:
                with self.scope():
                    form = case()
                    needs = both(needs, form.needs, self._search(factor * form.value + rest, used))
                if needs is None:
                    return
            yield needs

    def _worst_side(
        self, number: int, factor: Polynomial, used: tuple[object, ...]
    ) -> tuple[Side | None, Needs | None]:
        """The side of an atom on which `factor` times it is least."""
        atom = self.atoms.table[number]
        low, high = self.atoms.interval(factor)
        if low >= 0 or high <= 0:
            return atom[low < 0], NOTHING
        for side, signed in zip(atom, (factor, -factor), strict=True):
            needs = self._met(self._search(signed, used))
            if needs is not None:
                return side, needs
        return None, None

    def _on_host(self, goal: Polynomial) -> Needs | None:
        facts = self._host_facts[-_RECENT_FACTS:]
        for fact in facts:
            if self.atoms.interval(goal - fact.value)[0] >= 0:
                return fact.needs
        condition = self.assumptions.usable(goal) if self._assuming else None
        if condition is None:
            return None
        conditions, needs = [condition], NOTHING
        if not (is_roomy(condition) and self.assumptions.hold(frozenset({frozenset(conditions)}))):
            # The goal is also met by launches that never come here, as when a loop is empty.
            for fact in facts:
                unreached = self.assumptions.usable(-fact.value - 1)
                if unreached and self.atoms.interval(goal + fact.value + 1)[0] < 0:
                    conditions.append(unreached)
                    needs |= fact.needs
        return needs | {self.assumptions.clause(conditions)}
