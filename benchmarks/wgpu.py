"""The wgpu device beside hand-written WGSL, dispatched through wgpu-py."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

import cubelet as cb
from benchmarks.harness import Result, Unavailable, best_times

CUBE = 256
SUM_CUBES = 4096

SAXPY = """
@group(0) @binding(0) var<storage, read> x: array<vec4<f32>>;
@group(0) @binding(1) var<storage, read> y: array<vec4<f32>>;
@group(0) @binding(2) var<storage, read_write> out: array<vec4<f32>>;
@compute @workgroup_size(256) fn main(@builtin(global_invocation_id) id: vec3<u32>) {
  let i = id.y * 32768u * 256u + id.x;
  if i < arrayLength(&x) { out[i] = 2.0 * x[i] + y[i]; }
}"""

SUM = """
@group(0) @binding(0) var<storage, read> x: array<ELEMENT>;
@group(0) @binding(1) var<storage, read_write> out: array<f32>;
var<workgroup> partial: array<f32, 256>;
@compute @workgroup_size(256) fn main(
  @builtin(local_invocation_index) unit: u32,
  @builtin(workgroup_id) cube: vec3<u32>,
  @builtin(num_workgroups) count: vec3<u32>,
) {
  var total = ELEMENT();
  for (var i = cube.x * 256u + unit; i < arrayLength(&x); i += count.x * 256u) { total += x[i]; }
  partial[unit] = TOTAL;
  for (var half = 128u; half > 0u; half >>= 1u) {
    workgroupBarrier();
    if unit < half { partial[unit] += partial[unit + half]; }
  }
  if unit == 0u { out[cube.x] = partial[0]; }
}"""


@cb.kernel
def saxpy(a: float, x: cb.Tensor, y: cb.Tensor, out: cb.Tensor):
    i = cb.ABSOLUTE_POS
    out[i] = a * x[i] + y[i]


@cb.kernel
def partial_sums(x: cb.Tensor, out: cb.Tensor, width: cb.Comptime[int]):
    partial = cb.shared(cb.CUBE_DIM, cb.f32)
    items = x.vectorized(width) if width > 1 else x
    total = 0.0
    for i in range(cb.ABSOLUTE_POS, len(items), cb.CUBE_COUNT * cb.CUBE_DIM):
        total += items[i].sum() if width > 1 else items[i]
    unit = cb.UNIT_POS
    partial[unit] = total
    for half in (128, 64, 32, 16, 8, 4, 2, 1):
        cb.sync_cube()
        if unit < half:
            partial[unit] += partial[unit + half]
    if unit == 0:
        out[cb.CUBE_POS] = partial[0]


class Peer:
    """wgpu-py, used the plain way: a bind group, a pass and a submission for each dispatch."""

    def __init__(self) -> None:
        import wgpu

        adapter = wgpu.gpu.request_adapter_sync(power_preference="high-performance")
        self.device = adapter.request_device_sync()
        self._fence = self.buffer(np.zeros(4, np.float32))

    def buffer(self, array):
        return self.device.create_buffer_with_data(data=array, usage="STORAGE|COPY_SRC")

    def read(self, buffer):
        return np.frombuffer(self.device.queue.read_buffer(buffer), np.float32)

    def sync(self) -> None:
        self.read(self._fence)

    def launcher(self, code, grid, *buffers):
        device = self.device
        stage = {"module": device.create_shader_module(code=code), "entry_point": "main"}
        pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
        layout = pipeline.get_bind_group_layout(0)
        entries = [{"binding": k, "resource": {"buffer": one}} for k, one in enumerate(buffers)]

        def launch(times=1):
            encoder = device.create_command_encoder()
            compute = encoder.begin_compute_pass()
            compute.set_pipeline(pipeline)
            compute.set_bind_group(0, device.create_bind_group(layout=layout, entries=entries))
            for _ in range(times):
                compute.dispatch_workgroups(*grid)
            compute.end()
            device.queue.submit([encoder.finish()])

        return launch


def repeated(launch, times, sync):
    def work():
        for _ in range(times):
            launch()
        sync()

    return work


def bandwidth(name, nbytes, device, ours, peer, theirs) -> Result:
    """The peer's dispatches share one submission, so that both times are the GPU's."""
    times = 2 if device.is_software else 100
    works = repeated(ours, times, device.sync), repeated(lambda: theirs(times), 1, peer.sync)
    own, other = (seconds / times for seconds in best_times(*works, rounds=3))
    note = f"{nbytes / own / 1e9:,.0f} against {nbytes / other / 1e9:,.0f} GB/s"
    return Result(name, own, "hand-written WGSL", other, 0.9, note)


def saxpy_launchers(device, peer, x, y):
    on_device = [cb.asarray(array, device=device) for array in (x, y, np.zeros_like(x))]
    buffers = [peer.buffer(array) for array in (x, y, np.zeros_like(x))]
    cubes, size = cb.cdiv(len(x), 4 * CUBE), len(x)
    theirs = peer.launcher(SAXPY, (min(cubes, 32768), cb.cdiv(cubes, 32768)), *buffers)
    ours_x, ours_y, out = on_device

    def ours():
        saxpy.over(size)(2.0, ours_x, ours_y, out)

    ours()
    theirs()
    assert np.array_equal(out.numpy(), 2 * x + y)
    assert np.array_equal(peer.read(buffers[2]), 2 * x + y)
    return ours, theirs


def sum_launchers(device, peer, x, width):
    ours_x, out = cb.asarray(x, device=device), cb.empty(SUM_CUBES, cb.f32, device)
    buffers = peer.buffer(x), peer.buffer(np.zeros(SUM_CUBES, np.float32))
    element, total = ("vec4<f32>", "dot(total, vec4(1.0))") if width > 1 else ("f32", "total")
    code = SUM.replace("ELEMENT", element).replace("TOTAL", total)
    theirs = peer.launcher(code, (SUM_CUBES,), *buffers)

    def ours():
        partial_sums[SUM_CUBES, CUBE](ours_x, out, width)

    ours()
    theirs()
    for sums in (out.numpy(), peer.read(buffers[1])):
        np.testing.assert_allclose(sums.sum(dtype=float), x.sum(dtype=float), rtol=1e-6)
    return ours, theirs


def run() -> Iterator[Result]:
    try:
        device = cb.device("wgpu")
    except cb.DeviceError as error:
        raise Unavailable(str(error)) from error
    peer = Peer()
    millions = 4 if device.is_software else 64
    x, y = np.random.default_rng(0).random((2, millions << 20), np.float32)

    ours, theirs = saxpy_launchers(device, peer, x[:1024], y[:1024])
    works = repeated(ours, 2000, device.sync), repeated(theirs, 2000, peer.sync)
    own, other = (seconds / 2000 for seconds in best_times(*works, rounds=3))
    yield Result("wgpu launch, 3 tensors", own, "wgpu-py dispatch", other, 5, device.description)

    ours, theirs = saxpy_launchers(device, peer, x, y)
    yield bandwidth(f"wgpu saxpy f32 {millions}M", 3 * x.nbytes, device, ours, peer, theirs)
    for width in (1, 4):
        ours, theirs = sum_launchers(device, peer, x, width)
        name = f"wgpu sum f32 {millions}M, loads of {width}"
        yield bandwidth(name, x.nbytes, device, ours, peer, theirs)
