"""Loads, stores, atomics and barriers, under the Vulkan memory model."""

from __future__ import annotations

from collections.abc import Sequence

from cubelet.codegen.spirv import narrow, spv
from cubelet.codegen.spirv.places import cell_of, locate
from cubelet.codegen.spirv.writer import Handlers, Writer, registrar
from cubelet.ir import ops
from cubelet.ir.core import Op
from cubelet.ir.types import BOOL, F32, U16, U32, VOID, DType, Type, vector

HANDLERS: Handlers = {}
_handles = registrar(HANDLERS)

# For signed and for unsigned integers.
_ATOMICS = {
    ops.ATOMIC_LOAD: (spv.OpAtomicLoad, spv.OpAtomicLoad),
    ops.ATOMIC_STORE: (spv.OpAtomicStore, spv.OpAtomicStore),
    ops.ATOMIC_CAS: (spv.OpAtomicCompareExchange, spv.OpAtomicCompareExchange),
    ops.ATOMIC_SWAP: (spv.OpAtomicExchange, spv.OpAtomicExchange),
    ops.ATOMIC_ADD: (spv.OpAtomicIAdd, spv.OpAtomicIAdd),
    ops.ATOMIC_MIN: (spv.OpAtomicSMin, spv.OpAtomicUMin),
    ops.ATOMIC_MAX: (spv.OpAtomicSMax, spv.OpAtomicUMax),
    ops.ATOMIC_AND: (spv.OpAtomicAnd, spv.OpAtomicAnd),
    ops.ATOMIC_OR: (spv.OpAtomicOr, spv.OpAtomicOr),
    ops.ATOMIC_XOR: (spv.OpAtomicXor, spv.OpAtomicXor),
}


def _read(w: Writer, op: Op, cell: Type) -> int:
    def load() -> int:
        place = locate(w, op.attr, op.args[0], cell)
        return w.op(spv.OpLoad, cell, place.pointer, *place.operands)

    return w.guarded(op.args[1], cell, load)


def _write(w: Writer, op: Op, cell: Type, bits: int) -> None:
    def store() -> None:
        place = locate(w, op.attr, op.args[0], cell)
        w.do(spv.OpStore, place.pointer, bits, *place.operands)

    w.guarded(op.args[1], None, store)


@_handles(ops.LOAD)
def _load(w: Writer, op: Op, offset: int, guard: int) -> int:
    dtype, cell = op.attr.dtype, cell_of(op.attr)
    bits = _read(w, op, cell)
    return bits if dtype.bits >= 32 else narrow.decode(w, w.resize(bits, cell, U32), 0, dtype)


@_handles(ops.STORE)
def _store(w: Writer, op: Op, offset: int, guard: int, value: int) -> None:
    dtype, cell = op.attr.dtype, cell_of(op.attr)
    if dtype.bits < 32:
        value = w.resize(narrow.encode(w, value, dtype), U32, cell)
    _write(w, op, cell, value)


def _wide_cell(dtype: DType, count: int) -> Type:
    if dtype.bits >= 32:
        return vector(dtype, count)
    size = dtype.itemsize * count
    return U16 if size == 2 else vector(U32, size // 4)


def _components(w: Writer, value: int, type: Type) -> list[int]:
    if type.lanes == 1:
        return [value]
    return [w.op(spv.OpCompositeExtract, type.element, value, k) for k in range(type.lanes)]


def _each_element(w: Writer, op: Op, count: int) -> list[Op]:
    """Single accesses at the offsets of a wide one. A unit's own arrays have no wider view."""
    offset, guard = op.args[:2]
    accesses = []
    for k in range(count):
        moved = Op(ops.ADD, offset.type)
        step = w.module.constant(k, offset.type.element)
        w.ids[moved] = w.op(spv.OpIAdd, offset.type, w.value(offset), step)
        accesses.append(Op(op.code, VOID, (moved, guard), op.attr))
    return accesses


@_handles(ops.LOAD_WIDE)
def _load_wide(w: Writer, op: Op, offset: int, guard: int) -> Sequence[int]:
    dtype, count = op.attr.dtype, len(op.results)
    if op.attr.space in ("local", "constant"):
        return [_load(w, access, offset, guard) for access in _each_element(w, op, count)]
    cell = _wide_cell(dtype, count)
    bits = w.loaded_bits[op] = _read(w, op, cell)
    parts = _components(w, bits, cell)
    if dtype.bits >= 32:
        return parts
    words, per_word = [w.resize(part, cell.element, U32) for part in parts], 4 // dtype.itemsize
    return [narrow.decode(w, words[k // per_word], k % per_word, dtype) for k in range(count)]


@_handles(ops.STORE_WIDE)
def _store_wide(w: Writer, op: Op, offset: int, guard: int, *values: int) -> None:
    dtype = op.attr.dtype
    if op.attr.space == "local":
        for access, value in zip(_each_element(w, op, len(values)), values, strict=True):
            _store(w, access, offset, guard, value)
        return
    cell = _wide_cell(dtype, len(values))
    _write(w, op, cell, _copied_bits(w, op) or _pack(w, values, dtype, cell))


def _copied_bits(w: Writer, store: Op) -> int | None:
    """What a wide load read, if `store` writes just that: a copy needs no conversions."""
    values, dtype = store.args[2:], store.attr.dtype
    if values[0].code is not ops.RESULT or dtype is BOOL:
        return None
    load = values[0].attr[0]
    is_copy = load in w.loaded_bits and load.results == values and load.attr.dtype is dtype
    return w.loaded_bits[load] if is_copy else None


def _pack(w: Writer, values: Sequence[int], dtype: DType, cell: Type) -> int:
    parts = list(values)
    if dtype.bits < 32:
        parts, per_word = [], 4 // dtype.itemsize
        for k, value in enumerate(values):
            field = narrow.encode(w, value, dtype)
            if shift := k % per_word * dtype.bits:
                field = w.with_word(spv.OpShiftLeftLogical, field, shift)
                field = w.op(spv.OpBitwiseOr, U32, parts.pop(), field)
            parts.append(field)
    if cell.lanes == 1:
        return w.resize(parts[0], U32, cell.element)
    return w.op(spv.OpCompositeConstruct, cell, *parts)


@_handles(*_ATOMICS)
def _atomic(w: Writer, op: Op, offset: int, guard: int, *values: int) -> int | None:
    module, dtype = w.module, op.attr.dtype
    opcode = _ATOMICS[op.code][dtype.kind == "u"]
    if dtype.is_float and op.code is ops.ATOMIC_ADD:
        opcode, extension = spv.OpAtomicFAddEXT, "SPV_EXT_shader_atomic_float_add"
        if dtype is F32:
            module.require(spv.CapabilityAtomicFloat32AddEXT, extension)
        else:
            module.require(spv.CapabilityAtomicFloat64AddEXT, extension)
    elif dtype.is_integer and dtype.bits == 64:
        module.require(spv.CapabilityInt64Atomics)
    scope = spv.ScopeWorkgroup if op.attr.space == "shared" else spv.ScopeQueueFamily
    relaxed = module.word(spv.MemorySemanticsRelaxed)
    operands = (relaxed, *reversed(values)) if op.code is ops.ATOMIC_CAS else values

    def access() -> int | None:
        pointer = locate(w, op.attr, op.args[0], dtype).pointer
        if op.type is VOID:
            w.do(opcode, pointer, module.word(scope), relaxed, *operands)
            return None
        return w.op(opcode, dtype, pointer, module.word(scope), relaxed, *operands)

    return w.guarded(op.args[1], None if op.type is VOID else dtype, access)


def _semantics(w: Writer, tensors: bool) -> int:
    semantics = spv.MemorySemanticsAcquireRelease | spv.MemorySemanticsWorkgroupMemory
    semantics |= spv.MemorySemanticsMakeAvailable | spv.MemorySemanticsMakeVisible
    return w.module.word(semantics | spv.MemorySemanticsUniformMemory * tensors)


def _barrier(w: Writer, scope: int) -> None:
    scope = w.module.word(scope)
    w.do(spv.OpControlBarrier, scope, scope, _semantics(w, w.has_touched_tensors))


@_handles(ops.SYNC_CUBE)
def _sync_cube(w: Writer, op: Op) -> None:
    _barrier(w, spv.ScopeWorkgroup)


@_handles(ops.SYNC_PLANE)
def _sync_plane(w: Writer, op: Op) -> None:
    if "lockstep" in w.features:
        w.do(spv.OpMemoryBarrier, w.module.word(spv.ScopeSubgroup), _semantics(w, True))
    else:
        _barrier(w, spv.ScopeSubgroup)


@_handles(ops.FENCE)
def _fence(w: Writer, op: Op) -> None:
    w.do(spv.OpMemoryBarrier, w.module.word(spv.ScopeQueueFamily), _semantics(w, True))


@_handles(ops.UNIFORM_LOAD)
def _uniform_load(w: Writer, op: Op, offset: int, guard: int) -> int:
    _barrier(w, spv.ScopeWorkgroup)
    value = _load(w, op, offset, guard)
    _barrier(w, spv.ScopeWorkgroup)
    return value
