"""Cases for which a GPU's code generator takes a way of its own."""

import numpy as np
import pytest

import cubelet as cb
from tests.conformance.support import run

DIVISORS = (3.0, -7.0, 6.0, 2**0.5, 0.1, 1e-40, 3e38, 1 - 2**-24)


@cb.kernel
def divide_by_constants(x, out):
    for k, divisor in enumerate(DIVISORS):
        out[k, cb.ABSOLUTE_POS] = x[cb.ABSOLUTE_POS] / divisor


def test_division_by_a_constant(device):
    bits = np.random.default_rng(0).integers(0, 1 << 32, 4096, np.uint32)
    x = np.concatenate([bits, np.arange(64, dtype=np.uint32)]).view(np.float32)
    out = np.zeros((len(DIVISORS), len(x)), np.float32)
    run(divide_by_constants.over(len(x)), device, x, out)
    with np.errstate(all="ignore"):
        expected = x / np.array(DIVISORS, np.float32)[:, None]
    if "ieee" in device.target.features:
        np.testing.assert_array_equal(out, expected)
    else:
        tame = (abs(x) > 1e-20) & (abs(x) < 1e20)
        np.testing.assert_array_max_ulp(out[:5, tame], expected[:5, tame], 4)


@cb.kernel(cluster_dim=2)
def cluster_places(out):
    out[cb.CUBE_POS, 0], out[cb.CUBE_POS, 1] = cb.CLUSTER_DIM, cb.CLUSTER_POS


def test_clusters(device):
    out = np.zeros((6, 2), np.int32)
    run(cluster_places[6, 1], device, out)
    size = min(2, device.limits.max_cluster_dim)
    assert out.tolist() == [[size, cube % size] for cube in range(6)]
    if size > 1:
        with pytest.raises(cb.LaunchError, match="cluster"):
            run(cluster_places[5, 1], device, out)


@cb.kernel
def nested_meetings(trips, out):
    u, total = cb.UNIT_POS, 0.0
    for outer in range(3):
        for inner in range(trips[u]):
            if (u + outer) % 3 == 0:
                continue
            if inner == u % 5 + 2:
                break
            total += cb.plane_sum(1.0)
        total += 100 * cb.plane_sum(1.0)
    out[u] = total
    if u == 0:
        out[cb.CUBE_DIM] = cb.PLANE_DIM


@pytest.mark.parametrize("units", [64, 40])
def test_units_meet_again_after_nested_exits(device, units):
    trips = np.random.default_rng(1).integers(0, 8, units, np.int32)
    out = np.zeros(units + 1, np.float32)
    run(nested_meetings[1, units], device, trips, out)
    plane, u = int(out[-1]), np.arange(units)
    expected = np.full(units, 300 * plane)
    for outer, inner in np.ndindex(3, 8):
        there = ((u + outer) % 3 != 0) & (inner < np.minimum(trips, u % 5 + 2))
        expected += there * there.reshape(-1, plane).sum(1).repeat(plane)
    np.testing.assert_array_equal(out[:-1], expected)


@cb.kernel
def prefix_sums(x, out):
    total = 0
    for j in range(cb.ABSOLUTE_POS):
        total += x[j]
    out[cb.ABSOLUTE_POS] = total


def test_a_loop_of_loads_of_every_length(device):
    x, out = np.random.default_rng(2).integers(0, 1000, 70, np.int32), np.zeros(70, np.int32)
    run(prefix_sums.over(70), device, x, out)
    np.testing.assert_array_equal(out, np.cumsum(x) - x)


@cb.kernel
def extremes(x, out):
    i = cb.ABSOLUTE_POS
    a, b, c, d = x[0, i], x[1, i], x[2, i], x[3, i]
    out[0, i] = max(max(a, -b), c)
    smaller = a if a < -d else -d
    out[1, i] = smaller if smaller < c else c


def test_nested_extremes_keep_a_negated_operand(device):
    a, b, c, d = x = np.random.default_rng(3).integers(-99, 99, (4, 64), np.int32)
    out = np.zeros((2, 64), np.int32)
    run(extremes.over(64), device, x, out)
    np.testing.assert_array_equal(out, [np.max([a, -b, c], 0), np.min([a, -d, c], 0)])
