"""The front end's entry: evaluates a kernel's function for one signature."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, NamedTuple

from cubelet.errors import CompileError, Location
from cubelet.frontend import calls
from cubelet.frontend.casts import cast, describe
from cubelet.frontend.context import Context, IndexTooNarrow, active
from cubelet.frontend.guards import Guard
from cubelet.frontend.ownership import contended_groups
from cubelet.frontend.structure import holds_runtime, parts_of
from cubelet.frontend.tensors import Form, TensorView
from cubelet.frontend.values import Runtime, Value, Weak
from cubelet.frontend.vectors import Vec
from cubelet.ir.core import Kernel, Memory
from cubelet.ir.host import Slot
from cubelet.ir.signature import ALIGNMENT, ScalarArgument, Signature, TensorArgument
from cubelet.ir.target import Target
from cubelet.ir.types import I64, INDEX, DType, kernel_cast

Assemble = Callable[[list[Any]], dict[str, Any]]


class Traced(NamedTuple):
    kernel: Kernel
    guards: list[Guard]
    written: frozenset[int]
    """The positions of the tensor arguments that the kernel may write."""


def trace(
    function: FunctionType, signature: Signature, target: Target, assemble: Assemble
) -> Traced:
    """`assemble` builds the function's parameters from a stand-in for each run-time argument."""
    code = function.__code__
    location = Location(code.co_filename, code.co_firstlineno, 0, 0, function.__name__)
    contended: frozenset[int] = frozenset()
    while True:
        kernel = Kernel(function.__name__, signature, target, location=location)
        try:
            with tracing(kernel) as context:
                context.contended = contended
                traced = _trace_once(context, function, assemble)
        except IndexTooNarrow:
            if signature.index_type is I64 or I64 not in target.dtypes:
                raise
            signature = dataclasses.replace(signature, index_type=I64)
            continue
        except RecursionError:
            raise CompileError(
                "the kernel's expressions, branches and helpers are nested too deeply",
                location,
                hint="split the longest expression into several statements",
            ) from None
        except CompileError as error:
            # The evaluator's own frames would only bury the message.
            raise error.with_traceback(None) from error.__cause__
        if contended_groups(context) <= contended:
            return traced
        contended |= contended_groups(context)


@contextlib.contextmanager
def tracing(kernel: Kernel) -> Iterator[Context]:
    context = Context(kernel, calls.call)
    kernel.body = context.builder.region
    context_token, cast_token = active.set(context), kernel_cast.set(_cast)
    try:
        yield context
    finally:
        active.reset(context_token)
        kernel_cast.reset(cast_token)


def _cast(value: Any, dtype: DType) -> Any:
    if isinstance(value, Vec):
        return Vec(cast(component, dtype) for component in value)
    return cast(value, dtype)


def _trace_once(context: Context, function: FunctionType, assemble: Assemble) -> Traced:
    kernel = context.kernel
    arguments = kernel.signature.arguments
    stand_ins: list[Any] = [
        _tensor(context, position, argument)
        if isinstance(argument, TensorArgument)
        else _scalar(context, position, argument)
        for position, argument in enumerate(arguments)
    ]
    parameters = assemble(stand_ins)
    for value in parameters.values():
        _capture_compile_time_parts(context, value)
    result = calls.run_bound(calls.closure_of(function), parameters)
    if result is not None:
        raise CompileError(
            f"a kernel returns nothing, but `{kernel.name}` returns {describe(result)}",
            kernel.location,
            hint="write the result to a tensor",
        )
    tensors = {
        view.memory: argument.alias_group
        for view, argument in zip(stand_ins, arguments, strict=True)
        if isinstance(argument, TensorArgument)
    }
    written_groups = {group for memory, group in tensors.items() if memory in context.written}
    for memory, group in tensors.items():
        memory.frozen = group not in written_groups
    written = frozenset(m.argument for m in context.written if m.argument is not None)
    guards = context.captures.guards
    if not all(guard.holds() for guard in guards):
        raise CompileError(
            f"compiling `{kernel.name}` changed a value that it captured",
            kernel.location,
            hint="a kernel's Python runs once, at compile time: keep it free of side effects",
        )
    return Traced(kernel, guards, written)


def _capture_compile_time_parts(context: Context, value: Any) -> None:
    """Objects that the caller still owns, unlike those rebuilt around stand-ins."""
    if isinstance(value, Runtime):
        return
    if holds_runtime(value):
        for part in (parts_of(value) or {}).values():
            _capture_compile_time_parts(context, part)
    else:
        context.captures.capture(value)


def _scalar(context: Context, position: int, argument: ScalarArgument) -> Value | Weak:
    builder, slot = context.builder, Slot("scalar", position)
    if argument.dtype is None:
        return Weak(True, lambda dtype: builder.param(slot, dtype))
    return Value(builder.param(slot, context.register_type(argument.dtype)), argument.dtype)


def _tensor(context: Context, position: int, tensor: TensorArgument) -> TensorView:
    def read(kind: Any, axis: int) -> Value:
        return Value(context.builder.param(Slot(kind, position, axis), context.index_type), INDEX)

    align = ALIGNMENT if tensor.aligned else tensor.dtype.itemsize
    memory = Memory("global", tensor.dtype, tensor.name, align=align, argument=position)
    axes = range(tensor.ndim)
    return TensorView(
        Form(memory, tensor.dtype),
        tuple(read("shape", axis) for axis in axes),
        tuple(1 if axis == tensor.unit_axis else read("stride", axis) for axis in axes),
        is_dense=tensor.contiguous,
    )
