import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import cubelet as cb
from cubelet import ops
from cubelet.ops.products import attention_fragments, hopper_attention
from tests.hopper import on_hopper_and_check
from tests.ops.fast_devices import on_fast_devices
from tests.ops.samples import generator, strided, values


def exact(q, k, v, causal):
    group = q.shape[1] // k.shape[1]
    q, k, v = q.astype(float), k.astype(float).repeat(group, 1), v.astype(float).repeat(group, 1)
    scores = q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    if causal:
        scores[..., ~np.tri(*scores.shape[2:], k.shape[2] - q.shape[2], bool)] = -np.inf
    weights = np.exp(scores - scores.max(3, keepdims=True, initial=-1e300))
    return weights @ v / np.maximum(weights.sum(3, keepdims=True), 1e-300)


def sample(batch, heads, shared_heads, queries, keys, width, dtype):
    random = generator(batch, heads, queries, keys, width)
    sides = [(heads, queries), (shared_heads, keys), (shared_heads, keys)]
    return [values(random, (batch, *side, width), dtype) for side in sides]


def assert_close(result, expected):
    """For each row, so that no single wrong one hides among the rest."""
    step = {cb.bf16: 2**-8, cb.f16: 2**-11, cb.f32: 2**-18}[result.dtype]
    errors = np.linalg.norm(result.numpy().astype(float) - expected, axis=3)
    assert (errors <= 1.5 * step * np.linalg.norm(expected, axis=3)).all()


def check_attention(device, sizes, dtype, causal):
    arrays = sample(*sizes, dtype)
    result = ops.attention(*(cb.asarray(x, device=device) for x in arrays), causal)
    assert result.dtype is dtype
    assert_close(result, exact(*arrays, causal))


@pytest.mark.parametrize(
    ("sizes", "dtype", "causal"),
    [
        pytest.param((2, 4, 2, 19, 14, 16), cb.f32, True, id="grouped, and more queries than keys"),
        pytest.param((1, 2, 1, 1, 1100, 64), cb.bf16, False, id="decoding"),
    ],
)
def test_attention_matches_float64(device, sizes, dtype, causal):
    check_attention(device, sizes, dtype, causal)


@on_fast_devices
@pytest.mark.parametrize(
    ("sizes", "dtype", "causal"),
    [
        pytest.param((2, 36, 2, 190, 517, 64), cb.bf16, True, id="64 wide"),
        pytest.param((3, 12, 12, 400, 140, 128), cb.f16, True, id="queries that see no key"),
        pytest.param((9, 16, 4, 1, 700, 128), cb.f16, True, id="grouped decoding"),
    ],
)
def test_larger_problems(device, sizes, dtype, causal):
    check_attention(device, sizes, dtype, causal)


@on_hopper_and_check
@pytest.mark.parametrize(
    ("sizes", "dtype", "causal"),
    [
        pytest.param((1, 2, 1, 70, 150, 64), cb.bf16, True, id="causal"),
        pytest.param((1, 1, 1, 20, 140, 128), cb.f16, False, id="full"),
    ],
)
def test_the_kernel_for_hopper(device, validated, sizes, dtype, causal):
    arrays = sample(*sizes, dtype)
    q, k, v = (cb.asarray(x, device=device) for x in arrays)
    out = cb.empty(q.shape, dtype, device)
    hopper_attention.plan(q.form, k.form, v.form, causal)(q, k, v, out)
    assert_close(out, exact(*arrays, causal))


@pytest.mark.parametrize("device", ["check"], indirect=True)
def test_the_kernel_of_fragments_where_there_are_no_tensor_cores(device):
    q, k, v = sample(1, 2, 1, 20, 50, 32, cb.f16)
    k[:, :, 40:] = v[:, :, 40:] = np.nan
    out, shape = cb.empty(q.shape, cb.f16, device), cb.MatrixShape(8, 8, 8, cb.f16, cb.f32)
    launch = attention_fragments.plan(out.form, True, shape)
    launch(*(cb.asarray(x, device=device) for x in (q, k, v, np.array([40], "i4"))), out)
    assert_close(out, exact(q, k[:, :, :40], v[:, :, :40], True))


@on_fast_devices
def test_any_strides_and_addresses(device):
    random = generator("strides")
    hosts, tensors = zip(
        *(strided(random, (2, 2, 12, 8), cb.f32, device) for _ in "qkv"), strict=True
    )
    assert_close(ops.attention(*tensors), exact(*hosts, False))
    packed = values(random, (1, 40, 3, 2, 72), cb.bf16)
    for first in (0, 1):
        hosts, tensors = (
            [x[:, :, part, :, first : first + 64].transpose(0, 2, 1, 3) for part in range(3)]
            for x in (packed, cb.asarray(packed, device=device))
        )
        assert_close(ops.attention(*tensors, causal=True), exact(*hosts, True))


@on_fast_devices
def test_lengths_hide_the_rest_of_a_cache(device):
    q, k, v = sample(3, 1, 1, 2, 40, 8, cb.f32)
    lengths = np.array([40, 7, 0], np.int32)
    parts = [exact(q[[b]], k[[b], :, :n], v[[b], :, :n], True) for b, n in enumerate(lengths)]
    k[1, :, 7:] = v[1, :, 7:] = k[2] = v[2] = np.nan
    q, k, v, fitting, long = (cb.asarray(x, device=device) for x in (q, k, v, lengths, lengths + 1))
    assert_close(ops.attention(q, k, v, True, lengths=fitting), np.concatenate(parts))
    with pytest.raises(AssertionError, match="past the last key"):
        ops.attention(q, k, v, True, lengths=long).numpy()


def test_large_scores_and_empty_arrays():
    q, k, v = sample(1, 1, 1, 3, 30, 8, cb.f32)
    for scale in (1e4, 1e12):
        assert_allclose(ops.attention(q * scale, k, v), exact(q * scale, k, v, False), 1e-5)
    assert_array_equal(ops.attention(q, k[:, :, :0], v[:, :, :0]), np.zeros_like(q))
    assert ops.attention(q[:, :, :0], k, v).shape == (1, 1, 0, 8)


def test_a_nan_reaches_only_its_own_rows():
    q, k, v = sample(1, 1, 1, 3, 30, 8, cb.f32)
    q[0, 0, 1, 5] = np.nan
    assert_array_equal(np.isnan(ops.attention(q, k, v)[0, 0]).sum(1), [0, 8, 0])


def test_torch_tensors_and_torch_s_error():
    arrays = sample(2, 4, 2, 19, 19, 16, cb.f32)
    q, k, v = map(torch.from_numpy, arrays)
    theirs = torch.nn.functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, enable_gqa=True
    )
    expected = torch.from_numpy(exact(*arrays, True))
    assert (ops.attention(q, k, v, True) - expected).norm() <= 2 * (theirs - expected).norm()


@pytest.mark.parametrize(
    ("shapes", "dtype", "error", "message"),
    [
        ([(1, 3, 4, 8), (1, 2, 4, 8), (1, 2, 4, 8)], "f4", ValueError, "multiple of those of k"),
        ([(1, 2, 4, 8), (1, 2, 4, 8), (1, 2, 5, 8)], "f4", ValueError, "k and v alike"),
        ([(2, 4, 8)] * 3, "f4", ValueError, r"\[batch, heads, length, width\]"),
        ([(1, 1, 1, 512)] * 3, "f4", ValueError, "widths up to 256"),
        ([(1, 1, 1, 8)] * 3, "f8", TypeError, "all f32"),
    ],
)
def test_bad_arguments_are_named(shapes, dtype, error, message):
    with pytest.raises(error, match=message):
        ops.attention(*(np.zeros(shape, dtype) for shape in shapes))
