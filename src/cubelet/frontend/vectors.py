"""The language's short vectors. Each component is a scalar of its own in the IR."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from cubelet.errors import CompileError
from cubelet.frontend.casts import coerce, common_type, scalar
from cubelet.frontend.context import active
from cubelet.frontend.guards import is_device_array
from cubelet.frontend.values import Function, Operand, Value
from cubelet.ir.types import DType

WIDTHS = (1, 2, 3, 4, 8, 16)
COMPONENT_NAMES = {"x": 0, "y": 1, "z": 2, "w": 3}


def require_width(width: int) -> None:
    if width not in WIDTHS:
        raise CompileError(f"a vector has 1, 2, 3, 4, 8 or 16 components, not {width}")


class Vec(Operand):
    """A value: the evaluator turns `v[k] = x` into a new vector bound where `v` was."""

    __slots__ = ("components",)
    noun = "vector"

    def __init__(self, components: Iterable[Any]) -> None:
        parts = [scalar(component) for component in components]
        require_width(len(parts))
        if any(isinstance(part, Value) for part in parts):
            dtype = common_type(parts)
            parts = [Value(coerce(part, dtype), dtype) for part in parts]
        elif any(isinstance(part, float) for part in parts):
            parts = [float(part) if isinstance(part, int) else part for part in parts]
        self.components = tuple(parts)

    @property
    def dtype(self) -> DType:
        return common_type(self.components)

    def __len__(self) -> int:
        return len(self.components)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.components)

    def __getitem__(self, index: Any) -> Any:
        return Vec(self.components[index]) if isinstance(index, slice) else self.components[index]

    def __getattr__(self, name: str) -> Any:
        if name not in COMPONENT_NAMES or COMPONENT_NAMES[name] >= len(self):
            raise AttributeError(f"this vector has no component {name!r}")
        return self.components[COMPONENT_NAMES[name]]

    def sum(self) -> Any:
        """The components added from first to last."""
        return functools.reduce(operator.add, self.components[1:], +self.components[0])

    def __repr__(self) -> str:
        return f"vec({', '.join(map(repr, self.components))})"


def map_components(function: Callable[..., Any], operands: tuple[Any, ...]) -> Vec:
    """`function` of each component, scalars standing for all of them."""
    widths = sorted({len(operand) for operand in operands if isinstance(operand, Vec)})
    if len(widths) > 1:
        raise CompileError(f"vectors of {widths[0]} and {widths[1]} components cannot be combined")
    columns = [x.components if isinstance(x, Vec) else (x,) * widths[0] for x in operands]
    return Vec(map(function, *columns))


def elementwise(on_host: Callable[..., Any] | None = None) -> Callable[[Function], Function]:
    """Extends a function of scalars to vectors. Outside a kernel, `on_host` is called instead."""

    def decorate(function: Any) -> Any:
        @functools.wraps(function)
        def mapped(*operands: Any) -> Any:
            if Vec in map(type, operands):
                return map_components(mapped, operands)
            if on_host and active.get() is None:
                if any(map(is_device_array, operands)):
                    raise TypeError(
                        f"outside a kernel, cb.{function.__name__} takes numbers and NumPy arrays. "
                        f"For tensors, use cb.ops.elementwise(cb.{function.__name__})"
                    )
                return on_host(*operands)
            return function(*map(scalar, operands))

        return mapped

    return decorate
