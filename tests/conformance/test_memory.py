"""Shared, local and constant arrays, and the barriers that order them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubelet as cb
from tests.conformance.support import run


def integers(*shape):
    return np.random.default_rng(1).integers(-99, 100, shape, np.int32)


def test_each_cube_has_its_own_shared_memory(device):
    @cb.kernel
    def sibling(out):
        ids = cb.shared(2, cb.i32)
        ids[cb.UNIT_POS] = cb.CUBE_POS
        cb.sync_cube()
        out[cb.ABSOLUTE_POS] = ids[1 - cb.UNIT_POS]

    out = np.zeros(128, np.int32)
    run(sibling[64, 2], device, out)
    assert_array_equal(out, np.arange(64).repeat(2))


def test_tiled_transpose(device):
    @cb.kernel
    def transpose(x, out):
        tile = cb.shared((16, 17), x.dtype)
        row, column = 16 * cb.CUBE_POS_Y, 16 * cb.CUBE_POS_X
        i, j = cb.UNIT_POS_Y, cb.UNIT_POS_X
        if row + i < x.shape[0] and column + j < x.shape[1]:
            tile[i, j] = x[row + i, column + j]
        cb.sync_cube()
        if column + i < x.shape[1] and row + j < x.shape[0]:
            out[column + i, row + j] = tile[j, i]

    x, out = integers(37, 50), np.zeros((50, 37), np.int32)
    run(transpose[(4, 3), (16, 16)], device, x, out)
    assert_array_equal(out, x.T)


@cb.kernel
def running_sums(x, out):
    """Barriers in nested loops, with values that live across them."""
    sums, u = cb.shared(cb.CUBE_DIM, cb.i32), cb.UNIT_POS
    carry = 0
    for start in range(0, x.shape[1], cb.CUBE_DIM):
        total = x.get((cb.CUBE_POS, start + u), 0)
        sums[u] = total
        distance = 1
        while distance < cb.CUBE_DIM:
            cb.sync_cube()
            if u >= distance:
                total += sums[u - distance]
            cb.sync_cube()
            sums[u] = total
            distance *= 2
        cb.sync_cube()
        if start + u < x.shape[1]:
            out[cb.CUBE_POS, start + u] = carry + total
        carry += sums[-1]
        cb.sync_cube()


@pytest.mark.parametrize("units", [1, 7, 96, 256])
def test_barriers_in_nested_loops(device, units):
    x = integers(5, 2 * units + 3)
    out = np.zeros_like(x)
    run(running_sums[5, units], device, x, out)
    assert_array_equal(out, x.cumsum(axis=1))


def test_barriers_under_uniform_branches_and_exits(device):
    @cb.func
    def rotated(ring, value):
        ring[cb.UNIT_POS] = value
        cb.sync_cube()
        value = ring[(cb.UNIT_POS + 1) % cb.CUBE_DIM]
        cb.sync_cube()
        return value

    @cb.kernel
    def rotate(x, turns, skipped):
        ring = cb.shared(cb.CUBE_DIM, cb.i32)
        if skipped == cb.CUBE_POS:
            return
        value = x[cb.CUBE_POS, cb.UNIT_POS]
        for turn in range(100):
            if turn == turns[cb.CUBE_POS]:
                break
            if turn == 1:
                continue
            value = rotated(ring, value) if cb.CUBE_POS % 2 else rotated(ring, value + 1)
        x[cb.CUBE_POS, cb.UNIT_POS] = value

    x, turns = integers(6, 80), np.array([0, 1, 2, 5, 7, 4], np.int32)
    expected = x.copy()
    for cube in range(5):
        taken = turns[cube] - (turns[cube] > 1)
        expected[cube] = np.roll(x[cube], -taken) + (0 if cube % 2 else taken)
    run(rotate[6, 80], device, x, turns, 5)
    assert_array_equal(x, expected)


def test_uniform_load_steers_a_loop_with_barriers(device):
    @cb.kernel
    def halve_until_small(x, rounds):
        largest = cb.shared(1, cb.i32)
        value, count = x[cb.CUBE_POS, cb.UNIT_POS], 0
        while True:
            if cb.UNIT_POS == 0:
                largest[0] = 0
            cb.sync_cube()
            cb.atomic_max(largest, 0, value)
            if cb.uniform_load(largest, 0) < 4:
                break
            value, count = value // 2, count + 1
        rounds[cb.CUBE_POS, cb.UNIT_POS] = count

    x = abs(integers(4, 48)) << np.arange(4, dtype=np.int32)[:, None]
    rounds = np.zeros_like(x)
    run(halve_until_small[4, 48], device, x, rounds)
    assert rounds.tolist() == [[int(row.max()).bit_length() - 2] * 48 for row in x]


@pytest.mark.parametrize("barrier", ["sync_cube", "sync_storage"])
def test_a_barrier_orders_tensor_accesses(device, barrier):
    sync = getattr(cb, barrier)

    @cb.kernel
    def reverse_in_place(x, out):
        row, u = x[cb.CUBE_POS], cb.UNIT_POS
        value = row[cb.CUBE_DIM - 1 - u]
        sync()
        row[u] = value
        sync()
        out[cb.CUBE_POS, u] = row[(u + 70) % cb.CUBE_DIM]

    x = integers(9, 256)
    expected, out = np.roll(x[:, ::-1], -70, axis=1), np.zeros_like(x)
    run(reverse_in_place[9, 256], device, x, out)
    assert_array_equal(out, expected)


def test_shared_arrays_of_mixed_types_and_lifetimes(device):
    @cb.kernel
    def relay(x, out):
        u, other = cb.UNIT_POS, cb.CUBE_DIM - 1 - cb.UNIT_POS
        kept, single = cb.shared(cb.CUBE_DIM, cb.i8), cb.shared((), cb.f32)
        kept[u] = value = x[cb.ABSOLUTE_POS]
        if u == 3:
            single[()] = 0.5
        for dtype in (cb.f32, cb.i16, cb.i32):
            stage = cb.shared(cb.CUBE_DIM, dtype, align=32)
            stage[u] = dtype(value + 1)
            cb.sync_cube()
            value = cb.i32(stage[other])
        out[cb.ABSOLUTE_POS] = value + 1000 * kept[other] + single[()]

    x, out = integers(3, 75), np.zeros(225, np.float32)
    run(relay[3, 75], device, x.ravel(), out)
    assert_array_equal(out, (1001 * x[:, ::-1] + 3.5).ravel())


def test_all_of_the_shared_memory_is_usable_and_no_more(device):
    @cb.kernel
    def fill(out, size: cb.Comptime[int]):
        words = cb.shared(size, cb.i32)
        for k in range(cb.UNIT_POS, size, cb.CUBE_DIM):
            words[k] = k
        cb.sync_cube()
        out[cb.UNIT_POS] = words[size - 1 - 7 * cb.UNIT_POS]

    size, out = device.limits.max_shared_bytes // 4, np.zeros(256, np.int32)
    run(fill[1, 256], device, out, size)
    assert_array_equal(out, size - 1 - 7 * np.arange(256))
    with pytest.raises(cb.CompileError, match="shared"):
        run(fill[1, 256], device, out, size + 1)


def test_a_barrier_that_some_units_would_miss_is_refused(device):
    @cb.kernel
    def in_a_branch(x):
        if x[cb.UNIT_POS] > 0:
            cb.sync_cube()

    @cb.kernel
    def after_a_return(x):
        if len(x) <= cb.ABSOLUTE_POS:
            return
        cb.sync_cube()

    @cb.kernel
    def in_a_loop(x):
        for _ in range(cb.UNIT_POS):
            cb.sync_cube()

    for kernel in (in_a_branch, after_a_return, in_a_loop):
        with pytest.raises(cb.CompileError, match="uniform"):
            run(kernel[1, 8], device, integers(8))


def test_local_arrays_are_private_and_start_as_zeros_each_time(device):
    @cb.kernel
    def histograms(x, out):
        i = cb.ABSOLUTE_POS
        for half in range(2):
            counts = cb.local((2, 3), cb.i32)
            for k in range(half, i % 11, 2):
                counts[x[i, k] % 2, x[i, k] % 3] += 1
            cb.sync_cube()
            for k in range(6):
                out[i, half, k] = counts[k % 2, k % 3]

    x, out = integers(150, 10), np.zeros((150, 2, 6), np.int32)
    run(histograms[3, 50], device, x, out)
    for i, half in np.ndindex(150, 2):
        assert_array_equal(out[i, half], np.bincount(x[i, half : i % 11 : 2] % 6, minlength=6))


def test_constant_arrays(device):
    primes = (2, 3, 5, 7, 11)
    weights = np.array([[0.5, -1.25, np.inf], [2.0, 0.0, -3.0]], np.float32)
    octets = np.arange(255, -1, -1, dtype=np.uint8)

    @cb.kernel
    def look_up(out):
        i = cb.ABSOLUTE_POS
        out[0, i], out[1, i], out[2, i] = primes[i % 5], weights[i % 2, i % 3], octets[i]

    out, i = np.zeros((3, 256), np.float32), np.arange(256)
    run(look_up[4, 64], device, out)
    assert_array_equal(out, [np.take(primes, i % 5), weights[i % 2, i % 3], octets])


def test_the_last_cube_sees_all_the_others_after_a_fence(device):
    @cb.kernel
    def total(parts, arrived, out):
        if cb.UNIT_POS == 0:
            parts[cb.CUBE_POS] = cb.CUBE_POS + 1
            cb.fence()
            if cb.atomic_add(arrived, 0, 1) == cb.CUBE_COUNT - 1:
                cb.fence()
                for k in range(cb.CUBE_COUNT):
                    out[0] += parts[k]

    arrays = [np.zeros(size, np.int32) for size in (200, 1, 1)]
    if not device.limits.forward_progress:
        with pytest.raises(cb.CompileError, match="fence"):
            run(total[200, 32], device, *arrays)
        return
    run(total[200, 32], device, *arrays)
    assert arrays[2] == 200 * 201 // 2
