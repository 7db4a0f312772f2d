"""Asynchronous copies and barrier objects.

A copy moves its data at once, but its elements count as in use until a wait ends it, and then as
accessed again by the unit that started it.
"""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cubelet.errors import AssertionFault, KernelFault
from cubelet.ir import async_ops, status
from cubelet.ir.async_ops import GROUP_DIM, STUCK
from cubelet.ir.core import Kernel, Memory, Op, OpCode, Report
from cubelet.runtime.check.accesses import touch
from cubelet.runtime.check.machine import Machine, interprets
from cubelet.runtime.check.ordering import Array, Ordering
from cubelet.runtime.check.races import Access
from cubelet.runtime.check.storage import Elements
from cubelet.runtime.check.turns import Turns

_NEED_TURNS = async_ops.GROUP_OPS | {async_ops.INIT_BARRIERS}


class Use(NamedTuple):
    """Elements of shared memory that unfinished work reads or writes."""

    address: Op
    access: Access
    units: Array
    offsets: Array
    memory: Elements
    elements: Array

    @classmethod
    def begin(
        cls, machine: Machine, address: Op, access: Access, units: Array, offsets: Array
    ) -> Use:
        memory, elements = touch(machine, address, access, units, offsets, access is Access.READ)
        memory.in_flight.add(address, access, elements)
        return cls(address, access, units, offsets, memory, elements)

    def release(self) -> None:
        self.memory.in_flight.remove(self.access, self.elements)

    def end(self, machine: Machine) -> None:
        self.release()
        touch(machine, self.address, self.access, self.units, self.offsets, reads=False)

    def part(self, chosen: Array) -> Use:
        units, offsets, elements = (x[chosen] for x in (self.units, self.offsets, self.elements))
        return self._replace(units=units, offsets=offsets, elements=elements)


@dataclass
class _Barrier:
    arrivals: int
    clock: Array
    """For each unit of the cube, the time up to which the arrivals so far have seen it."""
    arrived: int = 0
    phase: int = 0
    loads: list[Use] = field(default_factory=list)
    ended_clock: Array | int = 0
    ended_loads: list[Use] = field(default_factory=list)


class AsyncOrdering(Ordering):
    """With barriers or groups, a batch is one cube, whose groups take turns."""

    def start_batch(self, first_unit: int, size: int) -> None:
        super().start_batch(first_unit, size)
        self.turns = Turns()
        self.barriers: dict[tuple[Memory, int], _Barrier] = {}
        self.copies: list[tuple[Use, Array]] = []
        """Each with the numbers of its elements' batches."""
        self.commits = np.zeros(size, np.int64)
        self.queues: dict[tuple[OpCode, int], deque[list[Use]]] = defaultdict(deque)
        """The unfinished stores and products that each unit has started."""
        self.seen: Array | None = None
        """For each pair of units, the time up to which the first has seen the second."""
        self._present = np.zeros(size, np.bool_)
        self._meetings = 0

    def run_in_turns(self, new_machine: Callable[[], Machine]) -> None:
        self.seen = np.zeros((self.cube_dim, self.cube_dim), np.int32)
        groups, machines = np.arange(self.cube_dim) // GROUP_DIM, []
        for group in range(groups[-1] + 1):
            machine = new_machine()
            machines.append(functools.partial(machine.run, machine.kernel.body, groups == group))
        self.turns.run(machines)
        for barrier in self.barriers.values():
            for use in barrier.loads + barrier.ended_loads:
                raise fault_at(machine, use.address, "the cube ends before a wait for this copy")

    def precedes(self, earlier: Array, times: Array, units: Array) -> Array:
        ordered = super().precedes(earlier, times, units)
        if self.seen is not None:
            others = earlier - self.first_unit
            ordered |= (others >= 0) & (times <= self.seen[units, others.clip(0)])
        return ordered

    def clock_of(self, mask: Array) -> Array:
        """What these units have seen, themselves included."""
        assert self.seen is not None
        return np.where(mask, self.now, self.seen[mask].max(axis=0))

    def meet(self, mask: Array) -> None:
        assert self.seen is not None
        self.seen[mask] = self.clock_of(mask)

    def sync_plane(self, mask: Array) -> None:
        if self.seen is None:
            return super().sync_plane(mask)
        planes = np.arange(len(mask)) // self.plane_dim
        for plane in np.unique(planes[mask]):
            self.meet(mask & (planes == plane))

    def sync_cube(self, mask: Array) -> None:
        if self.seen is None:
            return super().sync_cube(mask)
        meeting = self._meetings
        self._present |= mask
        if self._present.all():
            super().sync_cube(self._present)
            self._present[:] = False
            self._meetings += 1
        stuck = "Some units wait at `cb.sync_cube()` for others, which wait at a barrier object"
        self.turns.wait_until(lambda: self._meetings > meeting, lambda: KernelFault(stuck))


def takes_turns(kernel: Kernel) -> bool:
    return any(op.code in _NEED_TURNS for op in kernel.body.walk())


def state_of(machine: Machine) -> AsyncOrdering:
    assert isinstance(machine.ordering, AsyncOrdering)
    return machine.ordering


def fault_at(machine: Machine, op: Op, problem: str) -> KernelFault:
    return status.fault_of(machine.kernel.name, Report(AssertionFault, problem), (), op.location)


def at(value: Array, unit: int) -> int:
    return int(value[unit if len(value) > 1 else 0])


@interprets(async_ops.READ_ADDRESS, async_ops.WRITE_ADDRESS)
def _address(machine: Machine, op: Op, args: list[Array], mask: Array) -> Array:
    """Here an address is an offset: its op says of which memory."""
    return args[0].astype(np.int64)


@interprets(async_ops.COPY_ASYNC)
def _copy_async(machine: Machine, op: Op, args: list[Array], mask: Array) -> None:
    state, (to, source, writes, reads) = state_of(machine), np.broadcast_arrays(*args, mask)[:4]
    (units,) = (mask & writes).nonzero()
    readers = units[reads[units]]
    for k in range(op.attr):
        tensor, elements = touch(
            machine, op.args[1], Access.READ, readers, source[readers] + k, True
        )
        values = np.zeros(len(units), tensor.values.dtype)
        values[reads[units]] = tensor.values[elements]
        use = Use.begin(machine, op.args[0], Access.WRITE, units, to[units] + k)
        use.memory.store(use.elements, values)
        state.copies.append((use, state.commits[units]))


@interprets(async_ops.COMMIT_COPIES)
def _commit_copies(machine: Machine, op: Op, args: list[Array], mask: Array) -> None:
    state_of(machine).commits += mask


@interprets(async_ops.WAIT_COPIES)
def _wait_copies(machine: Machine, op: Op, args: list[Array], mask: Array) -> None:
    state = state_of(machine)
    copies, state.copies = state.copies, []
    for use, batches in copies:
        is_done = mask[use.units] & (batches < state.commits[use.units] - op.attr)
        if is_done.any():
            use.part(is_done).end(machine)
        if not is_done.all():
            state.copies.append((use.part(~is_done), batches[~is_done]))


@interprets(async_ops.INIT_BARRIERS)
def _init_barriers(machine: Machine, op: Op, args: list[Array], mask: Array) -> None:
    count, arrivals = op.attr
    for index in range(count):
        barrier = _Barrier(arrivals, np.zeros(len(mask), np.int32))
        state_of(machine).barriers.setdefault((op.args[0].attr, index), barrier)


def arrive(machine: Machine, address: Op, index: int, unit: int, load: Use | None = None) -> None:
    state = state_of(machine)
    barrier = state.barriers[address.attr, index]
    barrier.clock = np.maximum(barrier.clock, state.clock_of(np.arange(state.cube_dim) == unit))
    barrier.loads += [load] if load else []
    barrier.arrived += 1
    if barrier.arrived == barrier.arrivals:
        barrier.arrived, barrier.phase = 0, barrier.phase + 1
        barrier.ended_clock = barrier.clock
        barrier.ended_loads, barrier.loads = barrier.ended_loads + barrier.loads, []


@interprets(async_ops.ARRIVE)
def _arrive(machine: Machine, op: Op, args: list[Array], mask: Array) -> None:
    for unit in np.flatnonzero(mask).tolist():
        arrive(machine, op.args[0], at(args[0], unit), unit)


@interprets(async_ops.TEST_BARRIER)
def _test_barrier(machine: Machine, op: Op, args: list[Array], mask: Array) -> Array:
    wanted = np.broadcast_to(2 * args[0] + args[1], mask.shape)
    for choice in np.unique(wanted[mask]).tolist():
        _wait(machine, op, choice // 2, choice % 2, mask & (wanted == choice))
    return np.ones(1, np.bool_)


def _wait(machine: Machine, op: Op, index: int, parity: int, mask: Array) -> None:
    state = state_of(machine)
    barrier = state.barriers[op.args[0].attr, index]
    state.turns.wait_until(
        lambda: barrier.phase % 2 != parity, lambda: fault_at(machine, op, STUCK)
    )
    assert state.seen is not None
    state.seen[mask] = np.maximum(state.seen[mask], barrier.ended_clock)
    while barrier.ended_loads:
        barrier.ended_loads.pop().release()
