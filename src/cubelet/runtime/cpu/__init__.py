"""The `cpu` driver: SIMD code on all cores."""

from __future__ import annotations

from cubelet.codegen.llvm.machine import host_processor
from cubelet.runtime.cpu.device import CpuDevice
from cubelet.runtime.cpu.scheduler import thread_count
from cubelet.runtime.device import Device


def open_devices() -> list[Device]:
    return [CpuDevice(host_processor(), thread_count())]
