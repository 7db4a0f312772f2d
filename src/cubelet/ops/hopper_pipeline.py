"""What the Hopper kernels share: a ring of tiles from the producer, and the way out to a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ir.async_ops import GROUP_ROWS, PANEL_BYTES, PIECE_BYTES
from cubelet.lang.barriers import Barrier, barriers
from cubelet.lang.groups import UNIT_POS_GROUP, group_matrix, sync_group
from cubelet.lang.tiles import shared_tiles, store_tile, wait_stores
from cubelet.runtime.tensor import Form


class Ring(NamedTuple):
    """The barriers of slots that the producer fills in turn. Steps count through the kernel."""

    full: Any
    empty: Any

    @cb.func
    def claim(self, step: Any) -> tuple[Any, Barrier]:
        """For the producer: the slot of a step, once it is free, and the barrier for its loads."""
        lap, slot = self._place(step)
        self.empty[slot].wait(lap - 1)
        return slot, self.full[slot]

    @cb.func
    def take(self, step: Any) -> Any:
        """For a consumer: the slot of a step, once it is full."""
        lap, slot = self._place(step)
        self.full[slot].wait(lap)
        return slot

    @cb.func
    def release(self, step: Any) -> None:
        if UNIT_POS_GROUP == 0:
            self.empty[self._place(step)[1]].arrive(cluster=True)

    @cb.func
    def _place(self, step: Any) -> tuple[Any, Any]:
        lap, slot = divmod(cb.u32(step), len(self.full))
        return cb.i32(lap), slot


@cb.func
def ring(slots: int, loads: int, consumers: int) -> Ring:
    return Ring(barriers(slots, loads), barriers(slots, consumers * cb.CLUSTER_DIM))


class Turns(NamedTuple):
    """Lets the consumers use the tensor cores one after another, round and round."""

    barriers: Any

    @cb.func
    def wait(self, consumer: Any, lap: Any) -> None:
        self.barriers[consumer].wait(cb.i32(lap) - cb.i32(consumer == 0))

    @cb.func
    def hand_on(self, consumer: Any) -> None:
        if UNIT_POS_GROUP == 0:
            self.barriers[(consumer + 1) % len(self.barriers)].arrive()


def panel_of(dtype: cb.DType) -> int:
    return PANEL_BYTES // dtype.itemsize


@cb.func
def outboxes(consumers: int, dtype: cb.DType) -> Any:
    """Two panels for each consumer: it writes one while the other is copied out."""
    return shared_tiles(2 * consumers, (GROUP_ROWS, panel_of(dtype)), dtype)


@cb.func
def send(
    boxes: Any, consumer: Any, sent: Any, rows: Sequence[Any], out: Any, corner: tuple[Any, ...]
) -> None:
    """Stores one panel of a group's matrix. `sent` counts the consumer's earlier panels."""
    box = boxes[2 * consumer + (sent & 1)]
    group_matrix(rows).store(box)
    if UNIT_POS_GROUP == 0:
        wait_stores()
    sync_group()
    if UNIT_POS_GROUP == 0:
        store_tile(box, out, corner)


def has_tiles(form: Form) -> bool:
    """Whether the copy engine can reach a tensor of this form, at an aligned address."""
    *outer, last = zip(form.shape, form.strides, strict=True)
    steps = [stride * form.dtype.itemsize for length, stride in outer if length > 1]
    return (
        2 <= len(form.shape) <= 5
        and all(0 < length < 1 << 30 for length in form.shape)
        and last[1] == 1
        and all(step >= 0 and step % PIECE_BYTES == 0 for step in steps)
    )
