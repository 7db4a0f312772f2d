"""Finds the adapters that can be trusted, and describes each as a compiler target."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from cubelet.codegen.wgsl import IMMEDIATE_BYTES
from cubelet.errors import DeviceError
from cubelet.ir.target import Limits, Target
from cubelet.ir.types import F64, I64, STORAGE_TYPES, U64
from cubelet.runtime.lavapipe import REFUSAL, is_old_lavapipe
from cubelet.runtime.wgpu.native import NULL, ffi, lib, struct, text_of

_VULKAN, _METAL, _DIRECT3D = 1, 4, 8  # WGPUInstanceBackend, whose shifts cffi cannot read
_DISCARD_LABELS = 4  # WGPUInstanceFlag
_NVIDIA, _AMD, _APPLE, _INTEL = 0x10DE, 0x1002, 0x106B, 0x8086
_NARROWEST_SUBGROUP = {_NVIDIA: 32, _AMD: 32, _APPLE: 32, _INTEL: 8}
_LARGEST_BUFFER = (1 << 31) - 256  # Offsets are i32s, even of bytes.
_REMEDY = (
    "Install your GPU's Vulkan driver and the Vulkan loader (libvulkan1 on Debian), or use the "
    "cpu device. To test with no GPU, install conda-forge's mesa-lavapipe and libvulkan-loader, "
    "and point VK_DRIVER_FILES at its lvp_icd file."
)
_FEATURES = {
    "timestamps": lib.WGPUFeatureName_TimestampQuery,
    "immediates": lib.WGPUNativeFeature_Immediates,
    "subgroups": lib.WGPUNativeFeature_Subgroup,
    "subgroup_barrier": lib.WGPUNativeFeature_SubgroupBarrier,
    "i64": lib.WGPUNativeFeature_ShaderInt64,
    "f64": lib.WGPUNativeFeature_ShaderF64,
    "atomic_64": lib.WGPUNativeFeature_ShaderInt64AtomicAllOps,
    "atomic_add_f32": lib.WGPUNativeFeature_ShaderFloat32Atomic,
}
_BEST_FIRST = (
    lib.WGPUAdapterType_DiscreteGPU,
    lib.WGPUAdapterType_IntegratedGPU,
    lib.WGPUAdapterType_Unknown,
    lib.WGPUAdapterType_CPU,
)
_BACKENDS = {
    lib.WGPUBackendType_Vulkan: "Vulkan",
    lib.WGPUBackendType_Metal: "Metal",
    lib.WGPUBackendType_D3D12: "Direct3D 12",
}


class Adapter:
    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.info, self.limits = struct("AdapterInfo"), struct("Limits")
        lib.wgpuAdapterGetInfo(handle, self.info)
        lib.wgpuAdapterGetLimits(handle, self.limits)
        hardware, driver = text_of(self.info.device), text_of(self.info.description)
        self.description = f"{hardware}, {_BACKENDS[self.info.backendType]} {driver}".strip()
        self.is_software: bool = self.info.adapterType == lib.WGPUAdapterType_CPU
        self.features = {
            name: code
            for name, code in _FEATURES.items()
            if lib.wgpuAdapterHasFeature(handle, code)
        }

    def _subgroup_size(self) -> tuple[int, bool]:
        """The least size, and whether it is the only one. wgpu-native 29 reports zero for both."""
        if "subgroups" not in self.features:
            return 1, True
        if vectors := re.search(r"llvmpipe.* (\d+) bits", self.description):
            return int(vectors[1]) // 32, True
        return _NARROWEST_SUBGROUP.get(self.info.vendorID, 4), self.info.vendorID == _NVIDIA

    def target(self) -> Target:
        info, limits = self.info, self.limits
        features = {"naga", *self.features} - {"timestamps", "subgroups", "i64", "f64"}
        if limits.maxImmediateSize < IMMEDIATE_BYTES:
            features.discard("immediates")
        if "atomic_64" in features:
            features.add("shared_atomic_64")
        if "llvmpipe" in self.description:  # Its subgroup barrier waits for the whole cube.
            features = features - {"subgroup_barrier"} | {"lockstep"}
        plane_dim, is_fixed = self._subgroup_size()
        if not is_fixed:
            features.add("varying_subgroups")
        if info.backendType == lib.WGPUBackendType_Vulkan:
            features.add("component_stores")
            if info.vendorID == _NVIDIA:
                features |= {"fused_fma", "started_cubes_run"}
        dtypes = {dtype for dtype in STORAGE_TYPES if dtype.bits <= 32}
        if "i64" in self.features:
            dtypes |= {I64, U64, F64} if "f64" in self.features else {I64, U64}
        largest = min(limits.maxStorageBufferBindingSize, limits.maxBufferSize, _LARGEST_BUFFER)
        count = limits.maxComputeWorkgroupsPerDimension
        ours = Limits(
            plane_dim=plane_dim,
            max_cube_dim=min(
                limits.maxComputeInvocationsPerWorkgroup, limits.maxComputeWorkgroupSizeX
            ),
            max_cube_count=(count, count, count),
            max_shared_bytes=limits.maxComputeWorkgroupStorageSize,
            max_buffer_bytes=largest - largest % 16,
            multiprocessors=0,
        )
        return Target("wgsl", ours, frozenset(dtypes), features=frozenset(features))


@cache
def instance() -> Any:
    """Cubelet's own, which never loads OpenGL."""
    extras = struct(
        "InstanceExtras",
        chain={"sType": lib.WGPUSType_InstanceExtras},
        backends=_VULKAN | _METAL | _DIRECT3D,
        flags=_DISCARD_LABELS,
    )
    descriptor = struct("InstanceDescriptor", nextInChain=ffi.addressof(extras.chain))
    return lib.wgpuCreateInstance(descriptor)


def find_adapters() -> list[Adapter]:
    """Best first. Raises `DeviceError` where there is none."""
    handles = ffi.new("WGPUAdapter[]", lib.wgpuInstanceEnumerateAdapters(instance(), NULL, NULL))
    lib.wgpuInstanceEnumerateAdapters(instance(), NULL, handles)
    found = [Adapter(handle) for handle in handles]
    if not found:
        raise DeviceError(
            "wgpu found no Vulkan, Metal or Direct3D 12 driver. Cubelet does not use OpenGL, "
            f"whose drivers give wrong results. {_REMEDY}"
        )
    trusted = [adapter for adapter in found if not is_old_lavapipe(adapter.description)]
    if not trusted:
        raise DeviceError(f"wgpu found only {found[0].description}, which {REFUSAL}.")
    return sorted(trusted, key=lambda adapter: _BEST_FIRST.index(adapter.info.adapterType))
