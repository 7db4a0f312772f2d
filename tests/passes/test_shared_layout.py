import pytest

from cubelet.errors import CompileError, Location
from cubelet.ir import ops
from cubelet.ir.core import Memory
from cubelet.ir.types import I32, U8
from cubelet.passes.grid import lower_cubes
from cubelet.passes.shared_layout import shared_layout
from tests.passes.support import Sketch, count_ops, make_target, tensor

A, B = (Memory("shared", I32, name, 100, location=Location("f", 3, 0, 1, "f")) for name in "ab")


def use(s, memory):
    s.put(memory, s.unit(), 1)
    s.sync_cube()
    s.put(tensor(0), s.unit(), s.get(memory, 0))


def in_turn(s):
    use(s, A)
    s.sync_cube()
    use(s, B)


def with_no_barrier_between(s):
    use(s, A)
    use(s, B)


def with_a_barrier_that_may_not_run(s):
    use(s, A)
    s.when(s.lt(s.cube(), 1), s.sync_cube)
    use(s, B)


@pytest.mark.parametrize(
    ("body", "size"),
    [
        (in_turn, 400),
        (lambda s: s.when(s.lt(s.cube(), 1), lambda: in_turn(s)), 400),
        (lambda s: s.each(0, 2, 1, lambda i: in_turn(s)), 800),
        (lambda s: (in_turn(s), use(s, A)), 800),
        (with_no_barrier_between, 800),
        (with_a_barrier_that_may_not_run, 800),
    ],
)
@pytest.mark.parametrize("oversized", [False, True])
def test_arrays_share_space_only_across_a_barrier(body, size, oversized):
    s = Sketch(oversized_grid=oversized)
    body(s)
    assert shared_layout(lower_cubes(s.kernel())).shared_bytes == size


def test_a_barrier_is_added_where_that_makes_the_arrays_fit():
    s = Sketch(make_target(max_shared_bytes=512))
    with_no_barrier_between(s)
    after = shared_layout(s.kernel())
    assert after.shared_offsets == {A: 0, B: 0}
    assert count_ops(after, ops.SYNC_CUBE) > 2


def test_too_much_is_refused_at_the_declaration_where_arrays_cannot_overlap():
    s = Sketch(make_target("wgsl", max_shared_bytes=512))
    in_turn(s)
    with pytest.raises(CompileError, match="needs 800 bytes") as error:
        shared_layout(s.kernel())
    assert error.value.location is B.location


def test_alignment_is_kept():
    s = Sketch()
    arrays = [Memory("shared", U8, "odd", 3), Memory("shared", I32, "tile", 5, 128), A]
    for memory in arrays:
        s.put(memory, 0, 1)
    assert [shared_layout(s.kernel()).shared_offsets[m] for m in arrays] == [20, 0, 32]
