"""Refuses an op of a group that only some of its units may reach: it would hang the GPU."""

from __future__ import annotations

from cubelet.errors import CompileError
from cubelet.ir import ops
from cubelet.ir.async_ops import GROUP_DIM, GROUP_OPS, READ_ADDRESS
from cubelet.ir.core import Kernel, Region
from cubelet.passes.structure import holds_any
from cubelet.passes.uniformity import Uniformity, Varies


def check_groups(kernel: Kernel) -> Kernel:
    if holds_any(kernel.body, GROUP_OPS):
        # After a fault, single units leave a `while` loop.
        whiles = [op for op in kernel.body.walk() if op.code is ops.LOOP and op.attr]
        _check(kernel.body, Uniformity(kernel, whiles, GROUP_DIM))
    return kernel


def _check(region: Region, uniformity: Uniformity) -> None:
    for op in region.ops:
        for inner in op.regions:
            _check(inner, uniformity)
        if op.code not in GROUP_OPS:
            continue
        if uniformity.of(region) is Varies.BY_UNIT:
            raise CompileError(
                f"all {GROUP_DIM} units of a group must reach `{op.code}` together",
                op.location,
                "branch only on `cb.GROUP_POS` and on uniform values, and loop with `for`",
            )
        places = [value for arg in op.args if arg.code is READ_ADDRESS for value in arg.args]
        if any(v.code is ops.UNIT_POS or uniformity.of(v) is Varies.BY_UNIT for v in places):
            raise CompileError(
                f"the units of a group must give `{op.code}` the same tiles",
                op.location,
                "choose tiles by `cb.GROUP_POS` and by uniform values",
            )
