"""Running totals of many columns, which pass from cube to cube through a tree.

The tiles of a chain are the leaves of a tree with as many branches as a team has units. Each tile
posts its total, and the last of each node's tiles posts the node's. A tile's prefix is the earlier
siblings of itself and of its ancestors. So no wait is longer than the tree is deep, and the order
of combination is fixed: floats repeat bit for bit.
"""

from __future__ import annotations

import math
from typing import Any

import cubelet as cb
from cubelet.ir.types import DType
from cubelet.ops.cube_scans import Combiner, Prefix, Team, after, joined, position_in, scan_team
from cubelet.ops.scanning.posts import await_post, peek, post, words_of


def depth_of(tiles: int, team: Team) -> int:
    return max(math.ceil((tiles - 1).bit_length() / _shift(team, 1)), 1)


def board_length(chains: int, tiles: int, team: Team, dtype: DType) -> int:
    nodes: int = _nodes(tiles, team, depth_of(tiles, team))
    return chains * nodes * team.stride * words_of(dtype) + 1


def _nodes(tiles: Any, team: Team, levels: int) -> Any:
    return sum(((tiles - 1) >> _shift(team, level)) + 1 for level in range(levels))


def _shift(team: Team, level: int) -> int:
    return (team.size.bit_length() - 1) * level


@cb.func
def look_back(
    function: Combiner, total: Any, board: Any, place: tuple[Any, Any, Any], team: Team, depth: int
) -> Any:
    """The `Prefix` of the chain's earlier tiles, given this tile's `total`.

    `place` is the chain, the tile in it and its number of tiles. The cube's teams lie side by
    side, each with totals of its own.
    """
    chain, tile, tiles = [cb.i32(number) for number in place]
    position, column, dtype = position_in(team), cb.UNIT_POS % team.stride, total.dtype
    sums = cb.shared((depth, team.stride), dtype)

    def number_of(level: int, node: Any) -> Any:
        node += chain * _nodes(tiles, team, depth) + _nodes(tiles, team, level)
        return node * team.stride + cb.i32(column)

    nodes = [tile >> _shift(team, level) for level in range(depth)]
    counts = [node & team.size - 1 for node in nodes]
    numbers = [number_of(k, nodes[k] - counts[k] + cb.i32(position)) for k in range(depth)]
    if position == 0:
        post(board, number_of(0, tile), total)
    # Most were posted long ago, so all levels are asked at once.
    seen = [peek(board, numbers[k], position < counts[k], dtype) for k in range(depth)]
    prefix, ends_node = None, True
    for level, earlier in enumerate(counts):
        if level > 0 and ends_node and position == 0:
            post(board, number_of(level, nodes[level]), total)
        sibling = await_post(board, numbers[level], seen[level], dtype)
        before, _ = scan_team(function, cb.select(position < earlier, sibling, total), team)
        if position == earlier:
            sums[level, column] = before.value
        cb.sync_cube()
        siblings = Prefix(earlier > 0, sums[level, column])
        prefix, total = joined(function, siblings, prefix), after(function, siblings, total)
        ends_node &= earlier == team.size - 1
    return prefix
