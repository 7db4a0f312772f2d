import pytest

from cubelet.errors import CompileError
from cubelet.ir import ops
from cubelet.ir.types import F32, I32, I64
from cubelet.passes.expand import check_types, expand
from tests.passes.support import Sketch, body_text, make_target, tensor


def expansion(op, kernel):
    t = Sketch()
    with t.inside(t.open_loop([I32])) as template:
        (x,) = template.params
        template.yields = (t.max(x, t.neg(x)) if op.code is ops.ABS else t.sub(0, x),)
    return template if op.code in (ops.ABS, ops.NEG) else None


def is_native(op, kernel):
    return op.code not in (ops.ABS, ops.NEG, ops.MUL_HI)


def test_expansions_nest_and_take_the_users_location():
    s = Sketch()
    s.at_line(5)
    s.put(tensor(0), s.neg(s.unit()), s.abs(s.unit()))
    after = expand(s.kernel(), is_native, expansion)
    assert body_text(after).splitlines() == [
        "%0: i32 = sub 0:i32, $unit_pos",
        "%1: i32 = max $unit_pos, %0",
        "store @t0 %0, True:bool, %1",
    ]
    assert {op.location.line for op in after.body.ops} == {5}


def test_an_op_with_no_expansion_is_refused():
    s = Sketch()
    s.mul_hi(s.unit(), 3)
    with pytest.raises(CompileError, match=r"cannot compute mul_hi\(i32, i32\)"):
        expand(s.kernel(), is_native, expansion)


def test_a_type_that_the_target_lacks_is_refused():
    s = Sketch(make_target("wgsl", dtypes=(I32, F32)))
    s.convert(s.unit(), I64)
    with pytest.raises(CompileError, match="has no i64"):
        check_types(s.kernel())
