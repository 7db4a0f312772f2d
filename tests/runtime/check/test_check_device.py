"""What only the `check` device finds, and the right kernels that it must leave alone."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubelet as cb


def zeros(size, device="check"):
    return cb.zeros(size, cb.i32, device=device)


def report(launch, *args, match="Data race"):
    with pytest.raises(cb.KernelFault, match=match) as caught:
        launch(*args)
    return str(caught.value)


def test_a_missing_barrier_names_both_lines():
    @cb.kernel
    def reverse(x):
        tile = cb.shared(64, cb.i32)
        tile[cb.UNIT_POS] = x[cb.UNIT_POS]
        x[cb.UNIT_POS] = tile[63 - cb.UNIT_POS]

    message = report(reverse[1, 64], zeros(64))
    first = reverse.__wrapped__.__code__.co_firstlineno
    for part in (f"line {first + 3}", f"line {first + 4}", "'tile'", "Unit 63", "sync_cube"):
        assert part in message


def test_two_cubes_writing_one_element():
    @cb.kernel
    def ends(x):
        if cb.CUBE_POS == 0:
            x[0] = 1
        cb.sync_cube()
        if cb.CUBE_POS == cb.CUBE_COUNT - 1:
            x[0] = 2

    for cubes in (2, 50_000):
        message = report(ends[cubes, 1], zeros(1))
        assert "x[0] = 1" in message and "x[0] = 2" in message and f"cube {cubes - 1}" in message
    ends[1, 1](zeros(1))


def test_units_writing_one_element_in_one_statement():
    @cb.kernel
    def halve(x):
        x[cb.ABSOLUTE_POS // 2] = cb.ABSOLUTE_POS

    assert "Position 1" in report(halve.over(8), zeros(4))


@pytest.mark.parametrize("writer", [0, 5, 31])
@pytest.mark.parametrize("barrier", [None, cb.sync_plane, cb.sync_cube])
@pytest.mark.parametrize("count, dim", [(1, 32), (1, 64), (2, 32)])
def test_a_write_after_many_reads_needs_a_barrier_that_covers_them(writer, barrier, count, dim):
    @cb.kernel
    def overwrite(x, out):
        out[cb.ABSOLUTE_POS] = x[0]
        if barrier is not None:
            barrier()
        if writer == cb.ABSOLUTE_POS:
            x[0] = 1

    x = zeros(1)
    if count == 1 and (barrier is cb.sync_cube or (barrier is cb.sync_plane and dim == 32)):
        overwrite[count, dim](x, zeros(64))
        assert x.item() == 1
    else:
        report(overwrite[count, dim], x, zeros(64))


def test_sync_plane_orders_only_the_units_that_meet():
    @cb.kernel
    def pass_along(x, second):
        u = cb.UNIT_POS
        if u == 0:
            x[0] = 7
        if u < 2:
            cb.sync_plane()
        if u == second or u == 2:
            cb.sync_plane()
        if u == 2:
            x[1] = x[0]

    x = zeros(2)
    pass_along[1, 4](x, 1)
    assert x.numpy().tolist() == [7, 7]
    report(pass_along[1, 4], x, 3)


def test_barriers_may_order_only_shared_memory():
    def reverse(x, in_shared: cb.Comptime[bool]):
        cells = cb.shared(8, cb.i32) if in_shared else x[8:]
        cells[cb.UNIT_POS] = cb.UNIT_POS
        cb.sync_cube()
        x[cb.UNIT_POS] = cells[7 - cb.UNIT_POS]

    x, relaxed = zeros(16), cb.kernel(reverse, orders_tensors=False)
    cb.kernel(reverse)[1, 8](zeros(16), False)
    relaxed[1, 8](x, True)
    assert_array_equal(x.numpy()[:8], np.arange(8)[::-1])
    assert "orders_tensors" in report(relaxed[1, 8], x, False)
    assert "storageBarrier" not in relaxed[1, 8].compile(x, False, target="wgsl").code
    with pytest.raises(cb.CompileError, match="orders_tensors"):
        cb.kernel(lambda x: cb.sync_storage(), orders_tensors=False)[1, 8](x)


def test_a_race_through_an_alias():
    @cb.kernel
    def copy(source, target):
        target[cb.UNIT_POS] = source[cb.UNIT_POS]

    x = zeros(9)
    copy[1, 8](x, x)
    copy[1, 4](x[0::2], x[1::2])
    assert "'source'" in report(copy[1, 8], x[1:], x)


def test_atomics_race_only_with_plain_accesses():
    @cb.kernel
    def mix(x, out, first, second):
        for unit, access in enumerate((first, second)):
            if unit == cb.UNIT_POS:
                access(x, out[unit:])

    def read(x, out):
        out[0] = x[0]

    def write(x, out):
        x[0] = 1

    def atomic_read(x, out):
        out[0] = cb.atomic_load(x, 0)

    def atomic_write(x, out):
        cb.atomic_add(x, 0, 1)

    accesses = (read, write, atomic_read, atomic_write)
    for pair in [(first, second) for first in accesses for second in accesses]:
        if write in pair or set(pair) == {read, atomic_write}:
            report(mix[1, 2], zeros(1), zeros(2), *pair)
        else:
            mix[1, 2](zeros(1), zeros(2), *pair)


@cb.kernel
def chain(data, ready, release: cb.Comptime[bool], acquire: cb.Comptime[bool]):
    """Each cube waits for the one before it, and adds to that one's row."""
    cube, u = cb.CUBE_POS, cb.UNIT_POS
    if cube > 0 and u == 0:
        while cb.atomic_load(ready, cube - 1) == 0:
            pass
        if acquire:
            cb.fence()
    cb.sync_cube()
    data[cube, u] = 1 + (data[cube - 1, 3 - u] if cube > 0 else 0)
    cb.sync_cube()
    if u == 0:
        if release:
            cb.fence()
        cb.atomic_store(ready, cube, 1)


def test_a_hand_off_needs_a_fence_on_each_side():
    data = zeros((5, 4))
    chain[5, 4](data, zeros(5), True, True)
    assert data.numpy()[:, 0].tolist() == [1, 2, 3, 4, 5]
    report(chain[5, 4], data, zeros(5), True, False)
    report(chain[5, 4], data, zeros(5), False, True)


def test_an_uninitialised_shared_read_names_the_read_and_the_array():
    @cb.kernel
    def half_filled(x):
        tile = cb.shared(8, cb.i32)
        if cb.UNIT_POS < 4 or cb.CUBE_POS == 0:
            tile[cb.UNIT_POS] = 1
        cb.sync_cube()
        x[cb.ABSOLUTE_POS] = tile[cb.UNIT_POS]

    message = report(half_filled[2, 8], zeros(16), match="uninitialised")
    assert "= tile[cb.UNIT_POS]" in message and "cb.shared(8" in message
    assert "Unit 4 of cube 1" in message


def test_an_empty_tensor_is_uninitialised_until_written():
    @cb.kernel
    def copy(source, target):
        target[cb.ABSOLUTE_POS] = source[cb.ABSOLUTE_POS]

    @cb.kernel
    def count(x):
        cb.atomic_add(x, 7, 1)

    for _ in range(2):  # The second round must not inherit the first one's writes.
        x = cb.empty(8, cb.i32, device="check")
        copy.over(7)(zeros(8), x)
        copy.over(7)(x, zeros(8))
        assert "offset 7" in report(copy.over(8), x, zeros(8), match="uninitialised")
        report(count[1, 1], x, match="uninitialised")
        copy.over(8)(zeros(8), x)
        del x


def test_unchecked_code_is_still_checked():
    @cb.kernel(checked=False)
    def whole_kernel(x, k):
        x[0, k] = 8 // (k - 1)

    @cb.kernel
    def one_access(x, k):
        x.unchecked[0, k] = 1

    for kernel in (whole_kernel, one_access):
        with pytest.raises(IndexError):
            kernel[1, 1](zeros((2, 4)), 4)
    with pytest.raises(ZeroDivisionError):
        whole_kernel[1, 1](zeros((2, 4)), 1)


@pytest.mark.parametrize("plane_dim", [1, 4, 64, 128])
def test_any_plane_size(plane_dim):
    @cb.kernel
    def census(out):
        out[cb.UNIT_POS] = cb.plane_sum(1) + cb.i32(cb.count_ones(cb.plane_ballot(True)).sum())

    out = zeros(128, cb.device("check", plane_dim=plane_dim))
    census[1, 128](out)
    assert_array_equal(out.numpy(), 2 * plane_dim)


@pytest.mark.parametrize("plane_dim", [0, 12, 256])
def test_an_impossible_plane_size_is_refused(plane_dim):
    with pytest.raises(cb.DeviceError, match="power of two"):
        cb.device("check", plane_dim=plane_dim)


def test_a_reduction_over_65536_units():
    @cb.kernel
    def tree_sum(x, out):
        cells, u = cb.shared(cb.CUBE_DIM, cb.i32), cb.UNIT_POS
        cells[u] = x[cb.ABSOLUTE_POS]
        half = cb.CUBE_DIM // 2
        while half > 0:
            cb.sync_cube()
            if u < half:
                cells[u] += cells[u + half]
            half //= 2
        if u == 0:
            out[cb.CUBE_POS] = cells[0]

    x, out = np.random.default_rng(0).integers(0, 99, 65536, np.int32), zeros(256)
    tree_sum[256, 256](cb.asarray(x, device="check"), out)
    assert_array_equal(out.numpy(), x.reshape(256, 256).sum(axis=1))
