"""What is behind `Tensor.copy`, `cb.full` and assignment to a tensor's elements."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from cubelet.ir.types import integer_type
from cubelet.launch import observers
from cubelet.launch.call import place_of
from cubelet.launch.facts import elements_are_distinct, geometry_of, overlap
from cubelet.runtime import transfer
from cubelet.runtime.creation import asarray
from cubelet.runtime.operators import library
from cubelet.runtime.tensor import Form, Tensor, form_of

# Up to this size, sending the bytes costs about as much as a launch, and needs no compiling.
_SENT_BYTES = 1 << 16


def copy(source: Tensor, target: Tensor) -> None:
    """Between two tensors of one shape and device. It casts as a kernel does."""
    if source.dtype is target.dtype:
        if _numpy_can_serve(target) and (
            target.nbytes <= _SENT_BYTES or (source.is_contiguous and target.is_contiguous)
        ):
            transfer.borrowed_view(target)[...] = transfer.borrowed_view(source)
            return
        source, target = _as_bits(source), _as_bits(target)
    is_apart = source.buffer is not target.buffer and None not in (source.buffer, target.buffer)
    if not is_apart and overlap(place_of(source), place_of(target)):
        source = source.copy()
    library("operators", "assigner")(source.form, target.form)(source, target)


def assign(target: Tensor, value: Any) -> None:
    """Broadcasts `value`, a number or any kind of array, over `target`."""
    if not target.writable:
        raise ValueError("this tensor is read-only")
    if isinstance(value, int | float | np.generic):
        _fill(target, np.array(value, target.dtype.dtype))
        return
    if isinstance(value, Tensor):
        source = value.to_device(target.device)
    else:
        source = asarray(value, target.dtype, target.device)
    while source.ndim > target.ndim and len(source) == 1:
        source = source[0]
    copy(source if source.shape == target.shape else source.broadcast_to(target.shape), target)


def _fill(target: Tensor, element: np.ndarray[Any, Any]) -> None:
    if _numpy_can_serve(target):
        transfer.borrowed_view(target)[...] = element
        return
    is_cheap = target.nbytes <= _SENT_BYTES or target.device.target.language == "check"
    if is_cheap and target.is_contiguous and _needs_no_launch():
        transfer.upload(element.repeat(target.size), target)
        return
    target = _as_bits(target)
    value = element.view(target.dtype.dtype)[()]
    library("operators", "assigner")(type(value), target.form)(value, target)


def _numpy_can_serve(target: Tensor) -> bool:
    return _is_plain_on_host(target.form) and _needs_no_launch()


@lru_cache(maxsize=1024)
def _is_plain_on_host(form: Form) -> bool:
    """A launch refuses a target whose elements overlap, and NumPy may not."""
    geometry = geometry_of(form.shape, form.strides, form.dtype.itemsize)
    return form.device.is_host and bool(elements_are_distinct(geometry))


def _needs_no_launch() -> bool:
    """Only launches are seen by a graph or a profile, and follow another library's stream."""
    thread = observers.of_thread
    return not thread.stack and not thread.owners


def _as_bits(tensor: Tensor) -> Tensor:
    """Integers keep every bit, where floats may lose a NaN's or be flushed to zero."""
    return Tensor(_form_of_bits(tensor.form), tensor.address, tensor.buffer, tensor.owner)


@lru_cache(maxsize=1024)
def _form_of_bits(form: Form) -> Form:
    bits = integer_type(form.dtype.bits, signed=False)
    dtype = bits if form.device.supports(bits) else form.dtype
    return form_of(form.device, dtype, form.shape, form.strides, form.writable)
