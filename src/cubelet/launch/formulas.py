"""Evaluates many host values at once, each shared part only once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from cubelet.ir.host import OPERATORS, Formula, HostValue, Slot


class Formulas:
    def __init__(self, values: Iterable[HostValue]) -> None:
        self._registers: dict[HostValue, int] = {}
        self._reads: list[tuple[int, Slot]] = []
        self._steps: list[tuple[int, Callable[[int, int], int], int, int]] = []
        self._results = list(map(self._register_of, values))

    def _register_of(self, value: HostValue) -> int:
        if value not in self._registers:
            if isinstance(value, Formula):
                left, right = self._register_of(value.left), self._register_of(value.right)
                self._steps.append((len(self._registers), OPERATORS[value.operator], left, right))
            elif isinstance(value, Slot):
                self._reads.append((len(self._registers), value))
            self._registers[value] = len(self._registers)
        return self._registers[value]

    def evaluate(self, read: Callable[[Slot], Any]) -> list[Any]:
        registers: list[Any] = list(self._registers)  # A constant is its own value.
        for register, slot in self._reads:
            registers[register] = read(slot)
        for register, operator, left, right in self._steps:
            registers[register] = operator(registers[left], registers[right])
        return [registers[result] for result in self._results]
