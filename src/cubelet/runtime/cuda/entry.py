"""The native entry that all CUDA programs share: `cuLaunchKernel`, in the right context."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache

from cubelet.codegen.llvm.ptx_async import MAP_BYTES
from cubelet.runtime import jit
from cubelet.runtime.cuda import driver, tensor_maps
from cubelet.runtime.cuda.context import Context

_FUNCTIONS = ("cuCtxGetCurrent", "cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuLaunchKernel")
_NUMBERS = ("units", "shared_bytes", "map_count")
_WORDS = (*_FUNCTIONS, "forked", "context", "function", "encode", "recipes", *_NUMBERS)

_LOADS = "".join(
    f"  %{name}.at = getelementptr i64, ptr %words, i32 {position}\n"
    f"  %{name} = load {'i64' if name in _NUMBERS else 'ptr'}, ptr %{name}.at\n"
    for position, name in enumerate(_WORDS)
)
_COUNTS = "".join(
    f"  %{axis}.at = getelementptr i64, ptr %grid, i32 {position}\n"
    f"  %{axis}.wide = load i64, ptr %{axis}.at\n"
    f"  %{axis} = trunc i64 %{axis}.wide to i32\n"
    for position, axis in enumerate("xyz")
)
# A failure returns the driver's code, with nothing launched.
_TEXT = f"""{tensor_maps.ENCODER}
define i32 @launch(ptr %words, ptr %block, ptr %grid, i64 %stream) {{
entry:
  %current.at = alloca ptr
  %parameters = alloca [{1 + tensor_maps.MOST_MAPS} x ptr]
  %maps = alloca [{tensor_maps.MOST_MAPS * MAP_BYTES} x i8], align {MAP_BYTES}
  store ptr null, ptr %current.at
  store ptr %block, ptr %parameters
{_LOADS}{_COUNTS}
  %threads = trunc i64 %units to i32
  %shared = trunc i64 %shared_bytes to i32
  %in_child = load i32, ptr %forked
  %usable = icmp eq i32 %in_child, 0
  br i1 %usable, label %look, label %refuse
refuse:
  %reason = phi i32 [{driver.Result.NOT_INITIALIZED:d}, %entry], [%pushed, %push]
  ret i32 %reason
look:
  call i32 %cuCtxGetCurrent(ptr %current.at)
  %current = load ptr, ptr %current.at
  %is_current = icmp eq ptr %current, %context
  br i1 %is_current, label %describe, label %push
push:
  %pushed = call i32 %cuCtxPushCurrent_v2(ptr %context)
  %is_pushed = icmp eq i32 %pushed, 0
  br i1 %is_pushed, label %describe, label %refuse
describe:
  %is_described = call i1 @encode_maps(
      ptr %encode, ptr %recipes, i64 %map_count, ptr %block, ptr %maps, ptr %parameters)
  br i1 %is_described, label %queue, label %leave
queue:
  %queued = call i32 %cuLaunchKernel(ptr %function, i32 %x, i32 %y, i32 %z,
      i32 %threads, i32 1, i32 1, i32 %shared, i64 %stream, ptr %parameters, ptr null)
  br label %leave
leave:
  %result = phi i32 [{tensor_maps.REFUSED}, %describe], [%queued, %queue]
  br i1 %is_current, label %done, label %pop
pop:
  call i32 %cuCtxPopCurrent_v2(ptr %current.at)
  br label %done
done:
  ret i32 %result
}}
"""


@cache
def _library() -> jit.Library:
    return jit.load(_TEXT, ["launch"], optimise=False)


def address() -> int:
    return _library()["launch"]


@cache
def launcher() -> Callable[..., int]:
    """The entry, for Python to call."""
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 4)(address())


def words(
    context: Context, function: int, units: int, shared_bytes: int, recipes: int, maps: int
) -> ctypes.Array[ctypes.c_uint64]:
    """The entry's first argument for one program."""
    values = (
        *map(context.cuda.address, _FUNCTIONS),
        *(ctypes.addressof(driver.forked), context.handle, function),
        context.cuda.address("cuTensorMapEncodeTiled") if maps else 0,  # New in CUDA 12.
        *(recipes, units, shared_bytes, maps),
    )
    return (ctypes.c_uint64 * len(_WORDS))(*values)
