"""Makes the groups of a cube take each pass of `for j in range(UNIT_POS, n, CUBE_DIM)` in turn.

One group at a time would walk the whole range with gaps, which defeats the processor's prefetcher.
A barrier at the end of each pass puts the loop over groups inside, and so reads memory in order.
"""

from __future__ import annotations

from cubelet.ir import ops
from cubelet.ir.builder import Values
from cubelet.ir.core import Kernel, Memory, Op
from cubelet.ir.rewriter import Rewriter
from cubelet.passes.structure import holds_any, unsigned
from cubelet.passes.uniformity import Uniformity


def in_lockstep(kernel: Kernel) -> Kernel:
    if not any(map(_streams, kernel.body.walk())):
        return kernel
    return _Lockstep(kernel).run()


def _streams(loop: Op) -> bool:
    """Whether it is an innermost loop over tensors, in which each unit has its own counter."""
    if loop.code is not ops.FOR or not loop.attr:
        return False
    start, body = loop.args[0], loop.regions[0]
    terms = start.args if start.code is ops.ADD else (start,)
    return (
        any(term.code is ops.UNIT_POS for term in terms)
        and not holds_any(body, (ops.FOR, ops.LOOP, ops.BREAK_IF))
        and any(type(op.attr) is Memory and op.attr.space == "global" for op in body.walk())
    )


class _Lockstep(Rewriter):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self._uniformity = Uniformity(kernel)

    def rewrite(self, op: Op, args: list[Op]) -> Op | Values | None:
        if not _streams(op):
            return self.copy(op, args)
        b, start = self.builder, op.args[0]
        terms = start.args if start.code is ops.ADD else (start,)
        *origin, own = sorted(terms, key=lambda term: term.code is ops.UNIT_POS)
        varies = self._uniformity.of
        if varies(self.enclosing) or any(map(varies, (*origin, *op.args[1:3]))):
            return self.copy(op, args)
        unit, (_, stop, step, *initial) = self.value(own), args

        def one_pass(first: Op, *carried: Op) -> Values:
            # The distance to the end always fits the unsigned type.
            pair = (b.convert(v, unsigned(v.type)) for v in (unit, b.emit(ops.SUB, stop, first)))
            following = b.if_(
                b.emit(ops.LT, *pair),
                lambda: self.inline(op.regions[0], [b.emit(ops.ADD, first, unit), *carried]),
                lambda: carried,
            )
            b.emit(ops.SYNC_CUBE)
            return following

        first = self.value(origin[0]) if origin else b.const(0, start.type)
        return b.for_(first, stop, step, initial, one_pass, op.attr)
