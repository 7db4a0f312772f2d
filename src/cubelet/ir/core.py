"""The data structures of the IR. Its rules are in this package's docstring."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from cubelet.errors import KernelFault, Location
from cubelet.ir.host import HostValue
from cubelet.ir.signature import Signature
from cubelet.ir.target import Target
from cubelet.ir.types import DType, Type


class Effect(enum.Enum):
    """What an op does besides giving a value, which decides how it may move."""

    LEAF = enum.auto()
    """Stands in no region."""
    PURE = enum.auto()
    READ = enum.auto()
    """Reads the `Memory` in its `attr`. Removed when unused."""
    PLANE = enum.auto()
    """Depends on which units reach it together. Removed when unused; never moved or merged."""
    WRITE = enum.auto()
    """Writes memory or orders accesses to it."""
    REPORT = enum.auto()
    """Is kept and stays in place, but changes no memory that the kernel reads."""
    CONTROL = enum.auto()


@dataclass(frozen=True, eq=False, slots=True)
class OpCode:
    """The one definition of an operation."""

    name: str
    effect: Effect
    rule: Callable[[Sequence[Op], Any], Type] | None
    """The result type, from the operands and `attr`. `None`: whoever emits it gives the type."""
    meaning: Callable[..., Any] | None = None
    """Of a pure op: its value on NumPy arrays. A non-`None` `attr` is the last argument."""
    kinds: str = ""
    """Of an op whose operands share one type: the `DType.kind`s that it takes."""
    arity: int = -1
    commutative: bool = False
    exact: bool = True
    """Whether every device gives exactly `meaning`, so that it may be folded."""

    def __repr__(self) -> str:
        return self.name


class Op:
    """An operation, and the value it gives. One with several values lists them in `results`."""

    __slots__ = ("args", "attr", "code", "location", "regions", "results", "type")

    def __init__(
        self,
        code: OpCode,
        type: Type,
        args: tuple[Op, ...] = (),
        attr: Any = None,
        location: Location | None = None,
    ) -> None:
        self.code = code
        self.type = type
        self.args = args
        self.attr = attr
        self.location = location
        self.regions: tuple[Region, ...] = ()
        self.results: tuple[Op, ...] = ()

    def __repr__(self) -> str:
        return f"<{self.code.name} {self.type}{'' if self.attr is None else f' {self.attr}'}>"


@dataclass(eq=False, slots=True)
class Region:
    params: tuple[Op, ...] = ()
    ops: list[Op] = field(default_factory=list)
    yields: tuple[Op, ...] = ()

    def walk(self) -> Iterator[Op]:
        """Every op inside, in program order, each before those of its regions."""
        stack = [iter(self.ops)]
        while stack:
            for op in stack[-1]:
                yield op
                if op.regions:
                    stack += [iter(region.ops) for region in reversed(op.regions)]
                    break
            else:
                stack.pop()


@dataclass(eq=False, slots=True)
class Memory:
    """A root that accesses are offsets from.

    `global` is a tensor argument, or the device's status words. `shared` is one array a cube and
    `local` one a unit; both start uninitialised. `constant` holds `data`.
    """

    space: Literal["global", "shared", "local", "constant"]
    dtype: DType
    name: str
    """The user's name for it: any text."""
    size: int = 0
    """In elements; unknown for `global`."""
    align: int = 1
    """The bytes that the address of element zero is a multiple of."""
    argument: int | None = None
    """Of `global`: the position among the signature's arguments; `None` for the status words."""
    frozen: bool = False
    """Nothing changes it during the launch: neither it nor any alias is written."""
    data: Any = None
    """Of `constant`: a flat NumPy array."""
    location: Location | None = None

    def __repr__(self) -> str:
        return f"@{self.name}"


class Report(NamedTuple):
    """What a `check` raises, or with no `fault`, what a `print` writes."""

    fault: type[KernelFault] | None
    template: str
    """For `str.format`, with the op's values as its arguments."""

    def __str__(self) -> str:
        return repr(self.template)


@dataclass(eq=False)
class Kernel:
    """A kernel specialised for one signature and target. Passes make new ones."""

    name: str
    signature: Signature
    target: Target
    body: Region = field(default_factory=Region)
    location: Location | None = None
    assumptions: tuple[HostValue, ...] = ()
    """The code is right only for launches in which each of these is at least zero."""
    grid: tuple[HostValue, HostValue, HostValue] = (1, 1, 1)
    """What the device is asked to run, once the grid is lowered."""
    reports: tuple[tuple[Report, tuple[DType, ...], Location | None], ...] = ()
    """What each number in the status words stands for, once checks and prints are lowered."""
    shared_offsets: dict[Memory, int] = field(default_factory=dict)
    """Where each shared array starts, in bytes, once they are laid out."""
    shared_bytes: int = 0

    @property
    def plane_dim(self) -> int:
        return math.gcd(self.target.limits.plane_dim, self.signature.units_per_cube)

    def leaves(self) -> list[Op]:
        """The leaves in use, in order of first use."""
        found: dict[Op, None] = {}
        for op in self.body.walk():
            for values in (op.args, *(region.yields for region in op.regions)):
                for value in values:
                    if value.code.effect is Effect.LEAF:
                        found[value] = None
        return list(found)

    def memories(self) -> dict[Memory, set[OpCode]]:
        """The roots in use, in order of first use, and the ops that access each."""
        found: dict[Memory, set[OpCode]] = {}
        for op in self.body.walk():
            if type(op.attr) is Memory:
                found.setdefault(op.attr, set()).add(op.code)
        return found
