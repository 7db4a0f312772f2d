"""The paths that only long rows, large tensors or unusual layouts take."""

import numpy as np
import pytest

import cubelet as cb

random = np.random.default_rng(0)


@cb.kernel
def double(x, out):
    out[cb.position()] = 2 * x[cb.position()]


@pytest.mark.parametrize("shape", [(5, 1001), (4100, 1027)], ids=["aligned", "streamed"])
def test_rows_that_start_anywhere_in_a_cache_line_keep_their_margins(shape):
    x = random.random(shape, "f4")
    whole = np.full((shape[0], shape[1] + 2), -1, "f4")
    double.over(shape)(x, whole[:, 1:-1])
    assert np.array_equal(whole, np.pad(2 * x, ((0, 0), (1, 1)), constant_values=-1))


@pytest.mark.parametrize("orders", ["FF", "FC", "CF"])
def test_any_order_of_axes(orders):
    x = np.array(random.random((70, 9, 45), "f4"), order=orders[0])
    out = np.zeros(x.shape, "f4", order=orders[1])
    double.over(x.shape)(x, out)
    assert np.array_equal(out, 2 * x)


def test_code_made_for_short_rows_is_right_for_long_ones():
    launch = cb.kernel(double.function).over
    for shape in [(50, 3), (3, 50)]:
        x, out = random.random(shape, "f4"), np.zeros(shape, "f4")
        launch(shape)(x, out)
        assert np.array_equal(out, 2 * x)


@cb.kernel
def statistics(keys, values, counts, least, total):
    key, value = keys[cb.ABSOLUTE_POS], values[cb.ABSOLUTE_POS]
    counts[key] += 1
    cb.atomic_min(least, key, value)
    if value == value:
        total[1] += value


@pytest.mark.parametrize(("n", "bins"), [(10, 50), (200_000, 50), (200_000, 20_000)])
def test_a_threads_partial_results_join_what_the_tensors_held(n, bins):
    keys, values = random.integers(0, bins, n, "i4"), random.integers(-9, 9, n).astype("f4")
    values[::7] = np.nan
    counts, least, total = np.ones(bins, "i4"), np.full(bins, 5, "f4"), np.float32([-0.0, 3])
    expected = least.copy()
    np.fmin.at(expected, keys, values)
    statistics.over(n)(keys, values, counts, least, total)
    assert np.array_equal(counts, 1 + np.bincount(keys, minlength=bins))
    assert np.array_equal(least, expected)
    assert total.tobytes() == np.float32([-0.0, 3 + np.nansum(values)]).tobytes()


def test_a_partial_result_for_an_element_out_of_bounds_touches_nothing():
    keys, whole = np.zeros(100, "i4"), np.zeros(2, "f4")
    with pytest.raises(IndexError):
        statistics.over(100)(
            keys, np.ones(100, "f4"), keys[:1].copy(), np.zeros(1, "f4"), whole[:1]
        )
    assert not whole.any()


def test_an_inactive_lane_neither_divides_nor_reads():
    @cb.kernel(checked=False)
    def kernel(x, divisors, out):
        i = cb.ABSOLUTE_POS
        if divisors[i] != 0:
            out[i] = x[(1 - abs(divisors[i])) << 40] // divisors[i]

    divisors, out = np.tile([0, -1, 1], 30), np.zeros(90, "i8")
    kernel.over(90)(np.array([7]), divisors, out)
    assert np.array_equal(out, 7 * divisors)


@cb.kernel
def along_rows(x, out, start):
    i, total = cb.ABSOLUTE_POS, 0
    for j in range(start, x.shape[1]):
        total += x[i, j]
        out[i, j] += total
        total += out[i, j] & 1


@pytest.mark.parametrize("dtype", ["i2", "i4", "i8"])
@pytest.mark.parametrize("is_aliased", [False, True])
def test_units_that_walk_along_their_own_rows(dtype, is_aliased):
    for start in (3, 50, 60):
        whole = random.integers(-9, 9, (2, 37, 51)).astype(dtype)
        expected = whole.copy()
        (x, out), (their_x, their_out) = (
            (a[0, :, :-1], a[0, :, 1:]) if is_aliased else a for a in (whole, expected)
        )
        along_rows[2, 16](x, out, start)
        total = np.zeros(32, "i8")
        for j in range(start, x.shape[1]):
            total += their_x[:32, j]
            their_out[:32, j] += total.astype(dtype)
            total += their_out[:32, j] & 1
        assert np.array_equal(whole, expected)
