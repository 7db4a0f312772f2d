"""The text form of the IR, for people and for tests."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from cubelet.ir import ops
from cubelet.ir.core import Effect, Kernel, Op, Region
from cubelet.ir.types import VOID


def to_text(kernel: Kernel) -> str:
    lines = [f"kernel {kernel.name!r}"]
    lines += [f"  assume {assumption} >= 0" for assumption in kernel.assumptions]
    for memory in kernel.memories():
        size = "" if memory.space == "global" else memory.size
        lines.append(f"  {memory.space} {memory}: {memory.dtype}[{size}]")
    lines += _Printer().region(kernel.body, "  ")
    return "\n".join(lines) + "\n"


class _Printer:
    def __init__(self) -> None:
        self._names: dict[Op, str] = {}

    def _use(self, value: Op) -> str:
        if value.code is ops.CONST:
            return f"{value.attr}:{value.type}"
        if value.code is ops.PARAM:
            return f"${value.attr}"
        if value.code.effect is Effect.LEAF:
            return f"${value.code}" + ("" if value.attr is None else f"({value.attr})")
        return self._names.get(value, "%undefined")

    def _uses(self, values: Iterable[Op]) -> str:
        return ", ".join(map(self._use, values))

    def _define(self, values: Iterable[Op]) -> str:
        for value in values:
            self._names[value] = f"%{len(self._names)}"
        return ", ".join(f"{self._names[value]}: {value.type}" for value in values)

    def region(self, region: Region, indent: str) -> Iterator[str]:
        for op in region.ops:
            defined = self._define(op.results if op.type is VOID else (op,))
            attr = repr(op.attr) if isinstance(op.attr, str) else str(op.attr)
            words = [defined and f"{defined} =", op.code.name, "" if op.attr is None else attr]
            words.append(self._uses(op.args))
            if op.regions and op.regions[0].params:
                words.append(f"with {self._define(op.regions[0].params)}")
            yield indent + " ".join(filter(None, words))
            for position, inner in enumerate(op.regions):
                if position and (inner.ops or inner.yields):
                    yield f"{indent}else"
                yield from self.region(inner, indent + "  ")
        if region.yields:
            yield f"{indent}yield {self._uses(region.yields)}"
