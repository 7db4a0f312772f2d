"""Sends kernels to other processes.

A kernel that can be imported goes by name. Any other, as of a script, a notebook or a factory,
goes by value, with what it captures and the source that the front end will read.
"""

from __future__ import annotations

import functools
import io
import linecache
import marshal
import pickle
import sys
from types import CodeType
from typing import Any

import cloudpickle

from cubelet.launch.kernel import Kernel

_STABLE_MARSHAL = 2  # Later versions write equal code in different ways.


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends code with the text of its file, where cloudpickle drops even the name."""

    def __init__(self, file: io.BytesIO, kernel: Kernel) -> None:
        super().__init__(file)
        self._texts = {kernel.function.__code__.co_filename: "".join(kernel.source_lines)}

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, CodeType):
            return super().reducer_override(obj)
        if obj.co_filename not in self._texts:
            self._texts[obj.co_filename] = "".join(linecache.getlines(obj.co_filename))
        return _load_code, (marshal.dumps(obj, _STABLE_MARSHAL), self._texts[obj.co_filename])


def _load_code(data: bytes, text: str) -> CodeType:
    code: CodeType = marshal.loads(data)
    if "".join(linecache.getlines(code.co_filename)) == text:
        return code
    # This process has no such file, or another version of it.
    name = f"{code.co_filename} (sent as {hash(text) % (1 << 48):x})"
    linecache.cache[name] = (len(text), None, io.StringIO(text).readlines(), name)
    return _renamed(code, name)


def _renamed(code: CodeType, name: str) -> CodeType:
    inner = (_renamed(one, name) if isinstance(one, CodeType) else one for one in code.co_consts)
    return code.replace(co_filename=name, co_consts=tuple(inner))


def reduce_kernel(kernel: Kernel) -> str | tuple[Any, ...]:
    module = kernel.function.__module__
    if module != "__main__" and getattr(sys.modules.get(module), kernel.__qualname__, 0) is kernel:
        return str(kernel.__qualname__)
    payload = io.BytesIO()
    _Pickler(payload, kernel).dump((kernel.function, kernel.options, kernel.scope))
    return _rebuild, (payload.getvalue(),)


# A worker gets the same kernel with every task, and should compile it once.
@functools.lru_cache(maxsize=64)
def _rebuild(payload: bytes) -> Kernel:
    return Kernel(*pickle.loads(payload))
