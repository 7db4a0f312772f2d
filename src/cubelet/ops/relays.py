"""How a running total gets from one cube to the next."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ops.cube_scans import Prefix
from cubelet.ops.look_back import take_ticket


class Role(enum.Enum):
    ALONE = enum.auto()
    """A cube takes whole lines. There are no `links`."""
    CHAINED = enum.auto()
    """A cube takes one tile, and looks back at the board in `links`."""
    TOTALS = enum.auto()
    """A cube takes a span of tiles, and writes only its total, to `links`."""
    CARRIED = enum.auto()
    """A cube takes a span of tiles, and `links` has the scanned totals of the spans."""


class Relay(NamedTuple):
    role: Role
    depth: int = 0
    """Of the tree that a chain looks back through."""

    @cb.func
    def cube(self, links: Any) -> Any:
        return take_ticket(links) if self.role is Role.CHAINED else cb.CUBE_POS

    @cb.func
    def tile_starts(self, part: Any, span: Any, length: Any, tile: int) -> Any:
        if self.role is Role.CHAINED:
            return (part * tile,)
        if self.role is Role.ALONE:
            return range(0, length, tile)
        return range(part * span, min(part * span + span, length), tile)

    @cb.func
    def carry(self, totals: Any, part: Any, dtype: Any) -> Any:
        """The `Prefix` before a span, given the line's scanned `totals`."""
        if self.role is Role.CARRIED:
            return Prefix(part > 0, totals.get(part - 1, dtype(0)))
        return None if self.role is Role.CHAINED else Prefix(False, dtype(0))
