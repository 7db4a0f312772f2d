"""Keeps a kernel from reading the elements of a device array that it has only captured. They can
change with no sign that a guard could see."""

from __future__ import annotations

import functools
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

from cubelet.errors import CompileError
from cubelet.frontend.casts import describe
from cubelet.frontend.context import active
from cubelet.frontend.guards import is_device_array

# What torch can say of a tensor without its elements. `__get__` reads an attribute.
_ABOUT_THE_FORM = frozenset(
    {"__get__", "__len__", "__hash__", "size", "dim", "numel", "stride", "element_size", "type"}
    | {"is_contiguous", "is_floating_point", "is_complex", "storage_offset", "get_device"}
)


def _refuse(array: Any) -> NoReturn:
    raise CompileError(
        f"a kernel cannot read {describe(array)} that it has only captured",
        hint="pass it to the kernel as an argument",
    )


def refuse_device_array(value: Any) -> None:
    if is_device_array(value):
        _refuse(value)


def refuse_read_back(tensor: Any) -> None:
    """Before the host sees a tensor's elements: a helper may have made it from a captured one."""
    context = active.get()
    if context and type(tensor) in map(type, context.captures.device_arrays):
        _refuse(tensor)


def watching(arrays: list[Any]) -> AbstractContextManager[Any]:
    """For a call that CPython runs, and that may reach these arrays."""
    torch = sys.modules.get("torch")
    tensors = [array for array in arrays if torch and isinstance(array, torch.Tensor)]
    return _torch_watcher()(tensors) if tensors else nullcontext()


@functools.cache
def _torch_watcher() -> Any:
    torch = sys.modules["torch"]
    leaves_of = torch.utils._pytree.tree_leaves

    class Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined, misc]
        def __init__(self, tensors: list[Any]) -> None:
            super().__init__()
            self._captured = {id(tensor): tensor for tensor in tensors}
            """With all that is made from them."""

        def __torch_function__(
            self, function: Any, _: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = function(*args, **kwargs or {})
            if read := [x for x in leaves_of((args, kwargs)) if id(x) in self._captured]:
                made = [x for x in leaves_of(result) if isinstance(x, torch.Tensor)]
                if not made and function.__name__ not in _ABOUT_THE_FORM:
                    _refuse(read[0])
                self._captured |= {id(tensor): tensor for tensor in made}
            return result

    return Watcher
