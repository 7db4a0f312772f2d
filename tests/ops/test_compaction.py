from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubelet as cb
from cubelet import ops
from tests.ops.samples import generator, strided


@pytest.mark.parametrize(("shape", "dtype"), [((3, 0), cb.f32), ((311, 227), cb.f16)])
def test_filter_keeps_the_order(device, shape, dtype):
    host, x = strided(generator(shape), shape, dtype, device)
    kept = ops.filter(lambda v: v > 0.5, x)
    np.testing.assert_array_equal(kept.numpy(), host[host > 0.5], strict=True)


def test_nonzero_gives_an_array_for_each_axis(device):
    host = generator().choice(np.float32([0, -0.0, 1e-42, np.nan, -3]), (3, 11, 7))
    found = ops.nonzero(cb.asarray(host, device=device).T)
    np.testing.assert_array_equal([x.numpy() for x in found], host.T.nonzero(), strict=True)


def test_a_fault_in_the_function_is_raised_by_the_call(device):
    x = cb.asarray(np.arange(-9, 9, dtype=np.int32), device=device)
    with pytest.raises(ZeroDivisionError):
        ops.filter(lambda v: 6 // v > 1, x)
    assert ops.filter(lambda v: 6 // v > 1, x[10:]).tolist() == [1, 2, 3]


def test_threads_get_their_own_lengths(device):
    x = cb.asarray(np.arange(64, dtype=np.int32), device=device)

    def lengths(stop):
        return {len(ops.nonzero(x[:stop])[0]) for _ in range(8)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lengths, range(60, 64))) == [{n} for n in range(59, 63)]


def test_all_or_none_may_be_kept():
    x = np.arange(1, 1000)
    np.testing.assert_array_equal(ops.nonzero(x), [x - 1], strict=True)
    assert ops.nonzero(x * 0)[0].shape == (0,)
    with pytest.raises(ValueError, match="at least one axis"):
        ops.nonzero(np.array(1))
