"""Kernel time on CUDA, with checks on: against a device copy, torch, and the same in CUDA C."""

import math
import statistics

import numpy as np

import cubelet as cb
from benchmarks.harness import Result, Unavailable

ELEMENTS = 128 << 20
MANDELBROT_SIDE, MANDELBROT_STEPS = 4096, 256
BODIES = 132 * 1024
STENCIL_SIDE = 8192
SOFTENING = 0.01


@cb.kernel
def saxpy(a, x, y):
    i = cb.ABSOLUTE_POS
    y[i] = a * x[i] + y[i]


@cb.kernel
def gelu(x, y):
    i = cb.ABSOLUTE_POS
    y[i] = 0.5 * x[i] * (1 + cb.erf(x[i] / math.sqrt(2)))


@cb.kernel
def mandelbrot(counts, scale, steps):
    row, column = cb.position()
    cr, ci = column * scale - 2.0, row * scale - 1.5
    zr, zi, count = 0.0, 0.0, 0
    while count < steps and zr * zr + zi * zi <= 4.0:
        zr, zi = zr * zr - zi * zi + cr, 2.0 * zr * zi + ci
        count += 1
    counts[row, column] = count


@cb.kernel
def nbody(bodies, forces):
    i = cb.ABSOLUTE_POS
    points = bodies.vectorized(4)
    me = points[i]
    fx, fy, fz = 0.0, 0.0, 0.0
    for j in range(len(points)):
        other = points[j]
        dx, dy, dz = other[0] - me[0], other[1] - me[1], other[2] - me[2]
        inverse = cb.rsqrt(dx * dx + dy * dy + dz * dz + SOFTENING)
        pull = other[3] * inverse * inverse * inverse
        fx, fy, fz = fx + dx * pull, fy + dy * pull, fz + dz * pull
    forces[i, 0], forces[i, 1], forces[i, 2] = fx, fy, fz


@cb.kernel
def stencil(u, out):
    i, j = cb.position()
    if 0 < i < u.shape[0] - 1 and 0 < j < u.shape[1] - 1:
        out[i, j] = 0.2 * (u[i, j] + u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


CUDA_C = f"""
extern "C" __global__ void mandelbrot(int *counts, int side, float scale, int steps) {{
  int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y;
  if (column >= side) return;
  float cr = column * scale - 2.0f, ci = row * scale - 1.5f, zr = 0, zi = 0;
  int count = 0;
  while (count < steps && zr * zr + zi * zi <= 4.0f) {{
    float next = zr * zr - zi * zi + cr;
    zi = 2.0f * zr * zi + ci;
    zr = next;
    count++;
  }}
  counts[row * side + column] = count;
}}

extern "C" __global__ void nbody(const float4 *__restrict__ bodies, float *forces, int n) {{
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= n) return;
  float4 me = bodies[i];
  float fx = 0, fy = 0, fz = 0;
  for (int j = 0; j < n; j++) {{
    float4 other = bodies[j];
    float dx = other.x - me.x, dy = other.y - me.y, dz = other.z - me.z;
    float inverse = rsqrtf(dx * dx + dy * dy + dz * dz + {SOFTENING}f);
    float pull = other.w * inverse * inverse * inverse;
    fx += dx * pull; fy += dy * pull; fz += dz * pull;
  }}
  forces[3 * i] = fx; forces[3 * i + 1] = fy; forces[3 * i + 2] = fz;
}}

extern "C" __global__ void stencil(const float *__restrict__ u, float *out, int side) {{
  int j = blockIdx.x * blockDim.x + threadIdx.x, i = blockIdx.y, at = i * side + j;
  if (0 < i && i < side - 1 && 0 < j && j < side - 1)
    out[at] = 0.2f * (u[at] + u[at - side] + u[at + side] + u[at - 1] + u[at + 1]);
}}
"""
BLOCK_SIZES = (128, 256, 512)


def open_cuda():
    """The device, torch and CuPy."""
    try:
        device = cb.device("cuda")
        import cupy
        import torch
    except (cb.DeviceError, ImportError) as error:
        raise Unavailable(str(error)) from None
    return device, torch, cupy


def device_times(device, *works, rounds=15):
    """The median seconds of each on the device. They take turns, and each is timed behind a run
    of itself, so that the GPU never waits for the host."""
    timers = []
    for _ in range(rounds):
        for work in works:
            work()
            timers.append(device.time(work))
    seconds = [timer() for timer in timers]
    device.sync()
    return [statistics.median(seconds[k :: len(works)]) for k in range(len(works))]


def streaming(device, torch, dtype):
    name = str(dtype).removeprefix("torch.")
    x, y = (torch.randn(ELEMENTS, device="cuda", dtype=dtype) for _ in range(2))
    expected = y.add(x, alpha=0.5)
    saxpy.over(ELEMENTS)(0.5, x, y)
    torch.testing.assert_close(y, expected)
    ours, copy = device_times(
        device, lambda: saxpy.over(ELEMENTS)(0.5, x, y), lambda: expected.copy_(x)
    )
    note = f"{3 * x.nbytes / ours / 1e9:.0f} GB/s"
    yield Result(f"saxpy {name} 128M", ours, "as many bytes copied", 1.5 * copy, 0.92, note)

    gelu.over(ELEMENTS)(x, y)
    torch.testing.assert_close(y, torch.nn.functional.gelu(x))
    ours, peer = device_times(
        device, lambda: gelu.over(ELEMENTS)(x, y), lambda: torch.nn.functional.gelu(x)
    )
    yield Result(f"GELU {name} 128M", ours, "torch", peer, 1.0)


def against_cuda_c(device, cupy):
    module = cupy.RawModule(code=CUDA_C)
    random = cupy.random.default_rng(0)

    def compare(name, ours, rows, columns, arguments, agree):
        kernel = module.get_function(name)
        peers = [
            lambda block=block: kernel((cb.cdiv(columns, block), rows), (block,), arguments)
            for block in BLOCK_SIZES
        ]
        ours()
        peers[0]()
        assert agree(), f"{name} differs from CUDA C"
        mine, *theirs = device_times(device, ours, *peers, rounds=7)
        return Result(name, mine, "CUDA C, best block", min(theirs), 0.95)

    side, scale = MANDELBROT_SIDE, 3 / MANDELBROT_SIDE
    counts, peer_counts = (cupy.zeros((side, side), np.int32) for _ in range(2))
    yield compare(
        "mandelbrot",
        lambda: mandelbrot.over(counts.shape)(counts, scale, MANDELBROT_STEPS),
        side,
        side,
        (peer_counts, np.int32(side), np.float32(scale), np.int32(MANDELBROT_STEPS)),
        lambda: (counts != peer_counts).mean() < 0.01,  # Fusing moves points on the boundary.
    )

    bodies = random.random(4 * BODIES, np.float32)
    forces, peer_forces = (cupy.zeros((BODIES, 3), np.float32) for _ in range(2))
    yield compare(
        "nbody",
        lambda: nbody.over(BODIES)(bodies, forces),
        1,
        BODIES,
        (bodies, peer_forces, np.int32(BODIES)),
        lambda: abs(forces - peer_forces).max() < 1e-4 * abs(peer_forces).max(),
    )

    u = random.random((STENCIL_SIDE, STENCIL_SIDE), np.float32)
    out, peer_out = cupy.zeros_like(u), cupy.zeros_like(u)
    yield compare(
        "stencil",
        lambda: stencil.over(u.shape)(u, out),
        STENCIL_SIDE,
        STENCIL_SIDE,
        (u, peer_out, np.int32(STENCIL_SIDE)),
        lambda: cupy.allclose(out, peer_out),
    )


def run():
    device, torch, cupy = open_cuda()
    for dtype in (torch.float32, torch.bfloat16):
        yield from streaming(device, torch, dtype)
    yield from against_cuda_c(device, cupy)
