"""Running totals of one long line, by cubes that each take tile after tile.

A cube reads a tile and posts its total, but writes it only after it has read its next. By then the
earlier tiles have posted too, so it seldom waits. It keeps a running total of its own, to which it
adds the posts since its last tile. It adds a plane's worth at a time, from fixed places, so floats
repeat bit for bit whichever cube takes a tile.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import cubelet as cb
from cubelet.ir.types import DType
from cubelet.ops.cube_scans import Combiner, Prefix, Team, after, scan_within_plane
from cubelet.ops.scanning.posts import await_post, draw_ticket, peek, post, share_ticket, words_of

Read = Callable[[Any], tuple[Any, Any]]
"""From a tile's number, its total and the values that a unit holds until it writes."""
Write = Callable[[Any, Prefix, Any], None]
"""Takes the tile's number, what comes before it, and the held values."""

# So that one round covers the tiles that all running cubes have taken since a cube's last.
_POSTS_OF_A_UNIT = 2


def board_length(tiles: int, dtype: DType) -> int:
    return tiles * words_of(dtype) + 1


@cb.func
def stream(
    function: Combiner, board: Any, tiles: Any, read: Read, write: Write, blank: Any
) -> None:
    """`blank` is any values like those that `read` gives: the total, and what a unit holds."""
    tile, (running, held) = share_ticket(draw_ticket(board), tiles), blank
    waiting, summed, filler = cb.index(-1), cb.index(0), running
    while waiting < tiles:
        ticket, fresh = draw_ticket(board), blank[1]  # It arrives while the tile is read.
        if 0 <= tile < tiles:
            filler, fresh = read(tile)
            if cb.UNIT_POS == 0:
                post(board, tile, filler)
        following = share_ticket(ticket, tiles)
        if waiting >= 0:
            before, running = _catch_up(function, board, summed, waiting, running, filler)
            write(waiting, Prefix(waiting > 0, before), held)
            summed = waiting - waiting % cb.PLANE_DIM
        waiting, tile, held = tile, following, fresh


@cb.func
def _catch_up(
    function: Combiner, board: Any, summed: Any, tile: Any, running: Any, filler: Any
) -> tuple[Any, Any]:
    """From the `running` total of the first `summed` tiles: that of all before `tile`, and that of
    the whole groups among them. `filler` is a real total, to stand in for absent ones."""
    planes, dtype = cb.CUBE_DIM // cb.PLANE_DIM, running.dtype
    groups, before = cb.shared(_POSTS_OF_A_UNIT * planes, dtype), running
    reach = _POSTS_OF_A_UNIT * cb.CUBE_DIM
    for first in range(max(summed, 0), tile, reach):
        left = tile - first
        offsets = [k * cb.CUBE_DIM + cb.UNIT_POS for k in range(_POSTS_OF_A_UNIT)]
        seen = [peek(board, first + k, k < left, dtype) for k in offsets]
        for k, words in zip(offsets, seen, strict=True):
            total = await_post(board, first + k, words, dtype)
            total = cb.select(k < left, total, filler)
            lower, _ = scan_within_plane(function, total, Team(cb.PLANE_DIM))
            if k == min(k | cb.PLANE_DIM - 1, left - 1):
                groups[k // cb.PLANE_DIM] = after(function, lower, total)
        cb.sync_cube()
        for group in range(min(cb.cdiv(left, cb.PLANE_DIM), len(groups))):
            before = after(function, Prefix((first > 0) | (group > 0), running), groups[group])
            running = cb.select(group < left // cb.PLANE_DIM, before, running)
        if left > reach:
            cb.sync_cube()
    return before, running
