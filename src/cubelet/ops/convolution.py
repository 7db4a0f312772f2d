"""`conv2d`, as a product of the weights and a matrix of patches that is never written out."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ir.types import DType
from cubelet.ops.elementwise import plan_map
from cubelet.ops.matmul import plan_portable, plan_result, problem_of, result_options, view_of
from cubelet.ops.plans import Plan, dense_form, execute, viewer
from cubelet.ops.tiling import reshown
from cubelet.runtime.strides import is_dense
from cubelet.runtime.tensor import Form, allocate

Pair = tuple[int, int]


class Window(NamedTuple):
    """Each is (down, across). These are compile-time, so that dividing by them is cheap."""

    size: Pair
    stride: Pair
    padding: Pair
    dilation: Pair


@dataclass(frozen=True)
class Patches:
    """Reads like a tensor of [image, group, (channel, tap), output pixel]."""

    images: Any
    """[image, group, channel, y, x], less the axes that have been subscripted."""
    out_height: int
    out_width: int
    window: cb.Comptime[Window]

    vector_width = 1

    @property
    def dtype(self) -> Any:
        return self.images.dtype

    def __getitem__(self, batch: Any) -> Patches:
        return Patches(self.images[batch], self.out_height, self.out_width, self.window)

    @cb.func
    def get(self, index: tuple[Any, Any], default: Any) -> Any:
        (size, stride, padding, dilation), (term, pixel) = self.window, index
        channel, tap = divmod(term, size[0] * size[1])
        taps, pixels = divmod(tap, size[1]), divmod(pixel, max(self.out_width, 1))
        # Pixels past the last are never written, so they may read any.
        pixels = (min(pixels[0], self.out_height), pixels[1])
        y, x = [pixels[i] * stride[i] + taps[i] * dilation[i] - padding[i] for i in (0, 1)]
        return self.images.get((channel, y, x), default)


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    epilogue: Callable[..., Any] | None = None,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """As torch's: `x` is [images, channels, height, width], `weight` is [outputs, channels / groups,
    height, width], and the padding is zeros. `epilogue(total)` is applied after the bias.
    Types are as in `matmul`."""
    steps = _pair("stride", stride, 1), _pair("padding", padding, 0), _pair("dilation", dilation, 1)
    inputs = (x, weight) if bias is None else (x, weight, bias)
    options = (steps, operator.index(groups), result_options(epilogue, dtype, out))
    return execute(_plan, inputs, options, out)


def _pair(name: str, given: Any, least: int) -> Pair:
    pair = tuple(map(operator.index, given if isinstance(given, Sequence) else (given, given)))
    if len(pair) != 2 or min(pair) < least:
        raise ValueError(f"{name} is one or two ints of at least {least}, not {given}")
    return pair[0], pair[1]


@functools.lru_cache(maxsize=256)
def _after_bias(function: Callable[..., Any] | None) -> Callable[..., Any]:
    return lambda total, bias: function(total + bias) if function else total + bias


def _result_shape(x: Form, weight: Form, window: Window, groups: int) -> tuple[int, ...]:
    if groups < 1 or weight.shape[0] % groups or x.shape[1] != weight.shape[1] * groups:
        raise ValueError(
            f"weights of shape {weight.shape} in {groups} groups do not fit {x.shape[1]} channels"
        )
    sides = [
        (length + 2 * padding - dilation * (size - 1) - 1) // stride + 1
        for length, size, stride, padding, dilation in zip(x.shape[2:], *window, strict=True)
    ]
    if min(*sides, *window.size) < 1:
        raise ValueError(f"a window of {window.size} does not fit padded images of {x.shape[2:]}")
    return x.shape[0], weight.shape[0], *sides


def _densely(form: Form, dtype: DType) -> tuple[Form, Callable[[Any], Any]]:
    """A form in C order and of this type, and the way to it, which copies only if it must."""
    copy = plan_map(lambda value: value, [form], [dtype]).run

    def copied(x: Any) -> Any:
        out = allocate(form.shape, dtype, form.device)
        copy(x, out)
        return out

    is_ready = form.dtype is dtype and is_dense(form.shape, form.strides)
    return (form, lambda x: x) if is_ready else (dense_form(form.device, dtype, form.shape), copied)


def _plan(*arguments: Any) -> Plan:
    x, weight, *biases, steps, groups, (function, *dtypes) = arguments
    if not all(isinstance(each, Form) for each in (x, weight, *biases)):
        raise TypeError("conv2d takes arrays for its images, weights and bias")
    if len(x.shape) != 4 or len(weight.shape) != 4:
        raise ValueError(f"images and weights have four axes, not {x.shape} and {weight.shape}")
    if biases and biases[0].shape != weight.shape[:1]:
        raise ValueError(f"{weight.shape[0]} outputs cannot have a bias of shape {biases[0].shape}")
    window = Window(weight.shape[2:], *steps)
    shape = _result_shape(x, weight, window, groups)
    function = _after_bias(function) if biases else function
    factors, dtype, guards = plan_result((x, weight), biases, (function, *dtypes))
    if 0 in shape:
        return Plan([(shape, dtype)], lambda *tensors: None, guards)

    weight, ready_weight = _densely(weight, factors)
    x, ready_images = (x, lambda x: x) if x.dtype is factors else _densely(x, factors)
    batch, channels = (shape[0], groups), weight.shape[1]
    m, n, k = shape[1] // groups, shape[2] * shape[3], channels * window.size[0] * window.size[1]
    forms = [
        reshown(weight, (*batch, m, k), (0, m * k, k, 1)),
        reshown(x, (*batch, k, n), (0, 0, 0, 0)),  # With no dense axis, it is read one at a time.
        dense_form(x.device, dtype, (*batch, m, n)),
        *(reshown(b, (*batch, m, n), (0, m * b.strides[0], b.strides[0], 0)) for b in biases),
    ]
    problem, shown = problem_of(forms, function, biases)
    multiply = plan_portable(problem)
    show_weight, show_out = (
        view_of(weight, shown[0]),
        view_of(dense_form(x.device, dtype, shape), shown[2]),
    )
    show_biases = [view_of(old, new) for old, new in zip(biases, shown[3:], strict=True)]
    image, channel, *pixel = x.strides
    show_images = viewer(
        x, (*batch, channels, *x.shape[2:]), (image, channels * channel, channel, *pixel)
    )

    def run(images: Any, weights: Any, *rest: Any) -> None:
        patches = Patches(show_images(ready_images(images)), shape[2], shape[3], window)
        operands = [show(bias) for show, bias in zip(show_biases, rest, strict=False)]
        multiply(show_weight(ready_weight(weights)), patches, show_out(rest[-1]), *operands)

    return Plan([(shape, dtype)], run, guards)
