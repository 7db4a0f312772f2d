import math

import numpy as np
import pytest

import cubelet as cb
from cubelet.ops import random

SEED = 0x0123456789ABCDEF


def philox(counter, key):
    """The published algorithm, in Python's integers."""
    a, b, c, d = counter
    for turn in range(10):
        k0, k1 = (key[0] + turn * 0x9E3779B9) % 2**32, (key[1] + turn * 0xBB67AE85) % 2**32
        (h0, l0), (h1, l1) = divmod(a * 0xD2511F53, 2**32), divmod(c * 0xCD9E8D57, 2**32)
        a, b, c, d = h1 ^ b ^ k0, l1, h0 ^ d ^ k1, l0
    return a, b, c, d


def test_uniform_is_the_philox_stream(device):
    assert philox((0,) * 4, (0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    words = np.ravel([philox((b, 0, 0, 0), divmod(SEED, 2**32)[::-1]) for b in range(27)])
    result = random.uniform((7, 15), SEED, device=device).numpy()
    np.testing.assert_array_equal(result.ravel(), (words[:105] >> 8) / 2**24)
    narrow = random.uniform(105, SEED, cb.bf16, device).numpy()
    np.testing.assert_array_equal(narrow.astype(float), (words[:105] >> 24) / 2**8)


@pytest.mark.parametrize("dtype", [cb.f32, cb.f64])
def test_kernels_and_devices_draw_the_same_numbers(device, dtype):
    @cb.kernel
    def draw(flat, bell, seed: int):
        i = cb.ABSOLUTE_POS
        flat[i], bell[i] = random.uniform(i, SEED, dtype), random.normal(i, seed, dtype)

    flat, bell = (cb.empty(201, dtype, device) for _ in range(2))
    draw.over(201)(flat, bell, 5)
    np.testing.assert_array_equal(flat.numpy(), random.uniform(201, SEED, dtype, "cpu").numpy())
    expected = random.normal(201, 5, dtype, "cpu").numpy()
    for result in (bell, random.normal(201, 5, dtype, device)):
        np.testing.assert_allclose(result.numpy(), expected, 0, 2e-6 if dtype is cb.f32 else 1e-12)


@pytest.mark.parametrize("dtype", [cb.f32, cb.f64])
def test_normal_has_the_normal_distribution(dtype):
    count = 1 << 20
    x = random.normal(count, 1, dtype, "cpu").numpy().astype(float)
    for point in np.linspace(-4, 4, 33):
        share = (1 + math.erf(point / math.sqrt(2))) / 2
        assert abs((x < point).mean() - share) < 4.5 * math.sqrt(share * (1 - share) / count)
    for power in (1, 2):  # Neighbours share a radius, and must still be independent.
        assert abs(np.corrcoef(x[::2] ** power, x[1::2] ** power)[0, 1]) < 0.006


def test_seeds_shapes_and_bad_arguments():
    assert random.uniform(4, device="cpu").tolist() != random.uniform(4, device="cpu").tolist()
    assert random.normal((0, 3), 1, device="cpu").shape == (0, 3)
    assert (
        random.uniform((), 1, device="cpu").item() == random.uniform(9, 1, device="cpu")[0].item()
    )
    with pytest.raises(ValueError, match="seed"):
        random.uniform(3, -1)
    with pytest.raises(TypeError, match="floats"):
        random.normal(3, 1, cb.i32)
