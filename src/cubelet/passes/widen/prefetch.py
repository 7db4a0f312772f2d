"""Fetches the next cube's row while this one's is computed.

A kernel such as softmax reads its row in one loop and computes in another, so without this the
memory and the arithmetic units take turns to be idle.
"""

from __future__ import annotations

from cubelet.ir import lane_ops, ops
from cubelet.ir.core import Memory, Op
from cubelet.passes.widen.lanes import CACHE_LINE
from cubelet.passes.widen.partials import recomputed
from cubelet.passes.widen.state import WideningState

# A shorter body does not hide the fetches, and a longer row would not stay in the cache.
_FEWEST_OPS, _LONGEST_ROW = 20, 1 << 14


def prefetch_next_cube(w: WideningState, loop: Op, counter: Op) -> None:
    """In the pass of `loop` whose first lane has this counter."""
    b, body = w.builder, loop.regions[0]
    rows = [leaf for leaf in w.leaves if leaf.code is ops.CUBE_POS]
    if len(body.ops) < _FEWEST_OPS or len(rows) != 1:
        return
    is_short = b.with_const(ops.LE, w.value(loop.args[1]), _LONGEST_ROW)
    following = b.emit(ops.ADD, w.value(rows[0]), b.convert(is_short, rows[0].type.element))
    for op in body.ops:
        is_global = type(op.attr) is Memory and op.attr.space == "global"
        if not is_global or w.shapes.stride(op.args[0]) != 1:
            continue
        if offset := recomputed(b, op.args[0], {rows[0]: following, body.params[0]: counter}):
            for lane in range(0, w.lanes, CACHE_LINE // op.attr.dtype.itemsize):
                b.emit(lane_ops.PREFETCH, b.with_const(ops.ADD, offset, lane), attr=op.attr)
