"""Turns LLVM text into functions of this process, through the disk cache."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from cubelet.codegen.llvm.machine import Processor, compile_module, host_processor, lock
from cubelet.runtime.cache import cached

_library_numbers = itertools.count()


class Library:
    """Loaded code, which stays in memory as long as this object does."""

    def __init__(self, tracker: Any) -> None:
        self._tracker = tracker

    def __getitem__(self, name: str) -> int:
        """The address of an exported function or global."""
        return int(self._tracker[name])


@cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The default linker maps each section apart, and aborts if two land more than 2 GiB apart.
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


def load(
    text: str,
    exports: Sequence[str],
    imports: Mapping[str, int] | None = None,
    *,
    processor: Processor | None = None,
    optimise: bool = True,
) -> Library:
    """Compiles a module, which needs no triple or data layout, and links it.

    It may call whatever the process exports, the C library and Python's API included, and the
    symbols whose addresses `imports` gives. Keep addresses out of `text`: it is the cache's key.
    Code compiles several times sooner with `optimise` off, and keeps its values on the stack.
    """
    chosen = processor or host_processor()
    with lock:
        code = cached(
            ["native", llvmlite.__version__, *chosen, str(optimise), text],
            lambda: compile_module(text, chosen, optimise),
        )
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name, address in (imports or {}).items():
            builder.import_symbol(name, address)
        for name in exports:
            builder.export_symbol(name)
        return Library(builder.link(_linker(), f"cubelet{next(_library_numbers)}"))
