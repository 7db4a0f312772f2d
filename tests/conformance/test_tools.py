"""Graphs, autotuning, profiles and timings, on every device."""

import gc
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import cubelet as cb


@cb.kernel
def step(x, out):
    out[cb.ABSOLUTE_POS] = 2 * x[cb.ABSOLUTE_POS] + 1


@cb.kernel
def add_all(x, total):
    if len(x) > cb.ABSOLUTE_POS:
        cb.atomic_add(total, 0, x[cb.ABSOLUTE_POS])


def two_steps(x):
    middle, out = cb.empty_like(x), cb.zeros_like(x)
    step.over(len(x))(x, middle)
    step.over(len(x) - 1)(middle, out)
    return out


def test_a_graph_runs_only_when_replayed_and_keeps_its_tensors(device):
    x = cb.asarray([0, 1, 2], cb.i32, device)
    graph = cb.graph(two_steps, x)
    gc.collect()
    bystanders = [cb.full(3, 7, device=device) for _ in range(4)]
    assert graph().tolist() == [3, 7, 0]
    x[...], graph.result[...] = 10, -1
    assert graph.replay().tolist() == [43, 43, 0]
    assert [one.tolist() for one in bystanders] == [[7, 7, 7]] * 4


def test_a_graph_of_dependent_launches_inside_another(device):
    x = cb.zeros(2, cb.i32, device)
    with cb.graph() as inner:
        for _ in range(3):
            step.over(2)(x, x)
    with cb.graph() as outer:
        inner()
        inner()
    assert (x.tolist(), len(outer)) == ([0, 0], 6)
    outer()
    inner()
    assert x.tolist() == [511, 511]


def test_a_fault_in_a_graph_reaches_the_thread_that_replays_it(device):
    x = cb.zeros(2, cb.i32, device)
    graph = cb.graph(step.over(3), x, x)
    with ThreadPoolExecutor(1) as pool, pytest.raises(IndexError, match="step"):
        pool.submit(lambda: (graph(), device.sync())).result()


def test_reading_back_during_a_capture_is_refused(device):
    x = cb.zeros(2, cb.i32, device)
    with pytest.raises(cb.LaunchError, match="while a graph is captured"), cb.graph() as graph:
        step.over(2)(x, x)
        x.numpy()
    with pytest.raises(cb.LaunchError, match="has failed"):
        graph()
    assert x.tolist() == [0, 0]


def test_tuning_adds_120_ones_once(device):
    @cb.autotune(dim=[8, 16, 32, 64])
    def total_of(x, total, dim):
        add_all[cb.cdiv(len(x), dim), dim](x, total)

    ones, total = cb.full(120, 1, device=device), cb.zeros(1, cb.i32, device)
    total_of(ones, total)
    assert total.item() == 120
    total_of(ones, total)
    assert (total.item(), len(total_of.attempts)) == (240, 4)


def test_tuning_skips_what_cannot_run_and_refuses_disagreement(device):
    def wide(x, out):
        step[1, 1 << 20](x, out)

    def whole(x, out):
        step.over(len(x))(x, out)

    def short(x, out):
        step.over(len(x) - 1)(x, out)

    x, out = cb.full(70, 0.5, device=device), cb.zeros(140, device=device)
    with pytest.raises(cb.DisagreementError, match="short and whole"):
        cb.autotune(wide, whole, short)(x, out[::2])
    assert not out.numpy().any()
    fresh = cb.empty_like(x)
    cb.autotune(wide, whole)(x, fresh)
    assert fresh.tolist() == [2] * 70


def test_a_profile_has_each_kernel_and_a_trace(device, tmp_path):
    x, total = cb.zeros(1000, cb.i32, device), cb.zeros(1, cb.i32, device)
    graph = cb.graph(step.over(1000), x, x)
    with cb.profile() as profile:
        step.over(1000)(x, x)
        graph()
        add_all[4, 256](x, total)
    assert total.item() == 3000
    rows = {row.kernel: (row.device, row.launches, row.nbytes) for row in profile.rows}
    assert rows == {"step": (device.name, 2, 16000), "add_all": (device.name, 1, 4008)}
    assert all(0 < row.seconds < 10 for row in profile.rows)
    assert str(profile).splitlines()[1].startswith(profile.rows[0].kernel)
    profile.save(tmp_path / "trace.json")
    _, *spans = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [span["name"] for span in spans] == ["step", "step", "add_all"]
    assert spans[0]["ts"] + spans[0]["dur"] <= spans[1]["ts"] + 1e-6


def test_bench_times_queued_work_and_raises_its_faults(device):
    x = cb.zeros(1000, cb.i32, device)
    timing = cb.bench(lambda: step.over(1000)(x, x), seconds=0.01)
    assert 0 < timing.best <= timing <= timing.wall
    assert "median of" in repr(timing)
    with pytest.raises(IndexError):
        cb.bench(lambda: step.over(1001)(x, x))
