"""CPU tensors of torch on the fast path, and in tuning."""

import numpy as np
import pytest
import torch

import cubelet as cb
from cubelet.launch.kernel import HOT_AFTER


def doubling():
    @cb.kernel
    def double(x, out):
        out[cb.position()] = 2 * x[cb.position()]

    return double


@pytest.fixture
def hot():
    k = doubling()
    for _ in range(HOT_AFTER):
        k.over((4, 3))(torch.ones(3, 4).T, torch.empty(4, 3))
    return k


def test_views_take_the_fast_path(hot):
    x, out = torch.rand(9, 8, requires_grad=True)[2:7, 1:].T, torch.empty(7, 5)
    (launcher,) = hot.over(1).route.launchers
    assert launcher((7, 5), (x, out), {})
    assert torch.equal(out, 2 * x)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch._neg_view(torch.ones(3, 4).T),
        lambda: torch.ones(3, 4, device="meta").T,
        lambda: torch.ones(4, 3).to_sparse(),
        lambda: torch.ones(3, 4, dtype=torch.float8_e4m3fn).T,
    ],
    ids=["negated", "meta", "sparse", "float8"],
)
def test_what_has_no_plain_memory_is_refused(hot, make):
    with pytest.raises(cb.LaunchError, match="'x' cannot be used"):
        hot.over((4, 3))(make(), torch.empty(4, 3))


def test_an_expanded_tensor_cannot_be_written(hot):
    with pytest.raises(cb.LaunchError, match="broadcast"):
        hot.over((4, 3))(torch.ones(3, 4).T, torch.empty(3).expand(4, 3))


def test_bfloat16_crosses_both_ways():
    ours = cb.from_dlpack(torch.tensor([1.5, -2], dtype=torch.bfloat16))
    assert ours.numpy().astype(np.float32).tolist() == [1.5, -2]
    assert torch.from_dlpack(ours[1:]).tolist() == [-2]


def test_trials_get_torch_tensors():
    k = doubling()

    @cb.autotune(in_place=[False, True])
    def doubled(x, in_place):
        out = x if in_place else torch.empty_like(x)
        k.over(x.shape)(x, out)
        x.copy_(out)

    x = torch.ones(3, 4).T
    doubled(x)
    assert (x == 2).all()
