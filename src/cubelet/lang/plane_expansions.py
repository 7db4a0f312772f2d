"""The plane ops of every GPU, built from a subgroup's lane number, ballot and shuffle.

A subgroup has `limits.plane_dim` lanes, or with the target feature `varying_subgroups` any
multiple of that up to 128. A plane is an aligned slice of one. The code has no run-time branch,
and no lane ever reads from an absent one. The subgroup ops get the attr `True` where the whole
subgroup is known to be there.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

from cubelet.frontend.values import Value
from cubelet.ir import ops
from cubelet.ir.core import OpCode
from cubelet.ir.types import BOOL, I32, U32, U64
from cubelet.lang.expansions import expands
from cubelet.lang.primitives import bitcast, emit, kernel, select

_WIDEST_SUBGROUP = 128


def _pick(words: Sequence[Value], index: Value) -> Any:
    """`words[index]`, or zero past the end."""
    picked = U32(0)
    for position, word in enumerate(words):
        picked = select(index == position, word, picked)
    return picked


class _Plane:
    """The plane of the running unit. A mask is a list of u32s with a bit for each of its lanes."""

    def __init__(self, whole: bool | None) -> None:
        target = kernel().target
        varies = "varying_subgroups" in target.features
        self.width = kernel().plane_dim
        self.whole = bool(whole) or self.width == 1
        self._subgroup_width = _WIDEST_SUBGROUP if varies else target.limits.plane_dim
        self._is_slice = self.width != self._subgroup_width
        self._attr = True if whole and not self._is_slice else None
        self._distances = [1 << step for step in range(self.width.bit_length() - 1)]
        in_subgroup = emit(ops.SUBGROUP_LANE) if self.width > 1 else I32(0)
        self.lane = in_subgroup & (self.width - 1) if self._is_slice else in_subgroup
        self._first = in_subgroup & -self.width if self._is_slice else I32(0)

    def ballot(self, condition: Value) -> list[Any]:
        if self.width == 1:
            return [U32(condition)]
        words = [
            emit(ops.SUBGROUP_BALLOT, condition, I32(word), attr=self._attr)
            for word in range(-(-self._subgroup_width // 32))
        ]
        if not self._is_slice:
            return words
        if self.width >= 32:
            return [_pick(words, (self._first >> 5) + k) for k in range(self.width // 32)]
        word = _pick(words, self._first >> 5) if len(words) > 1 else words[0]
        return [emit(ops.SHR, word, U32(self._first & 31)) & ((1 << self.width) - 1)]

    def any(self, condition: Value) -> Any:
        return reduce(lambda a, b: a | b, self.ballot(condition)) != 0

    @cached_property
    def _present(self) -> list[Any]:
        return self.ballot(emit(ops.EQ, self.lane, self.lane))

    def has(self, lane: Value) -> Any:
        inside = emit(ops.IN_RANGE, lane, self.width)
        if self.whole:
            return inside
        word = _pick(self._present, lane >> 5) if self.width > 32 else self._present[0]
        return emit(ops.AND, inside, emit(ops.SHR, word, U32(lane & 31)) & 1 != 0)

    def _highest(self, mask: Sequence[Value]) -> Any:
        """The highest lane in `mask`, or -1."""
        highest = 31 - I32(emit(ops.LEADING_ZEROS, mask[0]))
        for position, word in enumerate(mask[1:], 1):
            in_word = 32 * position + 31 - I32(emit(ops.LEADING_ZEROS, word))
            highest = select(word != 0, in_word, highest)
        return highest

    def previous(self) -> Any:
        """The nearest present lane below this one, or -1."""
        if self.whole:
            return self.lane - 1
        lower_bits = emit(ops.SHL, U32(1), U32(self.lane & 31)) - 1
        if self.width <= 32:
            return self._highest([self._present[0] & lower_bits])
        own = self.lane >> 5
        return self._highest(
            [
                select(own > position, word, select(own == position, word & lower_bits, U32(0)))
                for position, word in enumerate(self._present)
            ]
        )

    def read(self, value: Any, lane: Any) -> Any:
        """`value` as a present lane has it."""
        if self.width == 1:
            return value
        if value.dtype is BOOL:
            return self.read(U32(value), lane) != 0
        if value.dtype.bits == 64:
            bits = bitcast(value, U64)
            low, high = (U64(self.read(U32(half), lane)) for half in (bits, bits >> 32))
            return bitcast(high << 32 | low, value.dtype)
        return emit(ops.SUBGROUP_SHUFFLE, value, self._first + lane, attr=self._attr)

    def read_or_own(self, value: Any, lane: Any) -> Any:
        """`value` as `lane` has it, or as this one does where `lane` is negative."""
        return self.read(value, select(lane >= 0, lane, self.lane))

    def scan(self, combiner: OpCode, value: Any) -> Any:
        """`value` combined with that of every present lane below."""
        # Each round doubles the run of lanes that `value` covers; `source` ends the run before it.
        source = self.previous()
        for distance in self._distances:
            combined = emit(combiner, self.read_or_own(value, source), value)
            value = select(source >= 0, combined, value)
            source = self.lane - 2 * distance if self.whole else self.read_or_own(source, source)
        return value

    def reduce(self, combiner: OpCode, value: Any) -> Any:
        if not self.whole:
            return self.read(self.scan(combiner, value), self._highest(self._present))
        for distance in self._distances:
            value = emit(combiner, value, self.read(value, self.lane ^ distance))
        return value


@expands(*ops.PLANE_COMBINERS)
def plane_reduce(value: Any, code: OpCode, attr: bool | None) -> Any:
    return _Plane(attr).reduce(ops.PLANE_COMBINERS[code], value)


@expands(ops.PLANE_INCLUSIVE_SUM)
def plane_inclusive_sum(value: Any, attr: bool | None) -> Any:
    return _Plane(attr).scan(ops.ADD, value)


@expands(ops.PLANE_EXCLUSIVE_SUM)
def plane_exclusive_sum(value: Any, attr: bool | None) -> Any:
    # Subtracting `value` from the inclusive sum would lose small terms and infinities.
    plane = _Plane(attr)
    previous = plane.previous()
    before = plane.read_or_own(plane.scan(ops.ADD, value), previous)
    return select(previous >= 0, before, value.dtype(0))


@expands(ops.PLANE_ANY)
def plane_any(condition: Any, attr: bool | None) -> Any:
    return _Plane(attr).any(condition)


@expands(ops.PLANE_ALL)
def plane_all(condition: Any, attr: bool | None) -> Any:
    return emit(ops.NOT, _Plane(attr).any(emit(ops.NOT, condition)))


@expands(ops.PLANE_ELECT)
def plane_elect(attr: bool | None) -> Any:
    return _Plane(attr).previous() < 0


@expands(ops.PLANE_SHUFFLE)
def plane_shuffle(value: Any, lane: Any, attr: bool | None) -> Any:
    plane = _Plane(attr)
    return plane.read(value, select(plane.has(lane), lane, plane.lane))


@expands(ops.PLANE_BALLOT)
def plane_ballot(condition: Any, word: Any, attr: bool | None) -> Any:
    return _pick(_Plane(attr).ballot(condition), word)
