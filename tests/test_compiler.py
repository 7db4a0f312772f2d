"""The passes together, on kernels written in Python."""

import numpy as np
import pytest

import cubelet as cb
from cubelet import compiler


@pytest.fixture
def lowered(monkeypatch):
    """Each kernel that the test compiles, after the passes."""
    kernels, compile_kernel = [], compiler.compile_kernel

    def recording(*args):
        compiled = compile_kernel(*args)
        kernels.append(compiled.kernel)
        return compiled

    monkeypatch.setattr(compiler, "compile_kernel", recording)
    return kernels


def stencil(x, y):
    i, j = cb.position()
    height, width = x.shape
    if i == 0 or j == 0 or i == height - 1 or j == width - 1:
        y[i, j] = x[i, j]
        return
    y[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1]


def escape_time(x, y):
    i, j = cb.position()
    z, steps = x[i, j], 0
    while steps < 20 and z < 4:
        z, steps = z * z + 0.5, steps + 1
    y[i, j] = steps


def chunks(x, y):
    part = cb.ABSOLUTE_POS
    size = (x.size + y.size - 1) // y.size
    for k in range(part * size, min((part + 1) * size, x.size)):
        y.flat[part] = x.flat[k]


def halo_tile(x, y):
    tile = cb.shared((6, 6), cb.f32)
    height, width = x.shape
    for k in range(cb.UNIT_POS, 36, cb.CUBE_DIM):
        row, column = divmod(k, 6)
        i, j = cb.CUBE_POS_Y * 4 + row - 1, cb.CUBE_POS_X * 4 + column - 1
        tile[row, column] = x[cb.clamp(i, 0, height - 1), cb.clamp(j, 0, width - 1)]
    cb.sync_cube()
    if height <= cb.ABSOLUTE_POS_Y or width <= cb.ABSOLUTE_POS_X:
        return
    total = 0.0
    for k in range(3):
        total += tile[cb.UNIT_POS_Y + k, cb.UNIT_POS_X + (1 << k) // 2]
    y[cb.ABSOLUTE_POS_Y, cb.ABSOLUTE_POS_X] = total


@pytest.mark.parametrize("function", [stencil, escape_time, chunks, halo_tile])
def test_everyday_kernels_keep_no_check_and_compile_once(function, lowered):
    kernel = cb.kernel(function)
    for shape in ((16, 32), (5, 7), (33, 2), (100, 131)):
        cubes = tuple(cb.cdiv(length, 4) for length in reversed(shape))
        launch = kernel[cubes, (4, 4)] if function is halo_tile else kernel.over(shape)
        launch(np.ones(shape, "f4"), np.ones(shape, "f4"))
    assert [kernel.reports for kernel in lowered] == [()]


@cb.kernel
def saxpy(a, x, y):
    y[cb.ABSOLUTE_POS] += a * x[cb.ABSOLUTE_POS]


@pytest.mark.parametrize("dtype", [cb.f32, cb.bf16, cb.u8])
def test_widened_kernels_are_right_for_tails_odd_offsets_and_aliases(device, dtype):
    expected = (np.arange(2100) % 3).astype(dtype.dtype)
    data = cb.asarray(expected.copy(), device=device)
    for source, target, length in ((0, 1024, 1003), (1, 1024, 77), (16, 1027, 9), (0, 0, 1031)):
        saxpy.over(length)(2, data[source : source + length], data[target : target + length])
        expected[target : target + length] += 2 * expected[source : source + length]
    np.testing.assert_array_equal(data.numpy().astype("f4"), expected.astype("f4"))


def test_a_widened_stencil_is_right_at_the_edges(device):
    x = np.random.default_rng(0).integers(0, 99, (9, 24)).astype("f4")
    expected, y = x.copy(), cb.empty(x.shape, device=device)
    expected[1:-1, 1:-1] = x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]
    cb.kernel(stencil).over(x.shape)(cb.asarray(x, device=device), y)
    np.testing.assert_array_equal(y.numpy(), expected)


def test_the_optimiser_can_be_turned_off(lowered, monkeypatch):
    monkeypatch.setenv("CUBELET_OPTIMISE", "0")
    cb.kernel(escape_time).over((2, 2))(np.ones((2, 2), "f4"), np.ones((2, 2), "f4"))
    assert lowered[0].reports
    assert not lowered[0].assumptions


@pytest.mark.parametrize(("target", "plane_dim"), [("metal", None), ("ptx", 12)])
def test_an_unknown_target_is_refused(target, plane_dim):
    with pytest.raises(ValueError, match="must be"):
        compiler.default_target(target, plane_dim)
