"""The pure ops in LLVM, on scalars and vectors alike."""

from __future__ import annotations

from cubelet.codegen.llvm.writer import (
    Value,
    Writer,
    constant,
    mangled,
    register_type,
    stored_type,
    with_element,
)
from cubelet.ir import ops
from cubelet.ir.core import Kernel, Op
from cubelet.ir.types import BF16, BOOL, DType, Type

# The spelling for signed, unsigned or bool, and float operands.
_INSTRUCTIONS = {
    ops.ADD: ("add", "add", "fadd"),
    ops.SUB: ("sub", "sub", "fsub"),
    ops.MUL: ("mul", "mul", "fmul"),
    ops.DIV: ("", "", "fdiv"),
    ops.AND: ("and", "and", ""),
    ops.OR: ("or", "or", ""),
    ops.XOR: ("xor", "xor", ""),
    ops.SHL: ("shl", "shl", ""),
    ops.SHR: ("ashr", "lshr", ""),
}
_COMPARISONS = {
    ops.EQ: ("icmp eq", "icmp eq", "fcmp oeq"),
    ops.NE: ("icmp ne", "icmp ne", "fcmp une"),
    ops.LT: ("icmp slt", "icmp ult", "fcmp olt"),
    ops.LE: ("icmp sle", "icmp ule", "fcmp ole"),
    ops.IN_RANGE: ("icmp ult", "icmp ult", ""),
}
_INTRINSICS = {
    ops.MIN: ("smin", "umin", "minimum"),
    ops.MAX: ("smax", "umax", "maximum"),
    ops.SQRT: ("", "", "sqrt"),
    ops.FLOOR: ("", "", "floor"),
    ops.CEIL: ("", "", "ceil"),
    ops.TRUNC: ("", "", "trunc"),
    ops.ROUND: ("", "", "roundeven"),
    ops.COPYSIGN: ("", "", "copysign"),
    ops.FMA: ("", "", "fma"),
    ops.COUNT_ONES: ("ctpop", "ctpop", ""),
    ops.REVERSE_BITS: ("bitreverse", "bitreverse", ""),
}
_COLUMN = {"i": 0, "u": 1, "b": 1, "f": 2}
_FALSE = constant("i1", 0)


def column_of(dtype: DType) -> int:
    """Which of (signed, unsigned, float) spellings `dtype` takes."""
    return _COLUMN[dtype.kind]


class Arithmetic(Writer):
    """The op `name` is spelled by the method `op_name(op, *operands)`, or else by a table."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__()
        self.kernel = kernel
        # Never `nnan` or `ninf`: they would make the tests for special values undefined.
        fast = kernel.signature.fast_math
        self.float_flags = "contract reassoc arcp nsz" if fast else "contract"

    @classmethod
    def spells(cls, op: Op) -> bool:
        code = op.code
        in_table = code in _INSTRUCTIONS or code in _COMPARISONS or code in _INTRINSICS
        return in_table or hasattr(cls, f"op_{code.name}")

    def type_of(self, type: Type) -> str:
        return register_type(type)

    def as_bool(self, bits: Value) -> Value:
        """The value of an IR bool, from LLVM's `i1`s."""
        return bits

    def as_bits(self, value: Value) -> Value:
        """LLVM's `i1`s, from the value of an IR bool."""
        return value

    def from_table(self, op: Op, *args: Value) -> Value:
        code, dtype = op.code, op.args[0].type.element
        column = _COLUMN[dtype.kind]
        if code in _COMPARISONS:
            return self.as_bool(self.compare(_COMPARISONS[code][column], *args))
        if code in _INTRINSICS:
            return self.intrinsic(_INTRINSICS[code][column], *args)
        instruction = _INSTRUCTIONS[code][column]
        if dtype.is_float:
            instruction += " " + self.float_flags
        value = self.binary(instruction, *args)
        if code in (ops.SHL, ops.SHR) and op.args[1].code is not ops.CONST:
            return self.freeze(value)
        return value

    def freeze(self, value: Value) -> Value:
        """Where the IR gives an unspecified value LLVM gives poison, which would spread."""
        return self.let(value.type, f"freeze {value}")

    def op_neg(self, op: Op, x: Value) -> Value:
        if op.type.element.is_float:
            return self.let(x.type, f"fneg {x}")
        return self.binary("sub", constant(x.type, 0), x)

    def op_abs(self, op: Op, x: Value) -> Value:
        if op.type.element.is_float:
            return self.intrinsic("fabs", x)
        return self.intrinsic("abs", x, _FALSE)

    def op_not(self, op: Op, x: Value) -> Value:
        return self.binary("xor", x, -1)

    def op_quot(self, op: Op, x: Value, y: Value) -> Value:
        return self.binary("udiv", x, self.divisor(op, y))

    def op_rem(self, op: Op, x: Value, y: Value) -> Value:
        return self.binary("urem", x, self.divisor(op, y))

    def divisor(self, op: Op, y: Value) -> Value:
        """Never zero, since nothing may trap."""
        if op.args[1].code is ops.CONST and op.args[1].attr:
            return y
        return self.intrinsic("umax", y, constant(y.type, 1))

    def op_mul_hi(self, op: Op, x: Value, y: Value) -> Value:
        dtype = op.type.element
        extend = "sext" if dtype.kind == "i" else "zext"
        x, y = (self.cast(extend, value, f"i{2 * dtype.bits}") for value in (x, y))
        high = self.binary("lshr", self.binary("mul", x, y), dtype.bits)
        return self.cast("trunc", high, stored_type(dtype))

    def op_leading_zeros(self, op: Op, x: Value) -> Value:
        return self.intrinsic("ctlz", x, _FALSE)

    def op_trailing_zeros(self, op: Op, x: Value) -> Value:
        return self.intrinsic("cttz", x, _FALSE)

    def op_is_nan(self, op: Op, x: Value) -> Value:
        return self.as_bool(self.compare("fcmp uno", x, x))

    def op_select(self, op: Op, condition: Value, x: Value, y: Value) -> Value:
        return self.select(self.as_bits(condition), x, y)

    def op_add_fits(self, op: Op, x: Value, y: Value) -> Value:
        flag = with_element(x.type, "i1")
        name = f"llvm.s{op.code.name.removesuffix('_fits')}.with.overflow.{mangled(x.type)}"
        pair = self.call(f"{{{x.type}, {flag}}}", name, x, y)
        return self.as_bool(self.binary("xor", self.let(flag, f"extractvalue {pair}, 1"), 1))

    op_sub_fits = op_mul_fits = op_add_fits

    def op_convert(self, op: Op, x: Value) -> Value:
        source, result = op.args[0].type.element, op.type.element
        element = stored_type(result)
        if source is BOOL:
            x = self.as_bits(x)
        if source.is_float and result.is_float:
            return self.cast("fpext" if result.bits > source.bits else "fptrunc", x, element)
        if source.is_float:
            return self.freeze(self.cast("fptosi" if result.kind == "i" else "fptoui", x, element))
        if result.is_float:
            return self.cast("sitofp" if source.kind == "i" else "uitofp", x, element)
        if result.bits < source.bits:
            return self.cast("trunc", x, element)
        return self.cast("sext" if source.kind == "i" else "zext", x, element)

    def op_saturate(self, op: Op, x: Value) -> Value:
        result = op.type.element
        narrow = with_element(x.type, f"i{op.attr.bits}")
        name = "fptosi" if result.kind == "i" else "fptoui"
        return self.call(narrow, f"llvm.{name}.sat.{mangled(narrow)}.{mangled(x.type)}", x)

    def op_bitcast(self, op: Op, x: Value) -> Value:
        return self.cast("bitcast", x, stored_type(op.type.element))

    def op_pack_half(self, op: Op, x: Value) -> Value:
        return self.cast("zext", self.narrow(x, op.attr), "i32")

    def op_unpack_half(self, op: Op, x: Value) -> Value:
        return self.widen(self.cast("trunc", x, "i16"), op.attr)

    def widen(self, stored: Value, dtype: DType) -> Value:
        """The register value of elements that were loaded as `stored_type(dtype)`."""
        if dtype.bits >= 32:
            return stored
        if dtype is BOOL:
            return self.as_bool(self.compare("icmp ne", stored, 0))
        if dtype.is_integer:
            return self.cast("sext" if dtype.kind == "i" else "zext", stored, "i32")
        if dtype is BF16:
            bits = self.binary("shl", self.cast("zext", stored, "i32"), 16)
            return self.cast("bitcast", bits, "float")
        return self.cast("fpext", self.cast("bitcast", stored, "half"), "float")

    def narrow(self, value: Value, dtype: DType) -> Value:
        """The inverse of `widen`."""
        if dtype.bits >= 32:
            return value
        if dtype is BOOL:
            return self.cast("zext", self.as_bits(value), "i8")
        if dtype.is_integer:
            return self.cast("trunc", value, stored_type(dtype))
        if dtype is BF16:
            return self._round_to_bfloat(value)
        return self.cast("bitcast", self.cast("fptrunc", value, "half"), "i16")

    def _round_to_bfloat(self, value: Value) -> Value:
        """In integers: LLVM's own conversion calls a library on most processors."""
        bits = self.cast("bitcast", value, "i32")
        odd = self.binary("and", self.binary("lshr", bits, 16), 1)
        rounded = self.binary("add", bits, self.binary("add", odd, 0x7FFF))
        quiet = self.binary("or", bits, 0x40_0000)
        chosen = self.select(self.compare("fcmp uno", value, value), quiet, rounded)
        return self.cast("trunc", self.binary("lshr", chosen, 16), "i16")
