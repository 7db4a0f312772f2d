import numpy as np
import pytest

import cubelet as cb
from cubelet import ops
from tests.ops.samples import generator, strided


@pytest.mark.parametrize(
    ("axis", "mode", "dtype"),
    [(None, "wrap", cb.i8), (0, "clip", cb.u32), (1, "raise", cb.i32), (-1, "wrap", cb.u8)],
)
def test_take_agrees_with_numpy(device, axis, mode, dtype):
    host, x = strided(generator(axis), (5, 101, 3), cb.f16, device)
    indices, at = strided(generator(mode), (4, 9), dtype, device)
    taken = ops.take(x, at, axis, mode=mode)
    np.testing.assert_array_equal(taken.numpy(), host.take(indices, axis, mode=mode), strict=True)


def test_an_index_out_of_range_is_an_error(device):
    x = cb.asarray(np.float32([1, 2, 3]), device=device)
    assert ops.take(x, [-3, 2]).tolist() == [1, 3]
    for index in (3, -4, 1 << 32):
        with pytest.raises(IndexError, match=str(index)):
            ops.take(x, [0, index]).numpy()


def test_numbers_and_empty_arrays():
    x = np.arange(6).reshape(2, 3)
    assert ops.take(x, -1) == 5
    assert ops.take(x, [], 1).shape == (2, 0)
    with pytest.raises(IndexError):
        ops.take(x[:0], [0], 0)
    with pytest.raises(TypeError, match="integers"):
        ops.take(x, [0.5])
