"""What tells one tuning problem from another, in this process and on disk."""

from __future__ import annotations

import dataclasses
import functools
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from cubelet.frontend.guards import cell_value
from cubelet.ir.types import is_array_type
from cubelet.launch.call import place_of
from cubelet.launch.keys import is_function, key_of
from cubelet.launch.tuning.scratch import leaves_of, tensors_in
from cubelet.runtime.tensor import Tensor


def bucket(number: int) -> int:
    """Numbers up to the same power of two share one."""
    return (abs(int(number)) - 1).bit_length() if number else -1


def quick_key(value: Any) -> Any:
    """Cheap, and equal only for arguments that pose the same problem."""
    kind = type(value)
    if kind is Tensor:
        return value.form
    if kind is np.ndarray:
        return value.shape, value.strides, value.dtype
    if kind is int:
        return bucket(value)
    if kind is float:
        return kind
    if kind is tuple or kind is list:
        return tuple(map(quick_key, value))
    if is_array_type(value.__class__):
        strides = value.stride() if hasattr(kind, "stride") else getattr(value, "strides", None)
        return kind, value.shape, strides, value.dtype, str(getattr(value, "device", None))
    if kind is dict or (leaves := _parts(value)):
        return kind, quick_key(list(value.items()) if kind is dict else leaves)
    if isinstance(value, np.number):
        return kind, quick_key(value.item())
    return key_of(value)


def _parts(value: Any) -> list[Any]:
    is_struct = dataclasses.is_dataclass(value) and not isinstance(value, type)
    return leaves_of(value) if is_struct or isinstance(value, tuple | list) else []


def describe_arguments(args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
    """Devices, dtypes, layouts and compile-time values, with lengths and ints bucketed."""
    arguments = (args, sorted(kwargs.items()))
    tensors = tensors_in(arguments)

    def describe_leaf(leaf: Any) -> str:
        if (tensor := tensors.get(id(leaf))) is not None:
            geometry = place_of(tensor).geometry
            layout = list(map(bucket, tensor.shape)), geometry.contiguous, geometry.unit_axis
            return f"{tensor.device.name} {tensor.device.description} {tensor.dtype} {layout}"
        if isinstance(leaf, np.number) or type(leaf) in (int, float):
            return repr(quick_key(leaf))
        return describe(leaf)

    return "\n".join(map(describe_leaf, leaves_of(arguments)))


def describe(value: Any, seen: set[int] | None = None) -> str:
    """Text that is the same in every process, and changes when a function or a kernel or helper
    that it names is edited. Were it to miss a change, the choice would only be an old one."""
    seen = set() if seen is None else seen
    if isinstance(value, functools.partial):
        return describe([value.func, *value.args, *value.keywords.items()], seen)
    if isinstance(value, tuple | list):
        return f"({', '.join(describe(item, seen) for item in value)})"
    if isinstance(value, CodeType):
        constants = [one for one in value.co_consts if not isinstance(one, frozenset)]
        return value.co_code.hex() + describe([value.co_names, constants], seen)
    if not is_function(value):
        return repr(value)
    function: FunctionType = getattr(value, "__wrapped__", value)
    if id(function) in seen or not isinstance(function, FunctionType):
        return str(value.__name__)
    seen.add(id(function))
    named = [function.__globals__.get(name) for name in function.__code__.co_names]
    named += map(cell_value, function.__closure__ or ())
    parts = [one for one in named if is_function(one) or isinstance(one, int | str | type)]
    return f"{function.__module__}.{function.__qualname__}" + describe(
        [function.__code__, *parts], seen
    )
