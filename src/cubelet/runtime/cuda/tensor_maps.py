"""The descriptions of tensors that the bulk copy engine reads.

The driver encodes each from the launch's block, at every launch, and they travel as the kernel's
parameters. So nothing is allocated or cached, and a graph keeps its own copies.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from cubelet.codegen.llvm.ptx_async import MAP_BYTES
from cubelet.ir.async_ops import PANEL_BYTES, TensorMap
from cubelet.ir.host import Slot
from cubelet.ir.layout import Layout
from cubelet.ir.types import I64, U64

MOST_MAPS = 16
REFUSED = -1
"""What the entry returns when the driver cannot describe a tensor."""

_AXES = 5
_UNSIGNED_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}  # CUtensorMapDataType, by size
_SWIZZLE_128_BYTES, _PROMOTE_128_BYTES = 3, 2
# A recipe is u32s: the type, the rank, the box, the steps, and then the place in the block of the
# address, of each length and of each stride. The driver counts axes from the fastest.
_BOX, _STEPS, _PLACES, _NUMBERS = 2, 2 + _AXES, 2 + 2 * _AXES, 2 * _AXES
_RECIPE = _PLACES + _NUMBERS

_GATHER = "".join(
    f"  %place{k}.at = getelementptr i32, ptr %recipe, i32 {_PLACES + k}\n"
    f"  %place{k} = load i32, ptr %place{k}.at\n"
    f"  %from{k} = getelementptr i8, ptr %block, i32 %place{k}\n"
    f"  %number{k} = load i64, ptr %from{k}, align 1\n"
    f"  %to{k} = getelementptr i64, ptr %numbers, i32 {k}\n"
    f"  store i64 %number{k}, ptr %to{k}\n"
    for k in range(_NUMBERS)
)
# Fills `maps`, and lists them in `parameters` after the block. Gives whether all went well.
ENCODER = f"""
define internal i1 @encode_maps(
    ptr %encode, ptr %recipes, i64 %count, ptr %block, ptr %maps, ptr %parameters) {{
entry:
  %numbers = alloca [{_NUMBERS} x i64]
  br label %test
test:
  %k = phi i64 [0, %entry], [%next, %one]
  %is_done = icmp eq i64 %k, %count
  br i1 %is_done, label %done, label %one
one:
  %next = add i64 %k, 1
  %recipe = getelementptr [{_RECIPE} x i32], ptr %recipes, i64 %k
  %map = getelementptr [{MAP_BYTES} x i8], ptr %maps, i64 %k
  %parameter = getelementptr ptr, ptr %parameters, i64 %next
  store ptr %map, ptr %parameter
{_GATHER}
  %type = load i32, ptr %recipe
  %rank.at = getelementptr i32, ptr %recipe, i32 1
  %rank = load i32, ptr %rank.at
  %box = getelementptr i32, ptr %recipe, i32 {_BOX}
  %steps = getelementptr i32, ptr %recipe, i32 {_STEPS}
  %result = call i32 %encode(ptr %map, i32 %type, i32 %rank, i64 %number0, ptr %to1,
      ptr %to{1 + _AXES}, ptr %box, ptr %steps, i32 0, i32 {_SWIZZLE_128_BYTES},
      i32 {_PROMOTE_128_BYTES}, i32 0)
  %is_encoded = icmp eq i32 %result, 0
  br i1 %is_encoded, label %test, label %done
done:
  ret i1 %is_done
}}
"""


def recipes(maps: Sequence[TensorMap], layout: Layout) -> ctypes.Array[ctypes.c_uint32]:
    words: list[int] = []
    for tensor in maps:
        itemsize, address = tensor.dtype.itemsize, Slot("address", tensor.argument)
        words += [_UNSIGNED_TYPES[itemsize], tensor.ndim, PANEL_BYTES // itemsize, tensor.rows]
        words += [1] * (2 * _AXES - 2)
        words.append(layout.offset_of(address, U64))
        for values in (tensor.lengths, tensor.strides):
            words += [layout.offset_of(value, I64) for value in reversed(values)]
            words += [0] * (_AXES - tensor.ndim)
    return (ctypes.c_uint32 * len(words))(*words)
