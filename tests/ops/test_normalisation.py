import numpy as np
import pytest

import cubelet as cb
from cubelet import ops
from tests.ops.samples import assert_close, generator, strided, values


def softmax(x, axis=-1):
    with np.errstate(invalid="ignore"):
        powers = np.exp(x.astype(float) - x.astype(float).max(axis, keepdims=True))
        return powers / powers.sum(axis, keepdims=True)


def layer_norm(x, eps=1e-5):
    x = x.astype(float)
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps)


def rms_norm(x):
    x = x.astype(float)
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


@pytest.mark.parametrize(
    ("shape", "axis", "dtype"),
    [((7, 3, 5), 1, cb.f32), ((3, 1031), -1, cb.f16), ((1,), 0, cb.f64), ((20, 13), 0, cb.i16)],
)
def test_softmax_of_any_view(device, shape, axis, dtype):
    host, x = strided(generator(device.name, shape), shape, dtype, device)
    assert_close(ops.softmax(x, axis), softmax(host, axis))


@pytest.mark.parametrize("length", [520, 140_000])
def test_softmax_with_masks_and_extremes(device, length):
    length = min(length, 33_000) if device.name == "check" else length
    host = values(generator(), (4, length), cb.f32)
    host[0, :-3], host[1], host[2, 7] = -np.inf, host[1] + 1e4, np.nan
    host[3] = -np.inf
    result = ops.softmax(cb.asarray(host, device=device)).numpy()
    np.testing.assert_allclose(result, softmax(host), 2e-5)


@pytest.mark.parametrize(
    ("shape", "dtype"), [((5, 776), cb.bf16), ((2, 3, 11), cb.f32), ((2, 33_001), cb.f32)]
)
def test_norms(device, shape, dtype):
    random = generator(shape)
    host, weight, bias = (values(random, each, dtype) for each in (shape, shape[-1], shape[-1]))
    x, w, b = (cb.asarray(each, device=device) for each in (host, weight, bias))
    assert_close(ops.layer_norm(x, w, b), layer_norm(host) * weight + bias)
    assert_close(ops.rms_norm(x, w), rms_norm(host) * weight)


@pytest.mark.parametrize("shape", [(3, 50), (1, 140_000)])
def test_optional_parameters_and_a_far_mean(shape):
    x = values(generator(), shape, cb.f32)
    np.testing.assert_allclose(
        ops.layer_norm(x, None, x[0], 0.5), layer_norm(x, 0.5) + x[0], 0, 1e-5
    )
    np.testing.assert_allclose(ops.rms_norm(x), rms_norm(x), 1e-5)
    np.testing.assert_allclose(ops.layer_norm(x + 1000), layer_norm(x + 1000), atol=2e-3)


def test_empty_inputs_and_bad_arguments():
    x = np.ones((2, 3), np.float32)
    assert ops.softmax(x[:, :0]).shape == (2, 0)
    with pytest.raises(ValueError, match="must have shape"):
        ops.layer_norm(x, x)
    with pytest.raises(TypeError, match="must be an array"):
        ops.rms_norm(x, 2.0)
    with pytest.raises(np.exceptions.AxisError):
        ops.softmax(x, 2)
