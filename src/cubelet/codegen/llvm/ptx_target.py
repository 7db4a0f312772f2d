"""What each NVIDIA architecture and driver can run.

Features: `ptxNN`, the PTX version; and `async_copy`, `tile_copy` and `group_mma` (docs/async.md).
"""

from __future__ import annotations

from typing import Any

from cubelet.ir.target import Limits, MatrixShape, Target
from cubelet.ir.types import BF16, F16, F32, I8, I32, STORAGE_TYPES, U8, U32

WARP = 32
OLDEST_CAPABILITY = 75
OLDEST_RELEASE = (11, 8)

# The newest PTX that each CUDA release reads, up to the newest that every supported LLVM writes.
_PTX_VERSIONS = {OLDEST_RELEASE: 78, **{(12, minor): 80 + minor for minor in range(6)}, (12, 8): 87}
# The first PTX version of each architecture. A newer GPU runs the PTX of an older one.
_ARCHITECTURES = {75: 63, 80: 70, 86: 71, 89: 78, 90: 78, 100: 86, 120: 87}
_PORTABLE_CLUSTER_DIM = 8

_SM75_SHAPES = (MatrixShape(16, 8, 8, F16, F32),)
_SM80_SHAPES = (
    MatrixShape(16, 8, 16, F16, F32),
    MatrixShape(16, 8, 16, BF16, F32),
    MatrixShape(16, 8, 32, I8, I32),
    MatrixShape(16, 8, 32, U8, I32),
    MatrixShape(16, 8, 32, U8, U32),
)


def target_for(capability: int, release: tuple[int, int], **limits: Any) -> Target:
    """For a compute capability, as 90, and a driver's CUDA release, as (13, 0)."""
    version = max(ptx for since, ptx in _PTX_VERSIONS.items() if since <= release)
    sm = max(sm for sm, since in _ARCHITECTURES.items() if sm <= capability and since <= version)
    has_tiles = sm >= 90 and version >= 80
    abilities = {
        "async_copy": sm >= 80,
        "tile_copy": has_tiles,
        "group_mma": has_tiles and capability == 90,
    }
    return Target(
        "ptx",
        Limits(
            plane_dim=WARP,
            forward_progress=True,
            max_cluster_dim=_PORTABLE_CLUSTER_DIM if sm >= 90 else 1,
            **limits,
        ),
        frozenset(STORAGE_TYPES),
        f"sm_{sm}",
        frozenset({"fused_fma", "ieee", f"ptx{version}", *filter(abilities.get, abilities)}),
        _SM80_SHAPES if sm >= 80 else _SM75_SHAPES,
    )


def default_target() -> Target:
    """An A100 with the oldest driver, whose PTX every later GPU and driver runs."""
    return target_for(
        80,
        OLDEST_RELEASE,
        max_cube_dim=1024,
        max_cube_count=(2**31 - 1, 65535, 65535),
        max_shared_bytes=163 * 1024,
        max_buffer_bytes=40 << 30,
        multiprocessors=108,
    )


def capability_of(target: Target) -> int:
    return int(target.architecture.removeprefix("sm_"))


def ptx_version_of(target: Target) -> int:
    return next(int(name[3:]) for name in target.features if name.startswith("ptx"))
