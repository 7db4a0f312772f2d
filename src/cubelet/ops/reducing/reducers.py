"""What each reduction computes. How the elements are shared among units is in `stages`."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ops.cube_reduce import Combine, cube_reduce, pairwise


class Item(NamedTuple):
    value: Any
    position: Any
    """Along the reduced axis. A unit meets its items in ascending order."""
    is_present: Any
    """False past the end, where `value` means nothing."""


@dataclass(frozen=True)
class Reducer:
    """A reduction as states, each a tuple of numbers, that merge in any order."""

    dtype: cb.DType
    """The type that elements are cast to."""

    @property
    def fields(self) -> tuple[cb.DType, ...]:
        """The types of a state."""
        return (self.dtype,)

    def empty(self) -> tuple[Any, ...]:
        """The state of no elements."""
        return tuple(field(0) for field in self.fields)

    def merge(self, a: Any, b: Any) -> Any:
        raise NotImplementedError

    def lift(self, value: Any) -> tuple[Any, ...]:
        """The state of one element."""
        return (self.dtype(value),)

    @cb.func
    def absorb(self, state: Any, items: Sequence[Item]) -> Any:
        """`state` with a few more elements."""
        return self.absorb_states(state, [Item(self.lift(v), i, p) for v, i, p in items])

    @cb.func
    def absorb_states(self, state: Any, items: Sequence[Item]) -> Any:
        states = [item.value if item.is_present else self.empty() for item in items]
        return self.merge(state, pairwise(self.merge, states))

    def across(self, state: Any, units: int, stride: int = 1) -> Any:
        """The states of a team's units, merged."""
        return cube_reduce(self.merge, state, units, stride)

    def finish(self, state: Any, *numbers: Any) -> Any:
        """The results. `numbers` are the op's run-time arguments: here, an initial value."""
        return self.merge(self.lift(numbers[0]), state)[:1] if numbers else state[:1]


def lowest(dtype: cb.DType) -> Any:
    return -math.inf if dtype.is_float else dtype.min


def highest(dtype: cb.DType) -> Any:
    return math.inf if dtype.is_float else dtype.max


@dataclass(frozen=True)
class Fold(Reducer):
    """A function that has an identity."""

    function: Combine
    identity: Any

    def empty(self) -> tuple[Any, ...]:
        return (self.dtype(self.identity),)

    @cb.func
    def merge(self, a: Any, b: Any) -> Any:
        return (self.dtype(self.function(a[0], b[0])),)

    def across(self, state: Any, units: int, stride: int = 1) -> Any:
        # The hardware may have an instruction for the function itself.
        return (self.dtype(cube_reduce(self.function, state[0], units, stride)),)


@dataclass(frozen=True)
class FoldOfSome(Reducer):
    """A function whose identity is unknown. It only ever meets real elements."""

    function: Combine

    @property
    def fields(self) -> tuple[cb.DType, ...]:
        return (self.dtype, cb.bool)

    def lift(self, value: Any) -> tuple[Any, ...]:
        return (self.dtype(value), True)

    @cb.func
    def merge(self, a: Any, b: Any) -> Any:
        if a[1] and b[1]:
            return (self.dtype(self.function(a[0], b[0])), True)
        return (a[0] if a[1] else b[0], a[1] or b[1])


@dataclass(frozen=True)
class Mean(Fold):
    function: Combine = operator.add
    identity: Any = 0

    def finish(self, state: Any, *numbers: Any) -> tuple[Any, ...]:
        (count,) = numbers
        return (state[0] / count,)


@dataclass(frozen=True)
class Variance(Reducer):
    """The count, the mean and the squared deviations from it, merged as Chan et al. do. One pass
    is then as accurate as two, however far the mean is from zero."""

    @property
    def fields(self) -> tuple[cb.DType, ...]:
        return (self.dtype,) * 3

    @cb.func
    def merge(self, a: Any, b: Any) -> Any:
        count, gap = a[0] + b[0], b[1] - a[1]
        shift = gap * (b[0] / cb.maximum(count, 1))
        return (count, a[1] + shift, a[2] + b[2] + shift * a[0] * gap)

    @cb.func
    def absorb(self, state: Any, items: Sequence[Item]) -> Any:
        def total(terms: Sequence[Any]) -> Any:
            kept = [cb.select(i.is_present, t, 0) for i, t in zip(items, terms, strict=True)]
            return pairwise(operator.add, kept)

        # Counting from the first keeps equal elements exact, and huge ones from overflowing.
        first = self.dtype(items[0].value)
        gaps = [self.dtype(item.value) - first for item in items]
        count = total([self.dtype(1)] * len(items))
        mean = total(gaps) / cb.maximum(count, 1)
        squares = total([(gap - mean) ** 2 for gap in gaps])
        return self.merge(state, (count, first + mean, squares))

    def finish(self, state: Any, *numbers: Any) -> tuple[Any, ...]:
        (degrees_of_freedom,) = numbers
        return (state[2] / degrees_of_freedom,)


@dataclass(frozen=True)
class Position(Reducer):
    """The first place of the greatest or least element. A NaN beats every number."""

    index: cb.DType
    is_greatest: bool

    @property
    def fields(self) -> tuple[cb.DType, ...]:
        return (self.dtype, self.index)

    def empty(self) -> tuple[Any, ...]:
        # If no element beats this one, all equal it, and the first is the answer.
        worst = lowest(self.dtype) if self.is_greatest else highest(self.dtype)
        return (self.dtype(worst), self.index(0))

    @cb.func
    def _beats(self, a: Any, b: Any) -> Any:
        is_better = a > b if self.is_greatest else a < b
        return is_better | (cb.isnan(a) & (not cb.isnan(b)))

    @cb.func
    def merge(self, a: Any, b: Any) -> Any:
        takes_b = self._beats(b[0], a[0]) | ((b[1] < a[1]) & (not self._beats(a[0], b[0])))
        return (cb.select(takes_b, b[0], a[0]), cb.select(takes_b, b[1], a[1]))

    @cb.func
    def absorb(self, state: Any, items: Sequence[Item]) -> Any:
        values = [cb.select(i.is_present, self.dtype(i.value), self.empty()[0]) for i in items]
        best = pairwise(cb.maximum if self.is_greatest else cb.minimum, values)
        if self._beats(best, state[0]):  # Rare, once a unit has seen a few.
            position = items[-1].position
            for value, item in list(zip(values, items, strict=True))[-2::-1]:
                position = cb.select((value == best) | cb.isnan(value), item.position, position)
            state = (best, self.index(position))
        return state

    def finish(self, state: Any, *numbers: Any) -> tuple[Any, ...]:
        return (state[1],)
