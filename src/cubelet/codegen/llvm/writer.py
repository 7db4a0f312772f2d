"""Writes the text of one LLVM function: names, blocks, constants and intrinsics."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

from cubelet.ir.types import BOOL, F32, F64, DType, Type

_FLOATS = {F32: "float", F64: "double"}
_MANGLED = {"float": "f32", "double": "f64", "half": "f16", "bfloat": "bf16"}


class Value(NamedTuple):
    """An LLVM value. It prints with its type, as most instructions take it."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def lanes_of(element: str, lanes: int) -> str:
    """The type of `lanes` elements; one lane is the element itself."""
    return element if lanes == 1 else f"<{lanes} x {element}>"


@cache
def split_type(type: str) -> tuple[str, int]:
    """The inverse of `lanes_of`."""
    if type[0] != "<":
        return type, 1
    lanes, element = type[1:-1].split(" x ")
    return element, int(lanes)


def with_element(type: str, element: str) -> str:
    return lanes_of(element, split_type(type)[1])


@cache
def mangled(type: str) -> str:
    """A type as the names of intrinsics spell it."""
    element, lanes = split_type(type)
    if element.startswith("ptr"):
        element = "p" + (element.partition("(")[2].rstrip(")") or "0")
    return (f"v{lanes}" if lanes > 1 else "") + _MANGLED.get(element, element)


@cache
def register_type(type: Type) -> str:
    element = type.element
    return lanes_of("i1" if element is BOOL else stored_type(element), type.lanes)


def stored_type(dtype: DType) -> str:
    """An element in memory. Bools and 16-bit floats are integers there."""
    return _FLOATS.get(dtype) or f"i{dtype.bits}"


def constant(type: str, number: Any) -> Value:
    """`number` in every lane."""
    element, lanes = split_type(type)
    text = "0x" + struct.pack(">d", number).hex() if element in _MANGLED else str(int(number))
    return Value(type, text if lanes == 1 else f"splat ({element} {text})")


def zero(type: str) -> Value:
    return Value(type, "zeroinitializer")


def quoted(text: str | bytes) -> str:
    """Any text or bytes as an LLVM string."""
    data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
    return '"\\' + data.hex("\\") + '"' if data else '""'


class Writer:
    """Instructions go to `lines`, and what stands outside the function to `declarations`."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.entry: list[str] = []
        """Instructions that run before all of `lines`."""
        self.declarations: dict[str, str] = {}
        self.block = "entry"
        self.suffix = ""
        """Ends each instruction: `, !dbg !7`."""
        self._names = 0
        self._last_exit: tuple[int, str, Value, str] | None = None

    def function_body(self) -> str:
        return "\n".join(["entry:", *self.entry, *self.lines])

    def fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def do(self, instruction: str) -> None:
        """An instruction with no value."""
        self.lines.append(f"  {instruction}{self.suffix}")

    def let(self, type: str, instruction: str) -> Value:
        """An instruction that gives a value of `type`."""
        self._names += 1
        name = f"%v{self._names}"
        self.lines.append(f"  {name} = {instruction}{self.suffix}")
        return Value(type, name)

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emits straight-line code at the top of the function, so that all of it sees the value."""
        lines, self.lines = self.lines, self.entry
        try:
            yield
        finally:
            self.lines = lines

    def binary(self, instruction: str, left: Value, right: Value | float) -> Value:
        if not isinstance(right, Value):
            right = constant(left.type, right)
        return self.let(left.type, f"{instruction} {left}, {right.name}")

    def compare(self, instruction: str, left: Value, right: Value | float) -> Value:
        """`instruction` has its predicate: `icmp slt`."""
        return Value(with_element(left.type, "i1"), self.binary(instruction, left, right).name)

    def cast(self, instruction: str, value: Value, element: str) -> Value:
        """Converts each lane to `element`."""
        type = with_element(value.type, element)
        return value if type == value.type else self.let(type, f"{instruction} {value} to {type}")

    def select(self, condition: Value, then: Value, otherwise: Value) -> Value:
        return self.let(then.type, f"select {condition}, {then}, {otherwise}")

    def call(self, type: str, function: str, *args: Value) -> Value:
        """Calls an intrinsic or external function, declaring it."""
        if function not in self.declarations:
            parameters = ", ".join(arg.type for arg in args)
            self.declarations[function] = f"declare {type} @{function}({parameters})"
        instruction = f"call {type} @{function}({', '.join(map(str, args))})"
        if type != "void":
            return self.let(type, instruction)
        self.do(instruction)
        return Value(type, "")

    def intrinsic(self, name: str, *args: Value) -> Value:
        """Calls one that is overloaded on its first operand's type, and gives that type."""
        return self.call(args[0].type, f"llvm.{name}.{mangled(args[0].type)}", *args)

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    def jump(self, label: str) -> str:
        """Ends the block, and returns its label."""
        self.do(f"br label %{label}")
        return self.block

    def branch(self, condition: Value, then: str, otherwise: str, metadata: str = "") -> str:
        """Ends the block, and returns its label."""
        self.do(f"br {condition}, label %{then}, label %{otherwise}{metadata}")
        return self.block

    def merge(self, edges: Sequence[tuple[str, Sequence[Value]]]) -> list[Value]:
        """The phis of a block that each (label, values) leads to."""
        labels = [label for label, _ in edges]
        return [
            self.let(column[0].type, _phi(column, labels))
            for column in zip(*(values for _, values in edges), strict=True)
        ]

    def if_else(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]],
        metadata: str = "",
    ) -> list[Value]:
        labels, end = (self.fresh("then"), self.fresh("else")), self.fresh("merge")
        self.branch(condition, *labels, metadata)
        edges = []
        for label, build in zip(labels, (then, otherwise), strict=True):
            self.start(label)
            values = build()
            edges.append((self.jump(end), values))
        self.start(end)
        return self.merge(edges)

    def repeat(
        self, initial: Sequence[Value], body: Callable[..., Sequence[Value]], metadata: str = ""
    ) -> None:
        """An endless loop: `body(*carried)` branches out of it, and returns the next values.
        The caller starts the block that follows."""
        header = self.fresh("loop")
        before = self.jump(header)
        self.start(header)
        carried = [Value(value.type, self.fresh("%c")) for value in initial]
        position = len(self.lines)
        self.lines += [""] * len(carried)
        following = body(*carried)
        if self._last_exit and self._last_exit[0] == len(self.lines):
            # An exit at the very end is the branch back too, so that LLVM sinks nothing past it.
            _, self.block, condition, label = self._last_exit
            del self.lines[-2:]
            self.branch(condition, label, header, metadata)
        else:
            self.do(f"br label %{header}{metadata}")
        self._last_exit = None
        for k, (value, *column) in enumerate(zip(carried, initial, following, strict=True)):
            self.lines[position + k] = f"  {value.name} = {_phi(column, (before, self.block))}"

    def leave_if(self, condition: Value, label: str) -> str:
        """Branches to `label` or goes on. Returns the label of the block that branched."""
        onward = self.fresh("next")
        source = self.branch(condition, label, onward)
        self.start(onward)
        self._last_exit = (len(self.lines), source, condition, label)
        return source


def _phi(values: Sequence[Value], labels: Sequence[str]) -> str:
    pairs = (f"[{value.name}, %{label}]" for value, label in zip(values, labels, strict=True))
    return f"phi {values[0].type} {', '.join(pairs)}"
