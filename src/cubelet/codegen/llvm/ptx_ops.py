"""Ops that are one piece of inline PTX, for instructions that only NVIDIA GPUs have.

A new instruction needs no change to the generator: emit `COLLECTIVE` or `ORDERED` through
`Builder.emit_results`, with an `Assembly` as its attr. To name memory, pass it the value of
`ir.async_ops.READ_ADDRESS` or `WRITE_ADDRESS`, which tell the passes what is touched.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cubelet.ir import ops
from cubelet.ir.core import Effect
from cubelet.ir.types import U32


class Assembly(NamedTuple):
    template: str
    """PTX in which `$0`, `$1`... are the results and then the operands; `$$` is a dollar sign."""
    specific: bool = False
    """Only this very architecture has the instruction, so the code is for `sm_90a`, say."""

    def __str__(self) -> str:
        return repr(self.template)


def _side_by_side(*operands: Any) -> Any:
    *values, dtype = operands
    return np.stack(np.broadcast_arrays(*values), -1).astype(dtype.dtype).view(np.uint32)[..., 0]


# Writes no memory, and needs the units of a plane together. Removed when unused; never moved.
COLLECTIVE = ops.define("ptx_collective", Effect.PLANE, ops.no_value)
# Stays in order with every access to memory, and with the other ops here.
ORDERED = ops.define("ptx_ordered", Effect.WRITE, ops.no_value)
# attr: a type of 8 or 16 bits. Its register values, stored side by side in a u32, the first lowest.
PACK = ops.define(
    "ptx_pack", Effect.PURE, lambda args, attr: U32, meaning=_side_by_side, exact=False
)
