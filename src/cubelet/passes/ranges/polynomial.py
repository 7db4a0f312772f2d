"""Polynomials with integer coefficients, over atoms that are named by number."""

from __future__ import annotations

import math
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]
"""Its atoms, highest first. The constant term has none."""
Frozen: TypeAlias = tuple[tuple[Monomial, int], ...]


class Polynomial(dict[Monomial, int]):
    """Never changed once made, and with no zero coefficient."""

    __slots__ = ()

    @staticmethod
    def of(number: int) -> Polynomial:
        return Polynomial({(): number} if number else {})

    @property
    def constant(self) -> int:
        return self.get((), 0)

    @property
    def is_constant(self) -> bool:
        return not any(self)

    def frozen(self) -> Frozen:
        return tuple(sorted(self.items()))

    def plus(self, other: Polynomial | int, factor: int) -> Polynomial:
        result = Polynomial(self)
        for monomial, coefficient in (((), other),) if isinstance(other, int) else other.items():
            total = result.pop(monomial, 0) + factor * coefficient
            if total:
                result[monomial] = total
        return result

    def __add__(self, other: Polynomial | int) -> Polynomial:
        return self.plus(other, 1)

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self.plus(other, -1)

    def __neg__(self) -> Polynomial:
        return self * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if isinstance(other, int):
            return Polynomial({m: c * other for m, c in self.items()} if other else {})
        result = Polynomial()
        for left, a in self.items():
            for right, b in other.items():
                monomial = (
                    tuple(sorted(left + right, reverse=True)) if left and right else left + right
                )
                total = result.pop(monomial, 0) + a * b
                if total:
                    result[monomial] = total
        return result

    def lowest_terms(self) -> Polynomial:
        """A polynomial with no common factor that is negative just when this one is."""
        divisor = math.gcd(*(coefficient for monomial, coefficient in self.items() if monomial))
        if divisor < 2:
            return self
        return Polynomial({m: c // divisor for m, c in self.items() if c // divisor})

    def split(self, atom: int) -> tuple[Polynomial, Polynomial]:
        """The factor and the rest, such that this is `factor * atom + rest`."""
        factor, rest = Polynomial(), Polynomial()
        for monomial, coefficient in self.items():
            if atom in monomial:
                position = monomial.index(atom)
                factor[monomial[:position] + monomial[position + 1 :]] = coefficient
            else:
                rest[monomial] = coefficient
        return factor, rest
