"""Builds IR, folding constants and reusing equal values as it goes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from cubelet.errors import Location
from cubelet.ir import ops
from cubelet.ir.core import Effect, Memory, Op, OpCode, Region
from cubelet.ir.fold import fold
from cubelet.ir.host import HostValue
from cubelet.ir.types import BOOL, F32, VOID, DType, Type

Values = Sequence[Op]

# An `if` whose arms hold this few cheap ops becomes selects.
_SPECULATED_OPS = 6
_COSTLY = frozenset({ops.DIV, ops.FLOORDIV, ops.MOD, ops.QUOT, ops.REM, ops.SQRT})
_SURELY_FINITE = 3e38


class Builder:
    """Appends ops to `region`. Each gets the current `location`."""

    def __init__(self) -> None:
        self.region = Region()
        self.location: Location | None = None
        self._leaves: dict[tuple[Any, ...], Op] = {}
        self._visible: dict[tuple[Any, ...], Op] = {}
        # Changes whenever memory may have, so that earlier loads are not reused.
        self._memory_epoch = 0
        self.true, self.false = self.const(True, BOOL), self.const(False, BOOL)

    def leaf(self, code: OpCode, type: Type, attr: Any = None) -> Op:
        key = (code, type, attr.hex() if attr.__class__ is float else attr)
        op = self._leaves.get(key)
        if op is None:
            op = self._leaves[key] = Op(code, type, (), attr)
        return op

    def const(self, value: Any, type: Type) -> Op:
        """`value` wrapped or rounded to `type`."""
        if value.__class__ is int and (known := self._leaves.get((ops.CONST, type, value))):
            return known
        dtype = type.element
        if dtype.is_integer:
            value = dtype.wrap(int(value))
        elif dtype is F32:
            value = _round_to_f32(value)
        else:
            value = bool(value) if dtype is BOOL else float(value)
        return self.leaf(ops.CONST, type, value)

    def param(self, value: HostValue, type: DType) -> Op:
        if isinstance(value, int):
            return self.const(value, type)
        return self.leaf(ops.PARAM, type, value)

    def emit(self, code: OpCode, *args: Op, attr: Any = None, type: Type | None = None) -> Op:
        """The value of one op with no regions: maybe a constant, or one emitted before."""
        if type is None:
            assert code.rule is not None, f"{code} needs a type"
            type = code.rule(args, attr)
        effect = code.effect
        if effect is Effect.PURE:
            if code.commutative and args[0].code is ops.CONST:
                args = (args[1], args[0])
            key: tuple[Any, ...] = (code, args, attr, type)
            op = self._visible.get(key)
            if op is None:
                new = Op(code, type, args, attr, self.location)
                op = self._visible[key] = fold(self, new) or self.append(new)
            return op
        op = Op(code, type, args, attr, self.location)
        if attr.__class__ is Memory and len(args) > 1 and args[1] is self.false:
            return op if type is VOID else self.const(0, type)
        if code is ops.LOAD:
            key = (args, attr, None if attr.frozen else self._memory_epoch)
        elif code is ops.CHECK:
            if args[0] is self.true:
                return op
            key = (code, args[0])
        elif code is ops.BREAK_IF and args[0] is self.false:
            return op
        else:
            return self.append(op)
        if key not in self._visible:
            self._visible[key] = self.append(op)
        return self._visible[key]

    def emit_results(
        self, code: OpCode, types: Sequence[Type], *args: Op, attr: Any = None
    ) -> tuple[Op, ...]:
        """The values of an op that gives several."""
        return self._append_with_results(Op(code, VOID, args, attr, self.location), types)

    def append(self, op: Op) -> Op:
        """Adds `op` as it is."""
        if op.code.effect is Effect.WRITE:
            self._memory_epoch += 1
        self.region.ops.append(op)
        return op

    def _append_with_results(self, op: Op, types: Sequence[Type]) -> tuple[Op, ...]:
        op.results = tuple(
            Op(ops.RESULT, type, (), (op, position), op.location)
            for position, type in enumerate(types)
        )
        return self.append(op).results

    def not_(self, value: Op) -> Op:
        return self.emit(ops.NOT, value)

    def convert(self, value: Op, dtype: DType) -> Op:
        return self.emit(ops.CONVERT, value, attr=dtype)

    def with_const(self, code: OpCode, value: Op, number: Any) -> Op:
        """`code(value, number)`, the number taking the value's type."""
        return self.emit(code, value, self.const(number, value.type))

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        """Appends to `region` for a while. What is emitted there is not reused outside."""
        outer, location, known = self.region, self.location, len(self._visible)
        self.region = region
        try:
            yield region
        finally:
            self.region, self.location = outer, location
            for _ in range(len(self._visible) - known):
                self._visible.popitem()

    def if_(
        self,
        condition: Op,
        then: Callable[[], Values | None],
        otherwise: Callable[[], Values | None] = tuple,
    ) -> Values:
        if condition.code is ops.CONST:
            return (then() if condition.attr else otherwise()) or ()
        arms = Region(), Region()
        for arm, build in zip(arms, (then, otherwise), strict=True):
            with self.inside(arm):
                arm.yields = tuple(build() or ())
        return self.close_if(condition, *arms)

    def close_if(self, condition: Op, then: Region, otherwise: Region) -> Values:
        """Appends an `if` of two finished regions, or selects where they are cheap."""
        pairs = list(zip(then.yields, otherwise.yields, strict=True))
        if len(then.ops) + len(otherwise.ops) <= _SPECULATED_OPS:
            inner = then.ops + otherwise.ops
            if all(map(_is_cheap, inner)) and all(x.type.element is not VOID for x, _ in pairs):
                for op in inner:
                    self._visible.setdefault((op.code, op.args, op.attr, op.type), self.append(op))
                return [self.emit(ops.SELECT, condition, x, y) for x, y in pairs]
        differing = list(dict.fromkeys(pair for pair in pairs if pair[0] is not pair[1]))
        then.yields = tuple(x for x, _ in differing)
        otherwise.yields = tuple(y for _, y in differing)
        op = Op(ops.IF, VOID, (condition,), None, self.location)
        op.regions = (then, otherwise)
        results = self._append_with_results(op, [x.type for x in then.yields])
        merged = dict(zip(differing, results, strict=True))
        for x, y in differing:
            if x.code is ops.CONST and y.code is ops.CONST:
                merged[x, y] = self.emit(ops.SELECT, condition, x, y)
        return [merged.get(pair, pair[0]) for pair in pairs]

    def open_loop(self, types: Sequence[Type]) -> Region:
        """A region with these parameters, to fill through `inside` and give to `close_loop`."""
        self._memory_epoch += 1
        return Region(tuple(Op(ops.CARRIED, type, (), None, self.location) for type in types))

    def close_loop(self, code: OpCode, args: Values, body: Region, attr: Any = None) -> Values:
        op = Op(code, VOID, tuple(args), attr, self.location)
        op.regions = (body,)
        return self._append_with_results(op, [value.type for value in body.yields])

    def loop(self, initial: Values, body: Callable[..., Values | None], attr: Any = None) -> Values:
        """`body(*carried)` emits a `break_if` and returns the next carried values."""
        with self.inside(self.open_loop([value.type for value in initial])) as region:
            region.yields = tuple(body(*region.params) or ())
        return self.close_loop(ops.LOOP, initial, region, attr)

    def for_(
        self,
        start: Op,
        stop: Op,
        step: Op,
        initial: Values,
        body: Callable[..., Values | None],
        attr: Any = None,
    ) -> Values:
        """`body(counter, *carried)` returns the next carried values."""
        with self.inside(self.open_loop([value.type for value in (start, *initial)])) as region:
            region.yields = tuple(body(*region.params) or ())
        return self.close_loop(ops.FOR, (start, stop, step, *initial), region, attr)


def _round_to_f32(value: Any) -> float:
    if -_SURELY_FINITE < value < _SURELY_FINITE:  # The usual case needs no costly `errstate`.
        return float(np.float32(value))
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def _is_cheap(op: Op) -> bool:
    return op.code.effect is Effect.PURE and op.code.exact and op.code not in _COSTLY
