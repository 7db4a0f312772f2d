"""What kernels share in which a team of units works on each row."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cubelet as cb

ACCESS_BYTES = 16
"""The widest access of a GPU."""

_CUBE_DIM, _LARGEST_CUBE_DIM = 256, 1024
_CUBES_OF_A_MULTIPROCESSOR = 8
_ASSUMED_MULTIPROCESSORS = 128
# Not the number of threads, so that a float sum does not depend on it.
_CUBES_ON_CPU = 64


def power_of_two(n: int) -> int:
    """The least that is not under `n`."""
    return 1 << max(n - 1, 0).bit_length()


def is_cpu(device: cb.Device) -> bool:
    """`check` takes the launch shapes of a GPU, in which there is more to check."""
    return device.target.language == "llvm"


def cube_dim(device: cb.Device, largest: bool = False) -> int:
    """On the CPU a cube is best one plane, whose values stay in registers."""
    usual = device.limits.plane_dim if is_cpu(device) else _CUBE_DIM
    limit = power_of_two(device.limits.max_cube_dim + 1) // 2
    return min(_LARGEST_CUBE_DIM if largest else usual, limit)


def multiprocessors(device: cb.Device) -> int:
    """A large GPU's count, where the driver does not say."""
    return device.limits.multiprocessors or _ASSUMED_MULTIPROCESSORS


def wanted_cubes(device: cb.Device) -> int:
    """How many cubes keep the device busy."""
    if is_cpu(device):
        return _CUBES_ON_CPU
    return _CUBES_OF_A_MULTIPROCESSOR * multiprocessors(device)


@cb.func
def team_place(units: int, shape: Sequence[Any]) -> list[Any]:
    """The index in `shape` of the caller's team. In spare teams, its first part is out of range."""
    teams = cb.CUBE_DIM // units
    rest = cb.CUBE_POS if teams == 1 else cb.CUBE_POS * teams + cb.UNIT_POS // units
    place = []
    for length in shape[:0:-1]:
        rest, part = divmod(rest, length)
        place.append(part)
    return [rest, *place[::-1]]


@cb.func
def read(x: Any, index: tuple[Any, ...], width: int, is_inside: bool = False) -> list[Any]:
    """The components of a vector, which are zero if it is out of bounds."""
    vectors = x.vectorized(width)
    return list(vectors[index] if is_inside else vectors.get(index, cb.vec(*[x.dtype(0)] * width)))
