"""How a running total gets from one tile of a line to the next."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ops.cube_scans import Combiner, Prefix, Team, after
from cubelet.ops.scanning.look_back import look_back
from cubelet.ops.scanning.posts import draw_ticket, share_ticket
from cubelet.ops.scanning.streaming import Read, Write, stream

RESIDENT_CUBES = 3
"""Of a stream, in a multiprocessor: while one waits for its loads, the others work."""


class Role(enum.Enum):
    """A chain is the lines that a cube takes side by side. Each has `parts` cubes."""

    ALONE = enum.auto()
    """There is one part, and no `links`."""
    STREAMED = enum.auto()
    """A cube takes whichever tile is next. `links` has a board for each line."""
    CHAINED = enum.auto()
    """A cube takes one tile, and looks back at the board in `links`."""
    TOTALS = enum.auto()
    """A cube takes a span of tiles, and gives only its total, for `links`."""
    CARRIED = enum.auto()
    """`links` has the scanned totals of those spans."""


class Place(NamedTuple):
    """Of a cube."""

    group: Any
    """Of lines."""
    block: Any
    """Of columns."""
    chain: Any
    part: Any
    parts: Any


class Relay(NamedTuple):
    role: Role
    team: Team
    depth: int = 0
    """Of the tree that a chain looks back through."""

    def kernel(self, function: Callable[..., None]) -> cb.Kernel:
        resident = RESIDENT_CUBES if self.role is Role.STREAMED else 1
        return cb.kernel(function, orders_tensors=False, resident_cubes=resident)

    @cb.func
    def place(self, links: Any, parts: Any, blocks: Any) -> Place:
        cube, parts = cb.CUBE_POS, 1 if self.role is Role.ALONE else max(parts, 1)
        if self.role is Role.STREAMED:  # The cubes that start first cover all lines.
            return Place(cube % len(links), 0, 0, 0, parts)
        if self.role is Role.CHAINED:
            cube = share_ticket(draw_ticket(links), cb.CUBE_COUNT - 1)
        rest, block = divmod(cube, blocks)
        group, part = divmod(rest, parts)
        return Place(group, block, group * blocks + block, part, parts)

    @cb.func
    def run(
        self,
        function: Combiner,
        links: Any,
        place: Place,
        tiles: Any,
        read: Read,
        write: Write,
        blank: tuple[Any, Any],
    ) -> Any:
        """Reads and writes the cube's tiles, and in the role `TOTALS` gives their total.

        `links` are those of the unit's line, and `blank` is like what `read` gives.
        """
        role, part, total = self.role, place.part, blank[0]
        if role is Role.STREAMED:
            stream(function, links, tiles, read, write, blank)
        elif role is Role.CHAINED:
            total, held = read(part)
            where = (place.chain, part, tiles)
            write(part, look_back(function, total, links, where, self.team, self.depth), held)
        else:
            carry, span = Prefix(False, total), cb.cdiv(tiles, place.parts)
            if role is Role.CARRIED:
                carry = Prefix(part > 0, links.get(part - 1, total))
            for tile in range(part * span, min(part * span + span, tiles)):
                total, held = read(tile)
                if role is not Role.TOTALS:
                    write(tile, carry, held)
                carry = Prefix(True, after(function, carry, total))
                if cb.target().language == "llvm" and cb.CUBE_DIM > cb.PLANE_DIM:
                    cb.sync_cube()  # Makes the thread finish these rows before it starts the next.
            total = carry.value
        return total
