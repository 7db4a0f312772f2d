"""Control flow and Python's objects. Each case is a function of two ints, and CPython running the
same function gives the expected values."""

import dataclasses
import functools
import itertools
from typing import NamedTuple

import numpy as np
import pytest

import cubelet as cb
from tests.conformance.support import run

GROUPS = {}


def case(group):
    """Cases of one group share a kernel, which keeps the number of compiles down."""

    def register(function):
        GROUPS.setdefault(group, []).append(cb.func(function))
        return GROUPS[group][-1]

    return register


@case("assignment")
def swap_in_a_loop(a, b):
    x, y = 2, 5
    for _ in range(a):
        x, y = y, x
    return x * 10 + y


@case("assignment")
def boolean_operators_give_their_operands(a, b):
    return (a or 5) * 100 + (a and b) * 10 + (a < b < 3) + (not a)


@case("assignment")
def short_circuit(a, b):
    return b == 0 or a // b > 1


@case("assignment")
def unpacking_and_walrus(a, b):
    first, *middle, (p, q) = a, b, a + b, (1, a * b)
    if (total := first + sum(middle)) > 4:
        total += q
    return total + p


@case("assignment")
def membership_and_tuple_equality(a, b):
    return (a in (1, 3, b)) + 2 * (b not in range(1, 4)) + 4 * ((a, b) == (2, 3))


@case("assignment")
def extremes(a, b):
    return min(a, b, 3) + 10 * max([a, b]) + 100 * max((a, b, -4), key=lambda v: v * v)


@case("loops")
def steps_of_either_sign(a, b):
    total = 0
    for j in range(a, b, 2 if a < b else -1):
        total = total * 3 + j
    for j in reversed(range(a)):
        total = total * 2 + j
    return total


@case("loops")
def nested_exits(a, b):
    total = 0
    for j in range(6):
        if j == a:
            continue
        k = 0
        while True:
            k += 1
            if k > j:
                break
            if k == b:
                continue
            if total > 40:
                return -total
            total += k
        if total > 20 + a:
            break
    return total * 10 + j


@case("loops")
def loop_else(a, b):
    for j in range(a):
        if j == b:
            found = j
            break
    else:
        found = -1
    while a > 0:
        a -= 2
        if a == b:
            break
    else:
        return found - 100
    return found


@case("loops")
def bound_only_where_the_loop_is_left(a, b):
    while True:
        a += 1
        if a % 4 == 0:
            result = a * b
            break
    return result


@case("loops")
def only_returns_leave(a, b):
    while True:
        if a > 7:
            return a
        if b > 6:
            return -b
        a, b = a + 2, b + 1


@case("loops")
def constant_assigned_in_dead_code(a, b):
    width, total = 3, 0
    for _ in range(a):
        if width is None:
            width = 8
        for k in cb.unroll(range(width)):
            total += k * b
    return total


@case("loops")
def dividing_by_a_counter_that_starts_at_zero(a, b):
    count, total = 0, 0
    for j in range(a):
        if j > 0:
            total += 60 // count
        count += 1  # noqa: SIM113
    return total


@case("loops")
def reset_to_the_value_from_before(a, b):
    pending, total = b, 0
    for j in range(a):
        total += pending
        pending += j
        total *= pending
        pending = b
    return total % 1000


@case("unrolled")
def break_in_an_unrolled_loop(a, b):
    total = 0
    for k in cb.unroll(range(70)):
        if k == b:
            continue
        if k > a * 9:
            break
        total += k
    return total * 100 + k


@case("unrolled")
def return_from_an_unrolled_loop(a, b):
    for position, limit in enumerate((1, 3, 4)):
        for scale in [1, 2]:
            if a * scale < limit:
                return position * 10 + scale
            if b == limit:
                break
        else:
            a -= 1
    return a


@case("match")
def break_inside_match(a, b):
    total = 0
    for j in range(8):
        match (j + a) % 5:
            case 0 | 1 if j > b:
                total += only_used_in_one_case(j)
            case 2:
                continue
            case 4:
                break
            case other:
                total += other
        total *= 2
    return total


@cb.func
def only_used_in_one_case(j):
    if j % 2:
        return 7
    return j


@case("match")
def sequence_and_class_patterns(a, b):
    match (a % 2, Point(a, b)):
        case (0, Point(x, 1)):
            return x
        case (_, Point(y=y)) if y > 2:
            return y * 10
        case _:
            return -1


class Point(NamedTuple):
    x: int
    y: int


@dataclasses.dataclass
class Tally:
    count: int = 0
    total: int = 0

    @cb.func
    def add(self, value):
        if value % 3 == 0:
            return
        self.count += 1
        self.total += value

    @property
    def score(self):
        return self.total * 10 + self.count

    def __add__(self, other):
        return Tally(self.count + other.count, self.total + other.total)


@case("objects")
def list_of_accumulators(a, b):
    sums = [0] * 3
    alias = sums
    for j in range(a):
        for i in range(b):
            for k in cb.unroll(range(3)):
                sums[k] += j * k + i
        sums[j % 3] += 1
    return alias[0] + 10 * alias[1] + 100 * alias[b % 3]


@case("objects")
def mutating_method(a, b):
    tally = Tally()
    for j in range(a + b):
        tally.add(j)
    return (tally + Tally(1, b)).score


@case("objects")
def rebuilt_in_a_loop(a, b):
    values, point, tally = [1, 2], Point(0, 1), Tally()
    for j in range(a):
        values = [v + j for v in reversed(values)]
        values[0] += b
        point = point._replace(x=point.y, y=point.x + point.y)
        tally = tally + Tally(1, j)
    return values[0] * 7 + values[1] + 100 * point.x + tally.score


TALLIES = (Tally(1, 2), Tally(3, 4), Tally(5, 6))


@case("objects")
def choice_among_captured_structs(a, b):
    chosen = TALLIES[0]
    for tally in TALLIES:
        if tally.count == a:
            chosen = tally
    return chosen.score * 100 + TALLIES[b % 3].score


@case("objects")
def dictionary_and_choice_of_tuples(a, b):
    state = {"low": a, "high": b}
    if a > b:
        state["low"], state["high"] = b, a
    low, high = (state["low"], 1) if b else (7, state["high"])
    return low * 10 + high


@case("functions")
def closures_and_higher_order_functions(a, b):
    total = 0

    def bump(amount=1, *, times=1):
        nonlocal total
        if amount > 2:
            total += amount * times

    for j in range(a):
        bump(j, times=b)
    double = functools.partial(lambda factor, v: factor * v, 2)
    return functools.reduce(lambda x, y: x * 3 + y, map(double, (a, b, total)))


@case("functions")
def generators_of_run_time_length(a, b):
    total = sum(j * b for j in range(a)) + 100 * max((j * 3 % 5 for j in range(b + 1)), key=abs)
    return total * 4 + 2 * any(j == b for j in range(a)) + all(j < 3 for j in range(b, a))


@case("functions")
def any_and_all_stop_early(a, b):
    return any(6 // (a - k) > 2 for k in range(1, 9)) if a > 1 else all(k < b for k in (0, 2))


@case("functions")
def recursion_that_constants_end(a, b):
    return tree_sum([a, b, a * b, 4, a - b])


@cb.func
def tree_sum(items):
    if len(items) == 1:
        return items[0]
    return tree_sum(items[: len(items) // 2]) + 2 * tree_sum(items[len(items) // 2 :])


def plain_helper(v, terms):
    weights = []
    for k in range(terms):
        weights.append(k * k)
    return sum(w * v for w in weights)


PRIMES = (2, 3, 5, 7, 11, 13)
GRID = np.arange(36, dtype=np.int32).reshape(6, 6) ** 2


@case("functions")
def plain_helpers_and_tables(a, b):
    return plain_helper(a, 4) + PRIMES[a] * GRID[a, b] + GRID[b][-1] + (a, b, 9)[b % 3]


@pytest.mark.parametrize("group", GROUPS)
def test_agrees_with_cpython(device, group):
    functions = GROUPS[group]

    @cb.kernel
    def each(out):
        a, b = cb.position()
        for k, function in enumerate(functions):
            out[k, a, b] = function(a, b)

    out = np.zeros((len(functions), 6, 6), np.int32)
    run(each.over((6, 6)), device, out)
    for function, result in zip(functions, out, strict=True):
        expected = list(itertools.starmap(function, np.ndindex(6, 6)))
        assert result.ravel().tolist() == expected, function.__name__


def test_ranges_at_the_limits(device):
    @cb.kernel
    def count(bounds, out):
        i = cb.ABSOLUTE_POS
        passes = 0
        for _ in range(bounds[i, 0], bounds[i, 1], bounds[i, 2]):
            passes += 1
        out[i] = passes

    low, high = -(2**31), 2**31 - 1
    bounds = [
        (5, 0, -1),
        (high - 2, high, 4),
        (0, 70_000, 1),
        (low + 2, low, -4),
        (low, high, 2**30),
        (3, 3, 1),
    ]
    if device.name.startswith("check"):
        bounds[2] = (0, 700, 1)
    out = np.zeros(len(bounds), np.int32)
    run(count.over(len(bounds)), device, np.array(bounds, np.int32), out)
    assert out.tolist() == [len(range(*three)) for three in bounds]
    with pytest.raises(ValueError, match="step"):
        run(count.over(1), device, np.array([[0, 5, 0]], np.int32), out)


def test_short_circuit_skips_the_read(device):
    @cb.kernel
    def starts(x, out):
        i = cb.ABSOLUTE_POS
        out[i] = i == 0 or x[i - 1] != x[i]

    x, out = np.array([3, 3, 4, 4, 4, 9], np.int32), np.zeros(6, np.int32)
    run(starts.over(6), device, x, out)
    assert out.tolist() == [1, *(x[1:] != x[:-1])]
