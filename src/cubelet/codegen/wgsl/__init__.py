"""The WGSL generator. It writes for browsers (Tint), unless the target has the feature `naga`.

Besides those of `passes.pack_words` and `lang.plane_expansions`, it reads these target features:

| Feature            | Meaning                                                                 |
|--------------------|-------------------------------------------------------------------------|
| `naga`             | wgpu's dialect, in which one buffer may also have two writable bindings |
| `immediates`       | A parameter block of up to `IMMEDIATE_BYTES` needs no buffer            |
| `component_stores` | A store to one component of a vector leaves the others alone            |
| `subgroup_barrier` | `subgroupBarrier` exists                                                |
| `lockstep`         | A subgroup's lanes never part, and its barrier must be avoided          |
"""

from cubelet.codegen.wgsl.bindings import IMMEDIATE_BYTES, legalise
from cubelet.codegen.wgsl.spelling import is_native
from cubelet.codegen.wgsl.writer import generate
from cubelet.ir.target import Limits, Target
from cubelet.ir.types import STORAGE_TYPES

__all__ = ["IMMEDIATE_BYTES", "default_target", "generate", "is_native", "legalise"]


def default_target() -> Target:
    """What the WebGPU standard guarantees of every browser. Plane ops need its `subgroups`."""
    limits = Limits(
        plane_dim=4,
        max_cube_dim=256,
        max_cube_count=(65535, 65535, 65535),
        max_shared_bytes=16384,
        max_buffer_bytes=128 << 20,
        multiprocessors=0,
    )
    dtypes = frozenset(dtype for dtype in STORAGE_TYPES if dtype.bits <= 32)
    return Target("wgsl", limits, dtypes, features=frozenset({"varying_subgroups"}))
