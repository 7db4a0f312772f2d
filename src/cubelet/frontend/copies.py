"""`dst[a:b] = src[c:d]`, with NumPy's result even where the two overlap."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from cubelet.errors import CompileError, ValueFault
from cubelet.frontend.casts import index_op, truth_op
from cubelet.frontend.context import current
from cubelet.frontend.structure import same
from cubelet.frontend.subscripts import index_value
from cubelet.frontend.values import Value
from cubelet.ir import ops
from cubelet.ir.core import Memory, Op
from cubelet.ir.host import Formula, Slot
from cubelet.ir.signature import TensorArgument

if TYPE_CHECKING:
    from cubelet.frontend.tensors import TensorView

_UNROLLED_ELEMENTS = 64


def copy_elements(target: TensorView, source: Any) -> None:
    """`source` is a view of the same shape, or one value for every element."""
    is_view = isinstance(source, type(target))
    if is_view:
        target = _require_same_shape(target, source)

    def read(position: tuple[Any, ...]) -> Any:
        return _element(source, position).load() if is_view else source

    lengths = target.shape
    if all(isinstance(n, int) for n in lengths) and math.prod(lengths) <= _UNROLLED_ELEMENTS:
        positions = list(itertools.product(*map(range, lengths)))
        for position, value in zip(positions, list(map(read, positions)), strict=True):
            _element(target, position).assign(value)
        return
    backwards = _must_go_backwards(target, source) if is_view else current().builder.false
    _for_each(lengths, backwards, lambda at: _element(target, at).assign(read(at)))


def _element(view: TensorView, position: tuple[Any, ...]) -> TensorView:
    """The loop bounds keep `position` inside the view."""
    return view.unchecked.element(position)


def _for_each(
    lengths: tuple[Any, ...], backwards: Op, visit: Callable[[tuple[Any, ...]], None], *outer: Any
) -> None:
    if len(outer) == len(lengths):
        return visit(outer)
    builder, length = current().builder, index_op(lengths[len(outer)])

    def body(counter: Op) -> None:
        mirrored = builder.emit(ops.SUB, builder.with_const(ops.ADD, length, -1), counter)
        position = builder.emit(ops.SELECT, backwards, mirrored, counter)
        _for_each(lengths, backwards, visit, *outer, index_value(position))

    builder.for_(index_op(0), length, index_op(1), (), body)


def _require_same_shape(target: TensorView, source: TensorView) -> TensorView:
    """`target`, emptied if the shapes differ at run time."""
    context = current()
    builder, lengths = context.builder, []
    if target.ndim != source.ndim:
        raise CompileError(f"a view of {source.ndim} axes cannot be copied to one of {target.ndim}")
    for wanted, given in zip(map(index_op, target.shape), map(index_op, source.shape), strict=True):
        equal = builder.emit(ops.EQ, wanted, given)
        if equal is builder.false:
            raise CompileError(f"{given.attr} elements cannot be copied to {wanted.attr}")
        context.check(equal, ValueFault, "{} elements cannot be copied to {}", given, wanted)
        lengths.append(index_value(builder.emit(ops.MIN, wanted, given)))
    guard = builder.emit(ops.AND, truth_op(target.guard), truth_op(source.guard))
    return dataclasses.replace(target, shape=tuple(lengths), guard=Value(guard))


def _may_overlap(a: Memory, b: Memory) -> bool:
    if a.argument is None or b.argument is None:
        return a is b
    arguments = current().kernel.signature.arguments
    tensors = [arguments[memory.argument] for memory in (a, b) if memory.argument is not None]
    return len({t.alias_group for t in tensors if isinstance(t, TensorArgument)}) == 1


def _must_go_backwards(target: TensorView, source: TensorView) -> Op:
    context = current()
    builder, to, from_ = context.builder, target.memory, source.memory
    if not _may_overlap(to, from_):
        return builder.false
    is_parallel = target.ndim == 1 and same(target.strides[0], source.strides[0])
    if not is_parallel or to.dtype.itemsize != from_.dtype.itemsize:
        raise CompileError(
            "the two sides of this copy may overlap, and differ in stride or have several axes",
            hint="copy one row at a time, or through a `cb.local` or `cb.shared` array",
        )
    start = index_op(target.offset)
    if to.argument is not None and from_.argument is not None and to is not from_:
        behind = Formula("mul", Slot("address", from_.argument), -1)
        gap = Formula(
            "floordiv", Formula("add", Slot("address", to.argument), behind), to.dtype.itemsize
        )
        start = builder.emit(ops.ADD, start, builder.param(gap, context.index_type))
    is_ahead = builder.emit(ops.LT, index_op(source.offset), start)
    descends = builder.with_const(ops.LT, index_op(target.strides[0]), 0)
    return builder.emit(ops.NE, is_ahead, descends)
