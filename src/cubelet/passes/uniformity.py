"""Which values, and which paths through a kernel, are the same for a whole cube or plane."""

from __future__ import annotations

import enum
import linecache
from collections.abc import Collection, Iterable, Iterator

from cubelet.errors import CompileError
from cubelet.ir import ops
from cubelet.ir.builder import Values
from cubelet.ir.core import Effect, Kernel, Op, Region
from cubelet.ir.fold import constant_of
from cubelet.ir.rewriter import Rewriter
from cubelet.ir.types import BOOL
from cubelet.passes.structure import breaks_of, carried_of, initial_of

_PLANE_WIDE = {*ops.PLANE_COMBINERS, ops.PLANE_ALL, ops.PLANE_ANY, ops.PLANE_BALLOT}
_PLANE_OPS = {
    *_PLANE_WIDE,
    ops.PLANE_INCLUSIVE_SUM,
    ops.PLANE_EXCLUSIVE_SUM,
    ops.PLANE_ELECT,
    ops.PLANE_SHUFFLE,
    ops.SYNC_PLANE,
}
_LOGIC = {ops.NOT, ops.AND, ops.OR, ops.SELECT, ops.RESULT, ops.CARRIED}

_Node = Op | Region


class Varies(enum.IntEnum):
    """The smallest group of units that a value, or the choice of a path, may differ between."""

    BY_CUBE = 0
    BY_PLANE = 1
    BY_UNIT = 2


class Uniformity:
    """`of(value)` compares the units that compute the value together, `of(region)` says which
    units may enter it without the rest, and `of(loop)` which may leave it before the rest.

    Single units are taken to leave the `abandoned` loops at any time. With a `width`, a plane is
    taken to be that many units.
    """

    def __init__(self, kernel: Kernel, abandoned: Collection[Op] = (), width: int = 0) -> None:
        self._plane_dim = width or kernel.plane_dim
        self._across_plane = Varies.BY_UNIT if width else Varies.BY_PLANE
        self._dependents: dict[_Node, list[_Node]] = {}
        self._sources: dict[_Node, Varies] = dict.fromkeys(abandoned, Varies.BY_UNIT)
        self._levels: dict[_Node, Varies] = {}
        self._causes: dict[_Node, _Node] = {}
        self.meetings: list[tuple[Op, Region]] = []
        """Each barrier and plane op, with the region that it stands in."""
        self._scan(kernel.body)
        for leaf in kernel.leaves():
            if leaf.code in (ops.UNIT_POS, ops.POSITION):
                self._sources[leaf] = Varies.BY_UNIT
        for level in (Varies.BY_UNIT, Varies.BY_PLANE):
            self._spread(level)

    def of(self, node: _Node) -> Varies:
        return self._levels.get(node, Varies.BY_CUBE)

    def causes(self, node: _Node) -> Iterator[Op]:
        """The values through which `node` comes to vary, nearest first."""
        while True:
            if isinstance(node, Op):
                yield node
            if node not in self._causes:
                return
            node = self._causes[node]

    def split_barriers(self) -> Iterator[tuple[Op, Region]]:
        """The cube barriers that only some units may reach."""
        return (m for m in self.meetings if m[0].code in ops.CUBE_BARRIERS and self.of(m[1]))

    def _spread(self, level: Varies) -> None:
        reached = [n for n, own in self._sources.items() if own is level and not self.of(n)]
        self._levels.update(dict.fromkeys(reached, level))
        for node in reached:
            for dependent in self._dependents.get(node, ()):
                if dependent not in self._levels:
                    self._levels[dependent], self._causes[dependent] = level, node
                    reached.append(dependent)

    def _depend(self, node: _Node, inputs: Iterable[_Node]) -> None:
        for source in inputs:
            self._dependents.setdefault(source, []).append(node)

    def _scan(self, region: Region) -> None:
        for op in region.ops:
            code = op.code
            if op.regions:
                self._scan_control(op, region)
                continue
            if code in _PLANE_OPS or code in ops.CUBE_BARRIERS:
                self.meetings.append((op, region))
            for result in op.results:
                self._depend(result, (op,))
            if code in _PLANE_WIDE:
                self._sources[op] = self._across_plane
            elif self._names_planes(op):
                self._sources[op] = Varies.BY_PLANE
            elif code.effect is Effect.PURE or _reads_unchanging_memory(op):
                self._depend(op, op.args)
            elif code is ops.PLANE_SHUFFLE and constant_of(op.args[1]) in range(self._plane_dim):
                self._sources[op] = self._across_plane
                self._depend(op, (region,))
            elif code is not ops.UNIFORM_LOAD:
                self._sources[op] = Varies.BY_UNIT

    def _scan_control(self, op: Op, outer: Region) -> None:
        for region in op.regions:
            self._depend(region, (op, outer))
            self._scan(region)
            for result, value in zip(op.results, region.yields, strict=True):
                self._depend(result, (op, value))
        if op.code is ops.IF:
            self._depend(op, op.args)
            return
        body = op.regions[0]
        if op.code is ops.FOR:
            self._depend(op, op.args[:3])
            self._depend(body.params[0], op.args[0:3:2])
        slots = zip(op.results, carried_of(op), initial_of(op), body.yields, strict=True)
        for result, carried, initial, following in slots:
            self._depend(carried, (initial, following))
            self._depend(result, (initial,))
        for exit in breaks_of(op):
            for node, value in zip((op, *op.results), exit.args, strict=True):
                self._depend(node, (value,))

    def _names_planes(self, op: Op) -> bool:
        """Whether `op` is a function of the unit's position that ignores its place in its plane."""
        if len(op.args) != 2:
            return False
        position, other = op.args[::-1] if op.code is ops.LE else op.args
        if position.code is not ops.UNIT_POS or other.code is not ops.CONST:
            return False
        if op.code is ops.SHR:
            return bool(other.attr >= self._plane_dim.bit_length() - 1)
        whole_planes = other.attr % self._plane_dim == 0
        return whole_planes and op.code in (ops.LT, ops.LE, ops.QUOT, ops.FLOORDIV)


def _reads_unchanging_memory(op: Op) -> bool:
    is_load = op.code in (ops.LOAD, ops.LOAD_WIDE)
    return is_load and bool(op.attr.frozen or op.attr.space == "constant")


def check_barriers(kernel: Kernel) -> Kernel:
    """Refuses a cube barrier that only some units may reach, and sets `attr` to `True` on the
    plane ops that a whole plane reaches, `None` on the others."""
    if not any(op.code in _PLANE_OPS or op.code in ops.CUBE_BARRIERS for op in kernel.body.walk()):
        return kernel
    uniformity = Uniformity(kernel)
    for barrier, region in uniformity.split_barriers():
        raise _split_barrier_error(barrier, list(uniformity.causes(region)))
    marks: dict[Op, bool | None] = {}
    for op, region in uniformity.meetings:
        if op.code is ops.UNIFORM_LOAD and any(map(uniformity.of, op.args)):
            raise CompileError(
                "the index of `uniform_load` is not uniform",
                op.location,
                "every unit of the cube must read the same element",
            )
        whole = uniformity.of(region) < Varies.BY_UNIT or None
        if op.code in _PLANE_OPS and op.attr is not whole:
            marks[op] = whole
    return _MarkPlanes(kernel, marks).run() if marks else kernel


class _MarkPlanes(Rewriter):
    def __init__(self, kernel: Kernel, marks: dict[Op, bool | None]) -> None:
        super().__init__(kernel)
        self._marks = marks

    def rewrite(self, op: Op, args: list[Op]) -> Op | Values | None:
        if op in self._marks:
            return self.builder.emit(op.code, *args, attr=self._marks[op], type=op.type)
        return self.copy(op, args)


def _split_barrier_error(barrier: Op, causes: list[Op]) -> CompileError:
    # Flags for `return` and `break` stand between the barrier and the user's own condition.
    control = causes[0]
    for cause in causes:
        if cause.regions:
            control = cause
        elif cause.code not in _LOGIC or cause.type is not BOOL:
            control = cause if cause.type is BOOL and cause.location else control
            break
    origin = causes[-1]
    if origin.code is ops.UNIT_POS or origin.code.effect is Effect.PURE:
        reason = "the unit's position"
    elif origin.code.effect is Effect.PLANE:
        reason = f"the result of `{origin.code}`"
    else:
        name = getattr(origin.attr, "name", origin.code)
        reason = f"a value read from `{name}`, which can change while the kernel runs"
    condition = "its condition"
    if control.location:
        place = control.location.in_user_code()
        source = linecache.getline(place.file, place.line).strip()
        condition = f"the condition on line {place.line}, `{source}`,"
    return CompileError(
        f"every unit of a cube must reach this barrier, but {condition} is not uniform: "
        f"it depends on {reason}",
        barrier.location,
        "move the barrier out of the condition, or share one value through `cb.uniform_load`",
    )
