"""The history of each element's accesses, as much of it as finding a race needs."""

from __future__ import annotations

import enum
from typing import NamedTuple

import numpy as np

from cubelet.ir.core import Op
from cubelet.runtime.check.ordering import Array, Ordering


class Access(enum.Enum):
    READ = "reads"
    WRITE = "writes"
    ATOMIC_READ = "atomically reads"
    ATOMIC_WRITE = "atomically updates"


_CONFLICTS = {
    Access.READ: (Access.WRITE, Access.ATOMIC_WRITE),
    Access.WRITE: tuple(Access),
    Access.ATOMIC_READ: (Access.WRITE,),
    Access.ATOMIC_WRITE: (Access.WRITE, Access.READ),
}


class Race(NamedTuple):
    """An access, by its place among those made together, and the earlier one that it races with."""

    place: int
    other_unit: int
    other_access: Access
    other_op: Op


class _Witnesses:
    """For each element, the lowest or the highest unit whose access nothing has superseded.

    Planes and cubes are runs of units. So if any of several accesses is outside a later unit's
    plane or cube, the lowest or the highest is, and the others need not be kept.
    """

    def __init__(self, size: int, lowest: bool) -> None:
        self.units, self.times = np.zeros(size, np.int64), np.zeros(size, np.int64)
        self._lowest = lowest

    def unordered(self, ordering: Ordering, elements: Array, units: Array) -> Array:
        return ~ordering.precedes(self.units[elements], self.times[elements], units)

    def record(self, ordering: Ordering, elements: Array, units: Array) -> None:
        known, new = self.units[elements], units + ordering.first_unit
        replaces = new <= known if self._lowest else new >= known
        if not replaces.all():
            replaces |= ~self.unordered(ordering, elements, units)
            elements, new = elements[replaces], new[replaces]
        step = -1 if self._lowest else 1  # Of several values for one element, NumPy keeps the last.
        self.units[elements[::step]] = new[::step].copy()
        self.times[elements] = ordering.now


class History:
    def __init__(self, size: int, ordering: Ordering) -> None:
        self._size, self._ordering = size, ordering
        self._witnesses: dict[Access, tuple[_Witnesses, ...]] = {}

    def record(self, op: Op, access: Access, elements: Array, units: Array) -> Race | None:
        """Notes that `units`, in rising order, each access an element. Gives a race, if any."""
        ordering = self._ordering
        ordering.accesses.append(op)
        if race := self._find(_CONFLICTS[access], elements, units):
            return race
        if access not in self._witnesses:
            # Writes that do not race are in one order, so the last stands for them all.
            ends = (False,) if access is Access.WRITE else (False, True)
            self._witnesses[access] = tuple(_Witnesses(self._size, lowest) for lowest in ends)
        if access is Access.WRITE:
            (last,) = self._witnesses[access]
            last.units[elements], last.times[elements] = units + ordering.first_unit, ordering.now
            return self._find((access,), elements, units) if len(units) > 1 else None
        for witnesses in self._witnesses[access]:
            witnesses.record(ordering, elements, units)
        return None

    def _find(self, accesses: tuple[Access, ...], elements: Array, units: Array) -> Race | None:
        for access in accesses:
            for witnesses in self._witnesses.get(access, ()):
                unordered = witnesses.unordered(self._ordering, elements, units)
                if unordered.any():
                    place = int(unordered.argmax())
                    element = elements[place]
                    op = self._ordering.accesses[witnesses.times[element] - 1]
                    return Race(place, int(witnesses.units[element]), access, op)
        return None


class InFlight:
    """The elements that unfinished asynchronous work reads or writes."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._uses: dict[Access, tuple[Array, Array]] = {}
        """For each element: how many uses, and the op of the last."""

    def add(self, op: Op, access: Access, elements: Array) -> None:
        if access not in self._uses:
            self._uses[access] = np.zeros(self._size, np.int32), np.empty(self._size, object)
        counts, last = self._uses[access]
        counts[elements] += 1
        last[elements] = op

    def remove(self, access: Access, elements: Array) -> None:
        self._uses[access][0][elements] -= 1

    def clash(self, access: Access, elements: Array) -> tuple[int, Op] | None:
        """The place of an element that may not be accessed yet, and the work that uses it."""
        for use, (counts, last) in self._uses.items():
            if use in _CONFLICTS[access] and (busy := counts[elements]).any():
                place = int(busy.argmax())
                return place, last[elements[place]]
        return None
