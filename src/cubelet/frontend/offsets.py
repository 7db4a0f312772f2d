"""The alignment that can be read off the expression of an offset."""

from __future__ import annotations

import math

from cubelet.ir import ops
from cubelet.ir.core import Op
from cubelet.ir.host import Slot
from cubelet.ir.signature import ALIGNMENT, Signature, TensorArgument

_SEARCH_DEPTH = 12


def known_multiple(op: Op, signature: Signature, depth: int = _SEARCH_DEPTH) -> int:
    """A power of two, `ALIGNMENT` at most, that always divides `op`."""
    code = op.code
    if code is ops.CONST:
        return math.gcd(op.attr, ALIGNMENT)
    if code is ops.PARAM and isinstance(op.attr, Slot) and op.attr.kind == "stride":
        tensor = signature.arguments[op.attr.argument]
        assert isinstance(tensor, TensorArgument)
        return ALIGNMENT // tensor.dtype.itemsize if tensor.aligned else 1
    if not depth or code not in _ALIGNED_BY_OPERANDS:
        return 1
    if code is ops.SHL:
        shift = min(op.args[1].attr, ALIGNMENT) if op.args[1].code is ops.CONST else 0
        return min(ALIGNMENT, known_multiple(op.args[0], signature, depth - 1) << max(shift, 0))
    operands = op.args[1:] if code is ops.SELECT else op.args
    multiples = [known_multiple(operand, signature, depth - 1) for operand in operands]
    if code is ops.MUL:
        return min(ALIGNMENT, math.prod(multiples))
    return max(multiples) if code is ops.AND else min(multiples)


_ALIGNED_BY_OPERANDS = {ops.ADD, ops.SUB, ops.MUL, ops.SHL, ops.AND, ops.SELECT, ops.MIN, ops.MAX}
