"""Every op that the PTX generator spells itself, on every type, assembles."""

import itertools

import pytest

from cubelet.codegen.llvm import ptx
from cubelet.ir import ops
from cubelet.ir.builder import Builder
from cubelet.ir.core import Effect, Kernel, Memory
from cubelet.ir.signature import Signature
from cubelet.ir.types import BF16, BOOL, F16, F32, I32, STORAGE_TYPES, U32, VALUE_TYPES
from tests.validators.ptxas import assemble, target_of


class Workbench:
    def __init__(self, capability):
        self.builder = Builder()
        signature = Signature((), I32, cube_dim=(64, 1, 1))
        self.kernel = Kernel("ops", signature, target_of(capability), self.builder.region)
        self.memories = {
            t: Memory("global", t, "x", argument=k) for k, t in enumerate(STORAGE_TYPES)
        }
        self.unit = self.builder.leaf(ops.UNIT_POS, I32)
        self.guard = self.builder.with_const(ops.LT, self.unit, 40)
        self.offsets = (self.builder.with_const(ops.ADD, self.unit, k) for k in itertools.count())

    def load(self, dtype):
        b = self.builder
        return b.emit(ops.LOAD, next(self.offsets), b.true, attr=self.memories[dtype])

    def store(self, value):
        b = self.builder
        b.emit(ops.STORE, next(self.offsets), b.true, value, attr=self.memories[value.type])

    def assembled(self):
        code = ptx.generate(self.kernel)
        assemble(code, "-O0")
        return code


def attrs_of(code, dtype):
    if code in (ops.PACK_HALF, ops.UNPACK_HALF):
        return [F16, BF16] if dtype in (F32, U32) else []
    return {
        ops.CONVERT: [to for to in VALUE_TYPES if to is not BOOL],
        ops.SATURATE: [to for to in VALUE_TYPES if to.is_integer],
        ops.BITCAST: [to for to in VALUE_TYPES if to.bits == dtype.bits],
    }.get(code, [None] if code.exact or dtype is F32 else [])


@pytest.mark.parametrize("capability", [75, 90])
def test_pure_and_plane_ops(capability):
    bench, spelled = Workbench(capability), set()
    codes = [c for c in ops.TABLE.values() if c.effect in (Effect.PURE, Effect.PLANE) and c.kinds]
    for code, dtype in itertools.product(codes, VALUE_TYPES):
        for attr in attrs_of(code, dtype) if dtype.kind in code.kinds else ():
            operands = [bench.load(dtype) for _ in range(code.arity)]
            value = bench.builder.emit(code, *operands, attr=attr)
            if value.code is code and not ptx.is_native(value, bench.kernel):
                bench.builder.region.ops.pop()
            else:
                bench.store(value)
                spelled.add(code)
    code = bench.assembled()
    assert {ops.SQRT, ops.MUL_HI, ops.NATIVE_EXP2, ops.SATURATE} <= spelled
    assert "div.rn.f32" in code and "sqrt.rn.f32" in code
    assert ("min.NaN.f32" in code) == ("redux.sync" in code) == (capability >= 80)


@pytest.mark.parametrize("capability", [75, 90])
def test_accesses(capability):
    bench = Workbench(capability)
    b = bench.builder
    for dtype in STORAGE_TYPES:
        shared = Memory("shared", dtype, "tile", 64, 16)
        bench.kernel.shared_offsets[shared] = 0
        for memory in (bench.memories[dtype], shared):
            for count in (n for n in (2, 4, 8, 16) if n * dtype.itemsize <= 16):
                where = (next(bench.offsets), bench.guard)
                values = b.emit_results(
                    ops.LOAD_WIDE, [dtype.register] * count, *where, attr=memory
                )
                changed = b.emit(ops.NOT if dtype is BOOL else ops.NEG, values[0])
                b.emit(ops.STORE_WIDE, *where, changed, *values[1:], attr=memory)
            for code in sorted(ops.ATOMICS, key=repr):
                if dtype.kind in ops.ATOMIC_COMBINERS.get(code, ops.EQ).kinds:
                    operands = [bench.load(dtype) for _ in range(code.arity - 2)]
                    b.emit(code, bench.unit, bench.guard, *operands, attr=memory)
    assert ("cvt.rn.bf16x2.f32" in bench.assembled()) == (capability >= 80)
