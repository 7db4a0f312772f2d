import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import cubelet as cb
from cubelet import ops
from cubelet.ops.products import matmul_lanes
from cubelet.ops.products.matmul_staged import Fragments, Scalars, plan_with
from cubelet.ops.products.tiling import Epilogue, Problem, Tiling
from tests.ops.fast_devices import not_on_software_drivers, on_fast_devices
from tests.ops.samples import generator, strided, values


def pair(shapes, dtype, device, turned=(False, False)):
    """Two operands in float64, and the same on the device."""
    random = generator(shapes, dtype.name)
    hosts = [
        values(random, s[::-1] if t else s, dtype) for s, t in zip(shapes, turned, strict=True)
    ]
    both = [x.astype(float) for x in hosts] + [cb.asarray(x, device=device) for x in hosts]
    return [x.T if t else x for x, t in zip(both, turned * 2, strict=True)]


def assert_product(result, expected, dtype):
    """Narrow floats are rounded once, so they are within half a step of the truth."""
    assert result.shape == expected.shape
    assert result.dtype is (dtype if dtype.is_float else cb.i32)
    step = {cb.bf16: 2**-8, cb.f16: 2**-11}.get(dtype, 0)
    noise = {cb.f64: 1e-13}.get(dtype, 5e-6 * dtype.is_float) * np.abs(expected).max(initial=0)
    assert_allclose(result.numpy().astype(float), expected, step, noise)


def assert_matches_numpy(device, m, n, k, dtype, turned=(False, False)):
    x, y, a, b = pair([(m, k), (k, n)], dtype, device, turned)
    assert_product(a @ b, x @ y, dtype)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param((36, 20, 44, cb.f32, (True, True)), id="tiles"),
        pytest.param((1, 152, 300, cb.f16), id="row"),
        pytest.param((5, 70, 3, cb.i8, (True, False)), id="short sums"),
    ],
)
def test_products_match_numpy(device, case):
    assert_matches_numpy(device, *case)


@not_on_software_drivers
@pytest.mark.parametrize(
    ("dtype", "sides", "turned"),
    [
        pytest.param(cb.f32, (35, 19, 37), (False, False), id="odd tiles"),
        pytest.param(cb.f32, (20, 12, 530), (False, False), id="split tiles"),
        pytest.param(cb.i8, (16, 48, 80), (False, False), id="i8"),
        pytest.param(cb.bf16, (2, 21, 200), (False, True), id="dots"),
        pytest.param(cb.f32, (50, 3, 70), (False, False), id="columns"),
        pytest.param(cb.f64, (1, 1, 3001), (False, False), id="inner"),
    ],
)
def test_more_products_match_numpy(device, dtype, sides, turned):
    assert_matches_numpy(device, *sides, dtype, turned)


def fragments(places, is_filled):
    shape, plane_dim = (
        cb.MatrixShape(16, 8, 16, cb.f16, cb.f32),
        cb.device("check").limits.plane_dim,
    )
    multiplier = Fragments(Tiling(64, 32, 16), 32, 16, shape, plane_dim, places)
    return lambda problem: plan_with(problem, multiplier, is_filled)


@pytest.mark.parametrize(
    "plan",
    [
        fragments(places=1, is_filled=False),
        fragments(places=1, is_filled=True),
        fragments(places=2, is_filled=True),
        lambda problem: plan_with(problem, Scalars(Tiling(32, 64, 8), 8, 8), True),
        matmul_lanes.plan,
    ],
    ids=["one place", "one place, filled", "two places", "scalars", "lanes"],
)
def test_the_kernels_of_other_devices_have_no_races(plan, monkeypatch):
    monkeypatch.setattr(matmul_lanes, "_MOST_ROWS", 12)  # To fit this device's shared memory.
    monkeypatch.setattr(matmul_lanes, "_MOST_COLUMNS", 16)
    sides = (13, 9, 270) if plan is matmul_lanes.plan else (70, 20, 50)
    x, y, a, b = pair([sides[::2], sides[:0:-1]], cb.f16, "check")
    out = cb.empty(sides[:2], cb.f16, "check")
    plan(Problem(a.form, b.form, out.form, Epilogue()))(a, b, out)
    assert_product(out, x @ y, cb.f16)


@pytest.mark.parametrize(
    ("dtype", "turned"),
    [
        (cb.f32, (False, False)),
        (cb.f32, (True, True)),
        (cb.f16, (False, False)),
        (cb.f16, (True, True)),
        (cb.bf16, (False, True)),
        (cb.i8, (True, False)),
    ],
)
@on_fast_devices
def test_large_products_match_numpy(device, dtype, turned):
    shapes = [(1040, 1552, 544), (1031, 777, 515), (16, 1024, 4096), (128, 128, 8192)]
    for m, n, k in [(1050, 271, 300)] if device.is_host else [*shapes, (2048, 2304, 80)]:
        assert_matches_numpy(device, m, n, k, dtype, turned)


@pytest.mark.parametrize(
    "shapes",
    [
        [(3,), (3,)],
        [(2, 4, 3), (3,)],
        [(3,), (2, 3, 5)],
        [(2, 1, 4, 3), (5, 3, 2)],
        [(4, 1, 3), (4, 3, 6)],
        [(2, 3, 1, 3), (3, 9)],
        [(2, 0), (0, 3)],
        [(0, 2, 3), (3, 4)],
    ],
    ids=str,
)
def test_vectors_and_batches_broadcast_as_in_numpy(device, shapes):
    x, y, a, b = pair(shapes, cb.f32, device)
    assert_product(a @ b, x @ y, cb.f32)


def test_a_batch_of_tiles_has_an_epilogue_with_broadcast_operands(device):
    x, y, a, b = pair([(2, 1, 18, 40), (3, 40, 16)], cb.f16, device)
    bias, scale, on_bias, on_scale = pair([(16,), (3, 18, 1)], cb.f32, device)
    result = ops.matmul(
        a, b, epilogue=lambda t, u, v, w: max(t * v + u, w), operands=(on_bias, on_scale, -1.5)
    )
    assert_product(result, np.maximum(x @ y * scale + bias, -1.5), cb.f16)


def test_a_split_sum_meets_its_epilogue_once_and_repeats_exactly(device):
    x, y, a, b = pair([(3, 3000), (3000,)], cb.f32, device)
    bias = np.arange(3, dtype=np.float32)
    options = {"epilogue": lambda t, u: abs(t) + u, "operands": [cb.asarray(bias, device=device)]}
    first, second = (ops.matmul(a, b, **options) for _ in range(2))
    assert_product(first, abs(x @ y) + bias, cb.f32)
    assert_array_equal(first.numpy(), second.numpy())


@on_fast_devices
def test_what_lies_beside_a_view_stays_out_of_the_sums(device):
    x, y, *_ = pair([(20, 44), (44, 12)], cb.f32, device)
    a, b = (
        cb.asarray(np.pad(z, 4, constant_values=np.nan), cb.f32, device)[4:-4, 4:-4] for z in (x, y)
    )
    assert_product(a @ b, x @ y, cb.f32)


@pytest.mark.parametrize("device", ["cpu", "check"], indirect=True)
@pytest.mark.parametrize("seed", range(4))
def test_any_strides_work(device, seed):
    random = generator(seed)
    m, n, k = random.choice([1, 2, 7, 33, 50], 3).tolist()
    batches = [(), (2,), (3, 1), (1, 2)]
    (x, a), (y, b) = (
        strided(random, (*batches[random.integers(4)], *sides), cb.f32, device)
        for sides in ((m, k), (k, n))
    )
    assert_product(a @ b, x.astype(float) @ y, cb.f32)


@pytest.mark.parametrize("dtype", [cb.f32, cb.f16, cb.bf16])
@on_fast_devices
def test_errors_are_within_twice_torchs(device, dtype):
    x, y, a, b = pair([(200, 1024), (1024, 256)], dtype, device)
    where = "cpu" if device.is_host else "cuda"
    ta, tb = (torch.tensor(z).to(where, getattr(torch, dtype.dtype.name)) for z in (x, y))
    ours, theirs = (a @ b).numpy().astype(float), (ta @ tb).double().cpu().numpy()
    assert np.linalg.norm(ours - x @ y) <= 2 * np.linalg.norm(theirs - x @ y)


@on_fast_devices
def test_tf32_keeps_its_bits_and_its_infinities(device):
    x, y, a, b = pair([(50, 70), (70, 33)], cb.f32, device, (True, False))
    a[0, 0], x[0, 0], b[0, 0], y[0, 0] = np.inf, np.inf, 2.0, 2.0
    assert_allclose(ops.matmul(a, b, tf32=True).numpy(), x @ y, atol=2e-3)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("f2", "f4", "f4"),
        ("i1", "f2", "f2"),
        ("u1", "i1", "i4"),
        ("i8", "i4", "i8"),
        ("?", "?", "?"),
    ],
)
def test_types_are_promoted(left, right, result):
    x, y = (generator(t).integers(0, 100, (12, 12)).astype(t) for t in (left, right))
    product = ops.matmul(x[:, :5], y[:5].T.copy().T)
    assert product.dtype == result
    assert_array_equal(product, (x[:, :5].astype(int) @ y[:5].astype(int)).astype(result))


def test_the_type_of_the_result_follows_out_dtype_and_the_epilogue():
    x, y = (values(generator(i), (4, 4), cb.f16) for i in range(2))
    exact, out = x.astype(float) @ y, np.empty((4, 4), np.float32)
    assert ops.matmul(x, y, out) is out
    assert_allclose(out, exact, atol=1e-6)
    assert_array_equal(ops.matmul(x, y, dtype=cb.f32), out)
    assert_array_equal(ops.matmul(x, y, epilogue=lambda t: t > 0), exact > 0, strict=True)
    q = np.full((2, 3), 100, np.int8)
    scaled = ops.matmul(q, q.T, epilogue=lambda t, s: t * s, operands=[0.5])
    assert_array_equal(scaled, np.full((2, 2), 15_000, np.float32), strict=True)


def test_out_may_be_an_input_or_strided():
    x = values(generator(), (40, 40), cb.f32)
    square, wide = x.astype(float) @ x, np.zeros((40, 80), np.float32)
    ops.matmul(x, x, out=wide[:, ::2])
    ops.matmul(x, x, out=x)
    assert_allclose(x, square, atol=1e-4)
    assert_array_equal(wide, np.stack([x, 0 * x], -1).reshape(40, 80))


def test_torch_tensors_give_a_torch_tensor():
    a, b = torch.arange(6.0).reshape(2, 3), torch.arange(3.0)
    assert torch.equal(ops.matmul(a, b), a @ b)


def test_an_epilogue_is_never_stale():
    ones, factor = np.ones((2, 2), np.float32), [1]

    def scaled(total):
        return total * factor[0]

    for factor[0] in (2, 3):
        assert ops.matmul(ones, ones, epilogue=scaled)[0, 0] == 2 * factor[0]


def test_bad_arguments_are_refused():
    x = np.ones((2, 3), np.float32)
    with pytest.raises(ValueError, match="3 columns and 2 rows"):
        ops.matmul(x, x)
    with pytest.raises(ValueError, match="at least one axis"):
        ops.matmul(x, np.ones(()))
    with pytest.raises(ValueError, match="broadcast"):
        ops.matmul(np.ones((2, 2, 3)), np.ones((4, 3, 2)))
    with pytest.raises(TypeError, match="two arrays"):
        ops.matmul(x, 2.0)
    with pytest.raises(TypeError, match="none was given"):
        ops.matmul(x, x.T, operands=[1.0])
    with pytest.raises(ValueError, match=r"shape \(3, 2, 2\) does not broadcast"):
        ops.matmul(x, x.T, epilogue=max, operands=[np.ones((3, 2, 2), np.float32)])
    with pytest.raises(TypeError, match="one value"):
        ops.matmul(x, x.T, epilogue=lambda t: (t, t))
