"""The op table: each operation's type rule, effect and reference meaning.

Ops that no pass needs to know, such as the maths functions, are defined in `cubelet.lang` beside
their expansions. A back end lists what it has natively, and the rest is expanded for it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cubelet.ir import meanings
from cubelet.ir.core import Effect, Op, OpCode
from cubelet.ir.types import BOOL, F32, I32, U32, VOID, DType, Type, vector

Rule = Callable[[Sequence[Op], Any], Type]

TABLE: dict[str, OpCode] = {}


def define(name: str, effect: Effect, rule: Rule | None = None, **traits: Any) -> OpCode:
    assert name not in TABLE, f"op {name} is defined twice"
    TABLE[name] = OpCode(name, effect, rule, **traits)
    return TABLE[name]


def like_first(args: Sequence[Op], attr: Any) -> Type:
    return args[0].type


def gives(dtype: DType) -> Rule:
    """`dtype`, in as many lanes as the first operand has."""
    return lambda args, attr: vector(dtype, args[0].type.lanes)


def no_value(args: Sequence[Op], attr: Any) -> Type:
    return VOID


def _named_by_attr(args: Sequence[Op], attr: DType) -> Type:
    return vector(attr, args[0].type.lanes)


def _loaded(args: Sequence[Op], attr: Any) -> Type:
    return vector(attr.dtype.register, args[0].type.lanes)


def pure(
    name: str,
    kinds: str,
    arity: int,
    meaning: Callable[..., Any],
    rule: Rule = like_first,
    **traits: Any,
) -> OpCode:
    """An element-wise op on `arity` operands of one type, whose kind is among `kinds`."""
    return define(name, Effect.PURE, rule, meaning=meaning, kinds=kinds, arity=arity, **traits)


def evaluate(op: Op, args: Sequence[Any]) -> Any:
    """The reference value of a pure op on NumPy arrays of at least one dimension."""
    assert op.code.meaning is not None
    with np.errstate(all="ignore"):
        value = op.code.meaning(*args) if op.attr is None else op.code.meaning(*args, op.attr)
        return np.asarray(value).astype(op.type.element.dtype, copy=False)


# Leaves. Positions have the signature's index type.
CONST = define("const", Effect.LEAF)  # attr: a Python number; every lane of a Vector has it
PARAM = define("param", Effect.LEAF)  # attr: a HostValue. The host wraps or rounds it to the type
UNIT_POS = define("unit_pos", Effect.LEAF)  # flat; a plane is `plane_dim` consecutive units
CUBE_POS = define("cube_pos", Effect.LEAF)  # attr: the axis
POSITION = define("position", Effect.LEAF)  # in an `over` launch. attr: the axis; None: flat

# Values that belong to another op: they stand in its `results` or its region's `params`.
RESULT = define("result", Effect.CONTROL)  # attr: (that op, the position)
CARRIED = define("carried", Effect.CONTROL)

# if(condition): two regions, whose yields are the results.
IF = define("if", Effect.CONTROL)
# for(start, stop, step, *initial): Python's `range`, on one signed type, with a step that is not
# zero. Its region takes (counter, *carried) and yields the next carried values; the results are
# the last of those, or the values of the `break_if` that ends it. attr: True where analysis has
# shown that the step is positive and that the counter cannot overflow.
FOR = define("for", Effect.CONTROL)
# loop(*initial): the same with no counter. attr: True for a user's `while`, which a fault stops.
LOOP = define("loop", Effect.CONTROL)
# break_if(condition, *results)
BREAK_IF = define("break_if", Effect.CONTROL, no_value)

ADD = pure("add", "iuf", 2, np.add, commutative=True)
SUB = pure("sub", "iuf", 2, np.subtract)
MUL = pure("mul", "iuf", 2, np.multiply, commutative=True)
NEG = pure("neg", "iuf", 1, np.negative)
ABS = pure("abs", "if", 1, np.abs)
DIV = pure("div", "f", 2, np.divide)
FLOORDIV = pure("floordiv", "iuf", 2, np.floor_divide)  # an integer over zero gives zero
MOD = pure("mod", "iuf", 2, np.mod)  # likewise
QUOT = pure("quot", "iu", 2, np.floor_divide)  # needs a >= 0 and b > 0
REM = pure("rem", "iu", 2, np.mod)  # likewise
MIN = pure("min", "iuf", 2, np.minimum, commutative=True)  # passes NaN on; either zero of ±0
MAX = pure("max", "iuf", 2, np.maximum, commutative=True)
MUL_HI = pure("mul_hi", "iu", 2, meanings.mul_hi, commutative=True)

FMA = pure("fma", "f", 3, meanings.fma)
SQRT = pure("sqrt", "f", 1, np.sqrt)
FLOOR = pure("floor", "f", 1, np.floor)
CEIL = pure("ceil", "f", 1, np.ceil)
TRUNC = pure("trunc", "f", 1, np.trunc)
ROUND = pure("round", "f", 1, np.rint)
COPYSIGN = pure("copysign", "f", 2, np.copysign)
IS_NAN = pure("is_nan", "f", 1, np.isnan, gives(BOOL))

# The special-function instructions of GPUs, on f32, as accurate as the hardware makes them.
NATIVE_EXP2 = pure("native_exp2", "f", 1, np.exp2, exact=False)
NATIVE_LOG2 = pure("native_log2", "f", 1, np.log2, exact=False)
NATIVE_SIN = pure("native_sin", "f", 1, np.sin, exact=False)
NATIVE_COS = pure("native_cos", "f", 1, np.cos, exact=False)
NATIVE_RECIP = pure("native_recip", "f", 1, np.reciprocal, exact=False)
NATIVE_RSQRT = pure("native_rsqrt", "f", 1, lambda x: 1 / np.sqrt(x), exact=False)

AND = pure("and", "biu", 2, np.bitwise_and, commutative=True)
OR = pure("or", "biu", 2, np.bitwise_or, commutative=True)
XOR = pure("xor", "biu", 2, np.bitwise_xor, commutative=True)
NOT = pure("not", "biu", 1, np.invert)
SHL = pure("shl", "iu", 2, np.left_shift)  # needs 0 <= b < the width
SHR = pure("shr", "iu", 2, np.right_shift)  # likewise; arithmetic on signed types
COUNT_ONES = pure("count_ones", "iu", 1, meanings.count_ones)
LEADING_ZEROS = pure("leading_zeros", "iu", 1, meanings.leading_zeros)  # the width, for zero
TRAILING_ZEROS = pure("trailing_zeros", "iu", 1, meanings.trailing_zeros)  # likewise
REVERSE_BITS = pure("reverse_bits", "iu", 1, meanings.reverse_bits)

EQ = pure("eq", "biuf", 2, np.equal, gives(BOOL), commutative=True)
NE = pure("ne", "biuf", 2, np.not_equal, gives(BOOL), commutative=True)  # true for NaN
LT = pure("lt", "iuf", 2, np.less, gives(BOOL))
LE = pure("le", "iuf", 2, np.less_equal, gives(BOOL))
SELECT = define("select", Effect.PURE, lambda args, attr: args[1].type, meaning=np.where, arity=3)

# The conditions of bounds and overflow checks, which range analysis tries to prove.
IN_RANGE = pure("in_range", "iu", 2, meanings.in_range, gives(BOOL))  # 0 <= a < b; needs b >= 0
ADD_FITS = pure("add_fits", "i", 2, meanings.fits(np.add), gives(BOOL), commutative=True)
SUB_FITS = pure("sub_fits", "i", 2, meanings.fits(np.subtract), gives(BOOL))
MUL_FITS = pure("mul_fits", "i", 2, meanings.fits(np.multiply), gives(BOOL), commutative=True)

# attr: the type of the result, never bool. `convert` is C's cast: integers wrap, floats round to
# even, and a float that becomes an integer must fit. `saturate` takes any float, NaN to zero.
CONVERT = pure("convert", "biuf", 1, lambda x, to: x, _named_by_attr)
SATURATE = pure("saturate", "f", 1, meanings.saturate, _named_by_attr)
BITCAST = pure("bitcast", "iuf", 1, lambda x, to: x.view(to.dtype), _named_by_attr)
# attr: F16 or BF16. An f32 rounded to even, as the low half of a u32 whose high half is zero;
# and back, from the low half.
PACK_HALF = pure("pack_half", "f", 1, lambda x, to: x.astype(to.dtype).view("u2"), gives(U32))
UNPACK_HALF = pure("unpack_half", "u", 1, lambda x, of: x.astype("u2").view(of.dtype), gives(F32))

# Accesses take (offset, guard, *values), and attr is the Memory. An offset has any signed type.
# A value has the memory's `dtype.register` type: a store keeps an integer's low bits and rounds
# a float to even. A bool is one byte in global memory, and any byte but zero is true.
LOAD = define("load", Effect.READ, _loaded, arity=2)
STORE = define("store", Effect.WRITE, no_value, arity=3)
# 2, 4, 8 or 16 consecutive elements, 16 bytes at most, at an address aligned to their total size.
LOAD_WIDE = define("load_wide", Effect.READ, no_value, arity=2)  # one result an element
STORE_WIDE = define("store_wide", Effect.WRITE, no_value)

# Relaxed, on global and shared memory of any type that the operator takes. They give the old value.
# Of floats, `min` and `max` keep the old value unless the new one compares past it, and `cas`,
# which takes (expected, new), compares bits.
ATOMIC_LOAD = define("atomic_load", Effect.WRITE, _loaded, arity=2)
ATOMIC_STORE = define("atomic_store", Effect.WRITE, no_value, arity=3)
ATOMIC_CAS = define("atomic_cas", Effect.WRITE, _loaded, arity=4)
ATOMIC_SWAP, ATOMIC_ADD, ATOMIC_MIN, ATOMIC_MAX, ATOMIC_AND, ATOMIC_OR, ATOMIC_XOR = (
    define(f"atomic_{name}", Effect.WRITE, _loaded, arity=3)
    for name in ("swap", "add", "min", "max", "and", "or", "xor")
)
ATOMIC_COMBINERS = {
    ATOMIC_ADD: ADD,
    ATOMIC_MIN: MIN,
    ATOMIC_MAX: MAX,
    ATOMIC_AND: AND,
    ATOMIC_OR: OR,
    ATOMIC_XOR: XOR,
}
ATOMICS = frozenset({ATOMIC_LOAD, ATOMIC_STORE, ATOMIC_CAS, ATOMIC_SWAP, *ATOMIC_COMBINERS})

SYNC_CUBE = define("sync_cube", Effect.WRITE, no_value)  # orders shared and global memory
SYNC_PLANE = define("sync_plane", Effect.WRITE, no_value)  # the same, for the units that meet
FENCE = define("fence", Effect.WRITE, no_value)  # acquire and release, across the device
UNIFORM_LOAD = define("uniform_load", Effect.WRITE, _loaded, arity=2)  # between two `sync_cube`s
CUBE_BARRIERS = frozenset({SYNC_CUBE, UNIFORM_LOAD})

# Plane ops act on the units of a plane that reach them together. attr: True where analysis has
# shown that the whole plane does, else None. A lane is an i32, counted within the plane.
PLANE_SUM, PLANE_PROD, PLANE_MIN, PLANE_MAX, PLANE_INCLUSIVE_SUM, PLANE_EXCLUSIVE_SUM = (
    define(f"plane_{name}", Effect.PLANE, like_first, kinds="iuf", arity=1)
    for name in ("sum", "prod", "min", "max", "inclusive_sum", "exclusive_sum")
)
PLANE_COMBINERS = {PLANE_SUM: ADD, PLANE_PROD: MUL, PLANE_MIN: MIN, PLANE_MAX: MAX}
PLANE_ALL = define("plane_all", Effect.PLANE, like_first, kinds="b", arity=1)
PLANE_ANY = define("plane_any", Effect.PLANE, like_first, kinds="b", arity=1)
PLANE_ELECT = define("plane_elect", Effect.PLANE, lambda args, attr: BOOL, arity=0)  # the lowest
# (value, lane): the caller's own value where that lane is absent or outside the plane.
PLANE_SHUFFLE = define("plane_shuffle", Effect.PLANE, like_first, arity=2)
# (condition, word): lanes 32 * word and up, as bits. The word is a constant.
PLANE_BALLOT = define("plane_ballot", Effect.PLANE, gives(U32), arity=2)

# What a GPU has, from which the plane ops are expanded. A subgroup holds one or more whole planes.
SUBGROUP_LANE = define("subgroup_lane", Effect.PLANE, lambda args, attr: I32, arity=0)
SUBGROUP_BALLOT = define("subgroup_ballot", Effect.PLANE, gives(U32), arity=2)
SUBGROUP_SHUFFLE = define("subgroup_shuffle", Effect.PLANE, like_first, arity=2)  # 32-bit values

# attr: a Report. check(condition, *values) records a fault where the condition is false.
CHECK = define("check", Effect.REPORT, no_value)
PRINT = define("print", Effect.REPORT, no_value)
COMMENT = define("comment", Effect.REPORT, no_value)  # attr: any text
