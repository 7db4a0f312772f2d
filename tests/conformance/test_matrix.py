"""Cooperative matrices give NumPy's product on every device, in hardware or not."""

import numpy as np
import pytest

import cubelet as cb
from tests.conformance.support import run

# A whole number of tiles of any shape that a device chooses.
SIDE = 32


def small(dtype, *shape, seed=0):
    """Numbers whose products and sums are exact in every type."""
    low = 0 if np.dtype(dtype).kind == "u" else -3
    return np.random.default_rng(seed).integers(low, 4, shape).astype(dtype)


def exact(array):
    return array.astype(np.float64)


def planes(device, count=1):
    return count * device.limits.plane_dim


@cb.kernel
def matmul(a, b, out, inputs, accumulator=None, a_by_columns=None, out_by_columns=None):
    s = cb.matrix_shape(inputs, accumulator)
    for row in range(cb.PLANE_POS * s.m, SIDE, cb.CUBE_DIM // cb.PLANE_DIM * s.m):
        for column in range(0, SIDE, s.n):
            corner = (column, row) if out_by_columns else (row, column)
            c = cb.load_accumulator(s, out, *corner, column_major=bool(out_by_columns))
            for k in range(0, SIDE, s.k):
                if a_by_columns:
                    x = cb.load_a(s, a, k, row, column_major=True)
                else:
                    x = cb.load_a(s, a, row, k)
                c = cb.mma(x, cb.load_b(s, b, k, column), c)
            c.store(out, *corner, column_major=bool(out_by_columns))


@pytest.mark.parametrize(
    ("inputs", "accumulator"),
    [
        (cb.f16, cb.f32),
        (cb.f16, cb.f16),
        (cb.bf16, cb.f32),
        (cb.f32, cb.f32),
        (cb.i8, cb.i32),
        (cb.u8, cb.u32),
    ],
)
def test_product(device, inputs, accumulator):
    a, b = small(inputs, 2, SIDE, SIDE)
    out = small(accumulator, SIDE, SIDE, seed=1)
    expected = exact(a) @ exact(b) + exact(out)
    run(matmul[1, planes(device, 2)], device, a, b, out, inputs, accumulator)
    np.testing.assert_array_equal(out, expected)


def test_halves_are_summed_in_f32(device):
    a, b = np.random.default_rng(0).standard_normal((2, SIDE, SIDE)).astype(np.float16)
    out = np.zeros((SIDE, SIDE), np.float32)
    run(matmul[1, planes(device)], device, a, b, out, cb.f16)
    np.testing.assert_allclose(out, exact(a) @ exact(b), atol=2e-5)


def test_column_major(device):
    a, b = small(cb.f16, 2, SIDE, SIDE)
    out = small(cb.f32, SIDE, SIDE, seed=1)
    expected = (exact(a).T @ exact(b)).T + out
    run(matmul[1, planes(device)], device, a, b, out, cb.f16, None, "yes", "yes")
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[:SIDE, :SIDE].T,
        lambda x: x[1 : SIDE + 1, 3 : SIDE + 3],
        lambda x: x[::-2, ::2],
        lambda x: x[::-2, :SIDE],
    ],
    ids=["transposed", "misaligned", "strided", "reversed"],
)
def test_any_strides(device, view):
    host = [*small(cb.f16, 2, 2 * SIDE, 2 * SIDE), small(cb.f32, 2 * SIDE, 2 * SIDE, seed=1)]
    tensors = [cb.asarray(array.copy(), device=device) for array in host]
    matmul[1, planes(device, 2)](*map(view, tensors), cb.f16)
    a, b, out = map(view, host)
    out += exact(a) @ exact(b)
    np.testing.assert_array_equal(tensors[2].numpy(), host[2])


def test_tensors_of_other_types_are_cast(device):
    a, b = small(cb.f32, 2, SIDE, SIDE) + np.float32(2**-14)
    out = np.zeros((SIDE, SIDE), cb.bf16)
    a[a < 0.5], b[b < 0.5] = 0, 1
    expected = (exact(a.astype(np.float16)) @ exact(b.astype(np.float16))).astype(cb.bf16)
    run(matmul[1, planes(device)], device, a, b, out, cb.f16)
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize("units", [1, 6])
def test_cubes_smaller_than_the_hardware_plane(device, units):
    a, b = small(cb.f16, 2, SIDE, SIDE)
    out = np.zeros((SIDE, SIDE), np.float32)
    run(matmul[1, units], device, a, b, out, cb.f16)
    np.testing.assert_array_equal(out, exact(a) @ exact(b))


@cb.kernel
def one_product(a, b, out, s: cb.Comptime[cb.MatrixShape]):
    cb.mma(cb.load_a(s, a), cb.load_b(s, b), cb.fill_accumulator(s, 1)).store(out)


def test_every_shape_of_the_hardware_and_two_that_it_lacks(device):
    odd = [cb.MatrixShape(3, 5, 7, cb.f16, cb.f32), cb.MatrixShape(8, 8, 4, cb.f16, cb.f32)]
    for s in (*device.target.matrix_shapes, *odd):
        a, b = small(s.inputs, s.m, s.k), small(s.inputs, s.k, s.n, seed=1)
        out = np.zeros((s.m, s.n), s.accumulator)
        run(one_product[1, planes(device)], device, a, b, out, s)
        np.testing.assert_array_equal(out, exact(a) @ exact(b) + 1, err_msg=str(s))


@cb.kernel
def count_shapes(out):
    if cb.UNIT_POS == 0:
        out[0] = len(cb.matrix_shapes())


def test_the_query_gives_the_hardware_shapes(device):
    out = np.full(1, -1, np.int32)
    run(count_shapes[1, 1], device, out)
    assert out[0] == 0
    run(count_shapes[1, planes(device)], device, out)
    assert out[0] == len(device.target.matrix_shapes)


@cb.kernel
def carried(a, out, rounds):
    s = cb.matrix_shape(cb.f16)
    sums = [cb.fill_accumulator(s, 0), cb.fill_accumulator(s, 100 * s.k)]
    for k in range(rounds):
        if k == 3:
            continue
        if k % 2:
            sums[0] = cb.mma(cb.load_a(s, a), cb.fill_b(s, k), sums[0])
        else:
            sums[1] = cb.mma(cb.fill_a(s, 1), cb.fill_b(s, 2), sums[1])
        if k == 6:
            break
    for position, fragment in enumerate(sums if rounds > 0 else sums[::-1]):
        fragment.map(lambda x: x / s.k).store(out[position])


@pytest.mark.parametrize("rounds", [0, 9])
def test_fragments_pass_through_loops_and_branches(device, rounds):
    out = np.full((2, SIDE, SIDE), np.nan, np.float32)
    run(carried[1, planes(device)], device, np.ones((SIDE, SIDE), np.float16), out, rounds)
    values = [set(half[~np.isnan(half)].tolist()) for half in out]
    assert values == ([{1 + 5}, {100 + 4 * 2}] if rounds else [{100}, {0}])


@cb.kernel
def epilogue(x, bias, out, scale):
    s = cb.matrix_shape(cb.f16)
    for row in range(0, SIDE, s.m):
        for column in range(0, SIDE, s.n):
            c, d = [cb.load_accumulator(s, t, row, column) for t in (x, bias)]
            c = c.map(lambda v, w: v * scale + w if v > 0 else 0.1, d)
            c.cast(cb.f16).store(out, row, column)


@pytest.mark.parametrize("dtype", [cb.f16, cb.f32])
def test_map_and_cast(device, dtype):
    x, bias = np.random.default_rng(0).standard_normal((2, SIDE, SIDE), np.float32)
    out = np.zeros((SIDE, SIDE), dtype)
    run(epilogue[1, planes(device)], device, x, bias, out, 2.0)
    np.testing.assert_array_equal(out, np.where(x > 0, 2 * x + bias, 0.1).astype(np.float16))


@cb.kernel
def to_integers(x, out):
    s = cb.matrix_shape(cb.f16)
    for row in range(0, SIDE, s.m):
        for column in range(0, SIDE, s.n):
            cb.load_accumulator(s, x, row, column).cast(cb.i32).store(out, row, column)


def test_a_cast_to_integers_truncates_and_saturates(device):
    x = np.resize(np.float32([-2.5, 2.5, 3e9, np.nan, 7]), (SIDE, SIDE))
    out = np.zeros(x.shape, np.int32)
    run(to_integers[1, planes(device)], device, x, out)
    np.testing.assert_array_equal(out, np.resize([-2, 2, 2**31 - 1, 0, 7], x.shape))


@cb.kernel
def chained(x, out, side: cb.Comptime[int]):
    s = cb.MatrixShape(side, side, side, cb.f16, cb.f32)
    tile = cb.shared((side, side), cb.f16)
    cb.load_b(s, x).store(tile)
    cb.sync_plane()
    b, zero = cb.load_b(s, tile), cb.fill_accumulator(s)
    square = cb.mma(cb.load_a(s, tile), b, zero)
    cb.mma(square.cast(cb.f16, use="a"), b, zero).store(out)


def test_a_product_becomes_an_operand(device):
    side = max((s.m for s in device.target.matrix_shapes), default=8)
    x, out = small(cb.f16, side, side), np.zeros((side, side), np.float32)
    run(chained[1, planes(device)], device, x, out, side)
    np.testing.assert_array_equal(out, np.linalg.matrix_power(exact(x), 3))


@cb.kernel
def beside_atomics(x, out):
    s = cb.matrix_shape(cb.f16, x.dtype)
    tile = cb.shared((s.m, s.n), cb.f32)
    cb.load_accumulator(s, x).store(tile)
    cb.sync_cube()
    cb.atomic_max(tile, (1, 2), 5)
    cb.sync_cube()
    cb.load_accumulator(s, tile).store(out)
    cb.sync_cube()
    cb.atomic_max(out, (2, 1), 7)


@pytest.mark.parametrize("dtype", [cb.f16, cb.f32])
def test_tiles_of_memory_that_also_has_atomics(device, dtype):
    x, out = small(dtype, SIDE, SIDE), np.zeros((SIDE, SIDE), dtype)
    run(beside_atomics[1, planes(device)], device, x, out)
    x[1, 2], x[2, 1] = 5, 7
    np.testing.assert_array_equal(out[:8, :8], x[:8, :8])


@cb.kernel
def copy_tile(x, out, source, destination):
    s = cb.matrix_shape(cb.f16)
    cb.load_accumulator(s, x, *source).store(out, *destination)


@pytest.mark.parametrize("corner", [(SIDE - 4, 0), (0, SIDE - 4), (-1, 0)])
def test_a_tile_that_sticks_out_faults_and_touches_nothing(device, corner):
    x, out = np.ones((SIDE, SIDE), np.float32), np.zeros((SIDE, SIDE), np.float32)
    with pytest.raises(IndexError):
        run(copy_tile[1, planes(device)], device, x, out, (0, 0), corner)
    assert not out.any()
    with pytest.raises(IndexError):
        run(copy_tile[1, planes(device)], device, x, out, corner, (0, 0))


@cb.kernel
def by_absolute_position(x, out):
    s = cb.matrix_shape(cb.f16)
    plane = cb.ABSOLUTE_POS // cb.PLANE_DIM
    cb.load_accumulator(s, x[plane]).store(out[plane])


def test_agreement_that_only_shows_at_run_time(device):
    x = np.broadcast_to(np.arange(1, 5, dtype=np.float32)[:, None, None], (4, SIDE, SIDE)).copy()
    out = np.zeros_like(x)
    run(by_absolute_position[2, planes(device, 2)], device, x, out)
    np.testing.assert_array_equal(out[:, :8, :8], x[:, :8, :8])


@cb.kernel
def disagreeing(x, how):
    s = cb.matrix_shape(cb.f16)
    if how == "absent":
        if cb.UNIT_POS > 0:
            cb.load_a(s, x)
    else:
        cb.load_a(s, x, cb.UNIT_POS % 2)


@pytest.mark.parametrize(("how", "message"), [("absent", "needs all"), ("apart", "must agree")])
def test_a_plane_that_disagrees_faults(device, how, message):
    with pytest.raises(ValueError, match=message):
        run(disagreeing[1, planes(device)], device, np.ones((SIDE, SIDE), np.float16), how)


@cb.kernel
def misuse(x, counts, mistake):
    mistake(cb.matrix_shape(cb.f16), x, counts)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda s, x, n: cb.mma(cb.load_b(s, x), cb.load_a(s, x), 0), "of one shape"),
        (lambda s, x, n: cb.load_a(s, x[0]), "two axes"),
        (lambda s, x, n: cb.load_a(8, x), "MatrixShape is needed"),
        (lambda s, x, n: cb.load_a(s, x).store(n), "without a cast"),
        (lambda s, x, n: cb.load_a(s, x).map(max, cb.load_b(s, x)), "of one type"),
        (lambda s, x, n: cb.matrix_shape(cb.f32, cb.i32), "cannot be summed"),
        (lambda s, x, n: cb.fill_a(s._replace(m=0), 1), "from 1 to"),
    ],
)
def test_misuse_is_a_compile_error(device, mistake, message):
    x, counts = np.ones((SIDE, SIDE), np.float16), np.zeros((SIDE, SIDE), np.int32)
    with pytest.raises(cb.CompileError, match=message):
        run(misuse[1, planes(device)], device, x, counts, mistake)


def test_an_over_launch_has_no_planes(device):
    x = np.ones((SIDE, SIDE), np.float32)
    with pytest.raises(cb.CompileError, match="`over` launch"):
        run(copy_tile.over(4), device, x, x.copy(), (0, 0), (0, 0))
