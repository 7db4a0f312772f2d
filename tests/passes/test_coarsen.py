import copy
import dataclasses

import numpy as np
import pytest

from cubelet.ir import ops
from cubelet.ir.host import Slot
from cubelet.ir.signature import TensorArgument
from cubelet.ir.types import F32, I32, U8
from cubelet.passes.coarsen import coarsen
from cubelet.passes.dead_code import remove_dead_code
from tests.passes.support import Launch, Sketch, count_ops, make_target, tensor

TARGET = make_target(max_cube_dim=4)


def aligned(argument, dtype=I32, frozen=False):
    return dataclasses.replace(tensor(argument, dtype, frozen), align=16)


X, Y = aligned(0, frozen=True), aligned(1)


def saxpy(s, x=X, y=Y):
    i = s.position()
    s.put(y, i, s.add(s.mul(s.get(x, i), 3), s.get(y, i)))


def stencil(s):
    i = s.position()

    def inside():
        s.put(Y, i, s.add(s.sub(s.get(X, s.sub(i, 1)), s.get(X, i)), s.get(X, s.add(i, 1))))

    s.if_(s.or_(s.eq(i, 0), s.le(s.sub(s.count(), 1), i)), lambda: [s.put(Y, i, 7)][:0], inside)


def chosen_by_the_data(s):
    i = s.position()
    (value,) = s.if_(s.lt(s.get(X, i), 20), lambda: [s.get(Y, i)], lambda: [i])
    s.put(Y, i, s.add(value, 1))


def padded(s):
    i = s.position()
    left, middle = (s.emit(ops.LOAD, k, s.in_range(k, s.count()), attr=X) for k in (s.sub(i, 1), i))
    s.put(Y, i, s.sub(left, middle))


def gather(s):
    s.put(Y, s.position(), s.read(X, s.get(X, s.position())))


def compare(s, shape, size):
    random = np.random.default_rng(size)
    expected = Launch({k: random.integers(0, 25, size, "i4") for k in (0, 1)}, shape)
    after = remove_dead_code(coarsen(s.kernel()))
    found = copy.deepcopy(expected).run(after)
    assert np.array_equal(found.arguments[1], expected.run(s.kernel()).arguments[1])
    assert sorted(found.reports) == sorted(expected.reports)
    return after


@pytest.mark.parametrize("length", [1, 3, 4, 22, 32])
@pytest.mark.parametrize("body", [saxpy, stencil, padded, chosen_by_the_data, gather])
def test_wide_accesses_give_the_same_result_with_any_tail(body, length):
    s = Sketch(TARGET, over_ndim=1)
    body(s)
    assert count_ops(compare(s, (length,), length), ops.STORE_WIDE) == 1


def test_a_stencil_takes_its_neighbours_from_the_wide_load():
    s = Sketch(TARGET, over_ndim=1)
    stencil(s)
    regions = (region for op in coarsen(s.kernel()).body.walk() for region in op.regions)
    (codes,) = (c for r in regions if ops.STORE_WIDE in (c := [op.code for op in r.ops]))
    assert (codes.count(ops.LOAD_WIDE), codes.count(ops.LOAD)) == (1, 2)


@pytest.mark.parametrize(("row", "is_wide"), [(12, True), (11, False)])
def test_rows_are_wide_only_where_each_is_aligned(row, is_wide):
    s = Sketch(TARGET, over_ndim=2)
    offset = s.add(s.mul(s.position(0), row), s.position(1))
    s.put(Y, offset, s.add(s.get(X, offset), s.position()))
    assert count_ops(compare(s, (3, 10), 36), ops.STORE_WIDE) == is_wide


def test_the_strides_of_an_aligned_tensor_keep_rows_aligned():
    s = Sketch(TARGET, over_ndim=2, arguments=(TensorArgument("y", I32, 2, 1, False, True, 0),) * 2)
    row = s.mul(s.position(0), s.param(Slot("stride", 1, 0), I32))
    s.put(Y, s.add(row, s.position(1)), 1)
    assert count_ops(coarsen(s.kernel()), ops.STORE_WIDE) == 1


def test_a_flat_position_runs_across_rows():
    s = Sketch(TARGET, over_ndim=2)
    saxpy(s)
    assert count_ops(compare(s, (3, 7), 21), ops.STORE_WIDE) == 1


@pytest.mark.parametrize(("source", "target", "lanes"), [(U8, U8, 16), (U8, F32, 4)])
def test_the_widest_element_fills_128_bits(source, target, lanes):
    s = Sketch(TARGET, over_ndim=1)
    value = s.convert(s.get(aligned(0, source), s.position()), target.register)
    s.put(aligned(1, target), s.position(), value)
    (load,) = (op for op in coarsen(s.kernel()).body.walk() if op.code is ops.LOAD_WIDE)
    assert len(load.results) == lanes


@pytest.mark.parametrize(
    "body",
    [
        lambda s: saxpy(s, y=tensor(1)),
        lambda s: s.put(Y, s.add(s.position(), 1), s.get(X, s.position())),
        lambda s: s.each(0, s.count(), 1, lambda k: saxpy(s)),
        lambda s: s.when(s.eq(s.mod(s.position(), 2), 0), lambda: saxpy(s)),
    ],
    ids=["unaligned", "odd offset", "loop", "every other position"],
)
def test_other_kernels_keep_one_position_a_unit(body):
    s = Sketch(TARGET, over_ndim=1)
    body(s)
    after = coarsen(s.kernel())
    assert count_ops(after, ops.LOAD_WIDE) == count_ops(after, ops.STORE_WIDE) == 0
