import numpy as np
import pytest

from cubelet.ir import ops
from cubelet.passes.hoist import hoist_invariants
from cubelet.passes.loops import lower_loops
from cubelet.passes.ranges import remove_checks
from tests.passes.support import Launch, Sketch, body_text, count_ops, tensor

OUT, TOP = tensor(3), 2**31 - 1
RANGES = [
    *((0, 5, 1), (5, 0, -1), (3, 3, 2), (7, 2, 3), (2, 7, -3), (0, 10, 3), (TOP - 2, TOP, 4)),
    *((-TOP + 1, -TOP - 1, -4), (-TOP - 1, TOP, TOP), (TOP, -TOP - 1, -TOP - 1)),
]


@pytest.mark.parametrize("constants", [(), (2,), (0, 1, 2)])
@pytest.mark.parametrize("bounds", RANGES)
def test_a_lowered_range_makes_pythons_passes(bounds, constants):
    s = Sketch()
    operands = [s.number(bounds[k]) if k in constants else s.scalar(k) for k in range(3)]

    def body(i, passes):
        s.put(OUT, passes, i)
        return [s.add(passes, 1)]

    s.put(OUT, 7, *s.for_(*operands, [s.number(0)], body))
    for analysed in (False, True):
        run = Launch(dict(enumerate([*bounds, np.zeros(8, "i4")])))
        after = lower_loops(remove_checks(s.kernel(), run.holds) if analysed else s.kernel())
        out = run.run(after).arguments[3]
        assert count_ops(after, ops.FOR) == 0
        assert out[: out[7]].tolist() == list(range(*bounds))


def test_a_safe_counter_is_compared_with_the_stop():
    s = Sketch()
    s.each(s.unit(), s.length(OUT), 64, lambda i: s.put(OUT, i, 0))
    analysed = remove_checks(s.kernel(), Launch({3: range(9)}).holds)
    assert body_text(lower_loops(analysed)).splitlines() == [
        "%0: i32 = loop $unit_pos with %1: i32",
        "  %2: bool = le $shape(3, 0), %1",
        "  break_if %2, %1",
        "  store @t3 %1, True:bool, 0:i32",
        "  %3: i32 = add %1, 64:i32",
        "  yield %3",
    ]


def test_invariants_leave_nested_loops_and_stay_safe_when_a_loop_is_empty():
    s, source = Sketch(), tensor(2, frozen=True)

    def row(i):
        scale = s.read(source, s.unit())
        s.each(0, 2, 1, lambda j: s.put(OUT, j, s.mul(s.add(s.mul(s.scalar(1), 3), i), scale)))

    s.each(0, s.scalar(0), 1, row)
    after = hoist_invariants(s.kernel())
    outer = after.body.ops[-1].regions[0]
    assert [op.code for op in outer.walk()] == [ops.ADD, ops.MUL, ops.FOR, ops.STORE]
    assert not Launch({0: 0, 1: 1, 2: [], 3: []}).run(after).reports
    assert Launch({0: 1, 1: 1, 2: [], 3: np.zeros(2, "i4")}).run(after).reports


def test_a_load_of_changing_memory_or_behind_a_break_stays():
    s = Sketch()

    def body(i):
        s.put(OUT, i, s.get(OUT, 0))
        s.emit(ops.BREAK_IF, s.lt(i, s.scalar()))
        s.put(OUT, i, s.get(tensor(2, frozen=True), 0))

    s.each(0, 4, 1, body)
    assert body_text(hoist_invariants(s.kernel())) == body_text(s.kernel())
