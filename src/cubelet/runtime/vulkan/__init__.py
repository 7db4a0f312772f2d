"""The `vulkan` device: SPIR-V on any Vulkan 1.3 driver, through ctypes."""

from __future__ import annotations

import ctypes

from cubelet.errors import DeviceError
from cubelet.runtime.device import Device
from cubelet.runtime.vulkan.adapter import Adapter
from cubelet.runtime.vulkan.device import VulkanDevice
from cubelet.runtime.vulkan.loader import NO_DRIVER, listed, open_instance


def open_devices() -> list[Device]:
    instance = open_instance()
    adapters, refusals = [], []
    for handle in listed(instance.vkEnumeratePhysicalDevices, ctypes.c_void_p, instance.handle):
        try:
            adapters.append(Adapter(instance, handle))
        except DeviceError as refusal:
            refusals.append(str(refusal))
    devices: list[Device] = []
    for adapter in sorted(adapters, key=lambda adapter: adapter.rank):
        try:
            devices.append(VulkanDevice(adapter, len(devices)))
        except (DeviceError, MemoryError) as refusal:
            refusals.append(f"{adapter.name} cannot be opened: {refusal}")
    if not devices:
        raise DeviceError("\n".join(refusals) or NO_DRIVER)
    return devices
