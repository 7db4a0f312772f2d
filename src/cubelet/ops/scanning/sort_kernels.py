"""The kernels of a stable sort of rows, for `kernel_with`. Most sort by one digit at a time.

`values` takes the sorted elements, and `indices` the `labels` that came with them, which by default
are their positions. Any of the three may be `None`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import cubelet as cb
from cubelet.ops.cube_scans import cube_scan
from cubelet.ops.scanning.lines import Strips
from cubelet.ops.scanning.sort_keys import DIGIT_BITS, DIGITS, Order, digit_of

_LOADS = 16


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


@cb.func
def sort_by_counting(x: Any, labels: Any, values: Any, indices: Any, order: Order) -> None:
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
    lower, is_last = cb.i32(0), True
    for word in words:
        lanes = cb.UNIT_POS_PLANE - 32 * word
        lower += cb.i32(cb.count_ones(peers[word] & (cb.u32(1) << max(lanes, 0)) - 1))
        is_last &= peers[word] & cb.u32(0xFFFF_FFFF) << max(lanes + 1, 0) == 0
    return lower, is_last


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
            lower, is_last = _peers(digit)
            position = own[digit] + lower
            cb.sync_plane()
            if is_last:
                own[digit] = position + 1
            cb.sync_plane()
            place(item, position)
    return starts


@cb.func
def sort_in_cube(
    x: Any, labels: Any, values: Any, indices: Any, order: Order, capacity: int, batch: int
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


@cb.func
def count_digits(x: Any, counts: Any, shift: Any, tile: Any, order: Order, batch: int) -> None:
    row, part = divmod(cb.CUBE_POS, counts.shape[1])
    line, own, step = x[row], cb.shared(DIGITS, cb.i32), cb.CUBE_DIM * batch
    mine = Strips(batch, min(line.vector_width, batch), cb.PLANE_DIM, cb.UNIT_POS)
    for digit in range(cb.UNIT_POS, DIGITS, cb.CUBE_DIM):
        own[digit] = 0
    cb.sync_cube()
    for start in range(part * tile, min(part * tile + tile, len(line)), step):
        mine.visit(line, start, step, lambda _, v: cb.atomic_add(own, order.digit(v, shift), 1))
    cb.sync_cube()
    for digit in range(cb.UNIT_POS, DIGITS, cb.CUBE_DIM):
        counts[row, part, digit] = counts.dtype(own[digit])


@cb.func
def _digit_sums(counts: Any, part: Any, is_summed: bool) -> tuple[Any, Any]:
    """From a digit's count in each tile, or the running sums: how many are in the earlier tiles,
    and in all."""
    earlier, total = counts.get(part - 1, 0), counts[-1]
    if not is_summed:
        earlier = total = counts.dtype(0)
        for first in range(0, len(counts), _LOADS):
            for k, count in enumerate([counts.get(first + k, 0) for k in range(_LOADS)]):
                earlier += cb.select(first + k < part, count, 0)
                total += count
    return earlier, total


@cb.func
def scatter_tile(
    x: Any,
    labels: Any,
    values: Any,
    indices: Any,
    counts: Any,
    is_labelled: Any,
    shift: Any,
    tile: Any,
    order: Order,
    capacity: int,
    batch: int,
    is_summed: bool,
) -> None:
    """Orders a tile in shared memory first, so that neighbours store to neighbours."""
    row, part = divmod(cb.CUBE_POS, counts.shape[1])
    line, source, counter = x[row], x[row, part * tile :], counts.dtype
    staged, moves = cb.shared(capacity, x.dtype), cb.shared(DIGITS, counter)
    staged_labels = None if indices is None else cb.shared(capacity, counter)
    sums = [_digit_sums(counts[row, :, digit], part, is_summed) for digit in own_digits()]

    def read(positions: Any) -> Any:
        if is_whole := positions[-1] < len(source):
            items = [source.unchecked[i] for i in positions]
        else:
            items = [source.get(i, 0) for i in positions]
        digits = [order.digit(bits, shift) for bits in items]
        if not is_whole:  # What lies past the end stays there.
            pairs = zip(positions, digits, strict=True)
            digits = [cb.select(i < len(source), digit, DIGITS - 1) for i, digit in pairs]
        own = [counter(part * tile) + counter(i) for i in positions]
        if indices is not None and is_labelled:
            own = [counter(labels[row, part * tile :].get(i, 0)) for i in positions]
        return list(zip(digits, zip(items, own, strict=True), strict=True))

    def place(item: Any, position: Any) -> None:
        staged[position & capacity - 1] = item[0]
        if staged_labels is not None:
            staged_labels[position & capacity - 1] = item[1]

    starts = _rank(read, place, tile // (cb.CUBE_DIM // cb.PLANE_DIM), batch)
    firsts = digit_starts([total for _, total in sums])
    for digit, first, (earlier, _), start in zip(own_digits(), firsts, sums, starts, strict=True):
        moves[digit] = first + earlier - start
    cb.sync_cube()
    for done in range(0, tile, cb.CUBE_DIM * batch):
        slots = [done + k * cb.CUBE_DIM + cb.UNIT_POS for k in range(batch)]
        items = [staged[i & capacity - 1] for i in slots]
        steps = [moves[order.digit(bits, shift)] for bits in items]
        for i, bits, step in zip(slots, items, steps, strict=True):
            position = cb.select(i < len(source), step + counter(i), -1)
            if 0 <= position < len(line):
                values[row, position] = bits
                if staged_labels is not None:
                    indices[row, position] = indices.dtype(staged_labels[i & capacity - 1])


@cb.func
def scatter_serially(
    x: Any,
    labels: Any,
    values: Any,
    indices: Any,
    counts: Any,
    is_labelled: Any,
    shift: Any,
    tile: Any,
    order: Order,
    capacity: int,
) -> None:
    """`scatter_tile` for a cube of one unit, which needs running sums unless it is alone."""
    row, part = divmod(cb.CUBE_POS, counts.shape[1])
    line, counter = x[row, part * tile :][:capacity], counts.dtype
    staged, slots = cb.shared(capacity, x.dtype), cb.shared(DIGITS, cb.i32)
    staged_labels = None if indices is None else cb.shared(capacity, counter)

    def earlier(digit: Any) -> Any:
        return counts.get((row, part - 1, digit), 0)

    def own_count(digit: Any) -> Any:
        return cb.i32(counts[row, part, digit] - earlier(digit))

    slot = cb.i32(0)
    for digit in range(DIGITS):
        slots[digit], slot = slot, slot + own_count(digit)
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
        start, end, count = first + earlier(digit), slots[digit], own_count(digit)
        _copy(staged[end - count : end], values[row, start:])
        if staged_labels is not None:
            _copy(staged_labels[end - count : end], indices[row, start:])
        first += counts[row, -1, digit]


@cb.func
def _copy(source: Any, target: Any) -> None:
    count = min(len(source), len(target))
    vectors, target_vectors = source.vectorized(16), target.vectorized(16)
    for k in range(min(len(vectors), len(target_vectors))):
        target_vectors[k] = target.dtype(vectors[k])
    for k in range(count // 16 * 16, count):
        target[k] = target.dtype(source[k])
