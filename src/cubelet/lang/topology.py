"""Where a unit is in its launch."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from cubelet.errors import CompileError
from cubelet.frontend.casts import index_op
from cubelet.frontend.context import current
from cubelet.frontend.subscripts import index_value
from cubelet.frontend.values import Builtin, Value
from cubelet.ir import ops
from cubelet.ir.core import OpCode
from cubelet.ir.host import Slot
from cubelet.ir.signature import Signature
from cubelet.ir.types import INDEX

_AXES = range(3)


def require_cubes(name: str) -> Signature:
    """The signature of a launch of cubes."""
    signature = current().kernel.signature
    if signature.over_ndim:
        raise CompileError(
            f"`cb.{name}` cannot be used in an `over` launch, whose units are independent",
            hint="launch cubes instead: `kernel[cube_count, cube_dim](...)`",
        )
    return signature


def _leaf(code: OpCode, attr: Any = None) -> Value:
    context = current()
    return Value(context.builder.leaf(code, context.index_type, attr), INDEX)


def _exact(code: OpCode, a: Any, b: Any) -> Any:
    """Arithmetic that cannot overflow, since the index type was chosen to fit the launch."""
    context = current()
    if context.kernel.signature.counts_argument is not None and code in (ops.ADD, ops.MUL):
        return a + b if code is ops.ADD else a * b
    return index_value(context.builder.emit(code, index_op(a), index_op(b)))


def _flat(positions: Sequence[Any], lengths: Sequence[Any]) -> Any:
    flat = positions[2]
    for axis in (1, 0):
        flat = _exact(ops.ADD, _exact(ops.MUL, flat, lengths[axis]), positions[axis])
    return flat


def _runtime(position: Any) -> Value:
    """A position is a run-time value even where it can only be zero, so that a kernel compiles
    the same way for every launch shape."""
    return Value(index_op(position), INDEX)


def _cube_dim(axis: int) -> int:
    return current().kernel.signature.cube_dim[axis]


def _cluster_dim(axis: int) -> int:
    kernel = current().kernel
    return kernel.signature.cluster_dim[axis] if kernel.target.limits.max_cluster_dim > 1 else 1


def _cube_count(axis: int) -> Any:
    is_used = axis < current().kernel.signature.grid_ndim
    return _leaf(ops.PARAM, Slot("count", 0, axis)) if is_used else _runtime(1)


def _cube_pos(axis: int) -> Any:
    return _leaf(ops.CUBE_POS, axis) if axis < current().kernel.signature.grid_ndim else _runtime(0)


def _unit_pos(axis: int) -> Any:
    dims = current().kernel.signature.cube_dim
    if dims[axis] == 1:
        return _runtime(0)
    position = _exact(ops.QUOT, _leaf(ops.UNIT_POS), math.prod(dims[:axis]))
    return position if math.prod(dims[axis + 1 :]) == 1 else _exact(ops.REM, position, dims[axis])


def _absolute_pos(axis: int) -> Any:
    return _runtime(
        _exact(ops.ADD, _exact(ops.MUL, _cube_pos(axis), _cube_dim(axis)), _unit_pos(axis))
    )


def _cluster_pos(axis: int) -> Any:
    return _runtime(_exact(ops.REM, _cube_pos(axis), _cluster_dim(axis)))


def _flat_absolute_pos() -> Any:
    if current().kernel.signature.over_ndim:
        return _leaf(ops.POSITION)
    lengths = [_exact(ops.MUL, _cube_count(axis), _cube_dim(axis)) for axis in (0, 1)]
    return _runtime(_flat([_absolute_pos(axis) for axis in _AXES], lengths))


def _builtin(name: str, resolve: Callable[[], Any], doc: str) -> Any:
    def in_cubes() -> Any:
        require_cubes(name)
        return resolve()

    return Builtin(name, in_cubes, doc)


def _per_axis(name: str, resolve: Callable[[int], Any], doc: str) -> list[Any]:
    return [
        _builtin(
            f"{name}_{letter}", functools.partial(resolve, axis), f"{doc}, along {letter.lower()}."
        )
        for axis, letter in enumerate("XYZ")
    ]


def _flat_of(position: Callable[[int], Any], length: Callable[[int], Any]) -> Callable[[], Any]:
    return lambda: _runtime(_flat(list(map(position, _AXES)), list(map(length, _AXES))))


def _flat_cube_count() -> Any:
    return _runtime(
        _exact(ops.MUL, _exact(ops.MUL, _cube_count(0), _cube_count(1)), _cube_count(2))
    )


def _in_plane(code: OpCode) -> Callable[[], Any]:
    return lambda: _runtime(_exact(code, _leaf(ops.UNIT_POS), current().kernel.plane_dim))


UNIT_POS = _builtin("UNIT_POS", lambda: _leaf(ops.UNIT_POS), "The unit's position in its cube.")
UNIT_POS_X, UNIT_POS_Y, UNIT_POS_Z = _per_axis(
    "UNIT_POS", _unit_pos, "The unit's position in its cube"
)
CUBE_POS = _builtin(
    "CUBE_POS", _flat_of(_cube_pos, _cube_count), "The cube's position in the launch."
)
CUBE_POS_X, CUBE_POS_Y, CUBE_POS_Z = _per_axis("CUBE_POS", _cube_pos, "The cube's position")
CUBE_DIM = _builtin(
    "CUBE_DIM", lambda: math.prod(map(_cube_dim, _AXES)), "The units in a cube: a compile-time int."
)
CUBE_DIM_X, CUBE_DIM_Y, CUBE_DIM_Z = _per_axis("CUBE_DIM", _cube_dim, "The units in a cube")
CUBE_COUNT = _builtin("CUBE_COUNT", _flat_cube_count, "The cubes in the launch.")
CUBE_COUNT_X, CUBE_COUNT_Y, CUBE_COUNT_Z = _per_axis(
    "CUBE_COUNT", _cube_count, "The cubes in the launch"
)
ABSOLUTE_POS: Any = Builtin(
    "ABSOLUTE_POS", _flat_absolute_pos, "The unit's position in the launch."
)
ABSOLUTE_POS_X, ABSOLUTE_POS_Y, ABSOLUTE_POS_Z = _per_axis(
    "ABSOLUTE_POS", _absolute_pos, "The unit's position in the launch"
)
CLUSTER_DIM = _builtin(
    "CLUSTER_DIM",
    lambda: math.prod(map(_cluster_dim, _AXES)),
    "The cubes in a cluster: one without clusters.",
)
CLUSTER_DIM_X, CLUSTER_DIM_Y, CLUSTER_DIM_Z = _per_axis(
    "CLUSTER_DIM", _cluster_dim, "The cubes in a cluster"
)
CLUSTER_POS = _builtin(
    "CLUSTER_POS", _flat_of(_cluster_pos, _cluster_dim), "The cube's position in its cluster."
)
CLUSTER_POS_X, CLUSTER_POS_Y, CLUSTER_POS_Z = _per_axis(
    "CLUSTER_POS", _cluster_pos, "The cube's position in its cluster"
)
PLANE_DIM = _builtin(
    "PLANE_DIM", lambda: current().kernel.plane_dim, "The units in a plane: a compile-time int."
)
PLANE_POS = _builtin("PLANE_POS", _in_plane(ops.QUOT), "The plane's position in its cube.")
UNIT_POS_PLANE = _builtin("UNIT_POS_PLANE", _in_plane(ops.REM), "The unit's position in its plane.")


def position() -> tuple[Any, ...]:
    """The unit's coordinates in an `over` launch, the last axis fastest."""
    ndim = current().kernel.signature.over_ndim
    if not ndim:
        raise CompileError(
            "`cb.position()` needs an `over` launch",
            hint="in a launch of cubes, use `cb.ABSOLUTE_POS_X` and `cb.ABSOLUTE_POS_Y`",
        )
    return tuple(_leaf(ops.POSITION, axis if ndim > 1 else None) for axis in range(ndim))
