"""What all generated code does around a launch: its guards, its faults and the driver's call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from cubelet.codegen.llvm.writer import constant
from cubelet.frontend.guards import MISSING, CellGuard, Guard, ItemGuard
from cubelet.ir import status
from cubelet.launch import observers
from cubelet.launch.native.emitter import Emitter
from cubelet.launch.native.words import Bit, Word, i64
from cubelet.launch.variants import Variant
from cubelet.runtime.device import Device
from cubelet.runtime.faults import thread_status


def require_unobserved(code: Emitter) -> None:
    code.require(code.load(code.address_of(observers.count), 0, "i32") == 0)


def require_guards(code: Emitter, guards: Iterable[Guard]) -> None:
    for guard in guards:
        if isinstance(guard, ItemGuard) and type(guard.mapping) is dict:
            now = code.api("PyDict_GetItem", code.object(guard.mapping), code.object(guard.key))
            code.require(now == (0 if guard.value is MISSING else code.object(guard.value)))
        elif isinstance(guard, CellGuard) and guard.value is not MISSING:
            now = code.attribute(code.object(guard.cell), "cell_contents")
            code.require(now == code.object(guard.value))
        else:
            code.require_true(guard.holds)


def require_no_fault(code: Emitter, device: Device) -> None:
    """Leaves it to Python to raise a fault that no sync may ever ask for."""

    def check() -> None:
        code.require(code.load(code.address_of(device.status_view), 4 * status.FLAGS, "i32") == 0)

    if not device.is_host and device.status_view is not None:
        code.when(code.load(code.address_of(device.faults.unattended), 0, "i32") != 0, check, tuple)


def status_address(code: Emitter, device: Device) -> Word:
    if not device.is_host:
        return code.number(device.faults.address())
    words = code.api("PyLong_AsLongLong", code.attribute(code.object(thread_status), "address"))
    code.require(words != 0)
    return words


class Ready(NamedTuple):
    """A launch that has passed all its checks."""

    variant: Variant
    block: Word
    grid: Sequence[Word | int]
    status: Word | None
    """The address of the status words, if it can report."""
    buffers: Callable[[], list[Word]]
    """Gives the objects of `Dispatch.buffers`."""
    borrowed: list[Word]
    """Other libraries' arrays."""
    on_own_stream: Bit | bool


def queue(code: Emitter, launch: Ready) -> None:
    program, device = launch.variant.program, launch.variant.device

    def directly() -> None:
        if program.native:
            _queue_natively(code, launch)
        else:
            code.call_python(program.launch, *_dispatch(code, launch))

    def on_their_stream() -> None:
        borrowed = code.new_tuple(launch.borrowed)
        code.call_python(program.launch_borrowed, *_dispatch(code, launch), borrowed)

    if isinstance(launch.on_own_stream, Bit):
        code.when(launch.on_own_stream, directly, on_their_stream)
    else:
        directly()
    if launch.status is not None and device.is_host:
        collect = functools.partial(code.call_python, device.faults.collect)
        code.when(code.load(launch.status, 4 * status.FLAGS, "i32") != 0, collect, tuple)
    elif launch.status is not None:
        for flag in (device.faults.pending, device.faults.unattended)[: 1 + bool(launch.borrowed)]:
            code.store(code.address_of(flag), 0, constant("i32", 1))


def _dispatch(code: Emitter, launch: Ready) -> tuple[Word, Word, Word]:
    """The block, grid and buffers as Python objects."""
    size = launch.variant.compiled.layout.size
    return (
        code.hold(code.api("PyBytes_FromStringAndSize", launch.block, size), "raise"),
        code.new_tuple([code.new_int(count) for count in launch.grid]),
        code.new_tuple(launch.buffers()),
    )


def _queue_natively(code: Emitter, launch: Ready) -> None:
    program = launch.variant.program
    assert program.native
    counts = code.stack(24)
    for axis, count in enumerate(launch.grid):
        code.store(counts, 8 * axis, i64(count))
    function, context = map(code.number, program.native)
    outcome = code.api(function, context, launch.block, counts, 0, gives="i32")

    def forget_fault() -> None:
        """An interrupted launch must not leave its fault to the next."""
        if launch.status is not None and launch.variant.device.is_host:
            code.api("memset", launch.status, 0, status.STATUS_BYTES)

    def resume() -> None:
        failed = code.api("PyErr_Occurred") != 0
        code.when(failed, forget_fault, tuple)
        code.require(~failed, "raise")
        code.call_python(program.resume, code.new_int(outcome), *_dispatch(code, launch))

    code.when(outcome != 0, resume, tuple)
