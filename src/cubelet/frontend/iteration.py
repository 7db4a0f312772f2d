"""What a `for` can run over at run time."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from cubelet.errors import CompileError, ValueFault
from cubelet.frontend.casts import describe, index_op
from cubelet.frontend.context import MAX_UNROLL, NeedsConstant, current
from cubelet.frontend.items import get_item, special_method
from cubelet.frontend.tensors import Subscriptable
from cubelet.frontend.values import Runtime, Value
from cubelet.ir import ops
from cubelet.ir.core import Op

_UNROLLED_UNASKED = 1024


@dataclass(frozen=True, eq=False)
class Counted(Runtime):
    """`item(i)` for each `i` of `range(start, stop, step)`."""

    start: Any
    stop: Any
    step: Any = 1
    item: Callable[[Any], Any] | None = None

    noun = "range of run-time length"

    def bounds(self) -> list[Op]:
        context = current()
        builder = context.builder
        start, stop, step = (
            index_op(x, "a range's bound") for x in (self.start, self.stop, self.step)
        )
        nonzero = builder.with_const(ops.NE, step, 0)
        context.check(nonzero, ValueFault, "the step of a range is zero")
        return [start, stop, builder.emit(ops.SELECT, nonzero, step, index_op(1))]

    def at(self, counter: Any) -> Any:
        return self.item(counter) if self.item else counter

    def length(self) -> Any:
        if (
            isinstance(self.start, int)
            and isinstance(self.step, int)
            and (self.start, self.step) == (0, 1)
        ):
            span = self.stop
        else:
            span = -((self.start - self.stop) // self.step)
        return current().call(max, (span, 0), {})

    def nth(self, number: Any) -> Any:
        return self.at(self.start + number * self.step)

    def __iter__(self) -> Iterator[Any]:
        bounds = (self.start, self.stop, self.step)
        known = [
            x.op.attr if isinstance(x, Value) and x.op.code is ops.CONST else x for x in bounds
        ]
        if any(isinstance(bound, Runtime) for bound in known):
            raise NeedsConstant(
                "this loop is unrolled, so its length must be known at compile time",
                hint="use a plain `for` statement, or annotate the length `cb.Comptime[int]`",
            )
        return map(self.at, range(*known))


def as_counted(iterable: Any) -> Counted:
    if isinstance(iterable, Counted):
        return iterable
    if isinstance(iterable, range):
        return Counted(iterable.start, iterable.stop, iterable.step)
    return Counted(0, length_of(iterable), 1, lambda i: get_item(iterable, i))


def is_counted(iterable: Any) -> bool:
    """Whether a `for` over it is a run-time loop."""
    return isinstance(iterable, range | Counted | Subscriptable)


def needs_loop(iterable: Any) -> bool:
    """Whether it is too long, or of too uncertain a length, to unroll unasked."""
    if not is_counted(iterable):
        return False
    counted = as_counted(iterable)
    bounds = (counted.start, counted.stop, counted.step)
    is_known = all(isinstance(bound, int) for bound in bounds)
    return not is_known or bool(range(*bounds)[_UNROLLED_UNASKED:])


def length_of(value: Any) -> Any:
    if isinstance(value, Counted | Subscriptable):
        return value.length()
    method = special_method(value, "__len__")
    return current().call(method, (value,), {}) if method else len(value)


def unrolled(iterable: Any) -> list[Any]:
    """The items of a compile-time loop."""
    context = current()
    context.captures.expose(iterable)
    if isinstance(iterable, Iterator) and iterable in context.captures:
        raise CompileError(f"a kernel cannot use up {describe(iterable)} from outside it")
    limit = MAX_UNROLL // context.unrolled
    if operator.length_hint(iterable) <= limit:
        items = [item for _, item in zip(range(limit + 1), iterable, strict=False)]
        if len(items) <= limit:
            return items
    raise CompileError(
        f"this unrolls more than {MAX_UNROLL} passes, counting the unrolled loops around it",
        hint="loop over a plain `range`, which is not unrolled",
    )
