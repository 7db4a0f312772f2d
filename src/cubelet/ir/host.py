"""Numbers that the host knows at each launch, and integer expressions over them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, TypeAlias


class Slot(NamedTuple):
    """One number of a launch. `argument` counts the kernel's flattened run-time arguments.

    | kind    | value                                                                           |
    |---------|---------------------------------------------------------------------------------|
    | scalar  | a number argument, rounded to the type of the parameter that reads it           |
    | shape   | a tensor's length along `axis`                                                  |
    | stride  | its stride along `axis`, in elements; zero where that length is under two       |
    | address | where its element (0, 0, ...) lies, in bytes: an address on devices that have   |
    |         | them, else the distance from the start of its buffer                            |
    | count   | the number of cubes along `axis` (x, y, z), or an `over` launch's length there  |
    | status  | the address of the device's status words, which take faults and printed values  |
    | program | the number that the host gave this loaded kernel, to name it in those words     |
    """

    kind: Literal["scalar", "shape", "stride", "address", "count", "status", "program"]
    argument: int = 0
    axis: int = 0

    def __str__(self) -> str:
        return f"{self.kind}({self.argument}, {self.axis})"


class Formula(NamedTuple):
    """Exact integer arithmetic: it never wraps."""

    operator: Literal["add", "mul", "min", "max", "floordiv", "shl"]
    left: HostValue
    right: HostValue

    def __str__(self) -> str:
        return f"{self.operator}({self.left}, {self.right})"


HostValue: TypeAlias = int | Slot | Formula

OPERATORS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "mul": operator.mul,
    "min": min,
    "max": max,
    "floordiv": lambda a, b: a // b if b else 0,
    "shl": operator.lshift,
}


def evaluate(value: HostValue, read: Callable[[Slot], Any]) -> Any:
    """The number that `value` has in the launch whose slots `read` gives."""
    if isinstance(value, Formula):
        return OPERATORS[value.operator](evaluate(value.left, read), evaluate(value.right, read))
    return read(value) if isinstance(value, Slot) else value


def slots_of(value: HostValue) -> Iterator[Slot]:
    if isinstance(value, Formula):
        yield from slots_of(value.left)
        yield from slots_of(value.right)
    elif isinstance(value, Slot):
        yield value


def ceil_div(value: HostValue, divisor: HostValue) -> HostValue:
    return Formula("floordiv", Formula("add", value, Formula("add", divisor, -1)), divisor)
