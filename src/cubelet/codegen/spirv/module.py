"""A SPIR-V module as lists of words, with each type and constant declared once."""

from __future__ import annotations

import struct
from array import array
from collections.abc import Sequence
from typing import Any

from cubelet.codegen.spirv import spv
from cubelet.ir.matrix_ops import MatrixType
from cubelet.ir.types import BF16, BOOL, F16, U32, DType, Type

_VERSION = 0x00010600
_LONGEST_TEXT = 1024
_WIDTH_CAPABILITIES = {
    (False, 8): spv.CapabilityInt8,
    (False, 16): spv.CapabilityInt16,
    (False, 64): spv.CapabilityInt64,
    (True, 16): spv.CapabilityFloat16,
    (True, 64): spv.CapabilityFloat64,
}
_MATRIX_USES = {
    "a": spv.CooperativeMatrixUseMatrixAKHR,
    "b": spv.CooperativeMatrixUseMatrixBKHR,
    "accumulator": spv.CooperativeMatrixUseMatrixAccumulatorKHR,
}


def instruction(opcode: int, *operands: int) -> tuple[int, ...]:
    return (len(operands) + 1 << 16 | opcode, *operands)


def _words(data: bytes) -> Sequence[int]:
    return array("I", data + bytes(-len(data) % 4))


def text(value: str) -> Sequence[int]:
    """Any text as a string operand, which is UTF-8 and ends at its only zero byte."""
    return _words(value[:_LONGEST_TEXT].replace("\0", " ").encode(errors="replace") + b"\0")


class Module:
    """Integer types have no sign here, as the instructions carry it."""

    def __init__(self) -> None:
        self._bound = 1
        self._capabilities: dict[int, str] = {}
        self._strings: list[int] = []
        self._names: list[int] = []
        self._decorations: list[int] = []
        self._declarations: list[int] = []
        self._interface: list[int] = []
        self._ids: dict[Any, int] = {}
        self.float_widths: set[int] = set()
        self.glsl = self.new_id()
        self.require(spv.CapabilityShader)
        self.require(spv.CapabilityVulkanMemoryModel)
        self.require(spv.CapabilityPhysicalStorageBufferAddresses)

    def new_id(self) -> int:
        self._bound += 1
        return self._bound - 1

    def require(self, capability: int, extension: str = "") -> None:
        self._capabilities[capability] = extension

    def decorate(self, target: int, *decoration: int) -> None:
        self._decorations += instruction(spv.OpDecorate, target, *decoration)

    def name(self, target: int, name: str) -> None:
        self._names += instruction(spv.OpName, target, *text(name))

    def string(self, value: str) -> int:
        if value not in self._ids:
            self._ids[value] = self.new_id()
            self._strings += instruction(spv.OpString, self._ids[value], *text(value))
        return self._ids[value]

    def _new_type(self, opcode: int, *operands: int) -> int:
        result = self.new_id()
        self._declarations += instruction(opcode, result, *operands)
        return result

    def declare_type(self, *words: int) -> int:
        if words not in self._ids:
            self._ids[words] = self._new_type(*words)
        return self._ids[words]

    def declare_value(self, opcode: int, type: int, *operands: int) -> int:
        key = (opcode, type, operands)
        if key not in self._ids:
            self._ids[key] = self.new_id()
            self._declarations += instruction(opcode, type, self._ids[key], *operands)
        return self._ids[key]

    def type(self, type: Type) -> int:
        if type not in self._ids:
            self._ids[type] = self.declare_type(*self._spell(type))
        return self._ids[type]

    def _spell(self, type: Type) -> tuple[int, ...]:
        if isinstance(type, MatrixType):
            self.require(spv.CapabilityCooperativeMatrixKHR, "SPV_KHR_cooperative_matrix")
            if type.dtype is BF16:
                self.require(spv.CapabilityBFloat16CooperativeMatrixKHR)
            form = (spv.ScopeSubgroup, type.rows, type.columns, _MATRIX_USES[type.use])
            return (spv.OpTypeCooperativeMatrixKHR, self.type(type.dtype), *map(self.word, form))
        dtype = type.element
        if type.lanes > 1:
            return (spv.OpTypeVector, self.type(dtype), type.lanes)
        if dtype is BOOL:
            return (spv.OpTypeBool,)
        if dtype is BF16:
            self.require(spv.CapabilityBFloat16TypeKHR, "SPV_KHR_bfloat16")
            return (spv.OpTypeFloat, 16, spv.FPEncodingBFloat16KHR)
        if dtype.bits != 32:
            self.require(_WIDTH_CAPABILITIES[dtype.is_float, dtype.bits])
        if dtype.is_float:
            self.float_widths.add(dtype.bits)
            return (spv.OpTypeFloat, dtype.bits)
        return (spv.OpTypeInt, dtype.bits, 0)

    def pointer(self, storage: int, pointee: int) -> int:
        return self.declare_type(spv.OpTypePointer, storage, pointee)

    def array(self, element: int, length: int, stride: int = 0) -> int:
        """With a `stride`, for memory that is laid out. With no `length`, of any length."""
        key = ("array", element, length, stride)
        if key not in self._ids:
            if length:
                self._ids[key] = self._new_type(spv.OpTypeArray, element, self.word(length))
            else:
                self._ids[key] = self._new_type(spv.OpTypeRuntimeArray, element)
            if stride:
                self.decorate(self._ids[key], spv.DecorationArrayStride, stride)
        return self._ids[key]

    def block(self, *members: tuple[int, int], read_only: bool = False) -> int:
        """A struct in memory, given the type and offset of each member."""
        key = ("block", members, read_only)
        if key not in self._ids:
            block = self._ids[key] = self._new_type(spv.OpTypeStruct, *(m[0] for m in members))
            self.decorate(block, spv.DecorationBlock)
            for position, (_, offset) in enumerate(members):
                member = (spv.OpMemberDecorate, block, position)
                self._decorations += instruction(*member, spv.DecorationOffset, offset)
                if read_only:
                    self._decorations += instruction(*member, spv.DecorationNonWritable)
        return self._ids[key]

    def constant(self, value: Any, dtype: DType) -> int:
        if dtype is BOOL:
            opcode = spv.OpConstantTrue if value else spv.OpConstantFalse
            return self.declare_value(opcode, self.type(BOOL))
        if dtype.is_float:
            data = struct.pack("<e" if dtype is F16 else "<f" if dtype.bits == 32 else "<d", value)
        else:
            data = (value % (1 << dtype.bits)).to_bytes(dtype.itemsize, "little")
        return self.declare_value(spv.OpConstant, self.type(dtype), *_words(data))

    def word(self, value: int) -> int:
        """A 32-bit integer constant."""
        return self.declare_value(spv.OpConstant, self.type(U32), value & 0xFFFFFFFF)

    def zero(self, type: Type) -> int:
        return self.declare_value(spv.OpConstantNull, self.type(type))

    def variable(self, storage: int, type: int, *initial: int) -> int:
        """A variable outside the function."""
        pointer, result = self.pointer(storage, type), self.new_id()
        self._declarations += instruction(spv.OpVariable, pointer, result, storage, *initial)
        self._interface.append(result)
        return result

    def assemble(
        self, name: str, modes: Sequence[Sequence[int]], extensions: Sequence[str], body: list[int]
    ) -> bytes:
        """The module, whose entry point has these execution modes and the blocks in `body`."""
        main, void = self.new_id(), self.declare_type(spv.OpTypeVoid)
        signature = self.declare_type(spv.OpTypeFunction, void)
        self.name(main, name)
        words = [spv.MagicNumber, _VERSION, 0, self._bound, 0]
        for capability in self._capabilities:
            words += instruction(spv.OpCapability, capability)
        for extension in filter(None, dict.fromkeys([*self._capabilities.values(), *extensions])):
            words += instruction(spv.OpExtension, *text(extension))
        words += instruction(spv.OpExtInstImport, self.glsl, *text("GLSL.std.450"))
        words += instruction(
            spv.OpMemoryModel, spv.AddressingModelPhysicalStorageBuffer64, spv.MemoryModelVulkan
        )
        words += instruction(
            spv.OpEntryPoint, spv.ExecutionModelGLCompute, main, *text("main"), *self._interface
        )
        for mode in modes:
            words += instruction(spv.OpExecutionMode, main, *mode)
        words += self._strings + self._names + self._decorations + self._declarations
        words += instruction(spv.OpFunction, void, main, spv.FunctionControlNone, signature)
        words += body
        words += instruction(spv.OpFunctionEnd)
        return array("I", words).tobytes()
