import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubelet as cb
from tests.conformance.support import run


@cb.kernel
def reverse_rows(x, out, width: cb.Comptime[int], skipped):
    """Two rows are in flight at a time. A row is shorter than the cube, so zeros fill the rest."""
    rows = cb.shared((2, cb.CUBE_DIM * width), x.dtype).vectorized(width)
    source, unit = x.vectorized(width), cb.UNIT_POS
    cb.copy_async(rows, (0, unit), source, (0, unit))
    cb.commit_copies()
    for row in range(len(x)):
        cb.copy_async(rows, ((row + 1) % 2, unit), source, (row + 1, unit), row + 1 != skipped)
        cb.commit_copies()
        cb.wait_copies(pending=1)
        cb.sync_cube()
        out.vectorized(width)[row, unit] = rows[row % 2, cb.CUBE_DIM - 1 - unit]
        cb.sync_cube()
    cb.wait_copies()


@pytest.mark.parametrize(("dtype", "width"), [(cb.f32, 4), (cb.i32, 1), (cb.f16, 4), (cb.u8, 2)])
def test_copies_overlap_with_work_and_fill_with_zeros(device, dtype, width):
    x = (np.arange(5 * 24 * width) % 200 + 1).astype(dtype).reshape(5, -1)
    out = np.ones((5, 32 * width), dtype)
    run(reverse_rows[1, 32], device, x, out, width, 3)
    expected = np.pad(x, ((0, 0), (0, 8 * width))).reshape(5, 32, width)[:, ::-1]
    expected[3] = 0
    assert_array_equal(out, expected.reshape(5, -1))


@cb.kernel
def read_back(x, out, shift, mistake=None):
    staged = cb.shared(32, x.dtype)
    cb.copy_async(staged, cb.UNIT_POS + shift, x, cb.UNIT_POS)
    if mistake != "no commit":
        cb.commit_copies()
    if mistake == "barrier first":
        cb.sync_cube()
    cb.wait_copies(pending=int(mistake == "left pending"))
    if mistake != "barrier first":
        cb.sync_cube()
    out[cb.UNIT_POS] = staged[31 - cb.UNIT_POS]


def test_a_copy_past_the_shared_array_faults(device):
    with pytest.raises(IndexError, match="out of bounds for axis 0 of staged"):
        run(read_back[1, 32], device, np.ones(32, "f4"), np.ones(32, "f4"), 1 << 20)


@pytest.mark.parametrize("mistake", ["no commit", "left pending", "barrier first"])
def test_check_reports_a_read_that_comes_too_soon(mistake):
    x = np.ones(32, "f4")
    with pytest.raises(cb.KernelFault, match=r"(?s)Data race.*copy_async.*staged\[31"):
        run(read_back[1, 32], cb.device("check"), x, x.copy(), 0, mistake)


def test_a_copy_cannot_convert(device):
    @cb.kernel
    def convert(x):
        cb.copy_async(cb.shared(4, cb.i32), 0, x, 0)

    with pytest.raises(cb.CompileError, match="one type"):
        run(convert[1, 1], device, np.ones(4, "f4"))


def test_ampere_gets_the_instruction():
    x = np.ones((4, 128), "f4")
    code = reverse_rows[1, 32].compile(x, x.copy(), 1, 0, target="ptx").code
    assert "cp.async.ca.shared.global" in code
    assert "cp.async.wait_group 1" in code
