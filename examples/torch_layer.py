"""A fused SwiGLU layer for torch, with a backward kernel, on the GPU if there is one."""

import torch

import cubelet as cb
from cubelet.torch import custom_op


@cb.func
def sigmoid(x):
    return 1 / (1 + cb.exp(-x))


@cb.kernel
def forward(gate: cb.Tensor, up: cb.Tensor, out: cb.Tensor):
    i = cb.ABSOLUTE_POS
    out.flat[i] = gate.flat[i] * sigmoid(gate.flat[i]) * up.flat[i]


@cb.kernel
def backward(gate: cb.Tensor, up: cb.Tensor, d_out: cb.Tensor, d_gate: cb.Tensor, d_up: cb.Tensor):
    i = cb.ABSOLUTE_POS
    g, s = gate.flat[i], sigmoid(gate.flat[i])
    d_gate.flat[i] = d_out.flat[i] * up.flat[i] * s * (1 + g * (1 - s))
    d_up.flat[i] = d_out.flat[i] * g * s


def fill_gradients(gradients, d_out, gate, up):
    backward.over(gate.numel())(gate, up, d_out, *gradients)


@custom_op("examples::swiglu", backward=fill_gradients)
def swiglu(out, gate: torch.Tensor, up: torch.Tensor):
    forward.over(gate.numel())(gate, up, out)


class FeedForward(torch.nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.expand = torch.nn.Linear(width, 8 * width)
        self.contract = torch.nn.Linear(4 * width, width)

    def forward(self, x, activation=swiglu):
        return self.contract(activation(*self.expand(x).chunk(2, dim=-1)))


def main() -> None:
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        layer, x = FeedForward(64), torch.randn(32, 64)
    losses = [
        layer(x, activation).square().mean()
        for activation in (swiglu, lambda gate, up: torch.nn.functional.silu(gate) * up)
    ]
    ours, torchs = (torch.autograd.grad(loss, list(layer.parameters())) for loss in losses)
    torch.testing.assert_close((losses[0], ours), (losses[1], torchs))
    print(f"The loss and its gradients on {x.device} agree with torch's own operators")


if __name__ == "__main__":
    main()
