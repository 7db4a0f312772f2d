import numpy as np
import pytest

from cubelet.errors import CompileError
from cubelet.ir import host, ops
from cubelet.ir.types import I32, I64
from cubelet.passes.grid import check_cube_size, lower_cubes, lower_over
from tests.passes.support import Launch, Sketch, make_target, tensor

OUT = tensor(0)
SMALL = make_target(max_cube_dim=4, max_cube_count=(5, 5, 5))


def tally(s, coordinates, counts):
    offset = s.number(0)
    for coordinate, count in zip(coordinates, counts, strict=True):
        offset = s.add(s.mul(offset, count), coordinate)
    s.put(OUT, offset, 1, ops.ATOMIC_ADD)
    return offset


@pytest.mark.parametrize("index_type", [I32, I64])
@pytest.mark.parametrize("shape", [(1,), (83,), (7, 9), (1, 16), (9, 1), (3, 4, 5)])
def test_an_over_launch_runs_each_position_once_within_the_limits(shape, index_type):
    s = Sketch(SMALL, index_type, over_ndim=len(shape))
    offset = tally(s, map(s.position, range(len(shape))), map(s.count, range(len(shape))))
    s.when(s.ne(offset, s.position()), lambda: s.put(OUT, -1, 0))
    after = lower_over(s.kernel())
    run = Launch({0: np.zeros(np.prod(shape), "i4")}, shape).run(after)
    assert (run.arguments[0] == 1).all()
    assert all(host.evaluate(count, run.slot) <= 5 for count in after.grid)


@pytest.mark.parametrize("source", [{"oversized_grid": True}, {"counts_argument": 1}])
@pytest.mark.parametrize("counts", [(1, 1, 7), (6, 2, 3), (4, 0, 2)])
def test_virtual_cubes_each_run_once(counts, source):
    s = Sketch(make_target(max_cube_count=(5, 5, 5), multiprocessors=1), **source)
    tally(s, map(s.cube, range(3)), map(s.count, range(3)))
    arguments = {0: np.zeros(np.prod(counts), "i4"), 1: np.array(counts, "u4")}
    run = Launch(arguments, counts if "oversized_grid" in source else ())
    assert (run.run(lower_cubes(s.kernel())).arguments[0] == 1).all()


def test_counts_from_a_tensor_that_overflow_fault_and_run_nothing():
    s = Sketch(make_target(multiprocessors=1), counts_argument=1)
    s.put(OUT, 0, 1)
    run = Launch({0: [], 1: np.array([65536, 65537, 1], "u4")}).run(lower_cubes(s.kernel()))
    assert issubclass(run.reports[0][0].fault, OverflowError)


def test_a_cube_past_the_limit_is_refused():
    with pytest.raises(CompileError, match="6 units is past this device's limit of 4"):
        check_cube_size(Sketch(SMALL, cube_dim=(2, 3, 1)).kernel())
