"""Variables, and the functions that a kernel defines over them."""

from __future__ import annotations

from dataclasses import dataclass, field
from types import CellType
from typing import Any

from cubelet.errors import CompileError
from cubelet.frontend.context import current
from cubelet.frontend.guards import MISSING
from cubelet.frontend.source import Definition
from cubelet.frontend.values import Runtime

# A function's progress is kept among its variables, so branches and loops merge it like them.
LIVE = "<live>"  # The unit has not left the present statement list.
BROKE = "<broke>"
RETURNED = "<returned>"
RESULT = "<result>"


@dataclass(frozen=True, slots=True)
class Unsure:
    """The value of a variable that some path to here has not assigned."""

    value: Any


@dataclass(frozen=True, slots=True)
class Conflict:
    """Stands for values that no one variable can hold. Reading it is the error."""

    reason: str


@dataclass(eq=False, slots=True)
class Scope:
    names: frozenset[str]
    """Those that are local to it."""
    namespace: dict[str, Any]
    cells: dict[str, CellType]
    parent: Scope | None = None
    variables: dict[str, Any] = field(default_factory=dict)

    def inner(self, names: frozenset[str]) -> Scope:
        return Scope(names, self.namespace, self.cells, self)

    def owner(self, name: str) -> Scope | None:
        scope: Scope | None = self
        while scope and name not in scope.names:
            scope = scope.parent
        return scope

    def read(self, name: str) -> Any:
        owner = self if name in self.names else self.owner(name)
        if owner:
            value = owner.variables.get(name, MISSING)
        elif name in self.cells:
            value = current().captures.cell(self.cells[name])
        else:
            value = current().captures.global_name(self.namespace, name)
        if value is MISSING:
            problem = "is read before it is assigned" if owner else "is not defined"
            raise CompileError(f"`{name}` {problem}")
        if value.__class__ is Unsure:
            raise CompileError(
                f"`{name}` may be unbound here: not every path assigns it",
                hint="give it a value before the branch or the loop",
            )
        if value.__class__ is Conflict:
            raise CompileError(
                f"`{name}` has no one type here: {value.reason}",
                hint="give it the same kind of value on every path, or use separate names",
            )
        return value

    def write(self, name: str, value: Any) -> None:
        owner = self if name in self.names else self.owner(name)
        if owner is None:
            raise CompileError(
                f"a kernel cannot assign to `{name}`, which belongs to the Python code around it",
                hint="write the result to a tensor",
            )
        owner.variables[name] = value

    def bound_names(self) -> frozenset[str]:
        return frozenset(n for n, value in self.variables.items() if value.__class__ is not Unsure)

    def keep_bound(self, paths: list[frozenset[str]]) -> None:
        """Where several paths meet: a variable is bound if it was on each of them."""
        if paths:
            bound = frozenset.intersection(*paths)
            for name in self.names & self.variables.keys():
                value = unwrap(self.variables[name])
                self.variables[name] = value if name in bound else Unsure(value)


def unwrap(value: Any) -> Any:
    return value.value if value.__class__ is Unsure else value


@dataclass(eq=False, slots=True)
class Closure(Runtime):
    """A `def` or a lambda inside a kernel, or a function from outside about to be evaluated."""

    definition: Definition
    scope: Scope
    defaults: tuple[Any, ...]
    keyword_defaults: dict[str, Any]
    file: str
    name: str
    is_plain: bool = False
    """Not marked as kernel code: its loops over constant ranges unroll, as under CPython."""

    noun = "function"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return current().call(self, args, kwargs)

    def __bool__(self) -> bool:
        return True
