"""Integers and conditions of generated code, with Python's operators."""

from __future__ import annotations

from typing import Any

from cubelet.codegen.llvm.writer import Value, Writer, constant


class Bit:
    """A condition. It has no truth value while the code is being written."""

    def __init__(self, writer: Writer, value: Value) -> None:
        self.writer = writer
        self.value = value

    def __bool__(self) -> bool:
        raise TypeError("a condition of generated code is not known yet")

    def __and__(self, other: Bit | bool) -> Bit | bool:
        if isinstance(other, bool):
            return self if other else False
        return Bit(self.writer, self.writer.binary("and", self.value, other.value))

    def __or__(self, other: Bit | bool) -> Bit | bool:
        if isinstance(other, bool):
            return True if other else self
        return Bit(self.writer, self.writer.binary("or", self.value, other.value))

    __rand__, __ror__ = __and__, __or__

    def __invert__(self) -> Bit:
        return Bit(self.writer, self.writer.binary("xor", self.value, 1))

    def select(self, then: Word | int, otherwise: Word | int) -> Word | int:
        if isinstance(then, int) and isinstance(otherwise, int) and then == otherwise:
            return then
        return Word(self.writer, self.writer.select(self.value, i64(then), i64(otherwise)))


def negated(condition: Bit | bool) -> Bit | bool:
    return not condition if isinstance(condition, bool) else ~condition


def i64(number: Word | int) -> Value:
    return number.value if isinstance(number, Word) else constant("i64", number)


def _arithmetic(instruction: str, neutral: int | None, reflected: bool = False) -> Any:
    def apply(self: Word, other: Word | int) -> Word:
        if isinstance(other, int) and other == neutral:
            return self
        left, right = (i64(other), self.value) if reflected else (self.value, i64(other))
        return Word(self.writer, self.writer.binary(instruction, left, right))

    return apply


def _comparison(predicate: str) -> Any:
    def apply(self: Word, other: Word | int) -> Bit:
        return Bit(self.writer, self.writer.compare(f"icmp {predicate}", self.value, i64(other)))

    return apply


class Word:
    """A signed integer of 64 bits that wraps, or an address."""

    def __init__(self, writer: Writer, value: Value) -> None:
        self.writer = writer
        self.value = value

    __add__ = __radd__ = _arithmetic("add", 0)
    __mul__ = __rmul__ = _arithmetic("mul", 1)
    __and__ = __rand__ = _arithmetic("and", -1)
    __or__ = __ror__ = _arithmetic("or", 0)
    __sub__, __rsub__ = _arithmetic("sub", 0), _arithmetic("sub", None, reflected=True)
    __rshift__ = _arithmetic("ashr", 0)
    __eq__, __ne__ = _comparison("eq"), _comparison("ne")
    __lt__, __le__ = _comparison("slt"), _comparison("sle")
    __gt__, __ge__ = _comparison("sgt"), _comparison("sge")
