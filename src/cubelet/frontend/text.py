"""Text with run-time values in it, for `print` and `assert`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from cubelet.errors import CompileError
from cubelet.frontend.casts import describe
from cubelet.frontend.context import escape
from cubelet.frontend.structure import holds_runtime
from cubelet.frontend.values import Runtime, Value, Weak
from cubelet.frontend.vectors import Vec
from cubelet.ir.core import Op


@dataclass(frozen=True, eq=False)
class Text(Runtime):
    template: str
    """For `str.format`."""
    values: tuple[Value, ...] = ()

    noun = "text with run-time values"

    @property
    def operands(self) -> list[Op]:
        return [value.op for value in self.values]


def join(separator: str, texts: Iterable[Text], left: str = "", right: str = "") -> Text:
    texts = list(texts)
    template = (
        escape(left) + escape(separator).join(text.template for text in texts) + escape(right)
    )
    return Text(template, tuple(value for text in texts for value in text.values))


def as_text(value: Any, specification: str = "") -> Text:
    if isinstance(value, Text):
        return value
    if isinstance(value, Value | Weak):
        format(0.0 if value.dtype.is_float else 0, specification)  # Refuses a bad one now.
        return Text(f"{{:{specification}}}" if specification else "{}", (Value(value.op),))
    if not holds_runtime(value):
        return Text(escape(format(value, specification)))
    if isinstance(value, Vec | tuple | list):
        items = (
            as_text(repr(item) if isinstance(item, str) else item, specification) for item in value
        )
        if isinstance(value, list):
            return join(", ", items, "[", "]")
        return join(", ", items, "(", ",)" if len(value) == 1 else ")")
    raise CompileError(f"{describe(value)} cannot be printed", hint="print its elements")
