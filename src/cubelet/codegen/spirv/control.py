"""Walks a kernel's regions, writing structured control flow with phis."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cubelet.codegen.spirv import spv
from cubelet.codegen.spirv.arithmetic import convert
from cubelet.codegen.spirv.module import instruction
from cubelet.codegen.spirv.writer import Handlers, Writer
from cubelet.errors import Location
from cubelet.ir import ops
from cubelet.ir.core import Effect, Kernel, Memory, Op, Region
from cubelet.ir.types import BOOL, U32, Type

_BARRIERS = frozenset({*ops.CUBE_BARRIERS, ops.SYNC_PLANE, ops.FENCE})
_FLOAT_MODES = {
    "specials": (spv.CapabilitySignedZeroInfNanPreserve, spv.ExecutionModeSignedZeroInfNanPreserve),
    "subnormals": (spv.CapabilityDenormPreserve, spv.ExecutionModeDenormPreserve),
    "round_to_even": (spv.CapabilityRoundingModeRTE, spv.ExecutionModeRoundingModeRTE),
}

# The block that a jump leaves, and the values that it takes along.
Edge = tuple[int, list[int]]


class Emitter(Writer):
    def __init__(self, kernel: Kernel, handlers: Handlers) -> None:
        super().__init__(kernel)
        self._handlers = handlers
        self._loops: list[tuple[int, list[Edge]]] = []
        self._line: tuple[int, str, int] | None = None
        self._needs_reconvergence = False

    def run(self) -> bytes:
        self._survey()
        for op in self.kernel.body.ops:
            if self.kernel.signature.orders_tensors and not self.has_touched_tensors:
                self.has_touched_tensors = any(map(_touches_tensor, Region(ops=[op]).walk()))
            self._emit(op)
        self.do(spv.OpReturn)
        modes = [(spv.ExecutionModeLocalSize, self.kernel.signature.units_per_cube, 1, 1)]
        all_modes, extensions = [*modes, *self._float_modes()], []
        if self._needs_reconvergence and "reconvergence" in self.features:
            all_modes.append((spv.ExecutionModeMaximallyReconvergesKHR,))
            extensions.append("SPV_KHR_maximal_reconvergence")
        body = [*instruction(spv.OpLabel, self.first_label), *self.variables, *self.entry]
        return self.module.assemble(self.kernel.name, all_modes, extensions, body + self.code)

    def _survey(self) -> None:
        used: list[Op] = []
        for op in self.kernel.body.walk():
            used += op.args
            for region in op.regions:
                used += region.yields
            if op.code in _BARRIERS:
                self.has_barriers = True
            if op.code.effect is Effect.PLANE or op.code is ops.SYNC_PLANE:
                self._needs_reconvergence = True
        self.uses.update(used)

    def _float_modes(self) -> list[tuple[int, ...]]:
        modes: list[tuple[int, ...]] = []
        for name, (capability, mode) in _FLOAT_MODES.items():
            for bits in sorted(self.module.float_widths):
                if f"{name}_{bits}" in self.features:
                    self.module.require(capability)
                    modes.append((mode, bits))
        return modes

    def _emit(self, op: Op) -> None:
        if op.location:
            self._mark_line(op.location.in_user_code())
        code = op.code
        if code is ops.IF:
            self._if(op)
        elif code is ops.LOOP:
            self._loop(op)
        elif code is ops.BREAK_IF:
            self._break_if(op)
        elif code is not ops.COMMENT:
            result = self._handlers[code](self, op, *map(self.value, op.args))
            if isinstance(result, int):
                self.ids[op] = result
            elif result:
                self.ids.update(zip(op.results, result, strict=True))

    def _mark_line(self, location: Location) -> None:
        line = (self.label, location.file, location.line)
        if line != self._line:
            self._line = line
            self.do(spv.OpLine, self.module.string(location.file), location.line, location.column)

    def _region(self, region: Region, successor: int, pass_on: Callable[[Op], int]) -> Edge:
        for op in region.ops:
            self._emit(op)
        yields = list(map(pass_on, region.yields))
        self.do(spv.OpBranch, successor)
        return self.label, yields

    def _merge(self, label: int, types: Sequence[Type], edges: Sequence[Edge]) -> list[int]:
        self.start_block(label)
        merged = []
        for position, type in enumerate(types):
            sources = [word for block, values in edges for word in (values[position], block)]
            merged.append(self.op(spv.OpPhi if edges else spv.OpUndef, type, *sources))
        return merged

    def _if(self, op: Op) -> None:
        then, otherwise, merge = (self.module.new_id() for _ in range(3))
        condition = self.value(op.args[0])
        self.do(spv.OpSelectionMerge, merge, spv.SelectionControlNone)
        self.do(spv.OpBranchConditional, condition, then, otherwise)
        edges = []
        for label, region in zip((then, otherwise), op.regions, strict=True):
            self.start_block(label)
            edges.append(self._region(region, merge, self.value))
        merged = self._merge(merge, [result.type for result in op.results], edges)
        self.ids.update(zip(op.results, merged, strict=True))

    def _carry(self, value: Op) -> int:
        """Loops carry a bool as a word: NVIDIA's compiler (driver 580) can crash on one."""
        if value.type is not BOOL:
            return self.value(value)
        return convert(self, self.value(value), BOOL, U32)

    def _receive(self, values: Sequence[Op], carried: Sequence[int]) -> None:
        for value, word in zip(values, carried, strict=True):
            is_bool = value.type is BOOL
            self.ids[value] = self.with_word(spv.OpINotEqual, word, 0, BOOL) if is_bool else word

    def _loop(self, op: Op) -> None:
        (region,) = op.regions
        header, body, latch, merge = (self.module.new_id() for _ in range(4))
        types = [U32 if param.type is BOOL else param.type for param in region.params]
        before, initial = self.label, list(map(self._carry, op.args))
        self.do(spv.OpBranch, header)
        self.start_block(header)
        carried, gaps = [], []
        for type, value in zip(types, initial, strict=True):
            carried.append(self.op(spv.OpPhi, type, value, before, 0, latch))
            gaps.append(len(self.code) - 2)
        self.do(spv.OpLoopMerge, merge, latch, spv.LoopControlNone)
        self.do(spv.OpBranch, body)
        self.start_block(body)
        self._receive(region.params, carried)
        self._loops.append((merge, []))
        _, yields = self._region(region, latch, self._carry)
        for gap, value in zip(gaps, yields, strict=True):
            self.code[gap] = value
        self.start_block(latch)
        self.do(spv.OpBranch, header)
        self._receive(op.results, self._merge(merge, types, self._loops.pop()[1]))

    def _break_if(self, op: Op) -> None:
        merge, exits = self._loops[-1]
        condition, rest = self.value(op.args[0]), self.module.new_id()
        exits.append((self.label, list(map(self._carry, op.args[1:]))))
        self.do(spv.OpBranchConditional, condition, merge, rest)
        self.start_block(rest)


def _touches_tensor(op: Op) -> bool:
    return type(op.attr) is Memory and op.attr.argument is not None and not op.attr.frozen
