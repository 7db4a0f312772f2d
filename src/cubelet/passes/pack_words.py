"""Rewrites the memories that a target cannot access as they are into unsigned words.

Narrow global memories are packed; their element zero is taken to lie in the word at their address
rounded down to four. Other narrow memories get one word an element. An atomic that the target
lacks becomes a compare-and-swap loop. The target features that keep a memory as it is:

| Feature                             | The target has                                   |
|-------------------------------------|--------------------------------------------------|
| `storage_8`, `storage_16`           | loads and stores of that width                   |
| `atomic_64`                         | atomics on i64 and u64                           |
| `atomic_add_f32`, `atomic_add_f64`  | atomic add, load, store and swap on that type    |

The atomic features are about global memory, and about shared memory with `shared_` in front.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from cubelet.errors import CompileError
from cubelet.ir import matrix_ops, ops
from cubelet.ir.builder import Values
from cubelet.ir.core import Kernel, Memory, Op, OpCode
from cubelet.ir.host import Formula
from cubelet.ir.layout import address_of
from cubelet.ir.rewriter import Rewriter
from cubelet.ir.signature import TensorArgument
from cubelet.ir.types import BOOL, I32, U32, U64, DType

_NATIVE_FLOAT_ATOMICS = {ops.ATOMIC_ADD, ops.ATOMIC_LOAD, ops.ATOMIC_STORE, ops.ATOMIC_SWAP}
_READS = {ops.LOAD, ops.UNIFORM_LOAD, ops.ATOMIC_LOAD}
_ON_BITS = {ops.STORE, ops.ATOMIC_STORE, ops.ATOMIC_SWAP, ops.ATOMIC_CAS}


def pack_words(kernel: Kernel) -> Kernel:
    memories = kernel.memories()
    # Aliases go together, as WGSL gives them one binding of one type.
    atomics: dict[object, set[OpCode]] = {}
    for memory, codes in memories.items():
        atomics.setdefault(alias_group(memory, kernel), set()).update(codes & ops.ATOMICS)
    words = {
        memory: _as_words(memory)
        for memory in memories
        if not _is_native(memory, atomics[alias_group(memory, kernel)], kernel)
    }
    if not words:
        return kernel
    packer = _Packer(kernel, words)
    packer.inline(kernel.body)
    offsets = {words.get(memory, memory): at for memory, at in kernel.shared_offsets.items()}
    return packer.finish(shared_offsets=offsets)


def alias_group(memory: Memory, kernel: Kernel) -> object:
    """A key that is equal for memories that may overlap."""
    return memory if memory.argument is None else _tensor_of(memory, kernel).alias_group


def _tensor_of(memory: Memory, kernel: Kernel) -> TensorArgument:
    assert memory.argument is not None
    tensor = kernel.signature.arguments[memory.argument]
    assert isinstance(tensor, TensorArgument)
    return tensor


def _is_native(memory: Memory, atomics: set[OpCode], kernel: Kernel) -> bool:
    dtype, features = memory.dtype, kernel.target.features
    if dtype.bits < 32:
        return not atomics and f"storage_{dtype.bits}" in features
    if not atomics:
        return True
    prefix = "shared_" if memory.space == "shared" else ""
    if atomics <= _NATIVE_FLOAT_ATOMICS and f"{prefix}atomic_add_{dtype}" in features:
        return True
    if dtype.bits == 64 and f"{prefix}atomic_64" not in features:
        ops_on_it = (op for op in kernel.body.walk() if op.attr is memory)
        raise CompileError(
            f"this device has no 64-bit atomics on {memory.space} memory",
            max(ops_on_it, key=lambda op: op.code in atomics).location,
            f"give {memory.name!r} a 32-bit type",
        )
    return dtype.is_integer


def _as_words(memory: Memory) -> Memory:
    word = U64 if memory.dtype.bits == 64 else U32
    data = memory.data
    if data is not None:
        data = np.ascontiguousarray(data).view(f"u{data.itemsize}").astype(word.dtype)
    return dataclasses.replace(memory, dtype=word, data=data, align=max(memory.align, 4))


def _elements_per_word(memory: Memory) -> int:
    return max(1, 4 // memory.dtype.itemsize) if memory.space == "global" else 1


class _Packer(Rewriter):
    def __init__(self, kernel: Kernel, words: dict[Memory, Memory]) -> None:
        super().__init__(kernel)
        self._words = words

    def rewrite(self, op: Op, args: list[Op]) -> Op | Values | None:
        memory = op.attr
        if type(memory) is not Memory or memory not in self._words:
            return self.copy(op, args)
        if op.code in (matrix_ops.MATRIX_LOAD, matrix_ops.MATRIX_STORE):
            return self._access_matrix(op, args)
        offset, guard, *values = args
        if op.code is ops.LOAD_WIDE:
            return self._load_wide(memory, offset, guard, len(op.results))
        if op.code is ops.STORE_WIDE:
            self._store_wide(memory, offset, guard, values)
            return None
        return self._access(op.code, memory, offset, guard, values)

    def _access_matrix(self, op: Op, args: list[Op]) -> Op:
        """A native matrix access keeps its element type, which a widened array no longer has."""
        memory = op.attr
        if memory.dtype.bits >= 32:
            memory = self._words[memory]
        elif memory.space != "global":
            problem = f"{memory.name!r} cannot have both matrix accesses and {memory.dtype} atomics"
            raise CompileError(problem, op.location, "give it a 32-bit type")
        return self.builder.emit(op.code, *args, attr=memory, type=op.type)

    def _encode(self, value: Op, dtype: DType) -> Op:
        """The bits that memory holds for `value`, with zeros above them."""
        b = self.builder
        if dtype.bits >= 32:
            return b.emit(ops.BITCAST, value, attr=U64 if dtype.bits == 64 else U32)
        if dtype.is_float:
            return b.emit(ops.PACK_HALF, value, attr=dtype)
        bits = b.convert(value, U32)
        return bits if dtype is BOOL else b.with_const(ops.AND, bits, (1 << dtype.bits) - 1)

    def _decode(self, bits: Op, dtype: DType) -> Op:
        """The value in the low end of `bits`."""
        b = self.builder
        if dtype.bits >= 32:
            return b.emit(ops.BITCAST, bits, attr=dtype)
        if dtype.is_float:
            return b.emit(ops.UNPACK_HALF, bits, attr=dtype)
        if dtype.kind == "i":
            raised = b.convert(b.with_const(ops.SHL, bits, 32 - dtype.bits), I32)
            return b.with_const(ops.SHR, raised, 32 - dtype.bits)
        low = b.with_const(ops.AND, bits, (1 << dtype.bits) - 1)
        return b.with_const(ops.NE, low, 0) if dtype is BOOL else b.convert(low, I32)

    def _locate(self, memory: Memory, offset: Op) -> tuple[Op, Op]:
        """The offset of an element's word, and how many bits up the element lies in it."""
        b, per_word = self.builder, _elements_per_word(memory)
        if per_word == 1:
            return offset, b.const(0, self._words[memory].dtype)
        if not _tensor_of(memory, self.kernel).aligned:
            address = address_of(memory)
            element = Formula("floordiv", address, memory.dtype.itemsize)
            word_start = Formula("mul", Formula("floordiv", address, 4), -per_word)
            skipped = b.param(Formula("add", element, word_start), offset.type.element)
            offset = b.emit(ops.ADD, offset, skipped)
        place = b.with_const(ops.AND, b.convert(offset, U32), per_word - 1)
        shift = b.with_const(ops.MUL, place, memory.dtype.bits)
        return b.with_const(ops.FLOORDIV, offset, per_word), shift

    def _access(
        self, code: OpCode, memory: Memory, offset: Op, guard: Op, values: Sequence[Op]
    ) -> Op | None:
        b, dtype, words = self.builder, memory.dtype, self._words[memory]
        offset, shift = self._locate(memory, offset)
        is_packed = _elements_per_word(memory) > 1

        def access(code: OpCode, *operands: Op) -> Op:
            return b.emit(code, offset, guard, *operands, attr=words)

        def element_of(word: Op) -> Op:
            return self._decode(b.emit(ops.SHR, word, shift), dtype)

        if code in _READS:
            return element_of(access(code))
        if code in _ON_BITS and not is_packed:
            old = access(code, *(self._encode(value, dtype) for value in values))
            return None if code in (ops.STORE, ops.ATOMIC_STORE) else element_of(old)

        ones = b.const((1 << dtype.bits) - 1, words.dtype)
        others = b.not_(b.emit(ops.SHL, ones, shift))
        if code is ops.STORE:
            # Unlike a compare-and-swap loop, these two never wait for an answer or for neighbours.
            access(ops.ATOMIC_AND, others)
            access(ops.ATOMIC_OR, b.emit(ops.SHL, self._encode(values[0], dtype), shift))
            return None

        def updated(word: Op) -> Op:
            old_bits = b.emit(ops.AND, b.emit(ops.SHR, word, shift), ones)
            bits = b.emit(ops.SHL, self._combine(code, dtype, old_bits, values), shift)
            return b.emit(ops.OR, b.emit(ops.AND, word, others), bits)

        old = self._compare_and_swap(access, updated)
        return None if code is ops.ATOMIC_STORE else element_of(old)

    def _compare_and_swap(self, access: Callable[..., Op], updated: Callable[[Op], Op]) -> Op:
        """Replaces a word by `updated` of it, atomically, and gives the old word."""
        b = self.builder

        def attempt(seen: Op) -> Values:
            new = updated(seen)
            (found,) = b.if_(
                b.emit(ops.EQ, new, seen),
                lambda: [seen],
                lambda: [access(ops.ATOMIC_CAS, seen, new)],
            )
            b.emit(ops.BREAK_IF, b.emit(ops.EQ, found, seen), seen)
            return [found]

        return b.loop([access(ops.ATOMIC_LOAD)], attempt)[0]

    def _combine(self, code: OpCode, dtype: DType, old_bits: Op, values: Sequence[Op]) -> Op:
        """The bits that an atomic leaves in an element."""
        b, new_bits = self.builder, self._encode(values[-1], dtype)
        old, new = self._decode(old_bits, dtype), self._decode(new_bits, dtype)
        if code is ops.ATOMIC_CAS:
            held = self._encode(old, dtype) if dtype is BOOL else old_bits
            replaces = b.emit(ops.EQ, held, self._encode(values[0], dtype))
        elif code is ops.ATOMIC_MIN:
            replaces = b.emit(ops.LT, new, old)
        elif code is ops.ATOMIC_MAX:
            replaces = b.emit(ops.LT, old, new)
        elif code in ops.ATOMIC_COMBINERS:
            return self._encode(b.emit(ops.ATOMIC_COMBINERS[code], old, values[0]), dtype)
        else:
            return new_bits
        return b.emit(ops.SELECT, replaces, new_bits, old_bits)

    def _words_in(self, memory: Memory, count: int) -> int:
        """How many words `count` elements fill, if one access can move them; else zero."""
        words = count // _elements_per_word(memory)
        return words if memory.space == "global" or memory.dtype.bits >= 32 else 0

    def _load_wide(self, memory: Memory, offset: Op, guard: Op, count: int) -> Values:
        b, words, per_word = self.builder, self._words[memory], _elements_per_word(memory)
        word_count = self._words_in(memory, count)
        if not word_count:
            offsets = (b.with_const(ops.ADD, offset, k) for k in range(count))
            loaded = (self._access(ops.LOAD, memory, at, guard, ()) for at in offsets)
            return [value for value in loaded if value]
        offset, _ = self._locate(memory, offset)
        if word_count == 1:
            held: Values = [b.emit(ops.LOAD, offset, guard, attr=words)]
        else:
            types = [words.dtype] * word_count
            held = b.emit_results(ops.LOAD_WIDE, types, offset, guard, attr=words)
        return [
            self._decode(b.with_const(ops.SHR, word, k * memory.dtype.bits), memory.dtype)
            for word in held
            for k in range(per_word)
        ]

    def _store_wide(self, memory: Memory, offset: Op, guard: Op, values: Sequence[Op]) -> None:
        b, words, per_word = self.builder, self._words[memory], _elements_per_word(memory)
        word_count = self._words_in(memory, len(values))
        if not word_count:
            for k, value in enumerate(values):
                self._access(ops.STORE, memory, b.with_const(ops.ADD, offset, k), guard, [value])
            return
        held = [b.const(0, words.dtype)] * word_count
        for k, value in enumerate(values):
            word, place = divmod(k, per_word)
            bits = self._encode(value, memory.dtype)
            placed = b.with_const(ops.SHL, bits, place * memory.dtype.bits)
            held[word] = b.emit(ops.OR, held[word], placed)
        code = ops.STORE if word_count == 1 else ops.STORE_WIDE
        b.emit(code, self._locate(memory, offset)[0], guard, *held, attr=words)
