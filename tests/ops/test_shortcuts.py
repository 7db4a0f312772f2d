"""Hot ops, which run as one builtin, on calls that differ from the one it was made from."""

import gc
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubelet as cb
from cubelet import ops
from cubelet.ops import plans
from tests.ops.samples import assert_close, generator, values

SCALE = 2.0


@pytest.fixture(autouse=True)
def general(monkeypatch):
    """Counts the calls that take the general path."""
    calls = []

    class Counting(dict):
        def get(self, key):
            calls.append(None)
            return super().get(key)

    monkeypatch.setattr(plans, "_plans", Counting())
    monkeypatch.setattr(plans, "_shortcuts", {})
    monkeypatch.setattr(plans, "_shortcuts_of_planner", Counter())
    monkeypatch.setattr(plans, "SHORTCUT_AFTER", 2)
    return calls


def heat(general, work):
    for _ in range(plans.SHORTCUT_AFTER):
        work()
    general.clear()
    work()
    assert not general


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("ours", "theirs", "shape"),
    [
        (lambda x: x[:, :3] * x[:, 4:], None, (5, 7)),
        (lambda x: 3 - x, None, (9,)),
        (ops.softmax, softmax, (3, 17)),
        (lambda x: ops.mean(x, (0, 2)), lambda x: x.mean((0, 2)), (3, 5, 33)),
        (lambda x: ops.topk(x, 2)[0], lambda x: -np.sort(-x)[:, :2], (3, 9)),
    ],
)
def test_new_arrays_give_new_results(device, general, ours, theirs, shape):
    hosts = [values(generator(k), shape, cb.f32) for k in range(3)]
    first, *others = (cb.asarray(host, device=device) for host in hosts)
    heat(general, lambda: ours(first))
    results = [ours(x) for x in others]
    assert not general
    for result, host in zip(results, hosts[1:], strict=True):
        assert_close(result, (theirs or ours)(host))


def test_other_layouts_of_one_shape_are_told_apart(device, general):
    host = values(generator(), 80, cb.f16)
    x = cb.asarray(host, device=device)
    heat(general, lambda: -x[:32])
    for part in (np.s_[8:40], np.s_[1:33], np.s_[:64:2], np.s_[31::-1]):
        assert_close(-x[part], -host[part])
    assert_close(-x.view(cb.i16)[:32], -host.view(np.int16)[:32])


def test_other_overlaps_are_told_apart(device, general):
    host = np.arange(40, dtype=np.int32)
    x, add = cb.asarray(host, device=device), ops.elementwise(lambda a, b: a + b)
    for a, b, out in [(0, 0, 0)] * 3 + [(0, 0, 4), (8, 8, 8), (0, 4, 4), (24, 0, 0), (0, 0, 24)]:
        first, second, target = (np.s_[start : start + 16] for start in (a, b, out))
        add(x[first], x[second], out=x[target])
        np.add(host[first], host[second], out=host[target])
        np.testing.assert_array_equal(x.numpy(), host)
    assert len(general) < 8


@pytest.mark.parametrize(
    "numbers", [(0.0, -0.0, 1.5, 1), (2, 3, True, 2.5), (np.float16(0), np.float16(-0.0))]
)
def test_other_numbers_are_told_apart(general, numbers):
    host = np.float32([1, -2])
    x = cb.asarray(host, device="cpu")
    heat(general, lambda: x * numbers[0])
    for number in numbers:
        assert (x * number).numpy().tobytes() == (host * number).tobytes()


def test_a_changed_global_is_seen(general, monkeypatch):
    x, scaled = np.float32([1, 2]), ops.elementwise(lambda v: v * SCALE)
    heat(general, lambda: scaled(x))
    monkeypatch.setitem(globals(), "SCALE", 5.0)
    np.testing.assert_array_equal(scaled(x), x * 5)


def test_numpy_keeps_its_conventions(general):
    x, out = np.float32([1, 2, 3]), np.empty(3, np.float32)
    heat(general, lambda: ops.sum(x))
    assert type(ops.sum(x)) is np.float32
    heat(general, lambda: ops.cumsum(x, out=out))
    assert ops.cumsum(x, out=out) is out
    assert ops.cumsum(x) is not out
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        ops.cumsum(x, out=out)


def test_torch_keeps_its_conventions(general):
    import torch

    x = torch.ones(4, requires_grad=True)
    with torch.no_grad():
        heat(general, lambda: ops.cumsum(x))
        assert torch.equal(ops.cumsum(x), torch.arange(1.0, 5))
    with pytest.raises(TypeError, match="no gradient"):
        ops.cumsum(x)
    with torch.inference_mode():
        heat(general, lambda: ops.sum(x.detach()))
    assert not ops.sum(x.detach()).is_inference()


def test_faults_are_raised(device, general):
    x, good, bad = (cb.asarray(np.int32(v), device=device) for v in ([5, 6], [1, 0], [0, 2]))
    heat(general, lambda: ops.take(x, good))
    with pytest.raises(IndexError):
        ops.take(x, bad).numpy()
    assert ops.take(x, good).tolist() == [6, 5]
    assert not general


def test_graphs_still_see_the_launches(general):
    x = cb.zeros(4, cb.f32, "cpu")
    heat(general, lambda: x + 1.0)
    graph = cb.graph(lambda: x + 1.0)
    x[...] = 2
    assert graph().tolist() == [3] * 4


def test_no_array_is_kept_alive(general):
    x, out = np.ones((3, 5, 33), np.float32), np.ones(5, np.float32)
    heat(general, lambda x=x, out=out: ops.sum(x, (0, 2), out=out))
    references, in_use = [weakref.ref(x), weakref.ref(out)], cb.device("cpu").memory_stats().in_use
    for _ in range(5):
        ops.sum(x, (0, 2), out=out)
    del x, out
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert cb.device("cpu").memory_stats().in_use <= in_use


def test_threads_do_not_share_temporaries(general):
    def sums(value):
        x = np.full((30, 5, 3300), value, np.int32)
        return {int(total) for _ in range(30) for total in ops.sum(x, (0, 2))}

    sums(0)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(sums, range(4))) == [{30 * 3300 * k} for k in range(4)]


def test_several_results_take_no_out():
    x = np.ones(3, np.float32)
    with pytest.raises(TypeError, match="several"):
        ops.elementwise(lambda v: (v, -v))(x, out=x)
