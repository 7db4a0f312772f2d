"""Stand-ins for a call's arrays, with the same elements, strides, alignment and overlaps."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from cubelet.launch import facts
from cubelet.launch.binding import view_of
from cubelet.launch.call import place_of
from cubelet.runtime import hooks
from cubelet.runtime.pool import size_class
from cubelet.runtime.tensor import Tensor

_KEPT_ALIGNMENT = 64


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with `function` applied to all that is not a tuple, list, dict or dataclass."""
    if isinstance(value, tuple | list):
        items = [map_leaves(function, item) for item in value]
        return getattr(type(value), "_make", type(value))(items)
    if type(value) is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        twin = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(twin, field.name, map_leaves(function, getattr(value, field.name)))
        return twin
    return function(value)


def leaves_of(value: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, value)
    return leaves


def tensors_in(value: Any) -> dict[int, Tensor]:
    """The view of each array, by the array's `id`."""
    views = {id(leaf): view_of("of a tuned function", leaf) for leaf in leaves_of(value)}
    return {key: view for key, view in views.items() if view is not None}


def with_scratch(arguments: Any) -> Any:
    """`arguments`, with each array that a kernel could write replaced by a stand-in."""
    exposed = {
        key: tensor
        for key, tensor in tensors_in(arguments).items()
        if tensor.writable
        and tensor.size
        and facts.elements_are_distinct(place_of(tensor).geometry)
    }
    twins: dict[int, Tensor] = {}
    for group in _overlapping(exposed):
        twins |= zip(group, copy_together([exposed[key] for key in group]), strict=True)

    def replace(leaf: Any) -> Any:
        return _of_its_kind(twins[id(leaf)], leaf) if id(leaf) in twins else leaf

    return map_leaves(replace, arguments)


def _overlapping(tensors: dict[int, Tensor]) -> list[list[int]]:
    def meet(a: Tensor, b: Tensor) -> bool:
        return a.device is b.device and bool(facts.overlap(place_of(a), place_of(b)))

    groups: list[list[int]] = []
    for key, tensor in tensors.items():
        met = [group for group in groups if any(meet(tensor, tensors[other]) for other in group)]
        groups = [group for group in groups if group not in met]
        groups.append([key, *(other for group in met for other in group)])
    return groups


def copy_together(tensors: list[Tensor]) -> list[Tensor]:
    start = min(place_of(tensor).start for tensor in tensors)
    start -= start % _KEPT_ALIGNMENT
    end = max(place_of(tensor).end for tensor in tensors)
    lease = tensors[0].device.pool.lease(size_class(end - start))
    shift = lease.buffer.address - start
    twins = [Tensor(one.form, one.address + shift, lease.buffer, lease) for one in tensors]
    for tensor, twin in zip(tensors, twins, strict=True):
        overwrite(tensor, twin)
    return twins


def overwrite(source: Tensor, twin: Tensor) -> None:
    """Copies between two tensors of one form."""
    device = source.device
    if device.target.language != "check":
        hooks.copy(source, twin)
        return
    # There, a kernel that copied an output which is not set yet would be at fault.
    assert source.buffer and twin.buffer
    _, _, start, end, _ = place_of(source)
    span = memoryview(bytearray(end - start))
    device.read(source.buffer, start - source.buffer.address, span)
    device.write(twin.buffer, place_of(twin).start - twin.buffer.address, span)


def _of_its_kind(twin: Tensor, original: Any) -> Any:
    if isinstance(original, Tensor):
        return twin
    if isinstance(original, np.ndarray):
        return np.asarray(twin)
    library = sys.modules[type(original).__module__.partition(".")[0]]
    return library.from_dlpack(twin) if hasattr(library, "from_dlpack") else twin
