"""Rows, slices, bulk copies and vectors."""

import itertools

import numpy as np
import pytest

import cubelet as cb
from tests.conformance.support import run


@pytest.mark.parametrize("step", [1, 3, -1, -2])
def test_slices_clamp_as_in_python(device, step):
    @cb.kernel
    def digits(x, bounds, out):
        i = cb.ABSOLUTE_POS
        start, stop = bounds[i, 0], bounds[i, 1]
        for k, view in enumerate((x[start:stop:step], x[start::step], x[:stop:step])):
            number = 0
            for digit in view:
                number = number * 10 + digit
            out[i, k] = number

    x, bounds = [1, 2, 3, 4], list(itertools.product([-9, -4, -1, 0, 2, 4, 6, 8], repeat=2))
    out = np.zeros((len(bounds), 3), np.int32)
    run(digits.over(len(bounds)), device, np.array(x, np.int32), np.array(bounds, np.int32), out)
    views = [(x[a:b:step], x[a::step], x[:b:step]) for a, b in bounds]
    assert out.tolist() == [[int("".join(map(str, [0, *view]))) for view in row] for row in views]


def test_rows_attributes_and_defaults(device):
    @cb.kernel
    def describe(x, out):
        i = cb.ABSOLUTE_POS
        row = x[i] if i < 2 else x[0]
        facts = x.shape[i % 2], x.strides[i % 2], x.size, x.ndim, len(row), row[-1], x[-1, -2]
        reads = x.T.flat[i], x.flat[i + 4], x[..., 1][i % 3], x.get((i - 1, 2), -5), row.get(-1, 7)
        for k, value in enumerate(facts + reads):
            out[i, k] = value

    x, out = np.arange(15, dtype=np.int32).reshape(3, 5), np.zeros((5, 12), np.int32)
    run(describe.over(5), device, x, out)
    for i in range(5):
        facts = [x.shape[i % 2], (5, 1)[i % 2], 15, 2, 5, x[i if i < 2 else 0][-1], x[-1, -2]]
        reads = [x.T.flat[i], x.flat[i + 4], x[i % 3, 1], x[i - 1, 2] if 1 <= i <= 3 else -5, 7]
        assert out[i].tolist() == facts + reads


def test_only_a_written_negative_index_counts_from_the_end(device):
    @cb.kernel
    def previous(x, out):
        for k in cb.unroll(range(2)):
            out[k] = x[k - 1]

    with pytest.raises(IndexError, match="index -1 is out of bounds"):
        run(previous.over(1), device, np.ones(4, np.int32), np.zeros(2, np.int32))


def test_zip_and_enumerate_over_tensors(device):
    @cb.kernel
    def weigh(x, y, out):
        total = 0
        for k, (a, b) in enumerate(zip(x, reversed(y), strict=False), 1):
            total += k * a * b
        out[0] = total

    x, y, out = np.arange(9, dtype=np.int32), np.arange(3, 9, dtype=np.int32), np.zeros(1, np.int32)
    run(weigh.over(1), device, x, y, out)
    assert out[0] == (np.arange(1, 7) * x[:6] * y[::-1]).sum()


def test_a_row_unpacks(device):
    @cb.kernel
    def area(sides, out):
        width, height = sides[cb.ABSOLUTE_POS]
        out[cb.ABSOLUTE_POS] = width * height

    sides, out = np.arange(12, dtype=np.int32).reshape(6, 2), np.zeros(6, np.int32)
    run(area.over(6), device, sides, out)
    np.testing.assert_array_equal(out, sides.prod(axis=1))
    with pytest.raises(ValueError, match="3 values cannot be unpacked into 2"):
        run(area.over(4), device, sides.reshape(4, 3), out)


def shuffle_about(x, grid, n):
    x[1:n] = x[: n - 1]
    x[:-3] = x[3:]
    x[::-1][2:] = x[::-1][:-2]
    grid[1] = grid[0]
    grid[2:, 1:3] = 7
    grid[0, :] = x[10:14]


def test_bulk_copies_agree_with_numpy_where_they_overlap(device):
    x, grid = np.arange(100, dtype=np.int32), np.arange(20, dtype=np.int32).reshape(5, 4)
    expected = x.copy(), grid.copy()
    shuffle_about(*expected, 90)
    run(cb.kernel(shuffle_about)[1, 1], device, x, grid, 90)
    np.testing.assert_array_equal(x, expected[0])
    np.testing.assert_array_equal(grid, expected[1])


def test_a_copy_between_overlapping_arguments(device):
    @cb.kernel
    def copy(target, source):
        target[:] = source

    x = cb.asarray(np.arange(100, dtype=np.int32), device=device)
    copy[1, 1](x[5:], x[:-5])
    assert x.numpy().tolist() == [*range(5), *range(95)]
    with pytest.raises(ValueError, match="10 elements cannot be copied to 9"):
        copy[1, 1](x[:9], x[50:60])
        device.sync()


def test_updates_that_may_meet_are_all_counted(device):
    @cb.kernel
    def spread(t, rows):
        i = cb.ABSOLUTE_POS
        t[i] += 1
        t[i + 1] += 10
        for j in range(3):
            rows[i][j] += j

    t, rows = np.zeros(3001, np.int32), np.zeros((3000, 3), np.int32)
    run(spread.over(3000), device, t, rows)
    assert t.tolist() == [1] + [11] * 2999 + [10]
    assert (rows == [0, 1, 2]).all()


def test_vectors_are_values(device):
    @cb.kernel
    def compute(x, out):
        i = cb.ABSOLUTE_POS
        v = x.vectorized(3)[i, 0]
        w = v
        w.x = 2
        w[i % 3] += 1
        total = cb.vec(0, 0, 0)
        for j in range(i):
            total += w * j
        rows = v, w, total, cb.cross(v, w), cb.select(v > w, v, -1), cb.sqrt(abs(v))
        for k, row in enumerate(
            (*rows, cb.normalize(v), cb.vec(cb.dot(v, w), v.sum(), any(v < 0)))
        ):
            out.vectorized(3)[i, k] = row

    x = np.random.default_rng(1).standard_normal((5, 3), np.float32)
    out = np.zeros((5, 24), np.float32)
    run(compute.over(5), device, x, out)
    for i, v in enumerate(x):
        w = np.array([2, v[1], v[2]], np.float32)
        w[i % 3] += 1
        rows = [v, w, w * sum(range(i)), np.cross(v, w), np.where(v > w, v, -1), np.sqrt(abs(v))]
        rows += [v / np.linalg.norm(v), [v @ w, v.sum(), (v < 0).any()]]
        np.testing.assert_allclose(out[i].reshape(8, 3), rows, rtol=1e-5, atol=1e-6)


def test_magnitude_does_not_overflow(device):
    @cb.kernel
    def length(x, out):
        out[cb.ABSOLUTE_POS] = cb.magnitude(x.vectorized(2)[cb.ABSOLUTE_POS, 0])

    x, out = (
        np.array([[3e20, 4e20], [3e-30, 4e-30], [3, 4], [0, 0]], np.float32),
        np.zeros(4, np.float32),
    )
    run(length.over(4), device, x, out)
    np.testing.assert_allclose(out, np.hypot(*x.T), rtol=4e-7)


def test_vector_width_follows_alignment():
    @cb.kernel
    def probe(x):
        print(x.vector_width, x[1].vector_width, x[:, 1:].vector_width, x.T.vector_width)

    x = cb.zeros((4, 16), cb.f16, "cpu")
    for target, expected in (("ptx", "8 8 1 1"), ("llvm", "1 1 1 1")):
        report, *_ = probe[1, 1].compile(x, target=target).kernel.reports[-1]
        assert report.template == expected
