"""The unknowns of range analysis, and what is known about each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import NamedTuple, TypeAlias

from cubelet.ir.host import Formula, HostValue
from cubelet.passes.ranges.polynomial import Frozen, Monomial, Polynomial

Clause: TypeAlias = frozenset[Frozen]
"""Polynomials over launch values, one of which at least is not negative."""
Needs: TypeAlias = frozenset[Clause]
"""What a launch must satisfy for a conclusion to be true."""

NOTHING: Needs = frozenset()


class Form(NamedTuple):
    """The exact value of an integer, in every launch that meets `needs`."""

    value: Polynomial
    needs: Needs = NOTHING


@dataclass(eq=False, slots=True)
class Bound:
    """`scale * atom` is at least, or at most, `limit`. The scale is positive."""

    limit: Polynomial
    needs: Needs = NOTHING
    scale: Polynomial | None = None
    fact: object = None
    """The condition that it comes from, which a proof uses once at most."""
    is_rounded: bool = False
    """It is sharpened by divisibility, which makes for a narrow assumption: a last resort."""


@dataclass(eq=False, slots=True)
class Side:
    """What bounds an atom from below, or from above."""

    number: int
    bounds: list[Bound] = field(default_factory=list)
    cases: Sequence[Callable[[], Form]] = ()
    """The atom equals one of these. Each may add the facts that hold when it does."""


class Atom(NamedTuple):
    low: Side
    high: Side


class Atoms:
    """Launch values have negative numbers. Others count up, and are defined by earlier ones."""

    def __init__(self) -> None:
        self.table: dict[int, Atom] = {}
        self._ranges: dict[Monomial, tuple[int, int]] = {(): (1, 1)}
        self._launch_values: list[HostValue] = []
        self._numbers: dict[HostValue, Polynomial] = {}

    def new(self, low: Side, high: Side) -> Polynomial:
        number = len(self.table)
        self.table[number] = Atom(low, high)
        self._ranges[number,] = low.number, high.number
        return Polynomial({(number,): 1})

    def launch_value(self, value: HostValue, low: int, high: int) -> Polynomial:
        if value not in self._numbers:
            monomial = (~len(self._launch_values),)
            self._launch_values.append(value)
            self._ranges[monomial] = low, high
            self._numbers[value] = Polynomial({monomial: 1})
        return self._numbers[value]

    def take_as_natural(self, launch_value: Polynomial) -> None:
        (monomial,) = launch_value
        self._ranges[monomial] = 0, self._ranges[monomial][1]

    def limit_product(self, product: Polynomial, high: int) -> None:
        for monomial in filter(None, product):
            self._ranges[monomial] = self._range_of(monomial)[0], high

    def interval(self, polynomial: Polynomial) -> tuple[int, int]:
        low = high = 0
        for monomial, coefficient in polynomial.items():
            least, most = self._ranges.get(monomial) or self._range_of(monomial)
            if coefficient < 0:
                least, most = most, least
            low += coefficient * least
            high += coefficient * most
        return low, high

    def _range_of(self, monomial: Monomial) -> tuple[int, int]:
        if monomial not in self._ranges:
            ends = [a * b for a in self._ranges[monomial[:1]] for b in self._range_of(monomial[1:])]
            self._ranges[monomial] = min(ends), max(ends)
        return self._ranges[monomial]

    def on_host(self, polynomial: Frozen) -> HostValue:
        """A polynomial over launch values, as the launcher evaluates it."""
        terms: list[HostValue] = []
        for monomial, coefficient in reversed(polynomial):
            factors = [self._launch_values[~atom] for atom in monomial]
            if coefficient != 1 or not factors:
                factors.append(coefficient)
            terms.append(reduce(partial(Formula, "mul"), factors))
        return reduce(partial(Formula, "add"), terms or [0])


def is_on_host(polynomial: Polynomial) -> bool:
    return all(monomial[0] < 0 for monomial in polynomial if monomial)
