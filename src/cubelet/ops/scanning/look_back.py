"""Passes running totals from cube to cube within one launch, where cubes may wait on each other.

The tiles of a chain are the leaves of a tree with as many branches as a team has units. Each tile
posts its total, and the last of each node's tiles posts the node's. A tile's prefix is the earlier
siblings of itself and of its ancestors. So no wait is longer than the tree is deep, and the order
of combination is fixed: floats repeat bit for bit.

A post is 64-bit words, each with a flag above 32 bits of the value, so it needs no fence.
"""

from __future__ import annotations

import math
from typing import Any

import cubelet as cb
from cubelet.ir.types import DType, integer_type
from cubelet.ops.cube_scans import Combiner, Prefix, Team, after, joined, position_in, scan_team
from cubelet.ops.teams import is_cpu
from cubelet.runtime.device import Device

_POSTED = 1 << 32


def is_available(device: Device) -> bool:
    """Not on the CPU, where a thread that the system has paused would hold up all the others."""
    target = device.target
    has_atomics = target.language != "spirv" or "atomic_64" in target.features
    return target.limits.forward_progress and has_atomics and not is_cpu(device)


def depth_of(tiles: int, team: Team) -> int:
    return max(math.ceil((tiles - 1).bit_length() / _shift(team, 1)), 1)


def board_length(chains: int, tiles: int, team: Team, dtype: DType) -> int:
    """The words, all zero, that a launch needs. The last counts the cubes that have started."""
    nodes: int = _nodes(tiles, team, depth_of(tiles, team))
    return chains * nodes * team.stride * _words(dtype) + 1


def _nodes(tiles: Any, team: Team, levels: int) -> Any:
    return sum(((tiles - 1) >> _shift(team, level)) + 1 for level in range(levels))


def _shift(team: Team, level: int) -> int:
    return (team.size.bit_length() - 1) * level


def _words(dtype: DType) -> int:
    return math.ceil(dtype.bits / 32)


@cb.func
def take_ticket(board: Any) -> Any:
    """Numbers the cubes as they start, so that each waits only on those that are running."""
    ticket = cb.shared((), cb.i32)
    if cb.UNIT_POS == 0:
        ticket[()] = cb.i32(cb.atomic_add(board, len(board) - 1, 1))
    # The clamp changes nothing, but gives the compiler the bounds that `CUBE_POS` has.
    return cb.clamp(cb.index(cb.uniform_load(ticket)), 0, cb.CUBE_COUNT - 1)


@cb.func
def _post(board: Any, first: Any, value: Any) -> None:
    dtype = value.dtype
    bits = value if dtype is cb.bool else cb.bitcast(value, integer_type(dtype.bits, signed=False))
    for word in cb.unroll(range(_words(dtype))):
        cb.atomic_store(board, first + word, cb.u64(cb.u32(cb.u64(bits) >> 32 * word)) | _POSTED)


@cb.func
def _peek(board: Any, first: Any, is_needed: Any, dtype: Any) -> list[Any]:
    words = tuple(range(_words(dtype)))
    return [cb.atomic_load(board, first + k) if is_needed else cb.u64(_POSTED) for k in words]


@cb.func
def _await(board: Any, first: Any, seen: list[Any], dtype: Any) -> Any:
    bits: Any = cb.u64(0)
    for word, posted in enumerate(seen):
        while posted < _POSTED:
            posted = cb.atomic_load(board, first + word)
        bits |= cb.u64(cb.u32(posted)) << 32 * word
    if dtype is cb.bool:
        return bits != 0
    return cb.bitcast(integer_type(dtype.bits, signed=False)(bits), dtype)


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

    def first_word(level: int, node: Any) -> Any:
        node += chain * _nodes(tiles, team, depth) + _nodes(tiles, team, level)
        return (node * team.stride + cb.i32(column)) * _words(dtype)

    nodes = [tile >> _shift(team, level) for level in range(depth)]
    counts = [node & team.size - 1 for node in nodes]
    firsts = [first_word(k, nodes[k] - counts[k] + cb.i32(position)) for k in range(depth)]
    if position == 0:
        _post(board, first_word(0, tile), total)
    # Most were posted long ago, so all levels are asked at once.
    seen = [_peek(board, firsts[k], position < counts[k], dtype) for k in range(depth)]
    prefix, ends_node = None, True
    for level, earlier in enumerate(counts):
        if level > 0 and ends_node and position == 0:
            _post(board, first_word(level, nodes[level]), total)
        sibling = cb.select(
            position < earlier, _await(board, firsts[level], seen[level], dtype), total
        )
        before, _ = scan_team(function, sibling, team)
        if position == earlier:
            sums[level, column] = before.value
        cb.sync_cube()
        siblings = Prefix(earlier > 0, sums[level, column])
        prefix, total = joined(function, siblings, prefix), after(function, siblings, total)
        ends_node &= earlier == team.size - 1
    return prefix
