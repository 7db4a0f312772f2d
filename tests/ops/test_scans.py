import dataclasses
import operator
from unittest import mock

import numpy as np
import pytest

import cubelet as cb
from cubelet import ops
from cubelet.ops.cube_scans import Team
from cubelet.ops.scanning import look_back, posts, streaming
from tests.ops.fast_devices import on_fast_devices
from tests.ops.samples import generator, strided, values


def as_f64(x):
    return np.asarray(x, np.float64)


@cb.kernel
def recurrences(a, b, inclusive, exclusive, totals):
    i = cb.UNIT_POS
    for row in range(len(a)):
        compose = lambda f, g: (f[0] * g[0], f[1] * g[0] + g[1])  # noqa: E731
        scanned = ops.cube_scan(compose, (a[row, i], b[row, i]), (1, 5))
        inclusive[row, i], exclusive[row, i], totals[row, i] = [pair[1] for pair in scanned]


@pytest.mark.parametrize("units", [1, 352])
def test_cube_scan_keeps_the_order_of_tuples(device, units):
    a, b = generator(units).integers(1, 1 << 31, (2, 2, units), np.uint32) | 1
    states = np.full((2, units + 1), 5, np.uint32)
    for i in range(units):
        states[:, i + 1] = states[:, i] * a[:, i] + b[:, i]
    outputs = [cb.empty(a.shape, cb.u32, device) for _ in range(3)]
    recurrences[1, units](cb.asarray(a, device=device), cb.asarray(b, device=device), *outputs)
    expected = states[:, 1:], states[:, :-1], np.broadcast_to(states[:, -1:], a.shape)
    np.testing.assert_array_equal([x.numpy() for x in outputs], expected)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [
        ((7, 3, 5), None, cb.bool),
        ((3, 2, 211), -1, cb.i8),
        ((2, 37, 3), 1, cb.bf16),
        ((1031, 33), 0, cb.u16),
        ((), None, cb.f64),
        ((4, 0, 3), 1, cb.f32),
    ],
)
def test_cumsum_agrees_with_numpy(device, shape, axis, dtype):
    host, x = strided(generator(shape), shape, dtype, device)
    result = ops.cumsum(x, axis)
    if dtype.is_float:
        assert result.dtype is dtype
        np.testing.assert_allclose(as_f64(result), as_f64(host).cumsum(axis), 2**-8, 1e-5)
    else:
        np.testing.assert_array_equal(result.numpy(), host.cumsum(axis), strict=True)


def test_long_float_sums_are_accurate_and_repeat(device):
    host = generator().random(40_001, np.float32)
    x = cb.asarray(host, device=device)
    first = ops.cumsum(x).numpy()
    np.testing.assert_allclose(first, as_f64(host).cumsum(), 2e-6)
    np.testing.assert_array_equal(ops.cumsum(x).numpy(), first)


@cb.func
def last_set(earlier, later):
    return later if later != 0 else earlier


def test_scan_keeps_the_order_of_its_operands(device):
    random = generator()
    host = values(random, (2100, 9), cb.i16) * (random.random((2100, 9)) < 0.004)
    sources = np.maximum.accumulate((host != 0) * np.arange(len(host))[:, None])
    result = ops.scan(last_set, cb.asarray(host, device=device))
    np.testing.assert_array_equal(result.numpy(), np.take_along_axis(host, sources, 0), strict=True)


@cb.kernel
def chained(board, x, out, depth: cb.Comptime[int]):
    tile = posts.share_ticket(posts.draw_ticket(board), cb.CUBE_COUNT - 1)
    place = (0, tile, cb.CUBE_COUNT)
    prefix = look_back.look_back(operator.add, x[tile], board, place, Team(4), depth)
    if cb.UNIT_POS == 0:
        out[tile] = prefix.value if prefix.exists else 0


def test_a_deep_look_back_finds_every_earlier_tile():
    host = generator().integers(1 << 50, size=70)
    board = cb.zeros(look_back.board_length(1, 70, Team(4), cb.i64), cb.u64, "check")
    out = cb.empty(70, cb.i64, "check")
    chained[70, 4](board, cb.asarray(host, device="check"), out, look_back.depth_of(70, Team(4)))
    np.testing.assert_array_equal(out.numpy(), host.cumsum() - host)


@cb.kernel
def streamed(board, x, out):
    def read(tile):
        return x[tile], x[tile]

    def write(tile, before, held):
        if cb.UNIT_POS == 0:
            out[tile] = last_set(before.value, held)

    streaming.stream(last_set, board, len(x), read, write, (x.dtype(0), x.dtype(0)))


@pytest.mark.parametrize("posted", [1, 16, 53])
def test_a_cube_that_starts_late_catches_up(posted):
    device, random = cb.device("check", plane_dim=4), generator(posted)
    host = random.integers(1, 1 << 31, 70, np.uint32) * (np.arange(70) % 23 == 0)
    board = np.zeros(streaming.board_length(70, cb.u32), np.uint64)
    board[:posted], board[-1] = host[:posted] | np.uint64(1 << 32), posted
    out = cb.zeros(70, cb.u32, device)
    streamed[3, 8](cb.asarray(board, device=device), cb.asarray(host, device=device), out)
    np.testing.assert_array_equal(out.numpy()[posted:], host[np.arange(posted, 70) // 23 * 23])


@on_fast_devices
@pytest.mark.parametrize("shape", [(9_000_011,), (5, 1_000_003), (300, 50_021)])
def test_lines_that_many_cubes_share(device, shape):
    host = generator(shape).random(shape, np.float32)
    x = cb.asarray(host, device=device)
    first = ops.cumsum(x, -1).numpy()
    np.testing.assert_allclose(first, as_f64(host).cumsum(-1), 1e-5)
    np.testing.assert_array_equal(ops.cumsum(x, -1).numpy(), first)
    np.testing.assert_array_equal(ops.cumsum(x > 0.5, -1).numpy(), (host > 0.5).cumsum(-1))
    np.testing.assert_array_equal(ops.filter(lambda v: v > 0.3, x).numpy(), host[host > 0.3])
    np.testing.assert_array_equal([i.numpy() for i in ops.nonzero(x > 0.9)], np.nonzero(host > 0.9))


def test_no_race_where_cubes_may_not_wait():
    device = cb.device("check", plane_dim=16)
    limits = dataclasses.replace(device.limits, forward_progress=False)
    host = values(generator(), 41_011, cb.i32)
    with mock.patch.object(device, "target", dataclasses.replace(device.target, limits=limits)):
        x = cb.asarray(host, device=device)
        np.testing.assert_array_equal(ops.cumsum(x, dtype=cb.i32).numpy(), host.cumsum())
        np.testing.assert_array_equal(ops.filter(lambda v: v > 9, x).numpy(), host[host > 9])


def test_a_broadcast_array_is_scanned():
    x = np.broadcast_to(np.float32([1, 2, 3]), (50, 3))
    np.testing.assert_array_equal(ops.cumsum(x, 0), x.cumsum(0))
    np.testing.assert_array_equal(ops.cumsum(x), x.cumsum())


def test_numpy_conventions():
    x = values(generator(), (5, 6), cb.f32)
    x[2, 3] = np.nan
    np.testing.assert_array_equal(ops.scan(np.maximum, x, 1), np.maximum.accumulate(x, 1))
    expected = x.cumsum(1)
    assert ops.cumsum(x, 1, out=x) is x
    np.testing.assert_allclose(x, expected, 1e-5, 1e-6)
    with pytest.raises(np.exceptions.AxisError):
        ops.cumsum(x, 2)
    with pytest.raises(TypeError):
        ops.cumsum(x, 1.0)
