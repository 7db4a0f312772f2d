"""The block of bytes that carries a launch's numbers to a kernel, the same on every device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from cubelet.ir import ops
from cubelet.ir.core import Kernel, Memory
from cubelet.ir.host import HostValue, Slot
from cubelet.ir.types import BOOL, U32, U64, DType


class Field(NamedTuple):
    value: HostValue
    dtype: DType
    """Of 4 or 8 bytes, little-endian. A bool is a u32 that is zero or one."""
    offset: int


@dataclass(frozen=True)
class Layout:
    fields: tuple[Field, ...]
    size: int

    def offset_of(self, value: HostValue, dtype: DType) -> int:
        wanted = (value, _stored(dtype))
        return next(field.offset for field in self.fields if field[:2] == wanted)


def _stored(dtype: DType) -> DType:
    return U32 if dtype is BOOL else dtype


def address_of(memory: Memory) -> Slot:
    """The slot that holds the address of a global memory."""
    return Slot("status") if memory.argument is None else Slot("address", memory.argument)


def layout_of(kernel: Kernel) -> Layout:
    """The parameters that `kernel` reads, widest first, with the address of each global memory
    as a u64. WGSL has no addresses: there a pass has made each an ordinary parameter."""
    wanted: list[tuple[HostValue, DType]] = []
    if kernel.target.language != "wgsl":
        wanted += [(address_of(m), U64) for m in kernel.memories() if m.space == "global"]
    for leaf in kernel.leaves():
        if leaf.code is ops.PARAM:
            wanted.append((leaf.attr, _stored(leaf.type.element)))
    fields, offset = [], 0
    for value, dtype in sorted(dict.fromkeys(wanted), key=lambda pair: -pair[1].bits):
        fields.append(Field(value, dtype, offset))
        offset += dtype.itemsize
    return Layout(tuple(fields), offset)
