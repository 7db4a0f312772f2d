"""The base of passes: copies a kernel through a builder, so each pass also folds and merges."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from cubelet.ir import ops
from cubelet.ir.builder import Builder, Values
from cubelet.ir.core import Effect, Kernel, Op, Region


class Rewriter:
    """Override `rewrite` for ops and `rewrite_leaf` for leaves; by default both copy."""

    def __init__(self, kernel: Kernel, builder: Builder | None = None) -> None:
        self.kernel = kernel
        self.builder = builder or Builder()
        self.values: dict[Op, Op] = {}
        """The new value of each old one."""
        self.enclosing = kernel.body
        """The old region of the op being rewritten."""

    def run(self) -> Kernel:
        self.inline(self.kernel.body)
        return self.finish()

    def finish(self, **changes: Any) -> Kernel:
        """The kernel with the body built so far."""
        return dataclasses.replace(self.kernel, body=self.builder.region, **changes)

    def value(self, old: Op) -> Op:
        new = self.values.get(old)
        if new is None:
            assert old.code.effect is Effect.LEAF, f"{old} is used outside its region"
            new = self.values[old] = self.rewrite_leaf(old)
        return new

    def rewrite_leaf(self, leaf: Op) -> Op:
        """A leaf's new value, which must be visible everywhere. Replace one by computed values
        by filling `values` before the body is copied."""
        return self.builder.leaf(leaf.code, leaf.type, leaf.attr)

    def inline(self, region: Region, params: Values = ()) -> list[Op]:
        """Emits the region's ops at the builder's position, and returns its new yields."""
        values, builder, value = self.values, self.builder, self.value
        values.update(zip(region.params, params, strict=True))
        outer, self.enclosing = self.enclosing, region
        for op in region.ops:
            builder.location = op.location
            new = self.rewrite(op, [values.get(arg) or value(arg) for arg in op.args])
            if isinstance(new, Op):
                values[op] = new
            elif new is not None:
                values.update(zip(op.results, new, strict=True))
        self.enclosing = outer
        return [value(old) for old in region.yields]

    def rewrite(self, op: Op, args: list[Op]) -> Op | Values | None:
        """Emits what stands for `op`, given its new operands. Returns its value or results."""
        return self.copy(op, args)

    def copy(self, op: Op, args: Sequence[Op]) -> Op | Values:
        builder, code = self.builder, op.code
        if not op.regions:
            if op.results:
                types = [result.type for result in op.results]
                return builder.emit_results(code, types, *args, attr=op.attr)
            return builder.emit(code, *args, attr=op.attr, type=op.type)
        if code is ops.IF:
            then, otherwise = op.regions
            return builder.if_(args[0], lambda: self.inline(then), lambda: self.inline(otherwise))

        def body(*params: Op) -> Values:
            return self.inline(op.regions[0], params)

        if code is ops.FOR:
            return builder.for_(args[0], args[1], args[2], args[3:], body, op.attr)
        return builder.loop(args, body, op.attr)
