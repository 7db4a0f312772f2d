"""Bytes that know whether they were written, and the typed arrays that a kernel sees over them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cubelet.ir.types import BOOL, DType
from cubelet.runtime.check.ordering import Array
from cubelet.runtime.check.races import History, InFlight


class Storage(NamedTuple):
    data: Array
    written: Array
    """One for each byte of `data` that holds a value, else zero."""

    @staticmethod
    def of_size(nbytes: int) -> Storage:
        return Storage(np.zeros(nbytes, np.uint8), np.zeros(nbytes, np.uint8))


@dataclass
class Elements:
    """One `Memory` of a kernel, for all the units of a batch."""

    storage: Storage
    dtype: DType
    origin: int = 0
    """The element that offset zero means."""
    sharers: int = 0
    """How many consecutive units share each copy of it; zero where there is one copy."""
    history: History | None = None
    """`None` where no race is possible."""

    def __post_init__(self) -> None:
        self.values = self.storage.data.view(np.uint8 if self.dtype is BOOL else self.dtype.dtype)
        self.in_flight = InFlight(len(self.values))
        self._written = self.storage.written.view(f"u{self.dtype.itemsize}")
        self._whole = int.from_bytes(b"\1" * self.dtype.itemsize)

    def unwritten(self, elements: Array) -> Array:
        missing: Array = self._written[elements] != self._whole
        return missing

    def load(self, elements: Array) -> Array:
        return self.values[elements].astype(self.dtype.register.dtype, copy=False)

    def store(self, elements: Array, values: Array) -> None:
        self.values[elements] = values.astype(self.values.dtype, copy=False)
        self._written[elements] = self._whole
