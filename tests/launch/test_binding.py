"""Arguments, annotations and the extent of a launch."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Callable
from typing import Literal

import numpy as np
import pytest

import cubelet as cb
from cubelet.launch.binding import Constant, Number

X = np.zeros(4, np.float32)


class Mode(enum.IntEnum):
    FAST = 1


@dataclasses.dataclass(frozen=True)
class Config:
    size: cb.Comptime[int]
    rate: cb.f32


@cb.kernel
def annotated(
    x: cb.Tensor[cb.f32] | cb.Tensor[cb.f16],
    n: int = 1,
    rate: float = 2,
    tile: cb.Comptime[tuple[int, ...]] = (),
    bias: cb.Tensor | None = None,
    pair: tuple[cb.u8, float] = (1, 2),
    mode: Literal["a", 1] = "a",
    config: Config | None = None,
    function: Callable[[float], float] = abs,
):
    x[0] = rate


def test_annotations_decide_how_values_pass():
    bound = annotated.bind((X,), {"tile": (2, 3), "config": Config(4, 1), "mode": 1})
    numbers = dict(zip(bound.names[1:], bound.arguments[1:], strict=True))
    assert numbers == {
        "n": Number(1, cb.index),
        "rate": Number(2.0, None),
        "pair[0]": Number(1, cb.u8),
        "pair[1]": Number(2.0, None),
        "config.rate": Number(1.0, cb.f32),
    }
    parameters = bound.assemble(bound.names)
    assert (parameters["tile"], parameters["config"]) == ((2, 3), Config(4, "config.rate"))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"x": X.astype(np.int32)}, "a tensor of f32 or a tensor of f16, but is an array of int32"),
        ({"x": [1.0]}, "'x' must be a tensor of f32"),
        ({"n": 1.5}, "'n' must be an int, but is 1.5"),
        ({"n": 1 << 63}, "does not fit in i64"),
        ({"rate": X}, "'rate' must be a float"),
        ({"tile": (1, 2.0)}, "'tile' must be a tuple"),
        ({"bias": 0}, "a tensor or None"),
        ({"pair": (1,)}, "a tuple of 2 items"),
        ({"pair": (300, 1)}, r"'pair\[0\]' is 300, which does not fit in u8"),
        ({"mode": True}, "one of 'a', 1"),
        ({"config": Config(1.5, 1)}, "'config.size' must be an int"),
        ({"function": 3}, "Callable"),
        ({"colour": 3}, "unexpected keyword argument 'colour'"),
    ],
)
def test_annotations_are_enforced(wrong, message):
    with pytest.raises(cb.LaunchError, match=f"kernel 'annotated': .*{message}"):
        annotated.over(1)(**{"x": X} | wrong)


@cb.kernel
def plain(x, *rest):
    x[0] = len(rest)


@pytest.mark.parametrize("value", [None, "text", cb.f32, np.dtype("f4"), Mode.FAST, abs, plain])
def test_what_is_compile_time_with_no_annotation(value):
    assert plain.bind((X, value), {}).pattern.items[1].items == (Constant(value),)


def test_what_no_kernel_takes():
    loop = []
    loop.append(loop)
    for value, message in [(object(), "cb.Comptime"), (1j, "cannot take"), (loop, "itself")]:
        with pytest.raises(cb.LaunchError, match=message):
            plain.over(1)(X, value)
    with pytest.raises(cb.LaunchError, match=r"plain\.over\(shape\)"):
        plain(X)
    with pytest.raises(TypeError, match="Python function"):
        cb.kernel(abs)


def test_an_annotation_may_name_a_local_variable():
    def storing(dtype):
        @cb.kernel(checked=False)
        def store(out: cb.Tensor[dtype]):
            out[0] = 1

        return store

    with pytest.raises(cb.LaunchError, match="a tensor of i32"):
        storing(cb.i32).over(1)(X)


def test_an_annotation_that_cannot_be_evaluated_is_an_error():
    @cb.kernel
    def store(out: Missing):  # noqa: F821
        out[0] = 1

    with pytest.raises(cb.CompileError, match="'Missing' cannot be evaluated"):
        store.over(1)(X)


@pytest.mark.parametrize(
    "extent", [4, (1, 2, 3), (-1, 1), (1, 0), (1.0, 1), ((1, 1, 1, 1), 1), ((), 1), (X, 1)]
)
def test_bad_grids(extent):
    with pytest.raises(cb.LaunchError, match="cube"):
        plain[extent](X)


@pytest.mark.parametrize("shape", [-1, 2.0, (2, -1), None, "4", (1 << 40, 1 << 40)])
def test_bad_shapes(shape):
    with pytest.raises(cb.LaunchError):
        plain.over(shape)(X)


@pytest.mark.parametrize("target", ["wgsl", "spirv", "ptx", "llvm"])
def test_compiling_needs_no_device(target):
    compiled = plain[2, 64].compile(X, 1, target=target, plane_dim=16)
    assert isinstance(compiled.code, bytes if target == "spirv" else str)
    assert (compiled.kernel.plane_dim, compiled.kernel.assumptions) == (16, ())


def test_cdiv():
    assert [cb.cdiv(n, 4) for n in (0, 1, 4, 5)] == [0, 1, 1, 2]
