"""What the host pays on CUDA: for a launch, a new kernel, an allocation and a graph's replay."""

import importlib.util
import random
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import cubelet as cb
from benchmarks.cuda import open_cuda
from benchmarks.harness import Result, Unavailable, best_times

SIZE = 1024
NEW_KERNELS = 9
GRAPH_LENGTH = 200

# One kernel in each system. A random factor keeps every cache, on disk too, from knowing it.
SOURCE = '''
import cupy
import triton
import triton.language as tl
from numba import cuda

import cubelet as cb

@cb.kernel
def in_cubelet(x, y, out):
    i = cb.ABSOLUTE_POS
    out[i] = x[i] * FACTOR + y[i]

@triton.jit
def in_triton(x, y, out, n):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(out + i, tl.load(x + i, i < n) * FACTOR + tl.load(y + i, i < n), i < n)

@cuda.jit
def in_numba(x, y, out):
    i = cuda.grid(1)
    if i < len(out):
        out[i] = x[i] * FACTOR + y[i]

in_cupy = cupy.RawKernel("""
extern "C" __global__ void in_cupy(const float *x, const float *y, float *out, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = x[i] * FACTORf + y[i];
}""", "in_cupy")
'''


def new_kernels(folder):
    factor = round(random.SystemRandom().uniform(1, 2), 6)
    path = Path(folder) / f"kernels_{factor * 1e6:.0f}.py"
    path.write_text(SOURCE.replace("FACTOR", f"{factor:.6f}"))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except ImportError as error:
        raise Unavailable(str(error)) from None
    return module, factor


def launches(kernels, torch, cupy, host):
    """For each system, a launch on arrays of its own, and a function that reads the result."""
    from numba import cuda

    x, y, out = (cb.asarray(a, device="cuda") for a in host)
    tx, ty, tout = (torch.tensor(a, device="cuda") for a in host)
    ux, uy, uout = (torch.tensor(a, device="cuda") for a in host)
    cx, cy, cout = (cupy.asarray(a) for a in host)
    dx, dy, dout = (cupy.asarray(a) for a in host)
    nx, ny, nout = (cuda.to_device(a) for a in host)
    ours, blocks, size = kernels.in_cubelet, SIZE // 256, np.int32(SIZE)
    return {
        "Cubelet": (lambda: ours.over(SIZE)(x, y, out), out.numpy),
        "Triton": (lambda: kernels.in_triton[(blocks,)](tx, ty, tout, SIZE), tout.cpu),
        "CuPy": (lambda: kernels.in_cupy((blocks,), (256,), (cx, cy, cout, size)), cout.get),
        "numba-cuda": (lambda: kernels.in_numba[blocks, 256](nx, ny, nout), nout.copy_to_host),
        "on torch": (lambda: ours.over(SIZE)(ux, uy, uout), uout.cpu),
        "on CuPy": (lambda: ours.over(SIZE)(dx, dy, dout), dout.get),
    }


def compiling_and_launching(device, torch, cupy, folder):
    x, y = np.random.default_rng(0).random((2, SIZE), np.float32)
    first_calls = {}
    for _ in range(NEW_KERNELS):
        kernels, factor = new_kernels(folder)
        systems = launches(kernels, torch, cupy, (x, y, np.zeros_like(x)))
        for name, (launch, result) in systems.items():
            start = time.perf_counter()
            launch()
            device.sync()
            first_calls.setdefault(name, []).append(time.perf_counter() - start)
            np.testing.assert_allclose(result(), x * factor + y, rtol=1e-6)
    medians = {name: statistics.median(times) for name, times in first_calls.items()}
    peers = ("Triton", "CuPy", "numba-cuda")
    quickest = min(peers, key=medians.get)
    note = ", ".join(f"{name} {medians[name] * 1e3:.0f} ms" for name in peers)
    yield Result("a new small kernel", medians["Cubelet"], quickest, medians[quickest], 2.0, note)

    times = best_times(*(launch for launch, _ in systems.values()), rounds=15, calls=500)
    cost = dict(zip(systems, times, strict=True))
    yield Result("launch, 3 tensors", cost["Cubelet"], "Triton", cost["Triton"], 3.0)
    yield Result("launch, 3 tensors", cost["Cubelet"], "CuPy", cost["CuPy"], 1.0)
    yield Result("launch, 3 torch tensors", cost["on torch"], "Triton", cost["Triton"], 2.0)
    yield Result("launch, 3 CuPy arrays", cost["on CuPy"], "CuPy", cost["CuPy"])


@cb.kernel
def increment(x):
    x[cb.ABSOLUTE_POS] += 1


def replaying(device, torch):
    mine, theirs = cb.zeros(SIZE, device=device), torch.zeros(SIZE, device="cuda")
    with cb.graph() as graph:
        for _ in range(GRAPH_LENGTH):
            increment.over(SIZE)(mine)
    peer = torch.cuda.CUDAGraph()
    with torch.cuda.graph(peer):
        for _ in range(GRAPH_LENGTH):
            theirs.add_(1)
    graph()
    peer.replay()
    np.testing.assert_array_equal(mine.numpy(), theirs.cpu())
    ours, torchs = best_times(
        lambda: (graph(), device.sync()), lambda: (peer.replay(), device.sync()), calls=20
    )
    yield Result(f"graph of {GRAPH_LENGTH} kernels, to its end", ours, "torch", torchs, 1.0)


def allocating(device, torch):
    gpu = torch.device("cuda")
    ours, peer = best_times(
        lambda: cb.empty(SIZE, cb.f32, device), lambda: torch.empty(SIZE, device=gpu), calls=2000
    )
    yield Result("pooled allocation", ours, "torch", peer, 1.0)


def run():
    device, torch, cupy = open_cuda()
    with tempfile.TemporaryDirectory() as folder:
        yield from compiling_and_launching(device, torch, cupy, folder)
    yield from allocating(device, torch)
    yield from replaying(device, torch)
