"""Builtins that steer the compiler."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from cubelet.errors import AssertionFault
from cubelet.frontend.context import active, current
from cubelet.frontend.iteration import unrolled
from cubelet.ir import ops
from cubelet.ir.target import Target


def unroll(iterable: Iterable[Any]) -> tuple[Any, ...]:
    """Makes a `for` repeat its body at compile time, each item being a compile-time value."""
    return tuple(unrolled(iterable) if active.get() else iterable)


def comment(text: str) -> None:
    """Leaves a comment in the generated code."""
    current().builder.emit(ops.COMMENT, attr=str(text))


def unreachable() -> None:
    """Marks a path that no unit takes. One that does raises an `AssertionError`."""
    context = current()
    context.check(context.builder.false, AssertionFault, "cb.unreachable() was reached")


def target() -> Target:
    """What the kernel is being compiled for: its `language`, `limits`, `dtypes` and `features`."""
    return current().kernel.target
