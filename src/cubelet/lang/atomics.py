"""Relaxed atomics on tensors and shared arrays. Each returns the element's old value."""

from __future__ import annotations

from typing import Any

from cubelet.errors import CompileError
from cubelet.frontend.casts import describe
from cubelet.frontend.ownership import needs_atomic
from cubelet.frontend.tensors import Subscriptable
from cubelet.frontend.updates import atomic
from cubelet.ir import ops
from cubelet.ir.core import OpCode


def _atomic(code: OpCode, x: Any, index: Any, *values: Any, negated: bool = False) -> Any:
    if not isinstance(x, Subscriptable):
        raise CompileError(
            f"an atomic works on a tensor or a shared array, not on {describe(x)}",
            hint="pass the index apart: `cb.atomic_add(x, i, v)`",
        )
    element = x.select(index)
    if element.shape:
        raise CompileError("an atomic needs one index for each axis: pass a tuple of them")
    needs_atomic(element.memory, owner=None)  # Any `+=` on this tensor must now be atomic too.
    return atomic(code, element, *values, negated=negated)


def atomic_add(x: Any, index: Any, value: Any) -> Any:
    """`x[index] += value`."""
    return _atomic(ops.ATOMIC_ADD, x, index, value)


def atomic_sub(x: Any, index: Any, value: Any) -> Any:
    """`x[index] -= value`."""
    return _atomic(ops.ATOMIC_ADD, x, index, value, negated=True)


def atomic_min(x: Any, index: Any, value: Any) -> Any:
    """`x[index] = min(x[index], value)`."""
    return _atomic(ops.ATOMIC_MIN, x, index, value)


def atomic_max(x: Any, index: Any, value: Any) -> Any:
    """`x[index] = max(x[index], value)`."""
    return _atomic(ops.ATOMIC_MAX, x, index, value)


def atomic_and(x: Any, index: Any, value: Any) -> Any:
    """`x[index] &= value`."""
    return _atomic(ops.ATOMIC_AND, x, index, value)


def atomic_or(x: Any, index: Any, value: Any) -> Any:
    """`x[index] |= value`."""
    return _atomic(ops.ATOMIC_OR, x, index, value)


def atomic_xor(x: Any, index: Any, value: Any) -> Any:
    """`x[index] ^= value`."""
    return _atomic(ops.ATOMIC_XOR, x, index, value)


def atomic_swap(x: Any, index: Any, value: Any) -> Any:
    """`x[index] = value`."""
    return _atomic(ops.ATOMIC_SWAP, x, index, value)


def atomic_store(x: Any, index: Any, value: Any) -> None:
    """`x[index] = value`, without reading it: `atomic_swap` also gives the old value."""
    _atomic(ops.ATOMIC_STORE, x, index, value)


def atomic_load(x: Any, index: Any) -> Any:
    """`x[index]`, read anew each time."""
    return _atomic(ops.ATOMIC_LOAD, x, index)


def atomic_cas(x: Any, index: Any, expected: Any, new: Any) -> Any:
    """`x[index] = new`, if its bits are those of `expected`. It never fails spuriously."""
    return _atomic(ops.ATOMIC_CAS, x, index, expected, new)
