"""Subscripts and attributes of Python's own containers and of users' objects."""

from __future__ import annotations

from typing import Any

import numpy as np

from cubelet.errors import CompileError, IndexFault
from cubelet.frontend.branches import choose
from cubelet.frontend.captured_arrays import refuse_device_array
from cubelet.frontend.casts import describe, index_op
from cubelet.frontend.constants import constant_memory
from cubelet.frontend.context import current
from cubelet.frontend.guards import class_attribute, is_fixed
from cubelet.frontend.snapshot import require_changeable
from cubelet.frontend.structure import holds_runtime
from cubelet.frontend.subscripts import resolve_index
from cubelet.frontend.tensors import Subscriptable, dense_view
from cubelet.frontend.values import Builtin, Runtime, Value, Weak
from cubelet.frontend.vectors import Vec
from cubelet.ir import ops
from cubelet.ir.core import Op


def resolved(value: Any) -> Any:
    return value.resolve() if value.__class__ is Builtin else value


def special_method(value: Any, name: str) -> Any:
    """A special method that a user's class defines, or `None`."""
    refuse_device_array(value)
    cls = type(value)
    if is_fixed(cls.__module__) and not cls.__module__.startswith("cubelet.ops"):
        return None
    method = current().captures.class_attribute(cls, name)
    return method if callable(method) else None


def get_attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Runtime):
        return getattr(owner, name)
    context = current()
    declared = class_attribute(type(owner), name)
    if isinstance(declared, property) and not is_fixed(getattr(declared.fget, "__module__", "")):
        context.captures.class_attribute(type(owner), name)
        return context.call(declared.fget, (owner,), {})
    return resolved(context.captures.attribute(owner, name))


def set_attribute(owner: Any, name: str, value: Any) -> None:
    if isinstance(owner, Runtime):
        raise CompileError(f"`{name}` of {describe(owner)} cannot be assigned")
    require_changeable(owner)
    setter = getattr(class_attribute(type(owner), name), "fset", None)
    if setter:
        current().call(setter, (owner, value), {})
    else:
        setattr(owner, name, value)


def _is_runtime_index(index: Any) -> bool:
    return isinstance(index, Value | Weak) and index.op.code is not ops.CONST


def _known(index: Any) -> Any:
    return index.op.attr if isinstance(index, Value) and index.op.code is ops.CONST else index


def _matches(index: Any, length: int) -> list[Op]:
    """For each position of a Python sequence, whether the run-time `index` is it."""
    context = current()
    if not length:
        raise CompileError("this sequence is empty")
    position, inside, shown = resolve_index(index, length)
    message = "index {} is out of bounds for a sequence of length {}"
    context.check(inside, IndexFault, message, shown, index_op(length))
    return [context.builder.with_const(ops.EQ, position, k) for k in range(length)]


def _as_table(sequence: Any) -> np.ndarray[Any, Any] | None:
    """A rectangular nest of compile-time numbers as an array."""
    if isinstance(sequence, np.ndarray):
        return sequence
    # A tensor row has no fields and cannot be changed, so only plain tuples become rows.
    row_types = (tuple, list) if sequence in current().captures else (tuple,)
    is_plain = all(
        isinstance(x, int | float | np.generic) or type(x) in row_types for x in sequence
    )
    if not is_plain or holds_runtime(sequence):
        return None
    try:
        table = np.array(sequence)
    except ValueError:
        return None
    return table if table.dtype.kind in "biuf" else None


def get_item(container: Any, index: Any) -> Any:
    if isinstance(container, Subscriptable):
        return container[index]
    if method := special_method(container, "__getitem__"):
        return current().call(method, (container, index), {})
    parts = index if isinstance(index, tuple) and isinstance(container, np.ndarray) else (index,)
    if not any(map(_is_runtime_index, parts)):
        return resolved(container[_known(index)])
    if not isinstance(container, tuple | list | Vec | np.ndarray | range | bytes):
        raise CompileError(f"{describe(container)} cannot be indexed by a run-time value")
    items = container if isinstance(container, np.ndarray | tuple | list) else tuple(container)
    table = _as_table(items)
    if table is not None:
        memory = constant_memory(table)
        return dense_view(memory, memory.dtype, table.shape)[index]
    choices = zip(_matches(index, len(items))[1:], items[1:], strict=True)
    chosen = items[0]
    for matches, item in choices:
        chosen = choose(matches, item, chosen)
    return chosen


def replace_item(items: list[Any], index: Any, value: Any) -> None:
    if _is_runtime_index(index):
        for position, matches in enumerate(_matches(index, len(items))):
            items[position] = choose(matches, value, items[position])
    else:
        items[_known(index)] = value


def set_item(container: Any, index: Any, value: Any) -> None:
    if isinstance(container, Subscriptable):
        container[index] = value
    elif method := special_method(container, "__setitem__"):
        current().call(method, (container, index, value), {})
    else:
        require_changeable(container)
        if isinstance(container, list):
            replace_item(container, index, value)
        else:
            container[index] = value
