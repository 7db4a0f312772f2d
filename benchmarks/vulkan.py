"""Vulkan, with checks on: bandwidth, tensor cores, the cost of a launch and of writing SPIR-V.

The peers run on the same NVIDIA GPU, through torch and Triton.
"""

import tempfile
from typing import NamedTuple

import numpy as np

import cubelet as cb
from benchmarks.cuda import device_times, open_cuda, saxpy
from benchmarks.cuda_latency import GRAPH_LENGTH, SIZE, increment, new_kernels
from benchmarks.harness import Result, Unavailable, best_times
from cubelet.codegen import spirv

ELEMENTS = 128 << 20
SIDE = 8192
TILE = 32
MATMUL_SIDE = 4096
MATMUL_FLOPS = 150e12
LOADS_PER_UNIT = 16
HALVES = 8  # In one 128-bit access.


@cb.kernel
def total(x, out):
    partial = cb.shared(cb.CUBE_DIM // cb.PLANE_DIM, cb.f32)
    quads = x.vectorized(4)
    mine = 0.0
    for k in cb.unroll(range(LOADS_PER_UNIT)):
        mine += quads[(cb.CUBE_POS * LOADS_PER_UNIT + k) * cb.CUBE_DIM + cb.UNIT_POS].sum()
    mine = cb.plane_sum(mine)
    if cb.plane_elect():
        partial[cb.PLANE_POS] = mine
    cb.sync_cube()
    if cb.UNIT_POS == 0:
        cb.atomic_add(out, 0, sum(partial[p] for p in range(len(partial))))


@cb.kernel
def transpose(x, out):
    tile = cb.shared((TILE, TILE + 1), cb.f32)
    top, left = cb.CUBE_POS_X * TILE, cb.CUBE_POS_Y * TILE
    i, j = cb.UNIT_POS_Y, cb.UNIT_POS_X
    for k in cb.unroll(range(0, TILE, cb.CUBE_DIM_Y)):
        tile[i + k, j] = x[top + i + k, left + j]
    cb.sync_cube()
    for k in cb.unroll(range(0, TILE, cb.CUBE_DIM_Y)):
        out[left + i + k, top + j] = tile[j, i + k]


class Tiling(NamedTuple):
    """A cube makes `rows` x `columns` of the product, `depth` terms at a time."""

    rows: int = 128
    columns: int = 256
    depth: int = 16
    plane_rows: int = 64
    plane_columns: int = 64

    @property
    def planes(self):
        return self.rows * self.columns // (self.plane_rows * self.plane_columns)


def pieces(rows, columns):
    """The row and vector of each piece of a tile that this unit moves."""
    width = columns // HALVES
    row, vector = divmod(cb.UNIT_POS, width)
    return [(row + k, vector) for k in range(0, rows, cb.CUBE_DIM // width)]


def fetch(x, top, left, rows, columns):
    return [x.vectorized(HALVES)[top + i, left // HALVES + j] for i, j in pieces(rows, columns)]


def put(tile, vectors, rows, columns):
    for (i, j), vector in zip(pieces(rows, columns), vectors, strict=True):
        tile.vectorized(HALVES)[i, j] = vector


@cb.kernel
def matmul(a, b, out, t: cb.Comptime[Tiling]):
    s = cb.matrix_shape(cb.f16)
    # Two of each, to fill one while the other is read. Padding spreads rows over the banks.
    a_tiles = cb.shared((2, t.rows, t.depth + HALVES), cb.f16, align=16)
    b_tiles = cb.shared((2, t.depth, t.columns + HALVES), cb.f16, align=16)
    top, left = cb.CUBE_POS_Y * t.rows, cb.CUBE_POS_X * t.columns
    down, across = divmod(cb.PLANE_POS, t.columns // t.plane_columns)
    rows = [down * t.plane_rows + i for i in range(0, t.plane_rows, s.m)]
    columns = [across * t.plane_columns + j for j in range(0, t.plane_columns, s.n)]
    sums = [[cb.fill_accumulator(s) for _ in columns] for _ in rows]

    put(a_tiles[0], fetch(a, top, 0, t.rows, t.depth), t.rows, t.depth)
    put(b_tiles[0], fetch(b, 0, left, t.depth, t.columns), t.depth, t.columns)
    steps = a.shape[1] // t.depth
    for step in range(steps):
        cb.sync_cube()
        ahead = min(step + 1, steps - 1) * t.depth
        next_a = fetch(a, top, ahead, t.rows, t.depth)
        next_b = fetch(b, ahead, left, t.depth, t.columns)
        for k in cb.unroll(range(0, t.depth, s.k)):
            xs = [cb.load_a(s, a_tiles[step % 2], row, k) for row in rows]
            ys = [cb.load_b(s, b_tiles[step % 2], k, column) for column in columns]
            sums = [
                [cb.mma(x, y, c) for y, c in zip(ys, line, strict=True)]
                for x, line in zip(xs, sums, strict=True)
            ]
        put(a_tiles[1 - step % 2], next_a, t.rows, t.depth)
        put(b_tiles[1 - step % 2], next_b, t.depth, t.columns)

    for row, line in zip(rows, sums, strict=True):
        for column, c in zip(columns, line, strict=True):
            c.store(out, top + row, left + column)


def matmul_launch(device, rows, columns, t):
    return matmul[(columns // t.columns, rows // t.rows), t.planes * device.limits.plane_dim]


def copy_rate(cuda, torch):
    """Bytes a second, read and written, of a device copy."""
    source = torch.randn(ELEMENTS, device="cuda")
    destination = torch.empty_like(source)
    return 2 * source.nbytes / device_times(cuda, lambda: destination.copy_(source))[0]


def bandwidth(device, rate):
    def result(name, work, nbytes, target):
        (ours,) = device_times(device, work)
        note = f"{nbytes / ours / 1e9:.0f} GB/s"
        return Result(name, ours, "as many bytes copied", nbytes / rate, target, note)

    host = np.random.default_rng(0).random((2, ELEMENTS), np.float32)
    for dtype in (cb.bf16, cb.f32):
        hx, hy = host.astype(dtype, copy=False)
        x, y = (cb.asarray(array, device=device) for array in (hx, hy))
        saxpy.over(ELEMENTS)(0.5, x, y)
        expected = np.float32(0.5) * hx.astype(np.float32) + hy.astype(np.float32)
        assert (y.numpy() == expected.astype(dtype)).all()
        work = lambda x=x, y=y: saxpy.over(ELEMENTS)(0.5, x, y)  # noqa: E731
        yield result(f"saxpy {dtype} 128M", work, 3 * hx.nbytes, 0.92)

    out, summing = cb.zeros(1, device=device), total[ELEMENTS // (256 * 4 * LOADS_PER_UNIT), 256]
    summing(x, out)
    np.testing.assert_allclose(out.item(), hx.sum(dtype=np.float64), rtol=1e-4)
    yield result("sum f32 128M", lambda: summing(x, out), hx.nbytes, 0.9)

    square = hx[: SIDE * SIDE].reshape(SIDE, SIDE)
    source, turned = cb.asarray(square, device=device), cb.empty((SIDE, SIDE), device=device)
    turning = transpose[(SIDE // TILE, SIDE // TILE), (TILE, 4)]
    turning(source, turned)
    assert (turned.numpy() == square.T).all()
    yield result("transpose f32 8192", lambda: turning(source, turned), 2 * square.nbytes, 0.9)


def multiplying(device, cuda, torch):
    side, tiling = MATMUL_SIDE, Tiling()
    ta, tb = (torch.randn(side, side, device="cuda", dtype=torch.float16) for _ in range(2))
    a, b = (cb.asarray(t.cpu().numpy(), device=device) for t in (ta, tb))
    out, launch = cb.empty((side, side), device=device), matmul_launch(device, side, side, tiling)
    launch(a, b, out, tiling)
    assert abs(out.numpy() - (ta.double() @ tb.double()).cpu().numpy()).max() < 0.02
    (ours,) = device_times(device, lambda: launch(a, b, out, tiling))
    (cublas,) = device_times(cuda, lambda: ta @ tb)
    flops = 2 * side**3
    note = f"{flops / ours / 1e12:.0f} TFLOP/s; cuBLAS {flops / cublas / 1e12:.0f}"
    yield Result("matmul f16 4096", ours, "150 TFLOP/s", flops / MATMUL_FLOPS, 1.0, note)


def launching(device, torch):
    x, y = np.random.default_rng(0).random((2, SIZE), np.float32)
    with tempfile.TemporaryDirectory() as folder:
        kernels, factor = new_kernels(folder)
        mx, my, out = (cb.asarray(array, device=device) for array in (x, y, x))
        tx, ty, theirs = (torch.tensor(array, device="cuda") for array in (x, y, x))
        ours, triton = best_times(
            lambda: kernels.in_cubelet.over(SIZE)(mx, my, out),
            lambda: kernels.in_triton[(SIZE // 256,)](tx, ty, theirs, SIZE),
            rounds=15,
            calls=2000,
        )
    np.testing.assert_allclose(out.numpy(), x * factor + y, rtol=1e-6)
    yield Result("launch, 3 tensors", ours, "Triton", triton, 3.0)


def replaying(device):
    def launches():
        for _ in range(GRAPH_LENGTH):
            increment.over(SIZE)(counts)

    counts = cb.zeros(SIZE, device=device)
    with cb.graph() as graph:
        launches()
    graph.replay()
    assert (counts.numpy() == GRAPH_LENGTH).all()
    ours, plain = best_times(
        lambda: (graph.replay(), device.sync()), lambda: (launches(), device.sync()), calls=20
    )
    yield Result(f"graph of {GRAPH_LENGTH} kernels, to its end", ours, "plain launches", plain)


@cb.kernel
def chain(x, length: cb.Comptime[int]):
    value = x[cb.ABSOLUTE_POS]
    for k in cb.unroll(range(length)):
        if value > k:
            x[k] = value
        value = value * 0.5 + k
    x[cb.ABSOLUTE_POS] = value


def generating():
    x = np.zeros(4096, np.float32)
    short, long = (chain[1, 64].compile(x, n, target="spirv").kernel for n in (100, 1000))
    times = best_times(lambda: spirv.generate(short), lambda: spirv.generate(long))
    ops = [sum(1 for _ in kernel.body.walk()) for kernel in (short, long)]
    note = f"{times[1] / ops[1] * 1e6:.1f} µs an op"
    linear = times[0] * ops[1] / ops[0]
    yield Result(
        f"IR to SPIR-V, {ops[1]} ops", times[1], f"{ops[0]} ops, scaled", linear, 0.83, note
    )


def run():
    yield from generating()
    try:
        device = cb.device("vulkan")
    except cb.DeviceError as error:
        raise Unavailable(str(error)) from None
    cuda, torch, _ = open_cuda()
    yield from bandwidth(device, copy_rate(cuda, torch))
    yield from multiplying(device, cuda, torch)
    yield from launching(device, torch)
    yield from replaying(device)
