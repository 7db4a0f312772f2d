"""Totals that one cube leaves for others within a launch, on a board of words that start as zero.

A post is 64-bit words, each with a flag above 32 bits of the value, so it needs no fence.
"""

from __future__ import annotations

import math
from typing import Any

import cubelet as cb
from cubelet.ir.types import DType, integer_type
from cubelet.ops.teams import is_cpu
from cubelet.runtime.device import Device

_POSTED = 1 << 32


def may_wait(device: Device) -> bool:
    """Not on the CPU, where a thread that the system has paused would hold up all the others."""
    target = device.target
    has_atomics = target.language not in ("spirv", "wgsl") or "atomic_64" in target.features
    keeps_running = target.limits.forward_progress or "started_cubes_run" in target.features
    return keeps_running and has_atomics and not is_cpu(device)


def words_of(dtype: DType) -> int:
    return math.ceil(dtype.bits / 32)


@cb.func
def draw_ticket(board: Any) -> Any:
    """The last word numbers work as cubes take it, so that each waits only on those that are
    running. The first unit gets the number."""
    return cb.atomic_add(board, len(board) - 1, 1) if cb.UNIT_POS == 0 else cb.u64(0)


@cb.func
def share_ticket(ticket: Any, last: Any) -> Any:
    """The first unit's, or `last` if that is less."""
    slot = cb.shared((), cb.i32)
    if cb.UNIT_POS == 0:
        slot[()] = cb.i32(min(ticket, cb.u64(last)))
    return cb.clamp(cb.index(cb.uniform_load(slot)), 0, last)


@cb.func
def _places(board: Any, number: Any, dtype: Any) -> list[Any]:
    # The clamp changes nothing, but spares the loops that wait a check.
    words = words_of(dtype)
    return [cb.clamp(number * words + word, 0, len(board) - 1) for word in range(words)]


@cb.func
def post(board: Any, number: Any, value: Any) -> None:
    dtype = value.dtype
    bits = value if dtype is cb.bool else cb.bitcast(value, integer_type(dtype.bits, signed=False))
    for word, place in enumerate(_places(board, number, dtype)):
        posted = cb.u64(cb.u32(cb.u64(bits) >> 32 * word)) | _POSTED
        cb.atomic_store(board, place, posted)


@cb.func
def peek(board: Any, number: Any, is_needed: Any, dtype: Any) -> list[Any]:
    """The first try of `await_post`, so that several can be in flight."""
    places = _places(board, number, dtype)
    return [cb.atomic_load(board, k) if is_needed else cb.u64(_POSTED) for k in places]


@cb.func
def await_post(board: Any, number: Any, seen: list[Any], dtype: Any) -> Any:
    bits: Any = cb.u64(0)
    for word, (place, posted) in enumerate(zip(_places(board, number, dtype), seen, strict=True)):
        while posted < _POSTED:
            posted = cb.atomic_load(board, place)
        bits |= cb.u64(cb.u32(posted)) << 32 * word
    if dtype is cb.bool:
        return bits != 0
    return cb.bitcast(integer_type(dtype.bits, signed=False)(bits), dtype)
