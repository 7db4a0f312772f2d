"""Elements of 8 and 16 bits, as fields of a 32-bit word."""

from __future__ import annotations

from cubelet.codegen.spirv import spv
from cubelet.codegen.spirv.writer import Writer
from cubelet.ir.types import BF16, BOOL, F16, F32, U16, U32, DType, vector


def decode(w: Writer, word: int, position: int, dtype: DType) -> int:
    """The value of the element at `position` in `word`."""
    if dtype is F16:
        pair = w.op(spv.OpBitcast, vector(F16, 2), word)
        return w.convert_float(w.op(spv.OpCompositeExtract, F16, pair, position), F32)
    if dtype is BF16:
        if position:
            return w.op(spv.OpBitcast, F32, w.with_word(spv.OpBitwiseAnd, word, 0xFFFF0000))
        return w.op(spv.OpBitcast, F32, w.with_word(spv.OpShiftLeftLogical, word, 16))
    if dtype.kind == "i":
        # NVIDIA's compiler (driver 580) takes the result of OpBitFieldSExtract to be small.
        raised = w.with_word(spv.OpShiftLeftLogical, word, 32 - (position + 1) * dtype.bits)
        return w.with_word(spv.OpShiftRightArithmetic, raised, 32 - dtype.bits)
    start, length = w.module.word(position * dtype.bits), w.module.word(dtype.bits)
    field = w.op(spv.OpBitFieldUExtract, U32, word, start, length)
    return w.with_word(spv.OpINotEqual, field, 0, BOOL) if dtype is BOOL else field


def encode(w: Writer, value: int, dtype: DType) -> int:
    """A word whose low bits are `value` narrowed to `dtype`, and whose other bits are zero."""
    if dtype is F16:
        return w.resize(w.op(spv.OpBitcast, U16, w.convert_float(value, F16)), U16, U32)
    if dtype is BF16:
        bits = w.op(spv.OpBitcast, U32, value)
        odd = w.op(spv.OpBitFieldUExtract, U32, bits, w.module.word(16), w.module.word(1))
        rounded = w.op(spv.OpIAdd, U32, w.with_word(spv.OpIAdd, bits, 0x7FFF), odd)
        is_nan, nan = w.op(spv.OpIsNan, BOOL, value), w.with_word(spv.OpBitwiseOr, bits, 1 << 22)
        chosen = w.op(spv.OpSelect, U32, is_nan, nan, rounded)
        return w.with_word(spv.OpShiftRightLogical, chosen, 16)
    if dtype is BOOL:
        return w.op(spv.OpSelect, U32, value, w.module.word(1), w.module.word(0))
    return w.with_word(spv.OpBitwiseAnd, value, (1 << dtype.bits) - 1)
