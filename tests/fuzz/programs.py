"""Random kernels, as Python source. Each ends, and has no race and no uninitialised read."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from tests.fuzz.expressions import LIMIT, TABLE, Expressions, Index, Scope

COLUMNS = 12
"""Of the tensor `out`, which has a row a unit."""
BINS = 5
LARGEST_N = 9
PARAMETERS = "x, f, b, n, y, out, counts"


@dataclass(frozen=True)
class Program:
    source: str
    shape: tuple[int, ...]
    """Of an `over` launch, or the cube count and the cube size."""
    is_over: bool
    cooperates: bool
    types: list[str]
    length: int
    nodes: list[int]
    """The keys of the statements and expressions that could still be pruned."""


class Flow(NamedTuple):
    """Which jumps and barriers may stand at one place."""

    depth: int
    exits: tuple[str, ...] = ()
    uniform: bool = False
    """Barriers may stand here, so only uniform conditions may take the exits."""
    result: str = ""
    """The type that a `return` gives."""

    def deeper(self, *exits):
        return self._replace(depth=self.depth - 1, exits=(*self.exits, *exits))

    def divergent(self, *exits):
        return (self._replace(uniform=False, exits=()) if self.uniform else self).deeper(*exits)


def indented(lines):
    return [f"    {line}" for line in lines or ["pass"]]


class Programs(Expressions):
    def block(self, scope, flow, size):
        lines = []
        for _ in range(size):
            with self.node() as pruned:
                lines += [] if pruned else self._statement(scope, flow)
        return lines

    def _body(self, scope, flow):
        lines = self.block(scope, flow, self.pick(1, 2, 2, 3))
        if flow.exits and self.chance(0.15):
            lines.append(self._exit(scope, flow))
        return indented(lines)

    def _exit(self, scope, flow):
        word = self.pick(*flow.exits)
        return (
            f"return {self.value(flow.result, scope, 1)}"
            if word == "return" and flow.result
            else word
        )

    def _statement(self, scope, flow):
        if flow.uniform and self.chance(0.55):
            nests = flow.depth > 0 and self.chance(0.45)
            return self._uniform_control(scope, flow) if nests else self._exchange(scope)
        if flow.depth > 0 and self.chance(0.2 + 0.1 * flow.depth):
            loops = () if self.streams else (self._for, self._for, self._while)
            return self.pick(self._if, self._if, self._match, self._unrolled, *loops)(scope, flow)
        if flow.exits and not flow.uniform and self.chance(0.15):
            return [f"if {self.value('bool', scope, 2)}:", *indented([self._exit(scope, flow)])]
        if scope.places and self.chance(0.35):
            return self._store(scope)
        name, kind = self.pick(*scope.variables.items())
        twins = [other for other in scope.variables if scope.variables[other] == kind]
        value, twin = self.value(kind, scope, self.pick(1, 2, 2, 3)), self.pick(*twins)
        if twin != name and self.chance(0.2):
            return [f"{name}, {twin} = {value}, {name}"]
        augmented = kind[1:].isdigit() and kind[0] != "f" and self.chance(0.6)
        return [f"{name} {self.pick(*'++-^') if augmented else ''}= {value}"]

    def _store(self, scope):
        value = self.value("i32", scope, 2)
        if self.chance(0.2) and not self.streams:
            index = f"{self.index(scope, 1).text} % {BINS}"
            plain = f"counts[{index}] += {value}"
            return [plain if self.is_over else f"cb.atomic_add(counts, {index}, {value})"]
        if self.chance(self.recklessness):
            return [f"assert {value} % 97 != n + 80"]
        return [f"{self.place(scope, 1)} {self.pick('=', '=', '+=', '^=')} {value}"]

    def _if(self, scope, flow):
        lines = []
        for word in self.pick(["if"], ["if"], ["if", "else"], ["if", "elif", "else"]):
            condition = "" if word == "else" else f" {self.value('bool', scope, 2)}"
            lines += [f"{word}{condition}:", *self._body(scope, flow.divergent())]
        return lines

    def _match(self, scope, flow):
        lines = []
        for pattern in self.pick(["0", "2"], ["1 | 3", "_"], ["0", "1", "_"]):
            lines += [f"case {pattern}:", *self._body(scope, flow.divergent())]
        return [f"match {self.index(scope, 2).text} % 4:", *indented(lines)]

    def _loop_body(self, scope, flow, counter):
        inner = replace(scope, indices=[*scope.indices, counter])
        return self._body(inner, flow.divergent("break", "continue", "break", "continue"))

    def _for(self, scope, flow):
        name, start = f"k{flow.depth}", self.index(scope, 1)
        trips, step = self.bounded(self.index(scope, 1), 6), self.pick(1, 1, 2, 3)
        reach = max(trips.high - 1, 0)
        arguments, low, high = self.pick(
            (trips.text, 0, reach),
            (step + 1, 0, step),
            (f"{trips.text}, -1, -{step}", 0, reach + 1),
            (f"{start.text}, {start.text} + {trips.text}, {step}", start.low, start.high + reach),
            (f"-2, {trips.text}, i % 3 + 1", -2, reach),
        )
        body = self._loop_body(scope, flow, Index(name, low, high))
        return [f"for {name} in range({arguments}):", *body]

    def _while(self, scope, flow):
        name, limit = f"k{flow.depth}", self.pick(2, 3, 5)
        head = [f"{name} = i % 2", f"while {name} < {limit} and {self.value('bool', scope, 1)}:"]
        if self.chance(0.4):
            head[1:] = ["while True:", *indented([f"if {name} >= {limit}:", "    break"])]
        return [*head, f"    {name} += 1", *self._loop_body(scope, flow, Index(name, 1, limit))]

    def _unrolled(self, scope, flow):
        name = f"j{flow.depth}"
        inner = replace(scope, variables={**scope.variables, f"acc[{name}]": "i32"})
        body = self.block(inner, flow.divergent("break", "continue")._replace(depth=0), 1)
        body.append(f"acc[{name}] += {self.value('i32', inner, 1)} + {name}")
        return [f"for {name} in cb.unroll(range(len(acc))):", *indented(body)]

    def _uniform_control(self, scope, flow):
        name = f"k{flow.depth}"
        uniform = self.pick("cb.CUBE_POS", "n", "(n + cb.CUBE_POS)", "int(x[cb.CUBE_POS] % 9)")
        if self.chance(0.5):
            inner = replace(scope, indices=[*scope.indices, Index(name, 0, 3)])
            body = self._body(inner, flow.deeper("break", "continue"))
            return [f"for {name} in range({uniform} % 4 + 1):", *body]
        lines = [f"if {uniform} % 3 != 1:", *self._body(scope, flow.deeper())]
        return lines + (["else:", *self._body(scope, flow.deeper())] if self.chance(0.4) else [])

    def _exchange(self, scope):
        """Through one of two shared arrays, which it leaves free for the next exchange."""
        tile, target = self.pick("left", "right"), self.pick("acc[0]", "acc[1]")
        value, index = self.value("i32", scope, 2), self.index(scope, 2).text
        lines = [f"{tile}[cb.UNIT_POS] = {value}"]
        form = self.pick("cube", "cube", "plane", "atomic", "uniform")
        if form == "uniform":
            return [*lines, f"{target} += cb.uniform_load({tile}, n % cb.CUBE_DIM)"]
        source, sync = f"{index} % cb.CUBE_DIM", "cb.sync_cube()"
        if form == "plane":
            source = f"cb.PLANE_POS * cb.PLANE_DIM + {index} % cb.PLANE_DIM"
            sync = "cb.sync_plane()"
        if form == "atomic":
            name = self.pick("add", "max", "xor")
            lines += [sync, f"cb.atomic_{name}({tile}, {source}, {self.value('i32', scope, 1)})"]
        return [*lines, sync, f"{target} ^= {tile}[{source}]", "cb.sync_cube()"]

    def _declare(self, scope, kinds):
        """Binds new variables and a list of accumulators, and adds them to the scope."""
        lines = []
        for kind in kinds:
            name = f"v{len(scope.variables)}"
            lines.append(f"{name} = {self.value(kind, scope, 1)}")
            self._bind(scope, name, kind)
        lines.append(f"acc = [{self.value('i32', scope, 0)}, cb.i32(0)]")
        scope.variables.update({"acc[0]": "i32", "acc[1]": "i32"})
        return lines

    def _bind(self, scope, name, kind):
        scope.variables[name] = kind
        if kind == "index":
            scope.indices.insert(0, Index(name, -LIMIT, LIMIT))

    def _helper(self, name, indices, helpers):
        result, kinds = self.pick("i32", *self.types[1:]), self.random.choices(self.types, k=2)
        scope = Scope({}, list(indices), helpers=list(helpers))
        for position, kind in enumerate(kinds):
            self._bind(scope, f"p{position}", kind)
        lines = self._declare(scope, [result])
        lines += self.block(scope, Flow(1, ("return",), result=result), 2)
        lines.append(f"return {self.value(result, scope, 2)}")
        helpers.append((name, result, kinds))
        return ["@cb.func", f"def {name}(x, f, b, n, i, p0, p1):", *indented(lines), ""]

    def _shape(self, form):
        if form == "over 2-d" and self.streams:
            return self.pick(1, 5, 9), self.pick(3, 4, 9, COLUMNS)
        return self.pick(1, 2, 3), self.pick(3, 8, 12, 32, 41, 64, 96)

    def _results(self, scope):
        """Stores what the variables hold at the end."""
        lines, variables = [], [*scope.variables.items()]
        for column, (name, kind) in enumerate(variables, 3):
            with self.node() as pruned:
                folded = f"{name} ^ ({name} >> 32)" if kind in ("i64", "u64") else name
                target = "acc[0] +=" if self.streams else f"out[i, {column}] ="
                lines += [] if pruned else [f"{target} cb.i32({folded})"]
        return [*lines, f"{scope.places[0]} += {'acc[0]' if self.streams else 'own[n % 4]'}"]

    def program(self):
        form = self.pick("over", "over", "over 2-d", "cubes", "cooperative", "cooperative")
        self.is_over, cooperates = form.startswith("over"), form == "cooperative"
        self.streams = self.is_over and self.chance(0.5)
        shape = self._shape(form)
        units = shape[0] * shape[1]
        self.length = units + self.pick(4, 5, 16, 40)
        self.recklessness = self.pick(0, 0, 0, 0.15)
        self.types += self.pick([], [], [], ["i64"], ["u64", "i64"], ["f64"])
        indices = [Index("n", 0, LARGEST_N), Index("i", 0, units - 1)]

        source, helpers = [f"TABLE = {TABLE}", ""], []
        for number in range(0 if self.streams else self.pick(0, 0, 1, 2)):
            with self.node() as pruned:
                source += [] if pruned else self._helper(f"helper{number}", indices, helpers)

        lines, places = ["i = cb.ABSOLUTE_POS"], ["y[i]", "y[i]"]
        if form == "over 2-d":
            lines.append("row, column = cb.position()")
            indices[:0] = Index("row", 0, shape[0] - 1), Index("column", 0, shape[1] - 1)
            if self.streams:
                lines[0], places = "i = cb.position()[1]", ["out[row, column]"]
                indices[-1] = Index("i", 0, shape[1] - 1)
        elif not self.is_over:
            indices[:0] = [Index("cb.UNIT_POS", 0, shape[1] - 1), Index("cb.CUBE_POS", 0, 2)]
        if not self.streams:
            lines.append("own = cb.local(4, cb.i32)")
            places += ["out[i, {} % 3]", "own[{} & 3]"]
        if cooperates:
            lines += [f"{name} = cb.shared(cb.CUBE_DIM, cb.i32)" for name in ("left", "right")]
        scope = Scope({}, indices, places, helpers, planes=cooperates and self.chance(0.7))
        lines += self._declare(scope, [*self.types[5:], *self.random.choices(self.types, k=3)])
        if cooperates:
            lines += self.block(scope, Flow(2, uniform=True), self.pick(1, 2, 3))
        size = self.pick(1, 2) if cooperates or self.streams else self.pick(2, 3, 4)
        depth = self.pick(0, 1) if self.streams else self.pick(1, 2, 3, 4)
        lines += self.block(scope, Flow(depth, ("return",)), size) + self._results(scope)
        source += [f"def kernel({PARAMETERS}):", *indented(lines), ""]

        return Program(
            "\n".join(source),
            (units,) if form == "over" else shape,
            self.is_over,
            cooperates,
            self.types[1:],
            self.length,
            [key for key in self.nodes if key not in self.pruned],
        )


def generate(seed, pruned=frozenset()):
    return Programs(seed, pruned).program()
