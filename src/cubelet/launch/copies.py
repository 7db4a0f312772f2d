"""What is behind `Tensor.copy`, `cb.full` and assignment to a tensor's elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from cubelet.ir.types import integer_type
from cubelet.launch import observers
from cubelet.runtime import transfer
from cubelet.runtime.creation import asarray
from cubelet.runtime.tensor import Tensor

# Up to this size, sending the bytes costs about as much as a launch, and needs no compiling.
_SENT_BYTES = 1 << 16


def copy(source: Tensor, target: Tensor) -> None:
    """Between two tensors of one shape and device. It casts as a kernel does."""
    if source.dtype is target.dtype and _numpy_can_serve(target):
        transfer.host_view(target)[...] = transfer.host_view(source)
        return
    from cubelet.launch.copy_kernels import convert

    if source.dtype is target.dtype:
        source, target = _as_bits(source), _as_bits(target)
    if source.is_contiguous and target.is_contiguous:
        source, target = source.reshape(-1), target.reshape(-1)
    convert.over(target.shape)(source, target)


def assign(target: Tensor, value: Any) -> None:
    """Broadcasts `value`, a number or any kind of array, over `target`."""
    if not target.writable:
        raise ValueError("this tensor is read-only")
    if isinstance(value, int | float | np.generic):
        _fill(target, np.array(value, target.dtype.dtype))
        return
    source = asarray(value, None if isinstance(value, Tensor) else target.dtype, target.device)
    while source.ndim > target.ndim and len(source) == 1:
        source = source[0]
    copy(source.broadcast_to(target.shape), target)


def _fill(target: Tensor, element: np.ndarray[Any, Any]) -> None:
    if _numpy_can_serve(target):
        transfer.host_view(target)[...] = element
        return
    is_cheap = target.nbytes <= _SENT_BYTES or target.device.target.language == "check"
    if is_cheap and _needs_no_launch(target):
        transfer.upload(element.repeat(target.size), target)
        return
    from cubelet.launch.copy_kernels import fill

    target = _as_bits(target.reshape(-1) if target.is_contiguous else target)
    fill.over(target.shape)(target, element.view(target.dtype.dtype)[()])


def _numpy_can_serve(target: Tensor) -> bool:
    return target.device.is_host and _needs_no_launch(target)


def _needs_no_launch(target: Tensor) -> bool:
    """Only launches are seen by a graph or a profile, and follow another library's stream."""
    thread = observers.of_thread
    return target.is_contiguous and not thread.stack and not thread.owners


def _as_bits(tensor: Tensor) -> Tensor:
    """Integers keep every bit, where floats may lose a NaN's or be flushed to zero."""
    bits = integer_type(tensor.dtype.bits, signed=False)
    return tensor.view(bits) if tensor.device.supports(bits) else tensor
