"""A swept kernel (see `cubelet.passes.widen.sweep`) as LLVM text for a CPU. Its function is

    void cubelet_kernel(void *block, void *scratch, int64 begin, int64 end)

`scratch` is the calling thread's own: `scratch_bytes(kernel)` bytes, aligned to a cache line.
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from cubelet.codegen.llvm.cpu_target import target_for
from cubelet.codegen.llvm.machine import host_processor
from cubelet.codegen.llvm.vectors import VectorGenerator
from cubelet.codegen.llvm.writer import Value, constant, stored_type
from cubelet.ir import lane_ops, ops
from cubelet.ir.core import Effect, Kernel, Memory, Op
from cubelet.ir.host import HostValue
from cubelet.ir.layout import address_of, layout_of
from cubelet.ir.target import Target
from cubelet.ir.types import BOOL, U32, U64, DType
from cubelet.passes.widen.lanes import CACHE_LINE

ENTRY = "cubelet_kernel"
# A thread's stack may be small, so only this much of it goes to arrays.
_STACK_BYTES = 8192
_RANGE = {lane_ops.WORK_BEGIN: Value("i64", "%begin"), lane_ops.WORK_END: Value("i64", "%end")}


def default_target() -> Target:
    return target_for(host_processor(), os.cpu_count() or 1)


def is_native(op: Op, kernel: Kernel) -> bool:
    if op.code is ops.SATURATE:
        return "x86" not in kernel.target.features  # There LLVM would convert lane by lane.
    return op.code.effect is Effect.PLANE or _CpuGenerator.spells(op)


def generate(kernel: Kernel) -> str:
    return _CpuGenerator(kernel).module()


def scratch_bytes(kernel: Kernel) -> int:
    return _place_arrays(kernel)[1]


def _place_arrays(kernel: Kernel) -> tuple[dict[Memory, int], int]:
    """The offsets of the arrays that lie in scratch memory, and its size. The smallest local
    arrays go on the stack instead, from where LLVM moves them to registers if it can."""
    offsets, end, stack = dict(kernel.shared_offsets), kernel.shared_bytes, 0
    arrays = {
        memory: memory.size * memory.dtype.itemsize
        for memory in kernel.memories()
        if memory.space in ("local", "shared") and memory not in offsets
    }
    for memory in sorted(arrays, key=arrays.__getitem__):
        stack += arrays[memory]
        if stack > _STACK_BYTES:
            offsets[memory] = end + -end % CACHE_LINE
            end = offsets[memory] + arrays[memory]
    return offsets, end


class _CpuGenerator(VectorGenerator):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self._layout = layout_of(kernel)
        self._scratch_offsets, _ = _place_arrays(kernel)

    def module(self) -> str:
        self.region(self.kernel.body)
        if self.has_streamed:
            self.call("void", "llvm.x86.sse.sfence")
        self.do("ret void")
        width = ' "prefer-vector-width"="512"' if "vector512" in self.features else ""
        parameters = "ptr noalias readonly %block, ptr noalias %scratch, i64 %begin, i64 %end"
        lines = [
            f"; {self.kernel.name!a}",
            f"define void @{ENTRY}({parameters}) nounwind{width} {{",
            self.function_body(),
            "}",
            *self.declarations.values(),
            '!0 = !{!"branch_weights", i32 2000, i32 1}',
        ]
        return "\n".join(lines) + "\n"

    def _field(self, value: HostValue, dtype: DType, type: str) -> Value:
        offset = self._layout.offset_of(value, dtype)
        address = self.let("ptr", f"getelementptr i8, ptr %block, i64 {offset}")
        return self.let(type, f"load {type}, {address}, align 1")

    def leaf(self, leaf: Op) -> Value:
        dtype = leaf.type.element
        element = stored_type(dtype)
        if leaf.code is lane_ops.LANE:
            numbers = ", ".join(f"{element} {lane}" for lane in range(leaf.type.lanes))
            return Value(self.type_of(leaf.type), f"<{numbers}>")
        if leaf.code in _RANGE:
            return self.cast("trunc", _RANGE[leaf.code], element)
        if dtype is BOOL:
            return self.compare("icmp ne", self._field(leaf.attr, U32, "i32"), 0)
        return self._field(leaf.attr, dtype, element)

    def root(self, memory: Memory) -> Value:
        if memory.space == "global":
            return self._field(address_of(memory), U64, "ptr")
        if memory.space == "constant":
            return self.constant_array(memory)
        align = CACHE_LINE if memory.size * memory.dtype.itemsize >= CACHE_LINE else 16
        return self.let(
            "ptr", f"alloca [{memory.size} x {stored_type(memory.dtype)}], align {align}"
        )

    def root_of(self, memory: Memory) -> Value:
        if memory not in self._scratch_offsets:
            return super().root_of(memory)
        # At each use, where it joins the instruction. At the entry it would take a register.
        return self.let(
            "ptr", f"getelementptr i8, ptr %scratch, i64 {self._scratch_offsets[memory]}"
        )

    def address(self, op: Op) -> Value:
        """Adds a constant after the offset is extended, so that it joins the instruction. That
        differs only where the rest wraps, which it cannot in an array, or moving up a tensor."""
        offset, memory = op.args[0], op.attr
        if offset.code is not ops.ADD or offset.args[1].code is not ops.CONST:
            return super().address(op)
        rest, step = offset.args
        if abs(step.attr) >= 1 << 16 or (memory.space == "global" and step.attr < 0):
            return super().address(op)
        address = self.root_of(memory)
        for part in (rest, step):
            element = stored_type(memory.dtype)
            address = self.let("ptr", f"getelementptr {element}, {address}, {self.value(part)}")
        return address

    def op_if(self, op: Op, condition: Value) -> list[Value]:
        then, otherwise = op.regions
        weights = ", !prof !0" if op.args[0].code is lane_ops.LIKELY else ""
        return self.if_else(
            condition, lambda: self.region(then), lambda: self.region(otherwise), weights
        )

    def op_prefetch(self, op: Op, offset: Value) -> None:
        read, second_level, data = (constant("i32", number) for number in (0, 2, 1))
        self.call("void", "llvm.prefetch.p0", self.address(op), read, second_level, data)

    def op_fence(self, op: Op) -> None:
        self.do("fence seq_cst")

    def atomic(self, op: Op, address: Value, values: Sequence[Value]) -> list[Value]:
        memory = op.attr
        if memory.space == "global":
            return super().atomic(op, address, values)
        # One thread runs the whole cube.
        old = self.load(memory, address)
        if values:
            self.store(memory, address, self.updated(op, old, values))
        return [] if op.code is ops.ATOMIC_STORE else [self.widen(old, memory.dtype)]
