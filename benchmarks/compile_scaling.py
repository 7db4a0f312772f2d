"""Whether Cubelet's own passes are linear: a kernel ten times longer, against ten short ones."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

import cubelet as cb
from benchmarks.harness import Result, best_times
from cubelet import compiler
from cubelet.frontend.trace import trace
from cubelet.ir.core import Kernel
from cubelet.ir.host import Slot, evaluate
from cubelet.ir.signature import Signature, TensorArgument
from cubelet.ir.types import F32, I32

SHORT, LONG, MOST_GROWTH = 500, 5000, 12


def arithmetic(x, y, steps):
    total = x[cb.ABSOLUTE_POS]
    for k in cb.unroll(range(steps)):
        total = total * total + k
    y[cb.ABSOLUTE_POS] = total


def checked_accesses(x, y, steps):
    total = 0.0
    for k in cb.unroll(range(steps)):
        total += x[cb.ABSOLUTE_POS + k] * x[cb.index(total)]
    y[cb.ABSOLUTE_POS] = total


def branches_and_loops(x, y, steps):
    total = 0.0
    for k in cb.unroll(range(steps)):
        if x[cb.ABSOLUTE_POS] > total:
            for j in range(cb.UNIT_POS + k, len(x), cb.CUBE_DIM):
                total += x[j]
        cb.sync_cube()
    y[cb.ABSOLUTE_POS] = total


def _traced(function, language: str, steps: int) -> Kernel:
    tensors = tuple(TensorArgument(name, F32, 1, 0, True, True, k) for k, name in enumerate("xy"))
    signature = Signature(tensors, I32, cube_dim=(64, 1, 1), grid_ndim=1)

    def assemble(stand_ins):
        return {"x": stand_ins[0], "y": stand_ins[1], "steps": steps}

    return trace(function, signature, compiler.default_target(language), assemble).kernel


def _size(kernel: Kernel) -> int:
    return sum(1 for _ in kernel.body.walk())


def _holds(value) -> bool:
    def read(slot: Slot) -> int:
        return 1 << 20 if slot.kind == "shape" else 1

    return evaluate(value, read) >= 0


def run() -> Iterator[Result]:
    for function in (arithmetic, checked_accesses, branches_and_loops):
        for language in ("wgsl", "llvm"):
            per_step = np.diff([_size(_traced(function, language, k)) for k in (10, 20)])[0] / 10
            kernels = [
                _traced(function, language, round(size / per_step)) for size in (SHORT, LONG)
            ]
            short, long = best_times(
                *(partial(compiler.compile_kernel, k, _holds) for k in kernels), rounds=3
            )
            sizes = " against ".join(f"{_size(kernel)} ops" for kernel in reversed(kernels))
            name, note = f"{function.__name__}, {language}", f"{long / short:.1f}x for {sizes}"
            yield Result(name, long, "10 short kernels", 10 * short, 10 / MOST_GROWTH, note)
