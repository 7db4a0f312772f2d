"""Every public feature through every interface, on shapes that nothing was tuned to, worst first.

The peer is the same job in NumPy on the host, and in torch on a GPU. Times are by the host's
clock, with the wait for the device. The note gives the first call, with an empty disk cache.
"""

import functools
import os
import subprocess
import sys
import tempfile
import time
from unittest import mock

import numpy as np
import torch

import cubelet as cb
from benchmarks.harness import Result, best_times, format_seconds
from cubelet import ops

SHAPES = {"small": (37, 53), "large": (1531, 1973)}


@cb.kernel
def blend(x, y, out):
    i, j = cb.position()
    out[i, j] = 0.25 * x[i, j] + y[i, j]


def launch(x, y, out):
    blend.over(out.shape)(x, y, out)
    return out


def positive(value):
    return value > 0


def assign(x, y, out):
    out[::2] = x[::2]
    return out[::2]


def softmax_in_numpy(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


fused = ops.elementwise(lambda x, y: cb.tanh(x) * y)

# Each takes two random matrices and a spare one: Cubelet's way, NumPy's, and torch's.
ON_ANY_ARRAY = {
    "own kernel": (launch, *[lambda x, y, out: 0.25 * x + y] * 2),
    "elementwise": (
        lambda x, y, _: fused(x, y),
        lambda x, y, _: np.tanh(x) * y,
        lambda x, y, _: x.tanh() * y,
    ),
    "transpose": (
        lambda x, *_: ops.ascontiguousarray(x.T),
        lambda x, *_: np.ascontiguousarray(x.T),
        lambda x, *_: x.T.contiguous(),
    ),
    "sum": (lambda x, *_: ops.sum(x), *[lambda x, *_: x.sum()] * 2),
    "sum axis 0": (lambda x, *_: ops.sum(x, 0), *[lambda x, *_: x.sum(0)] * 2),
    "argmax axis 1": (lambda x, *_: ops.argmax(x, 1), *[lambda x, *_: x.argmax(1)] * 2),
    "var axis 1": (
        lambda x, *_: ops.var(x, 1),
        lambda x, *_: x.var(1),
        lambda x, *_: x.var(1, correction=0),
    ),
    "softmax": (
        lambda x, *_: ops.softmax(x, 1),
        lambda x, *_: softmax_in_numpy(x),
        lambda x, *_: x.softmax(1),
    ),
    "cumsum axis 1": (lambda x, *_: ops.cumsum(x, 1), *[lambda x, *_: x.cumsum(1)] * 2),
    "filter": (lambda x, *_: ops.filter(positive, x), *[lambda x, *_: x[x > 0]] * 2),
    "sort axis 1": (
        lambda x, *_: ops.sort(x, 1),
        lambda x, *_: np.sort(x, 1),
        lambda x, *_: x.sort(1)[0],
    ),
    "matmul": (lambda x, y, _: ops.matmul(x, y.T), *[lambda x, y, _: x @ y.T] * 2),
}
ON_TENSORS = {
    "x + y": (lambda x, y, _: x + y,) * 3,
    "x * 2": (lambda x, *_: x * 2,) * 3,
    "x < y[0]": (lambda x, y, _: x < y[0],) * 3,
    "view": (lambda x, *_: x[1:, ::2],) * 3,
    "assignment": (assign,) * 3,
    "astype": (
        lambda x, *_: x.astype(cb.f16),
        lambda x, *_: x.astype(np.float16),
        lambda x, *_: x.half(),
    ),
    "copy": (lambda x, *_: x.copy(), lambda x, *_: x.copy(), lambda x, *_: x.clone()),
    "zeros": tuple(lambda x, *_, m=m: m.zeros_like(x) for m in (cb, np, torch)),
    "read back": (lambda x, *_: x.numpy(), lambda x, *_: x.copy(), lambda x, *_: x.cpu()),
}


def on_host(array):
    return np.asarray(array.cpu() if isinstance(array, torch.Tensor) else array)


def compare(name, ours, peer_name, peer, device, calls):
    def waited(work, wait):
        def repeat():
            for _ in range(calls):
                work()
            wait()

        return repeat

    start = time.perf_counter()
    result = ours()
    device.sync()
    first = time.perf_counter() - start
    expected = on_host(peer())
    np.testing.assert_allclose(on_host(result), expected, atol=1e-3 * (1 + abs(expected).max()))
    peer_wait = tuple if device.is_host else torch.cuda.synchronize
    times = best_times(waited(ours, device.sync), waited(peer, peer_wait), rounds=5)
    note = f"first call {format_seconds(first)}"
    return Result(name, times[0] / calls, peer_name, times[1] / calls, note=note)


def sweep(device):
    where, peer_name = ("cpu", "NumPy") if device.is_host else ("cuda", "torch")
    interfaces = {"tensor": functools.partial(cb.asarray, device=device)}
    if device.target.language in ("llvm", "ptx"):
        interfaces["torch"] = functools.partial(torch.tensor, device=where)
    if device.is_host:
        interfaces["NumPy"] = np.array
    for size, shape in SHAPES.items():
        host = list(np.random.default_rng(5).standard_normal((3, *shape), np.float32))
        theirs = host if device.is_host else [torch.tensor(x, device=where) for x in host]
        calls = 40 if size == "small" else 4
        for interface, convert in interfaces.items():
            arrays = [convert(x) for x in host]
            jobs = ON_ANY_ARRAY | (ON_TENSORS if interface == "tensor" else {})
            for job, (ours, in_numpy, in_torch) in jobs.items():
                peer = functools.partial(in_numpy if device.is_host else in_torch, *theirs)
                name = f"{job}, {size}, {interface}, {device.name.partition(':')[0]}"
                yield compare(
                    name, functools.partial(ours, *arrays), peer_name, peer, device, calls
                )
        send = functools.partial(cb.asarray, host[0], device=device)
        peer = (
            host[0].copy
            if device.is_host
            else functools.partial(torch.tensor, host[0], device=where)
        )
        yield compare(f"asarray, {size}, {device.name}", send, peer_name, peer, device, calls)


def commands():
    def runner(*arguments):
        return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

    for command in ("cache", "info"):
        times = best_times(runner("-m", "cubelet", command), runner("-c", "import numpy"), rounds=2)
        yield Result(f"cubelet {command}", times[0], "import numpy", times[1])


def run():
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, CUBELET_CACHE_DIR=folder),
    ):
        results = [*sweep(cb.device()), *commands()]
    yield from sorted(results, key=lambda result: result.ratio)
