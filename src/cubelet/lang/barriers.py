"""Barrier objects, at which some units arrive and others wait."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any

from cubelet.errors import AssertionFault, CompileError
from cubelet.frontend.casts import index_op
from cubelet.frontend.context import current
from cubelet.frontend.tensors import Subscriptable, TensorView
from cubelet.ir import async_ops, ops
from cubelet.ir.core import Op
from cubelet.ir.types import U32, U64
from cubelet.lang.memory import shared
from cubelet.lang.topology import CLUSTER_DIM, require_cubes
from cubelet.passes.grid import runs_virtual_cubes

_MOST_ARRIVALS = (1 << 20) - 1
_PATIENCE_MILLISECONDS = 4000


def require_feature(name: str, feature: str) -> None:
    require_cubes(name)
    if feature not in current().kernel.target.features:
        raise CompileError(
            f"`cb.{name}` needs a device with the feature {feature!r}",
            hint=f"test `{feature!r} in cb.target().features`",
        )


def require_once_a_cube(name: str) -> None:
    context = current()
    if context.depth:
        raise CompileError(f"`cb.{name}` cannot stand in a run-time branch or loop")
    if runs_virtual_cubes(context.kernel):
        raise CompileError(
            f"`cb.{name}` needs cube counts that are numbers within the device's limits"
        )


@dataclass(frozen=True)
class Barrier:
    """Its phases count from zero. Each ends with the last of its arrivals."""

    word: TensorView

    def address(self) -> Op:
        b = current().builder
        return b.emit(async_ops.WRITE_ADDRESS, *self.word.address(), attr=self.word.memory)

    def arrive(self, cluster: bool = False) -> None:
        """One arrival for each unit that calls it; with `cluster`, in each cube of the cluster."""
        cubes = operator.index(CLUSTER_DIM) if cluster else 1
        current().builder.emit(async_ops.ARRIVE, self.address(), attr=cubes)

    def wait(self, phase: Any) -> None:
        """Waits for the end of `phase`, which is the present one or the one before it."""
        context = current()
        b, address = context.builder, self.address()
        parity = b.convert(b.with_const(ops.AND, index_op(phase), 1), U32)

        def keep_trying() -> None:
            start = b.emit(async_ops.MILLISECONDS)

            def attempt() -> None:
                b.emit(ops.BREAK_IF, b.emit(async_ops.TEST_BARRIER, address, parity))
                waited = b.emit(ops.SUB, b.emit(async_ops.MILLISECONDS), start)
                is_patient = b.with_const(ops.LT, waited, _PATIENCE_MILLISECONDS)
                context.check(is_patient, AssertionFault, async_ops.STUCK)

            b.loop((), attempt, attr=True)

        b.if_(b.not_(b.emit(async_ops.TEST_BARRIER, address, parity)), keep_trying)


@dataclass(frozen=True, eq=False)
class Barriers(Subscriptable):
    words: TensorView

    def select(self, index: Any) -> TensorView:
        raise CompileError("a barrier cannot be assigned")

    def length(self) -> Any:
        return self.words.length()

    def __getitem__(self, index: Any) -> Barrier:
        return Barrier(self.words.element(index))


def barriers(count: int, arrivals: int) -> Barriers:
    """`count` barriers in shared memory, each phase of which takes `arrivals`. The cube meets."""
    require_feature("barriers", "tile_copy")
    require_once_a_cube("barriers")
    count, arrivals = operator.index(count), operator.index(arrivals)
    if count < 1 or not 1 <= arrivals <= _MOST_ARRIVALS:
        raise CompileError(f"there cannot be {count} barriers of {arrivals} arrivals")
    made, b = Barriers(shared(count, U64)), current().builder
    made.words.memory.name = "barriers"
    b.emit(async_ops.INIT_BARRIERS, made[0].address(), attr=(count, arrivals))
    b.emit(ops.SYNC_CUBE)
    return made
