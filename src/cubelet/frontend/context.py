"""The state of the trace in progress, which run-time values and builtins act on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from cubelet.errors import CompileError, KernelFault
from cubelet.frontend.guards import Captures
from cubelet.ir import ops
from cubelet.ir.builder import Builder
from cubelet.ir.core import Kernel, Memory, Op, Region, Report
from cubelet.ir.signature import TensorArgument
from cubelet.ir.types import F32, F64, INDEX, DType

if TYPE_CHECKING:
    from cubelet.frontend.scopes import Scope

MAX_NESTING = 56
MAX_UNROLL = 16_384
MAX_STEPS = 300_000

active: ContextVar[Context | None] = ContextVar("trace", default=None)


class NeedsConstant(CompileError):
    """A run-time value stands where only a compile-time one can."""


class IndexTooNarrow(CompileError):
    """A constant does not fit a 32-bit `cb.index`."""


class Context:
    def __init__(self, kernel: Kernel, call: Callable[..., Any]) -> None:
        signature = kernel.signature
        self.kernel = kernel
        self.builder = Builder()
        self.call = call
        """`call(function, args, kwargs)`, as the kernel would."""
        self.checked = signature.checked or kernel.target.language == "check"
        self.index_type = signature.index_type
        tensor_types = [a.dtype for a in signature.arguments if isinstance(a, TensorArgument)]
        self.default_float = F64 if F64 in tensor_types else F32
        self.captures = Captures()
        self.scopes: list[Scope] = []
        self.calls: list[tuple[Any, int]] = []
        """The definition of each function being evaluated, and the `depth` of its call."""
        self.depth = 0
        """How many run-time branches and loops enclose the present statement."""
        self.steps = 0
        self.unrolled = 1
        """The product of the lengths of the enclosing unrolled loops."""
        self.written: set[Memory] = set()
        self.owners: list[tuple[int, Any, frozenset[int | None]]] = [(0, None, frozenset())]
        self.updates: dict[int, set[Any]] = {}
        """By alias group, how each `t[k] += v` of an `over` kernel tells units apart."""
        self.contended: frozenset[int] = frozenset()
        """The alias groups in which every such update must be atomic."""
        self.constants: dict[Any, Memory] = {}
        self.twins: dict[int, tuple[Any, ...]] = {}
        """By `id`: the mutable objects that, at run time, may be one and the same."""
        self.rebuilt: dict[int, Any] = {}
        """By `id`: the objects that stand for one of several, and so have no identity."""
        self.loop_hints: dict[Any, set[Any]] = {}

    def register_type(self, dtype: DType) -> DType:
        """The IR type of a value of this type."""
        return self.index_type if dtype is INDEX else dtype.register

    def check(self, ok: Op, fault: type[KernelFault], template: str, *values: Op) -> None:
        if self.checked:
            self.builder.emit(ops.CHECK, ok, *values, attr=Report(fault, template))

    @contextmanager
    def unrolling(self, passes: int) -> Iterator[None]:
        enclosing, self.unrolled = self.unrolled, self.unrolled * max(passes, 1)
        try:
            yield
        finally:
            self.unrolled = enclosing

    @contextmanager
    def nested(self, region: Region) -> Iterator[Region]:
        """Emits into an arm or a loop body."""
        if self.depth >= MAX_NESTING:
            raise CompileError(
                f"run-time branches and loops are nested more than {MAX_NESTING} deep",
                hint="each `elif` and `case` counts as a level: use a table, or separate `if`s",
            )
        self.depth += 1
        try:
            with self.builder.inside(region):
                yield region
        finally:
            self.depth -= 1


def current() -> Context:
    context = active.get()
    if context is None:
        raise CompileError(
            "this works only inside a kernel", hint="use it in a `@cb.kernel` or a `@cb.func`"
        )
    return context


def escape(text: str) -> str:
    """`text` as a part of a report's template."""
    return text.replace("{", "{{").replace("}", "}}")
