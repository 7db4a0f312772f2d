"""Conditions on launch values: testing them, weakening them, and keeping the list short."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial, reduce

from cubelet.ir.host import Formula, HostValue
from cubelet.passes.ranges.atoms import NOTHING, Atoms, Clause, Needs
from cubelet.passes.ranges.polynomial import Frozen, Polynomial

HUGE = 1 << 29
# Keeps what the launcher evaluates within 64 bits.
_LARGEST_CONSTANT = 1 << 62
_MAX_CLAUSES, _MAX_ALTERNATIVES, _COMPARED = 4, 5, 32


def is_roomy(polynomial: Frozen) -> bool:
    """Whether it only says that sizes are far from overflow, as nearly all are."""
    monomial, coefficient = polynomial[0]
    return not monomial and coefficient >= HUGE


def _roomy_clauses(needs: Needs) -> Needs:
    return frozenset(clause for clause in needs if any(map(is_roomy, clause)))


class Assumptions:
    def __init__(self, atoms: Atoms, holds: Callable[[HostValue], bool] | None) -> None:
        self._atoms, self._holds = atoms, holds
        self._answers: dict[Frozen, bool] = {}
        self._made: set[Clause] = set()
        self._signs: list[Frozen] = []
        """That a signed launch value is not negative, which later proofs take for granted."""

    def make(self, needs: Needs) -> None:
        for clause in sorted(map(sorted, needs - self._made)):
            condition = Polynomial(clause[0])
            terms = [(monomial, c) for monomial, c in condition.items() if monomial]
            if len(clause) == len(terms) == len(terms[0][0]) == terms[0][1] == 1:
                value = condition - condition.constant
                if condition.constant <= 0 and self._atoms.interval(value)[0] < 0:
                    self._signs.append(value.frozen())
                    self._atoms.take_as_natural(value)
        self._made |= needs

    def usable(self, condition: Polynomial) -> Frozen | None:
        """`condition >= 0` in lowest terms, unless no reasonable launch meets it."""
        reduced = condition.lowest_terms()
        if self._holds is None or reduced.is_constant or reduced.constant < -HUGE:
            return None
        if any(abs(coefficient) > HUGE for monomial, coefficient in reduced.items() if monomial):
            return None
        return (reduced - max(0, reduced.constant - _LARGEST_CONSTANT)).frozen()

    def hold(self, needs: Needs) -> bool:
        return all(any(map(self._is_true, clause)) for clause in needs)

    def _is_true(self, condition: Frozen) -> bool:
        if condition not in self._answers:
            assert self._holds is not None
            self._answers[condition] = self._holds(self._atoms.on_host(condition))
        return self._answers[condition]

    def are_harmless(self, needs: Needs) -> bool:
        return _roomy_clauses(needs) == needs and self.hold(needs)

    def either(self, first: Needs | None, second: Needs) -> Needs:
        """Needs that imply one of the two, and are as weak as a short formula can be."""
        if first is None:
            return second
        shared = (first & second) | _roomy_clauses(first | second)
        merged = {self.clause(a | b) for a in first - shared for b in second - shared}
        if len(merged) <= _MAX_CLAUSES and self.hold(shared):
            return shared | merged
        return first if self.hold(first) else second

    def clause(self, conditions: Iterable[Frozen]) -> Clause:
        """The disjunction, less the conditions that imply another."""
        kept: list[Frozen] = []
        for condition in sorted(conditions):
            if not any(self._implies(condition, other) for other in kept):
                kept = [other for other in kept if not self._implies(other, condition)]
                kept.append(condition)
        if len(kept) > _MAX_ALTERNATIVES:
            kept.sort(key=self._is_true, reverse=True)
        return frozenset(kept[:_MAX_ALTERNATIVES])

    def _implies(self, strong: Frozen, weak: Frozen) -> bool:
        return self._atoms.interval(Polynomial(weak) - Polynomial(strong))[0] >= 0

    def formulas(self) -> tuple[HostValue, ...]:
        """The assumptions made, less those that another implies."""
        kept: list[list[Frozen]] = []

        def follows(weak: list[Frozen], strong: list[Frozen]) -> bool:
            return all(any(self._implies(a, b) for b in weak) for a in strong)

        for clause in sorted(map(sorted, self._made)):
            recent = kept[-_COMPARED:]
            if not any(follows(clause, other) for other in recent):
                kept[-_COMPARED:] = [other for other in recent if not follows(other, clause)]
                kept.append(clause)
        kept += [[sign] for sign in self._signs if [sign] not in kept]
        either = partial(Formula, "max")
        return tuple(reduce(either, map(self._atoms.on_host, clause)) for clause in kept)


def both(*proofs: Needs | None) -> Needs | None:
    needs = NOTHING
    for proof in proofs:
        if proof is None:
            return None
        needs |= proof
    return needs
