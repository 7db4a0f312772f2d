"""Fused attention on a GPU, beside torch's FlashAttention-2 and cuDNN kernels."""

import cubelet as cb
from benchmarks.cuda import device_times, open_cuda
from benchmarks.harness import Result
from cubelet import ops

# The batch, the heads of q and of k, the queries, the keys, the width; causal; the target.
CASES = [
    ((4, 32, 32, 4096, 4096, 128), False, 1.4),
    ((4, 32, 32, 4096, 4096, 128), True, None),
    ((4, 32, 32, 4096, 4096, 64), False, None),
    ((8, 32, 8, 1, 32768, 128), False, None),
    ((4, 32, 32, 1, 16384, 128), False, None),
]


def compare(torch, device, sizes, causal, target):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    batch, heads, shared_heads, queries, keys, width = sizes
    q = torch.randn(batch, heads, queries, width, device="cuda", dtype=torch.bfloat16)
    k, v = torch.randn(2, batch, shared_heads, keys, width, device="cuda", dtype=torch.bfloat16)
    own = [cb.from_dlpack(x) for x in (q, k, v)]

    def with_torch(backend, *arrays):
        with sdpa_kernel(backend):
            attend = torch.nn.functional.scaled_dot_product_attention
            return attend(*arrays, is_causal=causal, enable_gqa=True)

    works = (
        lambda: ops.attention(*own, causal),
        lambda: with_torch(SDPBackend.FLASH_ATTENTION, q, k, v),
        lambda: with_torch(SDPBackend.CUDNN_ATTENTION, q, k, v),
    )
    exact = with_torch(SDPBackend.MATH, *(x[-1:, -1:].double() for x in (q, k, v)))
    errors = [(torch.from_dlpack(work())[-1:, -1:] - exact).norm().item() for work in works]
    assert errors[0] <= 2 * errors[1], (sizes, errors)
    ours, flash, cudnn = device_times(device, *works)
    speed = f"{4 * q.numel() * keys / (1 + causal) / ours / 1e12:.0f} TFLOP/s"
    if queries == 1:
        speed = f"{2 * k.nbytes / ours / 1e9:.0f} GB/s"
    name = f"bf16 {batch} x {heads}/{shared_heads} x {queries}/{keys} x {width}{' causal' * causal}"
    note = f"{speed}; {errors[0] / errors[1]:.2f}x the error"
    yield Result(name, ours, "FlashAttention-2", flash, target, note)
    yield Result(name, ours, "cuDNN", cudnn)


def run():
    device, torch, _ = open_cuda()
    for case in CASES:
        yield from compare(torch, device, *case)
