"""Reads a call's extent and arguments in generated code, as `Bound` and `Call` do in Python."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from cubelet.codegen.llvm.writer import Value
from cubelet.ir.types import F32, I64, U64, DType
from cubelet.launch.binding import Constant, Group, Number, Pattern, match_parameters
from cubelet.launch.call import Call
from cubelet.launch.keys import is_frozen, is_function, key_of
from cubelet.launch.native.arrays import Array, read_array
from cubelet.launch.native.emitter import Emitter
from cubelet.launch.native.words import Word
from cubelet.runtime.tensor import Tensor

_LONGEST_UNPACKED = 8


class Arguments:
    """Requires a call to be like the example `call`. Each mapping goes by run-time position."""

    def __init__(self, code: Emitter, call: Call) -> None:
        self.code = code
        self.call = call
        self.counts: list[Word | int] = []
        self.arrays: dict[int, Array] = {}
        self.own_tensors: dict[int, Word] = {}
        self.borrowed: list[Word] = []
        self.integers: dict[int, Word] = {}
        self.floats: dict[int, Value] = {}

    def read_extent(self, extent: Word, example: Any) -> None:
        code, call = self.code, self.call
        if call.is_over:
            self.counts = [*self._lengths(extent, example)] or [1]
            return
        count, dim = self._items(extent, example)
        for length, wanted in zip(self._lengths(dim, example[1]), call.cube_dim, strict=False):
            code.require(length == code.number(wanted))
        if call.counts_argument is None:
            self.counts = [*self._lengths(count, example[0])]
        else:
            self._read(call.counts_argument, count, example[0])
            code.require(self.arrays[call.counts_argument].placed.geometry.size == 3)
            self.counts = [1, 1, 1]

    def read_parameters(
        self,
        signature: inspect.Signature,
        traced: Group,
        given: tuple[Word, Word],
        examples: tuple[tuple[Any, ...], dict[str, Any]],
    ) -> None:
        """`given` and `examples` are each (args, kwargs). `traced` is the trace's own pattern."""
        code, (args, kwargs) = self.code, given
        code.require(code.api("PyDict_Size", kwargs) == len(examples[1]))
        keywords = {
            name: code.api("PyDict_GetItem", kwargs, code.object(name)) for name in examples[1]
        }
        for found in keywords.values():
            code.require(found != 0)
        sources = match_parameters(signature, self._items(args, examples[0]), keywords)
        values = match_parameters(signature, *examples)
        for name, pattern in zip(traced.names, traced.items, strict=True):
            source, kind = sources[name], signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                self._read_each(pattern, source, values[name])
            elif kind is inspect.Parameter.VAR_KEYWORD:
                code.require(not source)
            else:
                value = source if isinstance(source, Word) else code.object(source)
                self._read(pattern, value, values[name])

    def _read(self, pattern: Pattern, value: Word, example: Any) -> None:
        if isinstance(pattern, Constant):
            self._require_constant(value, example, pattern.value)
        elif isinstance(pattern, Group):
            self._read_group(pattern, value, example)
        elif isinstance(argument := self.call.bound.arguments[pattern], Number):
            dtype = argument.dtype
            if dtype is None or dtype.is_float:
                self.floats[pattern] = self._float(value, example, dtype)
            else:
                self.integers[pattern] = self._integer(value, example, dtype)
        else:
            self.arrays[pattern] = read_array(self.code, value, example, argument.form)
            if isinstance(example, Tensor):
                self.own_tensors[pattern] = value
            else:
                self.borrowed.append(value)

    def _read_each(self, group: Pattern, values: Sequence[Word], examples: Sequence[Any]) -> None:
        assert isinstance(group, Group)
        for parts in zip(group.items, values, examples, strict=True):
            self._read(*parts)

    def _read_group(self, group: Group, value: Word, example: Any) -> None:
        code = self.code
        if not dataclasses.is_dataclass(example):
            self._read_each(group, self._items(value, example), example)
            return
        code.require_type(value, type(example))
        if hasattr(example, "__dict__"):
            size = code.api("PyDict_Size", code.attribute(value, "__dict__"))
            code.require(size == len(vars(example)))
        fields = [code.attribute(value, name) for name in group.names]
        self._read_each(group, fields, [getattr(example, name) for name in group.names])

    def _items(self, sequence: Word, example: Any) -> list[Word]:
        code = self.code
        code.require(isinstance(example, tuple | list))
        code.require_type(sequence, type(example))
        positions = range(len(example))
        if isinstance(example, tuple):
            code.require(code.api("PyTuple_Size", sequence) == len(example))
            return [code.api("PyTuple_GetItem", sequence, position) for position in positions]
        # Another thread may change a list while the kernel runs, so its items are held.
        code.require(code.api("PyList_Size", sequence) == len(example))
        return [code.hold(code.api("PySequence_GetItem", sequence, k)) for k in positions]

    def _lengths(self, shape: Word, example: Any) -> list[Word]:
        pairs: Any = [(shape, example)]
        if isinstance(example, tuple | list):
            pairs = zip(self._items(shape, example), example, strict=True)
        lengths = [self._integer(item, one, I64) for item, one in pairs]
        for length in lengths:
            self.code.require(length > 0)
        return lengths

    def _integer(self, value: Word, example: Any, dtype: DType) -> Word:
        code = self.code
        code.require(isinstance(example, int | np.integer | np.bool_))
        code.require_type(value, type(example))
        if isinstance(example, bool | np.bool_):
            return code.api("PyObject_IsTrue", value, gives="i32")
        if dtype is U64:
            whole = code.hold(code.api("PyNumber_Index", value))
            number = code.api("PyLong_AsUnsignedLongLong", whole)
            code.require_no_error()
            return number
        overflow = code.stack(4)
        number = code.api("PyLong_AsLongLongAndOverflow", value, overflow)
        code.require(code.load(overflow, 0, "i32") == 0)
        if dtype.bits < 64:
            code.require((number >= dtype.min) & (number <= dtype.max))
        return number

    def _float(self, value: Word, example: Any, dtype: DType | None) -> Value:
        code = self.code
        code.require_type(value, type(example))
        number = code.call("double", "PyFloat_AsDouble", value.value)
        if type(example) is not float:
            code.require_no_error()
        if dtype is F32:
            return code.cast("fpext", code.cast("fptrunc", number, "float"), "double")
        if dtype is not None and dtype.bits < 32 and type(example) is not dtype.dtype.type:
            rounded = code.call_python(lambda real: dtype._cast_on_host(float(real)), value)
            return code.call("double", "PyFloat_AsDouble", rounded.value)
        return number

    def _require_constant(self, value: Word, example: Any, traced: Any) -> None:
        """`traced` is the object that the trace got in the example's place."""
        code, key = self.code, key_of(example)
        if type(example) is int and I64.min <= example <= I64.max:
            code.require(self._integer(value, example, I64) == code.number(example))
            return
        if type(example) is tuple and len(example) <= _LONGEST_UNPACKED:
            items = zip(traced, self._items(value, example), example, strict=True)
            for then, item, now in items:
                self._require_constant(item, now, then)
            return

        def compare_keys() -> None:
            code.require_true(lambda other: key_of(other) == key, value)

        # The trace's guards watch the very function that it read, but no look-alike.
        known = [example] if is_frozen(example) else []
        known += [traced] if is_function(traced) else []
        if known:
            code.require_type(value, type(example))
            same = (value == code.object(known[0])) | (value == code.object(known[-1]))
            code.when(same, tuple, compare_keys)
        else:
            compare_keys()
