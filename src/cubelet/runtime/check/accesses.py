"""Loads, stores, atomics and barriers, and the faults that only this device finds."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from cubelet.errors import IndexFault, KernelFault, Location
from cubelet.ir import ops
from cubelet.ir.core import Memory, Op, OpCode
from cubelet.runtime.check.machine import Machine, interprets
from cubelet.runtime.check.ordering import Array
from cubelet.runtime.check.races import Access, Race
from cubelet.runtime.check.storage import Elements


def _lines(location: Location | None) -> list[str]:
    return location.in_user_code().excerpt() if location else []


def _name_of(machine: Machine, unit: int) -> str:
    if machine.kernel.signature.over_ndim:
        return f"Position {unit}"
    cube, unit = divmod(unit, machine.ordering.cube_dim)
    return f"Unit {unit} of cube {cube}"


def _element_of(memory: Memory, offset: int) -> str:
    kind = "tensor" if memory.space == "global" else f"{memory.space} array"
    return f"offset {offset} of {kind} {memory.name!r}"


def _race_fault(
    machine: Machine, op: Op, access: Access, unit: int, offset: int, race: Race
) -> KernelFault:
    cube_dim, other = machine.ordering.cube_dim, race.other_op
    if unit // cube_dim != race.other_unit // cube_dim or other is op:
        hint = "give each unit elements of its own, or use atomics on both sides."
    elif op.attr.space == "global" and not machine.kernel.signature.orders_tensors:
        hint = "drop orders_tensors=False, and put cb.sync_cube() between the two accesses."
    else:
        hint = "put cb.sync_cube() between the two accesses."
    alias = "" if other.attr is op.attr else f" through {other.attr.name!r}"
    lines = [
        f"Data race in kernel {machine.kernel.name!r}, at {_element_of(op.attr, offset)}",
        f"{_name_of(machine, race.other_unit)} {race.other_access.value} it{alias}:",
        *_lines(other.location),
        f"{_name_of(machine, unit)} {access.value} it, and nothing orders the two:",
        *_lines(op.location),
        f"Hint: {hint}",
    ]
    return KernelFault("\n".join(lines))


def _unfinished_fault(
    machine: Machine, op: Op, access: Access, unit: int, offset: int, work: Op
) -> KernelFault:
    lines = [
        f"Data race in kernel {machine.kernel.name!r}, at {_element_of(op.attr, offset)}",
        "This asynchronous work uses it:",
        *_lines(work.location),
        f"{_name_of(machine, unit)} {access.value} it before a wait has ended that work:",
        *_lines(op.location),
    ]
    return KernelFault("\n".join(lines))


def _uninitialised_fault(machine: Machine, op: Op, unit: int, offset: int) -> KernelFault:
    memory = op.attr
    lines = [
        f"Read of uninitialised memory in kernel {machine.kernel.name!r}, "
        f"at {_element_of(memory, offset)}",
        f"{_name_of(machine, unit)} reads it, and nothing has written it:",
        *_lines(op.location),
    ]
    if memory.space == "global":
        lines.append("Hint: cb.empty leaves a tensor uninitialised; cb.zeros does not.")
    else:
        lines += ["It starts uninitialised here:", *_lines(memory.location)]
    return KernelFault("\n".join(lines))


def _of_units(value: Array, units: Array) -> Array:
    return value[units] if len(value) > 1 else value.repeat(len(units))


def _spread(values: Array, units: Array, mask: Array) -> Array:
    if len(units) == len(mask):
        return values
    everyone = np.zeros(len(mask), values.dtype)
    everyone[units] = values
    return everyone


def locate(
    machine: Machine, op: Op, access: Access, offset: Array, mask: Array, reads: bool
) -> tuple[Elements, Array, Array]:
    """Checks and records an access to `op.attr`. Gives the memory, the units and their elements."""
    (units,) = mask.nonzero()
    offsets = _of_units(offset, units).astype(np.int64)
    memory, elements = touch(machine, op, access, units, offsets, reads)
    return memory, units, elements


def touch(
    machine: Machine, op: Op, access: Access, units: Array, offsets: Array, reads: bool
) -> tuple[Elements, Array]:
    """The same, for one offset beside each of `units`, which rise but may repeat."""
    memory, first_unit = machine.memory(op.attr), machine.ordering.first_unit
    elements = offsets + memory.origin
    outside = elements.view(np.uint64) >= (op.attr.size if memory.sharers else len(memory.values))
    if outside.any():
        place = outside.argmax()
        problem = f"{_element_of(op.attr, offsets[place])} is out of bounds"
        heading = f"In kernel {machine.kernel.name!r}, {problem}"
        raise IndexFault("\n".join([heading, *_lines(op.location)]))
    if memory.sharers:
        elements += units // memory.sharers * op.attr.size
    if clash := memory.in_flight.clash(access, elements):
        unit, offset = first_unit + units[clash[0]], offsets[clash[0]]
        raise _unfinished_fault(machine, op, access, unit, offset, clash[1])
    if memory.history and (race := memory.history.record(op, access, elements, units)):
        unit = first_unit + units[race.place]
        raise _race_fault(machine, op, access, unit, offsets[race.place], race)
    if reads and (unwritten := memory.unwritten(elements)).any():
        place = unwritten.argmax()
        raise _uninitialised_fault(machine, op, first_unit + units[place], offsets[place])
    return memory, elements


@interprets(ops.LOAD)
def _load(machine: Machine, op: Op, args: list[Array], mask: Array) -> Array:
    memory, units, elements = locate(machine, op, Access.READ, args[0], mask & args[1], reads=True)
    return _spread(memory.load(elements), units, mask)


@interprets(ops.STORE, ops.STORE_WIDE)
def _store(machine: Machine, op: Op, args: list[Array], mask: Array) -> None:
    for k, value in enumerate(args[2:]):
        memory, units, elements = locate(
            machine, op, Access.WRITE, args[0] + k, mask & args[1], reads=False
        )
        memory.store(elements, _of_units(value, units))


@interprets(ops.LOAD_WIDE)
def _load_wide(machine: Machine, op: Op, args: list[Array], mask: Array) -> Sequence[Array]:
    return [_load(machine, op, [args[0] + k, args[1]], mask) for k in range(len(op.results))]


def _rounds(elements: Array) -> Iterator[Array]:
    """Splits the places of `elements` into groups within which no element comes twice."""
    order = elements.argsort(kind="stable")
    ordered = elements[order]
    ranks = np.arange(len(order)) - ordered.searchsorted(ordered)
    yield from np.split(order[ranks.argsort(kind="stable")], np.bincount(ranks).cumsum()[:-1])


def _combined(code: OpCode, old: Array, value: Array) -> Array:
    if code is ops.ATOMIC_MIN:
        return np.where(value < old, value, old)
    if code is ops.ATOMIC_MAX:
        return np.where(value > old, value, old)
    if code in (ops.ATOMIC_SWAP, ops.ATOMIC_STORE):
        return value
    combine = ops.ATOMIC_COMBINERS[code].meaning
    assert combine is not None
    return np.asarray(combine(old, value))


def _compare_and_swap(memory: Elements, elements: Array, expected: Array, new: Array) -> Array:
    """Those that would fail go first, all at once, so that a contended retry loop stays quick."""
    bits = f"u{expected.itemsize}"
    old, waiting = np.empty_like(expected), np.arange(len(elements))
    while len(waiting):
        old[waiting] = memory.load(elements[waiting])
        waiting = waiting[old[waiting].view(bits) == expected[waiting].view(bits)]
        _, first = np.unique(elements[waiting], return_index=True)
        memory.store(elements[waiting[first]], new[waiting[first]])
        waiting = np.delete(waiting, first)
    return old


@interprets(*ops.ATOMICS)
def _atomic(machine: Machine, op: Op, args: list[Array], mask: Array) -> Array:
    reads, writes = op.code is not ops.ATOMIC_STORE, op.code is not ops.ATOMIC_LOAD
    access, active = Access.ATOMIC_WRITE if writes else Access.ATOMIC_READ, mask & args[1]
    memory, units, elements = locate(machine, op, access, args[0], active, reads)
    machine.ordering.atomic(active, reads, writes)
    values = [_of_units(v.astype(memory.dtype.dtype).astype(v.dtype), units) for v in args[2:]]
    old = memory.load(elements)
    if op.code is ops.ATOMIC_CAS:
        old = _compare_and_swap(memory, elements, *values)
    elif writes:
        for places in _rounds(elements):
            old[places] = before = memory.load(elements[places])
            memory.store(elements[places], _combined(op.code, before, values[0][places]))
    return _spread(old, units, mask)


@interprets(ops.SYNC_CUBE)
def _sync_cube(machine: Machine, op: Op, args: list[Array], mask: Array) -> None:
    machine.ordering.sync_cube(mask)


@interprets(ops.SYNC_PLANE)
def _sync_plane(machine: Machine, op: Op, args: list[Array], mask: Array) -> None:
    machine.ordering.sync_plane(mask)


@interprets(ops.FENCE)
def _fence(machine: Machine, op: Op, args: list[Array], mask: Array) -> None:
    machine.ordering.fence(mask)


@interprets(ops.UNIFORM_LOAD)
def _uniform_load(machine: Machine, op: Op, args: list[Array], mask: Array) -> Array:
    machine.ordering.sync_cube(mask)
    value = _load(machine, op, args, mask)
    machine.ordering.sync_cube(mask)
    return value
