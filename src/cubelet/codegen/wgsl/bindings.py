"""Which WGSL variables a kernel's memories become, and so what a host must bind.

Group 0 holds the storage buffers, numbered as `storage_bindings` lists them, and then the
parameter block, unless that is immediate data.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from cubelet.ir import ops
from cubelet.ir.builder import Values
from cubelet.ir.core import Effect, Kernel, Memory, Op
from cubelet.ir.host import Formula
from cubelet.ir.layout import Layout, address_of
from cubelet.ir.rewriter import Rewriter
from cubelet.ir.types import I32, DType
from cubelet.passes.pack_words import alias_group

IMMEDIATE_BYTES = 128


class View(NamedTuple):
    """A memory as an array of scalars, of vectors of `width`, or of atomics."""

    memory: Memory
    width: int
    atomic: bool
    writable: bool


def legalise(kernel: Kernel) -> Kernel:
    """Makes tensors that share a buffer one memory, with offsets from the start of the buffer."""
    return _Rebaser(kernel).run()


class _Rebaser(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self._buffers: dict[tuple[object, DType], Memory] = {}
        for memory in kernel.memories():
            if memory.argument is not None:
                key = (alias_group(memory, kernel), memory.dtype)
                buffer = self._buffers.setdefault(key, dataclasses.replace(memory))
                buffer.frozen &= memory.frozen

    def rewrite(self, op: Op, args: list[Op]) -> Op | Values | None:
        b, memory = self.builder, op.attr
        if type(memory) is not Memory or memory.argument is None:
            return self.copy(op, args)
        start = b.param(Formula("floordiv", address_of(memory), memory.dtype.itemsize), I32)
        offset = b.emit(ops.ADD, b.convert(args[0], I32), start)
        buffer = self._buffers[alias_group(memory, self.kernel), memory.dtype]
        moved = Op(op.code, op.type, attr=buffer)
        moved.results = op.results
        return self.copy(moved, [offset, *args[1:]])


def width_of(access: Op) -> int:
    """How many elements an access moves."""
    return len(access.args) - 2 if access.code is ops.STORE_WIDE else len(access.results) or 1


def views_of(kernel: Kernel) -> dict[Memory, list[View]]:
    """The one or two views of each memory, widest first."""
    accesses: dict[Memory, list[Op]] = {}
    for op in kernel.body.walk():
        if type(op.attr) is Memory:
            accesses.setdefault(op.attr, []).append(op)
    # WebGPU refuses a buffer that is bound both read-only and writable.
    written = {
        alias_group(memory, kernel)
        for memory, its_ops in accesses.items()
        if any(op.code.effect is Effect.WRITE for op in its_ops)
    }
    return {
        memory: _views(memory, its_ops, alias_group(memory, kernel) in written, kernel)
        for memory, its_ops in accesses.items()
    }


def _views(memory: Memory, accesses: list[Op], writable: bool, kernel: Kernel) -> list[View]:
    features = kernel.target.features
    scalars = View(memory, 1, any(op.code in ops.ATOMICS for op in accesses), writable)
    vectors = View(memory, max(map(width_of, accesses)), False, writable)
    if vectors.width == 1 or memory.space in ("local", "constant"):
        return [scalars]
    fitting = {ops.LOAD, ops.LOAD_WIDE}
    if "component_stores" in features:
        fitting |= {ops.STORE, ops.STORE_WIDE}
    if all(op.code in fitting or width_of(op) == vectors.width for op in accesses):
        return [vectors]
    return [vectors, scalars] if memory.space == "global" and "naga" in features else [scalars]


def storage_bindings(views: dict[Memory, list[View]]) -> list[View]:
    return [view for memory, its in views.items() if memory.space == "global" for view in its]


def uniform_bytes(kernel: Kernel, layout: Layout) -> int:
    """The size of the uniform binding that holds the parameter block; zero where there is none."""
    if "immediates" in kernel.target.features and layout.size <= IMMEDIATE_BYTES:
        return 0
    return layout.size + -layout.size % 16
