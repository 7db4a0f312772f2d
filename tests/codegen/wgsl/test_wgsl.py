"""The shape of the WGSL. wgpu and Chromium judge that of every conformance kernel."""

import numpy as np
import pytest

import cubelet as cb

X, Y, Z = np.zeros((3, 64), np.float32)


def wgsl(function, *args, **options):
    launch = cb.kernel(function, checked=False)[1, 16]
    return launch.compile(*args, target="wgsl", **options).code


def test_only_what_is_used_is_declared():
    def copy(x, unused, y):
        y[cb.UNIT_POS] = x[cb.UNIT_POS]

    code = wgsl(copy, X.copy(), Y.copy(), Z.copy())
    assert code.count("var<storage, read>") == code.count("var<storage, read_write>") == 1
    assert code.count("var<uniform>") == code.count("@builtin") == code.count("fn ") == 1
    assert "enable" not in code


def test_planes_enable_subgroups_unless_they_are_single_units():
    def total(x):
        x[cb.UNIT_POS] = cb.plane_sum(x[cb.UNIT_POS])

    assert "enable subgroups;" in wgsl(total, X)
    assert "subgroup" not in wgsl(total, X, plane_dim=1)


def test_aliases_share_a_binding():
    def add(x, y):
        y[cb.UNIT_POS] += x[cb.UNIT_POS]

    assert wgsl(add, X, X).count("var<storage") == 1


@pytest.mark.parametrize(("dtype", "width"), [(cb.f32, 4), (cb.u8, 16)], ids=str)
def test_vectors_move_as_128_bits(dtype, width):
    def copy(x, y):
        y.vectorized(width)[cb.UNIT_POS] = x.vectorized(width)[cb.UNIT_POS]

    code = wgsl(copy, cb.zeros(256, dtype, "cpu"), cb.zeros(256, dtype, "cpu"))
    assert code.count("array<vec4<") == 2
    assert "atomic" not in code


def test_a_barrier_orders_storage_only_between_accesses_to_a_written_buffer():
    def through_shared(x, y):
        tile = cb.shared(16, cb.f32)
        tile[cb.UNIT_POS] = x[cb.UNIT_POS]
        cb.sync_cube()
        y[cb.UNIT_POS] = tile[15 - cb.UNIT_POS]

    assert "storageBarrier" not in wgsl(through_shared, X.copy(), Y.copy())
    assert "storageBarrier" in wgsl(through_shared, X, X)


def test_what_browsers_lack_is_refused():
    def meet(x):
        x[cb.UNIT_POS] = 1.0
        cb.sync_plane()

    with pytest.raises(cb.CompileError, match="no plane barrier"):
        wgsl(meet, X)
    assert "Barrier" not in wgsl(meet, X, plane_dim=1)
