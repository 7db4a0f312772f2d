"""Cubelet: compute kernels written once in Python, for every device."""

import importlib as _importlib
from typing import TYPE_CHECKING, Any

from cubelet.errors import CompileError, CubeletError, DeviceError, KernelFault, LaunchError
from cubelet.frontend.function import func
from cubelet.ir import types as _types
from cubelet.ir.types import DType
from cubelet.lang import python as _python  # noqa: F401  (makes `math` and NumPy work in kernels)
from cubelet.lang.async_copies import commit_copies, copy_async, wait_copies
from cubelet.lang.atomics import (
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_load,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_store,
    atomic_sub,
    atomic_swap,
    atomic_xor,
)
from cubelet.lang.barriers import Barrier, barriers
from cubelet.lang.bits import (
    count_ones,
    find_first_set,
    leading_zeros,
    mul_hi,
    reverse_bits,
    saturating_add,
    saturating_sub,
    trailing_zeros,
)
from cubelet.lang.control import comment, target, unreachable, unroll
from cubelet.lang.geometry import cross, dot, magnitude, normalize, vec
from cubelet.lang.groups import (
    GROUP_POS,
    UNIT_POS_GROUP,
    GroupFactor,
    GroupMatrix,
    group_coordinates,
    group_matrix,
    group_mma,
    group_wait,
    group_zeros,
    specialise,
    sync_group,
)
from cubelet.lang.maths import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    degrees,
    erf,
    erfc,
    exp,
    exp2,
    expm1,
    fmod,
    hypot,
    log,
    log1p,
    log2,
    log10,
    pow,
    radians,
    recip,
    rsqrt,
    sin,
    sinh,
    tan,
    tanh,
)
from cubelet.lang.maths.approximate import fast_exp2
from cubelet.lang.matrix import (
    Fragment,
    MatrixShape,
    fill_a,
    fill_accumulator,
    fill_b,
    load_a,
    load_accumulator,
    load_b,
    matrix_shape,
    matrix_shapes,
    mma,
)
from cubelet.lang.memory import (
    fence,
    local,
    shared,
    sync_cube,
    sync_plane,
    sync_storage,
    uniform_load,
)
from cubelet.lang.numeric import (
    ceil,
    clamp,
    copysign,
    floor,
    fma,
    isinf,
    isnan,
    maximum,
    minimum,
    round,
    sqrt,
    trunc,
)
from cubelet.lang.planes import (
    plane_all,
    plane_any,
    plane_ballot,
    plane_broadcast,
    plane_elect,
    plane_exclusive_sum,
    plane_inclusive_sum,
    plane_max,
    plane_min,
    plane_prod,
    plane_shuffle,
    plane_shuffle_down,
    plane_shuffle_up,
    plane_shuffle_xor,
    plane_sum,
)
from cubelet.lang.primitives import bitcast, select
from cubelet.lang.tiles import Tile, load_tile, shared_tiles, store_tile, wait_stores
from cubelet.lang.topology import (
    ABSOLUTE_POS,
    ABSOLUTE_POS_X,
    ABSOLUTE_POS_Y,
    ABSOLUTE_POS_Z,
    CLUSTER_DIM,
    CLUSTER_DIM_X,
    CLUSTER_DIM_Y,
    CLUSTER_DIM_Z,
    CLUSTER_POS,
    CLUSTER_POS_X,
    CLUSTER_POS_Y,
    CLUSTER_POS_Z,
    CUBE_COUNT,
    CUBE_COUNT_X,
    CUBE_COUNT_Y,
    CUBE_COUNT_Z,
    CUBE_DIM,
    CUBE_DIM_X,
    CUBE_DIM_Y,
    CUBE_DIM_Z,
    CUBE_POS,
    CUBE_POS_X,
    CUBE_POS_Y,
    CUBE_POS_Z,
    PLANE_DIM,
    PLANE_POS,
    UNIT_POS,
    UNIT_POS_PLANE,
    UNIT_POS_X,
    UNIT_POS_Y,
    UNIT_POS_Z,
    position,
)
from cubelet.launch.annotations import Comptime
from cubelet.launch.kernel import Kernel, cdiv, kernel
from cubelet.runtime.creation import (
    asarray,
    empty,
    empty_like,
    from_dlpack,
    full,
    zeros,
    zeros_like,
)
from cubelet.runtime.device import Device
from cubelet.runtime.registry import device, devices
from cubelet.runtime.tensor import Tensor

if TYPE_CHECKING:
    from cubelet import ops as ops
    from cubelet.interop.web import export_web
    from cubelet.launch.autotune import DisagreementError, autotune
    from cubelet.launch.bench import Timing, bench
    from cubelet.launch.graph import Graph, graph
    from cubelet.launch.profile import Profile, profile

    # Declared as classes, so that type checkers take them in annotations.
    class bool(_types.Scalar): ...

    class i8(_types.Scalar): ...

    class i16(_types.Scalar): ...

    class i32(_types.Scalar): ...

    class i64(_types.Scalar): ...

    class u8(_types.Scalar): ...

    class u16(_types.Scalar): ...

    class u32(_types.Scalar): ...

    class u64(_types.Scalar): ...

    class f16(_types.Scalar): ...

    class bf16(_types.Scalar): ...

    class f32(_types.Scalar): ...

    class f64(_types.Scalar): ...

    class index(_types.Scalar): ...
else:
    globals().update(_types.DTYPES)

_LOADED_ON_FIRST_USE = {
    "interop.web": ("export_web",),
    "launch.autotune": ("autotune", "DisagreementError"),
    "launch.bench": ("bench", "Timing"),
    "launch.graph": ("graph", "Graph"),
    "launch.profile": ("profile", "Profile"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "ops":
            return _importlib.import_module("cubelet.ops")
        for module, names in _LOADED_ON_FIRST_USE.items():
            if name in names:
                return getattr(_importlib.import_module(f"cubelet.{module}"), name)
        raise AttributeError(f"module 'cubelet' has no attribute {name!r}")


__all__ = [
    "ABSOLUTE_POS",
    "ABSOLUTE_POS_X",
    "ABSOLUTE_POS_Y",
    "ABSOLUTE_POS_Z",
    "CLUSTER_DIM",
    "CLUSTER_DIM_X",
    "CLUSTER_DIM_Y",
    "CLUSTER_DIM_Z",
    "CLUSTER_POS",
    "CLUSTER_POS_X",
    "CLUSTER_POS_Y",
    "CLUSTER_POS_Z",
    "CUBE_COUNT",
    "CUBE_COUNT_X",
    "CUBE_COUNT_Y",
    "CUBE_COUNT_Z",
    "CUBE_DIM",
    "CUBE_DIM_X",
    "CUBE_DIM_Y",
    "CUBE_DIM_Z",
    "CUBE_POS",
    "CUBE_POS_X",
    "CUBE_POS_Y",
    "CUBE_POS_Z",
    "GROUP_POS",
    "PLANE_DIM",
    "PLANE_POS",
    "UNIT_POS",
    "UNIT_POS_GROUP",
    "UNIT_POS_PLANE",
    "UNIT_POS_X",
    "UNIT_POS_Y",
    "UNIT_POS_Z",
    "Barrier",
    "CompileError",
    "Comptime",
    "CubeletError",
    "DType",
    "Device",
    "DeviceError",
    "DisagreementError",
    "Fragment",
    "Graph",
    "GroupFactor",
    "GroupMatrix",
    "Kernel",
    "KernelFault",
    "LaunchError",
    "MatrixShape",
    "Profile",
    "Tensor",
    "Tile",
    "Timing",
    "acos",
    "acosh",
    "asarray",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_load",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_store",
    "atomic_sub",
    "atomic_swap",
    "atomic_xor",
    "autotune",
    "barriers",
    "bench",
    "bf16",
    "bitcast",
    "bool",
    "cdiv",
    "ceil",
    "clamp",
    "comment",
    "commit_copies",
    "copy_async",
    "copysign",
    "cos",
    "cosh",
    "count_ones",
    "cross",
    "degrees",
    "device",
    "devices",
    "dot",
    "empty",
    "empty_like",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "export_web",
    "f16",
    "f32",
    "f64",
    "fast_exp2",
    "fence",
    "fill_a",
    "fill_accumulator",
    "fill_b",
    "find_first_set",
    "floor",
    "fma",
    "fmod",
    "from_dlpack",
    "full",
    "func",
    "graph",
    "group_coordinates",
    "group_matrix",
    "group_mma",
    "group_wait",
    "group_zeros",
    "hypot",
    "i8",
    "i16",
    "i32",
    "i64",
    "index",
    "isinf",
    "isnan",
    "kernel",
    "leading_zeros",
    "load_a",
    "load_accumulator",
    "load_b",
    "load_tile",
    "local",
    "log",
    "log1p",
    "log2",
    "log10",
    "magnitude",
    "matrix_shape",
    "matrix_shapes",
    "maximum",
    "minimum",
    "mma",
    "mul_hi",
    "normalize",
    "plane_all",
    "plane_any",
    "plane_ballot",
    "plane_broadcast",
    "plane_elect",
    "plane_exclusive_sum",
    "plane_inclusive_sum",
    "plane_max",
    "plane_min",
    "plane_prod",
    "plane_shuffle",
    "plane_shuffle_down",
    "plane_shuffle_up",
    "plane_shuffle_xor",
    "plane_sum",
    "position",
    "pow",
    "profile",
    "radians",
    "recip",
    "reverse_bits",
    "round",
    "rsqrt",
    "saturating_add",
    "saturating_sub",
    "select",
    "shared",
    "shared_tiles",
    "sin",
    "sinh",
    "specialise",
    "sqrt",
    "store_tile",
    "sync_cube",
    "sync_group",
    "sync_plane",
    "sync_storage",
    "tan",
    "tanh",
    "target",
    "trailing_zeros",
    "trunc",
    "u8",
    "u16",
    "u32",
    "u64",
    "uniform_load",
    "unreachable",
    "unroll",
    "vec",
    "wait_copies",
    "wait_stores",
    "zeros",
    "zeros_like",
]
