"""What the Hopper kernels share: a ring of tiles from the producer, and the way out to a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ir.async_ops import GROUP_ROWS, PANEL_BYTES, PIECE_BYTES
from cubelet.runtime.tensor import Form


class Ring(NamedTuple):
    """The barriers of slots that the producer fills in turn. Steps count through the kernel."""

    full: Any
    empty: Any

    @cb.func
    def claim(self, step: Any) -> tuple[Any, cb.Barrier]:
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
        if cb.UNIT_POS_GROUP == 0:
            self.empty[self._place(step)[1]].arrive(cluster=True)

    @cb.func
    def _place(self, step: Any) -> tuple[Any, Any]:
        lap, slot = divmod(cb.u32(step), len(self.full))
        return cb.i32(lap), slot


@cb.func
def ring(slots: int, loads: int, consumers: int) -> Ring:
    return Ring(cb.barriers(slots, loads), cb.barriers(slots, consumers * cb.CLUSTER_DIM))


@cb.func
def counter() -> Any:
    """Counts steps or panels. Its type wraps, so it needs no checks."""
    return cb.u32(0)


def panel_of(dtype: cb.DType) -> int:
    return PANEL_BYTES // dtype.itemsize


@cb.func
def outboxes(consumers: int, dtype: cb.DType) -> Any:
    """Two panels for each consumer: it writes one while the other is copied out."""
    return cb.shared_tiles(2 * consumers, (GROUP_ROWS, panel_of(dtype)), dtype)


@cb.func
def send(
    boxes: Any, consumer: Any, sent: Any, rows: Sequence[Any], out: Any, corner: tuple[Any, ...]
) -> None:
    """Stores one panel of a group's matrix. `sent` counts the consumer's earlier panels."""
    box = boxes[2 * consumer + cb.i32(sent & 1)]
    cb.group_matrix(rows).store(box)
    if cb.UNIT_POS_GROUP == 0:
        cb.wait_stores()
    cb.sync_group()
    if cb.UNIT_POS_GROUP == 0:
        cb.store_tile(box, out, corner)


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
