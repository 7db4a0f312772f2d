"""Inline PTX, and the pure ops that NVIDIA GPUs have an instruction for."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cubelet.codegen.llvm.generator import Generator
from cubelet.codegen.llvm.ptx_target import capability_of
from cubelet.codegen.llvm.writer import Value, constant, quoted
from cubelet.ir import ops
from cubelet.ir.core import Kernel, Op
from cubelet.ir.fold import constant_of
from cubelet.ir.types import BF16, F16, F32, DType

_APPROXIMATIONS = {
    ops.NATIVE_EXP2: "ex2",
    ops.NATIVE_LOG2: "lg2",
    ops.NATIVE_SIN: "sin",
    ops.NATIVE_COS: "cos",
    ops.NATIVE_RECIP: "rcp",
    ops.NATIVE_RSQRT: "rsqrt",
}
_FAST_F64 = (80, 90)
_CONSTRAINTS = {"i1": "b", "i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}


class PtxArithmetic(Generator):
    """Inline PTX is used in place of NVVM intrinsics, whose names change with each LLVM."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.capability = capability_of(kernel.target)
        self._origins: dict[tuple[Value, DType], tuple[Value, int]] = {}
        """For a value widened from a narrow type: what held it, and its place there."""

    def inline(
        self,
        template: str,
        types: Sequence[str],
        *operands: Value,
        ordered: bool = False,
        in_place: Sequence[Value] = (),
    ) -> list[Value]:
        """`$0`, `$1`... are results of these types, then the operands. Unless it is `ordered`,
        the code is a pure function of its operands. The results start as the values `in_place`."""
        constraints = ["=" + _CONSTRAINTS[type] for type in types]
        constraints += [_CONSTRAINTS.get(operand.type, "l") for operand in operands]
        constraints += map(str, range(len(in_place)))
        operands += tuple(in_place)
        type = "{" + ", ".join(types) + "}" if len(types) > 1 else types[0] if types else "void"
        if ordered:
            constraints.append("~{memory}")
        call = (
            f"call {type} asm {'sideeffect ' * ordered}{quoted(template)}, "
            f'"{",".join(constraints)}"({", ".join(map(str, operands))}) '
            f"nounwind willreturn {'convergent' if ordered else 'memory(none)'}"
        )
        if not types:
            self.do(call)
            return []
        result = self.let(type, call)
        if len(types) == 1:
            return [result]
        return [self.let(part, f"extractvalue {result}, {k}") for k, part in enumerate(types)]

    def op_native_exp2(self, op: Op, x: Value) -> Value:
        return self.inline(f"{_APPROXIMATIONS[op.code]}.approx.ftz.f32 $0, $1;", [x.type], x)[0]

    op_native_log2 = op_native_sin = op_native_cos = op_native_exp2
    op_native_recip = op_native_rsqrt = op_native_exp2

    def op_sqrt(self, op: Op, x: Value) -> Value:
        if self.kernel.signature.fast_math and op.type is F32:
            return self.inline("sqrt.approx.f32 $0, $1;", ["float"], x)[0]
        return self.from_table(op, x)

    def op_div(self, op: Op, x: Value, y: Value) -> Value:
        divisor = constant_of(op.args[1])
        if op.type is not F32:
            return self.from_table(op, x, y)
        if self.kernel.signature.fast_math:
            return self.inline("div.full.f32 $0, $1, $2;", ["float"], x, y)[0]
        if self.capability in _FAST_F64 and divisor and math.isfinite(divisor) and divisor % 2:
            # Correctly rounded, with no branch: a quotient of f32s is at least 2^-49 from a tie,
            # unless it is subnormal and the divisor is an even integer.
            product = self.binary("fmul", self.cast("fpext", x, "double"), 1 / divisor)
            return self.cast("fptrunc", product, "float")
        return self.from_table(op, x, y)

    def op_copysign(self, op: Op, magnitude: Value, sign: Value) -> Value:
        """LLVM would look through a conversion for the sign, and then need three instructions."""
        return self.inline(f"copysign.{op.type} $0, $1, $2;", [sign.type], sign, magnitude)[0]

    def divisor(self, op: Op, y: Value) -> Value:
        """A GPU does not trap, and LLVM makes nothing of a zero that it cannot see."""
        return super().divisor(op, y) if op.args[1].code is ops.CONST else y

    def op_saturate(self, op: Op, x: Value) -> Value:
        # With a 64-bit operand or result, the instruction does not turn NaN into zero.
        if x.type == "float" and op.attr.bits == 32:
            kind = "s32" if op.attr.kind == "i" else "u32"
            return self.inline(f"cvt.rzi.{kind}.f32 $0, $1;", ["i32"], x)[0]
        return super().op_saturate(op, x)

    def widen(self, stored: Value, dtype: DType) -> Value:
        value = super().widen(stored, dtype)
        if dtype in (F16, BF16):
            self._origins[value, dtype] = (stored, 0)
        return value

    def narrow(self, value: Value, dtype: DType) -> Value:
        if (value, dtype) in self._origins:
            return self._element(*self._origins[value, dtype], dtype)
        if dtype is BF16 and self.capability >= 80:
            return self.inline("cvt.rn.bf16.f32 $0, $1;", ["i16"], value)[0]
        return super().narrow(value, dtype)

    def _element(self, word: Value, place: int, dtype: DType) -> Value:
        shifted = self.binary("lshr", word, place * dtype.bits) if place else word
        return self.cast("trunc", shifted, f"i{dtype.bits}")

    def unpack(self, word: Value, dtype: DType) -> list[Value]:
        """The register values of the narrow elements in an i32."""
        if dtype is BF16:
            halves = (self.binary("shl", word, 16), self.binary("and", word, -0x10000))
            values = [self.cast("bitcast", half, "float") for half in halves]
        else:
            places = range(32 // dtype.bits)
            values = [self.widen(self._element(word, k, dtype), dtype) for k in places]
        if dtype.kind != "b":
            self._origins.update(((v, dtype), (word, k)) for k, v in enumerate(values))
        return values

    def pack(self, values: Sequence[Value], dtype: DType) -> Value:
        """The inverse of `unpack`. Elements that are only moved are never converted."""
        origins = [self._origins.get((value, dtype)) for value in values]
        if origins[0] and origins == [(origins[0][0], k) for k in range(len(values))]:
            return origins[0][0]
        if dtype.is_float and self.capability >= 80 and not all(origins):
            return self.inline(f"cvt.rn.{dtype}x2.f32 $0, $2, $1;", ["i32"], *values)[0]
        word = constant("i32", 0)
        for place, value in enumerate(values):
            part = self.cast("zext", self.narrow(value, dtype), "i32")
            word = self.binary("or", word, self.binary("shl", part, place * dtype.bits))
        return word

    def op_ptx_pack(self, op: Op, *values: Value) -> Value:
        return self.pack(values, op.attr)
