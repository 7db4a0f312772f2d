from cubelet.ir import ops
from cubelet.ir.core import Memory
from cubelet.ir.types import I32
from cubelet.passes.dead_code import remove_dead_code
from tests.passes.support import Sketch, body_text, count_ops, tensor

OUT = tensor(0)


def test_unused_values_loads_and_branches_go():
    s = Sketch()
    unused = s.mul(s.get(OUT, 1), 3)
    s.if_(s.lt(unused, 0), lambda: [s.get(OUT, 2)], lambda: [unused])
    s.put(OUT, 0, s.unit())
    assert body_text(remove_dead_code(s.kernel())) == "store @t0 0:i32, True:bool, $unit_pos"


def test_unused_and_unchanging_carried_values_go():
    s = Sketch()

    def body(i, total, unused, fixed):
        s.emit(ops.BREAK_IF, s.lt(9, total), total, unused, fixed)
        return [s.add(total, fixed), s.mul(unused, i), fixed]

    bounds = map(s.number, (0, 5, 1))
    total, _, fixed = s.for_(*bounds, [s.number(0), s.number(1), s.unit()], body)
    s.put(OUT, fixed, total)
    assert body_text(remove_dead_code(s.kernel())).splitlines() == [
        "%0: i32 = for 0:i32, 5:i32, 1:i32, 0:i32 with %1: i32, %2: i32",
        "  %3: bool = lt 9:i32, %2",
        "  break_if %3, %2",
        "  %4: i32 = add %2, $unit_pos",
        "  yield %4",
        "store @t0 $unit_pos, True:bool, %0",
    ]


def test_a_local_array_that_is_never_read_goes():
    s = Sketch()
    read, unread = (Memory("local", I32, name, 4) for name in ("read", "unread"))
    s.put(read, 0, 1)
    s.each(0, 4, 1, lambda i: s.put(unread, i, s.get(unread, 0)))
    s.put(OUT, 0, s.get(read, s.unit()))
    after = remove_dead_code(s.kernel())
    assert list(after.memories()) == [read, OUT]
    assert count_ops(after, ops.FOR) == 0


def test_a_kernel_with_nothing_dead_is_returned_as_it_is():
    s = Sketch()
    s.each(0, 4, 1, lambda i: s.write(OUT, i, 1))
    assert remove_dead_code(s.kernel()) is s.kernel()
