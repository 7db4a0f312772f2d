"""The passes that each target runs, from a traced kernel to code."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import importlib
import os
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

from cubelet.ir.core import Kernel, Op, Region
from cubelet.ir.host import HostValue, Slot
from cubelet.ir.layout import Field, Layout, layout_of
from cubelet.ir.target import Language, Target
from cubelet.ir.text import to_text
from cubelet.ir.types import I64, U64
from cubelet.ir.verify import verify
from cubelet.passes.coarsen import coarsen
from cubelet.passes.dead_code import remove_dead_code
from cubelet.passes.expand import check_types, expand
from cubelet.passes.faults import lower_faults
from cubelet.passes.grid import check_cube_size, lower_cubes, lower_over
from cubelet.passes.groups import check_groups
from cubelet.passes.hoist import hoist_invariants
from cubelet.passes.loops import lower_loops
from cubelet.passes.matrix_checks import check_matrices
from cubelet.passes.ranges import remove_checks
from cubelet.passes.shared_layout import shared_layout
from cubelet.passes.uniformity import check_barriers

Pass = Callable[[Kernel], Kernel]
Holds = Callable[[HostValue], bool]

_GENERATORS = {"wgsl": "wgsl", "spirv": "spirv", "ptx": "llvm.ptx", "llvm": "llvm.cpu"}


def _passes(language: Language, holds: Holds | None, optimise: bool) -> Iterator[Pass]:
    yield from (check_cube_size, check_matrices, check_groups, check_barriers)
    if language == "check":
        return
    generator = _generator(language)
    yield remove_dead_code
    if optimise:
        yield from (partial(remove_checks, holds=holds), hoist_invariants, remove_dead_code)
    expand_ops = partial(expand, is_native=generator.is_native, expansion=_expansion)
    if language == "llvm":
        sweep = importlib.import_module("cubelet.passes.widen.sweep").sweep
        yield from (lower_cubes, expand_ops, shared_layout, partial(sweep, holds=holds))
        yield from (lower_faults, lower_loops)
        return
    yield coarsen if optimise else lower_over
    yield from (lower_cubes, lower_faults)
    if language in ("wgsl", "spirv"):
        yield importlib.import_module("cubelet.passes.pack_words").pack_words
    if language == "wgsl":
        yield generator.legalise
    yield from (expand_ops, lower_loops, remove_dead_code, check_types, shared_layout)


class Compiled:
    """A kernel lowered for one target, and its code."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.shared_bytes = kernel.shared_bytes

    def __repr__(self) -> str:
        name, language = self.kernel.name, self.kernel.target.language
        heading = f"<kernel {name!r} for {language}, {self.shared_bytes} bytes of shared memory>"
        return f"{heading}\n{self.code if isinstance(self.code, str) else self.ir}"

    @cached_property
    def code(self) -> Any:
        """Text, or bytes for SPIR-V."""
        language = self.kernel.target.language
        return self.ir if language == "check" else _generator(language).generate(self.kernel)

    @cached_property
    def ir(self) -> str:
        return to_text(self.kernel)

    @cached_property
    def layout(self) -> Layout:
        layout = layout_of(self.kernel)
        return (
            _with_counts(layout, self.kernel) if self.kernel.target.language == "check" else layout
        )


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Compiling makes many objects that soon die, and each full collection walks the whole heap."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@collector_paused()
def compile_kernel(kernel: Kernel, holds: Holds | None = None, optimise: bool = True) -> Compiled:
    """Lowers a traced kernel. `holds(v)` says whether `v >= 0` in the launch at hand; with it, the
    result is right only for launches that meet its kernel's `assumptions`."""
    optimise = optimise and os.environ.get("CUBELET_OPTIMISE") != "0"
    verifying = os.environ.get("CUBELET_VERIFY") == "1"
    if verifying:
        verify(kernel)
    for run in _passes(kernel.target.language, holds, optimise):
        before, kernel = kernel, run(kernel)
        if verifying and kernel.body is not before.body:
            verify(kernel)
    return Compiled(kernel)


def default_target(language: Language, plane_dim: int | None = None) -> Target:
    """The target for compiling with no device."""
    if language not in _GENERATORS:
        raise ValueError(f"target must be one of {', '.join(_GENERATORS)}, not {language!r}")
    target: Target = _generator(language).default_target()
    if plane_dim is None:
        return target
    if plane_dim < 1 or plane_dim & (plane_dim - 1):
        raise ValueError(f"plane_dim must be a power of two, not {plane_dim}")
    limits = dataclasses.replace(target.limits, plane_dim=plane_dim)
    return dataclasses.replace(target, limits=limits)


def _generator(language: Language) -> Any:
    return importlib.import_module(f"cubelet.codegen.{_GENERATORS[language]}")


def _expansion(op: Op, kernel: Kernel) -> Region | None:
    from cubelet.lang.expansions import expansion

    return expansion(op, kernel)


def _with_counts(layout: Layout, kernel: Kernel) -> Layout:
    """The `check` device maps the grid itself, so its block also holds the counts."""
    signature = kernel.signature
    wanted = [(Slot("count", 0, axis), I64) for axis in range(signature.over_ndim or 3)]
    if signature.counts_argument is not None:
        wanted = [(Slot("address", signature.counts_argument), U64)]
    start = layout.size + -layout.size % 8
    added = [Field(slot, dtype, start + 8 * k) for k, (slot, dtype) in enumerate(wanted)]
    return Layout((*layout.fields, *added), start + 8 * len(added))
