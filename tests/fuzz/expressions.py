"""Random expressions, as Python source, with one right answer on every device.

Floats are whole numbers up to `LIMIT`, so that fusing or reordering changes nothing. An index
carries its bounds, so that it cannot overflow and a subscript can just reach a tensor's end.
Types mix only where NumPy's scalars, which the CPython run uses, follow the language's rules.
"""

import random
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from cubelet.ir.types import DTYPES

LIMIT = 1000
NARROWER = {"i64": "i32", "u64": "u32", "f64": "f32"}
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
TABLE = (3, -1, 4, 159, -26)


class Index(NamedTuple):
    text: str
    low: int
    high: int


@dataclass
class Scope:
    """What the code at one place may name."""

    variables: dict[str, str]
    """The type of each variable that may be assigned."""
    indices: list[Index]
    places: list[str] = field(default_factory=list)
    """Patterns for the i32 elements that only this unit touches; `{}` takes any index."""
    helpers: list[tuple[str, str, list[str]]] = field(default_factory=list)
    planes: bool = False


class Expressions:
    """Each node draws from a generator of its own, so pruning one leaves the rest as they were."""

    def __init__(self, seed, pruned):
        self.random, self.pruned, self.nodes = random.Random(seed), pruned, []
        self.types = ["index", "i32", "u32", "f32", "bool"]
        self.length = 0
        """Of the input tensors."""
        self.recklessness = 0.0
        """The chance that a subscript or its guard is one out, or that arithmetic may fault."""
        self.streams = False
        """No loops, and mostly consecutive accesses: the kind of kernel that GPUs widen."""

    @contextmanager
    def node(self):
        """Gives whether the node is pruned."""
        outer, key = self.random, self.random.getrandbits(48)
        self.random = random.Random(key)
        self.nodes.append(key)
        yield key in self.pruned
        self.random = outer

    def pick(self, *options):
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def literal(self, kind):
        if kind[0] == "f":
            return repr(float(self.random.randint(-9, 9)))
        low, high = DTYPES[kind].min, DTYPES[kind].max
        value = self.pick(0, 1, 2, 3, 7, 8, 255, -1, -5, low, high, self.random.randint(low, high))
        return f"({max(value, low)})"

    def value(self, kind, scope, depth):
        if kind == "index":
            return self.bounded(self.index(scope, depth), LIMIT).text
        with self.node() as pruned:
            if pruned or depth <= 0 or self.chance(0.1):
                return self._leaf(kind, scope)
            helpers = [helper for helper in scope.helpers if helper[1] == kind]
            if helpers and self.chance(0.2):
                name, _, kinds = self.pick(*helpers)
                arguments = ", ".join(self.value(other, scope, depth - 1) for other in kinds)
                return f"{name}(x, f, b, n, i, {arguments})"
            if scope.planes and self.chance(0.12):
                return self._plane(kind, scope, depth - 1)
            if self.chance(0.12):
                a, b = self.value(kind, scope, depth - 1), self.value(kind, scope, depth - 1)
                condition = self.value("bool", scope, depth - 1)
                return self.pick(
                    f"({a} if {condition} else {b})", f"cb.select({condition}, {a}, {b})"
                )
            build = {"b": self._condition, "f": self._float}.get(kind[0], self._integer)
            return build(kind, scope, depth - 1)

    def _leaf(self, kind, scope):
        names = [name for name, other in scope.variables.items() if other == kind]
        if names and self.chance(0.7):
            return self.pick(*names)
        if kind == "bool":
            return f"({self.pick(*scope.indices).text} % {self.pick(2, 3, 5)} != 1)"
        if self.chance(0.2):
            return f"cb.{kind}({self.literal(kind)})"
        tensor = "f" if kind[0] == "f" else self.pick("x", "x", "b")
        return f"cb.{kind}({tensor}[i])"

    def load(self, tensor, scope, depth):
        index, default = self.index(scope, depth), "cb.f32(1)" if tensor == "f" else "cb.i32(-1)"
        e, slip = index.text, int(self.chance(self.recklessness))
        if index.high - index.low < self.length and self.chance(0.7):
            shift = self.pick(-index.low - slip, self.length - 1 - index.high + slip)
            return f"{tensor}[{e} + {shift}]"
        low, high = self.pick((-slip, ""), (0, "=" * slip))
        last = f"len({tensor}) - {1 - slip}"
        return self.pick(
            f"{tensor}[{e} % (len({tensor}) + {slip})]",
            f"{tensor}[min(max({e}, {-slip}), {last})]",
            f"{tensor}[{last} - ({e} & 3)]",
            f"({tensor}[{e}] if {low} <= {e} <{high} len({tensor}) else {default})",
            f"({default} if {e} < {low} or {e} > {last} else {tensor}[{e}])",
            f"{tensor}.get({e}, 1)",
            f"{tensor}[{self.pick('n:', '2:-1', ':n - 3', '::2', '::-1', 'i:i + 3')}].get({e}, 1)",
            f"{tensor}[i:][{e} % {3 + 3 * slip}]",
        )

    def place(self, scope, depth):
        return self.pick(*scope.places).format(self.index(scope, depth).text)

    def _operand(self, kind, scope, depth):
        """A second operand, which may be weak or of a narrower type."""
        if self.chance(0.3):
            return self.literal(kind)
        return self.value(NARROWER.get(kind, kind) if self.chance(0.2) else kind, scope, depth)

    def _integer(self, kind, scope, depth):
        form = self.pick(
            *["binary"] * 4, "divide", "shift", "cast", "load", "load", "call", "unary"
        )
        if form == "cast":
            return f"cb.{kind}({self.value(self.pick(*self.types), scope, depth)})"
        if form == "load":
            if scope.places and self.chance(0.35):
                return f"cb.{kind}({self.place(scope, depth)})"
            if self.chance(0.1):
                return f"cb.{kind}(cb.i32(TABLE[{self.index(scope, depth).text} % {len(TABLE)}]))"
            return f"cb.{kind}({self.load(self.pick('x', 'x', 'b'), scope, depth)})"
        a = self.value(kind, scope, depth)
        if form == "binary":
            return f"({a} {self.pick(*'++--**&|^')} {self._operand(kind, scope, depth)})"
        if form == "unary":
            return self.pick(f"(~{a})", *([f"(-{a})", f"abs({a})"] if kind[0] == "i" else []))
        b = self.value(kind, scope, depth)
        if form == "divide":
            divisor = self.pick(f"({b} | 1)", f"({b} or cb.{kind}(6))", 3, 8, 10, 641)
            return f"({a} {self.pick('//', '%')} {divisor})"
        if form == "shift":
            count = self.pick(f"({b} % 70)", f"({b} & 15)", 1, 5, 31)
            return f"({a} {self.pick('<<', '>>')} {count})"
        return self.pick(f"min({a}, {b})", f"max({a}, {b})", f"({a} or {b})", f"({a} and {b})")

    def _float(self, kind, scope, depth):
        form = self.pick("arithmetic", "arithmetic", "round", "cast", "load", "call")
        if form == "cast":
            source = self.pick("index", "i32", "u32")
            return f"cb.{kind}({self.value(source, scope, depth)} % {self.pick(7, 100, LIMIT)})"
        if form == "load":
            return f"cb.{kind}({self.load('f', scope, depth)})"
        a = self.value(kind, scope, depth)
        if form == "round":
            rounding = self.pick("floor", "ceil", "trunc", "rint")
            return f"np.{rounding}({a} {self.pick('* 0.75', '/ 2', '/ -4')})"
        if form == "call":
            b = self.value(kind, scope, depth)
            return self.pick(f"min({a}, {b})", f"np.maximum({a}, {b})", f"abs({a})", f"(-{a})")
        b = (
            self.value("index", scope, depth)
            if self.chance(0.2)
            else self._operand(kind, scope, depth)
        )
        large = f"{a} {self.pick(*'+-*')} {b} {self.pick(*'+-')} {self.value(kind, scope, 0)}"
        return self.pick(
            f"min(max({large}, cb.{kind}(-{LIMIT})), cb.{kind}({LIMIT}))",
            f"cb.{kind}(cb.i32({large}) % 997)",
            f"np.trunc(({large}) / 1024)",
            f"(({large}) % 64)",
        )

    def _condition(self, kind, scope, depth):
        form = self.pick("compare", "compare", "compare", "logic", "chain", "not")
        if form == "not":
            return f"(not {self.value(self.pick(*self.types), scope, depth)})"
        if form == "logic":
            a, b = self.value("bool", scope, depth), self.value("bool", scope, depth)
            return f"({a} {self.pick('and', 'or', 'and', 'or', '&', '|', '!=')} {b})"
        left = self.pick("index", *self.types[:4], *self.types[5:])
        right = left if left[0] == "f" or self.chance(0.7) else self.pick("index", "i32", "u32")
        a, b = self.value(left, scope, depth), self.value(right, scope, depth)
        tail = f" {self.pick(*COMPARISONS)} {self.pick(0, 5, 40)}" if form == "chain" else ""
        return f"({a} {self.pick(*COMPARISONS)} {b}{tail})"

    def _plane(self, kind, scope, depth):
        a = self.value(kind, scope, depth)
        if kind == "bool":
            return self.pick(f"cb.plane_all({a})", f"cb.plane_any({a})", "cb.plane_elect()")
        lane = f"{self.index(scope, depth).text} % cb.PLANE_DIM"
        forms = [f"cb.plane_{name}({a})" for name in ("min", "max")]
        forms += [f"cb.plane_shuffle({a}, {lane})", f"cb.plane_broadcast({a}, 0)"]
        forms += [
            f"cb.plane_shuffle_{way}({a}, {self.pick(1, 2, 3)})" for way in ("xor", "up", "down")
        ]
        if kind[0] != "f":
            names = ("sum", "sum", "prod", "inclusive_sum", "exclusive_sum")
            forms += [f"cb.plane_{name}({a})" for name in names]
            forms.append(f"cb.{kind}(cb.plane_ballot({a} > 9)[0])")
        return self.pick(*forms)

    def bounded(self, index, limit):
        """`index`, brought within `limit` of zero."""
        if -limit <= index.low and index.high <= limit:
            return index
        modulus = self.random.randint(2, limit)
        return self.pick(
            Index(f"({index.text} % {modulus})", 0, modulus - 1),
            Index(f"min(max({index.text}, -{modulus}), {modulus})", -modulus, modulus),
        )

    def index(self, scope, depth):
        with self.node() as pruned:
            if pruned or depth <= 0 or self.chance(0.15):
                return self.pick(*scope.indices, scope.indices[-1])
            if self.streams and self.chance(0.8):
                (text, low, high), c = scope.indices[-1], self.pick(0, 0, 1, -1, 2, 4, -4)
                return Index(f"({text} + {c})", low + c, high + c)
            if self.chance(self.recklessness / 2):
                a, b = (self.index(scope, depth - 1).text for _ in range(2))
                risky = self.pick(f"{a} * {2**24} * {b}", f"{2**31 - 60} + {a}", f"{a} // {b}")
                return Index(f"(({risky}) % 7)", 0, 6)
            if self.chance(0.12):
                modulus = self.pick(3, 8, 21)
                value = self.value(self.pick("i32", "u32"), scope, depth - 1)
                return Index(f"int({value} % {modulus})", 0, modulus - 1)
            a, c = self.index(scope, depth - 1), self.pick(1, 2, 3, 4, 7, -1, -3)
            if self.chance(0.3):
                return self._by_constant(a, c)
            b = self.index(scope, depth - 1) if self.chance(0.6) else Index(f"({c})", c, c)
            operator = self.pick(*"+++--*", "min", "max", "if")
            if operator == "if":
                text = f"({a.text} if {self.value('bool', scope, depth - 1)} else {b.text} + i - i)"
                return Index(text, min(a.low, b.low), max(a.high, b.high))
            form = "({} " + operator + " {})" if len(operator) == 1 else operator + "({}, {})"
            ends = [eval(form.format(p, q)) for p in a[1:] for q in b[1:]]
            return self.bounded(Index(form.format(a.text, b.text), min(ends), max(ends)), 30_000)

    def _by_constant(self, a, c):
        return self.pick(
            Index(f"({a.text} // {c})", *sorted((a.low // c, a.high // c))),
            Index(f"({a.text} % {c})", min(0, c + 1), max(0, c - 1)),
            Index(f"({a.text} & {abs(c)})", 0, abs(c)),
            Index(f"({a.text} >> {abs(c)})", a.low >> abs(c), a.high >> abs(c)),
            Index(f"({c} - {a.text})", c - a.high, c - a.low),
            Index(f"abs({a.text})", 0, max(-a.low, a.high)),
        )
