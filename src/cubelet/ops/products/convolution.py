"""`conv2d`, as a product of the weights and a matrix of patches that is never written out."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cubelet as cb
from cubelet.ir.types import DType
from cubelet.ops.elementwise import plan_map
from cubelet.ops.plans import Plan, dense_form, execute, viewer
from cubelet.ops.products.matmul import plan_portable, plan_result, problem_of, result_options
from cubelet.ops.products.matmul_copies import Copier
from cubelet.ops.products.matmul_thin import MOST_ROWS
from cubelet.ops.products.tiling import Run, reshown, view_of
from cubelet.ops.teams import ACCESS_BYTES
from cubelet.runtime.strides import is_dense
from cubelet.runtime.tensor import Form, allocate

Pair = tuple[int, int]

_CHANNELS_LAST = (0, 2, 3, 1)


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
    """[image, group, y, x, channel], less the axes that have been subscripted."""
    out_height: int
    out_width: int
    window: cb.Comptime[Window]

    vector_width = 1

    @property
    def dtype(self) -> Any:
        return self.images.dtype

    @property
    def T(self) -> _PatchRows:
        return _PatchRows(self, self.images)

    def __getitem__(self, batch: Any) -> Patches:
        return Patches(self.images[batch], self.out_height, self.out_width, self.window)

    @cb.func
    def get(self, index: tuple[Any, Any], default: Any) -> Any:
        channel, tap = divmod(index[0], math.prod(self.window.size))
        return self.images.get((*self.source(index[1], tap), channel), default)

    @cb.func
    def source(self, pixel: Any, tap: Any) -> list[Any]:
        """The y and x that a tap of an output pixel reads."""
        size, stride, padding, dilation = self.window
        taps, (row, column) = divmod(tap, size[1]), divmod(pixel, max(self.out_width, 1))
        pixels = (min(row, self.out_height), column)  # Those past the last are never written.
        return [pixels[i] * stride[i] + taps[i] * dilation[i] - padding[i] for i in (0, 1)]


class _PatchRows(NamedTuple):
    """The patches of one image and group as [output pixel, (tap, channel)]. The terms are in that
    order wherever they are read as neighbours, so that channels can move as vectors."""

    patches: Patches
    images: Any

    @property
    def dtype(self) -> Any:
        return self.images.dtype

    @property
    def vector_width(self) -> Any:
        return self.images.vector_width

    def vectorized(self, width: int) -> _PatchRows:
        return _PatchRows(self.patches, self.images.vectorized(width))

    @cb.func
    def get(self, index: tuple[Any, Any], default: Any) -> Any:
        taps = math.prod(self.patches.window.size)
        tap, channel = divmod(index[1], max(self.images.shape[-1], 1))
        y, x = self.patches.source(index[0], min(tap, taps))
        return self.images.get((y, x, cb.select(tap < taps, channel, -1)), default)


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
    """As torch's: `x` is [images, channels, height, width], `weight` is [outputs, channels of a
    group, height, width], and the padding is zeros. `epilogue(total)` is applied after the bias.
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


def _arranged(form: Form, dtype: DType, order: Sequence[int], *, dense: bool) -> Copier:
    """With its axes in this order, and of this type. It is copied only if it must be."""
    moved = reshown(form, *([each[axis] for axis in order] for each in (form.shape, form.strides)))
    move = view_of(form, moved)
    if form.dtype is dtype and (not dense or is_dense(moved.shape, moved.strides)):
        return moved, move
    copy = plan_map(_same, [moved], [dtype]).run

    def copied(x: Any) -> Any:
        out = allocate(moved.shape, dtype, form.device)
        copy(move(x), out)
        return out

    return dense_form(form.device, dtype, moved.shape), copied


def _same(value: Any) -> Any:
    return value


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

    result = dense_form(x.device, dtype, shape)
    return Plan(
        [(shape, dtype)],
        _as_product(x, weight, biases, result, window, groups, factors, function),
        guards,
    )


def _as_product(
    x: Form,
    weight: Form,
    biases: Sequence[Form],
    result: Form,
    window: Window,
    groups: int,
    factors: DType,
    function: Any,
) -> Run:
    channels = weight.shape[1]
    batch = (x.shape[0], groups)
    m, n = result.shape[1] // groups, math.prod(result.shape[2:])
    k = channels * math.prod(window.size)
    # A GPU's tiles fill several times faster from channels that are neighbours, even after a copy.
    has_runs = channels and channels * factors.itemsize % ACCESS_BYTES == 0
    in_runs = bool(has_runs and m > MOST_ROWS and x.device.target.language != "llvm")
    x, ready_images = _arranged(x, factors, _CHANNELS_LAST, dense=in_runs)
    order = _CHANNELS_LAST if in_runs else range(4)
    weight, ready_weight = _arranged(weight, factors, order, dense=True)
    forms = [
        reshown(weight, (*batch, m, k), (0, m * k, k, 1)),
        reshown(x, (*batch, k, n), (0, 0, int(in_runs), 0)),  # Only says along what to read.
        reshown(result, (*batch, m, n), (groups * m * n, m * n, n, 1)),
        *(reshown(b, (*batch, m, n), (0, m * b.strides[0], b.strides[0], 0)) for b in biases),
    ]
    problem, shown = problem_of(forms, function, biases)
    multiply = plan_portable(problem)
    show_weight, show_out = view_of(weight, shown[0]), view_of(result, shown[2])
    show_biases = [view_of(old, new) for old, new in zip(biases, shown[3:], strict=True)]
    grouped = (x.strides[0], channels * x.strides[3], *x.strides[1:])
    show_images = viewer(x, (*batch, *x.shape[1:3], channels), grouped)
    height, width = result.shape[2:]

    def run(images: Any, weights: Any, *rest: Any) -> None:
        patches = Patches(show_images(ready_images(images)), height, width, window)
        operands = [show(bias) for show, bias in zip(show_biases, rest, strict=False)]
        multiply(show_weight(ready_weight(weights)), patches, show_out(rest[-1]), *operands)

    return run
