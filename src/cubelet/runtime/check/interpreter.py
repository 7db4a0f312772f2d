"""Runs one launch: reads its numbers, and gives its cubes to a machine, a batch at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cubelet.ir import ops
from cubelet.ir.core import Kernel, Memory, Op
from cubelet.ir.host import HostValue, Slot
from cubelet.ir.layout import address_of
from cubelet.ir.types import BOOL, I64, U32, U64, DType
from cubelet.runtime.check import accesses, planes, tiles  # noqa: F401  (they register their ops)
from cubelet.runtime.check.asynchrony import AsyncOrdering, takes_turns
from cubelet.runtime.check.machine import Machine
from cubelet.runtime.check.ordering import Array, Ordering
from cubelet.runtime.check.races import History
from cubelet.runtime.check.storage import Elements, Storage

if TYPE_CHECKING:
    from cubelet.compiler import Compiled
    from cubelet.runtime.device import Buffer

_BATCH_UNITS = 1 << 14
_BATCH_ELEMENTS = 1 << 22  # Of shared and local memory.


def interpret(compiled: Compiled, block: bytes, buffers: Sequence[Buffer | None]) -> None:
    with np.errstate(all="ignore"):
        _Launch(compiled, block, buffers).run()


def _may_wait_on_a_cube(kernel: Kernel) -> bool:
    return not kernel.signature.over_ndim and any(
        inner.code in ops.ATOMICS and inner.attr.space == "global"
        for op in kernel.body.walk()
        if op.code is ops.LOOP
        for inner in op.regions[0].walk()
    )


def _cubes_per_batch(kernel: Kernel) -> int:
    if _may_wait_on_a_cube(kernel) or takes_turns(kernel):
        return 1  # Every cube that has started has then ended, so none waits for ever.
    units = kernel.signature.units_per_cube
    copies = {"shared": 1, "local": units}
    elements = sum(memory.size * copies.get(memory.space, 0) for memory in kernel.memories())
    return max(1, min(_BATCH_UNITS // units, _BATCH_ELEMENTS // max(1, elements)))


class _Launch:
    def __init__(self, compiled: Compiled, block: bytes, buffers: Sequence[Buffer | None]) -> None:
        self._layout, self._block, self._buffers = compiled.layout, block, buffers
        self._kernel = kernel = compiled.kernel
        self._counts = self._read_counts()
        self._cube_dim = kernel.signature.units_per_cube
        fenced = any(op.code is ops.FENCE for op in kernel.body.walk())
        units = math.prod(self._counts) * self._cube_dim
        self._ordering = AsyncOrdering(self._cube_dim, kernel.plane_dim, units if fenced else 0)
        self._tensor_ordering: Ordering = self._ordering
        if not kernel.signature.orders_tensors:  # This one hears of no barrier.
            self._tensor_ordering = Ordering(self._cube_dim, kernel.plane_dim, 0)
        self._histories: dict[tuple[Buffer | None, int], History] = {}

    def run(self) -> None:
        cubes, step = math.prod(self._counts), _cubes_per_batch(self._kernel)
        in_turns = takes_turns(self._kernel)
        for first in range(0, cubes, step):
            units = np.arange(first * self._cube_dim, min(first + step, cubes) * self._cube_dim)
            for ordering in {self._ordering, self._tensor_ordering}:
                ordering.start_batch(first * self._cube_dim, len(units))
            memory = cache(partial(self._elements, len(units)))
            leaf = partial(self._leaf, units)
            machine = partial(Machine, self._kernel, self._ordering, memory, leaf)
            if in_turns:
                self._ordering.run_in_turns(machine)
            else:
                machine().run(self._kernel.body, np.ones(len(units), np.bool_))

    def _field(self, value: HostValue, dtype: DType) -> Array:
        stored = U32 if dtype is BOOL else dtype
        offset = self._layout.offset_of(value, dtype)
        return np.frombuffer(self._block, stored.dtype, 1, offset).astype(dtype.dtype)

    def _tensor(self, memory: Memory) -> Elements:
        assert memory.argument is not None
        buffer = self._buffers[memory.argument]
        if buffer is None:  # An empty tensor.
            return Elements(Storage.of_size(0), memory.dtype)
        distance = self._field(address_of(memory), U64).item() - buffer.address
        return Elements(buffer.handle, memory.dtype, distance // memory.dtype.itemsize)

    def _read_counts(self) -> list[int]:
        signature = self._kernel.signature
        if signature.counts_argument is not None:
            counts = self._tensor(Memory("global", U32, "", argument=signature.counts_argument))
            return [int(count) for count in counts.load(counts.origin + np.arange(3))]
        axes = range(signature.over_ndim or 3)
        return [self._field(Slot("count", axis=axis), I64).item() for axis in axes]

    def _elements(self, batch_units: int, memory: Memory) -> Elements:
        dtype = memory.dtype
        if memory.space == "constant":
            data = np.ascontiguousarray(memory.data, dtype.dtype).view(np.uint8)
            return Elements(Storage(data, np.ones_like(data)), dtype)
        if memory.space == "global":
            tensor = self._tensor(memory)
            if memory.argument is not None and not memory.frozen:
                key = (self._buffers[memory.argument], dtype.itemsize)
                new = History(len(tensor.values), self._tensor_ordering)
                tensor.history = self._histories.setdefault(key, new)
            return tensor
        sharers = self._cube_dim if memory.space == "shared" else 1
        size = batch_units // sharers * memory.size
        history = History(size, self._ordering) if sharers > 1 else None
        return Elements(Storage.of_size(size * dtype.itemsize), dtype, 0, sharers, history)

    def _leaf(self, units: Array, leaf: Op) -> Array:
        code, dtype, counts = leaf.code, leaf.type.element, self._counts
        value: Any
        if code is ops.PARAM:
            if isinstance(leaf.attr, Slot) and leaf.attr.kind == "count":
                return np.array([counts[leaf.attr.axis]], dtype.dtype)  # A tensor may give them.
            return self._field(leaf.attr, dtype)
        if code is ops.CONST:
            return np.array([leaf.attr], dtype.dtype)
        if code is ops.UNIT_POS:
            value = units % self._cube_dim
        elif code is ops.CUBE_POS:
            value = units // self._cube_dim // math.prod(counts[: leaf.attr]) % counts[leaf.attr]
        elif leaf.attr is None:
            value = units
        else:
            value = units // math.prod(counts[leaf.attr + 1 :]) % counts[leaf.attr]
        return np.asarray(value, dtype.dtype)
