"""The host's cost of a launch on three small tensors, through the public API."""

from __future__ import annotations

import importlib.util
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import cubelet as cb
from benchmarks.harness import Result

LENGTH = 256
CALLS = 2000


@cb.kernel
def add(x: cb.Tensor, y: cb.Tensor, z: cb.Tensor):
    i = cb.ABSOLUTE_POS
    z[i] = x[i] + y[i]


def per_call(*works: Callable[[], object], sync: Callable[[], object] = tuple) -> list[float]:
    """The least seconds a call takes in a run of many, with the wait for all of them included."""
    best = [math.inf] * len(works)
    for _ in range(10):
        for position, work in enumerate(works):
            start = time.perf_counter()
            for _ in range(CALLS):
                work()
            sync()
            best[position] = min(best[position], (time.perf_counter() - start) / CALLS)
    return best


def inputs() -> list[np.ndarray]:
    x, y = np.random.default_rng(0).random((2, LENGTH), dtype=np.float32)
    return [x, y, np.zeros_like(x)]


def compare(
    label: str,
    arrays: list[Any],
    read: Callable[[Any], np.ndarray],
    peers: list[tuple[str, Callable[[], object], float | None]],
    sync: Callable[[], object] = tuple,
) -> Iterator[Result]:
    x, y, z = arrays
    forms = {
        "over": lambda: add.over(LENGTH)(x, y, z),
        "cubes": lambda: add[1, LENGTH](x, y, z),
    }
    times = per_call(*forms.values(), *(work for _, work, _ in peers), sync=sync)
    for (form, work), ours in zip(forms.items(), times, strict=False):
        z[:] = 0
        work()
        np.testing.assert_array_equal(read(z), read(x) + read(y))
        for (name, _, target), peer in zip(peers, times[len(forms) :], strict=True):
            yield Result(f"launch, {label}, {form}", ours, name, peer, target)


def on_the_host() -> Iterator[Result]:
    import numba

    @numba.njit(parallel=True)
    def twin(x, y, z):
        for i in numba.prange(len(x)):
            z[i] = x[i] + y[i]

    x, y, z = inputs()
    peers = [("Numba parallel", lambda: twin(x, y, z), 1.0)]
    yield from compare("NumPy arrays", inputs(), np.asarray, peers)
    tensors = [cb.asarray(array, device="cpu") for array in inputs()]
    yield from compare("cpu tensors", tensors, cb.Tensor.numpy, peers)
    if importlib.util.find_spec("torch"):
        import torch

        a, b, c = arrays = [torch.from_numpy(array) for array in inputs()]
        peers = [("torch.add", lambda: torch.add(a, b, out=c), None)]
        yield from compare("torch CPU tensors", arrays, np.asarray, peers)


def plain_wgpu_dispatch() -> tuple[Callable[[], None], Callable[[], object]]:
    """A dispatch as wgpu-py's guide writes it, and a function that waits for it."""
    import wgpu

    device = wgpu.gpu.request_adapter_sync(
        power_preference="high-performance"
    ).request_device_sync()
    code = """
        @group(0) @binding(0) var<storage, read> x: array<f32>;
        @group(0) @binding(1) var<storage, read> y: array<f32>;
        @group(0) @binding(2) var<storage, read_write> z: array<f32>;
        @compute @workgroup_size(256) fn main(@builtin(global_invocation_id) i: vec3<u32>) {
            z[i.x] = x[i.x] + y[i.x];
        }"""
    stage = {"module": device.create_shader_module(code=code), "entry_point": "main"}
    pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
    layout = pipeline.get_bind_group_layout(0)
    usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
    buffers = [device.create_buffer_with_data(data=array, usage=usage) for array in inputs()]
    entries = [{"binding": k, "resource": {"buffer": one}} for k, one in enumerate(buffers)]

    def dispatch() -> None:
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, device.create_bind_group(layout=layout, entries=entries))
        compute.dispatch_workgroups(1)
        compute.end()
        device.queue.submit([encoder.finish()])

    return dispatch, lambda: device.queue.read_buffer(buffers[2])


def on_a_gpu(device: cb.Device, peers: list[Any], *waits: Callable[[], object]) -> Iterator[Result]:
    tensors = [cb.asarray(array, device=device) for array in inputs()]

    def sync() -> None:
        for wait in (device.sync, *waits):
            wait()

    yield from compare(device.name, tensors, cb.Tensor.numpy, peers, sync)


def beside_cuda_peers(present: dict[str, cb.Device]) -> Iterator[Result]:
    import cupy
    import torch

    from benchmarks._triton_add import add as triton_add

    a, b, c = torch_tensors = [torch.from_numpy(array).cuda() for array in inputs()]
    cupy_arrays = tuple(map(cupy.asarray, inputs()))
    raw = cupy.RawKernel(
        """extern "C" __global__ void add(const float* x, const float* y, float* z) {
            z[threadIdx.x] = x[threadIdx.x] + y[threadIdx.x];
        }""",
        "add",
    )
    triton = ("Triton", lambda: triton_add[(1,)](a, b, c, LENGTH))
    raw_kernel = ("CuPy RawKernel", lambda: raw((1,), (LENGTH,), cupy_arrays))
    wait = torch.cuda.synchronize
    yield from on_a_gpu(present["cuda"], [(*triton, 3.0), (*raw_kernel, 1.0)], wait)
    if "vulkan" in present:
        yield from on_a_gpu(present["vulkan"], [(*triton, 3.0)], wait)
    yield from compare(
        "torch CUDA", torch_tensors, lambda t: t.cpu().numpy(), [(*triton, 2.0)], wait
    )
    yield from compare("CuPy", list(cupy_arrays), cupy.asnumpy, [(*raw_kernel, None)], wait)


def run() -> Iterator[Result]:
    present = {device.name.partition(":")[0]: device for device in reversed(cb.devices())}
    if "cuda" in present:
        yield from beside_cuda_peers(present)
    if "wgpu" in present:
        dispatch, wait = plain_wgpu_dispatch()
        yield from on_a_gpu(present["wgpu"], [("plain wgpu-py", dispatch, 5.0)], wait)
        if "vulkan" in present:
            yield from on_a_gpu(present["vulkan"], [("plain wgpu-py", dispatch, None)], wait)
    yield from on_the_host()
