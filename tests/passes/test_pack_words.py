"""What the pass leaves and what it changes. The conformance suite runs what it makes."""

import pytest

from cubelet.errors import CompileError
from cubelet.ir import ops
from cubelet.ir.core import Memory
from cubelet.ir.signature import TensorArgument
from cubelet.ir.types import BF16, BOOL, F32, F64, I16, I32, U8, U32, U64
from cubelet.passes.pack_words import pack_words
from tests.passes.support import Sketch, count_ops, make_target, tensor


def sketch(dtype, *features, aligned=True):
    argument = TensorArgument("x", dtype, 1, 0, True, aligned, alias_group=0)
    return Sketch(make_target("spirv", features=features), arguments=(argument, argument))


def accesses(kernel):
    assert not count_ops(kernel, ops.CHECK)
    return [(op.code, op.attr.dtype) for op in kernel.body.walk() if type(op.attr) is Memory]


@pytest.mark.parametrize(
    ("dtype", "code", "features"),
    [
        (F32, ops.STORE, ()),
        (I32, ops.ATOMIC_MIN, ()),
        (U8, ops.STORE, ("storage_8",)),
        (BF16, ops.STORE, ("storage_16",)),
        (F32, ops.ATOMIC_ADD, ("atomic_add_f32",)),
    ],
    ids=str,
)
def test_what_the_target_has_is_left(dtype, code, features):
    s = sketch(dtype, *features)
    s.put(tensor(0, dtype), s.unit(), 1, code)
    assert pack_words(s.kernel()) is s.kernel()


def test_a_narrow_store_leaves_its_neighbours():
    s = sketch(U8, aligned=False)
    s.put(tensor(0, U8), s.unit(), 1)
    assert accesses(pack_words(s.kernel())) == [(ops.ATOMIC_AND, U32), (ops.ATOMIC_OR, U32)]


@pytest.mark.parametrize(
    ("dtype", "count", "expected"),
    [
        (BOOL, 4, [ops.LOAD, ops.STORE]),
        (U8, 16, [ops.LOAD_WIDE, ops.STORE_WIDE]),
        (BF16, 8, [ops.LOAD_WIDE, ops.STORE_WIDE]),
    ],
    ids=str,
)
def test_wide_accesses_move_whole_words(dtype, count, expected):
    s, x = sketch(dtype), tensor(0, dtype)
    offset = s.mul(s.unit(), count)
    values = s.emit_results(ops.LOAD_WIDE, [dtype.register] * count, offset, s.true, attr=x)
    s.emit(ops.STORE_WIDE, offset, s.true, *reversed(values), attr=x)
    assert accesses(pack_words(s.kernel())) == [(code, U32) for code in expected]


def test_a_narrow_shared_array_gets_a_word_an_element():
    s = sketch(I16)
    s.put(Memory("shared", I16, "tile", 10, 2), s.unit(), 1)
    packed = pack_words(s.kernel())
    assert accesses(packed) == [(ops.STORE, U32)]
    assert [memory.size for memory in packed.memories()] == [10]


def test_a_missing_atomic_is_a_loop_and_aliases_change_type_with_it():
    s = sketch(F64, "atomic_64", "atomic_add_f64")
    s.put(tensor(0, F64), 0, s.get(tensor(1, F64), 1), ops.ATOMIC_MAX)
    packed = pack_words(s.kernel())
    assert accesses(packed) == [(ops.LOAD, U64), (ops.ATOMIC_LOAD, U64), (ops.ATOMIC_CAS, U64)]
    assert count_ops(packed, ops.LOOP) == 1


def test_wide_atomics_that_cannot_be_emulated_are_refused():
    s = sketch(U64, "atomic_64")
    s.put(Memory("shared", U64, "counts", 4, 8), 0, 1, ops.ATOMIC_ADD)
    with pytest.raises(CompileError, match="no 64-bit atomics on shared memory"):
        pack_words(s.kernel())
