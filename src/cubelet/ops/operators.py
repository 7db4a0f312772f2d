"""The operators of `Tensor`, with NumPy's broadcasting and type promotion."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import cubelet as cb
from cubelet.ir.types import BF16, BOOL, F16, F32, F64, I8, DType, as_dtype
from cubelet.ops.elementwise import map_into, plan_map
from cubelet.ops.kinds import kind_of
from cubelet.ops.plans import Plan, execute, widest
from cubelet.runtime.tensor import Form, Tensor, element_type

_COMPARISONS = frozenset({"lt", "le", "eq", "ne", "gt", "ge"})
_ON_BOOLS = {"add": "or_", "mul": "and_", "invert": "not_", "abs": "truth"}
_ON_INTEGERS = frozenset({"and_", "or_", "xor", "invert", "lshift", "rshift"})
_PLAIN = {cb.Tensor, float, int}
_NUMBERS = (int, float, np.generic)
_EXAMPLES: dict[Any, Any] = {bool: False, int: 0, float: 0.0}


def apply(name: str, *operands: Any, out: Any = None) -> Any:
    """The function `name` of Python's `operator` module, element by element."""
    for operand in operands:
        cls = operand.__class__
        if cls not in _PLAIN and not (kind_of(cls) or issubclass(cls, _NUMBERS)):
            return NotImplemented
    return execute(_plan_operator, operands, (name,), out)


def promoted(operands: Sequence[Any], name: str) -> DType:
    """The type in which NumPy applies an operator to these `Form`s and types of numbers."""
    device = next(x.device for x in operands if isinstance(x, Form))
    own = [x.dtype if isinstance(x, Form) else as_dtype(x) for x in operands if x not in _EXAMPLES]
    # NumPy's rules for f16 serve for bf16, which has none of its own.
    examples = [(F16 if dtype is BF16 else dtype).dtype for dtype in own]
    dtype = as_dtype(np.result_type(*examples, *(_EXAMPLES[x] for x in operands if x in _EXAMPLES)))
    if dtype is F16 and BF16 in own:
        return F32 if F16 in own else BF16
    if name == "truediv" and not dtype.is_float:
        dtype = F64
    return dtype if dtype in own else widest(dtype, device)


def _plan_operator(*arguments: Any) -> Plan:
    *operands, name = arguments
    dtype = promoted(operands, name)
    if int in operands and name not in _COMPARISONS:
        return _plan_with_ints(operands, name, dtype.dtype.type)
    if (dtype is BOOL and name in ("sub", "neg", "pos")) or (
        dtype.is_float and name in _ON_INTEGERS
    ):
        raise TypeError(f"the operator {name.rstrip('_')} does not work on {dtype}")
    if dtype is BOOL and name not in (*_ON_BOOLS, *_COMPARISONS, "and_", "or_", "xor"):
        dtype = I8
    name = _ON_BOOLS.get(name, name) if dtype is BOOL else name
    result = BOOL if name in _COMPARISONS else dtype
    # Integers compare exactly as they are.
    operand_type = None if name in _COMPARISONS and not dtype.is_float else dtype
    return plan_map(_function(name, operand_type), operands, [result])


def _plan_with_ints(operands: Sequence[Any], name: str, number: type) -> Plan:
    """As in NumPy, a Python int must fit the type that it meets."""
    plan = _plan_operator(*(number if x is int else x for x in operands), name)
    return plan._replace(
        run=lambda *xs: plan.run(*[number(x) if type(x) is int else x for x in xs])
    )


@functools.cache
def _function(name: str, dtype: DType | None) -> Callable[..., Any]:
    python = getattr(operator, name)

    @cb.func
    def operation(*values: Any) -> Any:
        return python(*(dtype(value) if dtype else value for value in values))

    return operation


@cb.func
def _identity(value: Any) -> Any:
    return value


def plan_copy(x: Form, dtype: DType | None) -> Plan:
    return plan_map(_identity, [x], [dtype or x.dtype])


@functools.lru_cache(maxsize=1024)
def assigner(source: Any, target: Form) -> Callable[[Any, Tensor], None]:
    """A launch that broadcasts and casts a tensor of the form `source`, or a number of that type,
    into a tensor that it does not overlap."""
    return map_into(_identity, [source], [target])


def astype(x: Any, dtype: Any, out: Any = None) -> Any:
    """A copy in another type. Floats become integers as in a kernel: they truncate and saturate."""
    return execute(plan_copy, (x,), (element_type(dtype),), out)


def ascontiguousarray(x: Any) -> Any:
    """`x` itself if its elements are dense and in C order, else a copy in which they are."""
    kind = kind_of(x.__class__)
    return x if kind and kind.is_contiguous(x) else execute(plan_copy, (x,), (None,))
