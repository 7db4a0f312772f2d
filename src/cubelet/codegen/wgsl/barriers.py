"""Finds the cube barriers that must also order storage buffers, which makes them far slower."""

from __future__ import annotations

from collections.abc import Iterator

from cubelet.ir import ops
from cubelet.ir.core import Effect, Kernel, Memory, Op, Region
from cubelet.passes.pack_words import alias_group


def barriers_ordering_storage(kernel: Kernel) -> set[Op]:
    """Those with accesses to one written buffer on both sides."""
    if not kernel.signature.orders_tensors:
        return set()
    barriers: dict[Op, int] = {}
    first: dict[object, int] = {}
    last: dict[object, int] = {}
    written = set()
    for step, outer in enumerate(_steps(kernel.body)):
        for op in outer.regions[0].walk() if outer.regions else (outer,):
            if op.code in ops.CUBE_BARRIERS:
                barriers[op] = step
            elif type(op.attr) is Memory and op.attr.argument is not None:
                buffer = alias_group(op.attr, kernel)
                first.setdefault(buffer, step)
                last[buffer] = step
                if op.code.effect is Effect.WRITE:
                    written.add(buffer)
    return {
        barrier
        for barrier, step in barriers.items()
        if any(first[buffer] <= step <= last[buffer] for buffer in written)
    }


def _steps(region: Region) -> Iterator[Op]:
    """The ops in the order that they can run. A loop is one step: its ops follow one another."""
    for op in region.ops:
        if op.code is ops.IF:
            for arm in op.regions:
                yield from _steps(arm)
        else:
            yield op
