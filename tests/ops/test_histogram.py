import numpy as np
import pytest

import cubelet as cb
from cubelet import ops
from tests.ops.samples import generator


def test_counts_agree_with_numpy(device):
    for size, top, least in [(9001, 200, 0), (9001, 20_000, 0), (9001, 5, 11), (0, 1, 3)]:
        host = generator(top).integers(top, size=size, dtype=np.int32)
        counts = ops.bincount(cb.asarray(host, device=device), minlength=least)
        np.testing.assert_array_equal(counts.numpy(), np.bincount(host, None, least), strict=True)
    with pytest.raises(ValueError, match="negative"):
        ops.bincount(cb.asarray(np.int32([1, -1]), device=device))


def test_weights_are_summed(device):
    host, weights = generator().integers(256, size=999, dtype=np.uint8), generator().random(333)
    x, weights = cb.asarray(host, device=device)[::-3], weights.astype(np.float32)
    sums = ops.bincount(x, cb.asarray(weights, device=device))
    np.testing.assert_allclose(sums.numpy(), np.bincount(host[::-3], weights), 1e-6)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((np.ones(3),), TypeError),
        (([1], np.ones(1)), TypeError),
        ((np.ones((2, 2), int),), ValueError),
        ((np.ones(3, int), np.ones(4)), ValueError),
        ((np.ones(3, int), None, -1), ValueError),
        ((np.array([-1 << 40]),), ValueError),
        ((np.array([1 << 40]),), MemoryError),
    ],
)
def test_bad_input_is_refused(arguments, error):
    with pytest.raises(error):
        ops.bincount(*arguments)
