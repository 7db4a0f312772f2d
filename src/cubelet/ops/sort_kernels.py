"""The kernels of a stable sort of rows. All but the first sort by one digit at a time.

`values` takes the sorted elements, and `indices` the `labels` that came with them, which by default
are their positions. Any of the three may be `None`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import cubelet as cb
from cubelet.ops.cube_scans import cube_scan
from cubelet.ops.lines import Strips
from cubelet.ops.sort_keys import DIGIT_BITS, DIGITS, Order, digit_of

Size = cb.Comptime[int]
KnownOrder = cb.Comptime[Order]

_BRANCHES = 16
_ATOMIC = 1


@cb.func
def move(x: Any, labels: Any, values: Any, indices: Any, row: Any, old: Any, new: Any) -> None:
    if values is not None:
        values[row, new] = x[row, old]
    if indices is not None:
        indices[row, new] = indices.dtype(old if labels is None else labels[row, old])


@cb.func
def rank_by_counting(line: Any, i: Any, order: Order) -> Any:
    """How many elements go before the one at `i`."""
    key, rank = order.key(line[i]), cb.i32(0)
    for j in range(len(line)):
        other = order.key(line[j])
        rank += cb.i32((other < key) | ((other == key) & (j < i)))
    return rank


@cb.kernel
def sort_by_counting(x: Any, labels: Any, values: Any, indices: Any, order: KnownOrder) -> None:
    """For short rows."""
    row, i = cb.position()
    move(x, labels, values, indices, row, i, rank_by_counting(x[row], i, order))


@cb.func
def _peers(digit: Any) -> tuple[Any, Any]:
    """How many lower units of the plane have the same digit, and whether no higher one has."""
    words = tuple(range(cb.cdiv(cb.PLANE_DIM, 32)))
    peers = [cb.u32((1 << min(cb.PLANE_DIM, 32)) - 1) for _ in words]
    for bit in cb.unroll(range(DIGIT_BITS)):
        is_clear = digit & 1 << bit == 0
        votes = cb.plane_ballot(is_clear)
        for word in words:
            peers[word] = cb.select(is_clear, peers[word] & votes[word], peers[word] & ~votes[word])
    lower, is_last, highest = cb.i32(0), True, cb.i32(0)
    for word in words:
        lanes = cb.UNIT_POS_PLANE - 32 * word
        lower += cb.i32(cb.count_ones(peers[word] & (cb.u32(1) << max(lanes, 0)) - 1))
        is_last &= peers[word] & cb.u32(0xFFFF_FFFF) << max(lanes + 1, 0) == 0
        if word == 0 or peers[word] != 0:
            highest = 32 * word + 31 - cb.i32(cb.leading_zeros(peers[word]))
    return lower, is_last, highest


@cb.func
def own_digits() -> Any:
    count = DIGITS // cb.CUBE_DIM
    return [cb.UNIT_POS * count + k for k in range(count)]


@cb.func
def digit_starts(counts: list[Any]) -> Any:
    """From the counts of each unit's run of digits, how many items have a lower digit."""
    start, starts = cube_scan(operator.add, sum(counts[1:], counts[0]), 0).exclusive, []
    for count in counts:
        starts.append(start)
        start += count
    return starts


@cb.func
def _rank(
    read: Callable[[Any], Any], place: Callable[[Any, Any], None], share: Any, batch: int
) -> Any:
    """Orders a cube's items by digit, stably, and gives the first position of the unit's digits.

    Each plane takes `share` items, and each unit `batch` at a time. `read(positions)` gives their
    digits and the items, in pairs, and `place(item, position)` gets an item's new position.
    """
    planes, first = cb.CUBE_DIM // cb.PLANE_DIM, cb.PLANE_POS * share + cb.UNIT_POS_PLANE
    counters = cb.shared((planes, DIGITS), cb.i32)
    own, step = counters[cb.PLANE_POS], batch * cb.PLANE_DIM

    def read_batch(done: Any) -> Any:
        return read([first + done + k * cb.PLANE_DIM for k in range(batch)])

    for digit in range(cb.UNIT_POS_PLANE, DIGITS, cb.PLANE_DIM):
        own[digit] = 0
    cb.sync_plane()
    for done in range(0, share, step):
        for digit, _ in read_batch(done):
            cb.atomic_add(own, digit, 1)
    cb.sync_cube()

    counts = [[counters[plane, digit] for plane in range(planes)] for digit in own_digits()]
    starts = digit_starts([sum(column[1:], column[0]) for column in counts])
    for digit, start, column in zip(own_digits(), starts, counts, strict=True):
        for plane, count in enumerate(column):
            counters[plane, digit] = start
            start += count
    cb.sync_cube()

    for done in range(0, share, step):
        for digit, item in read_batch(done):
            lower, is_last, highest = _peers(digit)
            if _ATOMIC:
                start = cb.atomic_add(own, digit, lower + 1) if is_last else 0
                place(item, cb.plane_shuffle(start, highest & cb.PLANE_DIM - 1) + lower)
                continue
            position = own[digit] + lower
            cb.sync_plane()
            if is_last:
                own[digit] = position + 1
            cb.sync_plane()
            place(item, position)
    return starts


@cb.kernel
def sort_in_cube(
    x: Any, labels: Any, values: Any, indices: Any, order: KnownOrder, capacity: Size, batch: Size
) -> None:
    """For rows that fit in shared memory, where only their positions move."""
    row, length = cb.CUBE_POS, min(x.shape[1], capacity)
    share = cb.cdiv(length, cb.CUBE_DIM * batch) * batch * cb.PLANE_DIM
    keys, sources = cb.shared(capacity, order.key_type), cb.shared((2, capacity), cb.u16)
    for i in range(cb.UNIT_POS, min(share * (cb.CUBE_DIM // cb.PLANE_DIM), capacity), cb.CUBE_DIM):
        keys[i] = order.key(x[row, i]) if i < length else order.last_key
        sources[0, i] = cb.u16(i)
    passes = order.dtype.bits // DIGIT_BITS
    for turn in range(passes):
        cb.sync_cube()

        def read(positions: Any, turn: Any = turn) -> Any:
            found = [sources[turn & 1, i & capacity - 1] for i in positions]
            return [(digit_of(keys[k & capacity - 1], turn * DIGIT_BITS), k) for k in found]

        def place(source: Any, position: Any, turn: Any = turn) -> None:
            sources[~turn & 1, position & capacity - 1] = source

        _rank(read, place, share, batch)
    cb.sync_cube()
    for i in range(cb.UNIT_POS, length, cb.CUBE_DIM):
        move(x, labels, values, indices, row, sources[passes & 1, i], i)


@cb.kernel
def count_digits(
    x: Any, counts: Any, sums: Any, turn: int, tile: int, order: KnownOrder, batch: Size
) -> None:
    """Counts the digits of each tile. Tiles are the leaves of a tree, whose further levels follow
    each other in the zeroed `sums`."""
    row, part = divmod(cb.CUBE_POS, counts.shape[1])
    line, own, step = x[row], cb.shared(DIGITS, cb.i32), cb.CUBE_DIM * batch
    mine = Strips(batch, min(line.vector_width, batch), cb.PLANE_DIM, cb.UNIT_POS)
    for digit in range(cb.UNIT_POS, DIGITS, cb.CUBE_DIM):
        own[digit] = 0
    cb.sync_cube()
    for start in range(part * tile, min(part * tile + tile, len(line)), step):
        mine.visit(
            line, start, step, lambda _, v: cb.atomic_add(own, order.digit(v, turn * DIGIT_BITS), 1)
        )
    cb.sync_cube()
    for digit in range(cb.UNIT_POS, DIGITS, cb.CUBE_DIM):
        counts[row, part, digit] = count = counts.dtype(own[digit])
        first, node, width = cb.i32(0), cb.i32(part), cb.i32(counts.shape[1])
        while width > _BRANCHES and count > 0:
            node, width = _parent(node), _parent(width - 1) + 1
            cb.atomic_add(sums, (turn, row, first + node, digit), count)
            first += width


def tree_nodes(tiles: int) -> int:
    """The length of `sums`."""
    parents = _parent(tiles - 1) + 1
    return parents + tree_nodes(parents) if tiles > _BRANCHES else 0


def _parent(node: Any) -> Any:
    return node >> _BRANCHES.bit_length() - 1


@cb.func
def _digit_sums(counts: Any, sums: Any, part: Any) -> tuple[Any, Any]:
    """From one digit's column of the tree: how many are in the earlier tiles, and in all."""

    def among_siblings(level: Any, first: Any, node: Any, width: Any) -> tuple[Any, Any]:
        older = node & _BRANCHES - 1
        needed = cb.select(width > _BRANCHES, older, width)
        found = [
            level.get(cb.select(k < needed, first + node - older + k, -1), 0)
            for k in range(_BRANCHES)
        ]
        zero = level.dtype(0)
        return sum([cb.select(k < older, n, zero) for k, n in enumerate(found)]), sum(found)

    first, node, width = cb.i32(0), cb.i32(part), cb.i32(len(counts))
    earlier, total = among_siblings(counts, first, node, width)
    while width > _BRANCHES:
        node, width = _parent(node), _parent(width - 1) + 1
        more, total = among_siblings(sums, first, node, width)
        earlier, first = earlier + more, first + width
    return earlier, total


@cb.kernel
def scatter_tile(
    x: Any,
    labels: Any,
    values: Any,
    indices: Any,
    counts: Any,
    sums: Any,
    turn: int,
    tile: int,
    is_labelled: bool,
    order: KnownOrder,
    capacity: Size,
    batch: Size,
) -> None:
    """Orders a tile in shared memory first, so that neighbours store to neighbours."""
    row, part = divmod(cb.CUBE_POS, counts.shape[1])
    line, counter, shift = x[row], counts.dtype, turn * DIGIT_BITS
    staged, moves = cb.shared(capacity, x.dtype), cb.shared(DIGITS, counter)
    staged_labels = None if indices is None else cb.shared(capacity, counter)
    totals = cb.shared(DIGITS, counter)
    for digit in range(cb.UNIT_POS, DIGITS, cb.CUBE_DIM):
        columns = counts[row, :, digit], sums[turn, row, :, digit]
        moves[digit], totals[digit] = _digit_sums(*columns, part)

    def read(positions: Any) -> Any:
        at = [part * tile + i for i in positions]
        if at[-1] < len(line):
            items = [line[i] for i in at]
            digits = [order.digit(bits, shift) for bits in items]
        else:  # What lies past the end stays there.
            items = [line.get(i, 0) for i in at]
            digits = [
                cb.select(i < len(line), order.digit(bits, shift), DIGITS - 1)
                for i, bits in zip(at, items, strict=True)
            ]
        own = [counter(i) for i in at]
        if indices is not None and is_labelled:
            own = [counter(labels.get((row, i), 0)) for i in at]
        return list(zip(digits, zip(items, own, strict=True), strict=True))

    def place(item: Any, position: Any) -> None:
        staged[position & capacity - 1] = item[0]
        if staged_labels is not None:
            staged_labels[position & capacity - 1] = item[1]

    starts = _rank(read, place, tile // (cb.CUBE_DIM // cb.PLANE_DIM), batch)
    firsts = digit_starts([totals[digit] for digit in own_digits()])
    for digit, first, start in zip(own_digits(), firsts, starts, strict=True):
        moves[digit] += first - start
    cb.sync_cube()
    for done in range(0, tile, cb.CUBE_DIM * batch):
        slots = [done + k * cb.CUBE_DIM + cb.UNIT_POS for k in range(batch)]
        items = [staged[i & capacity - 1] for i in slots]
        steps = [moves[order.digit(bits, shift)] for bits in items]
        for i, bits, step in zip(slots, items, steps, strict=True):
            position = cb.select(i < len(line) - part * tile, step + counter(i), -1)
            if 0 <= position < len(line):
                values[row, position] = bits
                if staged_labels is not None:
                    indices[row, position] = indices.dtype(staged_labels[i & capacity - 1])


@cb.kernel
def scatter_serially(
    x: Any,
    labels: Any,
    values: Any,
    indices: Any,
    counts: Any,
    sums: Any,
    turn: int,
    tile: int,
    is_labelled: bool,
    order: KnownOrder,
    capacity: Size,
) -> None:
    """`scatter_tile` for a cube of one unit."""
    row, part = divmod(cb.CUBE_POS, counts.shape[1])
    line, counter, shift = x[row, part * tile :][:capacity], counts.dtype, turn * DIGIT_BITS
    staged, slots = cb.shared(capacity, x.dtype), cb.shared(DIGITS, cb.i32)
    staged_labels = None if indices is None else cb.shared(capacity, counter)
    slot = cb.i32(0)
    for digit in range(DIGITS):
        slots[digit], slot = slot, slot + cb.i32(counts[row, part, digit])
    for i in range(len(line)):
        digit = order.digit(line[i], shift)
        slot = slots[digit]
        slots[digit] = slot + 1
        staged[slot & capacity - 1] = line[i]
        if staged_labels is not None:
            at = part * tile + i
            staged_labels[slot & capacity - 1] = counter(labels[row, at] if is_labelled else at)

    first = counter(0)
    for digit in range(DIGITS):
        count = counts[row, part, digit]
        earlier, total = counter(0), count
        if counts.shape[1] > 1:
            earlier, total = _digit_sums(counts[row, :, digit], sums[turn, row, :, digit], part)
        start, end = first + earlier, slots[digit]
        _copy(staged[end - count : end], values[row, start:])
        if staged_labels is not None:
            _copy(staged_labels[end - count : end], indices[row, start:])
        first += total


@cb.func
def _copy(source: Any, target: Any) -> None:
    count = min(len(source), len(target))
    vectors, target_vectors = source.vectorized(16), target.vectorized(16)
    for k in range(min(len(vectors), len(target_vectors))):
        target_vectors[k] = target.dtype(vectors[k])
    for k in range(count // 16 * 16, count):
        target[k] = target.dtype(source[k])
