"""Holds kernels to the rule of cooperative matrices: a whole plane works on one tile."""

from __future__ import annotations

from cubelet.errors import ValueFault
from cubelet.ir import ops
from cubelet.ir.builder import Values
from cubelet.ir.core import Kernel, Op, Region, Report
from cubelet.ir.matrix_ops import PLANE_AGREES
from cubelet.ir.rewriter import Rewriter
from cubelet.ir.types import I32
from cubelet.passes.structure import holds_any
from cubelet.passes.uniformity import Uniformity, Varies


def check_matrices(kernel: Kernel) -> Kernel:
    """Removes each `plane_agrees` that analysis proves, and makes run-time checks of the rest."""
    return _Checker(kernel).run() if holds_any(kernel.body, (PLANE_AGREES,)) else kernel


class _Checker(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self._uniformity = Uniformity(kernel)

    def _may_differ(self, node: Op | Region) -> bool:
        is_position = isinstance(node, Op) and node.code is ops.UNIT_POS
        return is_position or self._uniformity.of(node) is Varies.BY_UNIT

    def rewrite(self, op: Op, args: list[Op]) -> Op | Values | None:
        if op.code is not PLANE_AGREES:
            return self.copy(op, args)
        b, units = self.builder, self.kernel.plane_dim
        if self._may_differ(self.enclosing):
            present = b.emit(ops.PLANE_SUM, b.const(1, I32))
            text = f"`{op.attr}` needs all {units} units of a plane, but {{}} reached it"
            whole = b.with_const(ops.EQ, present, units)
            b.emit(ops.CHECK, whole, present, attr=Report(ValueFault, text))
        for old, value in zip(op.args, args, strict=True):
            if self._may_differ(old):
                first = b.emit(ops.PLANE_SHUFFLE, value, b.const(0, I32))
                text = f"the units of a plane must agree in `{op.attr}`, but give {{}} and {{}}"
                agrees = b.emit(ops.EQ, value, first)
                if value.type.element.is_float:
                    both_nan = b.emit(ops.AND, *(b.emit(ops.IS_NAN, x) for x in (value, first)))
                    agrees = b.emit(ops.OR, agrees, both_nan)
                b.emit(ops.CHECK, agrees, first, value, attr=Report(ValueFault, text))
        return None
