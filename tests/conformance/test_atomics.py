"""Atomics of every kind, on every type, in tensors and in shared memory."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubelet as cb
from tests.conformance.support import run

INTEGERS = [cb.i32, cb.u32, cb.i64, cb.u64, cb.i8, cb.u8, cb.i16, cb.u16]
FLOATS = [cb.f32, cb.f64, cb.f16, cb.bf16]
ARITHMETIC = {"add": np.add, "sub": np.subtract, "min": np.minimum, "max": np.maximum}
BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
BINS = 13


@cb.func
def apply_each(atomics, target, values):
    for k, atomic in enumerate(atomics):
        atomic(target, (k, cb.UNIT_POS % BINS), values[cb.ABSOLUTE_POS])


@cb.kernel
def contend(atomics, values, in_tensor, in_shared):
    apply_each(atomics, in_tensor, values)
    bins, mine = cb.shared((len(atomics), BINS), values.dtype), in_shared[cb.CUBE_POS]
    for k in range(cb.UNIT_POS, bins.size, cb.CUBE_DIM):
        bins.flat[k] = mine.flat[k]
    cb.sync_cube()
    apply_each(atomics, bins, values)
    cb.sync_cube()
    for k in range(cb.UNIT_POS, bins.size, cb.CUBE_DIM):
        mine.flat[k] = bins.flat[k]


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=str)
def test_every_update_lands(device, dtype):
    random = np.random.default_rng(2)

    def draw(*shape):
        if dtype.is_float:  # Small whole numbers, whose sums are exact in any order.
            return random.integers(-9, 10, shape).astype(dtype.dtype)
        return random.integers(dtype.min, dtype.max, shape, dtype.dtype, endpoint=True)

    meanings = ARITHMETIC if dtype.is_float else ARITHMETIC | BITWISE
    atomics = tuple(getattr(cb, f"atomic_{name}") for name in meanings)
    values, in_tensor, in_shared = (
        draw(3, 40),
        draw(len(atomics), BINS),
        draw(3, len(atomics), BINS),
    )
    tensor_result, shared_result = in_tensor.copy(), in_shared.copy()
    for cube in range(3):
        for k, meaning in enumerate(meanings.values()):
            for result in (tensor_result, shared_result[cube]):
                meaning.at(result[k], np.arange(40) % BINS, values[cube])
    run(contend[3, 40], device, atomics, values.ravel(), in_tensor, in_shared)
    assert_array_equal(in_tensor, tensor_result)
    assert_array_equal(in_shared, shared_result)


@cb.func
def sequence(cells, old):
    i, u, number = cb.ABSOLUTE_POS, cb.UNIT_POS, cells.dtype
    cb.atomic_store(cells, u, number(u))
    old[i, 0] = cb.atomic_add(cells, u, number(5))
    old[i, 1] = cb.atomic_max(cells, u, number(20))
    old[i, 2] = cb.atomic_cas(cells, u, number(20), number(3))
    old[i, 3] = cb.atomic_swap(cells, u, number(9))
    old[i, 4] = cb.atomic_min(cells, u, number(u))
    old[i, 5] = cb.atomic_load(cells, u)
    old[i, 6] = cells[u]


@pytest.mark.parametrize("dtype", [cb.i32, cb.u64, cb.u8, cb.i16, cb.f32, cb.f64, cb.f16], ids=str)
def test_each_gives_the_old_value(device, dtype):
    @cb.kernel
    def in_both_memories(cells, old):
        sequence(cells, old[0])
        sequence(cb.shared(cb.CUBE_DIM, cells.dtype), old[1])

    old, u = np.zeros((2, 30, 7), dtype.dtype), np.arange(30)
    run(in_both_memories[1, 30], device, np.zeros(30, dtype.dtype), old)
    raised, lowered = np.maximum(u + 5, 20), np.minimum(u, 9)
    steps = [u, u + 5, raised, np.where(raised == 20, 3, raised), 0 * u + 9, lowered, lowered]
    assert_array_equal(old, [np.transpose(steps)] * 2)


def test_contended_old_values_form_one_order(device):
    @cb.kernel
    def queue(cells, tickets, before, won):
        i = cb.ABSOLUTE_POS
        if i % 3:
            tickets[i] = cb.atomic_add(cells, 0, 1)
        before[i] = cb.atomic_swap(cells, 1, cb.i32(i + 1))
        won[i] = cb.atomic_cas(cells, 2, 0, cb.i32(i + 1)) == 0

    cells, (tickets, before, won) = np.zeros(3, np.int32), np.full((3, 1920), -1, np.int32)
    run(queue[20, 96], device, cells, tickets, before, won)
    assert sorted(tickets[np.arange(1920) % 3 != 0]) == list(range(1280))
    assert sorted([*before, cells[1]]) == list(range(1921))
    assert np.flatnonzero(won).tolist() == [cells[2] - 1]


def test_a_retry_loop_on_compare_and_swap(device):
    @cb.kernel
    def multiply(product):
        seen = cb.atomic_load(product, 0)
        while True:
            found = cb.atomic_cas(product, 0, seen, seen * 3)
            if found == seen:
                break
            seen = found

    product = np.ones(1, np.uint32)
    run(multiply[4, 64], device, product)
    assert product[0] == pow(3, 256, 2**32)


def test_float_extremes_cross_zero_and_reach_infinity(device):
    @cb.kernel
    def extremes(x, low, high):
        i, j = cb.position()
        cb.atomic_min(low, i, x[i, j])
        cb.atomic_max(high, i, x[i, j])

    x = np.array([[-3, -1, -2], [2, -5, 7], [np.inf, 1, -np.inf], [4, 6, 5]], np.float32)
    low, high = np.full(4, np.inf, np.float32), np.full(4, -np.inf, np.float32)
    run(extremes.over(x.shape), device, x, low, high)
    assert_array_equal([low, high], [x.min(axis=1), x.max(axis=1)])
