"""Runs a region for a batch of units at once: each value is an array, and control flow a mask."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np

from cubelet.errors import DeviceError
from cubelet.ir import ops, status
from cubelet.ir.core import Effect, Kernel, Memory, Op, OpCode, Region
from cubelet.runtime.check.ordering import Array, Ordering

if TYPE_CHECKING:
    from cubelet.runtime.check.storage import Elements

Handler: TypeAlias = Callable[["Machine", Op, list[Array], Array], Array | Sequence[Array] | None]

_AnyHandler = TypeVar("_AnyHandler", bound=Handler)
_HANDLERS: dict[OpCode, Handler] = {}


def interprets(*codes: OpCode) -> Callable[[_AnyHandler], _AnyHandler]:
    """Makes `handler(machine, op, operands, mask)` the meaning of these ops.

    It returns the op's value or results. An op with no handler runs by its `meaning`, or else by
    its expansion.
    """

    def register(handler: _AnyHandler) -> _AnyHandler:
        _HANDLERS.update(dict.fromkeys(codes, handler))
        return handler

    return register


class Machine:
    """A value has one element a unit, or a single one that they share. Where the mask was false,
    a value is arbitrary."""

    def __init__(
        self,
        kernel: Kernel,
        ordering: Ordering,
        memory: Callable[[Memory], Elements],
        leaf: Callable[[Op], Array],
    ) -> None:
        self.kernel, self.ordering, self.memory, self._leaf = kernel, ordering, memory, leaf
        self._values: dict[Op, Array] = {}

    def _read(self, operands: Sequence[Op]) -> list[Array]:
        values = self._values
        for operand in operands:
            if operand not in values:
                values[operand] = self._leaf(operand)
        return [values[operand] for operand in operands]

    def run(
        self,
        region: Region,
        mask: Array,
        params: Sequence[Array] = (),
        leave: Callable[[Array, Sequence[Array]], None] | None = None,
    ) -> tuple[list[Array], Array]:
        """The region's yields, and the units that reach them. `leave` gets those that break."""
        values = self._values
        values.update(zip(region.params, params, strict=True))
        for op in region.ops:
            code, args = op.code, self._read(op.args)
            if code.effect is Effect.PURE and code.meaning is not None:
                values[op] = ops.evaluate(op, args)
            elif code is ops.BREAK_IF:
                assert leave is not None
                leaving = mask & args[0]
                if leaving.any():
                    leave(leaving, args[1:])
                    mask = mask ^ leaving
                    if not mask.any():
                        return [], mask
            else:
                outcome = _HANDLERS.get(code, _expand)(self, op, args, mask)
                if isinstance(outcome, np.ndarray):
                    values[op] = outcome
                elif outcome is not None:
                    values.update(zip(op.results, outcome, strict=True))
        return self._read(region.yields), mask


def _expand(machine: Machine, op: Op, args: list[Array], mask: Array) -> Array | Sequence[Array]:
    from cubelet.lang.expansions import expansion

    region = expansion(op, machine.kernel)
    if region is None:
        raise DeviceError(f"The check device cannot run the op {op.code}")
    yields, _ = machine.run(region, mask, args)
    return yields if op.results else yields[0]


def _blend(mask: Array, chosen: Sequence[Array], others: Sequence[Array]) -> list[Array]:
    return [np.where(mask, x, y) for x, y in zip(chosen, others, strict=True)]


@interprets(ops.IF)
def _if(machine: Machine, op: Op, args: list[Array], mask: Array) -> Sequence[Array]:
    arms = zip(op.regions, (mask & args[0], mask & ~args[0]), strict=True)
    taken = [machine.run(arm, units)[0] for arm, units in arms if units.any()]
    return taken[0] if len(taken) == 1 else _blend(args[0], *taken)


def _trip_count(start: Array, stop: Array, step: Array) -> Array:
    """The length of Python's `range`. It may not fit the signed type, so it is unsigned."""
    unsigned = f"u{start.itemsize}"
    low, high = np.where(step > 0, start, stop), np.where(step > 0, stop, start)
    distance = (high - low).view(unsigned)
    return np.where(low < high, (distance - 1) // np.abs(step).view(unsigned) + 1, 0)


@interprets(ops.FOR, ops.LOOP)
def _loop(machine: Machine, op: Op, args: list[Array], mask: Array) -> Sequence[Array]:
    counted = op.code is ops.FOR
    results = carried = args[3:] if counted else args
    everyone = mask

    def leave(leaving: Array, values: Sequence[Array]) -> None:
        nonlocal results
        together = np.array_equal(leaving, everyone)
        results = list(values) if together else _blend(leaving, values, results)

    if not counted:
        while mask.any():
            carried, mask = machine.run(op.regions[0], mask, carried, leave)
        return results

    counter, stop, step = args[:3]
    trips = np.broadcast_to(_trip_count(counter, stop, step), mask.shape)
    done = 0
    while mask.any():
        until = int(trips[mask].min())
        while done < until and mask.any():
            carried, mask = machine.run(op.regions[0], mask, [counter, *carried], leave)
            counter, done = counter + step, done + 1
        finished = mask & (trips == done)
        if finished.any():
            leave(finished, carried)
            mask = mask ^ finished
    return results


def _values_of(unit: int, args: Sequence[Array]) -> list[np.generic]:
    return [arg[unit if len(arg) > 1 else 0] for arg in args]


@interprets(ops.CHECK)
def _check(machine: Machine, op: Op, args: list[Array], mask: Array) -> None:
    if args[0].all():
        return
    failed = mask & ~args[0]
    if failed.any():
        values = _values_of(int(failed.argmax()), args[1:])
        raise status.fault_of(machine.kernel.name, op.attr, values, op.location)


@interprets(ops.PRINT)
def _print(machine: Machine, op: Op, args: list[Array], mask: Array) -> None:
    for unit in np.flatnonzero(mask).tolist():
        print(status.render(op.attr, _values_of(unit, args)))


@interprets(ops.COMMENT)
def _comment(machine: Machine, op: Op, args: list[Array], mask: Array) -> None:
    pass
