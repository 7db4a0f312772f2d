"""The work that `library` and `library_cpu` time, as each library spells it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

import cubelet as cb
from cubelet import ops

M = 1 << 20
F32, BF16, I32 = torch.float32, torch.bfloat16, torch.int32


@dataclass(frozen=True)
class Row:
    work: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    moved: float | None
    """The bytes that must move, as a multiple of the input's."""
    ours: Callable[..., Any]
    torch: Callable[..., Any]
    array: Callable[..., Any] | None = None
    """Takes NumPy or CuPy, and then its arrays."""
    compiles: bool = False
    """torch.compile makes a kernel of its own for it."""
    vectors: int = 0
    """How many further inputs there are, each as long as the last axis."""
    is_bounded: bool = True
    """It has a target relative to the floor."""

    @property
    def name(self) -> str:
        lengths = "x".join(f"{n // M}M" if n % M == 0 else str(n) for n in self.shape)
        return f"{self.work} { {F32: 'f32', BF16: 'bf16', I32: 'i32'}[self.dtype] } {lengths}"

    def inputs(self, device: str) -> list[torch.Tensor]:
        """The same for all rows of one type and size."""
        torch.manual_seed(0)
        size = math.prod(self.shape)
        if self.dtype is I32:
            return [torch.randint(256, (size,), dtype=I32, device=device)]
        lengths = [size] + [self.shape[-1]] * self.vectors
        x, *others = (torch.randn(n, device=device).to(self.dtype) for n in lengths)
        return [x.view(self.shape), *others]

    def check(self, result: Any, inputs: Sequence[torch.Tensor], step: int = 1) -> None:
        """Compares every `step`th element of Cubelet's result with torch's, worked out in f64."""
        result = (result[0] if isinstance(result, tuple) else result).reshape(-1)
        step = step if len(result) > M else 1
        found = as_torch(result[::step]).to(inputs[0].device).double()
        if self.work == "normal":
            moments = [float((found**power).mean()) for power in (1, 2, 4)]
            assert math.dist(moments, (0, 1, 3)) < 0.05, (self.name, moments)
            return
        wide = [x.double() if x.is_floating_point() else x for x in inputs]
        if self.work == "cumsum axis 0":  # The same, where torch is quick.
            expected = wide[0].T.contiguous().cumsum(1).T
        else:
            expected = self.torch(*wide)
        expected = (expected[0] if isinstance(expected, tuple) else expected).reshape(-1)[::step]
        assert found.shape == expected.shape, self.name
        error = float((found - expected).norm() / expected.double().norm())
        limit = 0 if not expected.is_floating_point() else 4e-3 if self.dtype is BF16 else 1e-4
        assert error <= limit, f"{self.name} is wrong by {error}"


def as_torch(x: cb.Tensor) -> torch.Tensor:
    if x.device.name.startswith(("cuda", "cpu")):
        return torch.from_dlpack(x)
    return torch.from_numpy((x.astype(cb.f32) if x.dtype is cb.bf16 else x.copy()).numpy())


gelu = ops.elementwise(lambda x: 0.5 * x * (1 + cb.erf(x * math.sqrt(0.5))))


def _method(work: str, shape: tuple[int, ...], moved: float, axis: int | None, **more: Any) -> Row:
    """What all the libraries have under one name."""
    ours, theirs = getattr(ops, work), getattr(torch, work)
    return Row(
        work if axis is None else f"{work} axis {axis}",
        F32,
        shape,
        moved,
        lambda x: ours(x, axis),
        lambda x: theirs(x, axis or 0),
        lambda xp, x: getattr(xp, work)(x, axis),
        **more,
    )


def _softmax(shape: tuple[int, ...], **more: Any) -> Row:
    return Row("softmax", BF16, shape, 2, ops.softmax, lambda x: x.softmax(-1), None, True, **more)


ROWS = (
    Row("GELU", F32, (128 * M,), 2, gelu, functional.gelu),
    Row("GELU", BF16, (128 * M,), 2, gelu, functional.gelu, compiles=True),
    _method("sum", (128 * M,), 1, None),
    _method("argmax", (128 * M,), 1, None),
    _method("sum", (4 * M, 32), 1, 0, compiles=True),
    _method("sum", (16 * M, 8), 1.125, 1, compiles=True),
    _softmax((32768, 4096)),
    _softmax((1024, 131072), is_bounded=False),
    Row(
        "layer norm",
        BF16,
        (32768, 4096),
        2,
        ops.layer_norm,
        lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        compiles=True,
        vectors=2,
    ),
    _method("cumsum", (128 * M,), 2, None),
    _method("cumsum", (131072, 1024), 2, 0),
    _method("cumsum", (1024, 131072), 2, 1),
    Row(
        "transpose",
        F32,
        (8192, 8192),
        2,
        lambda x: ops.ascontiguousarray(x.T),
        lambda x: x.T.contiguous(),
        lambda xp, x: xp.ascontiguousarray(x.T),
        compiles=True,
    ),
    Row(
        "bincount",
        I32,
        (128 * M,),
        1,
        lambda x: ops.bincount(x, minlength=256),
        lambda x: torch.bincount(x, minlength=256),
        lambda xp, x: xp.bincount(x, minlength=256),
    ),
    Row(
        "top 64",
        F32,
        (1024, 131072),
        1,
        lambda x: ops.topk(x, 64),
        lambda x: x.topk(64),
        lambda xp, x: xp.argpartition(x, -64)[:, -64:],
        is_bounded=False,
    ),
    Row(
        "keep x > 0",
        F32,
        (128 * M,),
        1.5,
        lambda x: ops.filter(lambda v: v > 0, x),
        lambda x: x[x > 0],
        lambda xp, x: x[x > 0],
    ),
    Row(
        "normal",
        F32,
        (128 * M,),
        1,
        lambda x: ops.random.normal(x.shape, 1, device=cb.from_dlpack(x).device),
        torch.randn_like,
        lambda xp, x: xp.random.default_rng(1).standard_normal(x.shape, xp.float32),
    ),
    Row(
        "sort",
        F32,
        (64 * M,),
        None,
        ops.sort,
        torch.sort,
        lambda xp, x: xp.sort(x),
        is_bounded=False,
    ),
)


def chosen(words: Sequence[str]) -> list[Row]:
    """The rows whose names hold one of `words`; all, if there are none."""
    return [row for row in ROWS if not words or any(word in row.name for word in words)]
