"""Vulkan's constants, structs and commands. Written by scripts/generate_vulkan.py."""

import ctypes as c
from typing import Any

from cubelet.runtime.vulkan.structs import Struct

ACCESS_HOST_READ_BIT = 8192
ACCESS_HOST_WRITE_BIT = 16384
ACCESS_SHADER_READ_BIT = 32
ACCESS_SHADER_WRITE_BIT = 64
ACCESS_TRANSFER_READ_BIT = 2048
ACCESS_TRANSFER_WRITE_BIT = 4096
BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT = 131072
BUFFER_USAGE_STORAGE_BUFFER_BIT = 32
BUFFER_USAGE_TRANSFER_DST_BIT = 2
BUFFER_USAGE_TRANSFER_SRC_BIT = 1
COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT = 1
COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT = 4
COMPONENT_TYPE_BFLOAT16_KHR = 1000141000
COMPONENT_TYPE_FLOAT16_KHR = 0
COMPONENT_TYPE_FLOAT32_KHR = 1
COMPONENT_TYPE_SINT32_KHR = 5
COMPONENT_TYPE_SINT8_KHR = 3
COMPONENT_TYPE_UINT32_KHR = 9
COMPONENT_TYPE_UINT8_KHR = 7
DRIVER_ID_MESA_LLVMPIPE = 13
DRIVER_ID_NVIDIA_PROPRIETARY = 4
ERROR_DEVICE_LOST = -4
ERROR_INCOMPATIBLE_DRIVER = -9
ERROR_OUT_OF_DEVICE_MEMORY = -2
ERROR_OUT_OF_HOST_MEMORY = -1
MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT = 2
MEMORY_PROPERTY_DEVICE_LOCAL_BIT = 1
MEMORY_PROPERTY_HOST_CACHED_BIT = 8
MEMORY_PROPERTY_HOST_COHERENT_BIT = 4
MEMORY_PROPERTY_HOST_VISIBLE_BIT = 2
PHYSICAL_DEVICE_TYPE_CPU = 4
PHYSICAL_DEVICE_TYPE_DISCRETE_GPU = 2
PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU = 1
PHYSICAL_DEVICE_TYPE_OTHER = 0
PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU = 3
PIPELINE_BIND_POINT_COMPUTE = 1
PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT = 2
PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT = 8192
PIPELINE_STAGE_COMPUTE_SHADER_BIT = 2048
PIPELINE_STAGE_HOST_BIT = 16384
PIPELINE_STAGE_TRANSFER_BIT = 4096
QUERY_RESULT_64_BIT = 1
QUERY_RESULT_WAIT_BIT = 2
QUERY_TYPE_TIMESTAMP = 2
QUEUE_COMPUTE_BIT = 2
SCOPE_SUBGROUP_KHR = 3
SEMAPHORE_TYPE_TIMELINE = 1
SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY = 0
SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL = 1
SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE = 2
SHADER_STAGE_COMPUTE_BIT = 32
SUBGROUP_FEATURE_ARITHMETIC_BIT = 4
SUBGROUP_FEATURE_BALLOT_BIT = 8
SUBGROUP_FEATURE_BASIC_BIT = 1
SUBGROUP_FEATURE_SHUFFLE_BIT = 16
SUBGROUP_FEATURE_VOTE_BIT = 2
TIMEOUT = 2
ERRORS = {
    -1: "VK_ERROR_OUT_OF_HOST_MEMORY",
    -2: "VK_ERROR_OUT_OF_DEVICE_MEMORY",
    -3: "VK_ERROR_INITIALIZATION_FAILED",
    -4: "VK_ERROR_DEVICE_LOST",
    -5: "VK_ERROR_MEMORY_MAP_FAILED",
    -6: "VK_ERROR_LAYER_NOT_PRESENT",
    -7: "VK_ERROR_EXTENSION_NOT_PRESENT",
    -8: "VK_ERROR_FEATURE_NOT_PRESENT",
    -9: "VK_ERROR_INCOMPATIBLE_DRIVER",
    -10: "VK_ERROR_TOO_MANY_OBJECTS",
    -11: "VK_ERROR_FORMAT_NOT_SUPPORTED",
    -12: "VK_ERROR_FRAGMENTED_POOL",
    -13: "VK_ERROR_UNKNOWN",
}


class ApplicationInfo(Struct):
    TYPE = 0
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("pApplicationName", c.c_void_p),
        ("applicationVersion", c.c_uint32),
        ("pEngineName", c.c_void_p),
        ("engineVersion", c.c_uint32),
        ("apiVersion", c.c_uint32),
    )


class BufferCopy(Struct):
    _fields_ = (
        ("srcOffset", c.c_uint64),
        ("dstOffset", c.c_uint64),
        ("size", c.c_uint64),
    )


class BufferCreateInfo(Struct):
    TYPE = 12
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("flags", c.c_uint32),
        ("size", c.c_uint64),
        ("usage", c.c_uint32),
        ("sharingMode", c.c_int32),
        ("queueFamilyIndexCount", c.c_uint32),
        ("pQueueFamilyIndices", c.c_void_p),
    )


class BufferDeviceAddressInfo(Struct):
    TYPE = 1000244001
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("buffer", c.c_uint64),
    )


class CommandBufferAllocateInfo(Struct):
    TYPE = 40
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("commandPool", c.c_uint64),
        ("level", c.c_int32),
        ("commandBufferCount", c.c_uint32),
    )


class CommandBufferBeginInfo(Struct):
    TYPE = 42
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("flags", c.c_uint32),
        ("pInheritanceInfo", c.c_void_p),
    )


class CommandPoolCreateInfo(Struct):
    TYPE = 39
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("flags", c.c_uint32),
        ("queueFamilyIndex", c.c_uint32),
    )


class PipelineShaderStageCreateInfo(Struct):
    TYPE = 18
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("flags", c.c_uint32),
        ("stage", c.c_uint32),
        ("module", c.c_uint64),
        ("pName", c.c_void_p),
        ("pSpecializationInfo", c.c_void_p),
    )


class ComputePipelineCreateInfo(Struct):
    TYPE = 29
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("flags", c.c_uint32),
        ("stage", PipelineShaderStageCreateInfo),
        ("layout", c.c_uint64),
        ("basePipelineHandle", c.c_uint64),
        ("basePipelineIndex", c.c_int32),
    )


class CooperativeMatrixPropertiesKHR(Struct):
    TYPE = 1000506001
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("MSize", c.c_uint32),
        ("NSize", c.c_uint32),
        ("KSize", c.c_uint32),
        ("AType", c.c_int32),
        ("BType", c.c_int32),
        ("CType", c.c_int32),
        ("ResultType", c.c_int32),
        ("saturatingAccumulation", c.c_uint32),
        ("scope", c.c_int32),
    )


class DeviceCreateInfo(Struct):
    TYPE = 3
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("flags", c.c_uint32),
        ("queueCreateInfoCount", c.c_uint32),
        ("pQueueCreateInfos", c.c_void_p),
        ("enabledLayerCount", c.c_uint32),
        ("ppEnabledLayerNames", c.c_void_p),
        ("enabledExtensionCount", c.c_uint32),
        ("ppEnabledExtensionNames", c.c_void_p),
        ("pEnabledFeatures", c.c_void_p),
    )


class DeviceQueueCreateInfo(Struct):
    TYPE = 2
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("flags", c.c_uint32),
        ("queueFamilyIndex", c.c_uint32),
        ("queueCount", c.c_uint32),
        ("pQueuePriorities", c.c_void_p),
    )


class ExtensionProperties(Struct):
    _fields_ = (
        ("extensionName", c.c_char * 256),
        ("specVersion", c.c_uint32),
    )


class InstanceCreateInfo(Struct):
    TYPE = 1
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("flags", c.c_uint32),
        ("pApplicationInfo", c.c_void_p),
        ("enabledLayerCount", c.c_uint32),
        ("ppEnabledLayerNames", c.c_void_p),
        ("enabledExtensionCount", c.c_uint32),
        ("ppEnabledExtensionNames", c.c_void_p),
    )


class MemoryAllocateFlagsInfo(Struct):
    TYPE = 1000060000
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("flags", c.c_uint32),
        ("deviceMask", c.c_uint32),
    )


class MemoryAllocateInfo(Struct):
    TYPE = 5
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("allocationSize", c.c_uint64),
        ("memoryTypeIndex", c.c_uint32),
    )


class MemoryBarrier(Struct):
    TYPE = 46
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("srcAccessMask", c.c_uint32),
        ("dstAccessMask", c.c_uint32),
    )


class MemoryRequirements(Struct):
    _fields_ = (
        ("size", c.c_uint64),
        ("alignment", c.c_uint64),
        ("memoryTypeBits", c.c_uint32),
    )


class PhysicalDeviceCooperativeMatrixFeaturesKHR(Struct):
    TYPE = 1000506000
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("cooperativeMatrix", c.c_uint32),
        ("cooperativeMatrixRobustBufferAccess", c.c_uint32),
    )


class PhysicalDeviceFeatures(Struct):
    _fields_ = (
        ("robustBufferAccess", c.c_uint32),
        ("fullDrawIndexUint32", c.c_uint32),
        ("imageCubeArray", c.c_uint32),
        ("independentBlend", c.c_uint32),
        ("geometryShader", c.c_uint32),
        ("tessellationShader", c.c_uint32),
        ("sampleRateShading", c.c_uint32),
        ("dualSrcBlend", c.c_uint32),
        ("logicOp", c.c_uint32),
        ("multiDrawIndirect", c.c_uint32),
        ("drawIndirectFirstInstance", c.c_uint32),
        ("depthClamp", c.c_uint32),
        ("depthBiasClamp", c.c_uint32),
        ("fillModeNonSolid", c.c_uint32),
        ("depthBounds", c.c_uint32),
        ("wideLines", c.c_uint32),
        ("largePoints", c.c_uint32),
        ("alphaToOne", c.c_uint32),
        ("multiViewport", c.c_uint32),
        ("samplerAnisotropy", c.c_uint32),
        ("textureCompressionETC2", c.c_uint32),
        ("textureCompressionASTC_LDR", c.c_uint32),
        ("textureCompressionBC", c.c_uint32),
        ("occlusionQueryPrecise", c.c_uint32),
        ("pipelineStatisticsQuery", c.c_uint32),
        ("vertexPipelineStoresAndAtomics", c.c_uint32),
        ("fragmentStoresAndAtomics", c.c_uint32),
        ("shaderTessellationAndGeometryPointSize", c.c_uint32),
        ("shaderImageGatherExtended", c.c_uint32),
        ("shaderStorageImageExtendedFormats", c.c_uint32),
        ("shaderStorageImageMultisample", c.c_uint32),
        ("shaderStorageImageReadWithoutFormat", c.c_uint32),
        ("shaderStorageImageWriteWithoutFormat", c.c_uint32),
        ("shaderUniformBufferArrayDynamicIndexing", c.c_uint32),
        ("shaderSampledImageArrayDynamicIndexing", c.c_uint32),
        ("shaderStorageBufferArrayDynamicIndexing", c.c_uint32),
        ("shaderStorageImageArrayDynamicIndexing", c.c_uint32),
        ("shaderClipDistance", c.c_uint32),
        ("shaderCullDistance", c.c_uint32),
        ("shaderFloat64", c.c_uint32),
        ("shaderInt64", c.c_uint32),
        ("shaderInt16", c.c_uint32),
        ("shaderResourceResidency", c.c_uint32),
        ("shaderResourceMinLod", c.c_uint32),
        ("sparseBinding", c.c_uint32),
        ("sparseResidencyBuffer", c.c_uint32),
        ("sparseResidencyImage2D", c.c_uint32),
        ("sparseResidencyImage3D", c.c_uint32),
        ("sparseResidency2Samples", c.c_uint32),
        ("sparseResidency4Samples", c.c_uint32),
        ("sparseResidency8Samples", c.c_uint32),
        ("sparseResidency16Samples", c.c_uint32),
        ("sparseResidencyAliased", c.c_uint32),
        ("variableMultisampleRate", c.c_uint32),
        ("inheritedQueries", c.c_uint32),
    )


class PhysicalDeviceFeatures2(Struct):
    TYPE = 1000059000
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("features", PhysicalDeviceFeatures),
    )


class MemoryType(Struct):
    _fields_ = (
        ("propertyFlags", c.c_uint32),
        ("heapIndex", c.c_uint32),
    )


class MemoryHeap(Struct):
    _fields_ = (
        ("size", c.c_uint64),
        ("flags", c.c_uint32),
    )


class PhysicalDeviceMemoryProperties(Struct):
    _fields_ = (
        ("memoryTypeCount", c.c_uint32),
        ("memoryTypes", MemoryType * 32),
        ("memoryHeapCount", c.c_uint32),
        ("memoryHeaps", MemoryHeap * 16),
    )


class PhysicalDeviceLimits(Struct):
    _fields_ = (
        ("maxImageDimension1D", c.c_uint32),
        ("maxImageDimension2D", c.c_uint32),
        ("maxImageDimension3D", c.c_uint32),
        ("maxImageDimensionCube", c.c_uint32),
        ("maxImageArrayLayers", c.c_uint32),
        ("maxTexelBufferElements", c.c_uint32),
        ("maxUniformBufferRange", c.c_uint32),
        ("maxStorageBufferRange", c.c_uint32),
        ("maxPushConstantsSize", c.c_uint32),
        ("maxMemoryAllocationCount", c.c_uint32),
        ("maxSamplerAllocationCount", c.c_uint32),
        ("bufferImageGranularity", c.c_uint64),
        ("sparseAddressSpaceSize", c.c_uint64),
        ("maxBoundDescriptorSets", c.c_uint32),
        ("maxPerStageDescriptorSamplers", c.c_uint32),
        ("maxPerStageDescriptorUniformBuffers", c.c_uint32),
        ("maxPerStageDescriptorStorageBuffers", c.c_uint32),
        ("maxPerStageDescriptorSampledImages", c.c_uint32),
        ("maxPerStageDescriptorStorageImages", c.c_uint32),
        ("maxPerStageDescriptorInputAttachments", c.c_uint32),
        ("maxPerStageResources", c.c_uint32),
        ("maxDescriptorSetSamplers", c.c_uint32),
        ("maxDescriptorSetUniformBuffers", c.c_uint32),
        ("maxDescriptorSetUniformBuffersDynamic", c.c_uint32),
        ("maxDescriptorSetStorageBuffers", c.c_uint32),
        ("maxDescriptorSetStorageBuffersDynamic", c.c_uint32),
        ("maxDescriptorSetSampledImages", c.c_uint32),
        ("maxDescriptorSetStorageImages", c.c_uint32),
        ("maxDescriptorSetInputAttachments", c.c_uint32),
        ("maxVertexInputAttributes", c.c_uint32),
        ("maxVertexInputBindings", c.c_uint32),
        ("maxVertexInputAttributeOffset", c.c_uint32),
        ("maxVertexInputBindingStride", c.c_uint32),
        ("maxVertexOutputComponents", c.c_uint32),
        ("maxTessellationGenerationLevel", c.c_uint32),
        ("maxTessellationPatchSize", c.c_uint32),
        ("maxTessellationControlPerVertexInputComponents", c.c_uint32),
        ("maxTessellationControlPerVertexOutputComponents", c.c_uint32),
        ("maxTessellationControlPerPatchOutputComponents", c.c_uint32),
        ("maxTessellationControlTotalOutputComponents", c.c_uint32),
        ("maxTessellationEvaluationInputComponents", c.c_uint32),
        ("maxTessellationEvaluationOutputComponents", c.c_uint32),
        ("maxGeometryShaderInvocations", c.c_uint32),
        ("maxGeometryInputComponents", c.c_uint32),
        ("maxGeometryOutputComponents", c.c_uint32),
        ("maxGeometryOutputVertices", c.c_uint32),
        ("maxGeometryTotalOutputComponents", c.c_uint32),
        ("maxFragmentInputComponents", c.c_uint32),
        ("maxFragmentOutputAttachments", c.c_uint32),
        ("maxFragmentDualSrcAttachments", c.c_uint32),
        ("maxFragmentCombinedOutputResources", c.c_uint32),
        ("maxComputeSharedMemorySize", c.c_uint32),
        ("maxComputeWorkGroupCount", c.c_uint32 * 3),
        ("maxComputeWorkGroupInvocations", c.c_uint32),
        ("maxComputeWorkGroupSize", c.c_uint32 * 3),
        ("subPixelPrecisionBits", c.c_uint32),
        ("subTexelPrecisionBits", c.c_uint32),
        ("mipmapPrecisionBits", c.c_uint32),
        ("maxDrawIndexedIndexValue", c.c_uint32),
        ("maxDrawIndirectCount", c.c_uint32),
        ("maxSamplerLodBias", c.c_float),
        ("maxSamplerAnisotropy", c.c_float),
        ("maxViewports", c.c_uint32),
        ("maxViewportDimensions", c.c_uint32 * 2),
        ("viewportBoundsRange", c.c_float * 2),
        ("viewportSubPixelBits", c.c_uint32),
        ("minMemoryMapAlignment", c.c_size_t),
        ("minTexelBufferOffsetAlignment", c.c_uint64),
        ("minUniformBufferOffsetAlignment", c.c_uint64),
        ("minStorageBufferOffsetAlignment", c.c_uint64),
        ("minTexelOffset", c.c_int32),
        ("maxTexelOffset", c.c_uint32),
        ("minTexelGatherOffset", c.c_int32),
        ("maxTexelGatherOffset", c.c_uint32),
        ("minInterpolationOffset", c.c_float),
        ("maxInterpolationOffset", c.c_float),
        ("subPixelInterpolationOffsetBits", c.c_uint32),
        ("maxFramebufferWidth", c.c_uint32),
        ("maxFramebufferHeight", c.c_uint32),
        ("maxFramebufferLayers", c.c_uint32),
        ("framebufferColorSampleCounts", c.c_uint32),
        ("framebufferDepthSampleCounts", c.c_uint32),
        ("framebufferStencilSampleCounts", c.c_uint32),
        ("framebufferNoAttachmentsSampleCounts", c.c_uint32),
        ("maxColorAttachments", c.c_uint32),
        ("sampledImageColorSampleCounts", c.c_uint32),
        ("sampledImageIntegerSampleCounts", c.c_uint32),
        ("sampledImageDepthSampleCounts", c.c_uint32),
        ("sampledImageStencilSampleCounts", c.c_uint32),
        ("storageImageSampleCounts", c.c_uint32),
        ("maxSampleMaskWords", c.c_uint32),
        ("timestampComputeAndGraphics", c.c_uint32),
        ("timestampPeriod", c.c_float),
        ("maxClipDistances", c.c_uint32),
        ("maxCullDistances", c.c_uint32),
        ("maxCombinedClipAndCullDistances", c.c_uint32),
        ("discreteQueuePriorities", c.c_uint32),
        ("pointSizeRange", c.c_float * 2),
        ("lineWidthRange", c.c_float * 2),
        ("pointSizeGranularity", c.c_float),
        ("lineWidthGranularity", c.c_float),
        ("strictLines", c.c_uint32),
        ("standardSampleLocations", c.c_uint32),
        ("optimalBufferCopyOffsetAlignment", c.c_uint64),
        ("optimalBufferCopyRowPitchAlignment", c.c_uint64),
        ("nonCoherentAtomSize", c.c_uint64),
    )


class PhysicalDeviceSparseProperties(Struct):
    _fields_ = (
        ("residencyStandard2DBlockShape", c.c_uint32),
        ("residencyStandard2DMultisampleBlockShape", c.c_uint32),
        ("residencyStandard3DBlockShape", c.c_uint32),
        ("residencyAlignedMipSize", c.c_uint32),
        ("residencyNonResidentStrict", c.c_uint32),
    )


class PhysicalDeviceProperties(Struct):
    _fields_ = (
        ("apiVersion", c.c_uint32),
        ("driverVersion", c.c_uint32),
        ("vendorID", c.c_uint32),
        ("deviceID", c.c_uint32),
        ("deviceType", c.c_int32),
        ("deviceName", c.c_char * 256),
        ("pipelineCacheUUID", c.c_uint8 * 16),
        ("limits", PhysicalDeviceLimits),
        ("sparseProperties", PhysicalDeviceSparseProperties),
    )


class PhysicalDeviceProperties2(Struct):
    TYPE = 1000059001
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("properties", PhysicalDeviceProperties),
    )


class PhysicalDeviceShaderAtomicFloatFeaturesEXT(Struct):
    TYPE = 1000260000
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("shaderBufferFloat32Atomics", c.c_uint32),
        ("shaderBufferFloat32AtomicAdd", c.c_uint32),
        ("shaderBufferFloat64Atomics", c.c_uint32),
        ("shaderBufferFloat64AtomicAdd", c.c_uint32),
        ("shaderSharedFloat32Atomics", c.c_uint32),
        ("shaderSharedFloat32AtomicAdd", c.c_uint32),
        ("shaderSharedFloat64Atomics", c.c_uint32),
        ("shaderSharedFloat64AtomicAdd", c.c_uint32),
        ("shaderImageFloat32Atomics", c.c_uint32),
        ("shaderImageFloat32AtomicAdd", c.c_uint32),
        ("sparseImageFloat32Atomics", c.c_uint32),
        ("sparseImageFloat32AtomicAdd", c.c_uint32),
    )


class PhysicalDeviceShaderBfloat16FeaturesKHR(Struct):
    TYPE = 1000141000
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("shaderBFloat16Type", c.c_uint32),
        ("shaderBFloat16DotProduct", c.c_uint32),
        ("shaderBFloat16CooperativeMatrix", c.c_uint32),
    )


class PhysicalDeviceShaderCoreProperties2AMD(Struct):
    TYPE = 1000227000
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("shaderCoreFeatures", c.c_uint32),
        ("activeComputeUnitCount", c.c_uint32),
    )


class PhysicalDeviceShaderFmaFeaturesKHR(Struct):
    TYPE = 1000579000
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("shaderFmaFloat16", c.c_uint32),
        ("shaderFmaFloat32", c.c_uint32),
        ("shaderFmaFloat64", c.c_uint32),
    )


class PhysicalDeviceShaderMaximalReconvergenceFeaturesKHR(Struct):
    TYPE = 1000434000
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("shaderMaximalReconvergence", c.c_uint32),
    )


class PhysicalDeviceShaderSMBuiltinsPropertiesNV(Struct):
    TYPE = 1000154001
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("shaderSMCount", c.c_uint32),
        ("shaderWarpsPerSM", c.c_uint32),
    )


class PhysicalDeviceVulkan11Features(Struct):
    TYPE = 49
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("storageBuffer16BitAccess", c.c_uint32),
        ("uniformAndStorageBuffer16BitAccess", c.c_uint32),
        ("storagePushConstant16", c.c_uint32),
        ("storageInputOutput16", c.c_uint32),
        ("multiview", c.c_uint32),
        ("multiviewGeometryShader", c.c_uint32),
        ("multiviewTessellationShader", c.c_uint32),
        ("variablePointersStorageBuffer", c.c_uint32),
        ("variablePointers", c.c_uint32),
        ("protectedMemory", c.c_uint32),
        ("samplerYcbcrConversion", c.c_uint32),
        ("shaderDrawParameters", c.c_uint32),
    )


class PhysicalDeviceVulkan11Properties(Struct):
    TYPE = 50
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("deviceUUID", c.c_uint8 * 16),
        ("driverUUID", c.c_uint8 * 16),
        ("deviceLUID", c.c_uint8 * 8),
        ("deviceNodeMask", c.c_uint32),
        ("deviceLUIDValid", c.c_uint32),
        ("subgroupSize", c.c_uint32),
        ("subgroupSupportedStages", c.c_uint32),
        ("subgroupSupportedOperations", c.c_uint32),
        ("subgroupQuadOperationsInAllStages", c.c_uint32),
        ("pointClippingBehavior", c.c_int32),
        ("maxMultiviewViewCount", c.c_uint32),
        ("maxMultiviewInstanceIndex", c.c_uint32),
        ("protectedNoFault", c.c_uint32),
        ("maxPerSetDescriptors", c.c_uint32),
        ("maxMemoryAllocationSize", c.c_uint64),
    )


class PhysicalDeviceVulkan12Features(Struct):
    TYPE = 51
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("samplerMirrorClampToEdge", c.c_uint32),
        ("drawIndirectCount", c.c_uint32),
        ("storageBuffer8BitAccess", c.c_uint32),
        ("uniformAndStorageBuffer8BitAccess", c.c_uint32),
        ("storagePushConstant8", c.c_uint32),
        ("shaderBufferInt64Atomics", c.c_uint32),
        ("shaderSharedInt64Atomics", c.c_uint32),
        ("shaderFloat16", c.c_uint32),
        ("shaderInt8", c.c_uint32),
        ("descriptorIndexing", c.c_uint32),
        ("shaderInputAttachmentArrayDynamicIndexing", c.c_uint32),
        ("shaderUniformTexelBufferArrayDynamicIndexing", c.c_uint32),
        ("shaderStorageTexelBufferArrayDynamicIndexing", c.c_uint32),
        ("shaderUniformBufferArrayNonUniformIndexing", c.c_uint32),
        ("shaderSampledImageArrayNonUniformIndexing", c.c_uint32),
        ("shaderStorageBufferArrayNonUniformIndexing", c.c_uint32),
        ("shaderStorageImageArrayNonUniformIndexing", c.c_uint32),
        ("shaderInputAttachmentArrayNonUniformIndexing", c.c_uint32),
        ("shaderUniformTexelBufferArrayNonUniformIndexing", c.c_uint32),
        ("shaderStorageTexelBufferArrayNonUniformIndexing", c.c_uint32),
        ("descriptorBindingUniformBufferUpdateAfterBind", c.c_uint32),
        ("descriptorBindingSampledImageUpdateAfterBind", c.c_uint32),
        ("descriptorBindingStorageImageUpdateAfterBind", c.c_uint32),
        ("descriptorBindingStorageBufferUpdateAfterBind", c.c_uint32),
        ("descriptorBindingUniformTexelBufferUpdateAfterBind", c.c_uint32),
        ("descriptorBindingStorageTexelBufferUpdateAfterBind", c.c_uint32),
        ("descriptorBindingUpdateUnusedWhilePending", c.c_uint32),
        ("descriptorBindingPartiallyBound", c.c_uint32),
        ("descriptorBindingVariableDescriptorCount", c.c_uint32),
        ("runtimeDescriptorArray", c.c_uint32),
        ("samplerFilterMinmax", c.c_uint32),
        ("scalarBlockLayout", c.c_uint32),
        ("imagelessFramebuffer", c.c_uint32),
        ("uniformBufferStandardLayout", c.c_uint32),
        ("shaderSubgroupExtendedTypes", c.c_uint32),
        ("separateDepthStencilLayouts", c.c_uint32),
        ("hostQueryReset", c.c_uint32),
        ("timelineSemaphore", c.c_uint32),
        ("bufferDeviceAddress", c.c_uint32),
        ("bufferDeviceAddressCaptureReplay", c.c_uint32),
        ("bufferDeviceAddressMultiDevice", c.c_uint32),
        ("vulkanMemoryModel", c.c_uint32),
        ("vulkanMemoryModelDeviceScope", c.c_uint32),
        ("vulkanMemoryModelAvailabilityVisibilityChains", c.c_uint32),
        ("shaderOutputViewportIndex", c.c_uint32),
        ("shaderOutputLayer", c.c_uint32),
        ("subgroupBroadcastDynamicId", c.c_uint32),
    )


class ConformanceVersion(Struct):
    _fields_ = (
        ("major", c.c_uint8),
        ("minor", c.c_uint8),
        ("subminor", c.c_uint8),
        ("patch", c.c_uint8),
    )


class PhysicalDeviceVulkan12Properties(Struct):
    TYPE = 52
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("driverID", c.c_int32),
        ("driverName", c.c_char * 256),
        ("driverInfo", c.c_char * 256),
        ("conformanceVersion", ConformanceVersion),
        ("denormBehaviorIndependence", c.c_int32),
        ("roundingModeIndependence", c.c_int32),
        ("shaderSignedZeroInfNanPreserveFloat16", c.c_uint32),
        ("shaderSignedZeroInfNanPreserveFloat32", c.c_uint32),
        ("shaderSignedZeroInfNanPreserveFloat64", c.c_uint32),
        ("shaderDenormPreserveFloat16", c.c_uint32),
        ("shaderDenormPreserveFloat32", c.c_uint32),
        ("shaderDenormPreserveFloat64", c.c_uint32),
        ("shaderDenormFlushToZeroFloat16", c.c_uint32),
        ("shaderDenormFlushToZeroFloat32", c.c_uint32),
        ("shaderDenormFlushToZeroFloat64", c.c_uint32),
        ("shaderRoundingModeRTEFloat16", c.c_uint32),
        ("shaderRoundingModeRTEFloat32", c.c_uint32),
        ("shaderRoundingModeRTEFloat64", c.c_uint32),
        ("shaderRoundingModeRTZFloat16", c.c_uint32),
        ("shaderRoundingModeRTZFloat32", c.c_uint32),
        ("shaderRoundingModeRTZFloat64", c.c_uint32),
        ("maxUpdateAfterBindDescriptorsInAllPools", c.c_uint32),
        ("shaderUniformBufferArrayNonUniformIndexingNative", c.c_uint32),
        ("shaderSampledImageArrayNonUniformIndexingNative", c.c_uint32),
        ("shaderStorageBufferArrayNonUniformIndexingNative", c.c_uint32),
        ("shaderStorageImageArrayNonUniformIndexingNative", c.c_uint32),
        ("shaderInputAttachmentArrayNonUniformIndexingNative", c.c_uint32),
        ("robustBufferAccessUpdateAfterBind", c.c_uint32),
        ("quadDivergentImplicitLod", c.c_uint32),
        ("maxPerStageDescriptorUpdateAfterBindSamplers", c.c_uint32),
        ("maxPerStageDescriptorUpdateAfterBindUniformBuffers", c.c_uint32),
        ("maxPerStageDescriptorUpdateAfterBindStorageBuffers", c.c_uint32),
        ("maxPerStageDescriptorUpdateAfterBindSampledImages", c.c_uint32),
        ("maxPerStageDescriptorUpdateAfterBindStorageImages", c.c_uint32),
        ("maxPerStageDescriptorUpdateAfterBindInputAttachments", c.c_uint32),
        ("maxPerStageUpdateAfterBindResources", c.c_uint32),
        ("maxDescriptorSetUpdateAfterBindSamplers", c.c_uint32),
        ("maxDescriptorSetUpdateAfterBindUniformBuffers", c.c_uint32),
        ("maxDescriptorSetUpdateAfterBindUniformBuffersDynamic", c.c_uint32),
        ("maxDescriptorSetUpdateAfterBindStorageBuffers", c.c_uint32),
        ("maxDescriptorSetUpdateAfterBindStorageBuffersDynamic", c.c_uint32),
        ("maxDescriptorSetUpdateAfterBindSampledImages", c.c_uint32),
        ("maxDescriptorSetUpdateAfterBindStorageImages", c.c_uint32),
        ("maxDescriptorSetUpdateAfterBindInputAttachments", c.c_uint32),
        ("supportedDepthResolveModes", c.c_uint32),
        ("supportedStencilResolveModes", c.c_uint32),
        ("independentResolveNone", c.c_uint32),
        ("independentResolve", c.c_uint32),
        ("filterMinmaxSingleComponentFormats", c.c_uint32),
        ("filterMinmaxImageComponentMapping", c.c_uint32),
        ("maxTimelineSemaphoreValueDifference", c.c_uint64),
        ("framebufferIntegerColorSampleCounts", c.c_uint32),
    )


class PhysicalDeviceVulkan13Features(Struct):
    TYPE = 53
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("robustImageAccess", c.c_uint32),
        ("inlineUniformBlock", c.c_uint32),
        ("descriptorBindingInlineUniformBlockUpdateAfterBind", c.c_uint32),
        ("pipelineCreationCacheControl", c.c_uint32),
        ("privateData", c.c_uint32),
        ("shaderDemoteToHelperInvocation", c.c_uint32),
        ("shaderTerminateInvocation", c.c_uint32),
        ("subgroupSizeControl", c.c_uint32),
        ("computeFullSubgroups", c.c_uint32),
        ("synchronization2", c.c_uint32),
        ("textureCompressionASTC_HDR", c.c_uint32),
        ("shaderZeroInitializeWorkgroupMemory", c.c_uint32),
        ("dynamicRendering", c.c_uint32),
        ("shaderIntegerDotProduct", c.c_uint32),
        ("maintenance4", c.c_uint32),
    )


class PhysicalDeviceVulkan13Properties(Struct):
    TYPE = 54
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("minSubgroupSize", c.c_uint32),
        ("maxSubgroupSize", c.c_uint32),
        ("maxComputeWorkgroupSubgroups", c.c_uint32),
        ("requiredSubgroupSizeStages", c.c_uint32),
        ("maxInlineUniformBlockSize", c.c_uint32),
        ("maxPerStageDescriptorInlineUniformBlocks", c.c_uint32),
        ("maxPerStageDescriptorUpdateAfterBindInlineUniformBlocks", c.c_uint32),
        ("maxDescriptorSetInlineUniformBlocks", c.c_uint32),
        ("maxDescriptorSetUpdateAfterBindInlineUniformBlocks", c.c_uint32),
        ("maxInlineUniformTotalSize", c.c_uint32),
        ("integerDotProduct8BitUnsignedAccelerated", c.c_uint32),
        ("integerDotProduct8BitSignedAccelerated", c.c_uint32),
        ("integerDotProduct8BitMixedSignednessAccelerated", c.c_uint32),
        ("integerDotProduct4x8BitPackedUnsignedAccelerated", c.c_uint32),
        ("integerDotProduct4x8BitPackedSignedAccelerated", c.c_uint32),
        ("integerDotProduct4x8BitPackedMixedSignednessAccelerated", c.c_uint32),
        ("integerDotProduct16BitUnsignedAccelerated", c.c_uint32),
        ("integerDotProduct16BitSignedAccelerated", c.c_uint32),
        ("integerDotProduct16BitMixedSignednessAccelerated", c.c_uint32),
        ("integerDotProduct32BitUnsignedAccelerated", c.c_uint32),
        ("integerDotProduct32BitSignedAccelerated", c.c_uint32),
        ("integerDotProduct32BitMixedSignednessAccelerated", c.c_uint32),
        ("integerDotProduct64BitUnsignedAccelerated", c.c_uint32),
        ("integerDotProduct64BitSignedAccelerated", c.c_uint32),
        ("integerDotProduct64BitMixedSignednessAccelerated", c.c_uint32),
        ("integerDotProductAccumulatingSaturating8BitUnsignedAccelerated", c.c_uint32),
        ("integerDotProductAccumulatingSaturating8BitSignedAccelerated", c.c_uint32),
        ("integerDotProductAccumulatingSaturating8BitMixedSignednessAccelerated", c.c_uint32),
        ("integerDotProductAccumulatingSaturating4x8BitPackedUnsignedAccelerated", c.c_uint32),
        ("integerDotProductAccumulatingSaturating4x8BitPackedSignedAccelerated", c.c_uint32),
        (
            "integerDotProductAccumulatingSaturating4x8BitPackedMixedSignednessAccelerated",
            c.c_uint32,
        ),
        ("integerDotProductAccumulatingSaturating16BitUnsignedAccelerated", c.c_uint32),
        ("integerDotProductAccumulatingSaturating16BitSignedAccelerated", c.c_uint32),
        ("integerDotProductAccumulatingSaturating16BitMixedSignednessAccelerated", c.c_uint32),
        ("integerDotProductAccumulatingSaturating32BitUnsignedAccelerated", c.c_uint32),
        ("integerDotProductAccumulatingSaturating32BitSignedAccelerated", c.c_uint32),
        ("integerDotProductAccumulatingSaturating32BitMixedSignednessAccelerated", c.c_uint32),
        ("integerDotProductAccumulatingSaturating64BitUnsignedAccelerated", c.c_uint32),
        ("integerDotProductAccumulatingSaturating64BitSignedAccelerated", c.c_uint32),
        ("integerDotProductAccumulatingSaturating64BitMixedSignednessAccelerated", c.c_uint32),
        ("storageTexelBufferOffsetAlignmentBytes", c.c_uint64),
        ("storageTexelBufferOffsetSingleTexelAlignment", c.c_uint32),
        ("uniformTexelBufferOffsetAlignmentBytes", c.c_uint64),
        ("uniformTexelBufferOffsetSingleTexelAlignment", c.c_uint32),
        ("maxBufferSize", c.c_uint64),
    )


class PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR(Struct):
    TYPE = 1000336000
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("workgroupMemoryExplicitLayout", c.c_uint32),
        ("workgroupMemoryExplicitLayoutScalarBlockLayout", c.c_uint32),
        ("workgroupMemoryExplicitLayout8BitAccess", c.c_uint32),
        ("workgroupMemoryExplicitLayout16BitAccess", c.c_uint32),
    )


class PipelineCacheCreateInfo(Struct):
    TYPE = 17
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("flags", c.c_uint32),
        ("initialDataSize", c.c_size_t),
        ("pInitialData", c.c_void_p),
    )


class PipelineLayoutCreateInfo(Struct):
    TYPE = 30
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("flags", c.c_uint32),
        ("setLayoutCount", c.c_uint32),
        ("pSetLayouts", c.c_void_p),
        ("pushConstantRangeCount", c.c_uint32),
        ("pPushConstantRanges", c.c_void_p),
    )


class PipelineShaderStageRequiredSubgroupSizeCreateInfo(Struct):
    TYPE = 1000225001
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("requiredSubgroupSize", c.c_uint32),
    )


class PushConstantRange(Struct):
    _fields_ = (
        ("stageFlags", c.c_uint32),
        ("offset", c.c_uint32),
        ("size", c.c_uint32),
    )


class QueryPoolCreateInfo(Struct):
    TYPE = 11
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("flags", c.c_uint32),
        ("queryType", c.c_int32),
        ("queryCount", c.c_uint32),
        ("pipelineStatistics", c.c_uint32),
    )


class Extent3D(Struct):
    _fields_ = (
        ("width", c.c_uint32),
        ("height", c.c_uint32),
        ("depth", c.c_uint32),
    )


class QueueFamilyProperties(Struct):
    _fields_ = (
        ("queueFlags", c.c_uint32),
        ("queueCount", c.c_uint32),
        ("timestampValidBits", c.c_uint32),
        ("minImageTransferGranularity", Extent3D),
    )


class SemaphoreCreateInfo(Struct):
    TYPE = 9
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("flags", c.c_uint32),
    )


class SemaphoreTypeCreateInfo(Struct):
    TYPE = 1000207002
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("semaphoreType", c.c_int32),
        ("initialValue", c.c_uint64),
    )


class SemaphoreWaitInfo(Struct):
    TYPE = 1000207004
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("flags", c.c_uint32),
        ("semaphoreCount", c.c_uint32),
        ("pSemaphores", c.c_void_p),
        ("pValues", c.c_void_p),
    )


class ShaderModuleCreateInfo(Struct):
    TYPE = 16
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("flags", c.c_uint32),
        ("codeSize", c.c_size_t),
        ("pCode", c.c_void_p),
    )


class SubmitInfo(Struct):
    TYPE = 4
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("waitSemaphoreCount", c.c_uint32),
        ("pWaitSemaphores", c.c_void_p),
        ("pWaitDstStageMask", c.c_void_p),
        ("commandBufferCount", c.c_uint32),
        ("pCommandBuffers", c.c_void_p),
        ("signalSemaphoreCount", c.c_uint32),
        ("pSignalSemaphores", c.c_void_p),
    )


class TimelineSemaphoreSubmitInfo(Struct):
    TYPE = 1000207003
    _fields_ = (
        ("sType", c.c_int32),
        ("pNext", c.c_void_p),
        ("waitSemaphoreValueCount", c.c_uint32),
        ("pWaitSemaphoreValues", c.c_void_p),
        ("signalSemaphoreValueCount", c.c_uint32),
        ("pSignalSemaphoreValues", c.c_void_p),
    )


# The type of the result, then those of the parameters.
COMMANDS: dict[str, tuple[Any, ...]] = {
    "vkAllocateCommandBuffers": (c.c_int32, c.c_void_p, c.c_void_p, c.c_void_p),
    "vkAllocateMemory": (c.c_int32, c.c_void_p, c.c_void_p, c.c_void_p, c.c_void_p),
    "vkBeginCommandBuffer": (c.c_int32, c.c_void_p, c.c_void_p),
    "vkBindBufferMemory": (c.c_int32, c.c_void_p, c.c_uint64, c.c_uint64, c.c_uint64),
    "vkCmdCopyBuffer": (None, c.c_void_p, c.c_uint64, c.c_uint64, c.c_uint32, c.c_void_p),
    "vkCmdResetQueryPool": (None, c.c_void_p, c.c_uint64, c.c_uint32, c.c_uint32),
    "vkCmdUpdateBuffer": (None, c.c_void_p, c.c_uint64, c.c_uint64, c.c_uint64, c.c_void_p),
    "vkCmdWriteTimestamp": (None, c.c_void_p, c.c_uint32, c.c_uint64, c.c_uint32),
    "vkCreateBuffer": (c.c_int32, c.c_void_p, c.c_void_p, c.c_void_p, c.c_void_p),
    "vkCreateCommandPool": (c.c_int32, c.c_void_p, c.c_void_p, c.c_void_p, c.c_void_p),
    "vkCreateComputePipelines": (
        c.c_int32,
        c.c_void_p,
        c.c_uint64,
        c.c_uint32,
        c.c_void_p,
        c.c_void_p,
        c.c_void_p,
    ),
    "vkCreateDevice": (c.c_int32, c.c_void_p, c.c_void_p, c.c_void_p, c.c_void_p),
    "vkCreateInstance": (c.c_int32, c.c_void_p, c.c_void_p, c.c_void_p),
    "vkCreatePipelineCache": (c.c_int32, c.c_void_p, c.c_void_p, c.c_void_p, c.c_void_p),
    "vkCreatePipelineLayout": (c.c_int32, c.c_void_p, c.c_void_p, c.c_void_p, c.c_void_p),
    "vkCreateQueryPool": (c.c_int32, c.c_void_p, c.c_void_p, c.c_void_p, c.c_void_p),
    "vkCreateSemaphore": (c.c_int32, c.c_void_p, c.c_void_p, c.c_void_p, c.c_void_p),
    "vkCreateShaderModule": (c.c_int32, c.c_void_p, c.c_void_p, c.c_void_p, c.c_void_p),
    "vkDestroyBuffer": (None, c.c_void_p, c.c_uint64, c.c_void_p),
    "vkDestroyCommandPool": (None, c.c_void_p, c.c_uint64, c.c_void_p),
    "vkDestroyPipeline": (None, c.c_void_p, c.c_uint64, c.c_void_p),
    "vkDestroyPipelineCache": (None, c.c_void_p, c.c_uint64, c.c_void_p),
    "vkDestroyShaderModule": (None, c.c_void_p, c.c_uint64, c.c_void_p),
    "vkEndCommandBuffer": (c.c_int32, c.c_void_p),
    "vkEnumerateDeviceExtensionProperties": (
        c.c_int32,
        c.c_void_p,
        c.c_void_p,
        c.c_void_p,
        c.c_void_p,
    ),
    "vkEnumeratePhysicalDevices": (c.c_int32, c.c_void_p, c.c_void_p, c.c_void_p),
    "vkFreeMemory": (None, c.c_void_p, c.c_uint64, c.c_void_p),
    "vkGetBufferDeviceAddress": (c.c_uint64, c.c_void_p, c.c_void_p),
    "vkGetBufferMemoryRequirements": (None, c.c_void_p, c.c_uint64, c.c_void_p),
    "vkGetDeviceProcAddr": (c.c_void_p, c.c_void_p, c.c_void_p),
    "vkGetDeviceQueue": (None, c.c_void_p, c.c_uint32, c.c_uint32, c.c_void_p),
    "vkGetInstanceProcAddr": (c.c_void_p, c.c_void_p, c.c_void_p),
    "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR": (
        c.c_int32,
        c.c_void_p,
        c.c_void_p,
        c.c_void_p,
    ),
    "vkGetPhysicalDeviceFeatures2": (None, c.c_void_p, c.c_void_p),
    "vkGetPhysicalDeviceMemoryProperties": (None, c.c_void_p, c.c_void_p),
    "vkGetPhysicalDeviceProperties": (None, c.c_void_p, c.c_void_p),
    "vkGetPhysicalDeviceProperties2": (None, c.c_void_p, c.c_void_p),
    "vkGetPhysicalDeviceQueueFamilyProperties": (None, c.c_void_p, c.c_void_p, c.c_void_p),
    "vkGetPipelineCacheData": (c.c_int32, c.c_void_p, c.c_uint64, c.c_void_p, c.c_void_p),
    "vkGetQueryPoolResults": (
        c.c_int32,
        c.c_void_p,
        c.c_uint64,
        c.c_uint32,
        c.c_uint32,
        c.c_size_t,
        c.c_void_p,
        c.c_uint64,
        c.c_uint32,
    ),
    "vkGetSemaphoreCounterValue": (c.c_int32, c.c_void_p, c.c_uint64, c.c_void_p),
    "vkMapMemory": (
        c.c_int32,
        c.c_void_p,
        c.c_uint64,
        c.c_uint64,
        c.c_uint64,
        c.c_uint32,
        c.c_void_p,
    ),
    "vkQueueSubmit": (c.c_int32, c.c_void_p, c.c_uint32, c.c_void_p, c.c_uint64),
    "vkResetCommandPool": (c.c_int32, c.c_void_p, c.c_uint64, c.c_uint32),
    "vkWaitSemaphores": (c.c_int32, c.c_void_p, c.c_void_p, c.c_uint64),
}
