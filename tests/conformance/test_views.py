"""Tensors of any strides, views made inside a kernel, and arguments that share memory."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubelet as cb
from tests.conformance.support import run

BASE = np.arange(12 * 20, dtype=np.int32).reshape(12, 20)
VIEWS = {
    "dense": lambda a: a,
    "every second column": lambda a: a[:, ::2],
    "transposed": lambda a: a.T,
    "window": lambda a: a[3:10, 1:18],
    "reversed": lambda a: a[::-1, ::-1],
    "mixed": lambda a: a[9:1:-3, 2::5].T,
    "one row": lambda a: a[4:5],
    "one column": lambda a: a[:, 7:8],
    "empty": lambda a: a[5:5],
}


@cb.kernel
def bump_by_cubes(x):
    for j in range(cb.UNIT_POS, x.shape[1], cb.CUBE_DIM):
        x[cb.CUBE_POS, j] += 1000 * cb.CUBE_POS + j


@cb.kernel
def bump_by_positions(x):
    i, j = cb.position()
    x[i, j] += 1000 * i + j


@pytest.mark.parametrize("name", VIEWS)
def test_only_the_view_changes(device, name):
    tensor, expected = cb.asarray(BASE.copy(), device=device), BASE.copy()
    view = VIEWS[name](tensor)
    bump_by_cubes[view.shape[0], 8](view)
    bump_by_positions.over(view.shape)(view)
    i, j = np.indices(view.shape, np.int32)
    VIEWS[name](expected)[...] += 2 * (1000 * i + j)
    assert_array_equal(tensor.numpy(), expected)


def test_zero_strides(device):
    @cb.kernel
    def outer(column, row, out):
        i, j = cb.position()
        out[i, j] = column[i, j] * row[i, j]

    column, row = np.broadcast_arrays(BASE[:, :1], BASE[:1])
    out = cb.empty(BASE.shape, cb.i32, device=device)
    outer.over(BASE.shape)(cb.asarray(column, device=device), cb.asarray(row, device=device), out)
    assert_array_equal(out.numpy(), column * row)


def test_metadata_and_flat_order(device):
    @cb.kernel
    def describe(x, flat, facts):
        u = cb.UNIT_POS
        for k in range(u, x.size, cb.CUBE_DIM):
            flat[k] = x.flat[k]
        if u < x.ndim:
            facts[u], facts[3 + u] = x.shape[u], x.strides[u]
        if u == 0:
            facts[6], facts[7], facts[8] = len(x), x[-1, -2, -1], x[1][2][0]

    view = BASE.reshape(4, 6, 10)[::-1, 1::2, 2:7]
    tensor = cb.asarray(BASE, device=device).reshape(4, 6, 10)[::-1, 1::2, 2:7]
    flat, facts = np.zeros(view.size, np.int32), np.zeros(9, np.int32)
    run(describe[1, 16], device, tensor, flat, facts)
    assert_array_equal(flat, view.ravel())
    strides = [stride // 4 for stride in view.strides]
    assert facts.tolist() == [*view.shape, *strides, 4, view[-1, -2, -1], view[1, 2, 0]]


def test_get_neither_faults_nor_wraps(device):
    @cb.kernel
    def shifted(x, out):
        i, j = cb.position()
        out[i, j] = x.get((i - 2, j - 3), -1)

    out = np.zeros((16, 26), np.int32)
    run(shifted.over(out.shape), device, BASE.copy(), out)
    assert_array_equal(out, np.pad(BASE, ((2, 2), (3, 3)), constant_values=-1))
    run(shifted.over(out.shape), device, np.zeros((0, 20), np.int32), out)
    assert (out == -1).all()


def test_a_tensor_with_no_axes(device):
    @cb.kernel
    def double(x):
        x[()] = 2 * x[()]

    x = np.array(21, np.int32)
    run(double[1, 1], device, x)
    assert x == 42


@cb.kernel
def write_then_read(a, b, out):
    i = cb.ABSOLUTE_POS
    before = b[i]
    a[i] = before + 5
    out[i] = 100 * before + b[i]


def test_a_write_is_seen_through_an_alias_and_only_then(device):
    x, out = np.arange(64, dtype=np.int32), np.zeros(64, np.int32)
    run(write_then_read[2, 32], device, x.copy(), x, out)
    assert_array_equal(out, 101 * x)
    same = x.copy()
    run(write_then_read[2, 32], device, same, same, out)
    assert_array_equal(out, 101 * x + 5)


def test_interleaved_views_of_one_tensor(device):
    x = np.arange(3 * 64, dtype=np.int32)
    tensor = cb.asarray(x.copy(), device=device)
    write_then_read[2, 32](tensor[0::3], tensor[1::3], tensor[2::3])
    x[0::3], x[2::3] = x[1::3] + 5, 101 * x[1::3]
    assert_array_equal(tensor.numpy(), x)


def test_more_tensors_than_a_browser_binds(device):
    @cb.kernel
    def total(parts, out):
        i = cb.ABSOLUTE_POS
        out[i] = sum(part[i] for part in parts)

    out = np.zeros(20, np.int32)
    run(total[1, 20], device, list(BASE.copy()), out)
    assert_array_equal(out, BASE.sum(axis=0))


@cb.kernel
def reverse_each_vector(x, out, width: cb.Comptime[int]):
    v = x.vectorized(width)[cb.CUBE_POS, cb.UNIT_POS]
    out.vectorized(width)[cb.CUBE_POS, cb.UNIT_POS] = cb.vec(*[v[k] for k in range(width)][::-1])


@pytest.mark.parametrize(
    "dtype, width, start",
    [
        (cb.f32, 4, 0),
        (cb.f32, 4, 1),
        (cb.f32, 3, 0),
        (cb.i32, 8, 4),
        (cb.u8, 16, 0),
        (cb.i8, 2, 3),
        (cb.f16, 8, 0),
        (cb.bf16, 2, 2),
        (cb.f64, 2, 0),
    ],
    ids=str,
)
def test_vectorized_views(device, dtype, width, start):
    x = (np.arange(3 * 96).reshape(3, 96) % 120).astype(dtype.dtype)
    source, target = cb.asarray(x, device=device), cb.zeros(x.shape, dtype, device=device)
    columns = slice(start, start + 5 * width)
    reverse_each_vector[3, 5](source[:, columns], target[:, columns], width)
    expected = np.zeros_like(x)
    expected[:, columns] = x[:, columns].reshape(3, 5, width)[..., ::-1].reshape(3, -1)
    assert_array_equal(target.numpy(), expected)
