"""What the widening pass makes of each kind of access and control flow, for AVX2."""

import collections

import numpy as np

import cubelet as cb
from cubelet.ir import host, ops
from cubelet.passes.widen.work import WORK_WORTH_A_THREAD
from tests.runtime.cpu.processors import compile_for

ROW, GRID, INDICES = np.zeros(64, "f4"), np.zeros((64, 64), "f4"), np.zeros(64, "i4")
unchecked = cb.kernel(checked=False)


def widened(launch, *args):
    return compile_for("avx2", launch, *(a.copy() for a in args)).kernel


def accesses(kernel, name):
    """How often each kind of access to an array stands in the code."""
    kinds = collections.Counter()
    for op in kernel.body.walk():
        if getattr(op.attr, "name", None) == name:
            offset, guard = op.args[:2]
            shape = "scattered" if offset.type.lanes > 1 else "contiguous"
            masked = "" if guard.code is ops.CONST else "masked "
            kinds["scalar" if guard.type.lanes == 1 else masked + shape] += 1
    return kinds


def test_each_access_takes_the_cheapest_form_that_its_address_allows():
    @unchecked
    def kernel(own, shared, reverse, pairs, looked_up, indices, out):
        i = cb.ABSOLUTE_POS
        out[i] = own[i] + shared[3] + reverse[63 - i] + pairs[2 * i] + looked_up[indices[i]]

    code = widened(kernel.over(32), ROW, ROW, ROW, ROW, ROW, INDICES, ROW)
    assert accesses(code, "own") == {"contiguous": 1, "masked contiguous": 1}
    assert accesses(code, "shared") == {"scalar": 2}
    assert accesses(code, "reverse") == {"contiguous": 1, "masked scattered": 1}
    assert accesses(code, "pairs") == {"contiguous": 2, "masked scattered": 1}
    assert accesses(code, "looked_up") == {"scattered": 1, "masked scattered": 1}


def test_a_bounds_check_does_not_mask_the_access():
    @cb.kernel
    def kernel(x, out):
        out[cb.ABSOLUTE_POS] = x[cb.ABSOLUTE_POS + 1]

    assert accesses(widened(kernel[1, 64], ROW, ROW), "x") == {"contiguous": 1}


def test_guards_and_strided_loops_have_an_unmasked_path():
    @unchecked
    def kernel(guarded, looped):
        if len(guarded) > cb.ABSOLUTE_POS:
            guarded[cb.ABSOLUTE_POS] = 1.0
        for j in range(cb.UNIT_POS, len(looped), cb.CUBE_DIM):
            looped[j] = 2.0

    code = widened(kernel[1, 64], ROW, ROW)
    for name in ("guarded", "looped"):
        assert accesses(code, name) == {"contiguous": 1, "masked contiguous": 1}


def test_a_clamped_index_is_contiguous_away_from_the_edges():
    @unchecked
    def kernel(x, out):
        out[cb.ABSOLUTE_POS] = x[max(cb.ABSOLUTE_POS - 1, 0)]

    assert accesses(widened(kernel[1, 64], ROW, ROW), "x") == {"contiguous": 1, "scattered": 1}


def test_lanes_follow_the_rows_of_a_cube_and_the_unit_stride_of_tensors():
    @unchecked
    def tile(out):
        out[cb.UNIT_POS_Y, cb.UNIT_POS_X] = 1.0

    @unchecked
    def fill(out):
        out[cb.position()] = 1.0

    assert accesses(widened(tile[1, (24, 4)], GRID), "out") == {"contiguous": 1}
    columns = compile_for("avx2", fill.over((64, 64)), GRID.T).kernel
    assert accesses(columns, "out") == {"contiguous": 1, "masked contiguous": 1}


def test_loops_take_more_registers_unless_they_carry_many_values():
    @unchecked
    def kernel(x, count: cb.Comptime[int]):
        values = [x[cb.ABSOLUTE_POS] + k for k in range(count)]
        for _ in range(len(x)):
            values = [value * value for value in values]
        x[cb.ABSOLUTE_POS] = sum(values)

    lanes = [
        compile_for("avx2", kernel.over(64), ROW, n).kernel.signature.cube_dim for n in (2, 12)
    ]
    assert lanes == [(32, 1, 1), (8, 1, 1)]


def test_a_thread_makes_one_atomic_for_a_sum_unless_the_kernel_reads_it():
    @unchecked
    def total(x, out):
        out[0] += x[cb.ABSOLUTE_POS]

    @unchecked
    def tickets(counter, out):
        out[cb.ABSOLUTE_POS] = cb.atomic_add(counter, 0, 1)

    def atomics_outside_loops(kernel):
        return sum(op.code is ops.ATOMIC_ADD for op in kernel.body.ops)

    summed, counted = widened(total.over(64), ROW, ROW), widened(tickets.over(64), INDICES, INDICES)
    assert accesses(summed, "out") == {"scalar": atomics_outside_loops(summed)}
    assert accesses(counted, "counter") == {"scalar": 2}
    assert not atomics_outside_loops(counted)


def test_a_barrier_keeps_only_the_values_that_cannot_be_computed_again():
    @unchecked
    def kernel(x, out):
        tile = cb.shared(cb.CUBE_DIM, cb.f32)
        position, base = 2 * cb.UNIT_POS + 1, cb.CUBE_POS * len(x)
        own = x[cb.UNIT_POS]
        tile[cb.UNIT_POS] = own + position + base
        cb.sync_cube()
        out[cb.UNIT_POS] = tile[0] + own + position + base

    code = widened(kernel[1, 64], ROW, ROW)
    assert [(m.dtype, m.size) for m in code.memories() if m.space == "local"] == [(cb.f32, 64)]
    assert not any(op.code in ops.CUBE_BARRIERS for op in code.body.walk())


def test_work_grows_with_a_loops_length_and_is_large_where_that_is_unknown():
    @unchecked
    def counted(x):
        for j in range(len(x)):
            x[cb.ABSOLUTE_POS] += j

    @unchecked
    def unknown(x):
        while x[cb.ABSOLUTE_POS] > 1:
            x[cb.ABSOLUTE_POS] /= 2

    def work(kernel, length):
        return host.evaluate(widened(kernel.over(2), ROW).grid[1], lambda slot: length)

    assert 100 * work(counted, 4) < WORK_WORTH_A_THREAD < work(counted, 100_000)
    assert work(unknown, 4) >= WORK_WORTH_A_THREAD
