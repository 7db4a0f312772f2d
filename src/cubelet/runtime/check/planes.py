"""The plane ops, on arrays with one row a plane."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cubelet.ir import ops
from cubelet.ir.core import Op, OpCode
from cubelet.runtime.check.machine import Machine, interprets
from cubelet.runtime.check.ordering import Array


def _on_planes(*codes: OpCode) -> Callable[[Callable[..., Any]], None]:
    """Registers `meaning(op, present, *operands)`, whose result need only broadcast."""

    def register(meaning: Callable[..., Any]) -> None:
        @interprets(*codes)
        def handler(machine: Machine, op: Op, args: list[Array], mask: Array) -> Array:
            present = mask.reshape(-1, machine.kernel.plane_dim)
            rows = [np.broadcast_to(arg, mask.shape).reshape(present.shape) for arg in args]
            value = np.broadcast_to(meaning(op, present, *rows), present.shape)
            return value.astype(op.type.element.dtype, order="C").reshape(-1)

    return register


def _addends(present: Array, x: Array) -> Array:
    return np.where(present, x, x.dtype.type(-0.0))


@_on_planes(ops.PLANE_SUM)
def _sum(op: Op, present: Array, x: Array) -> Any:
    return _addends(present, x).cumsum(axis=1)[:, -1:]


@_on_planes(ops.PLANE_INCLUSIVE_SUM)
def _inclusive_sum(op: Op, present: Array, x: Array) -> Any:
    return _addends(present, x).cumsum(axis=1)


@_on_planes(ops.PLANE_EXCLUSIVE_SUM)
def _exclusive_sum(op: Op, present: Array, x: Array) -> Any:
    return np.pad(_addends(present, x)[:, :-1], ((0, 0), (1, 0))).cumsum(axis=1)


@_on_planes(ops.PLANE_PROD)
def _product(op: Op, present: Array, x: Array) -> Any:
    return x.prod(axis=1, where=present, keepdims=True)


@_on_planes(ops.PLANE_MIN, ops.PLANE_MAX, ops.PLANE_ALL, ops.PLANE_ANY)
def _extreme(op: Op, present: Array, x: Array) -> Any:
    first = np.take_along_axis(x, present.argmax(axis=1, keepdims=True), axis=1)
    extreme = np.min if op.code in (ops.PLANE_MIN, ops.PLANE_ALL) else np.max
    return extreme(np.where(present, x, first), axis=1, keepdims=True)


@_on_planes(ops.PLANE_ELECT)
def _elect(op: Op, present: Array) -> Any:
    return np.arange(present.shape[1]) == present.argmax(axis=1, keepdims=True)


@_on_planes(ops.PLANE_SHUFFLE)
def _shuffle(op: Op, present: Array, x: Array, lane: Array) -> Any:
    inside = lane.clip(0, present.shape[1] - 1)
    found = (inside == lane) & np.take_along_axis(present, inside, axis=1)
    return np.where(found, np.take_along_axis(x, inside, axis=1), x)


@_on_planes(ops.PLANE_BALLOT)
def _ballot(op: Op, present: Array, condition: Array, word: Array) -> Any:
    first = 32 * word.item(0)
    votes = (present & condition)[:, first : first + 32].astype(np.int64)
    return (votes << np.arange(votes.shape[1])).sum(axis=1, keepdims=True)
