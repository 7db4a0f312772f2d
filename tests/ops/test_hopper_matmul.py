import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubelet as cb
from cubelet.ops.products.hopper_matmul import Schedule, plan
from cubelet.ops.products.tiling import Epilogue, Problem
from tests.hopper import on_hopper_and_check
from tests.ops.samples import generator


def operand(shape, dtype, is_turned, device):
    """Whole numbers, so that sums are exact, in rows that are padded to 16 bytes."""
    host = generator(shape).integers(-2, 3, shape).astype("f4")
    stored = host.swapaxes(1, 2) if is_turned else host
    padded = np.pad(stored, ((0, 0), (0, 0), (0, -stored.shape[2] % 8)), constant_values=np.nan)
    tensor = cb.asarray(padded.astype(dtype, "C"), device=device)[:, :, : stored.shape[2]]
    return host, tensor.transpose(0, 2, 1) if is_turned else tensor


def leaky(total, bias):
    return max(total + bias, total / 2)


@on_hopper_and_check
@pytest.mark.parametrize(
    ("sizes", "turned", "dtype", "schedule", "is_fused"),
    [
        pytest.param((1, 130, 264, 70), (0, 0), cb.bf16, Schedule(2, 256), False, id="wide"),
        pytest.param((2, 70, 72, 600), (1, 1), cb.f16, Schedule(1, 64, splits=2), True, id="split"),
        pytest.param((2, 40, 200, 33), (1, 0), cb.bf16, Schedule(2, 192), True, id="epilogue"),
        pytest.param((1, 65, 35, 64), (0, 1), cb.f16, None, True, id="odd columns"),
    ],
)
def test_schedules_match_numpy(device, validated, sizes, turned, dtype, schedule, is_fused):
    batch, m, n, k = sizes
    x, a = operand((batch, m, k), dtype, turned[0], device)
    y, b = operand((batch, k, n), dtype, turned[1], device)
    out, bias = cb.empty((batch, m, n), dtype, device), np.arange(n, dtype="f4") % 9 - 4
    epilogue = Epilogue(leaky, ((2,),)) if is_fused else Epilogue()
    run = plan(Problem(a.form, b.form, out.form, epilogue), schedule)
    run(a, b, out, *[cb.asarray(bias, device=device)] * is_fused)
    expected = np.maximum(x @ y + bias, x @ y / 2) if is_fused else x @ y
    assert_array_equal(out.numpy(), expected.astype(dtype))


@on_hopper_and_check
def test_the_cubes_of_a_cluster_share_an_operand(device):
    """`check` has no clusters, so there it is the plain kernel on a smaller problem."""
    cluster = min(2, device.limits.max_cluster_dim)
    m, n, k = (2100, 4200, 700) if cluster > 1 else (8, 8, 8)
    (x, a), (y, b) = (operand(shape, cb.f16, 0, device) for shape in ((1, m, k), (1, k, n)))
    out = cb.empty((1, m, n), cb.f32, device)
    plan(Problem(a.form, b.form, out.form, Epilogue()), Schedule(2, 64 * cluster**2, cluster))(
        a, b, out
    )
    assert_array_equal(out.numpy(), x @ y)
