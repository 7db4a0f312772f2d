"""DLPack, both ways.

An export is made by NumPy, from an array that only describes the memory, and then relabelled.
So its capsule and deleter are C functions, safe on any thread and while Python shuts down.
"""

from __future__ import annotations

import ctypes
import weakref
from typing import Any

from cubelet.errors import DeviceError
from cubelet.ir.types import BF16, BOOL, STORAGE_TYPES, DType
from cubelet.runtime import registry, transfer
from cubelet.runtime.cuda import frameworks
from cubelet.runtime.device import Device
from cubelet.runtime.pool import Lease
from cubelet.runtime.strides import dense_strides
from cubelet.runtime.tensor import Tensor, form_of, from_host

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
_DEVICE_TYPES = {"llvm": CPU, "check": CPU, "ptx": CUDA, "spirv": 7, "wgsl": 15}
_VERSION = (1, 0)
_READ_ONLY = 1


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def pointer_in(capsule: Any) -> int:
    return int(_capsule_pointer(capsule, _capsule_name(capsule)))


def type_code(dtype: DType) -> int:
    """A `DLDataType` as one word: the code, the bits, and one lane."""
    code = 6 if dtype is BOOL else 4 if dtype is BF16 else "iuf".index(dtype.kind)
    return code | dtype.bits << 8 | 1 << 16


_DTYPES = {type_code(dtype): dtype for dtype in STORAGE_TYPES}


def device_code(device: Device) -> tuple[int, int]:
    return _DEVICE_TYPES[device.target.language], device.ordinal


def _open(capsule: Any) -> tuple[DLTensor, bool]:
    """The description in a capsule, and whether its memory is writable."""
    if _capsule_name(capsule) == b"dltensor":
        return DLTensor.from_address(pointer_in(capsule)), True
    managed = _Versioned.from_address(pointer_in(capsule))
    if managed.major != _VERSION[0]:
        raise BufferError(f"Cubelet reads DLPack {_VERSION[0]}, not {managed.major}")
    return managed.tensor, not managed.flags & _READ_ONLY


def export(
    tensor: Tensor,
    stream: int | None,
    max_version: tuple[int, int] | None,
    dl_device: tuple[int, int] | None,
    copy: bool | None,
) -> Any:
    device = tensor.device
    code = device_code(device)
    wanted = code if dl_device is None else (int(dl_device[0]), dl_device[1])
    if wanted == (CPU, 0) and not device.is_host and copy is not False:
        return export(
            from_host(tensor.numpy(), registry.device("cpu")), None, max_version, None, None
        )
    if wanted != code or not (device.is_host or code[0] == CUDA):
        raise BufferError(
            f"a tensor on {device.name} cannot be shared with DLPack device {wanted}. "
            "Copy it with .numpy() or .to_device()"
        )
    if copy:
        tensor = tensor.copy()
    if not device.is_host:
        device.require_usable()
        device.faults.poll()
        device.share_with(stream)
        if isinstance(tensor.owner, Lease):
            # The consumer may drop it while its own stream still uses it.
            tensor.owner.home = device.pool.retired
    capsule = transfer.bits_at(tensor).__dlpack__(max_version=max_version)
    described, _ = _open(capsule)
    described.device_type, described.device_id = code
    described.dtype = type_code(tensor.dtype)
    return capsule


class _Imported:
    """Holds a capsule that is never marked as used, so that its own destructor frees it."""

    def __init__(self, capsule: Any) -> None:
        self.capsule = capsule


def borrow(array: Any) -> Tensor:
    """Another library's array as a tensor for one launch, which follows that library's stream."""
    capsule = frameworks.export(array) if _is_on_cuda(array) else _capsule_of(array, None)
    return _tensor_in(capsule, array)


def adopt(array: Any) -> Tensor:
    """Another library's array as a tensor for good, used on Cubelet's own stream."""
    if not _is_on_cuda(array):
        return borrow(array)
    capsule = _capsule_of(array, frameworks.LEGACY_DEFAULT_STREAM)
    tensor = _tensor_in(capsule, array)
    weakref.finalize(tensor.owner, tensor.device.keep_until_done, capsule).atexit = False
    return tensor


def _is_on_cuda(array: Any) -> bool:
    return array.__dlpack_device__()[0] in (CUDA, CUDA_MANAGED)


def _capsule_of(array: Any, stream: int | None) -> Any:
    if hasattr(array, "is_neg") and array.is_neg():
        raise BufferError("torch has put off negating this tensor. Call .resolve_neg() first")
    if getattr(array, "requires_grad", False):
        array = array.detach()
    try:
        return array.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:  # The protocol's way to find a producer from before version 1.
        return array.__dlpack__(stream=stream)


def _tensor_in(capsule: Any, array: Any) -> Tensor:
    described, writable = _open(capsule)
    if described.device_type in (CPU, CUDA_HOST):
        device = registry.device("cpu")
    elif described.device_type in (CUDA, CUDA_MANAGED):
        device = registry.device(f"cuda:{described.device_id}")
    else:
        raise DeviceError(f"Cubelet cannot use memory of DLPack device {described.device_type}")
    dtype = _DTYPES.get(described.dtype)
    if dtype is None:
        code, bits = described.dtype & 255, described.dtype >> 8 & 255
        raise TypeError(f"Cubelet has no element type for DLPack type {code} of {bits} bits")
    shape = tuple(described.shape[: described.ndim]) if described.ndim else ()
    strides = tuple(described.strides[: len(shape)]) if described.strides else dense_strides(shape)
    address = described.data + described.byte_offset
    if address % dtype.itemsize and 0 not in shape:
        raise BufferError(f"its elements are not aligned to their size of {dtype.itemsize} bytes")
    form = form_of(device, dtype, shape, strides, writable and not frameworks.is_read_only(array))
    return Tensor(form, address, None, _Imported(capsule))
