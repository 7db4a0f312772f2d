import numpy as np
import pytest

from cubelet.errors import AssertionFault
from cubelet.ir import ops, status
from cubelet.ir.core import Memory, Report
from cubelet.ir.types import BOOL, F32, F64, I32, I64, U32
from cubelet.passes import faults
from cubelet.passes.faults import lower_faults
from cubelet.passes.uniformity import check_barriers
from tests.passes.support import Launch, Sketch, count_ops, tensor

OUT = tensor(0)


def run(s, length=4):
    kernel = lower_faults(check_barriers(s.kernel()))
    assert count_ops(kernel, ops.CHECK) == count_ops(kernel, ops.PRINT) == 0
    launch = Launch({0: np.zeros(length, "i4")}).run(kernel)
    assert bool(launch.words[0]) == (launch.decode(kernel) != (None, []))
    return launch.decode(kernel)


def test_the_first_fault_names_the_kernel_the_line_and_the_values():
    s = Sketch(cube_dim=(4, 1, 1))
    s.at_line(1, __file__)
    s.write(OUT, s.sub(s.unit(), 1), 1)
    s.at_line(2)
    s.write(OUT, s.add(s.unit(), 50), 1)
    fault = run(s).fault
    assert isinstance(fault, IndexError)
    assert str(fault).splitlines()[:3] == [
        "index -1 is out of bounds for length 4, in kernel 'sketch'",
        f'  File "{__file__}", line 1, in sketch',
        "    import numpy as np",
    ]


def test_a_kernel_with_no_fault_reports_nothing():
    s = Sketch(cube_dim=(4, 1, 1))
    s.write(OUT, s.unit(), 1)
    assert run(s) == (None, [])


def test_printed_values_of_every_type_come_back():
    s = Sketch()
    values = [(True, BOOL), (-5, I32), (2**32 - 1, U32), (-(2**40), I64), (0.1, F32), (1 / 3, F64)]
    s.emit(ops.PRINT, *(s.const(*v) for v in values), attr=Report(None, "{} {} {} {} {} {:.9f}"))
    assert run(s).lines == ["True -5 4294967295 -1099511627776 0.1 0.333333333"]


def test_a_full_log_says_that_lines_were_dropped(monkeypatch):
    monkeypatch.setattr(status, "LOG_WORDS", 10)
    s = Sketch()
    s.each(0, 9, 1, lambda i: s.emit(ops.PRINT, i, attr=Report(None, "{}")))
    assert run(s).lines == ["0", "1", "2", status.DROPPED_NOTICE]


def endless(s):
    s.while_([], lambda: s.true, lambda: [s.put(OUT, 0, 1)][:0])


def endless_with_a_barrier(s):
    flag = Memory("shared", I32, "flag", 1)
    s.while_([], lambda: s.ne(s.get(flag, 0, ops.UNIFORM_LOAD), 1), list)


def endless_before_barriers_that_it_counts(s):
    (passes,) = s.while_([0], lambda k: s.le(0, k), lambda k: [s.add(k, 1)])
    s.each(0, s.min(passes, 3), 1, lambda i: s.sync_cube())


def waiting_for_the_faulted_unit(s):
    def wait():
        s.while_([], lambda: s.eq(s.get(OUT, 0, ops.ATOMIC_LOAD), 0), list)

    s.when(s.ne(s.unit(), 0), wait)
    s.sync_cube()


@pytest.mark.parametrize(
    "loop",
    [endless_with_a_barrier, endless_before_barriers_that_it_counts, waiting_for_the_faulted_unit],
)
def test_one_units_fault_ends_loops_and_all_units_meet_at_the_barriers(loop, monkeypatch):
    monkeypatch.setattr(faults, "_PERIOD_ACROSS_A_BUS", 512)  # The interpreter is slow.
    s = Sketch(cube_dim=(2, 1, 1))
    s.emit(ops.CHECK, s.ne(s.unit(), 0), attr=Report(AssertionFault, "failed"))
    loop(s)
    assert isinstance(run(s).fault, AssertionError)


def test_a_fault_ends_the_units_own_loop_without_touching_the_status_words():
    s = Sketch()
    s.write(OUT, s.add(s.unit(), 9), 1)
    endless(s)
    assert isinstance(run(s).fault, IndexError)
    (loop,) = (op for op in lower_faults(s.kernel()).body.ops if op.code is ops.LOOP)
    assert not any(op.code in ops.ATOMICS for op in loop.regions[0].walk())


def test_a_plane_leaves_a_loop_together_when_it_works_together_there():
    s = Sketch(cube_dim=(4, 1, 1))
    s.while_([0], lambda k: s.lt(k, 9), lambda k: [s.plane_sum(s.read(OUT, k))])
    after = lower_faults(check_barriers(s.kernel()))
    marks = {op.code: op.attr for op in after.body.walk() if op.code.name.startswith("plane")}
    assert marks == {ops.PLANE_ANY: True, ops.PLANE_SUM: True}
