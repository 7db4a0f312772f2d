"""Matrix products and convolutions, beside OpenBLAS on the CPU and cuBLAS and cuDNN on a GPU.

Unset `OPENBLAS_CORETYPE`, which can hold OpenBLAS to an older kernel: the row names the one in use.
"""

import math
import statistics
import time

import numpy as np
from threadpoolctl import threadpool_info

import cubelet as cb
from benchmarks.cuda import open_cuda
from benchmarks.harness import Result, Unavailable, best_times, geometric_mean
from cubelet import ops

# m, n, k, and whether `b` is stored transposed, as the weights of a linear layer are.
SHAPES = [
    (512, 512, 512, False),
    (1024, 1024, 1024, False),
    (2048, 2048, 2048, True),
    (3072, 3072, 3072, False),
    (8192, 3072, 768, True),
    (8192, 768, 3072, True),
    (2048, 11008, 4096, True),
    (1536, 6144, 2560, False),
    (16384, 4096, 128, False),
    (65536, 64, 512, False),
    (256, 256, 65536, False),
    (1, 14336, 4096, True),
    (8, 8192, 8192, False),
    (32, 4096, 14336, True),
    (128, 12288, 4096, True),
    (8192, 16, 4096, False),
    (1000, 1000, 1000, False),
    (4095, 4097, 4093, False),
    (1024, 50257, 768, True),
    (777, 3333, 2222, False),
]
CALLS = 10
IDLE_SECONDS = 0.3  # OpenBLAS's threads spin for a while, and would slow those that follow.


def on_cpu():
    a, b = np.random.default_rng(0).standard_normal((2, 1024, 1024), np.float32)
    exact, out = a.astype(float) @ b, np.empty_like(a)
    errors = [np.linalg.norm(product - exact) for product in (ops.matmul(a, b), a @ b)]
    assert errors[0] <= 2 * errors[1]
    times = []
    for multiply in (ops.matmul, np.matmul) * 3:
        time.sleep(IDLE_SECONDS)
        times += best_times(lambda multiply=multiply: multiply(a, b, out=out), rounds=10)
    ours, peer = min(times[::2]), min(times[1::2])
    kernel = next(
        pool.get("architecture") for pool in threadpool_info() if pool["user_api"] == "blas"
    )
    note = f"{2 * 1024**3 / ours / 1e9:.0f} GFLOP/s; OpenBLAS's {kernel} kernel"
    yield Result("cpu f32 1024", ours, "OpenBLAS", peer, 0.8, note)


def replayed_times(torch, device, ours, theirs):
    """The device's seconds for a call of each. Graphs leave out both hosts' work."""
    their_graph, cuda = torch.cuda.CUDAGraph(), cb.device("cuda")
    with torch.cuda.graph(their_graph):
        for _ in range(CALLS):
            theirs()
    our_graph = cb.graph(lambda: [ours() is None for _ in range(CALLS)])
    times = []
    for _ in range(5):
        for clock, replay in ((device, our_graph.replay), (cuda, their_graph.replay)):
            replay()
            timer = clock.time(replay)
            clock.sync()
            times.append(timer() / CALLS)
    return statistics.median(times[::2]), statistics.median(times[1::2])


def on_device(tensor, device):
    """A torch tensor as Cubelet's."""
    shared = cb.from_dlpack(tensor)
    return shared if shared.device is device else shared.to_device(device)


def compared(torch, device, name, flops, ours, theirs, exact, target=None, peer="cuBLAS"):
    """`exact` has the first rows of the result, in float64."""
    mine = torch.from_dlpack(ours()[: len(exact)].to_device("cuda"))
    errors = [(x.double() - exact).norm().item() for x in (mine, theirs()[: len(exact)])]
    assert errors[0] <= 2 * errors[1], (name, errors)
    times = replayed_times(torch, device, ours, theirs)
    note = f"{flops / times[0] / 1e12:.0f} TFLOP/s; {errors[0] / errors[1]:.2f}x the error"
    return Result(name, times[0], peer, times[1], target, note)


def product(torch, device, dtype, m, n, k, turned=False, target=None):
    x = torch.randn(m, k, device="cuda", dtype=dtype)
    y = torch.randn((n, k) if turned else (k, n), device="cuda", dtype=dtype)
    a, b = on_device(x, device), on_device(y, device)
    y, b = (y.T, b.T) if turned else (y, b)
    name = f"{device.name} {a.dtype} {m} x {n} x {k}{' T' * turned}"
    exact = x[:1024].double() @ y.double()
    return compared(torch, device, name, 2 * m * n * k, lambda: a @ b, lambda: x @ y, exact, target)


def biased_gelu(total, bias):
    x = total + bias
    return 0.5 * x * (1 + cb.erf(x / math.sqrt(2)))


def fused(torch, device, side=4096):
    x, y = torch.randn(2, side, side, device="cuda", dtype=torch.bfloat16) / side**0.25
    bias, gelu = torch.randn(side, device="cuda", dtype=torch.bfloat16), torch.nn.functional.gelu
    a, b, operand = map(cb.from_dlpack, (x, y, bias))
    return compared(
        torch,
        device,
        f"{device.name} bf16 {side}, bias and GELU",
        2 * side**3,
        lambda: ops.matmul(a, b, epilogue=biased_gelu, operands=(operand,)),
        lambda: gelu(torch.addmm(bias, x, y)),
        gelu(x[:1024].double() @ y.double() + bias),
        1.0,
        "addmm, gelu",
    )


def convolution(torch, device, dtype, images=32, channels=128, side=56):
    x = torch.randn(images, channels, side, side, device="cuda", dtype=dtype)
    w = torch.randn(channels, channels, 3, 3, device="cuda", dtype=dtype)
    a, b, conv2d = cb.from_dlpack(x), cb.from_dlpack(w), torch.nn.functional.conv2d
    return compared(
        torch,
        device,
        f"{device.name} {a.dtype} conv2d 3 x 3, {channels} channels",
        2 * x.numel() * channels * 9,
        lambda: ops.conv2d(a, b, padding=1),
        lambda: conv2d(x, w, padding=1),
        conv2d(x[:1].double(), w.double(), padding=1),
        peer="cuDNN",
    )


def on_gpu():
    cuda, torch, _ = open_cuda()
    torch.backends.cudnn.allow_tf32 = False
    for side in (4096, 8192):
        yield product(torch, cuda, torch.bfloat16, side, side, side, target=0.95)
    untuned = [product(torch, cuda, torch.bfloat16, *shape) for shape in SHAPES]
    yield from untuned
    yield geometric_mean(f"mean of these {len(SHAPES)}", untuned, 0.8)
    yield fused(torch, cuda)
    yield product(torch, cuda, torch.float32, 4096, 4096, 4096, target=0.85)
    yield from (convolution(torch, cuda, dtype) for dtype in (torch.float32, torch.bfloat16))
    try:
        vulkan = cb.device("vulkan")
    except cb.DeviceError as error:
        raise Unavailable(str(error)) from None
    yield product(torch, vulkan, torch.float16, 4096, 4096, 4096, target=0.4)


def run():
    yield from on_cpu()
    yield from on_gpu()
