"""The `wgpu` device: WGSL on Vulkan, Metal or Direct3D 12, through wgpu-native."""

from cubelet.runtime.device import Device
from cubelet.runtime.wgpu.adapters import find_adapters
from cubelet.runtime.wgpu.device import WgpuDevice


def open_devices() -> list[Device]:
    return [WgpuDevice(f"wgpu:{n}", adapter) for n, adapter in enumerate(find_adapters())]
