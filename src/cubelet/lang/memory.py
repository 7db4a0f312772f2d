"""Shared and local arrays, and the barriers that order accesses."""

from __future__ import annotations

import math
import operator
from typing import Any, Literal

from cubelet.errors import CompileError
from cubelet.frontend.assignments import UNNAMED
from cubelet.frontend.context import current
from cubelet.frontend.tensors import TensorView, dense_view
from cubelet.frontend.values import Value
from cubelet.ir import ops
from cubelet.ir.core import Memory, OpCode
from cubelet.ir.types import F32, INDEX, as_dtype
from cubelet.lang.topology import require_cubes

MAX_LOCAL_BYTES = 16_384


def _allocate(
    space: Literal["shared", "local"], shape: Any, dtype: Any, align: int | None
) -> TensorView:
    context, element = current(), as_dtype(dtype)
    lengths = [operator.index(n) for n in (shape if isinstance(shape, tuple | list) else (shape,))]
    if any(length < 0 for length in lengths):
        raise CompileError(f"an array cannot have the shape {tuple(lengths)}")
    if align is not None and (operator.index(align) < 1 or align & align - 1):
        raise CompileError(f"an alignment is a power of two, not {align}")
    if element is not INDEX and element not in context.kernel.target.dtypes:
        raise CompileError(f"this device has no {element}", hint="see `dev.supports(dtype)`")
    stored = context.index_type if element is INDEX else element
    size, alignment = max(math.prod(lengths), 1), max(align or 1, stored.itemsize)
    memory = Memory(space, stored, UNNAMED, size, alignment, location=context.builder.location)
    return dense_view(memory, element, lengths)


def shared(shape: Any, dtype: Any = F32, align: int | None = None) -> Any:
    """An uninitialised array that the units of a cube share. `align` is in bytes."""
    require_cubes("shared")
    return _allocate("shared", shape, dtype, align)


def local(shape: Any, dtype: Any = F32) -> Any:
    """An array of zeros that is the unit's own."""
    view = _allocate("local", shape, dtype, None)
    nbytes = view.memory.size * view.memory.dtype.itemsize
    if nbytes > MAX_LOCAL_BYTES:
        raise CompileError(
            f"a local array holds at most {MAX_LOCAL_BYTES} bytes, not {nbytes}",
            hint="give each unit a row of a tensor instead",
        )
    dense_view(view.memory, view.dtype, [view.memory.size]).assign(0)
    return view


def _barrier(name: str, code: OpCode) -> None:
    require_cubes(name)
    current().builder.emit(code)


def _require_ordered_tensors(name: str) -> None:
    if not current().kernel.signature.orders_tensors:
        raise CompileError(f"`cb.{name}()` cannot stand in a kernel with `orders_tensors=False`")


def sync_cube() -> None:
    """Waits for every unit of the cube, and orders their shared and tensor accesses."""
    _barrier("sync_cube", ops.SYNC_CUBE)


def sync_storage() -> None:
    """Waits for every unit of the cube, and orders their tensor accesses."""
    _require_ordered_tensors("sync_storage")
    _barrier("sync_storage", ops.SYNC_CUBE)


def sync_plane() -> None:
    """Orders the accesses of the units of the plane that reach it together."""
    _barrier("sync_plane", ops.SYNC_PLANE)


def fence() -> None:
    """Orders the unit's accesses as other cubes see them. Needs `dev.limits.forward_progress`."""
    if not current().kernel.target.limits.forward_progress:
        raise CompileError(
            "`cb.fence()` needs a device on which cubes may wait for each other",
            hint="test `dev.limits.forward_progress`, or use a second launch",
        )
    _require_ordered_tensors("fence")
    current().builder.emit(ops.FENCE)


def uniform_load(array: Any, index: Any = ()) -> Any:
    """An element of a shared array, as a value that barriers may depend on. It is a barrier."""
    require_cubes("uniform_load")
    if not isinstance(array, TensorView) or array.memory.space != "shared" or array.form.width:
        raise CompileError("`cb.uniform_load` reads a scalar from a shared array")
    address = array.locate(index)
    return Value(current().builder.emit(ops.UNIFORM_LOAD, *address, attr=array.memory), array.dtype)
