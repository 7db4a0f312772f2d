"""Reads each kind of array in generated code."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import numpy as np

from cubelet.launch import facts
from cubelet.launch.call import has_addresses
from cubelet.launch.native.emitter import HEADER, Emitter, Unsupported
from cubelet.launch.native.words import Bit, Word
from cubelet.runtime.tensor import Form, Tensor

# NumPy's C ABI: `PyArrayObject`, the byte order in `PyArray_Descr`, and the array's flags.
_DATA, _NDIM, _SHAPE, _STRIDES, _, _DESCR, _FLAGS = range(HEADER, HEADER + 56, 8)
_BYTE_ORDER = HEADER + 10
_ALIGNED, _WRITEABLE, _WARNS_ON_WRITE = 0x100, 0x400, 1 << 31

# DLPack's `DLPackExchangeAPI`, of major version 1.
_DESCRIBE, _CURRENT_STREAM = 40, 48


class Array(NamedTuple):
    placed: facts.Placed
    writable: Bit | bool
    on_own_stream: Bit | bool = True
    """Whether its library now queues work on the stream that Cubelet uses."""


def read_array(code: Emitter, array: Word, example: Any, form: Form) -> Array:
    """Requires the type, device, dtype and rank of the example, whose view has `form`."""
    code.require_type(array, type(example))
    if isinstance(example, Tensor):
        return _read_tensor(code, array, form)
    if isinstance(example, np.ndarray):
        return _read_numpy(code, array, example, form)
    if hasattr(type(example), "__dlpack_c_exchange_api__"):
        return _read_exchanged(code, array, example, form)
    if type(example).__module__.partition(".")[0] == "cupy":
        return _read_cupy(code, array, example, form)
    raise Unsupported


def _words(code: Emitter, address: Word, count: int) -> list[Word]:
    return [code.load(address, 8 * position) for position in range(count)]


def _place(
    form: Form, address: Word, shape: list[Word], strides: list[Word], binding: Word | None = None
) -> facts.Placed:
    return facts.place(facts.geometry_of(shape, strides, form.dtype.itemsize), address, binding)


def _in_elements(strides: list[Word], form: Form) -> list[Word]:
    return [stride >> form.dtype.itemsize.bit_length() - 1 for stride in strides]


def _read_tensor(code: Emitter, tensor: Word, form: Form) -> Array:
    ndim = len(form.shape)
    packed = code.api(
        "PyTuple_GetItem", code.attribute(tensor, "form"), Form._fields.index("packed")
    )
    numbers = code.api("PyBytes_AsString", packed)
    device, dtype, writable, rank = _words(code, numbers, 4)
    code.require(
        (device == code.object(form.device)) & (dtype == code.object(form.dtype)) & (rank == ndim)
    )
    axes = _words(code, numbers + 32, 2 * ndim)
    address = code.api("PyLong_AsLongLong", code.attribute(tensor, "address"))
    binding = None if has_addresses(form.device) else code.attribute(tensor, "buffer")
    return Array(_place(form, address, axes[:ndim], axes[ndim:], binding), writable != 0)


def _read_numpy(code: Emitter, array: Word, example: Any, form: Form) -> Array:
    ndim = len(form.shape)
    descr, flags = code.load(array, _DESCR), code.load(array, _FLAGS, "i32")
    code.require_type(descr, type(example.dtype))
    code.require(
        (code.load(array, _NDIM, "i32") == ndim)
        & (code.load(descr, _BYTE_ORDER, "i8") != ord(">"))
        & ((flags & _ALIGNED) != 0)
    )
    shape = _words(code, code.load(array, _SHAPE), ndim)
    strides = _in_elements(_words(code, code.load(array, _STRIDES), ndim), form)
    writable = (flags & (_WRITEABLE | _WARNS_ON_WRITE)) == _WRITEABLE
    return Array(_place(form, code.load(array, _DATA), shape, strides), writable)


def _read_exchanged(code: Emitter, array: Word, example: Any, form: Form) -> Array:
    """Through DLPack's table of C functions, which torch has."""
    from cubelet.runtime import dlpack

    kind, ndim = type(example), len(form.shape)
    # The table cannot say that an array is read-only, and no array of torch's is.
    if not hasattr(kind, "is_neg"):
        raise Unsupported
    table = code.number(dlpack.pointer_in(kind.__dlpack_c_exchange_api__))
    code.require((code.load(table, 0, "i32") == 1) & (code.load(table, _DESCRIBE) != 0))
    code.require(code.call_python(kind.is_neg, array) == code.object(False))
    described = code.stack(64)
    code.require(code.api(code.load(table, _DESCRIBE), array, described, gives="i32") == 0)

    def field(name: str) -> Word:
        member = getattr(dlpack.DLTensor, name)
        return code.load(described, member.offset, f"i{8 * member.size}")

    device_type, device_id = dlpack.device_code(form.device)
    address = field("data") + field("byte_offset")
    code.require(
        (field("device_type") == device_type)
        & (field("device_id") == code.number(device_id))
        & (field("dtype") == code.number(dlpack.type_code(form.dtype)))
        & (field("ndim") == ndim)
        & (field("strides") != 0)
        & ((address & form.dtype.itemsize - 1) == 0)
    )
    shape, strides = (_words(code, field(name), ndim) for name in ("shape", "strides"))
    placed = _place(form, address, shape, strides)
    code.require((address != 0) | (placed.geometry.size == 0))
    if form.device.is_host:
        return Array(placed, True)
    stream, ask = code.stack(8), code.load(table, _CURRENT_STREAM)
    code.require(code.api(ask, device_type, code.number(device_id), stream, gives="i32") == 0)
    return Array(placed, True, on_own_stream=code.load(stream) == 0)


def _read_cupy(code: Emitter, array: Word, example: Any, form: Form) -> Array:
    def integer(owner: Word, name: str) -> Word:
        return code.api("PyLong_AsLongLong", code.attribute(owner, name))

    def integers(name: str) -> list[Word]:
        items = code.attribute(array, name)
        code.require(code.api("PyTuple_Size", items) == len(form.shape))
        each = (code.api("PyTuple_GetItem", items, axis) for axis in range(len(form.shape)))
        return [code.api("PyLong_AsLongLong", item) for item in each]

    memory = code.attribute(array, "data")
    code.require(code.attribute(array, "dtype") == code.object(example.dtype))
    code.require(integer(memory, "device_id") == code.number(form.device.ordinal))
    address, shape, strides = integer(memory, "ptr"), integers("shape"), integers("strides")
    for number in (address, *strides):
        code.require((number & form.dtype.itemsize - 1) == 0)
    stream = code.call_python(sys.modules["cupy"].cuda.get_current_stream)
    placed = _place(form, address, shape, _in_elements(strides, form))
    return Array(placed, True, on_own_stream=integer(stream, "ptr") == 0)
