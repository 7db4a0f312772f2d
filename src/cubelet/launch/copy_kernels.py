"""The kernels that move a tensor's elements, at any rank and strides."""

from __future__ import annotations

from typing import Any

from cubelet.lang.topology import position
from cubelet.launch.kernel import kernel


@kernel
def convert(source: Any, target: Any) -> None:
    index = position()
    target[index] = target.dtype(source[index])


@kernel
def fill(target: Any, value: Any) -> None:
    target[position()] = value
