"""Sends kernels to other processes.

A kernel that can be imported goes by name. Any other, as of a script, a notebook or a factory,
goes by value, with what it captures and the source that the front end will read.
"""

from __future__ import annotations

import functools
import io
import linecache
import pickle
import sys
from types import CodeType
from typing import Any

import cloudpickle

from cubelet.launch.kernel import Kernel


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the file of each function that it sends by value."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.files: set[str] = set()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, CodeType):
            self.files.add(obj.co_filename)
        return super().reducer_override(obj)


def reduce_kernel(kernel: Kernel) -> str | tuple[Any, ...]:
    module = kernel.function.__module__
    if module != "__main__" and getattr(sys.modules.get(module), kernel.__qualname__, 0) is kernel:
        return kernel.__qualname__
    payload = io.BytesIO()
    pickler = _Pickler(payload)
    pickler.dump((kernel.function, kernel.options, kernel.scope))
    own_file = kernel.function.__code__.co_filename
    sources = tuple(
        (file, tuple(kernel.source_lines if file == own_file else linecache.getlines(file)))
        for file in sorted(pickler.files)
    )
    return _rebuild, (payload.getvalue(), sources)


# A worker gets the same kernel with every task, and should compile it once.
@functools.lru_cache(maxsize=64)
def _rebuild(payload: bytes, sources: tuple[tuple[str, tuple[str, ...]], ...]) -> Kernel:
    for file, lines in sources:
        if lines and tuple(linecache.getlines(file)) != lines:
            # With no modification time, linecache never looks for the file.
            linecache.cache[file] = (sum(map(len, lines)), None, list(lines), file)
    return Kernel(*pickle.loads(payload))
