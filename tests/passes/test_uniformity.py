import pytest

from cubelet.errors import CompileError
from cubelet.ir import ops
from cubelet.ir.core import Memory
from cubelet.ir.types import I32
from cubelet.passes.uniformity import check_barriers
from tests.passes.support import Sketch, tensor

TILE = Memory("shared", I32, "tile", 4)


def grows_unevenly(s):
    return s.while_([0, 0], lambda a, b: s.lt(a, 9), lambda a, b: [b, s.add(b, s.unit())])[0]


VALUES = {
    "cube": {
        "arguments": lambda s: s.add(s.scalar(), s.cube()),
        "a frozen tensor": lambda s: s.get(tensor(0, frozen=True), s.cube()),
        "uniform_load": lambda s: s.get(TILE, 0, ops.UNIFORM_LOAD),
        "a uniform loop": lambda s: s.while_([1], lambda k: s.lt(k, 9), lambda k: [s.add(k, k)])[0],
    },
    "plane": {
        "the plane's position": lambda s: s.shr(s.unit(), 2),
        "a sum": lambda s: s.plane_sum(s.unit()),
        "a broadcast": lambda s: s.plane_shuffle(s.unit(), 3),
    },
    "unit": {
        "half a plane": lambda s: s.shr(s.unit(), 1),
        "a written tensor": lambda s: s.get(tensor(0), 0),
        "shared memory": lambda s: s.get(TILE, 0),
        "a shuffle from outside": lambda s: s.plane_shuffle(s.unit(), 4),
        "a divergent loop": grows_unevenly,
    },
}


def in_branch(s, value, body):
    s.when(s.lt(value, 1), body)


def in_range(s, value, body):
    s.each(0, value, 1, lambda i: body())


def before_a_break(s, value, body):
    s.each(0, 9, 1, lambda i: (body(), s.emit(ops.BREAK_IF, s.lt(value, i))))


@pytest.mark.parametrize("place", [in_branch, in_range, before_a_break])
@pytest.mark.parametrize(("group", "name"), [(g, name) for g in VALUES for name in VALUES[g]])
def test_barriers_need_a_uniform_cube_and_plane_ops_learn_of_a_whole_plane(group, name, place):
    s = Sketch(cube_dim=(16, 1, 1))
    place(s, VALUES[group][name](s), lambda: s.plane_max(s.unit()))
    (marked,) = (op for op in check_barriers(s.kernel()).body.walk() if op.code is ops.PLANE_MAX)
    assert marked.attr is (None if group == "unit" else True)
    place(s, VALUES[group][name](s), s.sync_cube)
    if group == "cube":
        check_barriers(s.kernel())
    else:
        with pytest.raises(CompileError, match="not uniform"):
            check_barriers(s.kernel())


def test_the_error_quotes_the_condition_behind_an_early_return(tmp_path):
    path = tmp_path / "user.py"
    path.write_text("if cb.UNIT_POS > 2:\n    return\ncb.sync_cube()\n")
    s = Sketch(cube_dim=(16, 1, 1))
    s.at_line(1, str(path))
    returned = s.lt(s.unit(), 2)
    s.at_line(3, str(path))
    s.when(s.and_(s.lt(0, s.cube()), returned), s.sync_cube)
    with pytest.raises(CompileError, match=r"line 1, `if cb.UNIT_POS > 2:`.*position") as error:
        check_barriers(s.kernel())
    assert error.value.location.line == 3
