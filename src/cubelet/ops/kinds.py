"""The kinds of array that ops take and give back. No library is imported here: an array proves
that its own is."""

from __future__ import annotations

import ctypes
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from cubelet.ir.types import is_array_type
from cubelet.runtime.creation import as_view
from cubelet.runtime.tensor import Form, Tensor, allocator

_REMEMBERED_FORMS = 4096
# From about this size, malloc maps new pages, whose faults take longer than most ops.
_POOLED_BYTES = 16 << 20


class Kind:
    """Any producer of DLPack. Results are Cubelet's own, handed over when they are complete."""

    def view(self, array: Any) -> Tensor:
        tensor = as_view(array)
        if tensor is None:
            raise TypeError(f"an array is needed, not {type(array).__name__}")
        return tensor

    def is_contiguous(self, array: Any) -> bool:
        return self.view(array).is_contiguous

    def maker(self, form: Form) -> Callable[[], Any]:
        """A cheap function that gives a new dense array."""
        return allocator(form.device, form.dtype, form.shape)

    def view_new(self, form: Form, array: Any) -> Tensor:
        """Of an array from `maker(form)`."""
        return self.view(array)

    def deliver(self, result: Any, like: Any) -> Any:
        namespace = getattr(like, "__array_namespace__", None)
        return namespace().from_dlpack(result) if namespace else result

    def follows_own_stream(self, array: Any) -> bool:
        """Whether launches on Cubelet's stream are in order with all that the library does."""
        return False


class _Remembering(Kind):
    """Reading an array's form in full takes longer than a launch."""

    def __init__(self) -> None:
        self._forms: dict[Any, Form] = {}

    def _remember(self, key: Any, array: Any) -> Form:
        if len(self._forms) >= _REMEMBERED_FORMS:
            self._forms.clear()
        form = self._forms[key] = super().view(array).form
        return form


def _is_pooled(form: Form) -> bool:
    return form.device.is_host and math.prod(form.shape) * form.dtype.itemsize >= _POOLED_BYTES


def _address_of(array: Any) -> int:
    """The first field of NumPy's C struct. `__array_interface__` takes ten times as long."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


class _NumPy(_Remembering):
    def view(self, array: Any) -> Tensor:
        key = (array.__class__, array.dtype, array.shape, array.strides, array.flags.num)
        form = self._forms.get(key) or self._remember(key, array)
        return Tensor(form, _address_of(array), None, array)

    def is_contiguous(self, array: Any) -> bool:
        return bool(array.flags.c_contiguous)

    def maker(self, form: Form) -> Callable[[], Any]:
        if _is_pooled(form):
            pooled = super().maker(form)
            return lambda: np.asarray(pooled())
        return functools.partial(np.empty, form.shape, form.dtype.dtype)

    def view_new(self, form: Form, array: Any) -> Tensor:
        return Tensor(form, _address_of(array), None, array)

    def deliver(self, result: Any, like: Any) -> Any:
        return result if result.ndim else result[()]


class _Torch(_Remembering):
    def view(self, array: Any) -> Tensor:
        if array.requires_grad and sys.modules["torch"].is_grad_enabled():
            raise TypeError(
                "this op has no gradient, and its argument requires one. Pass .detach(), or "
                "register a backward kernel with cubelet.torch"
            )
        key = (array.shape, array.stride(), array.dtype, array.device, array.is_neg())
        form, address = self._forms.get(key), array.data_ptr()
        if form is None or address % form.dtype.itemsize:
            form = self._remember(key, array)
        return Tensor(form, address, None, array)

    def is_contiguous(self, array: Any) -> bool:
        return bool(array.is_contiguous())

    def maker(self, form: Form) -> Callable[[], Any]:
        torch, device = sys.modules["torch"], form.device
        if _is_pooled(form):
            pooled = super().maker(form)
            return lambda: torch.from_dlpack(pooled())
        place = "cpu" if device.is_host else f"cuda:{device.ordinal}"
        model = torch.empty(0, dtype=getattr(torch, form.dtype.dtype.name), device=place)
        # Of torch's ways to make a tensor, this has the fewest overloads to choose among.
        return functools.partial(model.new_empty_strided, form.shape, form.strides)

    def view_new(self, form: Form, array: Any) -> Tensor:
        return Tensor(form, array.data_ptr(), None, array)

    def deliver(self, result: Any, like: Any) -> Any:
        return result

    def follows_own_stream(self, array: Any) -> bool:
        return not sys.modules["torch"]._C._cuda_getCurrentRawStream(array.get_device())


class _CuPy(_Remembering):
    def view(self, array: Any) -> Tensor:
        memory = array.data
        key = (array.dtype, array.shape, array.strides, memory.device_id, memory.ptr % 8)
        return Tensor(self._forms.get(key) or self._remember(key, array), memory.ptr, None, array)

    def maker(self, form: Form) -> Callable[[], Any]:
        cupy = sys.modules["cupy"]

        def make() -> Any:
            with cupy.cuda.Device(form.device.ordinal):
                return cupy.empty(form.shape, form.dtype.dtype)

        return make

    def view_new(self, form: Form, array: Any) -> Tensor:
        return Tensor(form, array.data.ptr, None, array)

    def deliver(self, result: Any, like: Any) -> Any:
        return result

    def follows_own_stream(self, array: Any) -> bool:
        return not sys.modules["cupy"].cuda.get_current_stream(array.device.id).ptr


_BY_PACKAGE = {"numpy": _NumPy(), "torch": _Torch(), "cupy": _CuPy()}
_ANY = Kind()


@functools.cache
def kind_of(cls: type) -> Kind | None:
    """`None` for what is not an array."""
    if not is_array_type(cls):
        return None
    packages = (base.__module__.partition(".")[0] for base in cls.__mro__)
    return next((_BY_PACKAGE[name] for name in packages if name in _BY_PACKAGE), _ANY)
