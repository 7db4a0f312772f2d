"""`elementwise(fn)`: a Python function as one fused, broadcasting kernel."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import cubelet as cb
from cubelet.ir.types import I64, INDEX, DType, as_dtype
from cubelet.ops.layouts import broadcast_strides, merge_axes
from cubelet.ops.plans import Plan, dense_form, execute, stable, viewer, widest
from cubelet.ops.result_types import result_types
from cubelet.runtime.device import Device
from cubelet.runtime.strides import Shape, dense_strides
from cubelet.runtime.tensor import Form, element_type

Axes = tuple[int, ...] | None
"""The axes along which an operand varies; `None` for a number."""

# Below this length of either axis, a tile would be mostly empty.
_SHORTEST_TILED = 16
_TILE_SIDES, _TILE_UNITS = (64, 32, 16), 256


def elementwise(function: Callable[..., Any], dtype: Any = None) -> Callable[..., Any]:
    """Turns a function of scalars into one of arrays and numbers, which broadcast as in NumPy.

    The new function takes `out=`. It returns an array, or a tuple of them if `function` returns a
    tuple. Their type is `dtype`, else that of the function's result, narrowed back to the type
    of the inputs where only the language's 32-bit arithmetic widened it.
    """
    element = None if dtype is None else element_type(dtype)

    def apply(*operands: Any, out: Any = None) -> Any:
        return execute(_plan, operands, (stable(function), element), out)

    return functools.update_wrapper(apply, function, updated=())


def _plan(*arguments: Any) -> Plan:
    *operands, function, dtype = arguments
    dtypes, guards = result_types(function, operands)
    forms = [operand for operand in operands if isinstance(operand, Form)]
    dtypes = [dtype or _narrowed(each, forms) for each in dtypes]
    return plan_map(function, operands, dtypes)._replace(guards=guards)


def _narrowed(dtype: DType, forms: Sequence[Form]) -> DType:
    if dtype is INDEX:
        return widest(I64, forms[0].device)
    alike = [form.dtype for form in forms if form.dtype.register is dtype]
    is_mixed = cb.bf16 in alike and cb.f16 in alike
    if not alike or is_mixed:
        return dtype
    return as_dtype(np.result_type(*(each.dtype for each in alike)))


def plan_map(
    function: Callable[..., Any], operands: Sequence[Any], dtypes: Sequence[DType]
) -> Plan:
    """Applies `function` to operands, each a `Form` or a number's type, and casts its results."""
    forms = [operand for operand in operands if isinstance(operand, Form)]
    shape = np.broadcast_shapes(*(form.shape for form in forms))
    targets = [dense_form(forms[0].device, dtype, shape) for dtype in dtypes]
    run = map_into(function, operands, targets)
    return Plan([(shape, dtype) for dtype in dtypes], run, in_place=True)


def map_into(
    function: Callable[..., Any], operands: Sequence[Any], targets: Sequence[Form]
) -> Callable[..., None]:
    """A launch on the operands and then the targets, which have one shape and any strides."""
    forms = [form for form in (*operands, *targets) if isinstance(form, Form)]
    device, full_shape = targets[0].device, targets[0].shape
    dtypes = [target.dtype for target in targets]
    if 0 in full_shape:
        return lambda *tensors: None
    shape, strides = merge_axes(full_shape, [broadcast_strides(form, full_shape) for form in forms])

    viewers: list[Callable[[Any], Any]] = []
    varying: list[Axes] = []
    layouts = iter(zip(forms, strides, strict=True))
    for operand in (*operands, *targets):
        axes = None
        if isinstance(operand, Form):
            form, steps = next(layouts)
            is_target = len(varying) >= len(operands)
            axes = tuple(axis for axis, step in enumerate(steps) if step or is_target)
            viewers.append(viewer(form, *(tuple(each[a] for a in axes) for each in (shape, steps))))
        else:
            viewers.append(lambda number: number)
        varying.append(axes)
    input_axes = tuple(varying[: len(operands)])
    launch = None
    if all(steps[-1] == 1 for steps in strides[-len(targets) :]):
        launch = _tiled_launch(function, input_axes, forms, shape, strides[: -len(targets)], device)
    launch = launch or _map_kernel(function, input_axes, tuple(dtypes)).over(shape)

    def run(*values: Any) -> None:
        launch(*[view(value) for view, value in zip(viewers, values, strict=True)])

    unchanged = all(f.shape == shape and f.strides == dense_strides(shape) for f in forms)
    return launch if unchanged else run


@cb.func
def _read(operand: Any, axes: Axes, position: tuple[Any, ...]) -> Any:
    return operand if axes is None else operand[tuple(position[axis] for axis in axes)]


@cb.func
def _write(outputs: Sequence[Any], position: tuple[Any, ...], result: Any) -> None:
    for output, value in zip(
        outputs, result if isinstance(result, tuple) else (result,), strict=True
    ):
        output[position] = output.dtype(value)


@functools.lru_cache(maxsize=1024)
def _map_kernel(
    function: Callable[..., Any], varying: tuple[Axes, ...], dtypes: tuple[DType, ...]
) -> cb.Kernel:
    """`dtypes` only keeps the variants of each kernel few, and so quick to choose among."""

    @cb.kernel
    def elementwise(*arrays: Any) -> None:
        position = cb.position()
        values = [_read(x, axes, position) for x, axes in zip(arrays, varying, strict=False)]
        _write(arrays[len(varying) :], position, function(*values))

    return elementwise


def _tiled_launch(
    function: Callable[..., Any],
    varying: tuple[Axes, ...],
    forms: Sequence[Form],
    shape: Shape,
    strides: Sequence[Shape],
    device: Device,
) -> Callable[..., None] | None:
    """Where inputs lie along another axis than the result, a launch that turns them in tiles."""
    last = len(shape) - 1
    turned = [
        steps.index(1) if 1 in steps and steps[last] not in (0, 1) else None for steps in strides
    ]
    across = next((axis for axis in turned if axis is not None), None)
    if across is None or min(shape[across], shape[last]) < _SHORTEST_TILED:
        return None
    is_staged = iter(axis == across for axis in turned)
    staged = tuple(axes is not None and next(is_staged) for axes in varying)
    nbytes = sum(
        max(f.dtype.itemsize, 4) for f, axis in zip(forms, turned, strict=False) if axis == across
    )
    side = next(
        (n for n in _TILE_SIDES if n * (n + 1) * nbytes <= device.limits.max_shared_bytes), 0
    )
    if not side:
        return None
    tiles = cb.cdiv(shape[across], side) * cb.cdiv(shape[last], side)
    batches = math.prod(shape) // (shape[across] * shape[last])
    return _tiled_kernel(function, varying, staged, across, side)[tiles * batches, _TILE_UNITS]


@functools.lru_cache(maxsize=1024)
def _tiled_kernel(
    function: Callable[..., Any],
    varying: tuple[Axes, ...],
    staged: tuple[bool, ...],
    across: int,
    side: int,
) -> cb.Kernel:
    @cb.kernel
    def elementwise_in_tiles(*arrays: Any) -> None:
        inputs, outputs = arrays[: len(varying)], arrays[len(varying) :]
        shape, last = outputs[0].shape, outputs[0].ndim - 1
        corner, rest = [0] * len(shape), cb.CUBE_POS
        for axis in cb.unroll(range(last, -1, -1)):
            step = side if axis in (across, last) else 1
            rest, part = divmod(rest, cb.cdiv(shape[axis], step)) if axis else (0, rest)
            corner[axis] = part * step

        def place(row: Any, column: Any) -> tuple[Any, ...]:
            moves = {across: row, last: column}
            return tuple(start + moves.get(axis, 0) for axis, start in enumerate(corner))

        # The odd length of a row keeps a column's elements in different banks.
        tiles = [
            cb.shared((side, side + 1), x.dtype) if s else None
            for x, s in zip(inputs, staged, strict=True)
        ]
        slow, fast = divmod(cb.UNIT_POS, side)
        lines = [slow + first for first in range(0, side, cb.CUBE_DIM // side)]
        for x, axes, tile in zip(inputs, varying, tiles, strict=True):
            if tile is None or axes is None:
                continue
            if cb.target().language == "llvm":
                # The compiler turns this loop's loads in registers, which is faster than gathers.
                column = min(corner[last] + fast, shape[last] - 1)
                start = corner[across] + slow * len(lines)
                for row in range(start, min(start + len(lines), shape[across])):
                    at = dict(enumerate(corner)) | {across: row, last: column}
                    value = x.unchecked[tuple(at[axis] for axis in axes)]
                    tile.unchecked[row - corner[across], fast] = value
            else:
                values = [x.get(tuple(place(fast, line)[a] for a in axes), 0) for line in lines]
                for line, value in zip(lines, values, strict=True):
                    tile[fast, line] = value
        cb.sync_cube()
        for line in lines:
            position = place(line, fast)
            if position[across] < shape[across] and position[last] < shape[last]:
                values = [
                    _read(x, axes, position) if tile is None else tile[line, fast]
                    for x, axes, tile in zip(inputs, varying, tiles, strict=True)
                ]
                _write(outputs, position, function(*values))

    return elementwise_in_tiles
