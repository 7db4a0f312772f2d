"""NVIDIA GPUs, through the CUDA driver alone."""

from __future__ import annotations

from cubelet.errors import DeviceError
from cubelet.runtime.cuda import driver
from cubelet.runtime.cuda.device import CudaDevice, describe
from cubelet.runtime.device import Device


def open_devices() -> list[Device]:
    cuda = driver.Driver(driver.load_library())
    cuda.cuInit(0)
    devices: list[Device] = []
    refusals = []
    for ordinal in range(cuda.cuDeviceGetCount()):
        try:
            devices.append(CudaDevice(cuda, ordinal, *describe(cuda, ordinal)))
        except DeviceError as error:
            refusals.append(str(error))
    if not devices:
        raise DeviceError(" ".join(refusals) or "The CUDA driver reports no GPU.")
    return devices
