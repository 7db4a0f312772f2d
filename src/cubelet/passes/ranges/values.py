"""Describes a kernel's integers as polynomials, and its conditions as facts about them.

Arithmetic is taken to wrap: a sum is a polynomial only where it is proven to fit its type, and is
otherwise a new atom. A passed `check` teaches nothing, since a unit runs on after a fault.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial

from cubelet.ir import ops
from cubelet.ir.core import Effect, Kernel, Op, OpCode
from cubelet.ir.fold import constant_of
from cubelet.ir.host import Formula, HostValue, Slot
from cubelet.ir.types import BOOL, I32, INDEX, DType
from cubelet.passes.ranges.assumptions import both
from cubelet.passes.ranges.atoms import NOTHING, Bound, Form, Needs, Side, is_on_host
from cubelet.passes.ranges.polynomial import Frozen, Polynomial
from cubelet.passes.ranges.prover import Prover

ARITHMETIC: dict[OpCode, Callable[[Polynomial, Polynomial], Polynomial]] = {
    ops.ADD: operator.add,
    ops.SUB: operator.sub,
    ops.MUL: operator.mul,
}
_FITS = {ops.ADD_FITS: ops.ADD, ops.SUB_FITS: ops.SUB, ops.MUL_FITS: ops.MUL}
_COMPARISONS = {ops.LT, ops.LE, ops.EQ, ops.NE, ops.IN_RANGE}
_BIT_COUNTS = {ops.COUNT_ONES, ops.LEADING_ZEROS, ops.TRAILING_ZEROS}
_MAX_DEPTH, _MAX_TERMS, _MAX_DEGREE = 32, 24, 5
_ONE = Polynomial.of(1)


class Values(Prover):
    """Forms are worked out on demand, from the facts in scope, and last as long as those do."""

    def __init__(self, kernel: Kernel, holds: Callable[[HostValue], bool] | None) -> None:
        super().__init__(holds)
        self._signature = kernel.signature
        self._forms: dict[Op, Form] = {}
        self._truths: dict[Op, bool] = {}
        self._powers: dict[Frozen, Polynomial] = {}
        self._twins = _find_twins(kernel)
        self._nesting = 0
        self._counts = self._make_counts()
        self._leaves: dict[tuple[OpCode, object], Polynomial] = {}

    def bind(self, value: Op, form: Form) -> None:
        self.remember(self._forms, value, form)

    def form(self, value: Op) -> Form:
        if value.code is ops.CONST:
            return Form(Polynomial.of(value.attr))
        value = self._twins.get(value, value)
        form = self._forms.get(value)
        if form is None:
            self._nesting += 1
            form = self._describe(value) if self._nesting < _MAX_DEPTH else None
            self._nesting -= 1
            form = form or self.between(value.type.element.min, value.type.element.max)
            self.bind(value, form)
        return form

    def between(self, low: int, high: int, needs: Needs = NOTHING) -> Form:
        return Form(self.atoms.new(Side(low), Side(high)), needs)

    def at_least(self, bound: Polynomial, needs: Needs = NOTHING) -> Side:
        return self._side(self.atoms.interval(bound)[0], bound, needs)

    def at_most(self, bound: Polynomial, needs: Needs = NOTHING) -> Side:
        return self._side(self.atoms.interval(bound)[1], bound, needs)

    def _side(self, number: int, bound: Polynomial, needs: Needs) -> Side:
        return Side(number, [] if bound.is_constant else [Bound(bound, needs)])

    def fits(self, value: Polynomial, dtype: DType) -> Needs | None:
        above = self.prove(value - dtype.min)
        return None if above is None else both(above, self.prove(-value + dtype.max))

    def at_or_above(self, value: Op, number: int) -> Needs | None:
        form = self.form(value)
        return both(form.needs, self.prove(form.value - number))

    def extreme(self, code: OpCode, x: Form, y: Form) -> Form:
        """The `min` or the `max`."""
        pick = min if code is ops.MIN else max
        low, high = map(pick, self.atoms.interval(x.value), self.atoms.interval(y.value))
        sides = Side(low), Side(high)
        sides[code is ops.MIN].bounds = [Bound(x.value), Bound(y.value)]
        sides[code is ops.MAX].cases = (lambda: x, lambda: y)
        return Form(self.atoms.new(*sides), x.needs | y.needs)

    # Conditions

    def settle(self, condition: Op, truth: bool) -> None:
        """Notes the value of `condition`, until the scope ends."""
        self.remember(self._truths, self._twins.get(condition, condition), truth)

    def _truth_of(self, condition: Op) -> bool | None:
        return self._truths.get(self._twins.get(condition, condition), constant_of(condition))

    def assume(self, condition: Op, truth: bool, depth: int = 0) -> None:
        """Learns what follows from the value of `condition`, until the scope ends."""
        if self._truth_of(condition) is not None or depth > _MAX_DEPTH:
            return
        self.settle(condition, truth)
        code, args = condition.code, condition.args
        if code is ops.NOT:
            self.assume(args[0], not truth, depth + 1)
        elif code is (ops.AND if truth else ops.OR):
            for arg in args:
                self.assume(arg, truth, depth + 1)
        elif choice := choice_of(condition):
            for taken in (True, False):
                if constant_of(choice[1 + taken]) is (not truth):
                    self.assume(choice[0], taken, depth + 1)
                    self.assume(choice[2 - taken], truth, depth + 1)
        elif code in _COMPARISONS and args[0].type.element.is_integer:
            gaps, is_conjunction, needs = self._gaps(condition, truth)
            if not is_conjunction:
                # With one alternative ruled out, the other is left.
                proofs = [self.prove(-gap - 1) for gap in gaps]
                ruled_out = next((k for k, proof in enumerate(proofs) if proof is not None), None)
                if ruled_out is None:
                    return
                gaps, needs = [gaps[1 - ruled_out]], needs | (proofs[ruled_out] or NOTHING)
            for gap in gaps:
                self.learn(gap, needs)

    def _gaps(self, comparison: Op, truth: bool) -> tuple[list[Polynomial], bool, Needs]:
        """Polynomials that are not negative just when `comparison` is `truth`: all, or any one."""
        (x, x_needs), (y, y_needs) = map(self.form, comparison.args)
        code, needs = comparison.code, x_needs | y_needs
        if code is ops.NE:
            code, truth = ops.EQ, not truth
        if code is ops.EQ:
            gaps = [x - y, y - x]
        elif code is ops.IN_RANGE:
            gaps = [x, y - x - 1]
        else:
            gaps = [y - x - 1 if code is ops.LT else y - x]
        return gaps if truth else [-gap - 1 for gap in gaps], truth or len(gaps) == 1, needs

    def decide(self, condition: Op, truth: bool, assuming: bool, depth: int = 0) -> Needs | None:
        """What it needs for `condition` to be `truth` here, if that can be proven."""
        code, args = condition.code, condition.args
        known = self._truth_of(condition)
        if known is not None or depth > 3:
            return NOTHING if known is truth else None
        if code is ops.NOT:
            return self.decide(args[0], not truth, assuming, depth)
        if code in (ops.AND, ops.OR):
            parts = [partial(self.decide, arg, truth, assuming, depth + 1) for arg in args]
            return self._combine(parts, is_conjunction=truth == (code is ops.AND))
        if code in _FITS and truth:
            x, y = map(self.form, args)
            result = ARITHMETIC[_FITS[code]](x.value, y.value)
            return both(x.needs, y.needs, self.fits(result, args[0].type.element))
        if code in _COMPARISONS and args[0].type.element.is_integer:
            gaps, is_conjunction, needs = self._gaps(condition, truth)
            parts = [partial(self.prove, gap, assuming) for gap in gaps]
            return both(needs, self._combine(parts, is_conjunction))
        return None

    def _combine(self, parts: list[partial[Needs | None]], is_conjunction: bool) -> Needs | None:
        needs = NOTHING if is_conjunction else None
        for part in parts:
            proof = part()
            if is_conjunction:
                needs = both(needs, proof)
                if needs is None:
                    break
            elif proof is not None:
                return proof
        return needs

    # Integers

    def _describe(self, value: Op) -> Form | None:
        code, args, dtype = value.code, value.args, value.type.element
        if code in ARITHMETIC:
            x, y = map(self.form, args)
            return self._if_fits(ARITHMETIC[code](x.value, y.value), x.needs | y.needs, dtype)
        if code in (ops.UNIT_POS, ops.CUBE_POS, ops.POSITION):
            return Form(self._position(value))
        if code is ops.PARAM:
            return self._parameter(value.attr, dtype)
        if code is ops.CONVERT and args[0].type is BOOL:
            return self.between(0, 1)
        if code is ops.NEG or (code is ops.CONVERT and args[0].type.element.is_integer):
            x = self.form(args[0])
            return self._if_fits(-x.value if code is ops.NEG else x.value, x.needs, dtype)
        if code is ops.LOAD:
            return self.between(value.attr.dtype.min, value.attr.dtype.max)
        if code in (ops.MIN, ops.MAX):
            return self.extreme(code, *map(self.form, args))
        if code is ops.ABS:
            x = self.form(args[0])
            negated = self._if_fits(-x.value, x.needs, dtype)
            return negated and self.extreme(ops.MAX, x, negated)
        if code in (ops.FLOORDIV, ops.QUOT, ops.MOD, ops.REM):
            return self._division(value)
        if code in (ops.SHL, ops.SHR):
            return self._shift(value)
        if code in (ops.AND, ops.OR, ops.XOR):
            return self._masked(*args) if code is ops.AND else self._merged(*args)
        if code in _BIT_COUNTS:
            return self.between(0, dtype.bits)
        choice = choice_of(value)
        return self._choice(*choice) if choice else None

    def _if_fits(self, value: Polynomial, needs: Needs, dtype: DType) -> Form | None:
        fitting = self.fits(value, dtype)
        if fitting is None:
            return None
        if len(value) > _MAX_TERMS or any(len(monomial) > _MAX_DEGREE for monomial in value):
            low, high = self.atoms.interval(value)
            return self.between(max(low, dtype.min), min(high, dtype.max), needs | fitting)
        return Form(value, needs | fitting)

    def _make_counts(self) -> list[Polynomial]:
        """In a running kernel no count is zero, and the number of units fits the index type."""
        signature = self._signature
        most = signature.index_type.max // signature.units_per_cube
        counts = [
            self.atoms.launch_value(Slot("count", 0, axis), 1, most)
            if signature.counts_argument is None
            else self.between(1, most).value
            for axis in range(signature.over_ndim or signature.grid_ndim)
        ]
        product = _ONE
        for count in counts:
            product *= count
            self.atoms.limit_product(product, most)
        return counts

    def _count(self, axis: int) -> Polynomial:
        return self._counts[axis] if axis < len(self._counts) else _ONE

    def _position(self, leaf: Op) -> Polynomial:
        axis = 0 if leaf.attr is None and len(self._counts) == 1 else leaf.attr
        if (leaf.code, axis) not in self._leaves:
            if leaf.code is ops.UNIT_POS:
                count = Polynomial.of(self._signature.units_per_cube)
            else:
                count = math.prod(self._counts, start=_ONE) if axis is None else self._count(axis)
            self._leaves[leaf.code, axis] = self.atoms.new(Side(0), self.at_most(count - 1))
        return self._leaves[leaf.code, axis]

    def _parameter(self, value: HostValue, dtype: DType) -> Form | None:
        polynomial = self._launch_value(value)
        return None if polynomial is None else self._if_fits(polynomial, NOTHING, dtype)

    def _launch_value(self, value: HostValue) -> Polynomial | None:
        if isinstance(value, int):
            return Polynomial.of(value)
        if isinstance(value, Formula):
            left, right = self._launch_value(value.left), self._launch_value(value.right)
            if left is None or right is None or value.operator not in ("add", "mul"):
                return None
            return left + right if value.operator == "add" else left * right
        index = self._signature.index_type
        if value.kind == "count":
            return self._count(value.axis)
        if value.kind in ("shape", "stride"):
            return self.atoms.launch_value(
                value, 0 if value.kind == "shape" else index.min, index.max
            )
        given = self._signature.arguments[value.argument].dtype if value.kind == "scalar" else None
        if given is not INDEX and given is not I32:
            return None
        dtype = index if given is INDEX else I32
        return self.atoms.launch_value(value, dtype.min, dtype.max)

    def _division(self, value: Op) -> Form | None:
        dividend, divisor = value.args
        needs = self.at_or_above(divisor, 1)
        is_remainder = value.code in (ops.MOD, ops.REM)
        if value.code in (ops.QUOT, ops.REM):
            needs = both(needs, self.at_or_above(dividend, 0))
        if needs is None:
            return None
        by = self.form(divisor).value
        if is_remainder:
            return self._no_more_than(dividend, self.at_most(by - 1), needs)
        return self._quotient(dividend, by, needs)

    def _no_more_than(self, value: Op, high: Side, needs: Needs) -> Form:
        """A natural number under `high`, and under `value` too where that is not negative."""
        natural = self.at_or_above(value, 0) if value.type.element.kind == "i" else None
        if natural is not None:
            high.bounds.insert(0, Bound(self.form(value).value, natural))
        return Form(self.atoms.new(Side(0), high), needs)

    def _quotient(self, dividend: Op, divisor: Polynomial, needs: Needs) -> Form:
        x = self.form(dividend)
        divisors = [max(1, end) for end in self.atoms.interval(divisor)]
        ends = [end // by for end in self.atoms.interval(x.value) for by in divisors]
        low = Side(min(ends), [Bound(x.value - divisor + 1, NOTHING, divisor)])
        high = Side(max(ends), [Bound(x.value, NOTHING, divisor)])
        if not divisor.is_constant and is_on_host(divisor) and is_on_host(x.value):
            over, under = (self.atoms.on_host(part.frozen()) for part in (x.value, divisor))
            formula = Formula("floordiv", over, Formula("max", under, 1))
            exact = Bound(self.atoms.launch_value(formula, low.number, high.number))
            low.bounds.append(exact)
            high.bounds.append(exact)
        elif not divisor.is_constant and low.number >= 0:
            high.bounds.append(Bound(x.value))
        return Form(self.atoms.new(low, high), needs | x.needs)

    def _shift(self, value: Op) -> Form | None:
        dtype, amount = value.type.element, self.form(value.args[1])
        low, high = self.atoms.interval(amount.value)
        needs = both(
            amount.needs, self.prove(amount.value), self.prove(-amount.value + dtype.bits - 1)
        )
        if needs is None:
            return None
        low, high = max(low, 0), min(high, dtype.bits - 1)
        if low > high:
            return None
        power = Polynomial.of(1 << low)
        if low < high:
            fresh = self.between(1 << low, 1 << high).value
            power = self._powers.get(amount.value.frozen(), fresh)
            self.remember(self._powers, amount.value.frozen(), power)
        if value.code is ops.SHR:
            return self._quotient(value.args[0], power, needs)
        x = self.form(value.args[0])
        return self._if_fits(x.value * power, needs | x.needs, dtype)

    def _masked(self, x: Op, y: Op) -> Form | None:
        bits = constant_of(y)
        if bits is not None and x.type.element.kind == "i":
            form = self.form(x)
            if bits < 0:
                sides = self.at_least(form.value - ~bits), self.at_most(form.value)
                return Form(self.atoms.new(*sides), form.needs)
            low, high = self.atoms.interval(form.value)
            if (bits + 1).bit_count() == 1 and 0 <= low <= high <= bits:
                return form
        for mask, other in ((y, x), (x, y)):
            needs = self.at_or_above(mask, 0)
            if needs is not None:
                return self._no_more_than(other, self.at_most(self.form(mask).value), needs)
        return None

    def _merged(self, x: Op, y: Op) -> Form | None:
        """An `or` or an `xor`."""
        needs = both(self.at_or_above(x, 0), self.at_or_above(y, 0))
        if needs is None:
            return None
        a, b = self.form(x).value, self.form(y).value
        bits = max(self.atoms.interval(a)[1], self.atoms.interval(b)[1]).bit_length()
        high = Side(min((1 << bits) - 1, x.type.element.max), [Bound(a + b)])
        return Form(self.atoms.new(Side(0), high), needs)

    def _choice(self, condition: Op, x: Op, y: Op) -> Form:
        known = self._truth_of(condition)
        if known is not None:
            return self.form(x if known else y)

        def case(truth: bool) -> Form:
            self.assume(condition, truth)
            return self.form(x if truth else y)

        forms = self.form(x), self.form(y)
        lows, highs = zip(*(self.atoms.interval(form.value) for form in forms), strict=True)
        cases = partial(case, True), partial(case, False)
        atom = self.atoms.new(Side(min(lows), cases=cases), Side(max(highs), cases=cases))
        return Form(atom, forms[0].needs | forms[1].needs)


def _find_twins(kernel: Kernel) -> dict[Op, Op]:
    """For each integer or condition, the first op that computes it, in whatever region."""
    twins: dict[Op, Op] = {}
    firsts: dict[object, Op] = {}
    for op in kernel.body.walk():
        is_function = op.code.effect is Effect.PURE or (op.code is ops.LOAD and op.attr.frozen)
        if is_function and op.type.element.kind in "biu":
            key = (op.code, op.attr, *(twins.get(arg, arg) for arg in op.args))
            twins[op] = firsts.setdefault(key, op)
    return twins


def choice_of(value: Op) -> tuple[Op, ...] | None:
    """The condition and both alternatives of a `select`, or of a result of an `if`."""
    if value.code is ops.SELECT:
        return value.args
    if value.code is ops.RESULT and value.attr[0].code is ops.IF:
        branch, position = value.attr
        return branch.args[0], *(region.yields[position] for region in branch.regions)
    return None
