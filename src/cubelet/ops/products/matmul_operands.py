"""How a product's kernels read a matrix: along its dense axis, with zeros past its edges."""

from __future__ import annotations

from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ops.products.tiling import Problem, reshown, whole_runs
from cubelet.runtime.tensor import Form


class Access(NamedTuple):
    """An operand is seen as [terms, outputs]: `b`, or the transpose of `a`."""

    along_terms: bool
    """Whether the terms of a sum are neighbours in memory."""
    width: int
    """The most neighbours that one access may take."""


def accesses_of(problem: Problem) -> tuple[Access, Access]:
    return _access(problem.a, -1, -2), _access(problem.b, -2, -1)


def transposed(form: Form) -> Form:
    return reshown(form, *((*each[:-2], each[-1], each[-2]) for each in (form.shape, form.strides)))


def dense_axis(form: Form) -> int:
    """Of the last two, the one whose elements are closest: -1 or -2."""
    down, across = (abs(form.strides[axis]) * (form.shape[axis] > 1) for axis in (-2, -1))
    return -2 if down and not 0 < across <= down else -1


def _access(form: Form, terms: int, outputs: int) -> Access:
    axis = terms if dense_axis(form) == terms else outputs
    is_wide = form.strides[axis] == 1 and not form.device.is_host
    return Access(axis == terms, whole_runs(form.shape[axis], form.dtype) if is_wide else 1)


@cb.func
def read_run(x: Any, line: Any, run: Any, count: int, width: int) -> list[Any]:
    """`x[line, run * count:][:count]`, filled up with zeros."""
    width = min(count, width, x.vector_width)
    if width == 1:
        return [x.get((line, run * count + i), 0) for i in range(count)]
    parts, zeros = count // width, cb.vec(*[x.dtype(0)] * width)
    vectors = [x.vectorized(width).get((line, run * parts + i), zeros) for i in range(parts)]
    return [element for vector in vectors for element in vector]
