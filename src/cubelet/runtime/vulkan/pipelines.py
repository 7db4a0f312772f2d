"""Has the driver compile SPIR-V, and keeps what it makes in the disk cache."""

from __future__ import annotations

import ctypes
from contextlib import ExitStack

from cubelet.runtime import cache
from cubelet.runtime.vulkan import vk
from cubelet.runtime.vulkan.adapter import Adapter
from cubelet.runtime.vulkan.loader import Commands

_ENTRY_POINT = ctypes.create_string_buffer(b"main")


class Pipelines:
    def __init__(self, api: Commands, adapter: Adapter, plane_dim: int, push_limit: int) -> None:
        self._api, self._plane_dim = api, plane_dim
        self._subgroup_size = None
        if adapter.fixes_subgroup_size:
            self._subgroup_size = vk.PipelineShaderStageRequiredSubgroupSizeCreateInfo(
                requiredSubgroupSize=plane_dim
            )
        self._driver = (adapter.description, bytes(adapter.properties.pipelineCacheUUID))
        pushed = vk.PushConstantRange(stageFlags=vk.SHADER_STAGE_COMPUTE_BIT, size=push_limit)
        info = vk.PipelineLayoutCreateInfo(pushConstantRangeCount=1, pPushConstantRanges=pushed)
        self.layout = api.create(api.vkCreatePipelineLayout, info)
        """Shared by all pipelines: push constants, and no descriptors."""

    def create(self, code: bytes, units: int) -> int:
        api, key = self._api, ("vulkan pipeline", *self._driver, code)
        saved = cache.load(key) or b""
        with ExitStack() as cleanup:
            source = vk.ShaderModuleCreateInfo(
                codeSize=len(code), pCode=ctypes.create_string_buffer(code)
            )
            module = api.create(api.vkCreateShaderModule, source)
            cleanup.callback(api.vkDestroyShaderModule, api.handle, module, None)
            contents = vk.PipelineCacheCreateInfo(
                initialDataSize=len(saved), pInitialData=ctypes.create_string_buffer(saved)
            )
            store = api.create(api.vkCreatePipelineCache, contents)
            cleanup.callback(api.vkDestroyPipelineCache, api.handle, store, None)
            pipeline = api.create(api.vkCreateComputePipelines, store, 1, self._info(module, units))
            if not saved:
                cache.store(key, self._contents_of(store))
        return pipeline

    def destroy(self, pipeline: int) -> None:
        self._api.vkDestroyPipeline(self._api.handle, pipeline, None)

    def _info(self, module: int, units: int) -> vk.ComputePipelineCreateInfo:
        is_full = units % self._plane_dim == 0
        stage = vk.PipelineShaderStageCreateInfo(
            pNext=self._subgroup_size,
            flags=vk.PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT * is_full,
            stage=vk.SHADER_STAGE_COMPUTE_BIT,
            module=module,
            pName=_ENTRY_POINT,
        )
        return vk.ComputePipelineCreateInfo(stage=stage, layout=self.layout)

    def _contents_of(self, store: int) -> bytes:
        api, size = self._api, ctypes.c_size_t()
        api.vkGetPipelineCacheData(api.handle, store, ctypes.byref(size), None)
        data = ctypes.create_string_buffer(size.value)
        api.vkGetPipelineCacheData(api.handle, store, ctypes.byref(size), data)
        return data.raw[: size.value]
