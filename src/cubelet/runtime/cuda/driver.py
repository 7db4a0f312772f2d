"""The part of the CUDA driver API that Cubelet uses, with results checked."""

from __future__ import annotations

import ctypes
import enum
import os
import sys
from collections.abc import Callable
from ctypes import c_char_p, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, NamedTuple

from cubelet.errors import DeviceError, LaunchError

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"

DEFAULT_STREAM = 0
"""Cubelet's own work goes here. It is also the default stream of torch and CuPy."""

EVENT_DISABLE_TIMING = 2
STREAM_NON_BLOCKING = 1
CAPTURE_MODE_RELAXED = 2
HOST_REGISTER_DEVICE_MAP = 2
FUNCTION_MAX_DYNAMIC_SHARED_BYTES = 8
JIT_INPUT_PTX = 1
JIT_ERROR_LOG, JIT_ERROR_LOG_SIZE, JIT_LINE_INFO = 5, 6, 13


class Attribute(enum.IntEnum):
    MAX_THREADS_PER_BLOCK = 1
    MAX_GRID_DIM_X = 5
    MAX_GRID_DIM_Y = 6
    MAX_GRID_DIM_Z = 7
    MULTIPROCESSOR_COUNT = 16
    COMPUTE_CAPABILITY_MAJOR = 75
    COMPUTE_CAPABILITY_MINOR = 76
    MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97


class Result(enum.IntEnum):
    OUT_OF_MEMORY = 2
    NOT_INITIALIZED = 3
    NO_DEVICE = 100
    NOT_READY = 600
    INVALID_CLUSTER_SIZE = 912


class Out(NamedTuple):
    """A parameter through which the driver gives a value. The wrapper returns it."""

    type: Any


Handle = c_void_p
PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (Out(c_int),),
    "cuGetErrorName": (c_int, Out(c_char_p)),
    "cuGetErrorString": (c_int, Out(c_char_p)),
    "cuDeviceGetCount": (Out(c_int),),
    "cuDeviceGet": (Out(c_int), c_int),
    "cuDeviceGetName": (c_void_p, c_int, c_int),
    "cuDeviceGetAttribute": (Out(c_int), c_int, c_int),
    "cuDeviceTotalMem_v2": (Out(c_size_t), c_int),
    "cuDevicePrimaryCtxRetain": (Out(Handle), c_int),
    "cuCtxGetCurrent": (Out(Handle),),
    "cuCtxPushCurrent_v2": (Handle,),
    "cuCtxPopCurrent_v2": (Out(Handle),),
    "cuCtxSynchronize": (),
    "cuMemAlloc_v2": (Out(c_uint64), c_size_t),
    "cuMemFree_v2": (c_uint64,),
    "cuMemHostRegister_v2": (c_void_p, c_size_t, c_uint),
    "cuMemHostGetDevicePointer_v2": (Out(c_uint64), c_void_p, c_uint),
    "cuMemcpyHtoD_v2": (c_uint64, c_void_p, c_size_t),
    "cuMemcpyDtoH_v2": (c_void_p, c_uint64, c_size_t),
    "cuLinkCreate_v2": (c_uint, c_void_p, c_void_p, Out(Handle)),
    "cuLinkAddData_v2": (Handle, c_int, c_char_p, c_size_t, c_char_p, c_uint, c_void_p, c_void_p),
    "cuLinkComplete": (Handle, Out(c_void_p), Out(c_size_t)),
    "cuLinkDestroy": (Handle,),
    "cuModuleLoadData": (Out(Handle), c_char_p),
    "cuModuleUnload": (Handle,),
    "cuModuleGetFunction": (Out(Handle), Handle, c_char_p),
    "cuFuncSetAttribute": (Handle, c_int, c_int),
    "cuLaunchKernel": (Handle, *[c_uint] * 7, Handle, c_void_p, c_void_p),
    "cuTensorMapEncodeTiled": (c_void_p, c_int, c_uint, *[c_void_p] * 5, *[c_int] * 4),
    "cuEventCreate": (Out(Handle), c_uint),
    "cuEventRecord": (Handle, Handle),
    "cuEventQuery": (Handle,),
    "cuEventSynchronize": (Handle,),
    "cuEventElapsedTime": (Out(c_float), Handle, Handle),
    "cuEventDestroy_v2": (Handle,),
    "cuStreamCreate": (Out(Handle), c_uint),
    "cuStreamDestroy_v2": (Handle,),
    "cuStreamWaitEvent": (Handle, Handle, c_uint),
    "cuStreamIsCapturing": (Handle, Out(c_int)),
    "cuStreamBeginCapture_v2": (Handle, c_int),
    "cuStreamEndCapture": (Handle, Out(Handle)),
    "cuGraphInstantiateWithFlags": (Out(Handle), Handle, c_uint64),
    "cuGraphLaunch": (Handle, Handle),
    "cuGraphDestroy": (Handle,),
    "cuGraphExecDestroy": (Handle,),
}

forked = c_int(0)
"""Set in a child forked after the driver started. Native code reads it too."""


def _mark_forked() -> None:
    forked.value = 1


def load_library() -> Any:
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError as error:
        raise DeviceError(
            f"The CUDA driver is missing ({error}). Install NVIDIA's driver; no toolkit is needed."
        ) from None
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_mark_forked)
    return library


class Driver:
    """Has each function of `PROTOTYPES`, less its `Out` parameters, whose values it returns.

    A failure raises. `cuEventQuery` returns `Result.NOT_READY` while its event is pending.
    """

    def __init__(self, library: Any) -> None:
        self._library = library

    def address(self, name: str) -> int:
        """Where a function is, for native code to call."""
        return ctypes.cast(getattr(self._library, name), c_void_p).value or 0

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in PROTOTYPES:
            raise AttributeError(name)
        parameters = PROTOTYPES[name]
        outputs = [(at, kind.type) for at, kind in enumerate(parameters) if isinstance(kind, Out)]
        function = prototype(name)(self.address(name))

        def call(*given: Any) -> Any:
            if forked.value:
                raise DeviceError(
                    "CUDA cannot be used in a process forked after it started. "
                    "Start processes with multiprocessing's 'spawn' or 'forkserver' method."
                )
            if not outputs:
                result = function(*given)
                if result and result != Result.NOT_READY:
                    raise self.error(name, result)
                return result
            arguments, values = list(given), []
            for position, kind in outputs:
                values.append(kind())
                arguments.insert(position, ctypes.byref(values[-1]))
            if result := function(*arguments):
                raise self.error(name, result)
            return values[0].value if len(values) == 1 else [value.value for value in values]

        setattr(self, name, call)
        return call

    def error(self, function: str, result: int) -> Exception:
        """The exception for a function's result."""
        if function.startswith("cuGetError"):
            return DeviceError("The CUDA driver failed with a code that it does not know.")
        name, meaning = self.cuGetErrorName(result), self.cuGetErrorString(result)
        message = f"{function} failed with {name.decode()}: {meaning.decode()}."
        if result == Result.OUT_OF_MEMORY:
            return MemoryError(message)
        if result == Result.INVALID_CLUSTER_SIZE:
            return LaunchError(f"{message} Each cube count must be a multiple of cluster_dim.")
        if result == Result.NO_DEVICE:
            message += " Check nvidia-smi and CUDA_VISIBLE_DEVICES."
        return DeviceError(message)


def prototype(name: str) -> Any:
    """The ctypes function type of a driver function."""
    kinds = (ctypes.POINTER(k.type) if isinstance(k, Out) else k for k in PROTOTYPES[name])
    return ctypes.CFUNCTYPE(c_int, *kinds)
