"""The functions that make tensors."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cubelet.ir.types import BOOL, F32, I32, I64, DType, is_array_type
from cubelet.runtime import hooks, registry
from cubelet.runtime.device import Device
from cubelet.runtime.strides import as_shape
from cubelet.runtime.tensor import (
    Form,
    Tensor,
    element_type,
    form_of,
    from_host,
    plan_allocation,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray

DeviceLike = str | Device | None

_REMEMBERED_PLANS = 4096
_plans: dict[tuple[Any, Any, Any], tuple[Form, int]] = {}


def empty(shape: Any, dtype: Any = F32, device: DeviceLike = None) -> Tensor:
    """A new contiguous tensor whose elements are not set."""
    if device is None:
        device = registry.device()
    try:
        plan = _plans.get((shape, dtype, device))
    except TypeError:  # The shape is a list or an array.
        plan = None
    form, size = plan or _plan(shape, dtype, device)
    lease = form.device.pool.lease(size)
    buffer = lease.buffer
    return Tensor(form, buffer.address, buffer, lease)


def _plan(shape: Any, dtype: Any, device: DeviceLike) -> tuple[Form, int]:
    lengths = as_shape(shape)
    plan = plan_allocation(lengths, element_type(dtype), registry.device(device))
    if len(_plans) >= _REMEMBERED_PLANS:
        _plans.clear()
    _plans[shape if type(shape) is int else lengths, dtype, device] = plan
    return plan


def zeros(shape: Any, dtype: Any = F32, device: DeviceLike = None) -> Tensor:
    """A new contiguous tensor of zeros."""
    return full(shape, 0, dtype, device)


def full(shape: Any, value: Any, dtype: Any = None, device: DeviceLike = None) -> Tensor:
    """A new contiguous tensor of `value`. With no `dtype`, a Python float gives f32 and a Python
    int i32 (i64 if it needs that)."""
    tensor = empty(shape, _type_of(value) if dtype is None else dtype, device)
    hooks.assign(tensor, value)
    return tensor


def _type_of(value: Any) -> DType:
    if type(value) is int:
        return I32 if I32.min <= value <= I32.max else I64
    return {bool: BOOL, float: F32}.get(type(value)) or element_type(np.asarray(value).dtype)


def empty_like(array: Any, dtype: Any = None, device: DeviceLike = None) -> Tensor:
    """A new contiguous tensor with the shape of `array`, and by default its dtype and device."""
    model = array if type(array) is Tensor else as_view(array)
    if model is None:
        raise TypeError(f"a tensor or an array is needed, not {type(array).__name__}")
    form = model.form
    return empty(form.shape, form.dtype if dtype is None else dtype, device or form.device)


def zeros_like(array: Any, dtype: Any = None, device: DeviceLike = None) -> Tensor:
    """`empty_like`, filled with zeros."""
    tensor = empty_like(array, dtype, device)
    hooks.assign(tensor, 0)
    return tensor


def asarray(obj: Any, dtype: Any = None, device: DeviceLike = None) -> Tensor:
    """`obj` as a tensor.

    Data on the host is always copied, to the default device unless one is given, so that a
    program means the same on every device. A tensor or another library's GPU array is shared
    where its dtype and device are the ones asked for.
    """
    element = None if dtype is None else element_type(dtype)
    if not isinstance(obj, np.ndarray | Tensor) and is_array_type(obj.__class__):
        obj = from_dlpack(obj)
        if obj.device.is_host:
            obj = np.asarray(obj)
    if isinstance(obj, Tensor):
        device = device or obj.device
        if element in (None, obj.dtype):
            return obj.to_device(device)
    if isinstance(obj, np.ma.MaskedArray):
        raise TypeError("a tensor has no mask. Pass the masked array's .filled() or .data")
    return from_host(np.asarray(obj, element and element.dtype), registry.device(device))


def from_dlpack(array: Any) -> Tensor:
    """A tensor that shares the memory of an array of NumPy, torch, CuPy, JAX or the like."""
    if isinstance(array, Tensor):
        return array
    if isinstance(array, np.ndarray):
        return _view_of_numpy(array)
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"{type(array).__name__} does not support DLPack. Use cb.asarray")
    from cubelet.runtime import dlpack

    return dlpack.adopt(array)


def as_view(obj: Any) -> Tensor | None:
    """Any kind of array as a tensor for one launch, with no copy; `None` for other objects.

    Raises `TypeError` or `BufferError` for an array that kernels cannot address.
    """
    if isinstance(obj, Tensor):
        return obj
    if isinstance(obj, np.ndarray):
        return _view_of_numpy(obj)
    if not is_array_type(obj.__class__):
        return None
    from cubelet.runtime import dlpack

    return dlpack.borrow(obj)


def _view_of_numpy(array: NDArray[Any]) -> Tensor:
    if type(array) is not np.ndarray and isinstance(array, np.ma.MaskedArray):
        raise TypeError("a kernel would ignore its mask. Pass its .filled() or .data")
    if not array.dtype.isnative:
        raise TypeError("its bytes are swapped. Convert it with .astype(dtype.newbyteorder('='))")
    dtype, size = element_type(array.dtype), array.itemsize
    if not array.flags.aligned:
        raise BufferError(f"its elements are not aligned to their size of {size} bytes. Copy it")
    address, read_only = array.__array_interface__["data"]
    strides = tuple([stride // size for stride in array.strides])
    form = form_of(registry.device("cpu"), dtype, array.shape, strides, not read_only)
    return Tensor(form, address, None, array)
