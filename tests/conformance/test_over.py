"""Launches with one independent unit an index, which the compiler may widen."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubelet as cb
from tests.conformance.support import run


@cb.kernel
def axpy(a, x, y, out):
    i = cb.ABSOLUTE_POS
    out[i] = a * x[i] + y[i]


@pytest.mark.parametrize("dtype", [cb.f32, cb.u8, cb.bf16, cb.i64], ids=str)
def test_tails_and_odd_offsets(device, dtype):
    x, y = np.random.default_rng(4).integers(0, 50, (2, 4200)).astype(dtype.dtype)
    xs, ys = cb.asarray(x, device=device), cb.asarray(y, device=device)
    cases = [(size, 0, 0) for size in (0, 1, 3, 16, 17, 255, 1024, 4099)]
    for size, source, target in [*cases, (1000, 1, 1), (1001, 16, 3)]:
        out, expected = cb.full(len(x), 7, dtype, device=device), np.full_like(x, 7)
        axpy.over(size)(3, xs[source:], ys[source:], out[target:])
        expected[target : target + size] = (3 * x + y)[source : source + size]
        assert_array_equal(out.numpy(), expected, f"{size=} {source=} {target=}")


def test_arguments_that_overlap_act_as_in_numpy(device):
    x = np.arange(5000, dtype=np.int32)
    whole, head, tail, backwards = slice(None), slice(-1), slice(1, None), slice(None, None, -1)
    for source, target in [(whole, whole), (head, tail), (tail, head), (backwards, whole)]:
        tensor, expected = cb.asarray(x.copy(), device=device), x.copy()
        axpy.over(len(x[target]))(2, tensor[source], tensor[target], tensor[target])
        expected[target] += 2 * x[source]
        assert_array_equal(tensor.numpy(), expected)


@pytest.mark.parametrize(
    "shapes",
    [
        [(5, 37), (1, 1), (300, 2), (3, 1030), (70000, 1)],
        [(3, 4, 5), (2, 1, 67)],
        [(2, 3, 2, 4, 9)],
    ],
    ids=["2-d", "3-d", "5-d"],
)
def test_positions(device, shapes):
    @cb.kernel
    def where(out):
        position = cb.position()
        for axis, value in enumerate((*position, cb.ABSOLUTE_POS)):
            out[axis][position] = value

    for shape in shapes:
        out = np.full((len(shape) + 1, *shape), -1, np.int32)
        run(where.over(shape), device, out)
        assert_array_equal(out, [*np.indices(shape), np.arange(out[0].size).reshape(shape)])


def test_a_stencil_reads_its_neighbours(device):
    @cb.kernel
    def laplacian(x, out):
        i, j = cb.position()
        if 0 < i < x.shape[0] - 1 and 0 < j < x.shape[1] - 1:
            out[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1] - 4 * x[i, j]

    for shape in [(9, 64), (23, 131)]:
        x = np.random.default_rng(5).integers(0, 99, shape).astype(np.float32)
        out = np.zeros_like(x)
        run(laplacian.over(shape), device, x, out)
        inner = x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] - 4 * x[1:-1, 1:-1]
        assert_array_equal(out, np.pad(inner, 1))


def test_gathers_scatters_and_loops_of_unequal_length(device):
    @cb.kernel
    def collatz(x, order, steps):
        i = cb.ABSOLUTE_POS
        n, count = x[order[i]], 0
        while n != 1:
            n = 3 * n + 1 if n % 2 else n // 2
            count += 1
        steps[order[i]] = count

    def steps_from(n):
        return 0 if n == 1 else 1 + steps_from(3 * n + 1 if n % 2 else n // 2)

    x, steps = np.arange(1, 334, dtype=np.int32), np.zeros(333, np.int32)
    run(collatz.over(333), device, x, np.random.default_rng(6).permutation(x - 1), steps)
    assert steps.tolist() == [steps_from(n) for n in x.tolist()]


def test_shared_targets_get_every_update(device):
    @cb.kernel
    def tally(x, counts, weights, bits, pairs, total):
        i = cb.ABSOLUTE_POS
        counts[x[i]] += 1
        weights[x[i]] -= 0.5
        bits[0, x[i]] |= 1 << i % 7
        bits[1, x[i]] &= ~(1 << i % 7)
        bits[2, x[i]] ^= i
        pairs[i // 2] += x[i]
        total[0] += x[i]

    x, i = np.random.default_rng(7).integers(0, 200, 3002, np.int32), np.arange(3002)
    counts, weights = np.zeros(200, np.int32), np.zeros(200, np.float32)
    bits, pairs, total = np.full((3, 200), 85, np.int32), np.zeros(1501, "u2"), np.zeros(1, "i4")
    expected = bits.copy()
    np.bitwise_or.at(expected[0], x, 1 << i % 7)
    np.bitwise_and.at(expected[1], x, ~(1 << i % 7))
    np.bitwise_xor.at(expected[2], x, i)
    run(tally.over(len(x)), device, x, counts, weights, bits, pairs, total)
    assert_array_equal([counts, -2 * weights], [np.bincount(x)] * 2)
    assert_array_equal(bits, expected)
    assert_array_equal(pairs, x[::2] + x[1::2])
    assert total == x.sum()


def test_a_target_that_only_some_coordinates_choose_is_shared(device):
    @cb.kernel
    def margins(x, rows, columns, diagonals):
        i, j = cb.position()
        rows[i] += x[i, j]
        columns[j] += x[i, j]
        diagonals[i + j] += x[i, j]

    x = np.random.default_rng(8).integers(0, 99, (40, 70), np.int32)
    sums = [np.zeros(size, np.int32) for size in (40, 70, 109)]
    run(margins.over(x.shape), device, x, *sums)
    i, j = np.indices(x.shape)
    for actual, key in zip(sums, (i, j, i + j), strict=True):
        assert_array_equal(actual, np.bincount(key.ravel(), x.ravel()))


@pytest.mark.parametrize(
    "use",
    [lambda: cb.shared(4, cb.f32), lambda: cb.sync_cube(), lambda: cb.plane_sum(cb.ABSOLUTE_POS)],
    ids=["shared", "barrier", "plane"],
)
def test_units_cannot_cooperate(device, use):
    @cb.kernel
    def cooperate(x):
        use()

    with pytest.raises(cb.CompileError, match="over"):
        run(cooperate.over(4), device, np.zeros(4, np.float32))
