"""PTX for NVIDIA GPUs, through LLVM. The entry takes `ir.layout`'s block, then tensor maps."""

from __future__ import annotations

import re
from typing import NamedTuple

from cubelet.codegen.llvm.ptx_async import PtxAsync
from cubelet.codegen.llvm.ptx_memory import GLOBAL
from cubelet.codegen.llvm.ptx_planes import REDUCTIONS
from cubelet.codegen.llvm.ptx_target import WARP, capability_of, default_target, ptx_version_of
from cubelet.codegen.llvm.writer import Value, quoted, stored_type
from cubelet.errors import CompileError, Location
from cubelet.ir import ops
from cubelet.ir.core import Effect, Kernel, Memory, Op
from cubelet.ir.host import HostValue
from cubelet.ir.layout import address_of, layout_of
from cubelet.ir.types import BOOL, F32, U32, U64, DType

__all__ = ["Module", "default_target", "generate", "is_native"]

# The numbers of the metadata that every module has.
_UNIT, _SUBPROGRAM, _FIRST_FREE = 0, 1, 4
_MOST_STREAMING_OPS = 80
_MOST_UNROLLED_OPS, _UNROLL_COUNT = 48, 16
# From sm_90, the compiler of CUDA 13.0 joins max(max(a, -b), c) into one instruction and loses the
# negation (PyTorch's issue 190973). A byte permutation that changes nothing keeps the two apart.
# It goes into the PTX, since LLVM also makes these instructions out of selects.
_SIGNED_EXTREME = re.compile(r"^\t(?:min|max)\.s32\s+(%r\d+),.*;", re.MULTILINE)


class Module(NamedTuple):
    """All that a kernel's PTX depends on, besides LLVM itself."""

    text: str
    entry: str
    architecture: str
    features: str
    optimise: bool
    unroll: bool

    @classmethod
    def of(cls, kernel: Kernel) -> Module:
        return _PtxGenerator(kernel).module()

    def to_ptx(self) -> str:
        from cubelet.codegen.llvm.machine import Processor, assembly

        processor = Processor("nvptx64-nvidia-cuda", self.architecture, self.features)
        code = assembly(self.text, processor, self.optimise, self.unroll)
        code = _SIGNED_EXTREME.sub(r"\g<0>\n\tprmt.b32 \1, \1, \1, 0x3210;", code)
        # The driver may still unroll the loop that takes the last few passes.
        return code.replace('.pragma "nounroll";', "") if self.unroll else code


def generate(kernel: Kernel) -> str:
    return Module.of(kernel).to_ptx()


def is_native(op: Op, kernel: Kernel) -> bool:
    is_ampere = capability_of(kernel.target) >= 80
    dtype = op.type.element
    if op.code in REDUCTIONS:
        return is_ampere and dtype.is_integer and dtype.bits == 32 and kernel.plane_dim > 1
    if op.code in (ops.MIN, ops.MAX) and dtype.is_float:
        return is_ampere and dtype is F32
    return _PtxGenerator.spells(op)


def _only_streams(kernel: Kernel) -> bool:
    """Whether it is a few ops around wide accesses. Memory bounds its speed, so LLVM's optimising
    back end, which takes three times as long, would gain nothing over the driver's compiler."""
    body = list(kernel.body.walk())
    return (
        kernel.signature.over_ndim > 0
        and len(body) <= _MOST_STREAMING_OPS
        and any(op.code is ops.STORE_WIDE for op in body)
        and all(memory.space == "global" for memory in kernel.memories())
        # The loop over the last few positions carries only its counter.
        and all(len(op.args) == 1 for op in body if op.code is ops.LOOP)
    )


def _only_gathers(loop: Op) -> bool:
    """Whether it is a short counted loop that reads tensors and writes nothing."""
    body = loop.regions[0].ops
    rest = [op for op in body if op.code.effect is not Effect.PURE]
    return (
        not loop.attr
        and len(body) <= _MOST_UNROLLED_OPS
        and len(rest) > 1
        and rest[0].code is ops.BREAK_IF
        and all(op.code.effect is Effect.READ and op.attr.space == "global" for op in rest[1:])
    )


class _PtxGenerator(PtxAsync):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        if kernel.target.limits.plane_dim > WARP:
            raise CompileError(f"a plane has at most {WARP} units in PTX", kernel.location)
        self._layout = layout_of(kernel)
        fields = ", ".join(stored_type(field.dtype) for field in self._layout.fields)
        self._block = Value("{" + fields + "}", "%block")
        self._positions = {field.offset: k for k, field in enumerate(self._layout.fields)}
        self._metadata: dict[str, int] = {}
        self._suffixes: dict[Location | None, str] = {None: ""}
        self._unrolls = False

    def module(self) -> Module:
        kernel = self.kernel
        self.region(kernel.body)
        self.finish_async_work()
        self.do("ret void")
        entry = "cubelet_" + re.sub(r"\W", "_", kernel.name, flags=re.ASCII)
        bounds = {"reqntidx": kernel.signature.units_per_cube}
        if kernel.signature.cluster_dim != (1, 1, 1) and kernel.target.limits.max_cluster_dim > 1:
            names = (f"cluster_dim_{axis}" for axis in "xyz")
            bounds.update(zip(names, kernel.signature.cluster_dim, strict=True))
        if self.registers:
            bounds["maxnreg"] = self.registers
        elif kernel.signature.resident_cubes > 1:
            bounds["minctasm"] = kernel.signature.resident_cubes
        annotations = ", ".join(f'!"{name}", i32 {value}' for name, value in bounds.items())
        file = self._file(kernel.location.file if kernel.location else "unknown")
        parameters = [str(self._block)] * bool(self._layout.fields) + self.map_parameters()
        lines = [
            *self.declarations.values(),
            f"define ptx_kernel void @{entry}({', '.join(parameters)})",
            f"convergent !dbg !{_SUBPROGRAM} {{",
            self.function_body(),
            "}",
            f"!llvm.dbg.cu = !{{!{_UNIT}}}",
            "!llvm.module.flags = !{!2}",
            "!nvvm.annotations = !{!3}",
            f"!{_UNIT} = distinct !DICompileUnit(language: DW_LANG_Python, file: {file}, "
            "emissionKind: DebugDirectivesOnly)",
            f'!{_SUBPROGRAM} = distinct !DISubprogram(name: "{entry}", file: {file}, '
            f"unit: !{_UNIT}, spFlags: DISPFlagDefinition, type: !DISubroutineType(types: !{{}}))",
            '!2 = !{i32 2, !"Debug Info Version", i32 3}',
            f"!3 = !{{ptr @{entry}, {annotations}}}",
            *(f"!{number} = {node}" for node, number in self._metadata.items()),
        ]
        architecture = kernel.target.architecture + "a" * self.is_specific
        features = f"+ptx{ptx_version_of(kernel.target)}"
        optimise = self._unrolls or not _only_streams(kernel)
        return Module("\n".join(lines), entry, architecture, features, optimise, self._unrolls)

    def _node(self, text: str) -> str:
        return f"!{self._metadata.setdefault(text, _FIRST_FREE + len(self._metadata))}"

    def _file(self, path: str) -> str:
        # A PTX string has no escapes.
        name = re.sub(r'[^ -~]|"', "?", path.replace("\\", "/"))
        return self._node(f'!DIFile(filename: {quoted(name)}, directory: "")')

    def debug_suffix(self, location: Location | None) -> str:
        if location and location not in self._suffixes:
            place = location.in_user_code()
            scope = self._node(
                f"!DILexicalBlockFile(scope: !{_SUBPROGRAM}, file: {self._file(place.file)}, "
                "discriminator: 0)"
            )
            line = self._node(f"!DILocation(line: {place.line}, scope: {scope})")
            self._suffixes[location] = f", !dbg {line}"
        return self._suffixes[location]

    def _parameter(self, value: HostValue, dtype: DType) -> Value:
        position = self._positions[self._layout.offset_of(value, dtype)]
        return self.let(stored_type(dtype), f"extractvalue {self._block}, {position}")

    def leaf(self, leaf: Op) -> Value:
        if leaf.code is not ops.PARAM:
            name = "tid.x" if leaf.code is ops.UNIT_POS else f"ctaid.{'xyz'[leaf.attr]}"
            return self.cast("zext", self.special_register(name), self.type_of(leaf.type))
        if leaf.type is BOOL:
            return self.compare("icmp ne", self._parameter(leaf.attr, U32), 0)
        return self._parameter(leaf.attr, leaf.type.element)

    def root(self, memory: Memory) -> Value:
        if memory.space != "global":
            return self.placed_root(memory)
        address = self._parameter(address_of(memory), U64)
        return self.cast("inttoptr", address, f"ptr addrspace({GLOBAL})")

    def op_loop(self, op: Op, *initial: Value) -> list[Value]:
        """Independent units hide the latency of such a loop only by having many loads in flight,
        and the driver unrolls four passes at most."""
        if not (self.kernel.signature.over_ndim and _only_gathers(op)):
            return super().op_loop(op, *initial)
        count = self._node(f'!{{!"llvm.loop.unroll.count", i32 {_UNROLL_COUNT}}}')
        itself = f"!{_FIRST_FREE + len(self._metadata)}"
        self.loop_metadata = ", !llvm.loop " + self._node(f"distinct !{{{itself}, {count}}}")
        results = super().op_loop(op, *initial)
        self.loop_metadata, self._unrolls = "", True
        return results

    def op_ptx_ordered(self, op: Op, *operands: Value) -> list[Value]:
        self.is_specific |= op.attr.specific
        types = [self.type_of(result.type) for result in op.results]
        return self.inline(op.attr.template, types, *operands, ordered=True)

    op_ptx_collective = op_ptx_ordered
