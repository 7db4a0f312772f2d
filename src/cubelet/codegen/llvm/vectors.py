"""Vectors on the CPU: the lane ops, masks, and the arithmetic that LLVM would do lane by lane."""

from __future__ import annotations

from collections.abc import Iterable

from cubelet.codegen.llvm import masked_copy
from cubelet.codegen.llvm.generator import Generator
from cubelet.codegen.llvm.writer import (
    Value,
    constant,
    lanes_of,
    mangled,
    register_type,
    split_type,
    stored_type,
    zero,
)
from cubelet.ir import ops
from cubelet.ir.core import Kernel, Op
from cubelet.ir.types import BOOL, F16, DType, Type
from cubelet.passes.widen.lanes import CACHE_LINE, takes_masks

_PAGE = 4096
_BEFORE = {ops.MIN: "fcmp olt", ops.MAX: "fcmp ogt"}


class VectorGenerator(Generator):
    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.features = kernel.target.features
        self.has_streamed = False
        # Without mask registers, LLVM packs `i1` vectors into bytes at the end of every block.
        self._wide_masks = "mask_registers" not in self.features

    def type_of(self, type: Type) -> str:
        if type.element is BOOL and type.lanes > 1 and self._wide_masks:
            return lanes_of("i32", type.lanes)
        return register_type(type)

    def as_bool(self, bits: Value) -> Value:
        return self.cast("sext", bits, "i32") if self._wide_masks and bits.type != "i1" else bits

    def as_bits(self, value: Value) -> Value:
        return value if split_type(value.type)[0] == "i1" else self.compare("icmp slt", value, 0)

    def shuffle(self, first: Value, second: Value, places: Iterable[int]) -> Value:
        numbers = [f"i32 {place}" for place in places]
        type = lanes_of(split_type(first.type)[0], len(numbers))
        mask = f"<{len(numbers)} x i32> <{', '.join(numbers)}>"
        return self.let(type, f"shufflevector {first}, {second}, {mask}")

    def op_splat(self, op: Op, x: Value) -> Value:
        type = self.type_of(op.type)
        x = self.cast("sext", x, split_type(type)[0])
        first = self.let(type, f"insertelement {type} poison, {x}, i32 0")
        everywhere = zero(lanes_of("i32", op.attr))
        return self.let(type, f"shufflevector {first}, {type} poison, {everywhere}")

    def op_extract(self, op: Op, x: Value, lane: Value) -> Value:
        element = self.let(split_type(x.type)[0], f"extractelement {x}, {lane}")
        return self.as_bits(element) if op.type is BOOL else element

    def op_permute(self, op: Op, x: Value, y: Value) -> Value:
        return self.shuffle(x, y, op.attr)

    def op_any_lane(self, op: Op, mask: Value) -> Value:
        lanes, register = op.args[0].type.lanes, 8 if "vector256" in self.features else 4
        while self._wide_masks and lanes > register:
            lanes //= 2
            halves = (self.shuffle(mask, mask, range(k, k + lanes)) for k in (0, lanes))
            mask = self.binary("or", *halves)
        return self.compare("icmp ne", self._packed(mask), 0)

    def op_lane_bits(self, op: Op, mask: Value) -> Value:
        return self.cast("zext", self._packed(mask), "i64")

    def _packed(self, mask: Value) -> Value:
        word = f"i{split_type(mask.type)[1]}"
        return self.let(word, f"bitcast {self.as_bits(mask)} to {word}")

    def op_likely(self, op: Op, condition: Value) -> Value:
        return condition

    def op_load_lanes(self, op: Op, offset: Value, guard: Value) -> Value:
        memory, address = op.attr, self.address(op)
        if _is_unguarded(op):
            return self.widen(self.load(memory, address, op.type.lanes), memory.dtype)
        if takes_masks(self.kernel.target, memory.dtype):
            return self._masked_load("load", op, address, guard)
        return self.widen(self._load_some(op, address, guard), memory.dtype)

    def op_store_lanes(self, op: Op, offset: Value, guard: Value, value: Value) -> None:
        if _is_unguarded(op):
            self.store(op.attr, self.address(op), self.narrow(value, op.attr.dtype))
        elif takes_masks(self.kernel.target, op.attr.dtype):
            self._masked_store("store", op, self.address(op), guard, value)
        else:
            staged = self._staged(self.narrow(value, op.attr.dtype))
            self._copy_some(op, self.address(op), staged, self.op_lane_bits(op, guard))

    def _load_some(self, op: Op, address: Value, guard: Value) -> Value:
        dtype, bits = op.attr.dtype, self.op_lane_bits(op, guard)
        blank = zero(lanes_of(stored_type(dtype), op.type.lanes))

        def copy() -> list[Value]:
            self._copy_some(op, staged := self._staged(blank), address, bits)
            return [self.let(blank.type, f"load {blank.type}, {staged}, align 1")]

        def load_all() -> list[Value]:
            loaded = self.let(blank.type, f"load volatile {blank.type}, {address}, align 1")
            return [self.select(self.as_bits(guard), loaded, blank)]

        if "x86" not in self.features:
            return copy()[0]
        # x86 protects only whole pages, so a load within that of a wanted element cannot fault.
        within = self.binary("and", self.cast("ptrtoint", address, "i64"), _PAGE - 1)
        fits = self.compare("icmp ule", within, _PAGE - op.type.lanes * dtype.itemsize)
        is_safe = self.binary("and", fits, self.compare("icmp ne", bits, 0))
        return self.if_else(is_safe, load_all, copy, ", !prof !0")[0]

    def _staged(self, vector: Value) -> Value:
        with self.at_entry():
            place = self.let("ptr", f"alloca {vector.type}, align 16")
        self.do(f"store {vector}, {place}, align 1")
        return place

    def _copy_some(self, op: Op, target: Value, source: Value, bits: Value) -> None:
        self.declarations[masked_copy.NAME] = masked_copy.TEXT
        shift = constant("i64", op.attr.dtype.itemsize.bit_length() - 1)
        function = f"{masked_copy.CONVENTION} void @{masked_copy.NAME}"
        self.do(f"call {function}({target}, {source}, {bits}, {shift})")

    def op_stream_lanes(
        self, op: Op, offset: Value, guard: Value, value: Value, bypass: Value
    ) -> None:
        address, stored = self.address(op), self.narrow(value, op.attr.dtype)
        align = min(op.args[2].type.lanes * op.attr.dtype.itemsize, CACHE_LINE)
        excess = self.binary("and", self.cast("ptrtoint", address, "i64"), align - 1)

        def stream() -> list[Value]:
            self.do(f"store {stored}, {address}, align {align}, !nontemporal !{{i32 1}}")
            return []

        is_possible = self.binary("and", bypass, self.compare("icmp eq", excess, 0))
        self.if_else(is_possible, stream, lambda: self.store(op.attr, address, stored))
        self.has_streamed = True

    def op_load(self, op: Op, offset: Value, guard: Value) -> Value:
        if op.type.lanes == 1:
            return super().op_load(op, offset, guard)
        return self._masked_load("gather", op, self._addresses(op, offset), guard)

    def op_store(self, op: Op, offset: Value, guard: Value, value: Value) -> None:
        if op.args[0].type.lanes == 1:
            super().op_store(op, offset, guard, value)
        else:
            self._masked_store("scatter", op, self._addresses(op, offset), guard, value)

    def _addresses(self, op: Op, offsets: Value) -> Value:
        element, root = stored_type(op.attr.dtype), self.root_of(op.attr)
        type = lanes_of("ptr", op.args[0].type.lanes)
        return self.let(type, f"getelementptr {element}, {root}, {offsets}")

    def _masked_load(self, name: str, op: Op, address: Value, guard: Value) -> Value:
        dtype = op.attr.dtype
        type = lanes_of(stored_type(dtype), op.type.lanes)
        function = f"llvm.masked.{name}.{mangled(type)}.{mangled(address.type)}"
        align = constant("i32", dtype.itemsize)
        loaded = self.call(type, function, address, align, self.as_bits(guard), zero(type))
        return self.widen(loaded, dtype)

    def _masked_store(self, name: str, op: Op, address: Value, guard: Value, value: Value) -> None:
        stored = self.narrow(value, op.attr.dtype)
        function = f"llvm.masked.{name}.{mangled(stored.type)}.{mangled(address.type)}"
        align = constant("i32", op.attr.dtype.itemsize)
        self.call("void", function, stored, address, align, self.as_bits(guard))

    def op_min(self, op: Op, x: Value, y: Value) -> Value:
        if not op.type.element.is_float or "x86" not in self.features:
            return self.from_table(op, x, y)
        # x86 gives its second operand if either is NaN, and LLVM would also order the zeros.
        chosen = self.select(self.compare(_BEFORE[op.code], y, x), y, x)
        if op.args[1].code is ops.CONST and op.args[1].attr == op.args[1].attr:
            return chosen
        return self.select(self.compare("fcmp uno", y, y), y, chosen)

    op_max = op_min

    def op_quot(self, op: Op, x: Value, y: Value) -> Value:
        dtype = op.type.element
        if op.type.lanes == 1 or dtype.bits == 64 or op.args[1].code is ops.CONST:
            return super().op_quot(op, x, y)
        # No vector unit divides integers, but an f64 quotient of two truncates to the right one.
        sign = "s" if dtype.kind == "i" else "u"
        x, y = (self.cast(f"{sign}itofp", value, "double") for value in (x, y))
        return self.freeze(self.cast(f"fpto{sign}i", self.binary("fdiv", x, y), "i32"))

    def op_rem(self, op: Op, x: Value, y: Value) -> Value:
        return self.binary("sub", x, self.binary("mul", self.op_quot(op, x, y), y))

    def widen(self, stored: Value, dtype: DType) -> Value:
        if dtype is not F16 or "f16_conversion" in self.features:
            return super().widen(stored, dtype)
        bits = self.cast("zext", stored, "i32")
        magnitude = self.binary("shl", self.binary("and", bits, 0x7FFF), 13)
        finite = self.binary("fmul", self.cast("bitcast", magnitude, "float"), 2.0**112)
        chosen = self.select(
            self.compare("icmp ult", magnitude, 0x7C00 << 13),
            self.cast("bitcast", finite, "i32"),
            self.binary("or", magnitude, 0x7F80_0000),
        )
        sign = self.binary("shl", self.binary("and", bits, 0x8000), 16)
        return self.cast("bitcast", self.binary("or", chosen, sign), "float")

    def narrow(self, value: Value, dtype: DType) -> Value:
        if dtype is not F16 or "f16_conversion" in self.features:
            return super().narrow(value, dtype)
        bits = self.cast("bitcast", value, "i32")
        magnitude = self.binary("and", bits, 0x7FFF_FFFF)
        # Adding one half leaves a subnormal's rounded bits at the bottom of the sum.
        aligned = self.binary("fadd", self.cast("bitcast", magnitude, "float"), 0.5)
        subnormal = self.binary("sub", self.cast("bitcast", aligned, "i32"), 0x3F00_0000)
        odd = self.binary("and", self.binary("lshr", magnitude, 13), 1)
        rebiased = self.binary("add", self.binary("add", magnitude, odd), 0xFFF - (112 << 23))
        normal = self.binary("lshr", rebiased, 13)
        half = self.intrinsic("umin", normal, constant(bits.type, 0x7C00))
        half = self.select(self.compare("icmp ult", magnitude, 113 << 23), subnormal, half)
        is_nan = self.compare("icmp ugt", magnitude, 0x7F80_0000)
        half = self.select(is_nan, constant(bits.type, 0x7E00), half)
        sign = self.binary("and", self.binary("lshr", bits, 16), 0x8000)
        return self.cast("trunc", self.binary("or", half, sign), "i16")


def _is_unguarded(op: Op) -> bool:
    return op.args[1].code is ops.CONST and bool(op.args[1].attr)
