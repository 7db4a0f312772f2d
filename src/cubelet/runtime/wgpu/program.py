"""Compute pipelines, and the bind groups that they share."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cubelet.codegen.wgsl.bindings import storage_bindings, uniform_bytes, views_of
from cubelet.errors import DeviceError
from cubelet.runtime.device import Buffer, Grid, Program
from cubelet.runtime.wgpu.native import ffi, lib, struct, view_of
from cubelet.runtime.wgpu.queue import Queue

if TYPE_CHECKING:
    from cubelet.compiler import Compiled

_KEPT_GROUPS = 4096
_ENTRY_POINT = b"main"


class BindGroups:
    """Hold the queue's lock around every method."""

    def __init__(self, queue: Queue, status: Buffer, limit: int) -> None:
        self.status = status
        self.limit = limit
        """How many storage buffers a kernel may have."""
        self.cache: dict[tuple[Any, ...], Any] = {}
        """By layout and buffers."""
        self._queue = queue
        self._layouts: dict[tuple[tuple[bool, ...], int], Any] = {}
        # For empty tensors. One buffer cannot be both read-only and writable in a dispatch.
        self._placeholders = [queue.create_buffer(16, lib.WGPUBufferUsage_Storage) for _ in "rw"]

    def layout(self, writable: tuple[bool, ...], uniform_bytes: int) -> Any:
        if (writable, uniform_bytes) not in self._layouts:
            modes = (lib.WGPUBufferBindingType_ReadOnlyStorage, lib.WGPUBufferBindingType_Storage)
            buffers = [{"type": modes[flag]} for flag in writable]
            if uniform_bytes:
                buffers.append({"type": lib.WGPUBufferBindingType_Uniform, "hasDynamicOffset": 1})
            entries = ffi.new(
                "WGPUBindGroupLayoutEntry[]",
                [
                    {"binding": number, "visibility": lib.WGPUShaderStage_Compute, "buffer": buffer}
                    for number, buffer in enumerate(buffers)
                ],
            )
            descriptor = struct(
                "BindGroupLayoutDescriptor", entryCount=len(entries), entries=entries
            )
            layout = lib.wgpuDeviceCreateBindGroupLayout(self._queue.device, descriptor)
            self._queue.check("lay out a kernel's tensors")
            self._layouts[writable, uniform_bytes] = layout
        return self._layouts[writable, uniform_bytes]

    def create(
        self, buffers: Sequence[Buffer | None], writable: tuple[bool, ...], uniform_bytes: int
    ) -> Any:
        if len(self.cache) >= _KEPT_GROUPS:
            self.clear()
        ranges = [
            (buffer.handle, buffer.nbytes) if buffer else (self._placeholders[flag], 16)
            for buffer, flag in zip(buffers, writable, strict=True)
        ]
        if uniform_bytes:
            ranges.append((self._queue.uniform_ring, uniform_bytes))
        entries = ffi.new(
            "WGPUBindGroupEntry[]",
            [
                {"binding": n, "buffer": handle, "size": size}
                for n, (handle, size) in enumerate(ranges)
            ],
        )
        layout = self.layout(writable, uniform_bytes)
        descriptor = struct(
            "BindGroupDescriptor", layout=layout, entryCount=len(entries), entries=entries
        )
        group = lib.wgpuDeviceCreateBindGroup(self._queue.device, descriptor)
        self._queue.check("bind a launch's tensors")
        return group

    def clear(self) -> None:
        """Lets go of every group, and so of the buffers in them."""
        while self.cache:
            lib.wgpuBindGroupRelease(self.cache.popitem()[1])


class WgpuProgram(Program):
    def __init__(self, compiled: Compiled, queue: Queue, groups: BindGroups) -> None:
        super().__init__(compiled)
        kernel = compiled.kernel
        bindings = storage_bindings(views_of(kernel))
        if len(bindings) > groups.limit:
            raise DeviceError(
                f"kernel {kernel.name!r} needs {len(bindings)} storage buffers, and this device "
                f"has {groups.limit}. Pass fewer tensors, or views of one: those share a binding."
            )
        self._queue, self._groups = queue, groups
        # The status words follow the launch's buffers.
        self._arguments = [-1 if v.memory.argument is None else v.memory.argument for v in bindings]
        self._writable = tuple(view.writable for view in bindings)
        self._uniform_bytes = uniform_bytes(kernel, compiled.layout)
        code = compiled.code.encode()
        with queue.lock:
            self._layout = groups.layout(self._writable, self._uniform_bytes)
            self._pipeline = self._create_pipeline(code)

    def _create_pipeline(self, code: bytes) -> Any:
        queue, doing = self._queue, f"compile kernel {self.compiled.kernel.name!r}"
        chain = {"sType": lib.WGPUSType_ShaderSourceWGSL}
        source = struct("ShaderSourceWGSL", chain=chain, code=view_of(code))
        descriptor = struct("ShaderModuleDescriptor", nextInChain=ffi.addressof(source.chain))
        # The kernel has its own bounds checks, which raise. wgpu's would only add to their cost.
        unchecked = lib.WGPUShaderRuntimeChecks_None
        module = lib.wgpuDeviceCreateShaderModuleTrusted(queue.device, descriptor, unchecked)
        group_layouts = ffi.new("WGPUBindGroupLayout[]", [self._layout])
        descriptor = struct(
            "PipelineLayoutDescriptor",
            bindGroupLayoutCount=1,
            bindGroupLayouts=group_layouts,
            immediateSize=0 if self._uniform_bytes else self.compiled.layout.size,
        )
        layout = lib.wgpuDeviceCreatePipelineLayout(queue.device, descriptor)
        try:
            queue.check(doing)
            stage = {"module": module, "entryPoint": view_of(_ENTRY_POINT)}
            descriptor = struct("ComputePipelineDescriptor", layout=layout, compute=stage)
            pipeline = lib.wgpuDeviceCreateComputePipeline(queue.device, descriptor)
            weakref.finalize(
                self, queue.discarded.append, (lib.wgpuComputePipelineRelease, pipeline)
            )
            queue.check(doing)
        finally:
            lib.wgpuShaderModuleRelease(module)
            lib.wgpuPipelineLayoutRelease(layout)
        return pipeline

    def launch(self, block: bytes, grid: Grid, buffers: Sequence[Buffer | None]) -> None:
        queue, groups = self._queue, self._groups
        bound = tuple(map((*buffers, groups.status).__getitem__, self._arguments))
        key = (self._layout, bound)
        with queue.lock:
            group = groups.cache.get(key)
            if group is None:
                group = groups.create(bound, self._writable, self._uniform_bytes)
                groups.cache[key] = group
            queue.dispatch(self._pipeline, group, block, self._uniform_bytes, grid)
