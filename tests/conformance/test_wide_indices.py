"""Launches whose arguments or offsets do not fit 32 bits."""

import numpy as np
import pytest

import cubelet as cb
from tests.conformance.support import run

pytestmark = pytest.mark.needs("i64")


def test_a_large_argument_widens_every_index(device):
    @cb.kernel
    def spread(out, base):
        cells, i = cb.shared(cb.CUBE_DIM, cb.i64), cb.ABSOLUTE_POS
        total = 0
        for k in range(base + i, base + i + 3):
            total += k
        cells[cb.UNIT_POS] = total + i * base // 7
        cb.sync_cube()
        out[i] = cells[cb.UNIT_POS ^ 1]

    out = np.zeros(96, np.int64)
    for base in (5, 2**40, -(2**31) - 1, 5):
        run(spread[3, 32], device, out, base)
        assert out.tolist() == [3 * (base + (i ^ 1) + 1) + (i ^ 1) * base // 7 for i in range(96)]
    with pytest.raises(OverflowError):
        run(spread[3, 32], device, out, 2**62)


def test_a_wide_index_is_checked_in_all_its_bits(device):
    @cb.kernel
    def poke(out, k):
        out[k + cb.ABSOLUTE_POS] = 1

    out = np.zeros(8, np.int32)
    for k in (2**32, -(2**32)):
        with pytest.raises(IndexError, match=str(k)):
            run(poke.over(1), device, out, k)
    assert not out.any()


def test_an_offset_of_two_to_the_31(device):
    @cb.kernel
    def mark_and_read(x, out, last):
        u = cb.UNIT_POS
        x[0, u], x[last, u] = u + 100, u + 1
        cb.sync_cube()
        out[u] = 1000 * x[0, 7 - u] + x[last, 7 - u]

    shape, out = (16385, 131072), np.zeros(8, np.int32)
    if shape[0] * shape[1] > device.limits.max_buffer_bytes:
        with pytest.raises(MemoryError):
            cb.empty(shape, cb.u8, device=device)
        return
    x = cb.empty(shape, cb.u8, device=device)
    run(mark_and_read[1, 8], device, x, out, 16384)
    assert out.tolist() == [1000 * (107 - u) + 8 - u for u in range(8)]
    assert x[16384, :8].numpy().tolist() == list(range(1, 9))
    del x
    device.empty_cache()
