import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import cubelet as cb
from cubelet import ops
from tests.ops.fast_devices import not_on_software_drivers, on_fast_devices
from tests.ops.samples import assert_close, generator, strided, values


def with_torch(*arrays, **options):
    tensors = (torch.tensor(x.astype(float)) for x in arrays)
    return torch.nn.functional.conv2d(*tensors, **options).numpy()


def assert_matches_torch(device, images, weights, dtype, **options):
    arrays = [values(generator(shape), shape, dtype) for shape in (images, weights, weights[:1])]
    result = ops.conv2d(*(cb.asarray(x, device=device) for x in arrays), **options)
    assert result.dtype is dtype
    assert_close(result, with_torch(*arrays, **options))


def test_runs_of_channels_match_torch(device):
    assert_matches_torch(device, (1, 8, 8, 7), (16, 8, 3, 3), cb.f32, padding=2, dilation=2)


def test_a_depthwise_convolution_matches_torch(device):
    assert_matches_torch(device, (2, 5, 7, 9), (5, 1, 3, 3), cb.f32, padding=1, groups=5)


@not_on_software_drivers
def test_groups_of_odd_channels_match_torch(device):
    options = {"stride": (2, 1), "padding": (1, 2), "groups": 2}
    assert_matches_torch(device, (2, 6, 9, 11), (24, 3, 3, 2), cb.f16, **options)


@not_on_software_drivers
def test_one_output_matches_torch(device):
    assert_matches_torch(device, (1, 6, 9, 8), (1, 6, 3, 3), cb.f32, stride=3, dilation=(1, 2))


@pytest.mark.parametrize("dtype", [cb.f32, cb.bf16])
@on_fast_devices
def test_a_layer_of_a_real_network_matches_torch(device, dtype):
    images = 1 if device.is_host else 32
    x, w = (values(generator(), s, dtype) for s in ((images, 64, 28, 28), (128, 64, 3, 3)))
    on_device = (cb.asarray(z, device=device) for z in (x, w))
    result = ops.conv2d(*on_device, padding=1, dtype=cb.f32)
    assert_allclose(result.numpy(), with_torch(x, w, padding=1), atol=1e-3)


def test_any_strides_mixed_types_and_an_epilogue_work():
    shapes = {(2, 4, 6, 7): cb.i8, (6, 2, 2, 3): cb.f32, (6,): cb.f16}
    hosts, tensors = zip(
        *(strided(generator(s), s, t, "cpu") for s, t in shapes.items()), strict=True
    )
    result = ops.conv2d(*tensors, groups=2, epilogue=lambda t: max(t, 0))
    assert_allclose(result.numpy(), with_torch(*hosts, groups=2).clip(0), atol=1e-3)


def test_empty_arrays_work():
    x, w, bias = np.ones((1, 2, 3, 3)), np.ones((4, 2, 2, 2)), np.arange(4.0)
    assert ops.conv2d(x[:0], w).shape == (0, 4, 2, 2)
    assert (ops.conv2d(x[:, :0], w[:, :0], bias) == bias[:, None, None]).all()


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        ((4, 3, 3, 3), {}, "do not fit 4 channels"),
        ((3, 2, 3, 3), {"groups": 2}, "in 2 groups"),
        ((4, 4, 3, 3), {"dilation": 3}, "window of"),
        ((4, 4, 3), {}, "four axes"),
        ((4, 4, 3, 3), {"stride": 0}, "stride is"),
        ((4, 4, 3, 3), {"padding": (1, 1, 1)}, "padding is"),
        ((4, 4, 3, 3), {"bias": np.ones(3)}, "bias of shape"),
    ],
)
def test_bad_arguments_are_refused(weights, options, message):
    with pytest.raises(ValueError, match=message):
        ops.conv2d(np.ones((1, 4, 5, 5)), np.ones(weights), **options)
