"""The pure ops that SPIR-V has."""

from __future__ import annotations

from cubelet.codegen.spirv import narrow, spv
from cubelet.codegen.spirv.disguises import disguised
from cubelet.codegen.spirv.writer import Handlers, Writer, registrar
from cubelet.ir import ops
from cubelet.ir.core import Kernel, Op, OpCode
from cubelet.ir.types import BOOL, F16, U32, DType

HANDLERS: Handlers = {}
_handles = registrar(HANDLERS)


def _by_kind(table: dict[OpCode, dict[str, int]]) -> dict[tuple[OpCode, str], int]:
    return {
        (code, kind): number
        for code, spellings in table.items()
        for kinds, number in spellings.items()
        for kind in kinds
    }


_INSTRUCTIONS = _by_kind(
    {
        ops.ADD: {"iu": spv.OpIAdd, "f": spv.OpFAdd},
        ops.SUB: {"iu": spv.OpISub, "f": spv.OpFSub},
        ops.MUL: {"iu": spv.OpIMul, "f": spv.OpFMul},
        ops.NEG: {"iu": spv.OpSNegate, "f": spv.OpFNegate},
        ops.DIV: {"f": spv.OpFDiv},
        ops.QUOT: {"iu": spv.OpUDiv},
        ops.REM: {"iu": spv.OpUMod},
        ops.IS_NAN: {"f": spv.OpIsNan},
        ops.AND: {"b": spv.OpLogicalAnd, "iu": spv.OpBitwiseAnd},
        ops.OR: {"b": spv.OpLogicalOr, "iu": spv.OpBitwiseOr},
        ops.XOR: {"b": spv.OpLogicalNotEqual, "iu": spv.OpBitwiseXor},
        ops.NOT: {"b": spv.OpLogicalNot, "iu": spv.OpNot},
        ops.SHL: {"iu": spv.OpShiftLeftLogical},
        ops.SHR: {"i": spv.OpShiftRightArithmetic, "u": spv.OpShiftRightLogical},
        ops.COUNT_ONES: {"iu": spv.OpBitCount},
        ops.REVERSE_BITS: {"iu": spv.OpBitReverse},
        ops.EQ: {"b": spv.OpLogicalEqual, "iu": spv.OpIEqual, "f": spv.OpFOrdEqual},
        ops.NE: {"b": spv.OpLogicalNotEqual, "iu": spv.OpINotEqual, "f": spv.OpFUnordNotEqual},
        ops.LT: {"i": spv.OpSLessThan, "u": spv.OpULessThan, "f": spv.OpFOrdLessThan},
        ops.LE: {
            "i": spv.OpSLessThanEqual,
            "u": spv.OpULessThanEqual,
            "f": spv.OpFOrdLessThanEqual,
        },
        ops.IN_RANGE: {"iu": spv.OpULessThan},
        ops.SELECT: {"b": spv.OpSelect},
    }
)
_FUNCTIONS = _by_kind(
    {
        ops.ABS: {"i": spv.GlslSAbs, "f": spv.GlslFAbs},
        ops.MIN: {"i": spv.GlslSMin, "u": spv.GlslUMin},
        ops.MAX: {"i": spv.GlslSMax, "u": spv.GlslUMax},
        ops.SQRT: {"f": spv.GlslSqrt},
        ops.FLOOR: {"f": spv.GlslFloor},
        ops.CEIL: {"f": spv.GlslCeil},
        ops.TRUNC: {"f": spv.GlslTrunc},
        ops.ROUND: {"f": spv.GlslRoundEven},
        ops.NATIVE_EXP2: {"f": spv.GlslExp2},
        ops.NATIVE_LOG2: {"f": spv.GlslLog2},
        ops.NATIVE_SIN: {"f": spv.GlslSin},
        ops.NATIVE_COS: {"f": spv.GlslCos},
        ops.NATIVE_RSQRT: {"f": spv.GlslInverseSqrt},
    }
)
_ONLY_32_BITS = frozenset(
    {ops.COUNT_ONES, ops.REVERSE_BITS, ops.LEADING_ZEROS, ops.TRAILING_ZEROS, ops.MUL_HI}
    # Lavapipe 26.2 leaves an f64 past 2^24 unrounded.
    | {ops.FLOOR, ops.CEIL, ops.TRUNC, ops.ROUND}
)


def supports(op: Op, kernel: Kernel) -> bool:
    """Whether the handler of a pure op takes its types."""
    dtype = op.args[0].type.element
    if op.code in _ONLY_32_BITS:
        return dtype.bits == 32
    if op.code in (ops.MIN, ops.MAX):
        return dtype.is_integer
    if op.code is ops.FMA:
        return "fused_fma" in kernel.target.features
    if op.code in (ops.PACK_HALF, ops.UNPACK_HALF) and op.attr is F16:
        return "storage_16" in kernel.target.features
    return True


def _ordered(w: Writer, op: Op, result: int) -> int:
    """Keeps the driver from reassociating a float result."""
    if op.type.element.is_float and not w.kernel.signature.fast_math:
        w.module.decorate(result, spv.DecorationNoContraction)
    return result


@_handles(*(code for code, _ in _INSTRUCTIONS))
def _instruction(w: Writer, op: Op, *args: int) -> int:
    opcode = _INSTRUCTIONS[op.code, op.args[0].type.element.kind]
    return w.op(opcode, op.type, *disguised(w, op, args))


@_handles(*(code for code, _ in _FUNCTIONS))
def _function(w: Writer, op: Op, *args: int) -> int:
    return w.glsl(_FUNCTIONS[op.code, op.type.element.kind], op.type, *disguised(w, op, args))


@_handles(ops.MUL, ops.DIV)
def _rounded(w: Writer, op: Op, x: int, y: int) -> int:
    return _ordered(w, op, _instruction(w, op, x, y))


@_handles(ops.ADD, ops.SUB)
def _sum(w: Writer, op: Op, *args: int) -> int:
    # NoContraction also stops the driver from fusing, so that is done here.
    if op.type.element.is_float and "fused_fma" in w.features:
        for position, term in enumerate(op.args):
            if term.code is ops.MUL and w.uses[term] == 1:
                operands = [*map(w.value, term.args), args[1 - position]]
                if op.code is ops.SUB:
                    negated = 0 if position else 2
                    operands[negated] = w.op(spv.OpFNegate, op.type, operands[negated])
                return _fused(w, op, *operands)
    return _rounded(w, op, *args)


@_handles(ops.FMA)
def _fused(w: Writer, op: Op, *args: int) -> int:
    if "fma_instruction" in w.features:
        w.module.require(spv.CapabilityFMAKHR, "SPV_KHR_fma")
        return _ordered(w, op, w.op(spv.OpFmaKHR, op.type, *args))
    return _ordered(w, op, w.glsl(spv.GlslFma, op.type, *args))


@_handles(ops.NATIVE_RECIP)
def _reciprocal(w: Writer, op: Op, x: int) -> int:
    return w.op(spv.OpFDiv, op.type, w.module.constant(1.0, op.type.element), x)


@_handles(ops.MUL_HI)
def _mul_hi(w: Writer, op: Op, x: int, y: int) -> int:
    half = w.module.type(op.type)
    opcode = spv.OpSMulExtended if op.type.element.kind == "i" else spv.OpUMulExtended
    halves = w.typed(opcode, w.module.declare_type(spv.OpTypeStruct, half, half), x, y)
    return w.op(spv.OpCompositeExtract, op.type, halves, 1)


@_handles(ops.LEADING_ZEROS)
def _leading_zeros(w: Writer, op: Op, x: int) -> int:
    return w.op(spv.OpISub, U32, w.module.word(31), w.glsl(spv.GlslFindUMsb, U32, x))


@_handles(ops.TRAILING_ZEROS)
def _trailing_zeros(w: Writer, op: Op, x: int) -> int:
    return w.glsl(spv.GlslUMin, U32, w.glsl(spv.GlslFindILsb, U32, x), w.module.word(32))


@_handles(ops.CONVERT)
def _convert(w: Writer, op: Op, x: int) -> int:
    return convert(w, x, op.args[0].type.element, op.attr)


def convert(w: Writer, x: int, source: DType, to: DType) -> int:
    if source is to:
        return x
    if source is BOOL:
        return w.op(spv.OpSelect, to, x, w.module.constant(1, to), w.module.constant(0, to))
    if source.is_float and to.is_float:
        return w.convert_float(x, to)
    if source.is_float:
        return w.op(spv.OpConvertFToS if to.kind == "i" else spv.OpConvertFToU, to, x)
    if to.is_float:
        return w.op(spv.OpConvertSToF if source.kind == "i" else spv.OpConvertUToF, to, x)
    return w.resize(x, source, to)


@_handles(ops.BITCAST)
def _bitcast(w: Writer, op: Op, x: int) -> int:
    same = op.args[0].type.element.is_float == op.attr.is_float
    return x if same else w.op(spv.OpBitcast, op.type, x)


@_handles(ops.PACK_HALF)
def _pack_half(w: Writer, op: Op, x: int) -> int:
    return narrow.encode(w, x, op.attr)


@_handles(ops.UNPACK_HALF)
def _unpack_half(w: Writer, op: Op, x: int) -> int:
    return narrow.decode(w, disguised(w, op, [x])[0], 0, op.attr)
