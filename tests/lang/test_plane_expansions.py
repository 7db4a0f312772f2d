"""The expansions on subgroups of every size, most of which no test machine has."""

import numpy as np
import pytest

from cubelet.ir import ops
from cubelet.ir.core import Kernel, Op
from cubelet.ir.signature import Signature
from cubelet.ir.types import BOOL, F64, I32, I64, U32
from cubelet.lang.expansions import expansion
from tests.passes.support import make_target

# (the plane, the subgroup, whether the target knows the subgroup's size)
SHAPES = [(1, 8, True), (8, 8, True), (4, 32, True), (32, 32, True), (32, 64, True)]
SHAPES += [(64, 64, True), (4, 4, False), (8, 128, False), (64, 128, False), (128, 128, False)]


class Subgroup:
    def __init__(self, shape, whole):
        self.width, self.size, is_known = shape
        features = () if is_known else ("varying_subgroups",)
        target = make_target(plane_dim=self.size if is_known else self.width, features=features)
        self.kernel = Kernel("planes", Signature((), I32, cube_dim=(self.width, 1, 1)), target)
        self.attr = whole or None
        self.rng = np.random.default_rng(self.width + self.size)

    def masks(self):
        for share in (1,) if self.attr else (1, 0.6, 0.1):
            self.present = self.rng.random(self.size) < share
            yield

    def peers(self, lane):
        first = lane - lane % self.width
        return [other for other in range(first, first + self.width) if self.present[other]]

    def require(self, code, operands, expected_of):
        args = tuple(Op(ops.CARRIED, dtype) for dtype, _ in operands)
        template = expansion(Op(code, code.rule(args, None), args, self.attr), self.kernel)
        values = dict(zip(template.params, (array for _, array in operands), strict=True))

        def get(op):
            return (
                np.full(self.size, op.attr, op.type.dtype) if op.code is ops.CONST else values[op]
            )

        for op in template.ops:
            values[op] = self.evaluate(op, *map(get, op.args))
        lanes = np.flatnonzero(self.present).tolist()
        assert get(template.yields[0])[lanes].tolist() == list(map(expected_of, lanes))

    def evaluate(self, op, *args):
        if op.code is ops.SUBGROUP_LANE:
            return np.arange(self.size, dtype=np.int32)
        if op.code is ops.SUBGROUP_BALLOT:
            votes = np.pad(args[0] & self.present, (0, 128 - self.size))
            return np.packbits(votes, bitorder="little").view("u4")[args[1]]
        if op.code is ops.SUBGROUP_SHUFFLE:
            sources = args[1][self.present]
            assert op.type.bits == 32
            assert (sources >= 0).all() and self.present[sources].all(), "reads an absent lane"
            return args[0][args[1] % self.size]
        return ops.evaluate(op, args)


@pytest.fixture(params=SHAPES, ids=str)
def shape(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["whole", "divergent"])
def group(request, shape):
    return Subgroup(shape, request.param)


def test_reductions_and_scans(group):
    x = group.rng.integers(-(1 << 40), 1 << 40, group.size)
    for _ in group.masks():
        group.require(ops.PLANE_MAX, [(I64, x)], lambda lane: x[group.peers(lane)].max())
        group.require(
            ops.PLANE_INCLUSIVE_SUM,
            [(I64, x)],
            lambda lane: sum(x[other] for other in group.peers(lane) if other <= lane),
        )
        group.require(
            ops.PLANE_EXCLUSIVE_SUM,
            [(F64, x.astype(float))],
            lambda lane: sum(x[other] for other in group.peers(lane) if other < lane),
        )


def test_votes(group):
    votes = group.rng.random(group.size) < 0.8
    words = np.arange(group.size, dtype=np.int32) % 4

    def ballot(lane):
        bits = sum(1 << other % group.width for other in group.peers(lane) if votes[other])
        return bits >> 32 * (lane % 4) & 0xFFFFFFFF

    for _ in group.masks():
        group.require(ops.PLANE_ALL, [(BOOL, votes)], lambda lane: votes[group.peers(lane)].all())
        group.require(
            ops.PLANE_ANY, [(BOOL, ~votes)], lambda lane: not votes[group.peers(lane)].all()
        )
        group.require(ops.PLANE_ELECT, [], lambda lane: lane == group.peers(lane)[0])
        group.require(ops.PLANE_BALLOT, [(BOOL, votes), (I32, words)], ballot)


def test_shuffles(group):
    x = group.rng.integers(0, 1 << 32, group.size, np.uint32)
    wanted = group.rng.integers(-2, group.width + 2, group.size, np.int32)

    def shuffled(lane):
        source = lane - lane % group.width + wanted[lane]
        return x[source if source in group.peers(lane) else lane]

    for _ in group.masks():
        group.require(ops.PLANE_SHUFFLE, [(U32, x), (I32, wanted)], shuffled)
