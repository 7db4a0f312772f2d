"""The function being written: its blocks, and the id of each IR value."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias, TypeVar

from cubelet.codegen.spirv import spv
from cubelet.codegen.spirv.module import Module, instruction
from cubelet.ir import ops
from cubelet.ir.core import Kernel, Op, OpCode
from cubelet.ir.host import HostValue
from cubelet.ir.layout import layout_of
from cubelet.ir.target import Target
from cubelet.ir.types import BOOL, U32, U64, DType, Type, vector

# Takes the writer, an op and the ids of its operands. Gives the id of its value or results.
Handler: TypeAlias = Callable[..., int | Sequence[int] | None]
Handlers: TypeAlias = dict[OpCode, Handler]
_H = TypeVar("_H", bound=Handler)


def registrar(table: Handlers) -> Callable[..., Callable[[_H], _H]]:
    """A decorator that enters a function in `table` as the handler of the given ops."""

    def handles(*codes: OpCode) -> Callable[[_H], _H]:
        def register(handler: _H) -> _H:
            table.update(dict.fromkeys(codes, handler))
            return handler

        return register

    return handles


def push_constant_bytes(target: Target) -> int:
    """A larger block of parameters lies in memory, and the push constants hold its address."""
    return 256 if "push_constants_256" in target.features else 128


class Writer:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.features = kernel.target.features
        self.module = Module()
        self.ids: dict[Op, int] = {}
        self.uses: Counter[Op] = Counter()
        self.loaded_bits: dict[Op, int] = {}
        """Of each wide load: what it read, before the elements were taken apart."""
        self.has_barriers = False
        self.has_touched_tensors = False
        """Whether an access to a tensor that the kernel writes may have come before this point."""
        self.variables: list[int] = []
        self.entry: list[int] = []
        self.code: list[int] = []
        self.label = self.first_label = self.module.new_id()
        self._layout = layout_of(kernel)
        self._fields = {field[:2]: index for index, field in enumerate(self._layout.fields)}
        self._once: dict[Hashable, int] = {}

    def do(self, opcode: int, *operands: int) -> None:
        self.code += (len(operands) + 1 << 16 | opcode, *operands)

    def typed(self, opcode: int, type: int, *operands: int) -> int:
        """An instruction whose result has a type that the IR lacks."""
        result = self.module.new_id()
        self.code += (len(operands) + 3 << 16 | opcode, type, result, *operands)
        return result

    def op(self, opcode: int, type: Type, *operands: int) -> int:
        return self.typed(opcode, self.module.type(type), *operands)

    def glsl(self, function: int, type: Type, *operands: int) -> int:
        return self.op(spv.OpExtInst, type, self.module.glsl, function, *operands)

    def with_word(self, opcode: int, value: int, number: int, type: DType = U32) -> int:
        """An instruction on a 32-bit value and a constant."""
        return self.op(opcode, type, value, self.module.word(number))

    def resize(self, value: int, source: DType, to: DType) -> int:
        """An integer at another width, extended as `source` says."""
        if source.bits == to.bits:
            return value
        return self.op(spv.OpSConvert if source.kind == "i" else spv.OpUConvert, to, value)

    def convert_float(self, value: int, to: Type) -> int:
        """A float at another width. Unless told, drivers drop a conversion there and back."""
        result = self.op(spv.OpFConvert, to, value)
        self.module.decorate(result, spv.DecorationNoContraction)
        return result

    def chain(self, storage: int, pointee: Type, base: int, *indices: int) -> int:
        pointer = self.module.pointer(storage, self.module.type(pointee))
        return self.typed(spv.OpAccessChain, pointer, base, *indices)

    def pointer_to(self, block: int, address: int) -> int:
        pointer = self.module.pointer(spv.StorageClassPhysicalStorageBuffer, block)
        return self.typed(spv.OpConvertUToPtr, pointer, address)

    def variable(self, type: int) -> int:
        storage, result = spv.StorageClassFunction, self.module.new_id()
        pointer = self.module.pointer(storage, type)
        self.variables += instruction(spv.OpVariable, pointer, result, storage)
        return result

    def start_block(self, label: int) -> None:
        self.do(spv.OpLabel, label)
        self.label = label

    def guarded(self, guard: Op, type: Type | None, emit: Callable[[], int | None]) -> int:
        """Emits code that runs where `guard` holds. Its value of `type` is zero elsewhere."""
        if guard.code is ops.CONST and guard.attr:
            return emit() or 0
        before, inside, merge = self.label, self.module.new_id(), self.module.new_id()
        condition = self.value(guard)
        self.do(spv.OpSelectionMerge, merge, spv.SelectionControlNone)
        self.do(spv.OpBranchConditional, condition, inside, merge)
        self.start_block(inside)
        value = emit() or 0
        self.do(spv.OpBranch, merge)
        self.start_block(merge)
        if type is None:
            return 0
        return self.op(spv.OpPhi, type, value, inside, self.module.zero(type), before)

    @contextmanager
    def _in_entry_block(self) -> Iterator[None]:
        code, self.code = self.code, self.entry
        yield
        self.code = code

    def once(self, key: Hashable, emit: Callable[[], int]) -> int:
        """A value that is computed on entry, the first time that it is asked for."""
        if key not in self._once:
            with self._in_entry_block():
                self._once[key] = emit()
        return self._once[key]

    def value(self, value: Op) -> int:
        if value not in self.ids:
            with self._in_entry_block():
                self.ids[value] = self._leaf(value)
        return self.ids[value]

    def _leaf(self, leaf: Op) -> int:
        dtype = leaf.type.element
        if leaf.code is ops.CONST:
            if leaf.type is not dtype:
                return self.module.zero(leaf.type)  # A matrix that a false guard did not load.
            return self.module.constant(leaf.attr, dtype)
        if leaf.code is ops.PARAM:
            if dtype is BOOL:
                return self.with_word(spv.OpINotEqual, self.parameter(leaf.attr, U32), 0, BOOL)
            return self.parameter(leaf.attr, dtype)
        if leaf.code is ops.UNIT_POS:
            return self.resize(self.builtin(spv.BuiltInLocalInvocationIndex, U32), U32, dtype)
        assert leaf.code is ops.CUBE_POS, f"{leaf} is not lowered"
        position = self.builtin(spv.BuiltInWorkgroupId, vector(U32, 3))
        return self.resize(self.op(spv.OpCompositeExtract, U32, position, leaf.attr), U32, dtype)

    def builtin(self, builtin: int, type: Type) -> int:
        def load() -> int:
            variable = self.module.variable(spv.StorageClassInput, self.module.type(type))
            self.module.decorate(variable, spv.DecorationBuiltIn, builtin)
            return self.op(spv.OpLoad, type, variable)

        return self.once(("builtin", builtin), load)

    def parameter(self, value: HostValue, dtype: DType) -> int:
        def load() -> int:
            block = self.once("parameters", self._parameter_block)
            member = self.module.word(self._fields[value, dtype])
            if self._layout.size <= push_constant_bytes(self.kernel.target):
                pointer = self.chain(spv.StorageClassPushConstant, dtype, block, member)
                return self.op(spv.OpLoad, dtype, pointer)
            pointer = self.chain(spv.StorageClassPhysicalStorageBuffer, dtype, block, member)
            return self.op(spv.OpLoad, dtype, pointer, spv.MemoryAccessAligned, dtype.itemsize)

        return self.once(("parameter", value, dtype), load)

    def _parameter_block(self) -> int:
        module, storage = self.module, spv.StorageClassPushConstant
        members = [(module.type(field.dtype), field.offset) for field in self._layout.fields]
        if self._layout.size <= push_constant_bytes(self.kernel.target):
            return module.variable(storage, module.block(*members))
        pushed = module.variable(storage, module.block((module.type(U64), 0)))
        address = self.op(spv.OpLoad, U64, self.chain(storage, U64, pushed, module.word(0)))
        return self.pointer_to(module.block(*members, read_only=True), address)
