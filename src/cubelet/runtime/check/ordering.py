"""Which accesses of a launch happen before which.

Units are numbered through the launch, so that a plane and a cube are each a run of numbers. A
batch of cubes runs in step, and one clock ticks at each access. An access happens before a later
one if one unit made both, or if a barrier or a hand-off through fences came between them.
"""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cubelet.ir.core import Op

Array: TypeAlias = NDArray[Any]


class Ordering:
    """Masks and `units` count from the batch's first unit, and `earlier` from the launch's."""

    def __init__(self, cube_dim: int, plane_dim: int, fenced_units: int) -> None:
        self.cube_dim, self.plane_dim = cube_dim, plane_dim
        self.accesses: list[Op] = []
        """The op of each tick. The first is at time one, so that zero means never."""
        self._has_fences = fenced_units > 0
        # For each unit of the launch, the time up to which it has handed off its accesses.
        self._released = np.zeros(fenced_units, np.int64)

    def start_batch(self, first_unit: int, size: int) -> None:
        self.first_unit = first_unit
        self._synced = np.zeros(size, np.int64)
        # For each unit and each lane of its plane, the time up to which it has seen that lane.
        self._plane_clocks: Array | None = None
        self._fenced = np.zeros(size, np.int64)
        self._saw_atomic = np.zeros(size, np.bool_)
        self._acquired = np.zeros(size, np.bool_)

    @property
    def now(self) -> int:
        return len(self.accesses)

    def precedes(self, earlier: Array, times: Array, units: Array) -> Array:
        """Whether each access that an `earlier` unit made is ordered before what `units` do now."""
        others = earlier - self.first_unit
        same_cube = others // self.cube_dim == units // self.cube_dim
        ordered: Array = (times == 0) | (others == units)
        ordered |= same_cube & (times <= self._synced[units])
        if self._plane_clocks is not None:
            planes, lanes = np.divmod(others, self.plane_dim)
            seen = self._plane_clocks[units, lanes]
            ordered |= (planes == units // self.plane_dim) & (times <= seen)
        if self._has_fences:
            ordered |= self._acquired[units] & (times <= self._released[earlier])
        return ordered

    def _any_in_cube(self, flags: Array) -> Array:
        return np.repeat(flags.reshape(-1, self.cube_dim).any(axis=1), self.cube_dim)

    def sync_cube(self, mask: Array) -> None:
        self._synced[mask] = self.now
        if self._has_fences:
            self._saw_atomic |= mask & self._any_in_cube(self._saw_atomic)
            self._acquired |= mask & self._any_in_cube(self._acquired)

    def sync_plane(self, mask: Array) -> None:
        width = self.plane_dim
        if self._plane_clocks is None:
            self._plane_clocks = np.zeros((len(mask), width), np.int32)
        clocks = self._plane_clocks.reshape(-1, width, width)
        present = mask.reshape(-1, width, 1)
        joined = clocks.max(axis=1, where=present, initial=0)
        joined[present[:, :, 0]] = self.now
        np.copyto(clocks, joined[:, None, :], where=present)

    def fence(self, mask: Array) -> None:
        """Covers the units' own accesses, and their cube's up to its last barrier."""
        covered = np.where(mask, self.now, self._synced * self._any_in_cube(mask))
        np.maximum(self._fenced, covered, out=self._fenced)
        self._acquired |= mask & self._saw_atomic

    def atomic(self, mask: Array, reads: bool, writes: bool) -> None:
        """A fence then an atomic write releases; an atomic read then a fence acquires.

        Which element carried the flag is not tracked, so a hand-off by the wrong flag passes.
        """
        if not self._has_fences:
            return
        if reads:
            self._saw_atomic |= mask
        if writes:
            released = self._released[self.first_unit : self.first_unit + len(mask)]
            np.copyto(released, self._fenced, where=self._any_in_cube(mask))
