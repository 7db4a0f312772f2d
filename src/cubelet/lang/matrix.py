"""Cooperative matrices: small matrices that the units of a plane hold and multiply together."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_args

from cubelet.errors import CompileError
from cubelet.frontend.casts import cast, describe, index_op, storable
from cubelet.frontend.context import current
from cubelet.frontend.tensors import TensorView
from cubelet.frontend.values import Value
from cubelet.ir import ops
from cubelet.ir.core import Op
from cubelet.ir.matrix_ops import (
    PLANE_AGREES,
    MatrixType,
    Use,
    hardware_shapes,
    hardware_types,
    matrix_type,
    operand_types,
)
from cubelet.ir.target import MatrixShape
from cubelet.ir.types import F32, F64, INDEX, DType, as_dtype, integer_type
from cubelet.lang.matrix_layout import Layout, Parts, Tile, scratch_tile, sync_plane
from cubelet.lang.matrix_units import PORTABLE

__all__ = [
    "Fragment",
    "MatrixShape",
    "fill_a",
    "fill_accumulator",
    "fill_b",
    "load_a",
    "load_accumulator",
    "load_b",
    "matrix_shape",
    "matrix_shapes",
    "mma",
]

_HARDWARE_LAYOUTS = {"spirv": "cubelet.lang.matrix_driver", "ptx": "cubelet.lang.matrix_cuda"}
_SPACES = ("global", "shared")
_PORTABLE_SIDE = 8
_LONGEST_SIDE = 32


@dataclass(frozen=True)
class Fragment:
    """A matrix that a plane holds. It is a value: its methods give new ones."""

    kind: MatrixType
    parts: Parts

    @property
    def shape(self) -> tuple[int, int]:
        return self.kind.rows, self.kind.columns

    @property
    def dtype(self) -> DType:
        return self.kind.dtype

    def store(self, x: Any, row: Any = 0, column: Any = 0, column_major: bool = False) -> None:
        """Writes the tile of `x` that starts at `[row, column]`, transposed if `column_major`."""
        tile = _tile("store", self.kind, x, row, column, column_major)
        x.mark_written()
        _layout(self.kind).store(self.kind, self.parts, tile)

    def cast(self, dtype: Any, use: Use | None = None) -> Fragment:
        """Each element cast to `dtype`. `use` makes it an "a", a "b" or an "accumulator"."""
        if use not in (None, *get_args(Use)):
            raise CompileError(f"`use` is 'a', 'b' or 'accumulator', not {use!r}")
        to = matrix_type(use or self.kind.use, *self.shape, _element_type(dtype))
        _meet("cast")
        return Fragment(to, _moved(self, to, _layout(to)))

    def map(self, function: Callable[..., Any], *others: Fragment) -> Fragment:
        """`function` of each element, and of the same element of `others`, in the same dtype."""
        kind = self.kind
        for other in others:
            if not isinstance(other, Fragment) or other.kind is not kind:
                raise CompileError(
                    f"`map` takes fragments of one type, but has {kind} and {_describe(other)}",
                    hint="`cast` one of them",
                )

        def element(*scalars: Value) -> Value:
            return _element(current().call(function, scalars, {}), kind)

        _meet("map")
        return Fragment(kind, _layout(kind).map(kind, element, [x.parts for x in (self, *others)]))


def matrix_shapes() -> tuple[MatrixShape, ...]:
    """The products that the hardware does for this kernel, at compile time. It may be empty."""
    return hardware_shapes(current().kernel)


def matrix_shape(inputs: Any, accumulator: Any = None) -> MatrixShape:
    """The device's largest product of these types, or a small one if it has none.

    The accumulator is by default f32 for floats, and i32 or u32 for integers.
    """
    inputs = _element_type(inputs)
    if accumulator is None:
        wide = integer_type(max(32, inputs.bits), inputs.kind == "i")
        accumulator = (F64 if inputs is F64 else F32) if inputs.is_float else wide
    types = (inputs, _element_type(accumulator))
    portable = _checked(MatrixShape(_PORTABLE_SIDE, _PORTABLE_SIDE, _PORTABLE_SIDE, *types))
    native = [shape for shape in matrix_shapes() if (shape.inputs, shape.accumulator) == types]
    return max(native, key=lambda shape: shape.m * shape.n * shape.k, default=portable)


def fill_a(shape: MatrixShape, value: Any) -> Fragment:
    """An `m` x `k` left operand whose elements are all `value`."""
    return _fill("fill_a", operand_types(_checked(shape))[0], value)


def fill_b(shape: MatrixShape, value: Any) -> Fragment:
    """A `k` x `n` right operand whose elements are all `value`."""
    return _fill("fill_b", operand_types(_checked(shape))[1], value)


def fill_accumulator(shape: MatrixShape, value: Any = 0) -> Fragment:
    """An `m` x `n` accumulator whose elements are all `value`."""
    return _fill("fill_accumulator", operand_types(_checked(shape))[2], value)


def load_a(
    shape: MatrixShape, x: Any, row: Any = 0, column: Any = 0, column_major: bool = False
) -> Fragment:
    """The `m` x `k` tile of `x` at `[row, column]`. If `column_major`, `x` holds its transpose."""
    return _load("load_a", operand_types(_checked(shape))[0], x, row, column, column_major)


def load_b(
    shape: MatrixShape, x: Any, row: Any = 0, column: Any = 0, column_major: bool = False
) -> Fragment:
    """The `k` x `n` tile of `x` at `[row, column]`. If `column_major`, `x` holds its transpose."""
    return _load("load_b", operand_types(_checked(shape))[1], x, row, column, column_major)


def load_accumulator(
    shape: MatrixShape, x: Any, row: Any = 0, column: Any = 0, column_major: bool = False
) -> Fragment:
    """The `m` x `n` tile of `x` at `[row, column]`. If `column_major`, `x` holds its transpose."""
    kind = operand_types(_checked(shape))[2]
    return _load("load_accumulator", kind, x, row, column, column_major)


def mma(a: Fragment, b: Fragment, c: Fragment) -> Fragment:
    """`a @ b + c`, summed in the accumulator's type, in an order that the device chooses."""
    fragments = (a, b, c)
    kinds = tuple(x.kind for x in fragments if isinstance(x, Fragment))
    shape = MatrixShape(*c.shape, a.kind.columns, a.dtype, c.dtype) if len(kinds) == 3 else None
    if shape is None or operand_types(shape) != kinds:
        raise CompileError(
            "`mma` takes the A, B and accumulator of one shape, not "
            + ", ".join(map(_describe, fragments)),
            hint="make all three from one `cb.matrix_shape(...)`, or `cast` them",
        )
    _meet("mma")
    layout = _layout(c.kind) if _checked(shape) in matrix_shapes() else PORTABLE
    result = layout.multiply(shape, *(_moved(x, x.kind, layout) for x in fragments))
    return Fragment(c.kind, _move(c.kind, result, layout, c.kind, _layout(c.kind)))


def _describe(value: Any) -> str:
    return str(value.kind) if isinstance(value, Fragment) else describe(value)


def _element_type(given: Any) -> DType:
    dtype = as_dtype(given)
    if dtype is INDEX or not (dtype.is_float or dtype.is_integer):
        raise CompileError(f"a matrix holds floats or fixed-width integers, not {dtype}")
    return dtype


def _checked(shape: Any) -> MatrixShape:
    if not isinstance(shape, MatrixShape):
        raise CompileError(
            f"a MatrixShape is needed here, not {describe(shape)}",
            hint="get one from `cb.matrix_shape(dtype)`",
        )
    if not all(type(side) is int and 0 < side <= _LONGEST_SIDE for side in shape[:3]):
        raise CompileError(f"a matrix's sides are compile-time ints from 1 to {_LONGEST_SIDE}")
    inputs, accumulator = map(_element_type, shape[3:])
    if inputs.is_float != accumulator.is_float or accumulator.bits < inputs.bits:
        raise CompileError(f"products of {inputs} cannot be summed in {accumulator}")
    return shape._replace(inputs=inputs, accumulator=accumulator)


def _meet(name: str, *agreed: Op) -> None:
    context = current()
    if context.kernel.signature.over_ndim:
        raise CompileError(
            f"`{name}` needs a plane, and the units of an `over` launch are independent",
            hint="launch it as `kernel[cube_count, cube_dim](...)`",
        )
    if context.checked and context.kernel.plane_dim > 1:
        context.builder.emit(PLANE_AGREES, *agreed, attr=name)


def _layout(kind: MatrixType) -> Layout:
    kernel = current().kernel
    if kind not in hardware_types(kernel):
        return PORTABLE
    layout: Layout = importlib.import_module(_HARDWARE_LAYOUTS[kernel.target.language]).LAYOUT
    return layout


def _element(value: Any, kind: MatrixType) -> Value:
    """A scalar as an assignment to an element would leave it."""
    return cast(Value(storable(value, kind.dtype)), kind.dtype)


def _fill(name: str, kind: MatrixType, value: Any) -> Fragment:
    element = _element(value, kind)
    _meet(name, element.op)
    return Fragment(kind, _layout(kind).fill(kind, element))


def _load(name: str, kind: MatrixType, x: Any, row: Any, column: Any, by_columns: bool) -> Fragment:
    return Fragment(kind, _layout(kind).load(kind, _tile(name, kind, x, row, column, by_columns)))


def _tile(name: str, kind: MatrixType, x: Any, row: Any, column: Any, by_columns: bool) -> Tile:
    if (
        not isinstance(x, TensorView)
        or x.ndim != 2
        or x.form.width
        or x.memory.space not in _SPACES
    ):
        raise CompileError(
            f"`{name}` takes a tensor or a shared array of scalars, with two axes",
            hint="index the leading axes of one that has more, as in `x[batch]`",
        )
    order = -1 if by_columns else 1
    first = [Value(index_op(start), INDEX) for start in (row, column)]
    lengths = (kind.rows, kind.columns)[::order]
    offset, starts_inside = x.locate(tuple(first))
    _, ends_inside = x.locate(tuple(at + (n - 1) for at, n in zip(first, lengths, strict=True)))
    _meet(name, offset)
    guard = current().builder.emit(ops.AND, starts_inside, ends_inside)
    down, across = (index_op(stride) for stride in x.strides[::order])
    return Tile(x.memory, offset, guard, (down, across))


def _moved(fragment: Fragment, to: MatrixType, layout: Layout) -> Parts:
    return _move(fragment.kind, fragment.parts, _layout(fragment.kind), to, layout)


def _move(kind: MatrixType, parts: Parts, source: Layout, to: MatrixType, layout: Layout) -> Parts:
    """A matrix as another type or in another layout, through shared memory if it must be."""
    if source is layout and (moved := parts if to is kind else layout.convert(kind, parts, to)):
        return moved
    scratch = scratch_tile(kind)
    source.store(kind, parts, scratch)
    sync_plane()
    moved = layout.load(to, scratch)
    sync_plane()
    return moved
