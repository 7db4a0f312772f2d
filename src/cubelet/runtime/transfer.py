"""Moves elements between tensors and NumPy arrays."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

import numpy as np

from cubelet.errors import LaunchError
from cubelet.runtime import hooks
from cubelet.runtime.device import Buffer
from cubelet.runtime.strides import reach

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cubelet.runtime.tensor import Tensor

# A view is read with the gaps between its elements while they cost less than packing it would.
_GAP_FACTOR = 2
_CHEAP_BYTES = 1 << 18
_MOST_PACKED_BY_HOST = 1 << 24

_FIRST_ADDRESS = 16  # A buffer cannot start at zero.
_ALL_MEMORY = memoryview((ctypes.c_char * (1 << 60)).from_address(_FIRST_ADDRESS))


class _HostMemory:
    """Shows NumPy a tensor's memory, and keeps it alive."""

    def __init__(self, tensor: Tensor) -> None:
        size = tensor.dtype.itemsize
        self.owner = tensor.owner
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.address, not tensor.writable),
            "shape": tensor.shape,
            "strides": tuple(stride * size for stride in tensor.strides),
            "typestr": f"=u{size}",
        }


def bits_at(tensor: Tensor) -> NDArray[Any]:
    """Unsigned integers at a tensor's addresses. Only a host device's may be read or shown."""
    if not tensor.size:
        return np.empty(tensor.shape, f"u{tensor.dtype.itemsize}")
    return np.asarray(_HostMemory(tensor))


def host_view(tensor: Tensor) -> NDArray[Any]:
    """The memory of a tensor on a host device, with no copy."""
    return bits_at(tensor).view(tensor.dtype.dtype)


def borrowed_view(tensor: Tensor) -> NDArray[Any]:
    """`host_view` at a fifth of the cost. It does not keep the memory alive."""
    _, dtype, shape, strides, *_ = tensor.form
    if 0 in shape:
        return np.empty(shape, dtype.dtype)
    steps = [stride * dtype.itemsize for stride in strides]
    return np.ndarray(shape, dtype.dtype, _ALL_MEMORY, tensor.address - _FIRST_ADDRESS, steps)


def _place(tensor: Tensor) -> tuple[Buffer, int]:
    buffer = tensor.buffer or Buffer(tensor.nbytes, tensor.address)
    return buffer, tensor.address - buffer.address


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def upload(array: NDArray[Any], tensor: Tensor) -> None:
    """Fills a contiguous tensor from an array of its shape."""
    tensor.device.require_usable()
    if tensor.device.is_host:
        borrowed_view(tensor)[...] = array
    elif tensor.size:
        dense = np.ascontiguousarray(array, tensor.dtype.dtype)
        tensor.device.write(*_place(tensor), _bytes_of(dense))


def download(tensor: Tensor, report: bool = True) -> NDArray[Any]:
    """A C-ordered copy. With `report`, earlier launches' lines are written and faults raised."""
    device, dtype = tensor.device, tensor.dtype
    device.require_usable()
    if hooks.launches.are_withheld:
        raise LaunchError(
            "a tensor cannot be read back while a graph is captured, as its launches have not run"
        )
    if device.is_host:
        return borrowed_view(tensor).copy()
    if not tensor.size:
        if report:
            device.sync()
        return np.empty(tensor.shape, dtype.dtype)
    low, high = reach(tensor.shape, tensor.strides)
    affordable = min(max(_GAP_FACTOR * tensor.nbytes, _CHEAP_BYTES), _MOST_PACKED_BY_HOST)
    if (high - low) * dtype.itemsize > affordable and not tensor.is_contiguous:
        return download(tensor.copy(), report)
    span = np.empty(high - low, dtype.dtype)
    buffer, offset = _place(tensor)
    device.read(buffer, offset + low * dtype.itemsize, _bytes_of(span))
    if report:
        device.faults.collect()
    if tensor.is_contiguous:
        return span.reshape(tensor.shape)
    strides = [stride * dtype.itemsize for stride in tensor.strides]
    return np.ndarray(tensor.shape, span.dtype, span, -low * dtype.itemsize, strides).copy()
