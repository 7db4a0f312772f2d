"""Each fault raises Python's exception, touches no memory, and leaves the device usable."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubelet as cb
from tests.conformance.support import run
from tests.environment import device_names


def fault(kind, launch, device, *args):
    with pytest.raises(kind) as caught:
        run(launch, device, *args)
    assert isinstance(caught.value, cb.KernelFault)
    return str(caught.value)


def integers(*values):
    return np.array(values, np.int32)


@cb.kernel
def poke(out, k):
    out[k] = 9


def test_a_write_out_of_bounds_touches_nothing(device):
    whole = cb.zeros(24, cb.i32, device=device)
    for k in (10, 4, -1, 2**31 - 1, -(2**31) + 1):
        message = fault(IndexError, poke[1, 1], device, whole[8:12], k)
        line = poke.__wrapped__.__code__.co_firstlineno + 2
        for part in ("poke", __file__, f"line {line}", "out[k] = 9", str(k), "4"):
            assert part in message
    fault(IndexError, poke[1, 1], device, whole[8:8], 0)
    assert not whole.numpy().any()
    run(poke[1, 1], device, whole[8:12], 3)
    assert np.flatnonzero(whole.numpy()).tolist() == [11]


def test_a_fault_waits_for_the_next_read_and_is_raised_once(device):
    out = cb.zeros(4, cb.i32, device=device)
    with pytest.raises(IndexError, match="77"):
        poke[1, 1](out, 77)
        poke[1, 1](out, 0)
        out.numpy()
    assert not out.numpy()[1:].any()


def test_every_kind_of_access_is_checked_on_every_axis(device):
    table = (1, 2, 3, 4)

    @cb.kernel
    def access(x, kind, k):
        cells, own = cb.shared((2, 4), cb.i32), cb.local(4, cb.i32)
        cells[0, 3] = 0
        match kind:
            case 0:
                x[1, 0] = x[0, k]
            case 1:
                x[k - 2, 0] = 1
            case 2:
                cb.atomic_add(x, (0, k), 1)
            case 3:
                cells[0, k] = 1
            case 4:
                x[1, 0] = cells[0, k]
            case 5:
                own[k] = 1
            case 6:
                x[1, 0] = own[k] + own[k - 1]
            case 7:
                x[1, 0] = table[k]
            case 8:
                x[0, :2][k - 2] = 1
            case 9:
                x.flat[k + 4] = 1
            case 10:
                x.vectorized(2)[0, k - 2] = cb.vec(1, 1)

    for kind in range(11):
        x = np.zeros((2, 4), np.int32)
        fault(IndexError, access[1, 1], device, x, kind, 4)
        assert not x.any()
        run(access[1, 1], device, x, kind, 3)


@pytest.mark.parametrize("dtype", [cb.u32, cb.i64, cb.u64, cb.i8], ids=str)
def test_a_subscript_is_never_wrapped_into_bounds(device, dtype):
    @cb.kernel
    def scatter(out, where):
        out[where[cb.ABSOLUTE_POS]] = 1

    for k in {dtype.max, dtype.min, dtype.wrap(2**32 + 1), dtype.wrap(-1)} - {0, 1}:
        out = np.zeros(4, np.int32)
        assert str(k) in fault(IndexError, scatter.over(1), device, out, np.array([k], dtype.dtype))
        assert not out.any()


def test_a_launch_that_outgrows_its_tensor_faults_after_one_that_fitted(device):
    """The checks that one launch proves idle must come back for the next."""

    @cb.kernel
    def shift(x, out, by):
        i = cb.ABSOLUTE_POS
        out[i] = x[i + by]

    x = cb.asarray(np.arange(1, 257, dtype=np.int32), device=device)
    for launch in (lambda size: shift.over(size), lambda size: shift[size // 4, 4]):
        out = cb.zeros(256, cb.i32, device=device)
        run(launch(128), device, x[:128], out[:128], 0)
        fault(IndexError, launch(132), device, x, out[:128], 0)
        fault(IndexError, launch(128), device, x[:128], out[:128], 1)
        fault(IndexError, launch(128), device, x[:128], out[:128], -1)
        fault(IndexError, launch(128), device, x[:127], out[:128], 0)
        assert not out.numpy()[128:].any()
        run(launch(128), device, x, out, 128)
        assert_array_equal(out.numpy()[:128], np.arange(129, 257))


def test_a_loop_faults_only_if_it_gets_out_of_bounds(device):
    @cb.kernel
    def find(x, out, stop, wanted):
        for k in range(stop):
            if x[k] == wanted:
                out[0] = k
                break

    x, out = integers(5, 6, 7), integers(-1)
    run(find[1, 1], device, x[:0], out, 0, 5)
    run(find[1, 1], device, x, out, 100, 7)
    assert out == 2
    fault(IndexError, find[1, 1], device, x, out, 4, 8)


def test_what_does_not_run_does_not_fault(device):
    @cb.kernel
    def run_starts(x, out):
        i = cb.ABSOLUTE_POS
        if i < len(x):
            out[i] = (i == 0 or x[i - 1] != x[i]) + (60 // x[i] if x[i] else 0)

    out = np.zeros(5, np.int32)
    run(run_starts[2, 32], device, integers(3, 3, 0, 0, -7), out)
    assert out.tolist() == [21, 20, 1, 0, -8]


def test_integer_division_by_zero(device):
    @cb.kernel
    def divide(a, b, c, out):
        i = cb.ABSOLUTE_POS
        out[i] = a[i] // b[i] + a[i] % c[i]

    a, good, bad = integers(7, -(2**31)), integers(2, -1), integers(2, 0)
    out = np.zeros(2, np.int32)
    assert "a[i] // b[i]" in fault(ZeroDivisionError, divide.over(2), device, a, bad, good, out)
    fault(ZeroDivisionError, divide.over(2), device, a, good, bad, out)
    run(divide.over(2), device, a, good, good, out)
    assert out.tolist() == [4, -(2**31)]


def test_an_index_never_wraps(device):
    @cb.kernel
    def squares(out):
        i = cb.ABSOLUTE_POS
        out[i] = i * i % 7

    out = np.zeros(100_001, np.int32)
    run(squares.over(1000), device, out)
    assert_array_equal(out[:1000], np.arange(1000) ** 2 % 7)
    try:
        run(squares.over(len(out)), device, out)
    except OverflowError as error:
        assert isinstance(error, cb.KernelFault)
    else:
        assert_array_equal(out, np.arange(len(out)) ** 2 % 7)


def test_an_index_that_passes_64_bits_overflows(device):
    @cb.kernel
    def grow(out, n, factor, step):
        for _ in range(70):
            n = n * factor + step
        out[0] = n % 1000

    out = integers(0)
    for arguments in [(1, 2, 0), (-1, 2, -1)]:
        fault(OverflowError, grow[1, 1], device, out, *arguments)
    run(grow[1, 1], device, out, 1, 1, 2)
    assert out == 141


def test_an_assert_names_its_message_its_values_and_its_callers(device):
    @cb.func
    def require_small(value):
        assert value < 100, f"got {value}, which is too large"

    @cb.kernel
    def screen(x):
        require_small(x[cb.ABSOLUTE_POS])

    x = np.zeros(500, np.int32)
    run(screen[5, 100], device, x)
    x[321] = 4567
    message = fault(AssertionError, screen[5, 100], device, x)
    assert "got 4567, which is too large" in message
    assert "require_small" in message and "screen" in message


def test_when_many_units_fault_one_whole_report_wins(device):
    @cb.kernel
    def all_wrong(x):
        i = cb.ABSOLUTE_POS
        assert x[i] < 0, f"<{i} {2 * i} {x[i]}>"

    message = fault(AssertionError, all_wrong[64, 128], device, np.arange(8192, dtype=np.int32))
    i, twice, value = map(int, message[message.index("<") + 1 : message.index(">")].split())
    assert (twice, value) == (2 * i, i)


def test_a_unit_that_faults_still_reaches_barriers(device):
    @cb.kernel
    def exchange(x, where, out):
        cells, u = cb.shared(cb.CUBE_DIM, cb.i32), cb.UNIT_POS
        value, turn = u, 0
        while turn < x[0]:
            cells[u] = x[where[u]] + value
            cb.sync_cube()
            value = cells[(u + 1) % cb.CUBE_DIM]
            cb.sync_cube()
            turn += 1
        out[cb.ABSOLUTE_POS] = value

    x, where, out = integers(3), np.zeros(128, np.int32), np.zeros(256, np.int32)
    where[77] = 5
    fault(IndexError, exchange[2, 128], device, x, where, out)
    run(exchange[2, 128], device, x, 0 * where, out)
    assert_array_equal(out, (np.arange(256) + 3) % 128 + 9)


def test_a_fault_stops_a_while_loop_that_would_never_end(device):
    @cb.kernel
    def seek(x, out):
        k = cb.u32(cb.UNIT_POS)
        while x[k] != 1:
            k += 1
        out[cb.UNIT_POS] = cb.i32(k)

    x, out = np.zeros(40, np.int32), np.zeros(32, np.int32)
    x[20] = 1
    fault(IndexError, seek[1, 32], device, x, out)
    x[39] = 1
    run(seek[1, 32], device, x, out)
    assert out.tolist() == [20] * 21 + [39] * 11


@pytest.mark.parametrize("device", [n for n in device_names() if "check" not in n], indirect=True)
def test_a_fault_ends_nested_waits_for_the_unit_that_has_it(device):
    @cb.kernel
    def hand_over(flags, where):
        if cb.CUBE_POS == 0:
            cb.atomic_store(flags, where[0], 1)
        else:
            while cb.atomic_load(flags, 1) == 0:
                while cb.atomic_load(flags, 0) == 0:
                    pass

    fault(IndexError, hand_over[2, 1], device, np.zeros(2, np.int32), integers(2))


def test_a_range_with_a_step_of_zero(device):
    @cb.kernel
    def walk(out, step):
        for _ in range(0, 10, step):
            out[0] += 1

    fault(ValueError, walk[1, 1], device, integers(0), 0)


def test_unchecked_code_gives_the_same_answers(device):
    @cb.kernel(checked=False)
    def whole_kernel(x, out):
        i = cb.ABSOLUTE_POS
        out[i] = x[len(x) - 1 - i] // (i + 1) + x.get(i + 60, 1000)

    @cb.kernel
    def one_access(x, out):
        i = cb.ABSOLUTE_POS
        out.unchecked[i] = x.unchecked[len(x) - 1 - i] // (i + 1) + x.get(i + 60, 1000)

    x = np.arange(-32, 32, dtype=np.int32)
    expected = x[::-1] // np.arange(1, 65) + np.append(x[60:], [1000] * 60)
    for kernel in (whole_kernel, one_access):
        out = np.zeros_like(x)
        run(kernel[2, 32], device, x, out)
        assert_array_equal(out, expected)
