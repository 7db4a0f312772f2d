import math
import operator
import os

import numpy as np
import pytest

import cubelet as cb
from cubelet import ops
from tests.ops.samples import assert_close, generator, strided, values

NAMES = ["sum", "prod", "mean", "var", "min", "max", "argmin", "argmax", "any", "all"]
DTYPES = [cb.f32, cb.f32, cb.bf16, cb.f16, cb.f64, cb.i32, cb.u8, cb.i16, cb.i64, cb.u32, cb.bool]
LENGTHS = [1, 2, 3, 7, 8, 16, 33, 64, 100, 257, 1024, 4099, 40_000]
CASES = int(os.environ.get("CUBELET_OPS_CASES", 10))


def random_shape(random, most):
    while True:
        shape = tuple(random.choice(LENGTHS, random.integers(1, 5)).tolist())
        if math.prod(shape) <= most:
            return shape


def expected_of(name, x, **options):
    """NumPy's answer in f64, and its type."""
    function = getattr(np, name)
    is_float = x.dtype.kind in "fV"
    exact = function(x.astype(float) if is_float else x, **options)
    return exact, x.dtype if is_float and exact.dtype == float else exact.dtype


@pytest.mark.parametrize("case", range(CASES))
def test_agrees_with_numpy(device, case):
    random, name = generator(device.name, case), NAMES[case % len(NAMES)]
    shape = random_shape(random, 5000 if device.name == "check" else 200_000)
    dtype = DTYPES[random.integers(len(DTYPES))]
    if name == "prod" and dtype.is_float and math.prod(shape) > 30:
        dtype = cb.i32
    host, x = strided(random, shape, dtype, device)
    axes = random.permutation(len(shape))[: random.integers(len(shape) + 1)].tolist()
    choices = [None, int(random.integers(-len(shape), len(shape))), tuple(axes)]
    axis = choices[random.integers(2 if name.startswith("arg") else 3)]
    options = {"axis": axis, "keepdims": bool(random.integers(2))}
    expected, result_type = expected_of(name, host, **options)
    result = getattr(ops, name)(x, **options)
    assert result.dtype.dtype == result_type
    if name == "sum" and dtype.is_float:  # The error grows with the terms, not with their sum.
        scale = math.sqrt(host.size / np.size(expected))
        result, expected = result.numpy().astype(float) / scale, expected / scale
        np.testing.assert_allclose(result, expected, atol=0.03 if dtype.bits == 16 else 1e-5)
    else:
        assert_close(result, expected)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((40_003,), 0), ((3, 8), 1), ((2050, 12), 0), ((5, 2, 1100), 1), ((9, 5, 20), (0, 2))],
)
def test_aligned_rows_and_columns_in_several_stages(device, shape, axis):
    host = values(generator(shape), shape, cb.i32)
    x = cb.asarray(host, device=device)
    assert_close(ops.sum(x, axis, cb.i32), host.sum(axis))
    if isinstance(axis, int) and host.size > 20_000:  # These values tie often.
        assert_close(ops.argmin(x, axis), host.argmin(axis))


def test_nan_and_infinity(device):
    host = values(generator(), (6, 300), cb.f32)
    host[0, [70, 200]], host[1], host[2, [9, 290]], host[3] = np.nan, -np.inf, np.inf, 0.0
    host[3, 0], host[4, -1], host[4, 0] = -0.0, np.nan, np.inf
    x = cb.asarray(host, device=device)
    for name in ("max", "argmax", "argmin", "all"):
        assert_close(getattr(ops, name)(x, 1), getattr(np, name)(host, 1))


def test_no_elements_and_no_axes(device):
    empty = cb.zeros((3, 0, 2), device=device)
    assert ops.sum(empty, 1).tolist() == [[0, 0]] * 3
    assert ops.prod(empty).item() == 1
    assert ops.max(empty, (0, 1), initial=-4).tolist() == [-4, -4]
    assert ops.max(empty, 0).shape == (0, 2)
    assert math.isnan(ops.mean(empty).item())
    assert ops.argmax(cb.full((), 3.0, device=device)).item() == 0
    for function in (ops.min, ops.argmax, lambda x: ops.reduce(max, x)):
        with pytest.raises(ValueError, match="no elements"):
            function(empty)


def test_a_custom_function_meets_only_real_elements(device):
    def divisor(a, b):
        while True:
            a, b = b, a % b  # A padding zero would fault.
            if b == 0:
                return a

    host = generator().integers(1, 50, (5, 37), np.int32) * np.int32([[1], [6], [7], [10], [12]])
    x = cb.asarray(host, device=device)
    assert_close(ops.reduce(divisor, x, 1), np.gcd.reduce(host, 1))
    assert_close(ops.reduce(lambda a, b: a + b, x, 0, initial=0.5), host.sum(0) + 0.5)


@pytest.mark.parametrize("device", ["cpu", "vulkan"], indirect=True)
def test_huge_float_sums_are_accurate_and_repeat(device):
    host = generator().random(1 << 23, np.float32) + 1000
    x = cb.asarray(host, device=device)
    total = ops.sum(x).item()
    assert total == pytest.approx(host.sum(dtype=float), rel=3e-7)
    assert all(ops.sum(x).item() == total for _ in range(3))
    assert ops.var(x, ddof=1).item() == pytest.approx(host.var(dtype=float), rel=1e-4)
    assert ops.mean(cb.full(100_000, 1, cb.f16, device)).item() == 1


@pytest.mark.parametrize("length", [2**31 - 1, 2**31 + 5])
def test_lengths_at_the_end_of_32_bits(length):
    assert ops.sum(np.broadcast_to(np.uint32(1), (length,)), dtype=np.uint32) == length


def test_numpy_arrays_out_and_bad_arguments():
    x = values(generator(), (4, 6), cb.f32)
    assert type(ops.sum(x)) is np.float32
    out = np.zeros(12)
    assert ops.sum(x, 0, out=out[::2]).base is out
    np.testing.assert_allclose(out[::2], x.sum(0), 1e-5)
    expected = x.max(1)
    np.testing.assert_array_equal(ops.max(x, 1, out=x[0, :4]), expected)
    np.testing.assert_allclose(ops.var(np.broadcast_to(x, (9, 4, 6)), (0, 2)), x.var(1), 1e-5)
    with pytest.raises(np.exceptions.AxisError):
        ops.sum(x, 2)
    with pytest.raises(ValueError, match="repeated"):
        ops.sum(x, (0, -2))
    with pytest.raises(TypeError):
        ops.sum(x, 0.0)
    with pytest.raises(OverflowError):
        ops.max(np.zeros(3, np.uint8), initial=300)


@pytest.mark.parametrize(("cube", "units", "stride"), [(96, None, 1), (128, 4, 2), (256, 2, 64)])
def test_cube_reduce_in_a_loop(device, cube, units, stride):
    @cb.kernel
    def totals(x, out):
        for row in range(len(x)):
            value = x[row, cb.UNIT_POS]
            pair = ops.cube_reduce(
                lambda a, b: (min(a[0], b[0]), a[1] + b[1]), (value, 1), units, stride
            )
            out[row, cb.UNIT_POS] = pair[0] * pair[1] + ops.cube_reduce(operator.add, value)

    host = values(generator(), (3, cube), cb.i32)
    out = cb.empty_like(host, device=device)
    totals[1, cube](cb.asarray(host, device=device), out)
    teams = host.reshape(3, -1, units or cube, stride)
    least = np.broadcast_to(teams.min(2, keepdims=True), teams.shape).reshape(3, cube)
    assert_close(out, least * (units or cube) + host.sum(1, keepdims=True))
