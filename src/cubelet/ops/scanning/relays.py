"""How a running total gets from one cube to the next."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ops.cube_scans import Prefix
from cubelet.ops.scanning.look_back import take_ticket


class Role(enum.Enum):
    """A cube takes a span of its lines, tile by tile."""

    ALONE = enum.auto()
    """The span is the whole line. There are no `links`."""
    CHAINED = enum.auto()
    """It looks back at the board in `links`. Only much in flight hides that wait, so a span of
    several tiles is kept in shared memory meanwhile."""
    TOTALS = enum.auto()
    """It writes only the span's total, to `links`."""
    CARRIED = enum.auto()
    """`links` has the scanned totals of the spans."""


class Relay(NamedTuple):
    role: Role
    depth: int = 0
    """Of the tree that a chain looks back through."""
    span: int = 0
    """Of a chained cube. The other roles get theirs at run time."""

    @cb.func
    def cube(self, links: Any) -> Any:
        return take_ticket(links) if self.role is Role.CHAINED else cb.CUBE_POS

    @cb.func
    def parts(self, span: Any, length: Any) -> Any:
        """How many spans a line has."""
        return 1 if self.role is Role.ALONE else cb.cdiv(length, self.span or span)

    @cb.func
    def bounds(self, part: Any, span: Any, length: Any) -> tuple[Any, Any]:
        if self.role is Role.ALONE:
            return 0, length
        first = part * (self.span or span)
        return first, min(first + (self.span or span), length)

    @cb.func
    def carry(self, totals: Any, part: Any, dtype: Any) -> Prefix:
        """What is known to come before a span, given the line's scanned `totals`."""
        if self.role is Role.CARRIED:
            return Prefix(part > 0, totals.get(part - 1, dtype(0)))
        return Prefix(False, dtype(0))
