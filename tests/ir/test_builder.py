import itertools

import numpy as np
import pytest

from cubelet.ir import ops
from cubelet.ir.types import F32, I32, U32
from tests.passes.support import Sketch, body_text, tensor

NUMBERS = {
    I32: [0, 1, -1, 2, 4, -4, 7, 2**31 - 1, -(2**31)],
    U32: [0, 1, 2, 4, 7, 2**31, 2**32 - 1],
    F32: [0.0, -0.0, 1.0, 2.0, 3.0, 0.25, 2.0**-149, float("inf"), float("nan")],
}
BINARY = ["add", "sub", "mul", "div", "floordiv", "mod", "and", "or", "xor", "lt", "eq", "mul_fits"]


def evaluate(value, unknown):
    if value.code in (ops.CONST, ops.LOAD):
        return np.array([value.attr], value.type.dtype) if value.code is ops.CONST else unknown
    return ops.evaluate(value, [evaluate(arg, unknown) for arg in value.args])


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        pair
        for pair in itertools.product(BINARY, NUMBERS)
        if pair[1].kind in ops.TABLE[pair[0]].kinds
    ],
)
def test_folding_a_constant_operand_keeps_the_meaning(name, dtype):
    s, code = Sketch(), ops.TABLE[name]
    x, inputs = s.get(tensor(0, dtype), 0), np.array(NUMBERS[dtype], dtype.dtype)
    for number in NUMBERS[dtype]:
        with np.errstate(all="ignore"):
            expected = code.meaning(inputs, np.array([number], dtype.dtype))
        found = evaluate(s.with_const(code, x, number), inputs)
        np.testing.assert_array_equal(np.broadcast_to(found, expected.shape), expected)


def test_constants_fold_and_wrap():
    s = Sketch()
    assert s.add(s.mul(2**30, 2), 5).attr == -(2**31) + 5
    assert s.region.ops == []


def test_equal_values_are_merged_only_where_they_are_visible():
    s, out = Sketch(), tensor(0)
    s.when(s.lt(s.unit(), 3), lambda: s.put(out, 0, s.mul(s.unit(), 3)))
    s.put(out, s.mul(3, s.unit()), s.mul(s.unit(), 3))
    assert body_text(s.kernel()).count("mul") == 2


def test_loads_are_merged_until_memory_may_have_changed():
    s, written, frozen = Sketch(), tensor(0), tensor(1, frozen=True)
    first = s.get(written, 0), s.get(frozen, 0)
    assert s.get(written, 0) is first[0]
    s.put(tensor(2), 0, 1)
    assert s.get(written, 0) is not first[0]
    assert s.get(frozen, 0) is first[1]


def test_a_cheap_branch_becomes_a_select():
    s = Sketch()
    s.if_(s.lt(s.unit(), 3), lambda: [s.add(s.unit(), 1)], lambda: [s.cube()])
    assert [op.code for op in s.region.ops] == [ops.LT, ops.ADD, ops.SELECT]
