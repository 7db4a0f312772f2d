"""Assembles the PTX of the suite's kernels with NVIDIA's `ptxas`, which needs no GPU.

Each kernel that the `check` device runs is compiled again, for one of three architectures.
"""

import dataclasses
import functools
import importlib.metadata
import subprocess
import tempfile
import zlib
from pathlib import Path

from cubelet import compiler
from cubelet.codegen.llvm import ptx_target
from cubelet.ir import async_ops

CAPABILITIES = (75, 80, 90)
OLDEST = {
    **dict.fromkeys((*async_ops.LASTING, *async_ops.GROUP_OPS, async_ops.WAIT_STORES), 90),
    **dict.fromkeys((async_ops.COPY_ASYNC, async_ops.COMMIT_COPIES, async_ops.WAIT_COPIES), 80),
}


def target_of(capability):
    limits = dataclasses.asdict(ptx_target.default_target().limits)
    for decided_by_target in ("plane_dim", "forward_progress", "max_cluster_dim"):
        del limits[decided_by_target]
    return ptx_target.target_for(capability, (12, 8), **limits)


@functools.cache
def _ptxas():
    files = importlib.metadata.files("nvidia-cuda-nvcc")
    return next(file for file in files if file.stem == "ptxas").locate()


def assemble(code, *options):
    """The cubin of some PTX. Raises with the assembler's message."""
    architecture = code.partition(".target ")[2].split()[0].rstrip(",")
    with tempfile.TemporaryDirectory() as folder:
        source, image = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
        source.write_text(code)
        command = [_ptxas(), f"-arch={architecture}", *options, source, "-o", image]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, f"{done.stderr}\n{code}"
        return image.read_bytes()


def validate(traced, compiled):
    if traced.target.language == "check":
        codes = {op.code for op in traced.body.walk()}
        able = [c for c in CAPABILITIES if all(c >= OLDEST.get(code, 0) for code in codes)]
        target = target_of(able[zlib.crc32(traced.name.encode()) % len(able)])
        # What the kernel was traced for stays as it was.
        limits = dataclasses.replace(
            target.limits,
            plane_dim=traced.target.limits.plane_dim,
            max_shared_bytes=traced.target.limits.max_shared_bytes,
        )
        if limits.plane_dim > ptx_target.WARP:
            return
        target = dataclasses.replace(target, limits=limits)
        compiled = compiler.compile_kernel(dataclasses.replace(traced, target=target))
    if compiled.kernel.target.language == "ptx":
        assemble(compiled.code, "-O0")
