"""Plane operations, on whole planes, slices of the hardware's, and under divergence."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubelet as cb
from tests.conformance.support import run


@cb.func
def reductions(v):
    return (
        *(cb.plane_sum(v), cb.plane_min(v), cb.plane_max(v)),
        *(cb.plane_inclusive_sum(v), cb.plane_exclusive_sum(v)),
        cb.plane_prod(v if cb.UNIT_POS_PLANE < 3 else v.dtype(1)),
        cb.plane_shuffle(v, (3 * cb.UNIT_POS_PLANE + 1) % cb.PLANE_DIM),
    )


@cb.func
def everything(v):
    ballot = cb.plane_ballot(v > 0)
    return (
        *reductions(v),
        *(cb.plane_all(v > -45), cb.plane_any(v > 45), cb.plane_elect()),
        *(cb.plane_broadcast(v, cb.PLANE_DIM // 2), cb.plane_shuffle_xor(v, 1)),
        *(cb.plane_shuffle_up(v, 2), cb.plane_shuffle_down(v, 3)),
        *[cb.i32(ballot[word]) for word in range(4)],
    )


def expected_of(lane, plane, width):
    """What `everything` gives to `lane`. `plane` maps each lane that is present to its value."""
    values, own = list(plane.values()), plane[lane]
    before = sum(v for other, v in plane.items() if other < lane)
    votes = sum(1 << other for other, v in plane.items() if v > 0)
    return [
        *(sum(values), min(values), max(values), before + own, before),
        math.prod(v for other, v in plane.items() if other < 3),
        plane.get((3 * lane + 1) % width, own),
        *(min(values) > -45, max(values) > 45, lane == min(plane)),
        *[plane.get(source, own) for source in (width // 2, lane ^ 1, lane - 2, lane + 3)],
        *[int(cb.i32(votes >> 32 * word)) for word in range(4)],
    ]


def expected_rows(x, groups, width):
    """Units of one plane meet if they are in the same group."""
    rows = []
    for i in range(len(x)):
        first = i - i % width
        lanes = [lane for lane in range(width) if groups[first + lane] == groups[i]]
        rows.append(expected_of(i % width, {k: x[first + k].item() for k in lanes}, width))
    return np.array(rows)


@cb.kernel
def together(operations, x, out):
    i = cb.CUBE_POS * cb.CUBE_DIM + cb.UNIT_POS
    for k, value in enumerate(operations(x[i])):
        out[i, k] = value


@cb.kernel
def apart(operations, x, groups, out):
    i = cb.CUBE_POS * cb.CUBE_DIM + cb.UNIT_POS
    if groups[i] == 3:
        return
    for group in range(groups[i] + 1):
        if group == groups[i]:
            for k, value in enumerate(operations(x[i])):
                out[i, k] = value


def inputs(device, dim, dtype):
    units = math.prod(dim)
    random = np.random.default_rng(units)
    x = random.integers(0 if dtype.kind == "u" else -50, 51, 3 * units).astype(dtype.dtype)
    return x, random.integers(0, 4, len(x), np.int32), math.gcd(units, device.limits.plane_dim)


@pytest.mark.parametrize("dim", [(128,), (12, 4), (20,), (6,), (7,)], ids=str)
def test_whole_planes(device, dim):
    x, groups, width = inputs(device, dim, cb.i32)
    out = np.zeros((len(x), 18), np.int32)
    run(together[3, dim], device, everything, x, out)
    assert_array_equal(out, expected_rows(x, 0 * groups, width))


@pytest.mark.parametrize("dim", [(128,), (20,)], ids=str)
def test_only_the_units_that_meet_take_part(device, dim):
    x, groups, width = inputs(device, dim, cb.i32)
    out = np.zeros((len(x), 18), np.int32)
    run(apart[3, dim], device, everything, x, groups, out)
    assert_array_equal(out, expected_rows(x, groups, width) * (groups != 3)[:, None])


@pytest.mark.parametrize("dtype", [cb.u32, cb.f32, cb.i64, cb.f64], ids=str)
def test_other_types(device, dtype):
    x, groups, width = inputs(device, (64,), dtype)
    out = np.zeros((len(x), 7), dtype.dtype)
    run(together[3, 64], device, reductions, x, out)
    assert_array_equal(out, expected_rows(x, 0 * groups, width)[:, :7])
    run(apart[3, 64], device, reductions, x, groups, out)
    assert_array_equal(out[groups != 3], expected_rows(x, groups, width)[groups != 3, :7])


@pytest.mark.needs("u64")
def test_both_halves_of_a_wide_value_travel(device):
    @cb.kernel
    def exchange(x, out):
        v = x[cb.UNIT_POS]
        out[0, cb.UNIT_POS], out[1, cb.UNIT_POS] = cb.plane_sum(v), cb.plane_max(v)

    x, out = np.random.default_rng(3).integers(0, 2**64, 64, np.uint64), np.zeros((2, 64), "u8")
    run(exchange[1, 64], device, x, out)
    width = min(64, device.limits.plane_dim)
    planes = x.reshape(-1, width)
    assert_array_equal(out, np.repeat([planes.sum(axis=1), planes.max(axis=1)], width, axis=1))


def test_units_leave_a_loop_one_by_one_and_meet_again(device):
    @cb.kernel
    def census(trips, out):
        i, met = cb.ABSOLUTE_POS, 0
        for _ in range(trips[i]):
            met += cb.plane_sum(cb.i32(1))
        out[0, i], out[1, i] = met, cb.plane_sum(trips[i])

    _, trips, width = inputs(device, (64,), cb.i32)
    out, planes = np.zeros((2, len(trips)), np.int32), trips.reshape(-1, width)
    run(census[3, 64], device, trips, out)
    assert_array_equal(out[0], np.minimum(planes[:, None], planes[..., None]).sum(axis=2).ravel())
    assert_array_equal(out[1], planes.sum(axis=1).repeat(width))


def test_sync_plane_orders_shared_memory(device):
    @cb.kernel
    def reverse_planes(x):
        cells, u = cb.shared(cb.CUBE_DIM, cb.i32), cb.UNIT_POS
        cells[u] = x[cb.ABSOLUTE_POS]
        cb.sync_plane()
        x[cb.ABSOLUTE_POS] = cells[u ^ (cb.PLANE_DIM - 1)]

    x, _, width = inputs(device, (128,), cb.i32)
    expected = x.reshape(-1, width)[:, ::-1].flatten()
    run(reverse_planes[3, 128], device, x)
    assert_array_equal(x, expected)


def test_sync_plane_where_only_some_units_reach_it(device):
    @cb.kernel
    def swap_pairs(x):
        cells, u = cb.shared(cb.CUBE_DIM, cb.i32), cb.UNIT_POS
        cells[u] = x[u]
        if cb.PLANE_POS % 2 == 1 and u % 4 < 2:
            for _ in range(cb.PLANE_POS):
                cb.sync_plane()
                other = cells[u ^ 1]
                cb.sync_plane()
                cells[u] = other
        x[u] = cells[u] + 1000

    u, width = np.arange(128), min(128, device.limits.plane_dim)
    x = u.astype(np.int32)
    run(swap_pairs[1, 128], device, x)
    assert_array_equal(x, np.where((u // width % 2 == 1) & (u % 4 < 2), u ^ 1, u) + 1000)
