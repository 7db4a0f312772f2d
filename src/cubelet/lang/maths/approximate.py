"""A GPU's special-function instruction, for one call in a kernel that has no `fast_math`."""

from __future__ import annotations

from typing import Any

import numpy as np

from cubelet.frontend.arithmetic import float_operands
from cubelet.frontend.values import Value
from cubelet.frontend.vectors import elementwise
from cubelet.ir import ops
from cubelet.ir.types import F32
from cubelet.lang.maths.exponentials import exp2
from cubelet.lang.primitives import emit


@elementwise(np.exp2)
def fast_exp2(x: Any) -> Any:
    """2 ** x within `3 + 2 * abs(x)` ULP. A subnormal result may be zero."""
    value = Value(float_operands(x)[0])
    return emit(ops.NATIVE_EXP2, value) if value.dtype is F32 else exp2(value)
