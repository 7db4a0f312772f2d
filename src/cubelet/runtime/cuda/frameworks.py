"""What is particular to each library whose CUDA arrays a kernel can take.

Each queues its work on a stream of its own choice, and reuses the memory of a dropped array as
soon as that stream allows. None of them is imported here: an array proves that its library is.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

from cubelet.errors import LaunchError
from cubelet.runtime.cuda.driver import DEFAULT_STREAM

# DLPack's numbers for streams.
NO_SYNCHRONISATION, LEGACY_DEFAULT_STREAM = -1, 1


class Framework:
    """Any producer of DLPack. Its export makes the default stream wait for the array."""

    read_only = False

    def export(self, array: Any) -> Any:
        try:
            return array.__dlpack__(stream=LEGACY_DEFAULT_STREAM, max_version=(1, 0))
        except TypeError:  # How DLPack tells of a producer older than version 1.
            return array.__dlpack__(stream=LEGACY_DEFAULT_STREAM)

    def stream(self, ordinal: int) -> int:
        """The stream on which the caller has been using its arrays."""
        return DEFAULT_STREAM

    def protect(self, arrays: Sequence[Any], ordinal: int) -> bool:
        """Keeps their memory from reuse until the work on `stream` is done, if the library can."""
        return False


class Jax(Framework):
    read_only = True


class Torch(Framework):
    def __init__(self) -> None:
        # Making a stream's Python object takes longer than a launch.
        self._streams: dict[tuple[int, int], Any] = {}

    def export(self, array: Any) -> Any:
        if array.is_neg() or array.is_conj():
            raise LaunchError("A lazily negated torch tensor needs .resolve_neg() first.")
        return sys.modules["torch"].utils.dlpack.to_dlpack(array.detach())

    def stream(self, ordinal: int) -> int:
        return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(ordinal))

    def protect(self, arrays: Sequence[Any], ordinal: int) -> bool:
        key = (ordinal, self.stream(ordinal))
        if key not in self._streams:
            self._streams[key] = sys.modules["torch"].cuda.current_stream(ordinal)
        for array in arrays:
            array.record_stream(self._streams[key])
        return True


class CuPy(Framework):
    def export(self, array: Any) -> Any:
        return array.__dlpack__(stream=NO_SYNCHRONISATION)

    def stream(self, ordinal: int) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr)


_BY_PACKAGE = {"torch": Torch(), "cupy": CuPy(), "jax": Jax(), "jaxlib": Jax()}
_ANY = Framework()


@cache
def framework_of(kind: type) -> Framework:
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((_BY_PACKAGE[name] for name in packages if name in _BY_PACKAGE), _ANY)


def export(array: Any) -> Any:
    """The DLPack capsule of a launch's argument. `launch_borrowed` completes the ordering."""
    return framework_of(array.__class__).export(array)


def is_read_only(array: Any) -> bool:
    return framework_of(array.__class__).read_only
