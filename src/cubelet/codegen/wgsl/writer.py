"""Writes a lowered kernel as one WGSL module."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from cubelet.codegen.disguises import operands_to_hide
from cubelet.codegen.wgsl.barriers import barriers_ordering_storage
from cubelet.codegen.wgsl.bindings import View, storage_bindings, uniform_bytes, views_of, width_of
from cubelet.codegen.wgsl.spelling import (
    ATOMIC_FUNCTIONS,
    bits_literal,
    comment,
    floats_to_hide,
    literal,
    spell,
)
from cubelet.errors import CompileError
from cubelet.ir import ops
from cubelet.ir.core import Effect, Kernel, Memory, Op, Region
from cubelet.ir.host import Slot
from cubelet.ir.layout import layout_of
from cubelet.ir.types import BOOL, I32, I64, U32, U64, VOID, DType

_BUILTINS = {
    "unit": "@builtin(local_invocation_index) unit: u32",
    "cube": "@builtin(workgroup_id) cube: vec3<u32>",
    "cubes": "@builtin(num_workgroups) cubes: vec3<u32>",
    "lane": "@builtin(subgroup_invocation_id) lane: u32",
}


def generate(kernel: Kernel) -> str:
    return "\n".join(_Writer(kernel).module()) + "\n"


def _is_refused_constant(op: Op) -> bool:
    """Whether a WGSL compiler, seeing the last operand of `op` as a constant, might reject it."""
    last = op.args[-1]
    if last.code is not ops.CONST:
        return False
    if op.code in (ops.SHL, ops.SHR):
        return not 0 <= last.attr < op.type.element.bits
    if op.code in (ops.QUOT, ops.REM, ops.DIV):
        return bool(last.attr <= 0 if op.type.element.is_integer else last.attr == 0)
    return op.code is ops.SUBGROUP_SHUFFLE or all(arg.code is ops.CONST for arg in op.args)


class _Writer:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._is_naga = "naga" in kernel.target.features
        self._layout = layout_of(kernel)
        self._offsets = {(field.value, field.dtype): field.offset for field in self._layout.fields}
        self._views = views_of(kernel)
        self._variables = {
            view: f"m{number}_" + re.sub("[^A-Za-z0-9]+", "_", view.memory.name)[:32]
            for number, view in enumerate(view for its in self._views.values() for view in its)
        }
        self._storage_barriers = barriers_ordering_storage(kernel)
        self._names: dict[Op, str] = {}
        self._builtins: set[str] = set()
        self._hidden_types: set[DType] = set()
        self._uses_subgroups = False
        self._lines: list[str] = []
        self._indent = "  "
        self._loop_results: Sequence[Op] = ()

    def module(self) -> Iterator[str]:
        self._region(self._kernel.body, ())
        yield comment(f"Cubelet kernel {self._kernel.name}")
        if self._uses_subgroups and not self._is_naga:
            yield from ("enable subgroups;", "diagnostic(off, subgroup_uniformity);")
        bindings = storage_bindings(self._views)
        for number, view in enumerate(bindings):
            mode = "read_write" if view.writable else "read"
            yield f"@group(0) @binding({number}) var<storage, {mode}> {self._declarator(view)};"
        yield from self._parameter_block(len(bindings))
        for view in self._variables:
            if view.memory.space == "shared":
                yield f"var<workgroup> {self._declarator(view)};"
            elif view.memory.space == "constant":
                yield self._constant_array(view)
        for dtype in sorted(self._hidden_types, key=str):
            yield f"fn run_time_{dtype}(value: {dtype}) -> {dtype} {{ return value; }}"
        builtins = ", ".join(text for name, text in _BUILTINS.items() if name in self._builtins)
        yield ""
        yield f"@compute @workgroup_size({self._kernel.signature.units_per_cube})"
        yield f"fn main({builtins}) {{"
        for view in self._variables:
            if view.memory.space == "local":
                yield f"  var {self._declarator(view)};"
        yield from self._lines
        yield "}"

    def _parameter_block(self, binding: int) -> Iterator[str]:
        if not self._layout.fields:
            return
        yield "struct Parameters {"
        for field in self._layout.fields:
            origin = f" // {field.value}" if isinstance(field.value, Slot) else ""
            yield f"  p{field.offset}: {field.dtype},{origin}"
        yield "}"
        if uniform_bytes(self._kernel, self._layout):
            yield f"@group(0) @binding({binding}) var<uniform> block: Parameters;"
        else:
            yield "var<immediate> block: Parameters;"

    def _declarator(self, view: View) -> str:
        memory = view.memory
        element = f"atomic<{memory.dtype}>" if view.atomic else memory.dtype.name
        if view.width > 1:
            element = f"vec{view.width}<{element}>"
        length = "" if memory.space == "global" else f", {max(1, -(-memory.size // view.width))}"
        return f"{self._variables[view]}: array<{element}{length}>"

    def _constant_array(self, view: View) -> str:
        # It holds bits, as infinity has no literal. Tint counts no read of a private variable as
        # uniform, and naga copies a `const` array at each run-time index.
        dtype = view.memory.dtype
        values = [bits_literal(value, dtype) for value in view.memory.data] or ["0"]
        array = f"array<u{dtype.bits}, {len(values)}>"
        keyword = "var<private>" if self._is_naga else "const"
        return f"{keyword} {self._variables[view]}: {array} = {array}({', '.join(values)});"

    def _line(self, text: str) -> None:
        self._lines.append(self._indent + text)

    def _define(self, value: Op) -> str:
        name = self._names[value] = f"v{len(self._names)}"
        return name

    def _use(self, value: Op) -> str:
        name = self._names.get(value)
        if name is None:
            name = self._names[value] = self._leaf(value, value.type.element)
        return name

    def _leaf(self, leaf: Op, dtype: DType) -> str:
        if leaf.code is ops.CONST:
            if text := literal(leaf.attr, dtype):
                # naga cannot cast a constant 64-bit integer.
                return self._hidden(text, dtype) if dtype in (I64, U64) else text
            bits = self._hidden(bits_literal(leaf.attr, dtype), U64 if dtype.bits == 64 else U32)
            return f"bitcast<{dtype}>({bits})"
        if leaf.code is ops.PARAM:
            field = f"block.p{self._offsets[leaf.attr, U32 if dtype is BOOL else dtype]}"
            return f"({field} != 0u)" if dtype is BOOL else field
        if leaf.code is ops.UNIT_POS:
            return f"{dtype}({self._builtin('unit')})"
        return f"{dtype}({self._builtin('cube')}.{'xyz'[leaf.attr]})"

    def _builtin(self, name: str) -> str:
        self._builtins.add(name)
        return name

    def _hidden(self, constant: str, dtype: DType) -> str:
        """A constant as an expression that the WGSL compiler does not evaluate."""
        self._hidden_types.add(dtype)
        return f"run_time_{dtype}({constant})"

    def _assignments(self, variables: Sequence[Op], values: Sequence[Op]) -> list[str]:
        pairs = zip(variables, values, strict=True)
        return [f"{self._names[variable]} = {self._use(value)};" for variable, value in pairs]

    def _region(self, region: Region, results: Sequence[Op]) -> None:
        for op in region.ops:
            code = op.code
            if code.effect is Effect.PURE or code.effect is Effect.PLANE:
                self._expression(op)
            elif type(op.attr) is Memory:
                self._access(op)
            elif code is ops.IF:
                self._if(op)
            elif code is ops.LOOP:
                self._loop(op)
            elif code is ops.BREAK_IF:
                leaving = [*self._assignments(self._loop_results, op.args[1:]), "break;"]
                self._line(f"if {self._use(op.args[0])} {{ {' '.join(leaving)} }}")
            elif code is ops.COMMENT:
                self._line(comment(op.attr))
            else:
                self._barrier(op)
        for assignment in self._assignments(results, region.yields):
            self._line(assignment)

    def _nested(self, region: Region, results: Sequence[Op]) -> None:
        self._indent += "  "
        self._region(region, results)
        self._indent = self._indent[:-2]

    def _expression(self, op: Op) -> None:
        self._uses_subgroups |= op.code.effect is Effect.PLANE
        if op.code is ops.SUBGROUP_LANE:
            text = f"i32({self._builtin('lane')})"
        else:
            operands = [self._use(arg) for arg in op.args]
            if op.code is not ops.SUBGROUP_BALLOT and _is_refused_constant(op):
                operands[-1] = self._hidden(operands[-1], op.args[-1].type.element)
            is_strict = not self._kernel.signature.fast_math
            for k in operands_to_hide(op) or (floats_to_hide(op) if is_strict else ()):
                operands[k] = self._disguised(operands[k], op.args[k].type.element)
            text = spell(op, operands, is_strict)
        self._line(f"let {self._define(op)} = {text};")

    def _disguised(self, value: str, dtype: DType) -> str:
        """The same value, which even the driver cannot tell."""
        zero = f"({self._builtin('cubes')}.x >> 31u)"
        if dtype.is_float:
            bits = f"bitcast<u{dtype.bits}>({self._hidden(value, dtype)})"
            return f"bitcast<{dtype}>({bits} >> {zero})"
        return f"({value} >> {zero})"

    def _if(self, op: Op) -> None:
        then, otherwise = op.regions
        for result in op.results:
            self._line(f"var {self._define(result)}: {result.type};")
        self._line(f"if {self._use(op.args[0])} {{")
        self._nested(then, op.results)
        if otherwise.ops or op.results:
            self._line("} else {")
            self._nested(otherwise, op.results)
        self._line("}")

    def _loop(self, op: Op) -> None:
        (body,), outer = op.regions, self._loop_results
        for result, initial in zip(op.results, op.args, strict=True):
            value = self._use(initial)
            self._line(f"var {self._define(result)} = {value};")
        self._line("loop {")
        # Copies, so that carried values can change places.
        for param, result in zip(body.params, op.results, strict=True):
            self._line(f"  let {self._define(param)} = {self._names[result]};")
        if not any(inner.code is ops.BREAK_IF for inner in body.ops):
            self._line("  if false { break; }")  # WGSL demands an exit.
        self._loop_results = op.results
        self._nested(body, op.results)
        self._loop_results = outer
        self._line("}")

    def _barrier(self, op: Op) -> None:
        if op.code is ops.SYNC_CUBE:
            if op in self._storage_barriers:
                self._line("storageBarrier();")
            self._line("workgroupBarrier();")
        elif op.code is ops.FENCE:
            hint = "use it only where `dev.limits.forward_progress` holds, or launch twice"
            raise CompileError("WebGPU cannot order memory between cubes", op.location, hint)
        elif self._kernel.plane_dim > 1 and "lockstep" not in self._kernel.target.features:
            assert op.code is ops.SYNC_PLANE, f"{op} is not lowered"
            if "subgroup_barrier" not in self._kernel.target.features:
                hint = "use `cb.sync_cube()`, or compile with `plane_dim=1`"
                raise CompileError("this WebGPU target has no plane barrier", op.location, hint)
            self._line("subgroupBarrier();")

    def _index(self, offset: Op, memory: Memory, width: int) -> str:
        index = self._use(offset)
        length = I32.max if memory.space == "global" else memory.size
        if offset.code is ops.CONST and not 0 <= offset.attr <= length - width:
            index = self._hidden(index, offset.type.element)
        return index if offset.type is I32 else f"i32({index})"

    def _element(self, view: View, index: str) -> str:
        variable = self._variables[view]
        if view.width == 1:
            return f"{variable}[{index}]"
        return f"{self._vector(view, index)}[({index}) & {view.width - 1}]"

    def _vector(self, view: View, index: str) -> str:
        return f"{self._variables[view]}[u32({index}) >> {view.width.bit_length() - 1}u]"

    def _load(self, view: View, index: str) -> str:
        place = self._element(view, index)
        if view.memory.space == "constant":
            return f"bitcast<{view.memory.dtype}>({place})"
        return f"atomicLoad(&{place})" if view.atomic else place

    def _store(self, view: View, index: str, value: str) -> str:
        place = self._element(view, index)
        return f"atomicStore(&{place}, {value});" if view.atomic else f"{place} = {value};"

    def _access(self, op: Op) -> None:
        code, memory, width = op.code, op.attr, width_of(op)
        offset, guard, *operands = op.args
        values = [self._use(operand) for operand in operands]
        widest, narrowest = self._views[memory][0], self._views[memory][-1]
        view = widest if width == widest.width else narrowest
        index = self._index(offset, memory, width)
        indices = [index, *(f"{index} + {k}" for k in range(1, width))]
        vector_type = f"vec{width}<{memory.dtype}>"
        if code is ops.LOAD:
            self._guarded_value(op, guard, memory.dtype.name, self._load(view, index))
        elif code is ops.LOAD_WIDE:
            elements = ", ".join(self._load(view, at) for at in indices)
            whole = self._vector(view, index) if view.width == width else None
            self._guarded_value(op, guard, vector_type, whole or f"{vector_type}({elements})")
            for result, component in zip(op.results, "xyzw", strict=False):
                self._names[result] = f"{self._names[op]}.{component}"
        elif code is ops.STORE_WIDE and view.width == width:
            vector = f"{vector_type}({', '.join(values)})"
            self._guarded(guard, f"{self._vector(view, index)} = {vector};")
        elif code is ops.STORE or code is ops.STORE_WIDE:
            stores = (self._store(view, *pair) for pair in zip(indices, values, strict=True))
            self._guarded(guard, " ".join(stores))
        elif code is ops.UNIFORM_LOAD:
            self._uniform_load(op, view, index)
        elif code is ops.ATOMIC_CAS:
            self._compare_and_swap(op, self._element(view, index), *values)
        else:
            arguments = ", ".join([f"&{self._element(view, index)}", *values])
            call = f"{ATOMIC_FUNCTIONS[code]}({arguments})"
            if op.type is VOID:
                self._guarded(guard, f"{call};")
            else:
                self._guarded_value(op, guard, memory.dtype.name, call)

    def _guarded(self, guard: Op, statement: str) -> None:
        is_certain = guard.code is ops.CONST and guard.attr
        self._line(statement if is_certain else f"if {self._use(guard)} {{ {statement} }}")

    def _guarded_value(self, op: Op, guard: Op, type_name: str, expression: str) -> None:
        name = self._define(op)
        if guard.code is ops.CONST and guard.attr:
            self._line(f"let {name} = {expression};")
        else:
            self._line(f"var {name} = {type_name}();")
            self._guarded(guard, f"{name} = {expression};")

    def _uniform_load(self, op: Op, view: View, index: str) -> None:
        if op in self._storage_barriers:
            self._line("storageBarrier();")
        guard = self._use(op.args[1])
        load = f"workgroupUniformLoad(&{self._element(view, f'select(0i, {index}, {guard})')})"
        self._line(f"let {self._define(op)} = select({op.type}(), {load}, {guard});")

    def _compare_and_swap(self, op: Op, place: str, expected: str, new: str) -> None:
        # WGSL's own may fail although the values are equal.
        name = self._define(op)
        attempt = f"let tried = atomicCompareExchangeWeak(&{place}, {expected}, {new});"
        leave = f"if tried.exchanged | ({name} != {expected}) {{ break; }}"
        self._line(f"var {name} = {op.type}();")
        self._guarded(op.args[1], f"loop {{ {attempt} {name} = tried.old_value; {leave} }}")
