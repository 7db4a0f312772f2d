"""Work that goes on while a unit does: copies, barrier objects and the products of groups.

An op names each memory that it touches by the value of a `READ_ADDRESS` or a `WRITE_ADDRESS`.

A tile lies in shared memory as panels, each `PANEL_BYTES` wide and as tall as the tile. Within a
row of a panel, the number of each 16-byte piece is xor-ed with the row's number modulo 8.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cubelet.ir.core import Effect, Memory, Op
from cubelet.ir.host import Formula, HostValue, Slot
from cubelet.ir.ops import define, no_value
from cubelet.ir.types import BOOL, U32, U64, DType, Type

GROUP_DIM = 128
GROUP_ROWS, GROUP_DEPTH = 64, 16
"""The rows of a group's product, and the terms that one instruction sums."""
PANEL_BYTES, PIECE_BYTES, SWIZZLED_ROWS = 128, 16, 8
STUCK = "a barrier's phase never ended: too few units or copies arrive"
UNFIT_TENSOR = (
    "A tile copy needs a tensor that is not empty, whose address and strides are multiples of "
    "16 bytes, and whose strides are not negative."
)


@dataclass(frozen=True)
class Extent:
    """The part of a tile that is known at compile time. Rows and columns are those in memory."""

    rows: int
    columns: int
    pitch: int
    """The elements from one panel to the next."""
    is_transposed: bool = False

    compares_by_value = True


class TensorMap(NamedTuple):
    """What the copy engine must be told of a tensor argument, to move `rows` of one panel."""

    argument: int
    dtype: DType
    ndim: int
    rows: int

    @property
    def lengths(self) -> list[HostValue]:
        return [Slot("shape", self.argument, axis) for axis in range(self.ndim)]

    @property
    def strides(self) -> list[HostValue]:
        """In bytes, of all axes but the last."""
        slots = (Slot("stride", self.argument, axis) for axis in range(self.ndim - 1))
        return [Formula("mul", slot, self.dtype.itemsize) for slot in slots]


class TileCopy(NamedTuple):
    tensor: TensorMap
    rows: int
    panels: int
    pitch: int
    """The bytes from one panel to the next."""
    cubes: int = 1
    """How many cubes, a whole cluster if several, each fetch a share of the rows for all."""


class Operand(NamedTuple):
    """A factor in shared memory."""

    pitch: int
    is_turned: bool
    """The summed axis runs down the panels, and not along their rows."""


class Product(NamedTuple):
    dtype: DType
    columns: int
    depth: int
    a: Operand | None
    """`None` where the units hold it, as pairs in u32s."""
    b: Operand
    accumulates: bool


def _address(args: Sequence[Op], memory: Memory) -> Type:
    return U32 if memory.space == "shared" else U64


# (offset, guard), and attr is the Memory: the element's address within its space, or under a false
# guard, that of element zero.
READ_ADDRESS = define("read_address", Effect.READ, _address, arity=2)
WRITE_ADDRESS = define("write_address", Effect.WRITE, _address, arity=2)

# (to, source, writes, reads), and attr is the number of elements: 4, 8 or 16 aligned bytes, from
# global to shared memory. Unless it `reads`, it writes zeros.
COPY_ASYNC = define("copy_async", Effect.WRITE, no_value, arity=4)
COMMIT_COPIES = define("commit_copies", Effect.WRITE, no_value, arity=0)
WAIT_COPIES = define("wait_copies", Effect.WRITE, no_value, arity=0)  # attr: batches left pending

# (first barrier), for the whole cube, which then meets. attr: (barriers, arrivals in a phase).
INIT_BARRIERS = define("init_barriers", Effect.WRITE, no_value, arity=1)
ARRIVE = define("arrive", Effect.WRITE, no_value, arity=1)  # attr: at this many cubes' barriers
# (barrier, parity): whether that phase is over. It may sleep for a few microseconds first.
TEST_BARRIER = define("test_barrier", Effect.WRITE, lambda args, attr: BOOL, arity=2)
MILLISECONDS = define("milliseconds", Effect.WRITE, lambda args, attr: U32, arity=0)

# (tile, tensor, barrier or guard, *i32 coordinates, *the map's lengths and strides as i64s), and
# attr is a TileCopy. A load is one arrival at its barrier, made when the tile is whole.
LOAD_TILE = define("load_tile", Effect.WRITE, no_value)
STORE_TILE = define("store_tile", Effect.WRITE, no_value)
WAIT_STORES = define("wait_stores", Effect.WRITE, no_value, arity=0)  # attr: stores left pending

# A group is `GROUP_DIM` consecutive units, which reach each of these ops together.
SYNC_GROUP = define("sync_group", Effect.WRITE, no_value, arity=0)
# attr: (the registers that each unit of the cube starts with, and that this group is to have).
SET_REGISTERS = define("set_registers", Effect.WRITE, no_value, arity=0)
# (b, a or its words, *sums), and attr is a Product. Nothing but another product may use the
# results until they have passed through a wait.
GROUP_MMA = define("group_mma", Effect.WRITE, no_value)
GROUP_WAIT = define("group_wait", Effect.WRITE, no_value)  # (*sums). attr: products left pending
# (one of the sums): on the `check` device, stands before their use.
SUMS_READY = define("sums_ready", Effect.REPORT, no_value, arity=1)

GROUP_OPS = frozenset({SYNC_GROUP, SET_REGISTERS, GROUP_MMA, GROUP_WAIT})
LASTING = frozenset({COPY_ASYNC, INIT_BARRIERS, LOAD_TILE, STORE_TILE, GROUP_MMA})
"""The ops that may still use their memories after any later barrier."""
