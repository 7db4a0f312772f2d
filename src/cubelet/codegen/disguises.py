"""The idioms that NVIDIA's Vulkan compiler (driver 580) recognises and then gets wrong.

- It turns a mask on a float's sign bit into `abs` or negation, which keep the sign of a NaN and
  flush subnormals.
- It turns a comparison beside a sum of u64s into a saturating sum, which gives garbage.
- It turns a shift of a widened integer by half the width less one into a signed product, which
  negates it.
- It joins two maxima, or two minima, into one instruction, and loses a negation on an operand
  (PyTorch's issue 190973).
- It cancels a rounding to f16 against the widening that follows it.

A generator hides an operand by shifting it by a zero that the driver cannot foresee.
"""

from __future__ import annotations

from cubelet.ir import ops
from cubelet.ir.core import Op
from cubelet.ir.types import F16, U64

_MASKS = (ops.AND, ops.OR, ops.XOR)
_COMPARISONS = (ops.LT, ops.LE, ops.MIN, ops.MAX)


def operands_to_hide(op: Op) -> tuple[int, ...]:
    """Their positions, in a pure op."""
    if op.code is ops.UNPACK_HALF and op.attr is F16 and op.args[0].code is ops.PACK_HALF:
        return (0,)
    last, dtype = op.args[-1], op.args[-1].type.element
    if op.code in _COMPARISONS and dtype is U64:
        return 0, 1
    if op.code in (ops.MIN, ops.MAX) and dtype.is_integer and dtype.bits == 32:
        return tuple(position for position, arg in enumerate(op.args) if arg.code is op.code)
    if op.code in _MASKS and last.code is ops.CONST and dtype.is_integer:
        sign = 1 << dtype.bits - 1
        if last.attr % (2 * sign) == sign - (op.code is ops.AND):
            return (1,)
    if op.code in (ops.SHL, ops.MUL) and last.code is ops.CONST and dtype.is_integer:
        half = dtype.bits // 2
        if (last.attr + 1 if op.code is ops.SHL else last.attr.bit_length()) == half:
            return (1,)
    return ()
