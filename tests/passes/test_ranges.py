import copy
import os
import random

import numpy as np
import pytest

from cubelet.errors import OverflowFault
from cubelet.ir import ops
from cubelet.ir.core import Memory, Report
from cubelet.ir.types import I32, I64, U8, U32
from cubelet.passes.dead_code import remove_dead_code
from cubelet.passes.hoist import hoist_invariants
from cubelet.passes.loops import lower_loops
from cubelet.passes.ranges import remove_checks
from tests.passes.support import Launch, Sketch, count_ops, tensor

OVERFLOW = Report(OverflowFault, "overflow")
X, Y = tensor(2, frozen=True), tensor(3)
OVER, CUBES = {"over_ndim": 1}, {"cube_dim": (8, 1, 1), "grid_ndim": 1}


def checked(s, name, a, b):
    s.emit(ops.CHECK, getattr(s, f"{name}_fits")(a, b), attr=OVERFLOW)
    return getattr(s, name)(a, b)


def launch(length, *counts, a=0, b=0):
    return Launch({0: a, 1: b, 2: np.zeros(length, "i4"), 3: np.zeros(length, "i4")}, counts)


def absolute(s):
    return s.add(s.mul(s.cube(), 8), s.unit())


def copy_over(s):
    s.write(Y, s.position(), s.read(X, s.position()))


def guarded_tile(s):
    i = checked(s, "add", checked(s, "mul", s.cube(), 8), s.unit())
    s.when(s.lt(i, s.length(Y)), lambda: s.write(Y, i, s.read(X, i)))


def stencil(s):
    i = s.position()
    inside = s.and_(s.lt(0, i), s.lt(i, checked(s, "sub", s.length(X), 1)))
    s.when(inside, lambda: [s.read(X, checked(s, name, i, 1)) for name in ("add", "sub")])


def clamped(s):
    s.read(X, s.min(checked(s, "add", s.position(), 1), checked(s, "sub", s.length(X), 1)))
    s.read(X, s.max(checked(s, "sub", s.position(), 1), 0))


def selected(s):
    i = s.position()
    s.read(X, s.select(s.lt(0, i), s.sub(i, 1), s.sub(s.length(X), 1)))


def short_circuit(s):
    i = s.position()
    s.if_(s.eq(i, 0), lambda: [s.true], lambda: [s.eq(s.read(X, checked(s, "sub", i, 1)), 0)])


def after_and(s):
    i = absolute(s)
    (both,) = s.if_(s.lt(i, s.length(X)), lambda: [s.lt(s.read(X, i), 5)], lambda: [s.false])
    s.when(both, lambda: s.write(Y, i, 1))


def index_tested_in_an_earlier_branch(s):
    i = s.position()
    (fits,) = s.if_(s.lt(0, i), lambda: [s.in_range(s.read(X, i), s.length(Y))], lambda: [s.false])
    s.when(fits, lambda: s.write(Y, s.read(X, i), 1))


def wrapped_around(s):
    s.read(X, s.mod(checked(s, "sub", s.position(), 1), s.length(X)))


def strided_for(s):
    s.each(absolute(s), s.length(X), checked(s, "mul", s.count(), 8), lambda j: s.read(X, j))


def descending_for(s):
    s.each(s.sub(s.length(X), 1), -1, -2, lambda j: s.read(X, j))


def strided_while(s):
    def body(i):
        s.read(X, i)
        return [checked(s, "add", i, s.mul(s.count(), 8))]

    s.while_([absolute(s)], lambda i: s.lt(i, s.length(X)), body)


def compaction(s):
    def body(j, k):
        def keep():
            s.write(Y, k, j)
            return [checked(s, "add", k, 1)]

        return s.if_(s.lt(0, s.read(X, j)), keep, lambda: [k])

    (kept,) = s.for_(s.number(0), s.length(X), s.number(1), [s.number(0)], body)
    checked(s, "add", kept, 1)


def tree_reduction(s):
    tile = Memory("shared", I32, "tile", 8)

    def body(half):
        s.when(s.lt(s.unit(), half), lambda: s.read(tile, checked(s, "add", s.unit(), half)))
        return [s.floordiv(half, 2)]

    s.while_([4], lambda half: s.lt(0, half), body)


def bisection(s):
    def body(low, high):
        middle = s.floordiv(checked(s, "add", low, high), 2)
        found = s.lt(s.read(X, middle), 5)
        return [s.select(found, checked(s, "add", middle, 1), low), s.select(found, high, middle)]

    s.while_([0, s.length(X)], s.lt, body)


def histogram(s):
    s.write(Memory("shared", I32, "bins", 256), s.get(tensor(2, U8), 0), 1)


def pairs(s):
    def body(j):
        s.read(X, checked(s, "add", checked(s, "mul", j, 2), 1))

    s.each(0, s.floordiv(s.length(X), 2), 1, body)


def halo(s):
    tile = Memory("shared", I32, "tile", 100)

    def body(k):
        row = checked(s, "mul", s.floordiv(k, 10), 10)
        s.write(tile, checked(s, "add", row, s.mod(k, 10)), 0)

    s.each(s.unit(), 100, 8, body)


PATTERNS = [
    (index_tested_in_an_earlier_branch, OVER),
    *((f, OVER) for f in (copy_over, stencil, clamped, selected, short_circuit, wrapped_around)),
    *((f, OVER) for f in (descending_for, compaction, bisection, histogram, pairs)),
    *((f, CUBES) for f in (guarded_tile, after_and, strided_for, strided_while)),
    *((f, CUBES) for f in (tree_reduction, halo)),
]


@pytest.mark.parametrize("index_type", [I32, I64])
@pytest.mark.parametrize(("pattern", "shape"), PATTERNS, ids=[f.__name__ for f, _ in PATTERNS])
def test_common_patterns_lose_every_check_and_serve_every_size(pattern, shape, index_type):
    if index_type is I64 and pattern in (compaction, histogram, index_tested_in_an_earlier_branch):
        index_type = I32  # These use indices as elements.
    s = Sketch(index_type=index_type, **shape)
    pattern(s)

    def sized(n):
        return launch(n, n if shape is OVER else -(-n // 8))

    after = remove_checks(s.kernel(), sized(64).holds)
    assert count_ops(after, ops.CHECK) == 0
    assert len(after.assumptions) <= 3
    assert all(sized(n).meets(after) for n in (1, 2, 7, 64, 65, 100_003))


def test_a_false_assumption_keeps_the_check_and_a_true_one_names_the_limit():
    s = Sketch(**OVER)
    copy_over(s)
    assert count_ops(remove_checks(s.kernel(), launch(4, 5).holds), ops.CHECK) == 2
    assert not launch(4, 5).meets(remove_checks(s.kernel(), launch(5, 5).holds))


def test_with_no_launch_nothing_is_assumed():
    s = Sketch(**CUBES)
    guarded_tile(s)
    after = remove_checks(s.kernel())
    assert (after.assumptions, count_ops(after, ops.CHECK)) == ((), 1)


def test_an_empty_loop_meets_the_assumptions_of_its_body():
    s = Sketch(**OVER)
    s.each(0, s.scalar(), 1, lambda j: s.read(X, s.add(j, 3)))
    after = remove_checks(s.kernel(), launch(9, 1, a=4).holds)
    assert launch(0, 1, a=0).meets(after)
    assert not launch(3, 1, a=1).meets(after)


def test_an_unrolled_stride_makes_few_assumptions():
    s = Sketch(**OVER)
    for k in range(100):
        s.read(X, checked(s, "add", s.position(), checked(s, "mul", s.scalar(), k)))
    after = remove_checks(s.kernel(), launch(300, 2, a=3).holds)
    assert count_ops(after, ops.CHECK) == 0
    assert len(after.assumptions) <= 4
    assert [a for a in range(-2, 6) if launch(300, 2, a=a).meets(after)] == [0, 1, 2, 3]


def test_whole_tiles_assume_only_that_the_last_one_fits():
    s = Sketch(**OVER)
    s.each(0, s.length(X), 4, lambda k: s.each(0, 4, 1, lambda j: s.read(X, s.add(k, j))))
    after = remove_checks(s.kernel(), launch(16, 1).holds)
    assert [n for n in range(10) if launch(n, 1).meets(after)] == [0, 4, 8]


def test_a_guard_of_the_user_is_not_folded_by_an_accident_of_size():
    s = Sketch(**CUBES)
    s.when(s.lt(absolute(s), s.length(Y)), lambda: s.put(Y, absolute(s), 1))
    after = remove_checks(s.kernel(), launch(64, 8).holds)
    assert (after.assumptions, count_ops(after, ops.IF)) == ((), 1)


def test_counts_from_a_tensor_are_never_assumed():
    s = Sketch(counts_argument=0, **CUBES)
    s.read(X, s.cube())
    after = remove_checks(s.kernel(), launch(9, 2).holds)
    assert (after.assumptions, count_ops(after, ops.CHECK)) == ((), 1)


def test_a_sum_that_may_wrap_keeps_its_guard():
    s = Sketch(**OVER)
    k = s.get(X, 0)
    moved = checked(s, "add", k, 5)
    s.when(s.and_(s.le(0, k), s.lt(moved, s.length(Y))), lambda: s.write(Y, moved, 1))
    run = launch(8, 1)
    run.arguments[2][0] = 2**31 - 2
    run.run(remove_checks(s.kernel(), run.holds))
    assert run.reports[0][0] is OVERFLOW


def test_known_signs_and_orders_simplify():
    s = Sketch(**CUBES)
    s.put(Y, s.min(s.unit(), 8), s.select(s.lt(s.unit(), 32), s.floordiv(s.cube(), 3), 0))
    after = remove_dead_code(remove_checks(s.kernel()))
    assert [op.code for op in after.body.ops] == [ops.QUOT, ops.STORE]


class RandomKernel:
    """Index arithmetic under branches and loops, with numbers near the ends of their range."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.is_over = self.random.random() < 0.5
        self.s = s = Sketch(**(OVER if self.is_over else {"cube_dim": (2, 1, 1), "grid_ndim": 1}))
        places = [s.position()] if self.is_over else [s.unit(), s.cube()]
        self.block([*places, s.scalar(0), s.scalar(1), s.length(X), s.count(), *places], 0)

    def pick(self, pool):
        if self.random.random() < 0.3:
            return self.s.number(
                self.random.choice([0, 1, 1, 2, 3, 4, 7, -1, -4, 2**31 - 2, 2**30])
            )
        return self.random.choice(pool[-4:] if self.random.random() < 0.5 else pool)

    def condition(self, pool):
        s, kind = self.s, self.random.choice(["lt", "lt", "le", "eq", "ne", "and", "or", "in"])
        if kind in ("and", "or"):
            return getattr(s, f"{kind}_")(self.condition(pool), self.condition(pool))
        if kind == "in":
            return s.in_range(self.pick(pool), s.length(X))
        return getattr(s, kind)(self.pick(pool), self.pick(pool))

    def value(self, pool):
        s, a, b = self.s, self.pick(pool), self.pick(pool)
        names = "add add add sub sub mul min max floordiv mod and_ or_ xor shl shr abs neg"
        name = self.random.choice([*names.split(), "select", "load", "unsigned"])
        if name in ("add", "sub", "mul") and self.random.random() < 0.5:
            return checked(s, name, a, b)
        if name == "select":
            return s.select(self.condition(pool), a, b)
        if name == "unsigned":
            return s.convert(s.min(s.sub(s.convert(a, U32), 1), s.convert(b, U32)), I32)
        if name in ("shl", "shr"):
            b = s.and_(b, 3)
        if name == "load":
            return s.read(X, a)
        return getattr(s, name)(*((a,) if name in ("abs", "neg") else (a, b)))

    def block(self, pool, depth):
        s, pool = self.s, list(pool)
        for _ in range(self.random.randint(1, 6 - depth)):
            kind = self.random.random()
            if kind < 0.5:
                pool.append(self.value(pool))
            elif kind < 0.7 or depth == 2:
                s.write(Y, self.pick(pool), self.pick(pool), ops.ATOMIC_ADD)
            elif kind < 0.83:
                pool += self.branch(pool, depth)
            else:
                pool += self.loop(pool, depth)
        s.write(Y, pool[-1], self.pick(pool), ops.ATOMIC_ADD)
        return pool

    def branch(self, pool, depth):
        def arm():
            return [self.pick(self.block(pool, depth + 1))]

        return self.s.if_(self.condition(pool), arm, arm)

    def loop(self, pool, depth):
        s = self.s

        def body(counter, *carried):
            inner = [*pool, counter, *carried]
            if self.random.random() < 0.5:
                s.emit(ops.BREAK_IF, self.condition(inner), self.pick(inner), carried[1])
            inner = self.block(inner, depth + 1)
            stepped = self.random.choice([s.add, s.sub, s.floordiv])(carried[1], self.pick(inner))
            return [self.pick(inner), s.select(self.condition(inner), stepped, carried[1])]

        start, initial = self.pick(pool), [self.pick(pool), self.pick(pool)]
        step = self.random.choice([1, 1, 2, 3, -1, -2, None])
        step = s.or_(s.and_(self.pick(pool), -(2**31) + 3), 1) if step is None else s.number(step)
        small = [s.min(s.max(value, -3), 6) for value in (start, self.pick(pool))]
        if self.random.random() < 0.6:
            stop = self.random.choice([small[1], s.length(X), s.count()])
            return s.for_(small[0], stop, step, initial, body)

        def one_pass(counter, *carried):
            inner = self.block([*pool, counter, *carried], depth + 1)
            return [s.add(counter, 2), self.pick(inner), s.add(carried[1], self.pick(inner))]

        return s.while_([small[0], *initial], lambda i, *carried: s.lt(i, small[1]), one_pass)

    def launch(self):
        numbers = [0, 1, 2, 3, 5, -1, -3, 2**31 - 1, 2**31 - 3, -(2**31)]
        a, b = self.random.choices(numbers, k=2)
        run = launch(self.random.randint(0, 8), self.random.randint(1, 3), a=a, b=b)
        run.arguments[2][:] = self.random.choices(numbers, k=len(run.arguments[2]))
        return run


def test_random_kernels_behave_alike_in_every_launch_that_meets_the_assumptions():
    removed = compared = 0
    for seed in range(int(os.environ.get("CUBELET_FUZZ_RANGES", 120))):
        generator = RandomKernel(seed)
        before = generator.s.kernel()
        launches = [generator.launch() for _ in range(5)]
        after = remove_checks(before, launches[0].holds)
        assert launches[0].meets(after), seed
        removed += count_ops(before, ops.CHECK) - count_ops(after, ops.CHECK)
        lowered = remove_dead_code(lower_loops(hoist_invariants(after)))
        for expected in filter(lambda run: run.meets(after), launches):
            found = copy.deepcopy(expected).run(lowered)
            expected.run(before)
            assert found.reports[:1] == expected.reports[:1], seed
            assert np.array_equal(found.arguments[3], expected.arguments[3]), seed
            compared += 1
    assert removed > 100
    assert compared > 200
