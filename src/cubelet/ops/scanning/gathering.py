"""`take`."""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np

import cubelet as cb
from cubelet.ir.types import I32, I64
from cubelet.ops.kinds import kind_of
from cubelet.ops.layouts import as_axis
from cubelet.ops.plans import Plan, dense_form, execute, widest
from cubelet.ops.scanning.lines import bits_type, kernel_with, reshaper, split_at
from cubelet.runtime.tensor import Form

Mode = Literal["raise", "wrap", "clip"]


def take(
    x: Any, indices: Any, axis: int | None = None, out: Any = None, mode: Mode = "raise"
) -> Any:
    """The elements at `indices` along `axis`, or of the flattened array.

    A negative index counts from the end. One out of range is an `IndexError`, raised as a kernel's
    fault is, unless `mode` says to "wrap" or "clip" it.
    """
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode is 'raise', 'wrap' or 'clip', not {mode!r}")
    if (kind := kind_of(x.__class__)) and not kind_of(indices.__class__):
        device, listed = kind.view(x).device, np.asarray(indices)
        if listed.dtype.kind in "iu" or not listed.size:
            dtype = widest(I64, device)
            listed = np.array(listed.tolist(), dtype.dtype).reshape(listed.shape)
        indices = cb.asarray(listed, device=device)
    return execute(_plan, (x, indices), (as_axis(axis), mode), out)


def _plan(x: Any, indices: Any, axis: int | None, mode: Mode) -> Plan:
    if not isinstance(x, Form):
        raise TypeError(f"take needs an array, not {x.__name__}")
    if indices.dtype.is_float:
        raise TypeError(f"indices must be integers, not {indices.dtype}")
    outer, length, inner = split_at(x.shape, axis)
    result = dense_form(x.device, x.dtype, (*outer, *indices.shape, *inner))
    results = [(result.shape, result.dtype)]
    if 0 in result.shape:
        return Plan(results, lambda *tensors: None)
    if length == 0:
        raise IndexError("cannot take from an axis with no elements")
    # Axes of one are left out, so that the units lie along one that is long.
    before, behind = ((n,) * (n > 1) for n in (math.prod(outer), math.prod(inner)))
    count, bits = math.prod(indices.shape), bits_type(x.dtype)
    source = reshaper(x, (*before, length, *behind), bits)
    target = reshaper(result, (*before, count, *behind), bits)
    flat = reshaper(indices, (count,))
    launch = kernel_with(_take, len(before), mode).over((*before, count, *behind))
    return Plan(results, lambda x, at, out: launch(source(x), flat(at), target(out)))


@cb.func
def _take(x: Any, indices: Any, out: Any, axis: int, mode: Mode) -> None:
    position, length = cb.position(), x.shape[axis]
    index = indices[position[axis]]
    if index.dtype.bits < 32:
        index = I32(index)
    is_signed = index.dtype.kind == "i"
    if not is_signed:
        wide = cb.u64 if cb.u64 in cb.target().dtypes else cb.u32
        index, length = wide(index), wide(length)
    if mode == "clip":
        index = min(max(index, 0), length - 1)
    elif mode == "wrap":
        index %= length
    elif is_signed:
        index = cb.select(-length <= index < 0, index + length, index)
    out[position] = x[(*position[:axis], index, *position[axis + 1 :])]
