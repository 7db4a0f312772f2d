"""Subgroup instructions, and the plane ops that they are where a plane is a whole subgroup."""

from __future__ import annotations

import math

from cubelet.codegen.spirv import spv
from cubelet.codegen.spirv.writer import Handlers, Writer, registrar
from cubelet.ir import ops
from cubelet.ir.core import Kernel, Op
from cubelet.ir.types import BOOL, U32, Type, vector

HANDLERS: Handlers = {}
_handles = registrar(HANDLERS)

_ADD = (spv.OpGroupNonUniformIAdd, spv.OpGroupNonUniformIAdd, spv.OpGroupNonUniformFAdd)
# For signed, unsigned and float values.
_ARITHMETIC = {
    ops.PLANE_SUM: _ADD,
    ops.PLANE_INCLUSIVE_SUM: _ADD,
    ops.PLANE_EXCLUSIVE_SUM: _ADD,
    ops.PLANE_PROD: (
        spv.OpGroupNonUniformIMul,
        spv.OpGroupNonUniformIMul,
        spv.OpGroupNonUniformFMul,
    ),
    ops.PLANE_MIN: (
        spv.OpGroupNonUniformSMin,
        spv.OpGroupNonUniformUMin,
        spv.OpGroupNonUniformFMin,
    ),
    ops.PLANE_MAX: (
        spv.OpGroupNonUniformSMax,
        spv.OpGroupNonUniformUMax,
        spv.OpGroupNonUniformFMax,
    ),
}
_SCANS = {
    ops.PLANE_INCLUSIVE_SUM: spv.GroupOperationInclusiveScan,
    ops.PLANE_EXCLUSIVE_SUM: spv.GroupOperationExclusiveScan,
}
_VOTES = {ops.PLANE_ALL: spv.OpGroupNonUniformAll, ops.PLANE_ANY: spv.OpGroupNonUniformAny}
_WHOLE_SUBGROUP = frozenset({*_ARITHMETIC, *_VOTES, ops.PLANE_ELECT, ops.PLANE_BALLOT})


def supports(op: Op, kernel: Kernel) -> bool:
    return op.code not in _WHOLE_SUBGROUP or kernel.plane_dim == kernel.target.limits.plane_dim


def _group(w: Writer, capability: int, opcode: int, type: Type, *operands: int) -> int:
    w.module.require(capability)
    return w.op(opcode, type, w.module.word(spv.ScopeSubgroup), *operands)


@_handles(*_ARITHMETIC)
def _arithmetic(w: Writer, op: Op, x: int) -> int:
    dtype = op.type.element
    opcode = _ARITHMETIC[op.code]["iuf".index(dtype.kind)]
    operation = _SCANS.get(op.code, spv.GroupOperationReduce)
    result = _group(w, spv.CapabilityGroupNonUniformArithmetic, opcode, dtype, operation, x)
    if dtype.is_float and op.code in (ops.PLANE_MIN, ops.PLANE_MAX):
        # These instructions drop a NaN, where ours pass it on.
        is_nan, vote = w.op(spv.OpIsNan, BOOL, x), spv.CapabilityGroupNonUniformVote
        any_nan = _group(w, vote, spv.OpGroupNonUniformAny, BOOL, is_nan)
        return w.op(spv.OpSelect, dtype, any_nan, w.module.constant(math.nan, dtype), result)
    return result


@_handles(*_VOTES)
def _vote(w: Writer, op: Op, condition: int) -> int:
    return _group(w, spv.CapabilityGroupNonUniformVote, _VOTES[op.code], BOOL, condition)


@_handles(ops.PLANE_ELECT)
def _elect(w: Writer, op: Op) -> int:
    return _group(w, spv.CapabilityGroupNonUniform, spv.OpGroupNonUniformElect, BOOL)


@_handles(ops.PLANE_BALLOT, ops.SUBGROUP_BALLOT)
def _ballot(w: Writer, op: Op, condition: int, word: int) -> int:
    capability = spv.CapabilityGroupNonUniformBallot
    words = _group(w, capability, spv.OpGroupNonUniformBallot, vector(U32, 4), condition)
    return w.op(spv.OpCompositeExtract, U32, words, op.args[1].attr)


@_handles(ops.SUBGROUP_LANE)
def _lane(w: Writer, op: Op) -> int:
    w.module.require(spv.CapabilityGroupNonUniform)
    return w.builtin(spv.BuiltInSubgroupLocalInvocationId, U32)


@_handles(ops.SUBGROUP_SHUFFLE)
def _shuffle(w: Writer, op: Op, x: int, lane: int) -> int:
    capability = spv.CapabilityGroupNonUniformShuffle
    return _group(w, capability, spv.OpGroupNonUniformShuffle, op.type, x, lane)
