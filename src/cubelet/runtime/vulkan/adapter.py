"""What a physical device can do, as its driver reports it."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from cubelet.errors import DeviceError
from cubelet.ir import types
from cubelet.ir.target import Limits, MatrixShape, Target
from cubelet.runtime import lavapipe
from cubelet.runtime.vulkan import vk
from cubelet.runtime.vulkan.loader import API_VERSION, Commands, listed
from cubelet.runtime.vulkan.structs import Struct, chain, strings

_REQUIRED = (
    "shaderInt64",
    "bufferDeviceAddress",
    "timelineSemaphore",
    "vulkanMemoryModel",
    "shaderSubgroupExtendedTypes",
    "subgroupSizeControl",
    "computeFullSubgroups",
    "workgroupMemoryExplicitLayout",
)
_SUBGROUP_OPERATIONS = (
    vk.SUBGROUP_FEATURE_BASIC_BIT
    | vk.SUBGROUP_FEATURE_VOTE_BIT
    | vk.SUBGROUP_FEATURE_ARITHMETIC_BIT
    | vk.SUBGROUP_FEATURE_BALLOT_BIT
    | vk.SUBGROUP_FEATURE_SHUFFLE_BIT
)
# Each ability that is used where present, and the Vulkan features that together make it.
_OPTIONAL = {
    "f64": ("shaderFloat64",),
    "storage_16": (
        "shaderInt16",
        "shaderFloat16",
        "storageBuffer16BitAccess",
        "workgroupMemoryExplicitLayout16BitAccess",
    ),
    "storage_8": (
        "shaderInt8",
        "storageBuffer8BitAccess",
        "workgroupMemoryExplicitLayout8BitAccess",
        # Two bytes move as one.
        "shaderInt16",
        "storageBuffer16BitAccess",
        "workgroupMemoryExplicitLayout16BitAccess",
    ),
    "atomic_64": ("shaderBufferInt64Atomics",),
    "shared_atomic_64": ("shaderSharedInt64Atomics",),
    "reconvergence": ("shaderMaximalReconvergence",),
    "fma_instruction": ("shaderFmaFloat32", "shaderFmaFloat64"),
    "matrices": ("cooperativeMatrix",),
    "bf16_matrices": ("shaderBFloat16Type", "shaderBFloat16CooperativeMatrix"),
} | {
    f"{prefix}atomic_add_f{bits}": tuple(
        f"shader{space}Float{bits}{kind}" for kind in ("Atomics", "AtomicAdd")
    )
    for prefix, space in (("", "Buffer"), ("shared_", "Shared"))
    for bits in (32, 64)
}
_CORE_FEATURES = (
    vk.PhysicalDeviceVulkan11Features,
    vk.PhysicalDeviceVulkan12Features,
    vk.PhysicalDeviceVulkan13Features,
)
_EXTENSION_FEATURES = {
    "VK_KHR_workgroup_memory_explicit_layout": (
        vk.PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR
    ),
    "VK_EXT_shader_atomic_float": vk.PhysicalDeviceShaderAtomicFloatFeaturesEXT,
    "VK_KHR_shader_maximal_reconvergence": vk.PhysicalDeviceShaderMaximalReconvergenceFeaturesKHR,
    "VK_KHR_shader_fma": vk.PhysicalDeviceShaderFmaFeaturesKHR,
    "VK_KHR_cooperative_matrix": vk.PhysicalDeviceCooperativeMatrixFeaturesKHR,
    "VK_KHR_shader_bfloat16": vk.PhysicalDeviceShaderBfloat16FeaturesKHR,
}
_CORE_PROPERTIES = (
    vk.PhysicalDeviceVulkan11Properties,
    vk.PhysicalDeviceVulkan12Properties,
    vk.PhysicalDeviceVulkan13Properties,
)
_EXTENSION_PROPERTIES = {
    "VK_NV_shader_sm_builtins": vk.PhysicalDeviceShaderSMBuiltinsPropertiesNV,
    "VK_AMD_shader_core_properties2": vk.PhysicalDeviceShaderCoreProperties2AMD,
}
_COMPONENT_TYPES = {
    vk.COMPONENT_TYPE_FLOAT16_KHR: types.F16,
    vk.COMPONENT_TYPE_BFLOAT16_KHR: types.BF16,
    vk.COMPONENT_TYPE_FLOAT32_KHR: types.F32,
    vk.COMPONENT_TYPE_SINT8_KHR: types.I8,
    vk.COMPONENT_TYPE_UINT8_KHR: types.U8,
    vk.COMPONENT_TYPE_SINT32_KHR: types.I32,
    vk.COMPONENT_TYPE_UINT32_KHR: types.U32,
}
_PREFERENCE = (
    vk.PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
    vk.PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
    vk.PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU,
    vk.PHYSICAL_DEVICE_TYPE_OTHER,
    vk.PHYSICAL_DEVICE_TYPE_CPU,
)


def _members(*structs: Struct) -> Iterator[tuple[Struct, str]]:
    for struct in structs:
        for name, *_ in struct._fields_:
            if name not in ("sType", "pNext"):
                yield struct, name


class Adapter:
    def __init__(self, instance: Commands, handle: int) -> None:
        self.instance, self.handle = instance, handle
        basics = vk.PhysicalDeviceProperties()
        instance.vkGetPhysicalDeviceProperties(handle, basics)
        self.name: str = basics.deviceName.decode(errors="replace")
        if basics.apiVersion < API_VERSION:
            raise DeviceError(f"{self.name} lacks Vulkan 1.3. Update its driver")
        found = listed(
            instance.vkEnumerateDeviceExtensionProperties, vk.ExtensionProperties, handle, None
        )
        self._extensions = {extension.extensionName.decode() for extension in found}
        more = self._structs(_CORE_PROPERTIES, _EXTENSION_PROPERTIES)
        instance.vkGetPhysicalDeviceProperties2(handle, chain(vk.PhysicalDeviceProperties2(), more))
        self.properties = SimpleNamespace(
            **{name: getattr(owner, name) for owner, name in _members(basics, basics.limits, *more)}
        )
        self.rank = _PREFERENCE.index(basics.deviceType)
        self.memory = vk.PhysicalDeviceMemoryProperties()
        instance.vkGetPhysicalDeviceMemoryProperties(handle, self.memory)
        self._present = self._read_features()
        self._require_essentials()
        self._abilities = {
            name for name, needs in _OPTIONAL.items() if self._present.issuperset(needs)
        }
        families = listed(
            instance.vkGetPhysicalDeviceQueueFamilyProperties, vk.QueueFamilyProperties, handle
        )
        self.family, self.timestamp_bits = next(
            (number, family.timestampValidBits)
            for number, family in enumerate(families)
            if family.queueFlags & vk.QUEUE_COMPUTE_BIT
        )

    def _structs(self, core: Any, by_extension: dict[str, Any]) -> list[Struct]:
        present = [struct for name, struct in by_extension.items() if name in self._extensions]
        return [struct() for struct in (*core, *present)]

    def _read_features(self) -> set[str]:
        more = self._structs(_CORE_FEATURES, _EXTENSION_FEATURES)
        first = chain(vk.PhysicalDeviceFeatures2(), more)
        self.instance.vkGetPhysicalDeviceFeatures2(self.handle, first)
        return {name for owner, name in _members(first.features, *more) if getattr(owner, name)}

    def _require_essentials(self) -> None:
        properties = self.properties
        if lavapipe.is_old_lavapipe(self.description):
            raise DeviceError(f"{self.description} {lavapipe.REFUSAL}")
        missing = [name for name in _REQUIRED if name not in self._present]
        if ~properties.subgroupSupportedOperations & _SUBGROUP_OPERATIONS:
            missing.append("subgroup arithmetic, ballots and shuffles")
        if not self.fixes_subgroup_size and properties.minSubgroupSize < properties.maxSubgroupSize:
            missing.append("a fixed subgroup size")
        if missing:
            raise DeviceError(
                f"{self.name} lacks {', '.join(missing)}. Update its driver, or use the wgpu device"
            )

    @property
    def description(self) -> str:
        driver = self.properties.driverName + b" " + self.properties.driverInfo
        return f"{self.name}, {driver.decode(errors='replace')}"

    @property
    def fixes_subgroup_size(self) -> bool:
        """Whether the size varies, and a pipeline can choose it."""
        properties = self.properties
        can_choose = properties.requiredSubgroupSizeStages & vk.SHADER_STAGE_COMPUTE_BIT
        return bool(can_choose and properties.minSubgroupSize < properties.maxSubgroupSize)

    def open(self) -> Commands:
        """A logical device with one queue, and only the features that kernels use."""
        wanted = {*_REQUIRED, *(name for ability in self._abilities for name in _OPTIONAL[ability])}
        more = self._structs(_CORE_FEATURES, _EXTENSION_FEATURES)
        features = chain(vk.PhysicalDeviceFeatures2(), more)
        for owner, name in _members(features.features, *more):
            setattr(owner, name, name in wanted)
        extensions = [name for name in _EXTENSION_FEATURES if name in self._extensions]
        queue = vk.DeviceQueueCreateInfo(
            queueFamilyIndex=self.family, queueCount=1, pQueuePriorities=ctypes.c_float(1)
        )
        info = vk.DeviceCreateInfo(
            pNext=features,
            queueCreateInfoCount=1,
            pQueueCreateInfos=queue,
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=strings(extensions),
        )
        handle = ctypes.c_void_p()
        self.instance.vkCreateDevice(self.handle, info, None, ctypes.byref(handle))
        return Commands(handle.value, self.instance.vkGetDeviceProcAddr)

    def target(self) -> Target:
        features = self._abilities | self._float_modes() | {"shared_aliasing"}
        if "round_to_even_16" not in features:
            features.discard("storage_16")
        if self._is_nvidia or "fma_instruction" in features:
            features.add("fused_fma")
        if self.properties.driverID == vk.DRIVER_ID_MESA_LLVMPIPE:
            features |= {"unguarded_uniform_loads", "lockstep"}
        if self.properties.maxPushConstantsSize >= 256:
            features.add("push_constants_256")
        dtypes = {t for t in types.STORAGE_TYPES if t is not types.F64 or "f64" in features}
        limits = self._limits()
        shapes = tuple(dict.fromkeys(self._matrix_shapes(features)))
        return Target("spirv", limits, frozenset(dtypes), "", frozenset(features), shapes)

    @property
    def _is_nvidia(self) -> bool:
        """Its `fma` rounds once, and a cube that has started keeps running; Vulkan says neither."""
        return bool(self.properties.driverID == vk.DRIVER_ID_NVIDIA_PROPRIETARY)

    def _limits(self) -> Limits:
        p = self.properties
        plane_dim, units = p.maxSubgroupSize, p.maxComputeWorkGroupInvocations
        if self.fixes_subgroup_size:
            plane_dim = min(max(32, p.minSubgroupSize), p.maxSubgroupSize)
            units = min(units, plane_dim * p.maxComputeWorkgroupSubgroups)
        x, y, z = (min(count, types.I32.max) for count in p.maxComputeWorkGroupCount)
        return Limits(
            plane_dim=plane_dim,
            max_cube_dim=min(units, p.maxComputeWorkGroupSize[0]),
            max_cube_count=(x, y, z),
            max_shared_bytes=p.maxComputeSharedMemorySize,
            max_buffer_bytes=min(p.maxMemoryAllocationSize, p.maxBufferSize, 1 << 62) & -256,
            multiprocessors=vars(p).get("shaderSMCount")
            or vars(p).get("activeComputeUnitCount", 0),
            forward_progress=self._is_nvidia,
        )

    def _float_modes(self) -> set[str]:
        """Each mode, at the widths that may have it whatever the other widths have."""
        p, modes = self.properties, set()
        for mode, name, independence in (
            ("specials", "SignedZeroInfNanPreserve", vk.SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL),
            ("subnormals", "DenormPreserve", p.denormBehaviorIndependence),
            ("round_to_even", "RoundingModeRTE", p.roundingModeIndependence),
        ):
            tied = {
                vk.SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE: {16, 32, 64},
                vk.SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY: {16, 64},
            }.get(independence, set())
            widths = {bits for bits in (16, 32, 64) if getattr(p, f"shader{name}Float{bits}")}
            modes |= {f"{mode}_{bits}" for bits in (widths if tied <= widths else widths - tied)}
        return modes

    def _matrix_shapes(self, features: set[str]) -> Iterator[MatrixShape]:
        if not features >= {"matrices", "storage_8", "storage_16"}:
            return
        p = self.properties
        if p.driverID == vk.DRIVER_ID_MESA_LLVMPIPE and p.maxSubgroupSize > 8:
            return  # Lavapipe 26.2 lists its shapes, and crashes on them.
        for found in listed(
            self.instance.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR,
            vk.CooperativeMatrixPropertiesKHR,
            self.handle,
        ):
            inputs, accumulator = map(_COMPONENT_TYPES.get, (found.AType, found.CType))
            if (
                inputs
                and accumulator
                and (found.BType, found.ResultType) == (found.AType, found.CType)
                and found.scope == vk.SCOPE_SUBGROUP_KHR
                and not found.saturatingAccumulation
                and (inputs is not types.BF16 or "bf16_matrices" in features)
            ):
                yield MatrixShape(found.MSize, found.NSize, found.KSize, inputs, accumulator)
