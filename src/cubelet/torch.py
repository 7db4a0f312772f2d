"""Kernels as PyTorch operators, for autograd, `torch.compile` and CUDA graphs.

A plain launch takes torch tensors without this module, but torch cannot see into it.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch

__all__ = ["custom_op"]

Launcher = Callable[..., None]


def custom_op(
    name: str, *, outputs: Callable[..., Any] | None = None, backward: Launcher | None = None
) -> Callable[[Launcher], Any]:
    """Registers `function(out, *inputs)`, which launches kernels that fill `out`, as the torch
    operator `name(*inputs) -> out`. The name has the form `"library::operator"`.

    Annotate the inputs as for `torch.library.custom_op`, and `out` too if it is a tuple of tensors.

    `outputs(*inputs)` allocates `out`, from shapes and types alone, since `torch.compile` calls it
    on tensors with no data. The default is a contiguous tensor like the first tensor input.

    `backward(gradient, grad_out, *inputs)` fills `gradient`: an uninitialised contiguous tensor
    like each floating-point tensor input, in a tuple if there are several. `grad_out` has the
    form of `out`. If `backward` has a parameter named `out`, it gets the operator's result there.
    """

    def register(function: Launcher) -> Any:
        out, *inputs = inspect.signature(function, eval_str=True).parameters.values()
        for parameter in inputs:
            if parameter.kind is not parameter.POSITIONAL_OR_KEYWORD:
                raise TypeError(f"{name} can only have plain parameters, not `{parameter}`")
        returns = torch.Tensor if out.annotation is out.empty else out.annotation
        signature = inspect.Signature(inputs, return_annotation=returns)
        operator = _define(name, signature, outputs or _like_first_tensor, function)
        operator.__doc__ = function.__doc__
        if backward:
            _differentiate(operator, f"{name}_backward", inputs, backward)
        return operator

    return register


def _define(
    name: str, signature: inspect.Signature, allocate: Callable[..., Any], fill: Launcher
) -> Any:
    count = len(signature.parameters)
    defaults = tuple(parameter.default for parameter in signature.parameters.values())

    # The dispatcher drops trailing arguments that equal their defaults.
    def describe(*given: Any) -> Any:
        return allocate(*given, *defaults[len(given) : count])

    def run(*given: Any) -> Any:
        result = describe(*given)
        fill(result, *given, *defaults[len(given) : count])
        return result

    run.__signature__ = signature  # type: ignore[attr-defined]
    operator = torch.library.custom_op(name, run, mutates_args=())
    operator.register_fake(describe)
    return operator


def _differentiate(
    operator: Any, name: str, parameters: Sequence[inspect.Parameter], backward: Launcher
) -> None:
    """The backward launches are an operator too, so that `torch.compile` can trace them."""
    wants_out = "out" in inspect.signature(backward).parameters

    def allocate(grads: Any, results: Any, *inputs: Any) -> list[Any]:
        return [_like_first_tensor(x) for x in inputs if _is_differentiable(x)]

    def fill(gradients: Any, grads: Any, results: Any, *inputs: Any) -> None:
        extra = {"out": _one_or_tuple(results)} if wants_out else {}
        backward(_one_or_tuple(gradients), _one_or_tuple(grads), *inputs, **extra)

    tensors = list[torch.Tensor]
    lists = [
        inspect.Parameter(label, inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=tensors)
        for label in ("cubelet_grads", "cubelet_results")
    ]
    signature = inspect.Signature([*lists, *parameters], return_annotation=tensors)
    gradients_of = _define(name, signature, allocate, fill)

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        if any(isinstance(x, list | tuple) and any(map(_is_differentiable, x)) for x in inputs):
            raise TypeError(f"{name} cannot give gradients for a list of tensors")
        results = output if isinstance(output, list | tuple) else [output]
        ctx.others = [None if torch.is_tensor(x) else x for x in inputs]
        ctx.save_for_backward(
            *(x if torch.is_tensor(x) else None for x in inputs), *(results if wants_out else ())
        )

    def formula(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        saved = ctx.saved_tensors
        inputs = [other if x is None else x for x, other in zip(saved, ctx.others, strict=False)]
        found = iter(gradients_of(list(grads), list(saved[len(inputs) :]), *inputs))
        return tuple(next(found) if _is_differentiable(x) else None for x in inputs)

    operator.register_autograd(formula, setup_context=setup_context)


def _like_first_tensor(*inputs: Any) -> Any:
    first = next(filter(torch.is_tensor, inputs))
    return torch.empty_like(first, memory_format=torch.contiguous_format)


def _is_differentiable(value: Any) -> bool:
    return bool(torch.is_tensor(value) and value.is_floating_point())


def _one_or_tuple(tensors: Sequence[Any]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)
