"""The order of a sort, as unsigned keys. Elements move as their bits, so none is changed."""

from __future__ import annotations

from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ir.types import BF16, F16, F32, F64, U32, U64, DType

DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS

_INFINITY = {F16: 0x7C00, BF16: 0x7F80, F32: 0x7F80_0000, F64: 0x7FF << 52}


class Order(NamedTuple):
    """NumPy's: the two zeros are equal, and every NaN is the greatest value."""

    dtype: DType
    descending: bool = False

    @property
    def key_type(self) -> DType:
        return U64 if self.dtype.bits == 64 else U32

    @property
    def last_key(self) -> int:
        return (1 << self.dtype.bits) - 1

    @cb.func
    def key(self, bits: Any) -> Any:
        key, sign = self.key_type(bits), 1 << self.dtype.bits - 1
        last = self.last_key
        if self.dtype.is_float:
            # The keys of numbers run from zero to twice infinity. Those of negative NaNs wrap.
            infinity = _INFINITY[self.dtype]
            last = 2 * infinity + 1
            key = min(cb.select(key >= sign, sign + infinity - key, infinity + key), last)
        elif self.dtype.kind == "i":
            key ^= sign
        return last - key if self.descending else key

    @cb.func
    def digit(self, bits: Any, shift: Any) -> Any:
        return digit_of(self.key(bits), shift)


@cb.func
def digit_of(key: Any, shift: Any) -> Any:
    # The mask tells the compiler that the shift is in range.
    return cb.i32(key >> (shift & key.dtype.bits - 1)) & DIGITS - 1
