"""Hides from the driver the operands that `cubelet.codegen.disguises` names."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from cubelet.codegen.disguises import operands_to_hide
from cubelet.codegen.spirv import spv
from cubelet.codegen.spirv.writer import Writer
from cubelet.ir import ops
from cubelet.ir.core import Op
from cubelet.ir.types import U32, DType, Type, vector


def disguised(w: Writer, op: Op, args: Sequence[int]) -> Sequence[int]:
    """Operands with the values of `args`."""
    hidden = list(args)
    for position in operands_to_hide(op):
        operand = op.args[position]
        hide = partial(_hide, w, args[position], operand.type)
        hidden[position] = (
            w.once(("hidden", operand), hide) if operand.code is ops.CONST else hide()
        )
    return hidden


def as_if_varying(w: Writer, value: int, dtype: DType) -> int:
    """An unsigned `value` that the driver cannot prove to be the same in all units."""
    unit = w.builtin(spv.BuiltInLocalInvocationIndex, U32)
    zero = w.op(spv.OpBitwiseAnd, U32, unit, _hidden_zero(w))
    return w.op(spv.OpIAdd, dtype, value, w.resize(zero, U32, dtype))


def _hide(w: Writer, value: int, type: Type) -> int:
    return w.op(spv.OpShiftRightLogical, type, value, _hidden_zero(w))


def _hidden_zero(w: Writer) -> int:
    def zero() -> int:
        # Every count is under 2^31, but the compiler does not know that.
        counts = w.builtin(spv.BuiltInNumWorkgroups, vector(U32, 3))
        count = w.op(spv.OpCompositeExtract, U32, counts, 0)
        return w.with_word(spv.OpShiftRightLogical, count, 31)

    return w.once("hidden zero", zero)
