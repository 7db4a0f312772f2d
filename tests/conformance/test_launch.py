"""Launching, on every device: views, aliases, large grids, captures, threads and processes."""

import dataclasses
import importlib
import math
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest

import cubelet as cb
from cubelet.launch.kernel import HOT_AFTER
from tests.conformance.support import run

UNTIL_HOT = range(HOT_AFTER + 2)
SCALE = 2


@cb.kernel
def increment(x):
    x[cb.position()] += 1


@cb.kernel
def copy(x, out):
    out[cb.position()] = x[cb.position()]


@cb.kernel
def store(out, value):
    out[0] = value


@pytest.mark.parametrize(
    "view",
    [lambda x: x[:, ::2], lambda x: x[::-1, 1:], lambda x: x.T, lambda x: x[1:2, 3:4]],
    ids=["columns", "reversed", "transposed", "one"],
)
def test_only_the_view_changes(device, view):
    array = np.arange(35, dtype=np.float32).reshape(5, 7)
    tensor = cb.asarray(array, device=device)
    for _ in UNTIL_HOT:
        increment.over(view(array).shape)(view(tensor))
        view(array)[...] += 1
    np.testing.assert_array_equal(tensor.numpy(), array)


def test_a_broadcast_view_can_be_read_but_not_written(device):
    rows = cb.asarray([1, 2, 3], cb.i32, device).broadcast_to((2, 3))
    out = cb.empty_like(rows)
    copy.over((2, 3))(rows, out)
    assert out.tolist() == [[1, 2, 3]] * 2
    with pytest.raises(cb.LaunchError, match=r"'out' is written, but it is broadcast"):
        copy.over((2, 3))(out, rows)


def test_an_input_that_partly_overlaps_an_output_is_read_first(device):
    array = np.arange(1000, dtype=np.int32)
    tensor = cb.asarray(array, device=device)
    for _ in UNTIL_HOT:
        copy.over(1000)(tensor, tensor)
    copy.over(999)(tensor[:-1], tensor[1:])
    copy.over(1000)(tensor[::-1], tensor)
    array[1:] = array[:-1]
    np.testing.assert_array_equal(tensor.numpy(), array[::-1])


def test_one_tensor_passed_twice_is_one_memory(device):
    @cb.kernel
    def through_both(a, b):
        before = b[0]
        a[0] = before + 5
        b[1] = b[0]

    x, y = (cb.zeros(2, cb.i32, device) for _ in range(2))
    for _ in UNTIL_HOT:
        through_both[1, 1](x, y)
    through_both[1, 1](y, y)
    assert (x.tolist(), y.tolist()) == ([5, 0], [5, 5])


def test_empty_launches_and_tensors(device):
    @cb.kernel
    def length(x, out):
        out[0] = len(x)

    out, nothing = cb.full(1, 7, device=device), cb.empty(0, cb.i32, device)
    store.over((3, 0))(out, 1)
    store[(2, 0), 8](out, 1)
    assert out.item() == 7
    length[1, 1](nothing, out)
    assert out.item() == 0


def test_every_cube_of_a_long_z_axis_runs(device):
    @cb.kernel
    def mark(out):
        out[cb.CUBE_POS_Z] = cb.CUBE_POS_Z + 1

    out = cb.zeros(81920, cb.i32, device)
    for _ in UNTIL_HOT:
        mark[(1, 1, 2), 1](out)
    mark[(1, 1, 81920), 1](out)
    np.testing.assert_array_equal(out.numpy(), np.arange(1, 81921))


def test_an_offset_of_two_to_the_31():
    @cb.kernel
    def last_row(x):
        x[len(x) - 1, 0] = 7

    # Pages that nothing touches take no memory.
    small, large = (np.zeros((rows, 131072), np.uint8) for rows in (2, 16385))
    for _ in UNTIL_HOT:
        last_row[1, 1](small)
    last_row[1, 1](large)
    assert (large[16384, 0], large[0, 0]) == (7, 0)


@pytest.mark.needs("i64")
def test_an_int_past_32_bits_widens_the_index(device):
    out = cb.zeros(1, cb.i64, device)
    for value in [*UNTIL_HOT, 1 << 31, -(1 << 63), -(1 << 31)]:
        store[1, 1](out, value)
        assert out.item() == value


def test_cube_counts_from_a_tensor(device):
    @cb.kernel
    def count_cubes(total):
        cb.atomic_add(total, 0, 1)

    counts, total = cb.asarray([3, 9, 2, 9, 4, 9], cb.u32, device), cb.zeros(1, cb.u32, device)
    count_cubes[counts[::2], 1](total)
    assert total.item() == 24
    count_cubes[counts[:3], 1](counts)
    assert counts[0].item() == 3 + 54


class Line(NamedTuple):
    slope: float
    offset: cb.i32


@dataclasses.dataclass
class Job:
    line: Line
    tensors: list
    negate: bool = False

    def at(self, i):
        return self.line.slope * self.tensors[0][i] + self.line.offset


def test_structs_pass_field_by_field(device):
    @cb.kernel
    def work(job: Job, *, bias=0.5):
        i = cb.ABSOLUTE_POS
        job.tensors[1][i] = (-job.at(i) if job.negate else job.at(i)) + bias

    x = np.arange(4, dtype=np.float32)
    tensors = [cb.asarray(x, device=device), cb.empty(4, device=device)]
    for step in range(2 * HOT_AFTER):
        work.over(4)(Job(Line(step, -step), tensors, step % 2 == 1))
        assert tensors[1].tolist() == list((-1) ** step * step * (x - 1) + 0.5)
    assert len(work.variants) == 1


@pytest.mark.needs("f64")
def test_a_float_argument_is_rounded_to_each_type_that_it_meets(device):
    @cb.kernel
    def scale(single, double, factor):
        single[0] *= factor
        double[0] *= factor

    single, double = np.ones(1, np.float32), np.ones(1, np.float64)
    run(scale[1, 1], device, single, double, 0.1)
    assert (single[0], double[0]) == (np.float32(0.1), 0.1)


def test_scalars_keep_their_types(device):
    @cb.kernel
    def scalars(out, half: cb.f16, byte, flag, large: cb.u32, huge):
        out[0], out[1], out[2], out[3], out[4] = half, byte * 2, flag, large >> 8, huge

    out = cb.empty(5, device=device)
    for _ in UNTIL_HOT:
        scalars[1, 1](out, 0.1, np.uint8(200), True, 0xFFFFFF00, -1e300)
        assert out.tolist() == [np.float16(0.1), 400, 1, 0xFFFFFF, -math.inf]


def test_compile_time_keys_tell_equal_numbers_apart(device):
    @cb.kernel
    def describe(out, value: cb.Comptime):
        out[0] = (int, float, bool).index(type(value)) + 10 * ("-" in repr(value))

    out = cb.empty(1, cb.i32, device)
    for value, expected in [(1, 0), (1.0, 1), (True, 2), (0.0, 1), (-0.0, 11)]:
        for _ in UNTIL_HOT:
            describe[1, 1](out, value)
            assert out.item() == expected


def test_a_changed_global_closure_or_container_is_seen(device, monkeypatch):
    offset, table, options = 100, [10], [1000]

    @cb.kernel
    def captures(out, given: cb.Comptime):
        out[0] = SCALE + offset + table[0] + given[0]

    def check():
        for _ in UNTIL_HOT:
            captures[1, 1](out, options)
            assert out.item() == SCALE + offset + table[0] + options[0]

    out = cb.empty(1, cb.i32, device)
    check()
    monkeypatch.setattr(sys.modules[__name__], "SCALE", 3)
    check()
    offset = 200
    check()
    table[0] = 20
    check()
    options[0] = 2000
    check()


def test_one_factory_with_two_closures(device):
    def storing(value):
        @cb.kernel
        def store_it(out):
            out[0] = value

        return store_it

    out = cb.empty(2, cb.i32, device)
    storing(1)[1, 1](out)
    storing(2)[1, 1](out[1:])
    assert out.tolist() == [1, 2]


def test_an_edited_helper_in_another_file_is_seen(device, tmp_path, monkeypatch):
    def write(body):
        (tmp_path / "edited.py").write_text(f"import cubelet\n@cubelet.func\ndef f(x):\n  {body}")

    write("return x + 1")
    monkeypatch.syspath_prepend(tmp_path)
    edited = importlib.import_module("edited")

    @cb.kernel
    def apply(x):
        x[0] = edited.f(x[0])

    x = cb.full(1, 5, device=device)
    apply[1, 1](x)
    write("return x * 100")
    importlib.reload(edited)
    del sys.modules["edited"]
    apply[1, 1](x)
    assert x.item() == 600


def test_a_fault_is_raised_once_and_the_device_goes_on(device):
    out = cb.zeros(4, cb.i32, device)
    for _ in UNTIL_HOT:
        increment.over(4)(out)
    for report in (device.sync, out.numpy):
        with pytest.raises(IndexError, match="increment"):
            increment.over(5)(out)
            report()
        device.sync()
    store[1, 1](out, 3)
    assert out[0].item() == 3


def test_eight_threads(device):
    @cb.kernel
    def accumulate(x, total, weight):
        total[cb.ABSOLUTE_POS] += x[cb.ABSOLUTE_POS] * weight

    barrier = threading.Barrier(8)

    def work(number):
        length = 10 + number
        total = cb.zeros(length, cb.i32, device)
        barrier.wait()
        for step in range(40):
            accumulate.over(length)(cb.full(length, step, device=device), total, number)
        return total.tolist()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [[780 * n] * (10 + n) for n in range(8)]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_launches_on_the_cpu_and_is_refused_a_gpu(device):
    x = cb.zeros(1 << 10 if device.name.startswith("check") else 1 << 20, cb.i32, device)
    for _ in UNTIL_HOT:
        increment.over(len(x))(x)
    device.sync()
    if not (child := os.fork()):
        outcome = 1
        try:
            increment.over(len(x))(x)
            outcome = 0 if (x.numpy() == len(UNTIL_HOT) + 1).all() else 1
        except cb.DeviceError as error:
            outcome = 2 if "spawn" in str(error) else 1
        finally:
            os._exit(outcome)
    expected = 0 if device.name.startswith(("cpu", "check")) else 2
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == expected
    assert x[-1].item() == len(UNTIL_HOT)
