"""Replays a list of host launches in one native loop."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

from cubelet.runtime import jit
from cubelet.runtime.device import SPARE_BLOCK_BYTES, Dispatch

# An entry is a `NativeEntry`, the block's address and the grid. Gives the first code but zero.
_TEXT = """
%entry = type { ptr, ptr, ptr, [3 x i64] }
define i32 @replay(ptr %entries, i64 %count) {
start:
  br label %next
next:
  %position = phi i64 [0, %start], [%following, %launch]
  %done = icmp eq i64 %position, %count
  br i1 %done, label %end, label %launch
launch:
  %at = getelementptr %entry, ptr %entries, i64 %position
  %fields = load [3 x ptr], ptr %at
  %function = extractvalue [3 x ptr] %fields, 0
  %context = extractvalue [3 x ptr] %fields, 1
  %block = extractvalue [3 x ptr] %fields, 2
  %grid = getelementptr %entry, ptr %at, i64 0, i32 3
  %code = call i32 %function(ptr %context, ptr %block, ptr %grid, i64 0)
  %following = add i64 %position, 1
  %made = icmp eq i32 %code, 0
  br i1 %made, label %next, label %end
end:
  %result = phi i32 [0, %next], [%code, %launch]
  ret i32 %result
}
"""


@cache
def _loop() -> tuple[Any, jit.Library]:
    library = jit.load(_TEXT, ["replay"], optimise=False)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64)
    return prototype(library["replay"]), library


class NativeReplay:
    """For programs whose native entry fails only with a Python exception, which ctypes raises."""

    def __init__(self, dispatches: Sequence[Dispatch]) -> None:
        self._dispatches = tuple(dispatches)  # Their programs must stay loaded.
        self._blocks, words = [], []
        for program, block, grid, _ in dispatches:
            assert program.native
            self._blocks.append(ctypes.create_string_buffer(block, len(block) + SPARE_BLOCK_BYTES))
            words += [*program.native, ctypes.addressof(self._blocks[-1]), *grid]
        self._entries = (ctypes.c_int64 * len(words))(*words)
        self._replay, _ = _loop()

    def __call__(self) -> None:
        self._replay(self._entries, len(self._dispatches))
