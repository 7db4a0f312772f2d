"""Pointers into each space of memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cubelet.codegen.spirv import spv
from cubelet.codegen.spirv.disguises import as_if_varying
from cubelet.codegen.spirv.writer import Writer
from cubelet.errors import CompileError
from cubelet.ir.core import Memory, Op
from cubelet.ir.layout import address_of
from cubelet.ir.types import U32, U64, DType, Type, integer_type

_LONGEST_CONSTANT = 65000  # An instruction has at most 65,535 words.
_GLOBAL_ACCESS = {
    1: spv.CapabilityStorageBuffer8BitAccess,
    2: spv.CapabilityStorageBuffer16BitAccess,
}
_SHARED_ACCESS = {
    1: spv.CapabilityWorkgroupMemoryExplicitLayout8BitAccessKHR,
    2: spv.CapabilityWorkgroupMemoryExplicitLayout16BitAccessKHR,
}


class Place(NamedTuple):
    pointer: int
    operands: tuple[int, ...] = ()
    """The memory operands of a plain load or store through it."""


def size_of(cell: Type) -> int:
    return cell.element.itemsize * cell.lanes


def cell_of(memory: Memory) -> DType:
    """What one element is kept as. Narrow elements are bits, which `narrow` converts."""
    dtype = memory.dtype
    if dtype.bits >= 32:
        return dtype
    return integer_type(dtype.bits, False) if memory.space in ("global", "shared") else U32


def locate(w: Writer, memory: Memory, offset: Op, cell: Type, *, many: bool = False) -> Place:
    """The `cell` that starts at an element of `memory`. With `many`, it is the first of an array.

    In global and shared memory a cell may be of any type, if the address is aligned to it.
    """
    if memory.space == "global":
        return _in_global(w, memory, offset, cell, many)
    index = w.resize(w.value(offset), offset.type.element, U32)
    if memory.space == "shared":
        return _in_shared(w, memory, index, cell)
    storage = spv.StorageClassFunction if memory.space == "local" else spv.StorageClassPrivate
    return Place(w.chain(storage, cell, w.once(memory, lambda: _declare(w, memory)), index))


def _in_global(w: Writer, memory: Memory, offset: Op, cell: Type, many: bool) -> Place:
    module, size = w.module, size_of(cell)
    if size < 4:
        module.require(_GLOBAL_ACCESS[size])
    elements = w.resize(w.value(offset), offset.type.element, U64)
    distance = w.op(spv.OpIMul, U64, elements, module.constant(memory.dtype.itemsize, U64))
    address = w.op(spv.OpIAdd, U64, w.once(memory, lambda: _base_address(w, memory)), distance)
    member = module.array(module.type(cell), 0, size) if many else module.type(cell)
    block = w.pointer_to(module.block((member, 0), read_only=memory.frozen), address)
    indices = [module.word(0)] * (1 + many)
    pointer = w.chain(spv.StorageClassPhysicalStorageBuffer, cell, block, *indices)
    mask = spv.MemoryAccessAligned
    if w.has_barriers and not memory.frozen:
        mask |= spv.MemoryAccessNonPrivatePointer
    return Place(pointer, (mask, size))


def _base_address(w: Writer, memory: Memory) -> int:
    address = w.parameter(address_of(memory), U64)
    if memory.argument is not None:
        declared = w.kernel.signature.arguments[memory.argument].dtype
        if declared and declared.itemsize < memory.dtype.itemsize:
            # Narrow elements that are reached as words start at the word around the first.
            address = w.op(spv.OpBitwiseAnd, U64, address, w.module.constant(~3, U64))
    if "unguarded_uniform_loads" in w.features:
        address = as_if_varying(w, address, U64)
    w.module.name(address, memory.name)
    return address


def _in_shared(w: Writer, memory: Memory, index: int, cell: Type) -> Place:
    """All of a cube's shared memory is one block, seen as an array of each type in use."""
    module, size, itemsize = w.module, size_of(cell), memory.dtype.itemsize

    def declare() -> int:
        extension = "SPV_KHR_workgroup_memory_explicit_layout"
        module.require(spv.CapabilityWorkgroupMemoryExplicitLayoutKHR, extension)
        if size < 4:
            module.require(_SHARED_ACCESS[size])
        cells = module.array(module.type(cell), max(1, -(-w.kernel.shared_bytes // size)), size)
        variable = module.variable(spv.StorageClassWorkgroup, module.block((cells, 0)))
        module.decorate(variable, spv.DecorationAliased)
        module.name(variable, f"shared_{cell}")
        return variable

    if start := w.kernel.shared_offsets[memory]:
        index = w.with_word(spv.OpIAdd, index, start // itemsize)
    if size > itemsize:
        index = w.with_word(spv.OpShiftRightLogical, index, (size // itemsize).bit_length() - 1)
    view = w.once(("shared", cell), declare)
    pointer = w.chain(spv.StorageClassWorkgroup, cell, view, module.word(0), index)
    return Place(pointer, (spv.MemoryAccessNonPrivatePointer,))


def _declare(w: Writer, memory: Memory) -> int:
    module, cell = w.module, cell_of(memory)
    array = module.array(module.type(cell), max(1, memory.size))
    if memory.space == "local":
        variable = w.variable(array)
    else:
        if memory.size > _LONGEST_CONSTANT:
            raise CompileError(
                f"a constant array in SPIR-V has at most {_LONGEST_CONSTANT} elements",
                memory.location,
                "pass it as a tensor",
            )
        data = np.ascontiguousarray(memory.data, memory.dtype.dtype)
        if not cell.is_float:
            data = data.view(f"u{data.itemsize}")
        elements = [module.constant(value, cell) for value in data.tolist() or [0]]
        initial = module.declare_value(spv.OpConstantComposite, array, *elements)
        variable = module.variable(spv.StorageClassPrivate, array, initial)
        module.decorate(variable, spv.DecorationNonWritable)
    module.name(variable, memory.name)
    return variable
