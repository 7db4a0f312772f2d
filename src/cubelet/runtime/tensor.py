"""`Tensor`: a strided view of memory on one device."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic, NamedTuple

import numpy as np

from cubelet.frontend.captured_arrays import refuse_read_back
from cubelet.ir.types import INDEX, DType, as_dtype
from cubelet.runtime import hooks, registry, transfer
from cubelet.runtime.device import Buffer, Device
from cubelet.runtime.operators import Operators
from cubelet.runtime.pool import size_class
from cubelet.runtime.strides import (
    Shape,
    as_shape,
    dense_strides,
    is_dense,
    reshaped_strides,
    resolved_shape,
    subscripted,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray
    from typing_extensions import TypeVar

    _Element = TypeVar("_Element", default=Any)

    class _Base(Operators, Generic[_Element]):
        """What a tensor has only inside a kernel."""

        flat: Any
        """The elements by one index, in C order."""
        unchecked: Any
        """The same elements, with no bounds checks."""
        vector_width: int
        """The widest `vectorized` view whose elements each move in one access."""

        def get(self, index: Any, default: Any = 0) -> Any:
            """The element at `index`, or `default` where that is out of bounds."""

        def vectorized(self, width: int) -> Any:
            """A view of the last axis as vectors of `width` elements."""

else:
    _Element = Any

    class _Base(Operators):
        __slots__ = ()

        def __class_getitem__(cls, dtype):
            return cls if dtype is Any else GenericAlias(cls, (element_type(dtype),))


_SHOWN_ELEMENTS = 1000


class Form(NamedTuple):
    """All about a tensor but where it lies. Make them with `form_of`."""

    device: Device
    dtype: DType
    shape: Shape
    strides: Shape
    writable: bool
    packed: bytes
    """The same for native code, as int64s: the `id` of the device and of the dtype, whether it is
    writable, the rank, the lengths and the strides."""


@lru_cache(maxsize=4096)
def form_of(device: Device, dtype: DType, shape: Shape, strides: Shape, writable: bool) -> Form:
    numbers = (id(device), id(dtype), writable, len(shape), *shape, *strides)
    return Form(device, dtype, shape, strides, writable, struct.pack(f"{len(numbers)}q", *numbers))


@lru_cache(maxsize=256)
def element_type(dtype: Any) -> DType:
    element = as_dtype(dtype)
    if element is INDEX:
        raise TypeError("cb.index has no fixed width, so no tensor holds it. Use cb.i32 or cb.i64")
    return element


class Tensor(_Base[_Element]):
    """An array on a device. Make one with `cb.asarray`, `cb.empty`, `cb.zeros` or `cb.full`.

    Indexing, `T` and `reshape` give views that share its memory. As an annotation, `cb.Tensor`
    takes any array and `cb.Tensor[cb.f32]` any of that element type.
    """

    __slots__ = ("__weakref__", "address", "buffer", "form", "owner")
    form: Form
    address: int
    """Of element (0, 0, ...), in bytes; from the start of `buffer` where there are no addresses."""
    buffer: Buffer | None
    """`None` where the memory is another library's."""
    owner: object
    """Keeps the memory alive."""

    def __init__(self, form: Form, address: int, buffer: Buffer | None, owner: object) -> None:
        self.form = form
        self.address = address
        self.buffer = buffer
        self.owner = owner

    @property
    def device(self) -> Device:
        return self.form.device

    @property
    def dtype(self) -> DType:
        return self.form.dtype

    @property
    def shape(self) -> Shape:
        return self.form.shape

    @property
    def strides(self) -> Shape:
        """In elements."""
        return self.form.strides

    @property
    def writable(self) -> bool:
        return self.form.writable

    @property
    def ndim(self) -> int:
        return len(self.form.shape)

    @property
    def size(self) -> int:
        return math.prod(self.form.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.form.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements are dense, in C order."""
        return is_dense(self.form.shape, self.form.strides)

    def __len__(self) -> int:
        if not self.form.shape:
            raise TypeError("a tensor with no axes has no length")
        return self.form.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return self._view(*subscripted(self.form.shape, self.form.strides, key))

    def __setitem__(self, key: Any, value: Any) -> None:
        hooks.assign(self[key], value)

    def _view(self, shape: Shape, strides: Shape, offset: int = 0) -> Tensor:
        """Unchecked: the caller keeps it inside this tensor's memory."""
        device, dtype, _, _, writable, _ = self.form
        form = form_of(device, dtype, shape, strides, writable)
        return Tensor(form, self.address + offset * dtype.itemsize, self.buffer, self.owner)

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return self._view(self.form.shape[::-1], self.form.strides[::-1])

    def transpose(self, *axes: Any) -> Tensor:
        """A view with the axes in this order; reversed if none is given."""
        if not axes:
            return self.T
        order = as_shape(axes[0] if len(axes) == 1 else axes, least=-self.ndim)
        if sorted(axis + self.ndim * (axis < 0) for axis in order) != list(range(self.ndim)):
            raise ValueError(f"{order} is no order of {self.ndim} axes")
        shape, strides = (tuple(each[a] for a in order) for each in (self.shape, self.strides))
        return self._view(shape, strides)

    def reshape(self, *shape: Any) -> Tensor:
        """The same elements in C order, as a view where the strides allow, else as a copy."""
        wanted = as_shape(shape[0] if len(shape) == 1 else shape, least=-1)
        wanted = resolved_shape(wanted, self.size)
        strides = reshaped_strides(self.shape, self.strides, wanted)
        return self.copy().reshape(wanted) if strides is None else self._view(wanted, strides)

    def broadcast_to(self, shape: Any) -> Tensor:
        """A view that repeats the elements, by NumPy's rules. Kernels cannot write to it."""
        shape = as_shape(shape)
        added = len(shape) - self.ndim
        pairs = list(zip(self.shape, shape[added:], strict=False))
        if added < 0 or any(old not in (1, new) for old, new in pairs):
            raise ValueError(f"cannot broadcast a tensor of shape {self.shape} to {shape}")
        kept = (step * (old == new) for step, (old, new) in zip(self.strides, pairs, strict=True))
        return self._view(shape, (0,) * added + tuple(kept))

    def view(self, dtype: Any) -> Tensor:
        """The same bits as another element type of the same size."""
        device, old, shape, strides, writable, _ = self.form
        new = element_type(dtype)
        if new.itemsize != old.itemsize:
            raise ValueError(f"cannot view {old} as {new}, which has another size")
        device.require_dtype(new)
        form = form_of(device, new, shape, strides, writable)
        return Tensor(form, self.address, self.buffer, self.owner)

    def copy(self) -> Tensor:
        """A contiguous copy on the same device."""
        target = allocate(self.shape, self.dtype, self.device)
        hooks.copy(self, target)
        return target

    def numpy(self) -> NDArray[Any]:
        """A copy as a NumPy array. It waits for the device, and raises any fault."""
        refuse_read_back(self)
        return transfer.download(self)

    def item(self) -> Any:
        """The only element, as a Python number."""
        if self.size != 1:
            raise ValueError(f"item() needs a tensor of one element, and this has {self.size}")
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def to_device(self, device: str | Device) -> Tensor:
        """This tensor if it is already there, else a copy."""
        target = registry.device(device)
        if target is self.device:
            return self
        return from_host(self.numpy(), target)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        refuse_read_back(self)
        if self.device.is_host:
            return np.array(transfer.host_view(self), dtype, copy=copy)
        if copy is False:
            raise ValueError(f"a tensor on {self.device.name} cannot become an array with no copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        from cubelet.runtime import dlpack

        refuse_read_back(self)
        return dlpack.export(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        from cubelet.runtime import dlpack

        return dlpack.device_code(self.device)

    def __reduce__(self) -> tuple[Any, ...]:
        return from_host, (self.numpy(), self.device)

    def __repr__(self) -> str:
        facts = f"shape={self.shape}, dtype={self.dtype}, device={self.device.name!r}"
        if self.size > _SHOWN_ELEMENTS or self.device.is_forked or hooks.launches.are_withheld:
            return f"Tensor({facts})"
        # Debuggers call this, so it leaves a pending fault for the user's own code.
        values = transfer.download(self, report=False)
        return f"Tensor({np.array2string(values, separator=', ', prefix='Tensor(')}, {facts})"


def plan_allocation(shape: Shape, dtype: DType, device: Device) -> tuple[Form, int]:
    """The form of a new tensor, and the size of its buffer."""
    device.require_dtype(dtype)
    if (nbytes := math.prod(shape) * dtype.itemsize) > device.limits.max_buffer_bytes:
        raise MemoryError(
            f"a tensor of {nbytes:,} bytes is past the limit of {device.name}, "
            f"which is {device.limits.max_buffer_bytes:,}"
        )
    return form_of(device, dtype, shape, dense_strides(shape), True), size_class(nbytes)


def allocate(shape: Shape, dtype: DType, device: Device) -> Tensor:
    return allocator(device, dtype, shape)()


def allocator(device: Device, dtype: DType, shape: Shape) -> Callable[[], Tensor]:
    """A cheap function that makes such a tensor each time."""
    form, size = plan_allocation(shape, dtype, device)

    def allocate() -> Tensor:
        lease = device.pool.lease(size)
        return Tensor(form, lease.buffer.address, lease.buffer, lease)

    return allocate


@lru_cache(maxsize=64)
def _element_of(dtype: np.dtype[Any]) -> DType:
    return element_type(dtype.newbyteorder("="))


def from_host(array: NDArray[Any], device: Device) -> Tensor:
    """A contiguous copy of `array` on `device`."""
    tensor = allocate(array.shape, _element_of(array.dtype), device)
    transfer.upload(array, tensor)
    return tensor
