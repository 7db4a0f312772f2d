"""The base of Vulkan's structs."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, ClassVar, TypeVar


class Struct(ctypes.Structure):
    """Fills in its own `sType`. A pointer is given as a ctypes object, which is kept alive."""

    TYPE: ClassVar[int | None] = None

    def __init__(self, **fields: Any) -> None:
        self._pointed_at = []
        for name, value in fields.items():
            assert hasattr(type(self), name), f"{type(self).__name__} has no {name}"
            if name[0] == "p" and name.lstrip("p")[0].isupper() and value is not None:
                self._pointed_at.append(value)
                fields[name] = ctypes.addressof(value)
        if self.TYPE is not None:
            fields["sType"] = self.TYPE
        super().__init__(**fields)

    @property
    def _as_parameter_(self) -> Any:
        """Commands take each struct by pointer."""
        return ctypes.byref(self)


_S = TypeVar("_S", bound=Struct)


def chain(first: _S, rest: Sequence[Struct]) -> _S:
    """`first`, with `rest` linked on through `pNext`. The caller keeps them alive."""
    structs: list[Struct] = [first, *rest]
    address = None
    for struct in reversed(structs):
        struct.pNext, address = address, ctypes.addressof(struct)
    return first


def strings(names: Sequence[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(names))(*(name.encode() for name in names))
