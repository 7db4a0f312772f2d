"""Short vectors."""

from __future__ import annotations

import functools
from typing import Any

from cubelet.errors import CompileError
from cubelet.frontend.arithmetic import float_operands
from cubelet.frontend.values import Value
from cubelet.frontend.vectors import Vec
from cubelet.ir.types import F64
from cubelet.lang.numeric import maximum, sqrt
from cubelet.lang.primitives import select


def vec(*components: Any) -> Any:
    """A vector of 1, 2, 3, 4, 8 or 16 scalars, brought to one type."""
    return Vec(components)


def dot(a: Any, b: Any) -> Any:
    """The sum of the products of the components."""
    return (a * b).sum()


def cross(a: Any, b: Any) -> Any:
    """The cross product of two vectors of three."""
    if len(a) != 3 or len(b) != 3:
        raise CompileError("`cb.cross` takes two vectors of three components")
    return vec(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x)


def _scaled(v: Any) -> tuple[Any, Any]:
    """`v` times a power of two that keeps its squares in range, and the inverse of that power."""
    v = Vec(map(Value, float_operands(*v)))
    largest = functools.reduce(maximum, abs(v))
    limit, shift = (2.0**500, 2.0**600) if v.dtype is F64 else (2.0**50, 2.0**80)
    is_large, is_small, one = largest > limit, largest < 1 / limit, v.dtype(1)
    scale = select(is_large, 1 / shift, select(is_small, shift, one))
    return v * scale, select(is_large, shift, select(is_small, 1 / shift, one))


def magnitude(v: Any) -> Any:
    """The Euclidean length, with no overflow on the way."""
    scaled, unscale = _scaled(v)
    return sqrt(dot(scaled, scaled)) * unscale


def normalize(v: Any) -> Any:
    """`v` over its length."""
    scaled, _ = _scaled(v)
    return scaled * (1 / sqrt(dot(scaled, scaled)))
