"""Warp instructions and barriers.

Since Volta the lanes of a warp are scheduled apart, and `activemask` only says which happen to be
together. So the lanes that take each path are counted by a vote at each branch that leads to a
warp instruction, and every such instruction names, and waits for, exactly those.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from cubelet.codegen.llvm.ptx_memory import PtxMemory
from cubelet.codegen.llvm.ptx_target import WARP
from cubelet.codegen.llvm.writer import Value, constant
from cubelet.ir import ops
from cubelet.ir.core import Kernel, Op, Region

REDUCTIONS = {ops.PLANE_SUM: "add", ops.PLANE_MIN: "min", ops.PLANE_MAX: "max"}
_MASKED = {ops.SUBGROUP_BALLOT, ops.SUBGROUP_SHUFFLE, ops.SYNC_PLANE, *REDUCTIONS}
_WHOLE_WARP = constant("i32", -1)


def _find_voting(region: Region, found: set[Op]) -> bool:
    """Adds the branches and loops around each warp instruction that some lanes may miss."""
    needs_mask = False
    for op in region.ops:
        if sum(_find_voting(inner, found) for inner in op.regions):
            found.add(op)
        needs_mask |= op in found or (op.code in _MASKED and not op.attr)
    return needs_mask


class PtxPlanes(PtxMemory):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self._voting: set[Op] = set()
        _find_voting(kernel.body, self._voting)
        self._present: Value | None = None
        """The lanes of the plane that are on this path; `None` outside all voting branches."""
        self._loop_votes = False

    def special_register(self, name: str) -> Value:
        return self.call("i32", f"llvm.nvvm.read.ptx.sreg.{name}")

    @cached_property
    def _lane(self) -> Value:
        with self.at_entry():
            return self.binary("and", self.special_register("tid.x"), WARP - 1)

    @cached_property
    def _whole_plane(self) -> Value:
        width = self.kernel.plane_dim
        if width == WARP:
            return _WHOLE_WARP
        with self.at_entry():
            first = self.binary("and", self._lane, -width)
            return self.binary("shl", constant("i32", (1 << width) - 1), first)

    def _mask(self, is_whole: bool | None = None) -> Value:
        return self._whole_plane if is_whole or self._present is None else self._present

    def _vote(self, condition: Value, mask: Value) -> Value:
        template = "vote.sync.ballot.b32 $0, $1, $2;"
        (bits,) = self.inline(template, ["i32"], condition, mask, ordered=True)
        return bits if mask == _WHOLE_WARP else self.binary("and", bits, mask)

    def _region_for(
        self, lanes: Value, region: Region, params: Sequence[Value] = ()
    ) -> tuple[list[Value], Value]:
        """The yields of a region that `lanes` enter, and the lanes that reach its end."""
        outer, self._present = self._present, lanes
        yields = self.region(region, params)
        remaining, self._present = self._mask(), outer
        return yields, remaining

    def op_if(self, op: Op, condition: Value) -> list[Value]:
        if op not in self._voting:
            return super().op_if(op, condition)
        taken = self._vote(condition, self._mask())
        others = self.binary("xor", self._mask(), taken)
        return self.if_else(
            condition,
            lambda: self._region_for(taken, op.regions[0])[0],
            lambda: self._region_for(others, op.regions[1])[0],
        )

    def op_loop(self, op: Op, *initial: Value) -> list[Value]:
        def body(lanes: Value, *carried: Value) -> list[Value]:
            yields, remaining = self._region_for(lanes, op.regions[0], carried)
            return [remaining, *yields]

        outer, self._loop_votes = self._loop_votes, op in self._voting
        if self._loop_votes:
            results = self.loop(op, [self._mask(), *initial], body)
        else:
            results = super().op_loop(op, *initial)
        self._loop_votes = outer
        return results

    def op_break_if(self, op: Op, condition: Value, *results: Value) -> None:
        if self._loop_votes:
            self._present = self.binary("xor", self._mask(), self._vote(condition, self._mask()))
        super().op_break_if(op, condition, *results)

    def op_subgroup_lane(self, op: Op) -> Value:
        return self._lane

    def op_subgroup_ballot(self, op: Op, condition: Value, word: Value) -> Value:
        return constant("i32", 0) if op.args[1].attr else self._vote(condition, self._mask(op.attr))

    def op_subgroup_shuffle(self, op: Op, value: Value, lane: Value) -> Value:
        mode, source = "idx", op.args[1]
        if source.code is ops.XOR and source.args[0].code is ops.SUBGROUP_LANE:
            mode, lane = "bfly", self.value(source.args[1])
        template = f"shfl.sync.{mode}.b32 $0, $1, $2, {WARP - 1}, $3;"
        return self.inline(template, [value.type], value, lane, self._mask(op.attr), ordered=True)[
            0
        ]

    def op_plane_sum(self, op: Op, value: Value) -> Value:
        kind = "s32" if op.type.element.kind == "i" else "u32"
        template = f"redux.sync.{REDUCTIONS[op.code]}.{kind} $0, $1, $2;"
        return self.inline(template, ["i32"], value, self._mask(op.attr), ordered=True)[0]

    op_plane_min = op_plane_max = op_plane_sum

    def op_sync_plane(self, op: Op) -> None:
        self.inline("bar.warp.sync $0;", [], self._mask(op.attr), ordered=True)

    def op_sync_cube(self, op: Op) -> None:
        self.inline("bar.sync 0;", [], ordered=True)

    def op_uniform_load(self, op: Op, offset: Value, guard: Value) -> Value:
        self.op_sync_cube(op)
        value = self.op_load(op, offset, guard)
        self.op_sync_cube(op)
        return value
