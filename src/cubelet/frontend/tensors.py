"""Tensors, and shared, local and constant arrays, as a kernel sees them."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from cubelet.errors import CompileError, IndexFault
from cubelet.frontend import subscripts
from cubelet.frontend.branches import choose
from cubelet.frontend.casts import cast, index_op, storable, truth_op
from cubelet.frontend.constants import load_constant
from cubelet.frontend.context import current, escape
from cubelet.frontend.copies import copy_elements
from cubelet.frontend.offsets import known_multiple
from cubelet.frontend.ownership import owner_after, owner_after_index, owner_after_slice
from cubelet.frontend.structure import same
from cubelet.frontend.subscripts import index_value
from cubelet.frontend.values import Runtime, Value
from cubelet.frontend.vectors import Vec, require_width
from cubelet.ir import ops
from cubelet.ir.core import Memory, Op
from cubelet.ir.fold import before_rounding, constant_of
from cubelet.ir.signature import ALIGNMENT
from cubelet.ir.types import F16, DType


@dataclass(frozen=True)
class Form:
    """The part of a view that is known at compile time."""

    memory: Memory
    dtype: DType
    width: int = 0
    """Of the vectors that are its elements; zero for scalars."""
    is_checked: bool = True

    noun = "tensor"
    compares_by_value = True


class Subscriptable(Runtime):
    def select(self, index: Any) -> TensorView:
        """The view that a subscript leaves; it has no axes if the subscript names one element."""
        raise NotImplementedError

    def length(self) -> Any:
        raise NotImplementedError

    def __len__(self) -> int:
        return operator.index(self.length())

    def __iter__(self) -> Iterator[Any]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: Any) -> Any:
        return self.select(index).read()

    def __setitem__(self, index: Any, value: Any) -> None:
        self.select(index).assign(value)

    def __bool__(self) -> bool:
        raise CompileError("a tensor has no truth value", hint="test an element, or `len(x) > 0`")


@dataclass(frozen=True, eq=False, repr=False)
class TensorView(Subscriptable):
    """Lengths, strides and the offset are Python ints or run-time indices."""

    form: Form
    shape: tuple[Any, ...]
    strides: tuple[Any, ...]
    offset: Any = 0
    guard: Any = True
    """False in a row whose index was out of bounds."""
    lane_stride: Any = 1
    """From one component of a vector to the next."""
    is_dense: Any = False
    """`True` where the elements are known to be consecutive, in C order."""
    owner: Any = 0
    """In an `over` kernel, the number of the subscripts that led here, for `updates`."""

    noun = "tensor"

    @property
    def memory(self) -> Memory:
        return self.form.memory

    @property
    def dtype(self) -> DType:
        return self.form.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        lengths = map(index_op, self.shape)
        one = index_op(1)
        return index_value(
            functools.reduce(functools.partial(current().builder.emit, ops.MUL), lengths, one)
        )

    @property
    def T(self) -> TensorView:
        shape, strides, owner = self.shape[::-1], self.strides[::-1], owner_after(self.owner, "T")
        return dataclasses.replace(self, shape=shape, strides=strides, is_dense=False, owner=owner)

    @property
    def flat(self) -> FlatView:
        """Indexes the elements in C order."""
        return FlatView(self)

    @property
    def unchecked(self) -> TensorView:
        """The same view with no bounds checks, except on the `check` device."""
        return dataclasses.replace(self, form=dataclasses.replace(self.form, is_checked=False))

    @property
    def vector_width(self) -> int:
        """The widest `vectorized` view whose elements each move in one access: one on the CPU, and
        where the rows are not aligned."""
        context = current()
        is_wide = context.kernel.target.language not in ("llvm", "check")
        if not is_wide or not self.shape or self.form.width or not same(self.strides[-1], 1):
            return 1
        align = ALIGNMENT if self.memory.space == "shared" else self.memory.align
        starts = map(index_op, (self.offset, *self.strides[:-1]))
        multiples = (known_multiple(start, context.kernel.signature) for start in starts)
        return max(1, min(align // self.memory.dtype.itemsize, *multiples))

    def vectorized(self, width: int) -> TensorView:
        """The last axis as vectors. Elements past the last whole vector are left out."""
        width = operator.index(width)
        require_width(width)
        if self.form.width or not self.shape:
            raise CompileError("only a tensor of scalars with at least one axis can be vectorized")
        builder, stride = current().builder, self.strides[-1]
        length = builder.with_const(ops.QUOT, index_op(self.shape[-1]), width)
        return dataclasses.replace(
            self,
            form=dataclasses.replace(self.form, width=width),
            shape=(*self.shape[:-1], index_value(length)),
            strides=(
                *self.strides[:-1],
                index_value(builder.with_const(ops.MUL, index_op(stride), width)),
            ),
            lane_stride=stride,
            is_dense=False,
            owner=owner_after(self.owner, width),
        )

    def length(self) -> Any:
        if not self.shape:
            raise CompileError("a tensor with no axes has no length", hint="read it with `x[()]`")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<{self.dtype} tensor {self.memory.name!r} of {self.ndim} axes>"

    def select(self, index: Any, faults: bool = True) -> TensorView:
        context = current()
        builder, form = context.builder, self.form
        offset, guard = index_op(self.offset), truth_op(self.guard)
        shape: list[Any] = []
        strides, owner, is_dense = [], self.owner, self.is_dense is True
        is_checked = context.checked and (
            form.is_checked or context.kernel.target.language == "check"
        )
        for axis, part in enumerate(subscripts.expand(index, self.ndim)):
            length, stride = self.shape[axis], index_op(self.strides[axis])
            if isinstance(part, slice):
                start, count, step = subscripts.resolve_slice(part, length)
                is_dense = is_dense and step == 1 and (not shape or count is length)
                shape.append(count)
                strides.append(index_value(builder.with_const(ops.MUL, stride, step)))
                owner = owner_after_slice(owner, start, step)
            else:
                start, inside, shown = subscripts.resolve_index(part, length, wraps=faults)
                if faults and is_checked:
                    name = escape(self.memory.name)
                    message = (
                        f"index {{}} is out of bounds for axis {axis} of {name}, of length {{}}"
                    )
                    context.check(inside, IndexFault, message, shown, index_op(length))
                if is_checked or not faults:
                    guard = builder.emit(ops.AND, guard, inside)
                is_dense = is_dense and not shape
                owner = owner_after_index(owner, part, start)
            offset = builder.emit(ops.ADD, offset, builder.emit(ops.MUL, start, stride))
        where = index_value(offset), Value(guard)
        return TensorView(
            form, tuple(shape), tuple(strides), *where, self.lane_stride, is_dense, owner
        )

    def element(self, index: Any, faults: bool = True) -> TensorView:
        view = self.select(index, faults)
        if view.shape:
            raise CompileError(f"this needs one index for each of the tensor's {self.ndim} axes")
        return view

    def locate(self, index: Any) -> tuple[Op, Op]:
        """The offset and guard of one element, with its bounds checks emitted."""
        return self.element(index).address()

    def address(self) -> tuple[Op, Op]:
        return index_op(self.offset), truth_op(self.guard)

    def get(self, index: Any, default: Any = 0) -> Any:
        """The element, or `default` where `index` is out of bounds or negative."""
        view = self.element(index, faults=False)
        return choose(view.address()[1], view.load(), default)

    def runs(self) -> Iterator[tuple[Op, int]]:
        """The offset and length of each access that one element takes."""
        context, memory, width = current(), self.memory, self.form.width
        if width <= 1:
            yield index_op(self.offset), 1
            return
        builder = context.builder
        offset, stride = index_op(self.offset), index_op(self.lane_stride)
        length = 1
        if width != 3 and constant_of(stride) == 1 and memory.space in ("global", "shared"):
            if memory.space == "shared":
                memory.align = max(memory.align, ALIGNMENT)
            aligned = min(memory.align, ALIGNMENT) // memory.dtype.itemsize
            length = max(1, min(width, aligned, known_multiple(offset, context.kernel.signature)))
        for first in range(0, width, length):
            yield builder.emit(ops.ADD, offset, builder.with_const(ops.MUL, stride, first)), length

    def read(self) -> Any:
        return self if self.shape else self.load()

    def load(self) -> Any:
        """The one element of a view with no axes."""
        builder, memory, guard = current().builder, self.memory, truth_op(self.guard)
        if memory.space == "constant":
            entries = [load_constant(memory, offset, guard) for offset, _ in self.runs()]
            return Vec(entries) if self.form.width else entries[0]
        loaded: list[Op] = []
        for offset, length in self.runs():
            if length == 1:
                loaded.append(builder.emit(ops.LOAD, offset, guard, attr=memory))
            else:
                types = [memory.dtype.register] * length
                loaded += builder.emit_results(ops.LOAD_WIDE, types, offset, guard, attr=memory)
        values = [Value(op, self.dtype) for op in loaded]
        return Vec(values) if self.form.width else values[0]

    def mark_written(self) -> None:
        if self.memory.space == "constant":
            raise CompileError(
                "a captured array is constant", hint="pass it to the kernel as an argument"
            )
        current().written.add(self.memory)

    def assign(self, value: Any) -> None:
        """Stores to every element of the view."""
        self.mark_written()
        if self.shape or isinstance(value, TensorView):
            return copy_elements(self, value)
        builder, guard = current().builder, truth_op(self.guard)
        parts, dtype = self.components_of(value), self.dtype
        operands = [before_rounding(storable(part, dtype), dtype) for part in parts]
        if self.memory.space == "local" and dtype is F16:
            # It will live in registers, where a driver may cancel a store's rounding.
            operands = [cast(Value(operand), dtype).op for operand in operands]
        for offset, length in self.runs():
            code = ops.STORE if length == 1 else ops.STORE_WIDE
            builder.emit(code, offset, guard, *operands[:length], attr=self.memory)
            del operands[:length]

    def components_of(self, value: Any) -> Sequence[Any]:
        """The scalars that storing `value` in one element takes."""
        width = self.form.width
        if not isinstance(value, Vec):
            return [value] * max(width, 1)
        if len(value) != width:
            raise CompileError(
                f"a vector of {len(value)} cannot be stored in an element of {max(width, 1)}",
                hint=f"store through `x.vectorized({len(value)})`",
            )
        return value.components

    def lanes(self) -> list[TensorView]:
        """The scalars of a view with no axes, each as a view of its own."""
        builder, form = current().builder, dataclasses.replace(self.form, width=0)
        offset, stride = index_op(self.offset), index_op(self.lane_stride)
        steps = (builder.with_const(ops.MUL, stride, k) for k in range(max(self.form.width, 1)))
        offsets = (index_value(builder.emit(ops.ADD, offset, step)) for step in steps)
        return [dataclasses.replace(self, form=form, offset=offset) for offset in offsets]


@dataclass(frozen=True, eq=False)
class FlatView(Subscriptable):
    tensor: TensorView

    noun = "flat view"

    def length(self) -> Any:
        return self.tensor.size

    def select(self, index: Any) -> TensorView:
        tensor, builder = self.tensor, current().builder
        if tensor.ndim == 1:
            return tensor.select(index)
        owner = owner_after(tensor.owner, "flat")
        line = dataclasses.replace(tensor, shape=(tensor.size,), strides=(1,), owner=owner)
        if tensor.is_dense is True:
            return line.select(index)
        element = dataclasses.replace(line, offset=0).element(index)
        rest, offset = index_op(element.offset), index_op(tensor.offset)
        for axis in reversed(range(tensor.ndim)):
            length, position = index_op(tensor.shape[axis]), rest
            if axis:
                position, rest = (builder.emit(code, rest, length) for code in (ops.REM, ops.QUOT))
            offset = builder.emit(
                ops.ADD, offset, builder.emit(ops.MUL, position, index_op(tensor.strides[axis]))
            )
        return dataclasses.replace(element, offset=index_value(offset))


def dense_view(memory: Memory, dtype: DType, shape: Sequence[int]) -> TensorView:
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return TensorView(Form(memory, dtype), tuple(shape), tuple(strides), is_dense=True)
