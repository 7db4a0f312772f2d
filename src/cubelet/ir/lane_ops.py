"""The ops that only widened kernels hold, in which a `Vector` has one lane for each unit.

Every element-wise op takes vectors too. A `load` or `store` with vectors for its offset and guard
is a gather or scatter, and a `select` may choose between whole vectors by one bool.
"""

from __future__ import annotations

from cubelet.ir.core import Effect
from cubelet.ir.ops import define, like_first, no_value
from cubelet.ir.types import BOOL, U64, vector

LANE = define("lane", Effect.LEAF)  # 0, 1, 2, ... in an integer vector

# A call of a CPU kernel runs the work items from one to the other: cubes, or `over` positions.
WORK_BEGIN = define("work_begin", Effect.LEAF)
WORK_END = define("work_end", Effect.LEAF)

SPLAT = define("splat", Effect.PURE, lambda args, lanes: vector(args[0].type.element, lanes))
EXTRACT = define("extract", Effect.PURE, lambda args, attr: args[0].type.element, arity=2)
# attr: for each lane of the result, its place in the two operands laid end to end.
PERMUTE = define(
    "permute", Effect.PURE, lambda args, places: vector(args[0].type.element, len(places)), arity=2
)
ANY_LANE = define("any_lane", Effect.PURE, lambda args, attr: BOOL, arity=1)
LANE_BITS = define("lane_bits", Effect.PURE, lambda args, attr: U64, arity=1)  # lane 0 is bit 0
LIKELY = define("likely", Effect.PURE, like_first, arity=1)  # a bool that is seldom false

# Consecutive elements at a scalar offset, one for each lane of the guard.
LOAD_LANES = define(
    "load_lanes",
    Effect.READ,
    lambda args, memory: vector(memory.dtype.register, args[1].type.lanes),
    arity=2,
)
STORE_LANES = define("store_lanes", Effect.WRITE, no_value, arity=3)
# (offset, guard, value, bypass): the same under a true guard. Where the scalar `bypass` holds, it
# may skip the cache, and other threads see it only after the kernel's call has ended.
STREAM_LANES = define("stream_lanes", Effect.WRITE, no_value, arity=4)
PREFETCH = define("prefetch", Effect.REPORT, no_value, arity=1)  # (offset), which may be anything
