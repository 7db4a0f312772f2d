"""What the ops along one axis share: their views, their scratch memory and their loads."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

import cubelet as cb
from cubelet.ir.types import DType, integer_type
from cubelet.ops.operators import assigner
from cubelet.runtime.device import Device
from cubelet.runtime.strides import Shape, dense_strides, reshaped_strides
from cubelet.runtime.tensor import Form, Tensor, allocator, form_of, plan_allocation

View = Callable[[Tensor], Tensor]


def bits_type(dtype: DType) -> DType:
    return integer_type(dtype.bits, signed=False)


def split_at(shape: Shape, axis: int | None) -> tuple[Shape, int, Shape]:
    """The lengths before `axis`, its own, and those after. With no axis, the array is flat."""
    if axis is None:
        return (), math.prod(shape), ()
    shape = shape or (1,)
    axis = normalize_axis_index(axis, len(shape))
    return shape[:axis], shape[axis], shape[axis + 1 :]


def axis_last(form: Form, axis: int | None) -> Form:
    if axis is None or not form.shape:
        return form
    axis = normalize_axis_index(axis, len(form.shape))
    shape, strides = ((*s[:axis], *s[axis + 1 :], s[axis]) for s in (form.shape, form.strides))
    return form_of(form.device, form.dtype, shape, strides, form.writable)


def _shown_as(form: Form, dtype: DType, shape: Shape, strides: Shape) -> View:
    # An axis of one must not spoil the alignment of the rows.
    outer = (step * (length > 1) for length, step in zip(shape[:-1], strides, strict=False))
    new = form_of(form.device, dtype, shape, (*outer, *strides[-1:]), form.writable)
    return lambda tensor: Tensor(new, tensor.address, tensor.buffer, tensor.owner)


def reshaper(form: Form, shape: Shape, dtype: DType | None = None) -> View:
    """Gives the elements that `form` shows at a tensor's address under `shape`, and with their
    bits read as `dtype`. It copies them where no strides can do that."""
    strides = reshaped_strides(form.shape, form.strides, shape)
    if strides is not None:
        return _shown_as(form, dtype or form.dtype, shape, strides)
    new, copy = allocator(form.device, form.dtype, form.shape), copier(form)
    show = _shown_as(form._replace(writable=True), dtype or form.dtype, shape, dense_strides(shape))

    def copied(tensor: Tensor) -> Tensor:
        copy(tensor, dense := new())
        return show(dense)

    return copied


def copier(form: Form) -> Callable[[Tensor, Tensor], None]:
    """Copies the elements that `form` shows at one tensor's address to a dense tensor."""
    bits = bits_type(form.dtype)  # A float that is loaded and stored may lose a NaN's payload.
    source = form_of(form.device, bits, form.shape, form.strides, form.writable)
    target = plan_allocation(form.shape, bits, form.device)[0]
    run = assigner(source, target)

    def copy(x: Tensor, out: Tensor) -> None:
        run(
            Tensor(source, x.address, x.buffer, x.owner),
            Tensor(target, out.address, out.buffer, out.owner),
        )

    return copy


@functools.cache
def kernel_with(body: Any, *constants: Hashable) -> cb.Kernel:
    """The kernel that calls a `@cb.func` with its own arguments and then `constants`. Unlike
    compile-time arguments, these cost a launch nothing."""

    def kernel(*arguments: Any) -> None:
        body(*arguments, *constants)

    kernel.__name__ = body.__name__.lstrip("_")
    return cb.kernel(kernel)


@cb.kernel
def _clear(x: Any) -> None:
    x.flat[cb.ABSOLUTE_POS] = 0


def zeroed_scratch(device: Device, dtype: DType, shape: Shape) -> Callable[[], Tensor]:
    new, clear = allocator(device, dtype, shape), _clear.over(math.prod(shape))

    def zeroed() -> Tensor:
        clear(tensor := new())
        return tensor

    return zeroed


@functools.cache
def _offsets(count: int, run: int, lanes: int) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(k * lanes + j for j in range(run)) for k in range(0, count, run))


class Strips:
    """A unit's `count` elements of a tile, in runs that alternate with those of `lanes` units,
    so that a plane's accesses are dense. The teams' planes follow each other in the tile."""

    def __init__(self, count: int, run: int, lanes: int, position: Any) -> None:
        self.run, self.lanes = run, lanes
        self.offsets = _offsets(count, run, lanes)
        self.first_run = position // lanes * (lanes * count // run) + position % lanes

    @cb.func
    def indices(self, start: Any) -> Any:
        first = start + self.first_run * self.run
        return [[first + offset for offset in strip] for strip in self.offsets]

    @cb.func
    def _vector_indices(self, start: Any) -> Any:
        first = start // self.run + self.first_run
        return [first + k * self.lanes for k in range(len(self.offsets))]

    @cb.func
    def load(self, line: Any, start: Any, is_whole: Any) -> Any:
        """Past the end of `line`, its last element repeats. `start` is a multiple of the run."""
        if is_whole and self.run <= line.vector_width:
            vectors = line.vectorized(self.run)
            return [list(vectors[k]) for k in self._vector_indices(start)]
        rest, last = line[start + self.first_run * self.run :], line[len(line) - 1]
        return [[rest.get(offset, last) for offset in strip] for strip in self.offsets]

    @cb.func
    def visit(self, line: Any, start: Any, tile: int, action: Callable[[Any, Any], Any]) -> None:
        """Calls `action(index, element)` for a tile's elements, in no fixed order."""
        if len(line) - start >= tile:
            for indices, strip in zip(
                self.indices(start), self.load(line, start, True), strict=True
            ):
                for i, element in zip(indices, strip, strict=True):
                    action(i, element)
        else:
            for i in range(start + cb.UNIT_POS, len(line), cb.CUBE_DIM):
                action(i, line[i])

    @cb.func
    def store(self, line: Any, start: Any, is_whole: Any, strips: Any) -> None:
        if is_whole and self.run <= line.vector_width:
            vectors = line.vectorized(self.run)
            for k, strip in zip(self._vector_indices(start), strips, strict=True):
                vectors[k] = cb.vec(*[line.dtype(value) for value in strip])
        else:
            rest = line[start + self.first_run * self.run :]
            for offsets, strip in zip(self.offsets, strips, strict=True):
                for offset, value in zip(offsets, strip, strict=True):
                    if offset < len(rest):
                        rest[offset] = line.dtype(value)
