"""How WGSL spells each pure op, plane op and constant."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from cubelet.ir import ops
from cubelet.ir.core import Kernel, Op, OpCode
from cubelet.ir.fold import constant_of
from cubelet.ir.types import BOOL, F16, F32, F64, I32, I64, U32, U64, VALUE_TYPES, DType

_WORDS = (I32, U32)
_INTEGERS = (I32, U32, I64, U64)
_FLOATS = (F32, F64)
_NUMBERS = _INTEGERS + _FLOATS

# Operands are {0}, {1} and {2}; {T} is the first one's type, and {U} is its unsigned twin.
# A later row overrides an earlier one.
_ROWS: list[tuple[OpCode, tuple[DType, ...], str]] = [
    (ops.ADD, _NUMBERS, "{0} + {1}"),
    (ops.SUB, _NUMBERS, "{0} - {1}"),
    (ops.MUL, _NUMBERS, "{0} * {1}"),
    (ops.NEG, _INTEGERS, "{T}() - {0}"),
    (ops.NEG, _FLOATS, "-{0}"),
    (ops.ABS, _NUMBERS, "abs({0})"),
    (ops.DIV, _FLOATS, "{0} / {1}"),
    # Unsigned, as signed `%` is wrong on NVIDIA's Vulkan driver (wgpu issue 8191).
    (ops.QUOT, _INTEGERS, "{T}({U}({0}) / {U}({1}))"),
    (ops.REM, _INTEGERS, "{T}({U}({0}) % {U}({1}))"),
    (ops.MIN, _NUMBERS, "min({0}, {1})"),
    (ops.MAX, _NUMBERS, "max({0}, {1})"),
    (ops.FMA, _FLOATS, "fma({0}, {1}, {2})"),
    (ops.SQRT, _FLOATS, "sqrt({0})"),
    # Of an f64, lavapipe's are wrong past 2^24.
    (ops.FLOOR, (F32,), "floor({0})"),
    (ops.CEIL, (F32,), "ceil({0})"),
    (ops.TRUNC, (F32,), "trunc({0})"),
    (ops.ROUND, (F32,), "round({0})"),
    # A driver may assume that no float is NaN.
    (ops.IS_NAN, (F32,), "(bitcast<u32>({0}) << 1u) > 0xff000000u"),
    (ops.IS_NAN, (F64,), "(bitcast<u64>({0}) << 1u) > 0xffe0000000000000lu"),
    (ops.NATIVE_EXP2, (F32,), "exp2({0})"),
    (ops.NATIVE_LOG2, (F32,), "log2({0})"),
    (ops.NATIVE_SIN, (F32,), "sin({0})"),
    (ops.NATIVE_COS, (F32,), "cos({0})"),
    (ops.NATIVE_RECIP, (F32,), "1f / {0}"),
    (ops.NATIVE_RSQRT, (F32,), "inverseSqrt({0})"),
    (ops.AND, (BOOL, *_INTEGERS), "{0} & {1}"),
    (ops.OR, (BOOL, *_INTEGERS), "{0} | {1}"),
    (ops.XOR, _INTEGERS, "{0} ^ {1}"),
    (ops.XOR, (BOOL,), "{0} != {1}"),
    (ops.NOT, _INTEGERS, "~{0}"),
    (ops.NOT, (BOOL,), "!{0}"),
    (ops.SHL, _INTEGERS, "{0} << u32({1})"),
    (ops.SHL, (U32,), "{0} << {1}"),
    (ops.SHR, _INTEGERS, "{0} >> u32({1})"),
    (ops.SHR, (U32,), "{0} >> {1}"),
    (ops.COUNT_ONES, _WORDS, "countOneBits({0})"),
    (ops.LEADING_ZEROS, _WORDS, "{T}(countLeadingZeros(u32({0})))"),
    (ops.TRAILING_ZEROS, _WORDS, "{T}(countTrailingZeros(u32({0})))"),
    (ops.REVERSE_BITS, _WORDS, "reverseBits({0})"),
    (ops.EQ, VALUE_TYPES, "{0} == {1}"),
    (ops.NE, VALUE_TYPES, "{0} != {1}"),
    (ops.NE, _FLOATS, "!({0} == {1})"),  # naga's `!=` is false for NaN
    (ops.LT, _NUMBERS, "{0} < {1}"),
    (ops.LE, _NUMBERS, "{0} <= {1}"),
    (ops.SELECT, (BOOL,), "select({2}, {1}, {0})"),
    (ops.IN_RANGE, _INTEGERS, "{U}({0}) < {U}({1})"),
    (ops.CONVERT, VALUE_TYPES, "{attr}({0})"),
    (ops.CONVERT, (BOOL,), "select({attr}(0), {attr}(1), {0})"),
    (ops.BITCAST, _NUMBERS, "bitcast<{attr}>({0})"),
    (ops.UNPACK_HALF, (U32,), "unpack2x16float({0}).x"),
    (ops.SUBGROUP_BALLOT, (BOOL,), "subgroupBallot({0})[{1}]"),
    (ops.SUBGROUP_SHUFFLE, (*_WORDS, F32), "subgroupShuffle({0}, u32({1}))"),
    # Not of integers: NVIDIA may delay their instruction until a branch has split the plane.
    (ops.PLANE_SUM, (F32,), "subgroupAdd({0})"),
    (ops.PLANE_ALL, (BOOL,), "subgroupAll({0})"),
    (ops.PLANE_ANY, (BOOL,), "subgroupAny({0})"),
]
_SPELLINGS = {
    (code, dtype): text.replace("{T}", dtype.name).replace("{U}", f"u{dtype.bits}")
    for code, dtypes, text in _ROWS
    for dtype in dtypes
}
_WHOLE_SUBGROUP = {ops.PLANE_SUM, ops.PLANE_ALL, ops.PLANE_ANY}

ATOMIC_FUNCTIONS = {
    ops.ATOMIC_LOAD: "atomicLoad",
    ops.ATOMIC_STORE: "atomicStore",
    ops.ATOMIC_SWAP: "atomicExchange",
    ops.ATOMIC_ADD: "atomicAdd",
    ops.ATOMIC_MIN: "atomicMin",
    ops.ATOMIC_MAX: "atomicMax",
    ops.ATOMIC_AND: "atomicAnd",
    ops.ATOMIC_OR: "atomicOr",
    ops.ATOMIC_XOR: "atomicXor",
}
_SUFFIXES = {I32: "i", U32: "u", I64: "li", U64: "lu", F32: "f", F64: "lf"}
# GPUs multiply by the reciprocal, which past this is subnormal and so zero.
_LARGEST_DIVISOR = 2.0**126
_SMALLEST_NORMAL = {F32: 2.0**-126, F64: 2.0**-1022}


def is_native(op: Op, kernel: Kernel) -> bool:
    code, target = op.code, kernel.target
    if not op.args:
        return code is ops.SUBGROUP_LANE
    dtype = op.args[0].type.element
    if (code, dtype) not in _SPELLINGS:
        return False
    if code in _WHOLE_SUBGROUP:
        is_fixed = "varying_subgroups" not in target.features
        return is_fixed and kernel.plane_dim == target.limits.plane_dim > 1
    if code is ops.FMA:
        return kernel.signature.fast_math or "fused_fma" in target.features
    if code is ops.MIN or code is ops.MAX:
        return kernel.signature.fast_math or dtype.is_integer
    return code is not ops.UNPACK_HALF or op.attr is F16


def spell(op: Op, operands: list[str], is_strict: bool) -> str:
    """The expression for a native pure or plane op. `is_strict` is the opposite of fast maths."""
    code, dtype = op.code, op.args[0].type.element
    if code is ops.DIV and dtype is F32 and is_strict:
        divisor = constant_of(op.args[1])
        if divisor is None or abs(divisor) > _LARGEST_DIVISOR:
            scale = f"select(1f, 0.25f, abs({operands[1]}) > {_LARGEST_DIVISOR!r}f)"
            operands = [f"({operand} * {scale})" for operand in operands]
    if code in (ops.EQ, ops.NE) and op.args[0] is op.args[1] and dtype.is_float:
        is_nan = _SPELLINGS[ops.IS_NAN, dtype].format(*operands)
        return is_nan if code is ops.NE else f"!({is_nan})"
    if code is ops.CONVERT and (dtype, op.attr) in ((I32, U64), (U32, I64)):
        # naga extends by the sign of the result, where C does by that of the operand.
        return f"{op.attr}({dtype.kind}64({operands[0]}))"
    return _SPELLINGS[code, dtype].format(*operands, attr=op.attr)


def floats_to_hide(op: Op) -> tuple[int, ...]:
    """The positions of operands whose origin a driver must not see. NVIDIA's turns a comparison
    and a choice between its operands into a `min` that drops NaN, and folds the scaling of a huge
    constant divisor away. Mesa's cancels a rounding to f32 against a later widening."""
    if op.code is ops.CONVERT and op.type is F64 and op.args[0].type is F32:
        return (0,)
    if op.code in (ops.LT, ops.LE) and op.args[0].type.element.is_float:
        return (0,) if op.args[0].code is ops.CONST else (1,)
    if op.code is ops.DIV and op.type is F32:
        return (1,) if abs(constant_of(op.args[1]) or 0) > _LARGEST_DIVISOR else ()
    return ()


def literal(value: Any, dtype: DType) -> str | None:
    """A constant expression, or `None` for a float that none can be trusted to give."""
    if dtype is BOOL:
        return "true" if value else "false"
    if dtype.is_float:
        is_plain_zero = value == 0 and math.copysign(1, value) > 0
        if not (is_plain_zero or _SMALLEST_NORMAL[dtype] <= abs(value) < math.inf):
            return None
    elif value == dtype.min < 0:
        return f"{dtype}({value + 1} - 1)"
    text = f"{value!r}{_SUFFIXES[dtype]}"
    return f"({text})" if value < 0 else text


def bits_literal(value: Any, dtype: DType) -> str:
    bits = int(np.array(value, dtype.dtype).view(f"u{dtype.itemsize}"))
    return f"{bits:#x}{'lu' if dtype.bits == 64 else 'u'}"


def comment(text: str) -> str:
    """Any text as a comment of one ASCII line."""
    return "// " + text.encode("unicode_escape").decode()
