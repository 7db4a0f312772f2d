"""Replaces the ops that a target lacks with their expansions, and refuses the types it lacks."""

from __future__ import annotations

from collections.abc import Callable

from cubelet.errors import CompileError, Location
from cubelet.ir.builder import Builder, Values
from cubelet.ir.core import Effect, Kernel, Op, Region
from cubelet.ir.rewriter import Rewriter
from cubelet.ir.types import BOOL, VOID

IsNative = Callable[[Op, Kernel], bool]
Expansion = Callable[[Op, Kernel], Region | None]

_EXPANDABLE = (Effect.PURE, Effect.PLANE)
_MAX_DEPTH = 24


def expand(kernel: Kernel, is_native: IsNative, expansion: Expansion) -> Kernel:
    if all(op.code.effect not in _EXPANDABLE or is_native(op, kernel) for op in kernel.body.walk()):
        return kernel
    return Rewriter(kernel, _ExpandingBuilder(kernel, is_native, expansion)).run()


def check_types(kernel: Kernel) -> Kernel:
    allowed = kernel.target.dtypes | {BOOL, VOID}
    for op in kernel.body.walk():
        for value in (op, *op.args, *op.results):
            if value.type.element not in allowed:
                raise CompileError(
                    f"this {kernel.target.language} device has no {value.type.element}",
                    op.location or kernel.location,
                    "use 32-bit types and sizes, or a device for which `dev.supports(dtype)` holds",
                )
    return kernel


class _ExpandingBuilder(Builder):
    """Expands as it appends, so that only ops that survive folding and merging are expanded."""

    def __init__(self, kernel: Kernel, is_native: IsNative, expansion: Expansion) -> None:
        super().__init__()
        self._kernel, self._is_native, self._expansion = kernel, is_native, expansion
        self._depth = 0

    def append(self, op: Op) -> Op:
        if op.code.effect not in _EXPANDABLE or self._is_native(op, self._kernel):
            return super().append(op)
        template = self._expansion(op, self._kernel) if self._depth < _MAX_DEPTH else None
        if template is None:
            types = ", ".join(str(arg.type) for arg in op.args)
            raise CompileError(
                f"this {self._kernel.target.language} device cannot compute {op.code}({types})",
                op.location or self._kernel.location,
                "cast the operands to another type, or use another device",
            )
        self._depth += 1
        (value,) = _Inliner(self._kernel, self, op.location).inline(template, op.args)
        self._depth -= 1
        return value


class _Inliner(Rewriter):
    """Copies a template, and gives each of its ops the location of the op that it replaces."""

    def __init__(self, kernel: Kernel, builder: Builder, location: Location | None) -> None:
        super().__init__(kernel, builder)
        self._location = location

    def rewrite(self, op: Op, args: list[Op]) -> Op | Values | None:
        self.builder.location = self._location
        return self.copy(op, args)
