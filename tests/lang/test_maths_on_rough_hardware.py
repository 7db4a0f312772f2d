"""The f32 library holds on hardware that is only as accurate as its documents promise.

Software drivers divide exactly, and CI has no PTX. So this runs the expansions on NumPy, and
moves each approximate instruction's result at random, as far as it is allowed to go.
"""

import dataclasses

import numpy as np
import pytest

from cubelet.compiler import default_target
from cubelet.ir import ops
from cubelet.ir.core import Kernel, Op
from cubelet.ir.signature import Signature
from cubelet.ir.types import F32, I32
from cubelet.lang.expansions import expansion
from tests.conformance import maths_reference as ref

COUNT = 20_000
PTX_ULPS = {ops.NATIVE_EXP2: 2.5, ops.NATIVE_RSQRT: 2, ops.NATIVE_RECIP: 1}
VULKAN_ULPS = {ops.DIV: 2.5, ops.SQRT: 3, ops.NATIVE_RSQRT: 2}
MODELS = {
    "ptx": ("ptx", {"ieee", "fused_fma"}, PTX_ULPS),
    "vulkan": ("spirv", {"fused_fma"}, VULKAN_ULPS),
    "vulkan without fma": ("spirv", set(), VULKAN_ULPS),
    "cpu without fma": ("llvm", {"ieee"}, {}),
}
ARITHMETIC = {ops.ADD, ops.SUB, ops.MUL, ops.FMA, ops.ABS, ops.NEG}


class RoughHardware:
    def __init__(self, language, features, ulps):
        target = dataclasses.replace(default_target(language), features=frozenset(features))
        self.kernel = Kernel("rough", Signature((), I32), target)
        self.ulps, self.flushes = ulps, "ieee" not in features
        self.rng = np.random.default_rng(0)

    def call(self, name, *operands):
        op = Op(ops.TABLE[name], F32, tuple(Op(ops.PARAM, F32) for _ in operands))
        self.values, self.count = {}, len(operands[0])
        with np.errstate(all="ignore"):
            return self.run(expansion(op, self.kernel), operands)[0]

    def value(self, op):
        if op.code is ops.CONST:
            return np.full(self.count, op.attr, op.type.dtype)
        return self.values[op]

    def run(self, region, params=()):
        self.values.update(zip(region.params, params, strict=True))
        for op in region.ops:
            args = [self.value(arg) for arg in op.args]
            if op.code is ops.IF:
                arms = zip(*map(self.run, op.regions), strict=True)
                self.values.update(
                    zip(op.results, (np.where(*args, *a) for a in arms), strict=True)
                )
            elif op.code is ops.LOAD:
                self.values[op] = op.attr.data.take(args[0], mode="clip")
            else:
                self.values[op] = self.compute(op, args)
        return [self.value(op) for op in region.yields]

    def compute(self, op, args):
        if op.code in self.ulps:
            exact = op.code.meaning(*(ref.flushed(arg).astype(np.float64) for arg in args))
            nearest = exact.astype(np.float32)
            steps = self.rng.integers(-3, 4, self.count, np.int32)
            moved = (nearest.view(np.int32) + steps).view(np.float32)
            allowed = ref.ulp_error(moved, exact) <= self.ulps[op.code]
            return ref.flushed(np.where(allowed & np.isfinite(nearest), moved, nearest))
        if self.flushes and op.type is F32 and op.code in ARITHMETIC:
            return ref.flushed(ops.evaluate(op, [ref.flushed(arg) for arg in args]))
        return ops.evaluate(op, args)


@pytest.mark.parametrize("model", MODELS)
def test_accuracy(model):
    hardware = RoughHardware(*MODELS[model])
    failures = []
    for name in ref.NAMES:
        if name in ("sqrt", "fmod"):  # One is the instruction itself; the other has a loop.
            continue
        x, y = ref.inputs(name, np.float32, COUNT)
        got = hardware.call(name, *((x, y) if name in ref.BINARY else (x,)))
        error = ref.errors(name, x, y, got, hardware.flushes)
        if error.max() > ref.ULP_LIMIT:
            failures.append(ref.describe_worst(name, x, y, got, error))
    assert not failures, "\n".join(failures)
