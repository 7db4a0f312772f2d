"""Control flow, scalar accesses and atomics in LLVM: the base of the CPU and PTX generators.

A subclass gives `leaf` and `root`, calls `region(kernel.body)`, and wraps `function_body()` and
`declarations` in a module. It adds or replaces an op with a method `op_<name>(op, *operands)`,
which returns the op's value, its results, or nothing.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from cubelet.codegen.llvm.arithmetic import Arithmetic, column_of
from cubelet.codegen.llvm.writer import Value, constant, lanes_of, quoted, stored_type, zero
from cubelet.errors import Location
from cubelet.ir import ops
from cubelet.ir.core import Kernel, Memory, Op, Region
from cubelet.ir.types import BOOL

# For signed, unsigned and float elements.
_READ_MODIFY_WRITE = {
    ops.ATOMIC_SWAP: ("xchg", "xchg", "xchg"),
    ops.ATOMIC_ADD: ("add", "add", "fadd"),
    ops.ATOMIC_MIN: ("min", "umin", ""),
    ops.ATOMIC_MAX: ("max", "umax", ""),
    ops.ATOMIC_AND: ("and", "and", ""),
    ops.ATOMIC_OR: ("or", "or", ""),
    ops.ATOMIC_XOR: ("xor", "xor", ""),
}


class Generator(Arithmetic, ABC):
    loop_metadata = ""
    """Ends the branch back to the top of each loop."""

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(kernel)
        self.values: dict[Op, Value] = {}
        self._roots: dict[Memory, Value] = {}
        self._exits: list[tuple[str, list[tuple[str, Sequence[Value]]]]] = []

    @abstractmethod
    def leaf(self, leaf: Op) -> Value:
        """The value of a leaf that is not a constant. Called once each, at the function's entry."""

    @abstractmethod
    def root(self, memory: Memory) -> Value:
        """A pointer, in any address space, to element zero. Called once each, at the entry."""

    def debug_suffix(self, location: Location | None) -> str:
        """What ends the instructions of an op at `location`."""
        return ""

    def load_metadata(self, memory: Memory) -> str:
        """What ends a plain load: `, !invariant.load !0`."""
        return ""

    def atomic_scope(self, memory: Memory) -> str:
        """What stands before an atomic's ordering: `syncscope("block")`."""
        return ""

    def constant_array(self, memory: Memory, address_space: int = 0) -> Value:
        """Declares the data of a constant memory, and gives its root."""
        name, data = self.fresh("constant"), memory.data.tobytes()
        space = f" addrspace({address_space})" if address_space else ""
        self.declarations[name] = (
            f"@{name} = private{space} constant [{len(data)} x i8] c{quoted(data)}, align 16"
        )
        return Value("ptr" + space, f"@{name}")

    def value(self, op: Op) -> Value:
        value = self.values.get(op)
        if value is None:
            if op.code is ops.CONST:
                number = -op.attr if op.type.element is BOOL else op.attr
                value = constant(self.type_of(op.type), number)
            else:
                with self.at_entry():
                    value = self.leaf(op)
            self.values[op] = value
        return value

    def region(self, region: Region, params: Sequence[Value] = ()) -> list[Value]:
        """Emits the region's ops, and returns its yields."""
        values, value, outer_suffix = self.values, self.value, self.suffix
        values.update(zip(region.params, params, strict=True))
        for op in region.ops:
            self.suffix = self.debug_suffix(op.location)
            spell = getattr(self, "op_" + op.code.name, self.from_table)
            result: Any = spell(op, *[values.get(arg) or value(arg) for arg in op.args])
            if op.results:
                values.update(zip(op.results, result, strict=True))
            elif result:
                values[op] = result
        self.suffix = outer_suffix
        return [value(old) for old in region.yields]

    def op_comment(self, op: Op) -> None:
        self.lines.append(f"  ; {op.attr!a}")

    def op_if(self, op: Op, condition: Value) -> list[Value]:
        then, otherwise = op.regions
        return self.if_else(condition, lambda: self.region(then), lambda: self.region(otherwise))

    def op_loop(self, op: Op, *initial: Value) -> list[Value]:
        return self.loop(op, initial, lambda *carried: self.region(op.regions[0], carried))

    def loop(
        self, op: Op, initial: Sequence[Value], body: Callable[..., Sequence[Value]]
    ) -> list[Value]:
        """Repeats `body`, and gives the values of the `op_break_if` that ends it."""
        self._exits.append((self.fresh("exit"), []))
        self.repeat(initial, body, self.loop_metadata)
        label, edges = self._exits.pop()
        self.start(label)
        return self.merge(edges) if edges else [zero(self.type_of(r.type)) for r in op.results]

    def op_break_if(self, op: Op, condition: Value, *results: Value) -> None:
        label, edges = self._exits[-1]
        edges.append((self.leave_if(condition, label), results))

    def root_of(self, memory: Memory) -> Value:
        if memory not in self._roots:
            with self.at_entry():
                self._roots[memory] = self.root(memory)
        return self._roots[memory]

    def address(self, op: Op) -> Value:
        """The address that an access names."""
        root, offset = self.root_of(op.attr), self.value(op.args[0])
        return self.let(root.type, f"getelementptr {stored_type(op.attr.dtype)}, {root}, {offset}")

    def guarded(self, op: Op, access: Callable[[], Sequence[Value]]) -> Sequence[Value]:
        """The values of `access()` where the op's scalar guard holds, and otherwise zeros."""
        guard = op.args[1]
        if guard.code is ops.CONST and guard.attr:
            return access()
        types = [self.type_of(v.type) for v in op.results or (op,) if v.type.element.kind != "v"]
        return self.if_else(self.value(guard), access, lambda: [zero(type) for type in types])

    def load(self, memory: Memory, address: Value, lanes: int = 1, align: int = 0) -> Value:
        """Consecutive elements, as they are stored."""
        type, align = lanes_of(stored_type(memory.dtype), lanes), align or memory.dtype.itemsize
        return self.let(type, f"load {type}, {address}, align {align}{self.load_metadata(memory)}")

    def store(self, memory: Memory, address: Value, stored: Value, align: int = 0) -> list[Value]:
        self.do(f"store {stored}, {address}, align {align or memory.dtype.itemsize}")
        return []

    def op_load(self, op: Op, offset: Value, guard: Value) -> Value:
        memory = op.attr
        return self.guarded(
            op, lambda: [self.widen(self.load(memory, self.address(op)), memory.dtype)]
        )[0]

    def op_store(self, op: Op, offset: Value, guard: Value, value: Value) -> None:
        memory = op.attr
        self.guarded(
            op, lambda: self.store(memory, self.address(op), self.narrow(value, memory.dtype))
        )

    def op_load_wide(self, op: Op, offset: Value, guard: Value) -> Sequence[Value]:
        dtype, count = op.attr.dtype, len(op.results)

        def access() -> list[Value]:
            loaded = self.load(op.attr, self.address(op), count, count * dtype.itemsize)
            parts = (f"extractelement {loaded}, i32 {k}" for k in range(count))
            return [self.widen(self.let(stored_type(dtype), part), dtype) for part in parts]

        return self.guarded(op, access)

    def op_store_wide(self, op: Op, offset: Value, guard: Value, *values: Value) -> None:
        dtype = op.attr.dtype
        whole = Value(lanes_of(stored_type(dtype), len(values)), "poison")
        for k, value in enumerate(values):
            part = self.narrow(value, dtype)
            whole = self.let(whole.type, f"insertelement {whole}, {part}, i32 {k}")
        align = len(values) * dtype.itemsize
        self.guarded(op, lambda: self.store(op.attr, self.address(op), whole, align))

    def op_atomic_add(self, op: Op, offset: Value, guard: Value, *values: Value) -> Value | None:
        return next(iter(self.guarded(op, lambda: self.atomic(op, self.address(op), values))), None)

    op_atomic_load = op_atomic_store = op_atomic_swap = op_atomic_cas = op_atomic_add
    op_atomic_min = op_atomic_max = op_atomic_and = op_atomic_or = op_atomic_xor = op_atomic_add

    def atomic(self, op: Op, address: Value, values: Sequence[Value]) -> list[Value]:
        """Any atomic, past its guard. Returns the old value, if the op gives one."""
        code, dtype = op.code, op.attr.dtype
        order = f"{self.atomic_scope(op.attr)} monotonic, align {dtype.itemsize}"
        if code is ops.ATOMIC_STORE:
            self.do(f"store atomic {self.narrow(values[0], dtype)}, {address} {order}")
            return []
        if code is ops.ATOMIC_LOAD:
            old = self._load_atomic(op.attr, address)
        elif dtype is BOOL:
            old = self._retry(op, address, values)
        elif code is ops.ATOMIC_CAS:
            old, _ = self._exchange(op.attr, address, *(self.narrow(v, dtype) for v in values))
        else:
            name = _READ_MODIFY_WRITE[code][column_of(dtype)]
            if name and (name != "fadd" or dtype.bits >= 32):
                operand = self.narrow(values[0], dtype)
                old = self.let(operand.type, f"atomicrmw {name} {address}, {operand} {order}")
            else:
                old = self._retry(op, address, values)
        return [self.widen(old, dtype)]

    def _load_atomic(self, memory: Memory, address: Value) -> Value:
        type, scope = stored_type(memory.dtype), self.atomic_scope(memory)
        align = memory.dtype.itemsize
        return self.let(type, f"load atomic {type}, {address} {scope} monotonic, align {align}")

    def _exchange(
        self, memory: Memory, address: Value, expected: Value, new: Value
    ) -> tuple[Value, Value]:
        """Compares and swaps stored elements. Returns the old one, and whether it matched."""
        word, scope = f"i{memory.dtype.bits}", self.atomic_scope(memory)
        operands = ", ".join(str(self.cast("bitcast", value, word)) for value in (expected, new))
        pair = self.let(
            f"{{{word}, i1}}", f"cmpxchg {address}, {operands} {scope} monotonic monotonic"
        )
        old = self.cast("bitcast", self.let(word, f"extractvalue {pair}, 0"), new.type)
        return old, self.let("i1", f"extractvalue {pair}, 1")

    def _retry(self, op: Op, address: Value, values: Sequence[Value]) -> Value:
        """An atomic that LLVM lacks, as a loop of compare and swap."""
        memory, done = op.attr, self.fresh("done")
        edges: list[tuple[str, Sequence[Value]]] = []

        def attempt(old: Value) -> list[Value]:
            new = self.updated(op, old, values)
            is_same = self.compare("icmp eq", *(self._as_word(v, memory) for v in (old, new)))
            edges.append((self.leave_if(is_same, done), [old]))
            current, swapped = self._exchange(memory, address, old, new)
            edges.append((self.leave_if(swapped, done), [old]))
            return [current]

        self.repeat([self._load_atomic(memory, address)], attempt)
        self.start(done)
        return self.merge(edges)[0]

    def updated(self, op: Op, old: Value, values: Sequence[Value]) -> Value:
        """The stored element that an atomic leaves in place of the stored element `old`."""
        code, dtype = op.code, op.attr.dtype
        new = self.narrow(values[-1], dtype)
        if code in (ops.ATOMIC_SWAP, ops.ATOMIC_STORE):
            return new
        current = self.widen(old, dtype)
        if code is ops.ATOMIC_CAS:
            pair = (current, values[0]) if dtype is BOOL else (old, self.narrow(values[0], dtype))
            left, right = (v if v.type == "i1" else self._as_word(v, op.attr) for v in pair)
            return self.select(self.compare("icmp eq", left, right), new, old)
        if code in (ops.ATOMIC_MIN, ops.ATOMIC_MAX):
            less = ("icmp slt", "icmp ult", "fcmp olt")[column_of(dtype)]
            pair = (self.widen(new, dtype), current)
            past = self.compare(less, *(pair if code is ops.ATOMIC_MIN else pair[::-1]))
            return self.select(past, new, old)
        instruction = "fadd" if dtype.is_float else ops.ATOMIC_COMBINERS[code].name
        return self.narrow(self.binary(instruction, current, values[0]), dtype)

    def _as_word(self, stored: Value, memory: Memory) -> Value:
        return self.cast("bitcast", stored, f"i{memory.dtype.bits}")
