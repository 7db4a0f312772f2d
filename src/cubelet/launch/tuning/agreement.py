"""Whether two candidates gave the same result. Tensors are compared where they are."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from cubelet.ir.types import BF16, F16, F32, F64
from cubelet.lang.topology import position
from cubelet.launch.binding import view_of
from cubelet.launch.kernel import kernel
from cubelet.launch.tuning.scratch import leaves_of
from cubelet.runtime.creation import empty
from cubelet.runtime.tensor import Tensor

# Loose enough for sums in another order, as a fraction of a result's largest magnitude.
_TOLERANCES = {F64: 1e-9, F32: 1e-3, F16: 1e-2, BF16: 5e-2}
_UNITS = 1 << 16


@kernel
def _measure(a: Any, b: Any, out: Any) -> None:
    """Each unit finds its largest difference and its largest finite magnitude."""
    (unit,) = position()
    widest, largest = out.dtype(0), out.dtype(0)
    for i in range(unit, a.size, out.shape[1]):
        x, y = a.flat[i], b.flat[i]
        if a.dtype.is_float:
            if abs(x) < math.inf:
                largest = max(largest, abs(x))
            if x != y and (x == x or y == y):
                widest = max(widest, abs(x - y) if abs(x - y) < math.inf else math.inf)
        elif x != y:
            widest = math.inf
    out[0, unit], out[1, unit] = widest, largest


def _tensors_agree(a: Tensor, b: Tensor, rtol: float | None) -> bool:
    if a.form[:3] != b.form[:3]:
        return False
    if not a.size:
        return True
    out = empty((2, min(a.size, _UNITS)), F64 if a.dtype is F64 else F32, a.device)
    _measure.over(out.shape[1])(a[None], b[None], out)
    widest, largest = np.max(out.numpy(), axis=1).tolist()
    return bool(widest <= largest * (_TOLERANCES.get(a.dtype, 0) if rtol is None else rtol))


def _leaves_agree(a: Any, b: Any, rtol: float | None) -> bool:
    first, second = (view_of("of a tuned function", leaf) for leaf in (a, b))
    if first is not None and second is not None:
        return _tensors_agree(first, second, rtol)
    if isinstance(a, float | np.floating) and isinstance(b, float | np.floating):
        return bool(np.isclose(a, b, _TOLERANCES[F32] if rtol is None else rtol, 0, True))
    if isinstance(a, numbers.Number) and isinstance(b, numbers.Number):
        return a == b
    return type(a) is type(b)


def agree(a: Any, b: Any, rtol: float | None) -> bool:
    """Of two nests of tuples, lists, dicts and dataclasses: the arrays and numbers in them."""
    first, second = leaves_of(a), leaves_of(b)
    return len(first) == len(second) and all(
        x is y or _leaves_agree(x, y, rtol) for x, y in zip(first, second, strict=True)
    )
