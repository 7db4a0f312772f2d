"""An op gives back the kind of array that it was given, in order with that library's work."""

import numpy as np
import pytest
import torch

from cubelet import ops


def test_torch_views_and_out(place):
    x = torch.randn(300, 1001, device=place)
    for view in (x, x.T, x[1:, 1:], x.bfloat16()[:, ::2]):
        torch.testing.assert_close(ops.softmax(view), view.softmax(-1))
        torch.testing.assert_close(ops.argmax(view, 0), view.argmax(0))
    out = torch.zeros(2, 1001, device=place)
    assert ops.max(x, 0, out=out[1]).data_ptr() == out[1].data_ptr()
    torch.testing.assert_close(out[1], x.amax(0))
    with pytest.raises(TypeError, match="no gradient"):
        ops.sum(x.requires_grad_())


def test_torch_on_a_side_stream(cuda):
    with torch.cuda.stream(torch.cuda.Stream()):
        for turn in range(3):
            x = torch.zeros(1 << 22, dtype=torch.int32, device="cuda")
            torch.cuda._sleep(20_000_000)
            x += turn + 1
            total, doubled = ops.sum(x), ops.elementwise(lambda v: 2 * v)(x)
            del x
            torch.zeros(1 << 22, dtype=torch.int32, device="cuda")  # It may take the same memory.
            assert (total.item(), doubled.min().item()) == (turn + 1 << 22, 2 * turn + 2)


@pytest.mark.parametrize("is_default", [True, False])
def test_cupy(cuda, is_default):
    import cupy

    with cupy.cuda.Stream.null if is_default else cupy.cuda.Stream(non_blocking=True):
        for _ in range(2):
            x = cupy.arange(1 << 22, dtype=np.int32).reshape(-1, 4)[::-1]
            for _ in range(100):
                x += 1
            total = ops.sum(x, 0)
            assert isinstance(total, cupy.ndarray)
            np.testing.assert_array_equal(total.get(), x.get().sum(0))


def test_jax(cuda):
    import jax

    total = ops.sum(jax.numpy.arange(1 << 20, dtype=np.float32).reshape(-1, 4) % 4, 0)
    assert isinstance(total, jax.Array)
    np.testing.assert_array_equal(total, np.arange(4) << 18)


@pytest.mark.parametrize("library", [np, torch])
def test_a_large_result_keeps_its_pooled_memory(library):
    add, x = ops.elementwise(lambda v, n: v + n), library.zeros(1 << 21, dtype=library.float64)
    tails = [add(x, float(n))[-4:] for n in range(3)]
    tails[0] += 5
    assert [(type(tail), float(tail[0])) for tail in tails] == [(type(x), n) for n in (5, 1, 2)]
