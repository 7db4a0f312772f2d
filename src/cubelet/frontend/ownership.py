"""Decides which `t[k] += v` of an `over` kernel need no atomic: those whose element is provably
the unit's own.

A view's `owner` numbers the chain of subscripts that led to it. Being a number, it stops being
known once a run-time branch has chosen between two views.
"""

from __future__ import annotations

from typing import Any

from cubelet.frontend.context import Context, current
from cubelet.frontend.values import Value
from cubelet.ir import ops
from cubelet.ir.core import Effect, Memory, Op
from cubelet.ir.signature import TensorArgument
from cubelet.ir.types import INDEX

_SEARCH_DEPTH = 6
_SHARED = -1


def owner_after(owner: Any, step: Any, axes: frozenset[int | None] = frozenset()) -> int:
    """The owner of a view made by one more `step`, which tells units apart along `axes`."""
    context = current()
    if not context.kernel.signature.over_ndim or not isinstance(owner, int) or owner == _SHARED:
        return _SHARED
    if _is_private(context, owner):
        return owner
    chain = (owner, step, context.owners[owner][2] | axes)
    if chain not in context.owners:
        context.owners.append(chain)
    return context.owners.index(chain)


def owner_after_index(owner: Any, index: Any, position: Op) -> int:
    if not current().kernel.signature.over_ndim:
        return _SHARED
    is_exact = isinstance(index, Value) and index.dtype is INDEX
    found = _distinguished_axis(position) if is_exact else None
    return owner_after(owner, found, frozenset(found[:1] if found else ()))


def owner_after_slice(owner: Any, start: Op, step: int) -> int:
    key = _launch_constant(start)
    if key is None and not (isinstance(owner, int) and _is_private(current(), owner)):
        return _SHARED
    return owner_after(owner, (key, step))


def _is_private(context: Context, owner: int) -> bool:
    if owner == _SHARED:
        return False
    axes = context.owners[owner][2]
    return None in axes or len(axes) == context.kernel.signature.over_ndim > 0


def _alias_group(context: Context, memory: Memory) -> int:
    assert memory.argument is not None
    tensor = context.kernel.signature.arguments[memory.argument]
    assert isinstance(tensor, TensorArgument)
    return tensor.alias_group


def needs_atomic(memory: Memory, owner: Any) -> bool:
    """Notes an update of an element, and says whether other units may update it too."""
    context = current()
    if not context.kernel.signature.over_ndim or memory.space != "global":
        return False
    group = _alias_group(context, memory)
    is_private = isinstance(owner, int) and _is_private(context, owner)
    is_private = is_private and group not in context.contended
    context.updates.setdefault(group, set()).add((memory, owner) if is_private else None)
    return not is_private


def contended_groups(context: Context) -> frozenset[int]:
    """Where updates that are each private may still meet: `t[i] += a` beside `t[i + 1] += b`."""
    return frozenset(group for group, ways in context.updates.items() if len(ways) > 1)


def _launch_constant(op: Op, depth: int = _SEARCH_DEPTH) -> Any:
    """A key for the expression, if it is one value for the whole launch; else `None`."""
    if op.code in (ops.CONST, ops.PARAM):
        return op
    if op.code.effect is not Effect.PURE or not depth:
        return None
    operands = [_launch_constant(operand, depth - 1) for operand in op.args]
    return None if None in operands else (op.code, op.attr, *operands)


def _distinguished_axis(index: Op) -> tuple[int | None, Any] | None:
    """If two units of an `over` launch that differ along an axis always differ in `index`:
    that axis (`None` for all), and a key for the expression."""
    steps: list[Any] = []
    while index.code is not ops.POSITION:
        if index.code not in (ops.ADD, ops.SUB, ops.MUL):
            return None
        keys = [_launch_constant(operand) for operand in index.args]
        if keys.count(None) != 1:
            return None
        side = keys.index(None)
        other = index.args[1 - side]
        if index.code is ops.MUL and (other.code is not ops.CONST or other.attr == 0):
            return None
        steps.append((index.code, side, keys[1 - side]))
        index = index.args[side]
    return index.attr, tuple(steps)
