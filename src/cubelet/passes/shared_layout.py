"""Places the shared arrays. Those that a barrier keeps from being live together share space."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from cubelet.errors import CompileError
from cubelet.ir import ops
from cubelet.ir.async_ops import LASTING
from cubelet.ir.core import Kernel, Memory, Op, Region
from cubelet.ir.signature import ALIGNMENT
from cubelet.ir.types import VOID
from cubelet.passes.grid import runs_virtual_cubes


def shared_layout(kernel: Kernel) -> Kernel:
    lives = _Lives(kernel)
    if not lives.spans:
        return kernel
    limit = kernel.target.limits.max_shared_bytes
    offsets = _place(kernel, lives)
    if _end(offsets) > limit and _may_overlap(kernel):
        kernel = _separate_phases(kernel, lives)
        offsets = _place(kernel, _Lives(kernel))
    for memory, offset in offsets.items():
        if offset + _bytes(memory) > limit:
            raise CompileError(
                f"the kernel needs {_end(offsets):,} bytes of shared memory, "
                f"and this device has {limit:,}",
                memory.location or kernel.location,
                "use smaller shared arrays: see `dev.limits.max_shared_bytes`",
            )
    return dataclasses.replace(kernel, shared_offsets=offsets, shared_bytes=_end(offsets))


class _Span(NamedTuple):
    """Positions in the order of the kernel's text, both included."""

    first: int
    last: int


class _Lives:
    def __init__(self, kernel: Kernel) -> None:
        self.spans: dict[Memory, _Span] = {}
        self.beginnings: set[Op] = set()
        """The outermost ops in which an array is first used."""
        self._barriers: list[tuple[int, _Span]] = []
        """Where each barrier stands, and the span of its region."""
        self._position = 0
        self._lasting: set[Memory] = set()
        self._scan(kernel.body, outermost=True, loops_carry=not runs_virtual_cubes(kernel))

    def _scan(self, region: Region, outermost: bool, loops_carry: bool = True) -> set[Memory]:
        used: set[Memory] = set()
        start, barriers = self._position, []
        for op in region.ops:
            self._position += 1
            first, known = self._position, len(self.spans)
            touched = set().union(*(self._scan(inner, False) for inner in op.regions))
            if op.code is ops.SYNC_CUBE:
                barriers.append(first)
            elif op.code in LASTING:
                self._lasting.update(arg.attr for arg in op.args if type(arg.attr) is Memory)
            elif type(op.attr) is Memory and op.attr.space == "shared":
                touched.add(op.attr)
            # An array used in a loop may carry values from one pass to the next.
            if not op.regions or (op.code is not ops.IF and loops_carry):
                for memory in touched:
                    earlier = self.spans.get(memory, _Span(first, first)).first
                    self.spans[memory] = _Span(min(earlier, first), self._position)
            if outermost and len(self.spans) > known:
                self.beginnings.add(op)
            used |= touched
        self._barriers += [(position, _Span(start, self._position)) for position in barriers]
        return used

    def are_apart(self, a: Memory, b: Memory) -> bool:
        """Whether a barrier lies between their lives, and runs whenever both are used."""
        early, late = sorted((self.spans[a], self.spans[b]))
        return self._lasting.isdisjoint((a, b)) and any(
            early.last < position < late.first
            and (region.first < early.first or late.last <= region.last)
            for position, region in self._barriers
        )


def _may_overlap(kernel: Kernel) -> bool:
    language = kernel.target.language
    return language != "wgsl" and (
        language != "spirv" or "shared_aliasing" in kernel.target.features
    )


def _bytes(memory: Memory) -> int:
    return memory.size * memory.dtype.itemsize


def _end(offsets: dict[Memory, int]) -> int:
    return max(offset + _bytes(memory) for memory, offset in offsets.items())


def _alignment(kernel: Kernel, memory: Memory) -> int:
    # WebGPU rounds every variable up, and elsewhere aligned arrays let drivers merge accesses.
    is_padded = kernel.target.language == "wgsl" or _bytes(memory) >= ALIGNMENT
    return max(memory.align, ALIGNMENT if is_padded else memory.dtype.itemsize)


def _place(kernel: Kernel, lives: _Lives) -> dict[Memory, int]:
    """Gives each array the lowest offset that is free, the most aligned and largest first."""
    offsets: dict[Memory, int] = {}
    may_overlap = _may_overlap(kernel)
    for memory in sorted(lives.spans, key=lambda m: (-_alignment(kernel, m), -_bytes(m))):
        offset, alignment = 0, _alignment(kernel, memory)
        for other in sorted(offsets, key=offsets.__getitem__):
            start, end = offsets[other], offsets[other] + _bytes(other)
            collides = start < offset + _bytes(memory) and offset < end
            if collides and not (may_overlap and lives.are_apart(memory, other)):
                offset = end + -end % alignment
        offsets[memory] = offset
    return offsets


def _separate_phases(kernel: Kernel, lives: _Lives) -> Kernel:
    """Adds a barrier before each array's first use, so that it can take an earlier one's place."""
    body = Region()
    for op in kernel.body.ops:
        if op in lives.beginnings:
            body.ops.append(Op(ops.SYNC_CUBE, VOID, location=op.location))
        body.ops.append(op)
    return dataclasses.replace(kernel, body=body)
