"""Address spaces, wide accesses and atomics on NVIDIA GPUs."""

from __future__ import annotations

from collections.abc import Sequence

from cubelet.codegen.llvm.ptx_arithmetic import PtxArithmetic
from cubelet.codegen.llvm.writer import Value, constant, lanes_of, stored_type, zero
from cubelet.ir import ops
from cubelet.ir.core import Memory, Op

GLOBAL, SHARED = 1, 3
# What the swizzled layouts of Hopper's copy engine need.
_SHARED_ALIGNMENT = 1024


class PtxMemory(PtxArithmetic):
    def placed_root(self, memory: Memory) -> Value:
        """The root of any memory that is not global."""
        if memory.space == "constant":
            # Constant space would serialise units that read different elements.
            return self.constant_array(memory, GLOBAL)
        if memory.space == "local":
            type = f"[{memory.size} x {stored_type(memory.dtype)}]"
            return self.let("ptr", f"alloca {type}, align 16")
        # All shared memory is dynamic, since static arrays stop at 48 KiB.
        self.declarations["shared"] = (
            f"@cube_memory = external addrspace({SHARED}) global [0 x i8], "
            f"align {_SHARED_ALIGNMENT}"
        )
        pointer, offset = f"ptr addrspace({SHARED})", self.kernel.shared_offsets[memory]
        return self.let(pointer, f"getelementptr i8, {pointer} @cube_memory, i32 {offset}")

    def load_metadata(self, memory: Memory) -> str:
        """Makes a load non-coherent, so that it may be cached, and moved past stores."""
        is_fixed = memory.space == "constant" or (memory.space == "global" and memory.frozen)
        return ", !invariant.load !{}" if is_fixed else ""

    def _load_as(self, op: Op, type: str, align: int) -> Value:
        """Only the load stands under the guard, so that several can be in flight together."""

        def access() -> list[Value]:
            address, metadata = self.address(op), self.load_metadata(op.attr)
            return [self.let(type, f"load {type}, {address}, align {align}{metadata}")]

        guard = op.args[1]
        if guard.code is ops.CONST and guard.attr:
            return access()[0]
        return self.if_else(self.value(guard), access, lambda: [zero(type)])[0]

    def op_load(self, op: Op, offset: Value, guard: Value) -> Value:
        dtype = op.attr.dtype
        return self.widen(self._load_as(op, stored_type(dtype), dtype.itemsize), dtype)

    def op_load_wide(self, op: Op, offset: Value, guard: Value) -> Sequence[Value]:
        dtype = op.attr.dtype
        size = len(op.results) * dtype.itemsize
        if dtype.bits >= 32 or size < 4:
            return super().op_load_wide(op, offset, guard)
        loaded = self._load_as(op, lanes_of("i32", size // 4), size)
        words = [loaded]
        if size > 4:
            words = [self.let("i32", f"extractelement {loaded}, i32 {k}") for k in range(size // 4)]
        return [value for word in words for value in self.unpack(word, dtype)]

    def op_store_wide(self, op: Op, offset: Value, guard: Value, *values: Value) -> None:
        dtype = op.attr.dtype
        size, step = len(values) * dtype.itemsize, 32 // dtype.bits
        if dtype.bits >= 32 or size < 4:
            return super().op_store_wide(op, offset, guard, *values)
        words = [self.pack(values[k : k + step], dtype) for k in range(0, len(values), step)]
        whole = words[0]
        if size > 4:
            whole = Value(lanes_of("i32", len(words)), "poison")
            for k, word in enumerate(words):
                whole = self.let(whole.type, f"insertelement {whole}, {word}, i32 {k}")
        self.guarded(op, lambda: self.store(op.attr, self.address(op), whole, size))
        return None

    def atomic_scope(self, memory: Memory) -> str:
        if memory.space == "shared":
            return 'syncscope("block")'
        return "" if memory.argument is None else 'syncscope("device")'

    def op_read_address(self, op: Op, offset: Value, guard: Value) -> Value:
        root, element = self.root_of(op.attr), stored_type(op.attr.dtype)
        offset = self.select(guard, offset, constant(offset.type, 0))
        address = self.let(root.type, f"getelementptr {element}, {root}, {offset}")
        return self.cast("ptrtoint", address, self.type_of(op.type))

    op_write_address = op_read_address

    def op_fence(self, op: Op) -> None:
        self.inline("fence.acq_rel.gpu;", [], ordered=True)
