"""Writes a builtin function against CPython's stable ABI, and loads it."""

from __future__ import annotations

import ctypes
import struct
import sys
from collections.abc import Callable
from typing import Any

from cubelet.codegen.llvm.writer import Value, Writer
from cubelet.launch.native.words import Bit, Word, i64
from cubelet.runtime import jit

HEADER = object.__basicsize__
"""The bytes that every object starts with. The last eight point at its type."""
_METH_FASTCALL = 0x80


class Unsupported(Exception):
    """Calls like this one stay on the general path."""


class Emitter(Writer):
    """The function gives its result, gives `False` after a failed `require`, or raises.

    Objects and addresses are words. Constants lie in a table, not in the text, so that kernels
    which are called alike share their code.
    """

    def __init__(self) -> None:
        super().__init__()
        self._numbers: list[int] = []
        self._kept: list[Any] = []
        self._held: list[Value] = []
        own = self.word(Value("i64", "%self"))
        self._table = self.api("PyBytes_AsString", self.api("PyTuple_GetItem", own, 0))

    def word(self, value: Value) -> Word:
        return Word(self, value)

    def argument(self, position: int) -> Word:
        return self.load(self.word(Value("i64", "%args")), 8 * position)

    def number(self, value: int) -> Word:
        """A constant that is particular to this function."""
        self._numbers.append(value)
        return self.load(self._table, 8 * (len(self._numbers) - 1))

    def object(self, value: Any) -> Word:
        self._kept.append(value)
        return self.number(id(value))

    def address_of(self, array: Any) -> Word:
        """Of the elements of a NumPy array."""
        self._kept.append(array)
        return self.number(array.ctypes.data)

    def _pointer(self, address: Word, offset: int) -> Value:
        return self.cast("inttoptr", i64(address + offset), "ptr")

    def load(self, address: Word, offset: int = 0, type: str = "i64") -> Word:
        """Narrower integers are taken as unsigned."""
        loaded = self.let(type, f"load {type}, {self._pointer(address, offset)}")
        return self.word(self.cast("zext", loaded, "i64"))

    def store(self, address: Word, offset: int, value: Value) -> None:
        self.do(f"store {value}, {self._pointer(address, offset)}")

    def stack(self, nbytes: int) -> Word:
        with self.at_entry():
            memory = self.let("ptr", f"alloca [{nbytes} x i8], align 16")
        return self.word(self.cast("ptrtoint", memory, "i64"))

    def api(self, function: str | Word, *args: Word | int, gives: str = "i64") -> Word:
        """Calls a C function, by name or address, that takes and gives integers or pointers."""
        if isinstance(function, str):
            result = self.call(gives, function, *map(i64, args))
        else:
            listed = ", ".join(str(i64(arg)) for arg in args)
            result = self.let(gives, f"call {gives} {self._pointer(function, 0).name}({listed})")
        return self.word(result if gives == "void" else self.cast("sext", result, "i64"))

    def require(self, condition: Bit | bool, otherwise: str = "miss") -> None:
        if condition is False:
            raise Unsupported
        if isinstance(condition, Bit):
            onward = self.fresh("next")
            self.branch(condition.value, onward, otherwise)
            self.start(onward)

    def when(self, condition: Bit, then: Callable[[], Any], otherwise: Callable[[], Any]) -> None:
        def arm(write: Callable[[], Any]) -> tuple[()]:
            write()
            return ()

        self.if_else(condition.value, lambda: arm(then), lambda: arm(otherwise))

    def require_type(self, value: Word, kind: type) -> None:
        self.require(self.load(value, HEADER - 8) == self.object(kind))

    def require_no_error(self) -> None:
        self.require(self.api("PyErr_Occurred") == 0)

    def hold(self, reference: Word, if_null: str = "miss") -> Word:
        """Takes over a new reference until the function returns."""
        with self.at_entry():
            cell = self.let("ptr", "alloca i64")
            self.do(f"store i64 0, {cell}")
        self._held.append(cell)
        self.do(f"store {reference.value}, {cell}")
        self.require(reference != 0, if_null)
        return reference

    def attribute(self, owner: Word, name: str) -> Word:
        return self.hold(self.api("PyObject_GetAttr", owner, self.object(sys.intern(name))))

    def call_python(self, function: Any, *args: Word) -> Word:
        """An exception leaves the builtin."""
        vector = self.stack(8 * max(len(args), 1))
        for position, argument in enumerate(args):
            self.store(vector, 8 * position, argument.value)
        result = self.api("PyObject_Vectorcall", self.object(function), vector, len(args), 0)
        return self.hold(result, "raise")

    def require_true(self, function: Any, *args: Word) -> None:
        result = self.call_python(function, *args)
        self.require(self.api("PyObject_IsTrue", result, gives="i32") == 1)

    def new_tuple(self, items: list[Word]) -> Word:
        made = self.hold(self.api("PyTuple_New", len(items)), "raise")
        for position, item in enumerate(items):
            self.api("Py_IncRef", item, gives="void")
            self.api("PyTuple_SetItem", made, position, item, gives="i32")
        return made

    def new_int(self, value: Word | int) -> Word:
        return self.hold(self.api("PyLong_FromLongLong", value), "raise")

    def finish(self, result: Word) -> Callable[..., Any]:
        self.api("Py_IncRef", result, gives="void")
        outcomes = [self._leave(result)]
        self.start("miss")
        self.api("PyErr_Clear", gives="void")
        outcomes.append(self._leave(self.api("PyBool_FromLong", 0)))
        self.start("raise")
        outcomes.append(self._leave(0))
        self.start("leave")
        (returned,) = self.merge(outcomes)
        for cell in self._held:
            self.call("void", "Py_DecRef", self.let("i64", f"load i64, {cell}"))
        self.do(f"ret {returned}")
        lines = ["define i64 @launch(i64 %self, i64 %args, i64 %count) {", self.function_body()]
        definition, _ = _load("\n".join([*lines, "}", *self.declarations.values()]))
        table = struct.pack(f"{len(self._numbers)}q", *self._numbers)
        builtin: Callable[..., Any] = _new_builtin(definition, (table, self._kept), None)
        return builtin

    def _leave(self, result: Word | int) -> tuple[str, list[Value]]:
        return self.jump("leave"), [i64(result)]


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.POINTER(_MethodDefinition), ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))

# Never emptied: CPython reads a builtin's definition even while it destroys the builtin.
_loaded: dict[str, tuple[_MethodDefinition, jit.Library]] = {}


def _load(text: str) -> tuple[_MethodDefinition, jit.Library]:
    if text not in _loaded:
        library = jit.load(text, ["launch"], optimise=False)
        definition = _MethodDefinition(b"launch", library["launch"], _METH_FASTCALL, None)
        _loaded.setdefault(text, (definition, library))
    return _loaded[text]
