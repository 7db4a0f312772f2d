"""Builds IR by hand, and runs it one unit at a time, so that passes are tested on their own."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from cubelet.errors import IndexFault, Location
from cubelet.ir import host, ops, status
from cubelet.ir.builder import Builder
from cubelet.ir.core import Effect, Kernel, Memory, Report
from cubelet.ir.host import Slot
from cubelet.ir.signature import ScalarArgument, Signature
from cubelet.ir.target import Limits, Target
from cubelet.ir.text import to_text
from cubelet.ir.types import I32, INDEX, STORAGE_TYPES
from cubelet.ir.verify import verify

OUT_OF_BOUNDS = Report(IndexFault, "index {} is out of bounds for length {}")


def make_target(language="ptx", dtypes=STORAGE_TYPES, features=(), **limits):
    defaults = {
        "plane_dim": 4,
        "max_cube_dim": 256,
        "max_cube_count": (65535, 65535, 65535),
        "max_shared_bytes": 1024,
        "max_buffer_bytes": 1 << 30,
        "multiprocessors": 0,
    }
    return Target(language, Limits(**defaults | limits), frozenset(dtypes), "", frozenset(features))


class Sketch(Builder):
    """A builder with shorthands: `s.add(i, 1)` emits an `add`. Every argument is an index."""

    def __init__(self, target=None, index_type=I32, **signature):
        super().__init__()
        arguments = tuple(ScalarArgument(f"n{k}", INDEX) for k in range(4))
        signature = Signature(**{"arguments": arguments, "index_type": index_type} | signature)
        self.index = index_type
        self._kernel = Kernel("sketch", signature, target or make_target(), self.region)

    def __getattr__(self, name):
        code = ops.TABLE[name.rstrip("_")]

        def emit(*args, attr=None):
            like = next((a.type for a in reversed(args) if hasattr(a, "type")), self.index)
            return self.emit(code, *(self.number(arg, like) for arg in args), attr=attr)

        return emit

    def number(self, value, type=None):
        return value if hasattr(value, "type") else self.const(value, type or self.index)

    def at_line(self, line, file=__file__):
        self.location = Location(file, line, 0, 1, "sketch")

    def scalar(self, argument=0):
        return self.param(Slot("scalar", argument), self.index)

    def length(self, memory):
        known = memory.size if memory.space != "global" else Slot("shape", memory.argument)
        return self.param(known, self.index)

    def count(self, axis=0):
        return self.param(Slot("count", 0, axis), self.index)

    def unit(self):
        return self.leaf(ops.UNIT_POS, self.index)

    def cube(self, axis=0):
        return self.leaf(ops.CUBE_POS, self.index, axis)

    def position(self, axis=None):
        return self.leaf(ops.POSITION, self.index, axis)

    def bounds(self, memory, index):
        index, length = self.number(index), self.length(memory)
        guard = self.in_range(index, length)
        self.emit(ops.CHECK, guard, index, length, attr=OUT_OF_BOUNDS)
        return index, guard

    def read(self, memory, index):
        return self.emit(ops.LOAD, *self.bounds(memory, index), attr=memory)

    def write(self, memory, index, value, code=ops.STORE):
        value = self.number(value, memory.dtype.register)
        return self.emit(code, *self.bounds(memory, index), value, attr=memory)

    def put(self, memory, index, value, code=ops.STORE):
        value = self.number(value, memory.dtype.register)
        return self.emit(code, self.number(index), self.true, value, attr=memory)

    def get(self, memory, index, code=ops.LOAD):
        return self.emit(code, self.number(index), self.true, attr=memory)

    def when(self, condition, body):
        self.if_(condition, lambda: [body()][:0])

    def each(self, start, stop, step, body):
        self.for_(*map(self.number, (start, stop, step)), (), lambda i: [body(i)][:0])

    def while_(self, initial, condition, body):
        def one_pass(*carried):
            self.emit(ops.BREAK_IF, self.not_(condition(*carried)), *carried)
            return body(*carried)

        return self.loop([self.number(value) for value in initial], one_pass, True)

    def kernel(self):
        verify(self._kernel)
        return self._kernel


def tensor(argument, dtype=I32, frozen=False):
    return Memory("global", dtype, f"t{argument}", 0, dtype.itemsize, argument, frozen)


def body_text(kernel):
    verify(kernel)
    declarations = ("kernel", "assume", "global", "shared", "local", "constant")
    lines = to_text(kernel).splitlines()
    return "\n".join(line[2:] for line in lines if line.split()[0] not in declarations)


def count_ops(kernel, code):
    verify(kernel)
    return sum(op.code is code for op in kernel.body.walk())


@dataclass
class Launch:
    """Arguments by position, numbers or 1-D arrays. An access outside an array fails the test."""

    arguments: dict
    counts: tuple = (1, 1, 1)
    reports: list = field(default_factory=list)
    words: np.ndarray = field(default_factory=lambda: np.zeros(status.STATUS_BYTES // 4, "u4"))

    def slot(self, slot):
        if slot.kind in ("count", "program"):
            return (*self.counts, 1, 1)[slot.axis] if slot.kind == "count" else 7
        value = self.arguments[slot.argument]
        return len(value) if slot.kind == "shape" else value

    def holds(self, value):
        return host.evaluate(value, self.slot) >= 0

    def meets(self, kernel):
        return all(map(self.holds, kernel.assumptions))

    def run(self, kernel):
        """Runs the cubes of the lowered grid, or else of the counts. Units take turns."""
        verify(kernel)
        counts = [host.evaluate(count, self.slot) for count in kernel.grid]
        if kernel.grid == (1, 1, 1):
            counts = self.counts
        for flat, cube in enumerate(itertools.product(*map(range, counts))):
            shared, place = {}, {None: flat, 1: 0, 2: 0} | dict(enumerate(cube))
            units = range(kernel.signature.units_per_cube)
            _take_turns([_Unit(self, place, unit, shared).run(kernel.body) for unit in units])
        return self

    def decode(self, kernel):
        return status.decode(self.words, {7: kernel}.__getitem__)


def _take_turns(units):
    """Each unit yields the barrier that it has reached, or `None` to let the others run."""
    waiting = {}
    for _ in range(20_000):
        for unit in units:
            if not waiting.get(unit):
                waiting[unit] = next(unit, "end")
        if all(waiting.values()):
            assert len(set(waiting.values())) == 1, "units wait at different barriers"
            if "end" in waiting.values():
                return
            waiting.clear()
    raise AssertionError("the kernel does not end")


class _Unit:
    def __init__(self, launch, place, unit, shared):
        self.launch, self.place, self.unit = launch, place, unit
        self.arrays = {"shared": shared, "local": {}}
        self.values = {}

    def get(self, value):
        if value.code.effect is not Effect.LEAF:
            return self.values[value]
        if value.code in (ops.CONST, ops.PARAM):
            number = host.evaluate(value.attr, self.launch.slot)
            return value.type.wrap(number) if value.type.is_integer else number
        return self.unit if value.code is ops.UNIT_POS else self.place[value.attr]

    def run(self, region, params=()):
        """Returns the region's values, and whether a `break_if` gave them."""
        self.values.update(zip(region.params, params, strict=True))
        for op in region.ops:
            code, args, results = op.code, [self.get(arg) for arg in op.args], ()
            if code in ops.CUBE_BARRIERS:
                yield op
            if code is ops.IF:
                results, _ = yield from self.run(op.regions[not args[0]])
            elif op.regions:
                results = yield from self.loop(op, args)
            elif code is ops.BREAK_IF and args[0]:
                return args[1:], True
            elif code.effect is Effect.PURE:
                arrays = [np.array([x], a.type.dtype) for x, a in zip(args, op.args, strict=True)]
                broken = code in (ops.QUOT, ops.REM) and (args[0] < 0 or args[1] <= 0)
                self.values[op] = op.type.max if broken else ops.evaluate(op, arrays).item()
            elif isinstance(op.attr, Memory):
                results = self.access(op, *args)
            elif code is ops.PRINT or (code is ops.CHECK and not args[0]):
                self.launch.reports.append((op.attr, args[code is ops.CHECK :]))
            if code is ops.UNIFORM_LOAD:
                yield op
            self.values.update(zip(op.results, results, strict=True))
        return [self.get(value) for value in region.yields], False

    def loop(self, op, args):
        is_for = op.code is ops.FOR
        carried = args[3:] if is_for else args
        for counter in zip(range(*args[:3])) if is_for else itertools.repeat(()):
            carried, broke = yield from self.run(op.regions[0], [*counter, *carried])
            if broke:
                break
            yield None
        return carried

    def access(self, op, offset, guard, *values):
        memory, width = op.attr, max(1, len(op.results), len(values))
        if not guard:
            self.values[op] = 0
            return [0] * len(op.results)
        if memory.space != "global":
            fresh = np.full(memory.size, 99, memory.dtype.dtype)
            array = self.arrays[memory.space].setdefault(memory, fresh)
        else:
            array = self.launch.arguments.get(memory.argument, self.launch.words)
        assert 0 <= offset <= len(array) - width, f"{memory}[{offset}] is out of bounds"
        assert offset % width == 0, "a wide access is not aligned"
        old = array[offset : offset + width].tolist()
        self.values[op] = old[0]
        if op.code in ops.ATOMIC_COMBINERS:
            combine = ops.ATOMIC_COMBINERS[op.code].meaning
            values = combine(array[offset : offset + 1], np.array(values, array.dtype))
        array[offset : offset + len(values)] = values
        return old[: len(op.results)]
