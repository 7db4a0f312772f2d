"""Other processors than this one: to compile for, and to stand in for on this machine."""

import dataclasses
import functools
from unittest import mock

from cubelet.codegen.llvm import cpu
from cubelet.codegen.llvm.cpu_target import target_for
from cubelet.codegen.llvm.machine import Processor, host_processor
from cubelet.runtime.cpu import CpuDevice

_X86 = "x86_64-unknown-linux-gnu"
PROCESSORS = {
    "sse2": Processor(_X86, "x86-64"),
    "avx2": Processor(_X86, "haswell", "+avx2,+fma,+f16c"),
    "avx512": Processor(_X86, "skylake-avx512", "+avx2,+fma,+f16c,+avx512bw"),
    "neon": Processor("aarch64-unknown-linux-gnu", "generic", "+neon"),
}


@functools.cache
def imitation(name):
    """A device that runs the LLVM text for that processor, in this one's instructions."""
    device = CpuDevice(host_processor(), threads=2)
    other = target_for(PROCESSORS[name], threads=2)
    features = other.features - ({"x86"} - device.target.features)
    device.target = dataclasses.replace(other, features=features)
    return device


def compile_for(name, launch, *args):
    target = target_for(PROCESSORS[name], threads=2)
    with mock.patch.object(cpu, "default_target", return_value=target):
        return launch.compile(*args, target="llvm")
