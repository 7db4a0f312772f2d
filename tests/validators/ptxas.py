"""Assembles the PTX of the suite's kernels with NVIDIA's `ptxas`, which needs no GPU.

Compiling them all would take minutes, so a kernel is taken when it has an op, on a type or a kind
of memory, that no kernel before it had. `CUBELET_TEST_PTXAS=all` takes every one.
"""

import dataclasses
import importlib.metadata
import itertools
import os
import subprocess
import tempfile
from pathlib import Path

from cubelet import compiler
from cubelet.codegen.llvm import ptx_target
from cubelet.errors import CompileError
from cubelet.ir.core import Memory

_seen = set()
_capabilities = itertools.cycle((90, 75, 80))


def target_of(capability):
    limits = dataclasses.asdict(ptx_target.default_target().limits)
    for decided_by_target in ("plane_dim", "forward_progress", "max_cluster_dim"):
        del limits[decided_by_target]
    return ptx_target.target_for(capability, (12, 8), **limits)


def assemble(code, *options):
    """The cubin of some PTX. Raises with the assembler's message."""
    files = importlib.metadata.files("nvidia-cuda-nvcc")
    ptxas = next(file for file in files if file.stem == "ptxas").locate()
    architecture = code.partition(".target ")[2].split()[0].rstrip(",")
    with tempfile.TemporaryDirectory() as folder:
        source, image = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(code)
        command = [ptxas, f"-arch={architecture}", *options, source, "-o", image]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, f"{done.stderr}\n{code}"
        return image.read_bytes()


def _traits(kernel):
    for op in kernel.body.walk():
        memory = (op.attr.space, op.attr.dtype) if isinstance(op.attr, Memory) else None
        yield op.code, op.type, op.args and op.args[0].type, memory


def validate(traced, compiled):
    if traced.target.language == "ptx":
        assemble(compiled.code, "-O0")
        return
    traits = set(_traits(traced))
    if traits <= _seen and os.environ.get("CUBELET_TEST_PTXAS") != "all":
        return
    if any(code.name.startswith("matrix_") for code, *_ in traits):
        return  # Its matrices are in a layout that only Vulkan's driver knows.
    target = target_of(next(_capabilities))
    plane_dim = min(traced.target.limits.plane_dim, ptx_target.WARP)
    limits = dataclasses.replace(target.limits, plane_dim=plane_dim)
    retargeted = dataclasses.replace(traced, target=dataclasses.replace(target, limits=limits))
    try:
        code = compiler.compile_kernel(retargeted).code
    except CompileError:
        return  # It was traced for what another device has, such as more shared memory.
    _seen.update(traits)
    assemble(code, "-O0")
