"""The exceptions that Cubelet raises, and the source locations they point at."""

from __future__ import annotations

import linecache
import unicodedata
from typing import NamedTuple

_SHOWN_CALLERS = 3


class Location(NamedTuple):
    """A span on one source line. Columns count UTF-8 bytes, as Python's AST does."""

    file: str
    line: int
    column: int
    end_column: int
    function: str
    caller: Location | None = None
    in_library: bool = False

    def in_user_code(self) -> Location:
        """The innermost location of this chain that is not inside Cubelet's own language."""
        location = self
        while location.in_library and location.caller:
            location = location.caller
        return location

    def __str__(self) -> str:
        return f'File "{self.file}", line {self.line}, in {self.function}'

    def excerpt(self) -> list[str]:
        """The heading, the source line and a caret under the span."""
        source = linecache.getline(self.file, self.line).rstrip().encode()
        if not source:
            return [f"  {self}"]
        indent = len(source) - len(source.lstrip())
        start, end = (
            _display_width(source[indent:column].decode(errors="ignore"))
            for column in (self.column, self.end_column)
        )
        text = source[indent:].decode().expandtabs()
        return [f"  {self}", f"    {text}", "    " + " " * start + "^" * max(1, end - start)]


def _display_width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text.expandtabs()
    )


class CubeletError(Exception):
    """The base of every error that Cubelet raises."""


class CompileError(CubeletError):
    """A kernel cannot be compiled. Shows where, through which helpers, and what to do."""

    def __init__(self, message: str, location: Location | None = None, hint: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.hint = hint

    def __str__(self) -> str:
        lines = [self.message]
        if self.location:
            location = self.location.in_user_code()
            lines += location.excerpt()
            callers = []
            while location.caller:
                location = location.caller.in_user_code()
                callers.append(f"  called from {location}")
            if len(callers) > _SHOWN_CALLERS + 1:
                callers[_SHOWN_CALLERS:-1] = ["  ..."]
            lines += callers
        if self.hint:
            lines.append(f"Hint: {self.hint}")
        return "\n".join(lines)


class LaunchError(CubeletError):
    """The arguments or the shape of a launch are wrong. Nothing has run."""


class DeviceError(CubeletError):
    """A device is missing, lacks a feature, or has failed."""


class KernelFault(CubeletError):
    """A running kernel did something that has no answer in Python. Its outputs are unspecified."""


class IndexFault(KernelFault, IndexError):
    """An access out of bounds."""


class ZeroDivisionFault(KernelFault, ZeroDivisionError):
    """An integer division or modulo by zero."""


class OverflowFault(KernelFault, OverflowError):
    """A `cb.index` that left its range."""


class AssertionFault(KernelFault, AssertionError):
    """A failed `assert`."""


class ValueFault(KernelFault, ValueError):
    """An operand that Python refuses, such as a `range` step of zero."""
