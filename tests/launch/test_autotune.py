import dataclasses
import math
import pickle

import cloudpickle
import numpy as np
import pytest

import cubelet as cb
from cubelet.launch.tuning.agreement import agree
from cubelet.launch.tuning.scratch import with_scratch


@cb.kernel
def increment(x):
    x[cb.position()] += 1


def repeated(x, repeats):
    """Its result is the same, and its work grows with `repeats`."""
    for _ in range(repeats):
        increment.over(4)(cb.zeros(4, device="cpu"))
    increment.over(x.shape)(x)


@pytest.fixture(autouse=True)
def clock(monkeypatch, tmp_path):
    """A launch takes a microsecond. Gets the number of launches in each timed run."""
    runs = []

    def time(work):
        work()
        runs.append(len(work.__self__))
        return lambda: runs[-1] / 1e6

    monkeypatch.setattr(cb.device("cpu"), "time", time)
    monkeypatch.setenv("CUBELET_CACHE_DIR", str(tmp_path))
    return runs


def test_the_fastest_wins_and_slow_ones_are_dropped_early(clock):
    tuned, x = cb.autotune(repeats=[3, 1, 9])(repeated), np.zeros(5, np.float32)
    assert tuned.choose(x).keywords == {"repeats": 1}
    assert not x.any()
    assert clock.count(19) == 2 < clock.count(3)


def test_a_choice_serves_its_bucket_and_other_processes(clock):
    tuned = cb.autotune({"repeats": 2}, {"repeats": 0})(repeated)
    tuned(np.zeros(100, np.float32))
    clock.clear()
    tuned(np.zeros(128, np.float32))
    elsewhere = pickle.loads(cloudpickle.dumps(tuned))
    assert elsewhere.choose(np.zeros(65, np.float32)).keywords == {"repeats": 0}
    assert not clock
    for other in (np.zeros(129, np.float32), np.zeros(100), np.zeros(200, np.float32)[::2]):
        tuned(other)
        assert clock and (other == 1).all()
        clock.clear()


def test_kernels_are_choices_too_and_captured_tensors_are_restored():
    @cb.kernel
    def subtract(x):
        x[cb.position()] -= -1

    counter = np.zeros(1, np.int32)

    @cb.autotune(kernel=[increment, subtract])
    def count(x, kernel):
        kernel.over(1)(counter)
        x += 1

    x = np.zeros(2)
    count(x)
    assert (counter[0], x[0]) == (1, 1)


def test_tuning_inside_a_capture_leaves_only_the_winner_in_the_graph():
    x = np.zeros(5, np.float32)
    graph = cb.graph(cb.autotune(repeats=[1, 0])(repeated), x)
    assert (len(graph), x.any()) == (1, False)


def test_the_first_error_is_raised_when_nothing_runs():
    tuned = cb.autotune(lambda x: increment[1, 0](x), lambda x: increment.over(-1)(x))
    with pytest.raises(cb.LaunchError, match="cube_dim"):
        tuned(np.zeros(1))
    with pytest.raises(TypeError, match="functions that launch kernels"):
        cb.autotune(dim=[1])(increment)
    with pytest.raises(ValueError, match="at least one"):
        cb.autotune(dim=[])(repeated)


def test_results_that_may_differ():
    def scaled(x, factor):
        x *= factor

    for options in ({"rtol": 0.2}, {"compare": False}):
        x = np.ones(1)
        cb.autotune(factor=[1.0, 1.1], **options)(scaled)(x)
        assert x[0] in (1.0, 1.1)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ([100, 0, math.nan, math.inf], [100.01, 0.01, math.nan, math.inf], True),
        ([100, 0], [100, 1], False),
        ([1, math.nan], [1, 1], False),
        ([1, math.inf], [2, math.inf], False),
        ([1, math.inf], [1, -math.inf], False),
        ([1], [1, 1], False),
    ],
)
def test_agreement_of_floats(a, b, expected):
    assert agree([np.float32(a), 1], [np.float32(b), 1], None) is expected


def test_integers_must_be_equal():
    assert not agree(np.int64([1 << 60]), np.int64([(1 << 60) + 1]), None)
    assert not agree(3, 4, None)


@dataclasses.dataclass(frozen=True)
class Pair:
    left: object
    right: object


def test_scratch_keeps_layouts_and_overlaps():
    base = np.arange(20.0)
    pair, (tensor,) = with_scratch((Pair(base[1:9], base[::-2]), [cb.from_dlpack(base)[15:]]))
    assert pair.right.strides == (-16,) and pair.left.ctypes.data % 16 == 8
    pair.left[0], tensor[0] = -1, -2
    assert pair.right[[-1, 2]].tolist() == [-1, -2]
    assert base.tolist() == list(range(20))
