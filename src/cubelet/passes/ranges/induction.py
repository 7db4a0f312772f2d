"""Bounds on a loop's counter and carried values that hold in every pass."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from cubelet.ir import ops
from cubelet.ir.core import Op
from cubelet.ir.fold import constant_of
from cubelet.passes.ranges.assumptions import both
from cubelet.passes.ranges.atoms import NOTHING, Bound, Form, Needs, Side, is_on_host
from cubelet.passes.ranges.polynomial import Polynomial
from cubelet.passes.ranges.values import Values, choice_of
from cubelet.passes.structure import breaks_of, carried_of, initial_of

_MAX_GUESSED, _MAX_CHAIN = 6, 32
_ZERO = Polynomial()


class _Slot(NamedTuple):
    """One carried integer."""

    carried: Op
    initial: Form
    following: Op
    exits: list[Op]
    result: Op


class _Change(NamedTuple):
    """The least and the most that one pass adds to a value."""

    low: Polynomial
    high: Polynomial
    needs: Needs


class _Guess(NamedTuple):
    """That a carried value stays at or above (`sign` 1) or at or below (-1) `limit`."""

    carried: Op
    sign: int
    limit: Polynomial


class Induction:
    """Made before the loop. `enter` teaches `values` about its body, `leave` about its results."""

    def __init__(self, values: Values, loop: Op) -> None:
        self._values, self._loop = values, loop
        self._inside: dict[Op, Form] = {}
        self._after: dict[Op, Form] = {}
        self._facts: list[Form] = []
        self._breaks = breaks_of(loop)
        slots = [
            _Slot(
                carried,
                values.form(initial),
                following,
                [b.args[k + 1] for b in self._breaks],
                result,
            )
            for k, (carried, initial, following, result) in enumerate(
                zip(
                    carried_of(loop),
                    initial_of(loop),
                    loop.regions[0].yields,
                    loop.results,
                    strict=True,
                )
            )
            if carried.type.element.is_integer
        ]
        if loop.code is ops.FOR:
            self._count(slots)
        self._guess([slot for slot in slots if slot.carried not in self._inside][:_MAX_GUESSED])

    def enter(self) -> None:
        for value, form in self._inside.items():
            self._values.bind(value, form)
        for fact in self._facts:
            self._values.learn(fact.value, fact.needs, only_latest=True)

    def leave(self) -> None:
        for value, form in self._after.items():
            self._values.bind(value, form)

    def _count(self, slots: list[_Slot]) -> None:
        """Describes the counter, and the values that change by a bounded amount in each pass."""
        values = self._values
        start, stop, step = map(values.form, self._loop.args[:3])
        for sign in (1, -1):
            needs = both(start.needs, stop.needs, step.needs, values.prove(step.value * sign - 1))
            if needs is not None:
                break
        else:
            return
        span = (stop.value - start.value) * sign
        stride = abs(constant_of(self._loop.args[2]) or 1)
        last = max(0, (values.atoms.interval(span)[1] - 1) // stride)
        strides = values.between(0, last).value
        self._facts.append(Form(span - strides * stride - 1, needs))
        if is_on_host(span):
            self._facts.append(Form(span - 1, needs))
        counter = self._loop.regions[0].params[0]
        self._inside[counter] = Form(start.value + strides * (stride * sign), needs)
        if not slots:
            return
        passes = strides
        if self._loop.args[2].code is not ops.CONST:
            passes = values.atoms.new(Side(0), values.at_most(strides))
        reach = values.extreme(ops.MAX, Form(span + stride - 1), Form(_ZERO)).value
        total = values.atoms.new(
            Side(0), Side(last + 1, [Bound(reach, NOTHING, Polynomial.of(stride))])
        )
        for slot in slots:
            self._accumulate(slot, passes, total, needs)

    def _accumulate(self, slot: _Slot, passes: Polynomial, total: Polynomial, needs: Needs) -> None:
        """`passes` have ended before this one, and `total` is any number up to the loop's."""
        values, start, dtype = self._values, slot.initial.value, slot.carried.type.element
        with values.scope():
            self.enter()
            change_to = self._changes(slot.carried)
            change = change_to(slot.following)
            overall = _hull([change_to(slot.carried), change, *map(change_to, slot.exits)])
        if change is None:
            return

        def spread(change: _Change, count: Polynomial) -> Form | None:
            ends = (values.fits(start + end * total, dtype) for end in (change.low, change.high))
            proof = both(needs, slot.initial.needs, change.needs, *ends)
            if proof is None:
                return None
            low, high = start + change.low * count, start + change.high * count
            if low == high:
                return Form(low, proof)
            return Form(values.atoms.new(values.at_least(low), values.at_most(high)), proof)

        if form := spread(change, passes):
            self._inside[slot.carried] = form
        if overall and (form := spread(overall, total)):
            self._after[slot.result] = form

    def _changes(self, carried: Op) -> Callable[[Op], _Change | None]:
        """A function that says how far a value of the body is from `carried`, wrapping aside."""
        known: dict[Op, _Change | None] = {carried: _Change(_ZERO, _ZERO, NOTHING)}

        def change_to(value: Op, depth: int = 0) -> _Change | None:
            if value not in known and depth < _MAX_CHAIN:
                known[value] = None
                if choice := choice_of(value):
                    known[value] = _hull([change_to(arm, depth + 1) for arm in choice[1:]])
                elif value.code in (ops.ADD, ops.SUB):
                    orders = (value.args, value.args[::-1])[: 1 + (value.code is ops.ADD)]
                    for base, amount in orders:
                        if before := change_to(base, depth + 1):
                            known[value] = self._add(before, amount, value.code is ops.SUB)
                            break
            return known.get(value)

        return change_to

    def _add(self, change: _Change, amount: Op, negated: bool) -> _Change:
        form = self._values.form(amount)
        low = high = -form.value if negated else form.value
        if not is_on_host(low):
            low, high = map(Polynomial.of, self._values.atoms.interval(low))
        return _Change(change.low + low, change.high + high, change.needs | form.needs)

    def _guess(self, slots: list[_Slot]) -> None:
        """Guesses that each value stays on one side of where it began, or of zero, and keeps the
        guesses that a pass preserves when all those kept are true."""
        values = self._values
        guesses: dict[int, _Guess] = {}
        for slot in slots:
            start = slot.initial.value
            found = [_Guess(slot.carried, 1, start), _Guess(slot.carried, -1, start)]
            if start and values.prove(start, assuming=False) == NOTHING:
                found.append(_Guess(slot.carried, 1, _ZERO))
            guesses.update(enumerate(found, len(guesses)))
        following = {slot.carried: slot.following for slot in slots}
        while guesses:
            with values.scope():
                self.enter()
                for slot in slots:
                    values.bind(slot.carried, self._bounded(slot, guesses, NOTHING))
                for exit in self._breaks:
                    values.assume(exit.args[0], False)
                proofs = {k: self._keeps(g, following[g.carried]) for k, g in guesses.items()}
            needs = both(*proofs.values())
            if needs is not None:
                break
            guesses = {k: guess for k, guess in guesses.items() if proofs[k] is not None}
        else:
            return
        proven = {guess.carried for guess in guesses.values()}
        needs = needs.union(*(slot.initial.needs for slot in slots if slot.carried in proven))
        for slot in slots:
            if slot.carried in proven:
                self._inside[slot.carried] = self._bounded(slot, guesses, needs)
                if all(value is slot.carried for value in slot.exits):
                    self._after[slot.result] = self._bounded(slot, guesses, needs)

    def _keeps(self, guess: _Guess, following: Op) -> Needs | None:
        form = self._values.form(following)
        return both(form.needs, self._values.prove((form.value - guess.limit) * guess.sign))

    def _bounded(self, slot: _Slot, guesses: dict[int, _Guess], needs: Needs) -> Form:
        dtype = slot.carried.type.element
        low, high = Side(dtype.min), Side(dtype.max)
        for carried, sign, limit in guesses.values():
            if carried is slot.carried:
                least, most = self._values.atoms.interval(limit)
                if sign > 0:
                    low.number = max(low.number, least)
                else:
                    high.number = min(high.number, most)
                if not limit.is_constant:
                    (low if sign > 0 else high).bounds.append(Bound(limit))
        return Form(self._values.atoms.new(low, high), needs)


def _hull(changes: list[_Change | None]) -> _Change | None:
    known = [c for c in changes if c and c.low.is_constant and c.high.is_constant]
    if len(known) < len(changes):
        return None
    return _Change(
        Polynomial.of(min(change.low.constant for change in known)),
        Polynomial.of(max(change.high.constant for change in known)),
        NOTHING.union(*(change.needs for change in known)),
    )
