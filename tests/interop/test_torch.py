"""torch tensors as arguments, and kernels as operators, on the CPU and on CUDA."""

import pytest
import torch
from torch.testing import assert_close

import cubelet as cb
from cubelet.torch import custom_op


@cb.kernel
def scale(x, factor, y):
    y.flat[cb.ABSOLUTE_POS] = x.flat[cb.ABSOLUTE_POS] * factor


@cb.kernel
def swish_kernel(x, beta, y):
    v = x.flat[cb.ABSOLUTE_POS]
    y.flat[cb.ABSOLUTE_POS] = v / (1 + cb.exp(-beta * v))


@cb.kernel
def swish_gradient(x, beta, dy, dx):
    i = cb.ABSOLUTE_POS
    s = 1 / (1 + cb.exp(-beta * x.flat[i]))
    dx.flat[i] = dy.flat[i] * s * (1 + beta * x.flat[i] * (1 - s))


def swish_backward(dx, dy, x, beta):
    swish_gradient.over(x.numel())(x, beta, dy, dx)


@custom_op("cubelet_tests::swish", backward=swish_backward)
def swish(y, x: torch.Tensor, beta: float = 1.0):
    swish_kernel.over(x.numel())(x, beta, y)


@cb.kernel
def polar_kernel(r, angle, x, y):
    i = cb.ABSOLUTE_POS
    x[i], y[i] = r[i] * cb.cos(angle[i]), r[i] * cb.sin(angle[i])


@cb.kernel
def polar_gradient(r, x, y, dx, dy, dr, dangle):
    i = cb.ABSOLUTE_POS
    dr[i] = (dx[i] * x[i] + dy[i] * y[i]) / r[i]
    dangle[i] = dy[i] * x[i] - dx[i] * y[i]


def polar_backward(gradient, grad_out, r, angle, out):
    polar_gradient.over(len(r))(r, *out, *grad_out, *gradient)


@custom_op(
    "cubelet_tests::polar",
    outputs=lambda r, angle: (r.new_empty(r.shape), r.new_empty(r.shape)),
    backward=polar_backward,
)
def polar(out: tuple[torch.Tensor, torch.Tensor], r: torch.Tensor, angle: torch.Tensor):
    polar_kernel.over(len(r))(r, angle, *out)


def random(place, *shape, **options):
    generator = torch.Generator(place).manual_seed(0)
    return torch.randn(shape, device=place, generator=generator, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_views_are_written_in_place(place, dtype):
    x = random(place, 6, 10, dtype=dtype)
    y, expected = torch.zeros_like(x), torch.zeros_like(x)
    expected[1:, ::2] = 2 * x.T[:5, 1:]
    for _ in range(3):  # Later launches take the fast path.
        y.zero_()
        scale.over(25)(x.T[:5, 1:], 2.0, y[1:, ::2])
        assert_close(y, expected)


def test_a_lazily_negated_tensor_is_never_misread(place):
    y = torch.zeros(4, device=place)
    z = random(place, 4, dtype=torch.complex64)
    for _ in range(3):
        scale.over(4)(z.imag, 1.0, y)
    with pytest.raises(cb.LaunchError, match="resolve_neg"):
        scale.over(4)(z.conj().imag, 1.0, y)


def test_tensors_cross_both_ways_without_a_copy(place):
    theirs = torch.arange(8.0, device=place)
    ours = cb.empty(8, device=place)
    scale.over(8)(cb.from_dlpack(theirs), 3.0, ours)
    back = torch.from_dlpack(ours)
    assert_close(back, theirs * 3)
    back += 1
    assert ours.numpy()[2] == 7


def test_gradients(place):
    x = random(place, 3, 5, dtype=torch.float64, requires_grad=True)
    assert_close(swish(x), torch.nn.functional.silu(x))
    assert torch.autograd.gradcheck(lambda x: swish(x, 1.5), x)
    assert torch.autograd.gradcheck(swish, x)
    r, angle = x[0].abs() + 1, x[1]
    assert torch.autograd.gradcheck(polar, (r, angle))
    assert torch.autograd.gradcheck(lambda r: polar(r, angle.detach())[1], r)


def test_compile_traces_both_directions_at_any_size(place):
    # The default back end would need a C++ compiler on the CPU.
    backend = "inductor" if place == "cuda" else "aot_eager"
    loss = torch.compile(
        lambda x: (swish(x * 2) + 1).sum(), backend=backend, fullgraph=True, dynamic=True
    )
    for size in (5, 40):
        x = random(place, size, requires_grad=True)
        expected = (torch.nn.functional.silu(x * 2) + 1).sum()
        assert_close(loss(x), expected)
        assert_close(torch.autograd.grad(loss(x), x), torch.autograd.grad(expected, x))


def test_only_plain_parameters_are_taken():
    def function(out, x: torch.Tensor, *, beta: float): ...

    with pytest.raises(TypeError, match="beta"):
        custom_op("cubelet_tests::refused")(function)


def test_graph_capture(cuda):
    x = random("cuda", 1000)
    swish(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = swish(x + 1)
    x.mul_(3)
    graph.replay()
    assert_close(y, torch.nn.functional.silu(x + 1))


def keep_the_stream_busy():
    torch.cuda._sleep(200_000_000)


@pytest.mark.parametrize("result_is_ours", [False, True])
def test_a_side_stream_is_followed_and_a_dropped_tensor_survives(cuda, result_is_ours):
    size, side = 1 << 20, torch.cuda.Stream()
    y = cb.zeros(size, device=cuda) if result_is_ours else torch.zeros(size, device="cuda")
    x = torch.zeros(size, device="cuda")
    for _ in range(3):
        scale.over(size)(x, 2.0, y)
    cuda.sync()
    with torch.cuda.stream(side):
        keep_the_stream_busy()
        x.fill_(5)
        scale.over(size)(x, 2.0, y)
    del x
    successor = torch.full((size,), -1.0, device="cuda")
    assert not side.query()
    if not result_is_ours:
        side.synchronize()
    assert (torch.from_dlpack(y) == 10).all()
    side.synchronize()
    assert (successor == -1).all()


def test_a_fault_raises_at_the_next_call_and_spares_the_context(cuda):
    x, y = torch.ones(1 << 24, device="cuda"), torch.zeros(8, device="cuda")
    scale.over(len(x))(x, 2.0, y[:4])
    torch.cuda.synchronize()
    with pytest.raises(IndexError, match="scale"):
        scale.over(4)(x, 3.0, y)
    assert y[4:].tolist() == [0] * 4
    scale.over(8)(x, 3.0, y)
    assert y.tolist() == [3] * 8


@cb.kernel
def stamp(x):
    x[cb.ABSOLUTE_POS] = cb.ABSOLUTE_POS % 251


def test_more_than_two_to_the_31_elements(cuda):
    x = torch.zeros(2**31 + 1001, dtype=torch.uint8, device="cuda")
    stamp.over(len(x))(x)
    whole = len(x) // 251 * 251
    row = torch.arange(251, dtype=torch.uint8, device="cuda")
    assert (x[:whole].view(-1, 251) == row).all()
    assert_close(x[whole:], row[: len(x) - whole])
