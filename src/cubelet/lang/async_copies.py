"""Copies to shared memory that a unit starts, and waits for later."""

from __future__ import annotations

import dataclasses
import math
import operator
from typing import Any

from cubelet.errors import CompileError
from cubelet.frontend.casts import truth_op
from cubelet.frontend.context import current
from cubelet.frontend.structure import same
from cubelet.frontend.tensors import TensorView
from cubelet.frontend.values import Value
from cubelet.ir import async_ops, ops
from cubelet.lang.topology import require_cubes

_HARDWARE_SIZES = (4, 8, 16)


def _is_asynchronous() -> bool:
    return "async_copy" in current().kernel.target.features


def pending_count(pending: int) -> int:
    if operator.index(pending) < 0:
        raise CompileError(f"`pending` counts batches, so it cannot be {pending}")
    return operator.index(pending)


def copy_async(to: Any, index: Any, source: Any, source_index: Any, when: Any = True) -> None:
    """Starts `to[index] = source.get(source_index, 0) if when else 0`, for one element or vector.

    `to` is a shared array and `source` a tensor. See `commit_copies` and `wait_copies`.
    """
    require_cubes("copy_async")
    spaces = [x.memory.space if isinstance(x, TensorView) else None for x in (to, source)]
    if spaces != ["shared", "global"]:
        raise CompileError("`cb.copy_async` copies to a shared array, from a tensor")
    if (to.dtype, to.form.width) != (source.dtype, source.form.width):
        raise CompileError(
            "`cb.copy_async` needs elements of one type and vector width on both sides",
            hint="to convert, assign instead",
        )
    b, written, read = current().builder, to.element(index), source.element(source_index, False)
    reads = b.emit(ops.AND, read.address()[1], truth_op(when))
    count = min(_run_length(written), _run_length(read))
    if not _is_asynchronous() or count * to.dtype.itemsize not in _HARDWARE_SIZES:
        written.assign(dataclasses.replace(read, guard=Value(reads)).load())
        return
    for store, load in zip(written.lanes()[::count], read.lanes()[::count], strict=True):
        target = b.emit(async_ops.WRITE_ADDRESS, store.address()[0], b.true, attr=to.memory)
        origin = b.emit(async_ops.READ_ADDRESS, load.address()[0], b.true, attr=source.memory)
        b.emit(async_ops.COPY_ASYNC, target, origin, store.address()[1], reads, attr=count)


def _run_length(element: TensorView) -> int:
    """How many components one access moves. On `check`, as many as an aligned tensor allows."""
    if current().kernel.target.language == "check" and same(element.lane_stride, 1):
        return math.gcd(element.form.width or 1, _HARDWARE_SIZES[-1] // element.dtype.itemsize)
    return next(element.runs())[1]


def commit_copies() -> None:
    """Closes a batch: the unit's copies since its last one. A batch may be empty."""
    if _is_asynchronous():
        current().builder.emit(async_ops.COMMIT_COPIES)


def wait_copies(pending: int = 0) -> None:
    """Waits for all but the unit's last `pending` batches. Other units need a barrier as well."""
    count = pending_count(pending)
    if _is_asynchronous():
        current().builder.emit(async_ops.WAIT_COPIES, attr=count)
