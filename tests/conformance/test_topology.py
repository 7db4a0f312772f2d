"""Positions and counts, in every form of launch."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubelet as cb
from tests.conformance.support import run


@cb.kernel
def topology(out):
    values = (
        *(cb.UNIT_POS, cb.UNIT_POS_X, cb.UNIT_POS_Y, cb.UNIT_POS_Z),
        *(cb.CUBE_POS, cb.CUBE_POS_X, cb.CUBE_POS_Y, cb.CUBE_POS_Z),
        *(cb.CUBE_DIM, cb.CUBE_DIM_X, cb.CUBE_DIM_Y, cb.CUBE_DIM_Z),
        *(cb.CUBE_COUNT, cb.CUBE_COUNT_X, cb.CUBE_COUNT_Y, cb.CUBE_COUNT_Z),
        *(cb.ABSOLUTE_POS, cb.ABSOLUTE_POS_X, cb.ABSOLUTE_POS_Y, cb.ABSOLUTE_POS_Z),
        *(cb.CLUSTER_DIM, cb.CLUSTER_DIM_X, cb.CLUSTER_DIM_Y, cb.CLUSTER_DIM_Z),
        *(cb.CLUSTER_POS, cb.CLUSTER_POS_X, cb.CLUSTER_POS_Y, cb.CLUSTER_POS_Z),
        *(cb.PLANE_DIM, cb.PLANE_POS, cb.UNIT_POS_PLANE),
    )
    for k, value in enumerate(values):
        out[cb.CUBE_POS, cb.UNIT_POS, k] = value


def three(shape):
    return (*np.atleast_1d(shape).tolist(), 1, 1)[:3]


def expected_topology(count, dim, widest_plane):
    cubes, units = math.prod(count), math.prod(dim)
    cube, unit = np.indices((cubes, units))
    cube_xyz = np.unravel_index(cube, count, order="F")
    unit_xyz = np.unravel_index(unit, dim, order="F")
    absolute = [c * d + u for c, d, u in zip(cube_xyz, dim, unit_xyz, strict=True)]
    flat = np.ravel_multi_index(absolute, np.multiply(count, dim), order="F")
    plane = math.gcd(widest_plane, units)
    columns = [unit, *unit_xyz, cube, *cube_xyz, units, *dim, cubes, *count, flat, *absolute]
    columns += [1] * 4 + [0] * 4 + [plane, unit // plane, unit % plane]
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


@pytest.mark.parametrize(
    "count, dim",
    [(1, 1), (5, 64), ((3, 2), (16, 4)), ((2, 3, 4), (3, 5, 2)), (2, (1, 1, 128)), ((1, 3), 1024)],
    ids=str,
)
def test_every_position(device, count, dim):
    expected = expected_topology(three(count), three(dim), device.limits.plane_dim)
    out = np.full(expected.shape, -1, np.int32)
    run(topology[count, dim], device, out)
    assert_array_equal(out, expected)


def test_counts_from_a_tensor_that_a_kernel_wrote(device):
    @cb.kernel
    def plan(counts, x, y, z):
        counts[0], counts[1], counts[2] = cb.u32(x), cb.u32(y), cb.u32(z)

    counts = cb.empty(3, cb.u32, device=device)
    for count in [(3, 2, 4), (1, 1, 1), (7, 0, 1)]:
        out = cb.full((24, 8, 31), -1, cb.i32, device=device)
        plan[1, 1](counts, *count)
        topology[counts, (4, 2)](out)
        expected = np.full(out.shape, -1)
        if cubes := math.prod(count):
            expected[:cubes] = expected_topology(count, (4, 2, 1), device.limits.plane_dim)
        assert_array_equal(out.numpy(), expected)


@cb.kernel
def visit(out):
    cube = cb.CUBE_POS_X + cb.CUBE_COUNT_X * (cb.CUBE_POS_Y + cb.CUBE_COUNT_Y * cb.CUBE_POS_Z)
    cb.atomic_add(out, cube, cb.i32(cb.CUBE_POS + cb.CUBE_COUNT))


@pytest.mark.parametrize("count", [(1, 1, 81920), (70001, 1, 1), (2, 65537, 1)], ids=str)
def test_counts_past_the_hardware_limit(device, count):
    cubes = math.prod(count)
    out = np.zeros(cubes, np.int32)
    run(visit[count, 1], device, out)
    assert_array_equal(out, np.arange(cubes) + cubes)


def test_a_large_count_from_a_tensor(device):
    out = np.zeros(70001, np.int32)
    counts = cb.asarray(np.array([1, len(out), 1], np.uint32), device=device)
    run(visit[counts, 1], device, out)
    assert_array_equal(out, np.arange(len(out)) + len(out))


def test_an_empty_launch_runs_nothing(device):
    out = np.zeros(4, np.int32)
    for count in [0, (4, 0), (0, 2, 2)]:
        run(visit[count, 1], device, out)
    assert not out.any()
