"""Small questions about the shape of the IR that several passes ask."""

from __future__ import annotations

from collections.abc import Container

from cubelet.ir import ops
from cubelet.ir.core import Op, OpCode, Region
from cubelet.ir.types import DType, Type, integer_type


def holds_any(region: Region, codes: Container[OpCode]) -> bool:
    return any(op.code in codes for op in region.walk())


def breaks_of(loop: Op) -> list[Op]:
    return [op for op in loop.regions[0].ops if op.code is ops.BREAK_IF]


def carried_of(loop: Op) -> tuple[Op, ...]:
    """The parameters of a `for` or `loop`, but for the counter."""
    return loop.regions[0].params[loop.code is ops.FOR :]


def initial_of(loop: Op) -> tuple[Op, ...]:
    return loop.args[3:] if loop.code is ops.FOR else loop.args


def unsigned(type: Type) -> DType:
    return integer_type(type.element.bits, signed=False)
