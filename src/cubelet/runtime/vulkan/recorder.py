"""Native code that writes one launch into a command buffer, after a barrier if it needs one.

The launches between two barriers make an epoch. Each buffer has a stamp: twice the epoch in which
it was last used, plus one if it was written then. A launch finds its buffers by the addresses
among its parameters, and waits if it writes one that this epoch has used, or reads one that this
epoch has written.
"""

from __future__ import annotations

import bisect
import ctypes
from array import array
from collections.abc import Sequence
from typing import Any

from cubelet.runtime import jit
from cubelet.runtime.device import Grid
from cubelet.runtime.vulkan import vk
from cubelet.runtime.vulkan.loader import Commands
from cubelet.runtime.vulkan.memory import Block

RECORDED, BATCH_FULL, BUSY = 0, 1, 2
SPILL_BYTES = 65536

_COMPUTE = vk.PIPELINE_STAGE_COMPUTE_SHADER_BIT
_WORK = _COMPUTE | vk.PIPELINE_STAGE_TRANSFER_BIT
_WORK_AND_HOST = _WORK | vk.PIPELINE_STAGE_HOST_BIT
_WRITES = vk.ACCESS_SHADER_WRITE_BIT | vk.ACCESS_TRANSFER_WRITE_BIT
_ACCESSES = _WRITES | vk.ACCESS_SHADER_READ_BIT | vk.ACCESS_TRANSFER_READ_BIT
_ACCESSES |= vk.ACCESS_HOST_READ_BIT | vk.ACCESS_HOST_WRITE_BIT

_SOURCE = f"""
%State = type {{ ptr, i64, i64, i64, i64, ptr, ptr, i64, i64, i64, i64 }}
%Pipeline = type {{ ptr, i64, i64, i64, ptr }}
%Access = type {{ i64, i64 }}
%Barrier = type {{ i32, ptr, i32, i32 }}

@between_kernels = private constant %Barrier {{ i32 {vk.MemoryBarrier.TYPE}, ptr null,
  i32 {vk.ACCESS_SHADER_WRITE_BIT},
  i32 {vk.ACCESS_SHADER_READ_BIT | vk.ACCESS_SHADER_WRITE_BIT} }}
@between_all = private constant %Barrier {{ i32 {vk.MemoryBarrier.TYPE}, ptr null,
  i32 {_WRITES}, i32 {_ACCESSES} }}

declare void @vkCmdPipelineBarrier(ptr, i32, i32, i32, i32, ptr, i32, ptr, i32, ptr)
declare void @vkCmdBindPipeline(ptr, i32, i64)
declare void @vkCmdPushConstants(ptr, i64, i32, i32, i32, ptr)
declare void @vkCmdUpdateBuffer(ptr, i64, i64, i64, ptr)
declare void @vkCmdDispatch(ptr, i32, i32, i32)
declare i64 @llvm.umax.i64(i64, i64)

define private void @barrier(ptr %state, ptr %commands, i32 %from, i32 %to, ptr %what) {{
  call void @vkCmdPipelineBarrier(
    ptr %commands, i32 %from, i32 %to, i32 0, i32 1, ptr %what, i32 0, ptr null, i32 0, ptr null)
  %epoch.at = getelementptr %State, ptr %state, i32 0, i32 2
  %epoch = load i64, ptr %epoch.at
  %next = add i64 %epoch, 1
  store i64 %next, ptr %epoch.at
  ret void
}}

define void @full_barrier(ptr %state, ptr %commands) {{
  call void @barrier(
    ptr %state, ptr %commands, i32 {_WORK}, i32 {_WORK_AND_HOST}, ptr @between_all)
  ret void
}}

; The stamp of the last buffer that starts at or before an address.
define private ptr @stamp_of(ptr %state, i64 %address) {{
entry:
  %fields = load %State, ptr %state
  %count = extractvalue %State %fields, 4
  %starts = extractvalue %State %fields, 5
  %stamps = extractvalue %State %fields, 6
  br label %halve
halve:
  %low = phi i64 [0, %entry], [%new.low, %halve]
  %length = phi i64 [%count, %entry], [%new.length, %halve]
  %half = lshr i64 %length, 1
  %middle = add i64 %low, %half
  %start.at = getelementptr i64, ptr %starts, i64 %middle
  %start = load i64, ptr %start.at
  %is.after = icmp ule i64 %start, %address
  %new.low = select i1 %is.after, i64 %middle, i64 %low
  %new.length = sub i64 %length, %half
  %more = icmp ugt i64 %new.length, 1
  br i1 %more, label %halve, label %found
found:
  %stamp.at = getelementptr i64, ptr %stamps, i64 %new.low
  ret ptr %stamp.at
}}

; Whether a launch depends on one of this epoch. With %mark, it also stamps its buffers.
define private i1 @visit(ptr %state, ptr %pipeline, ptr %block, i1 %mark) {{
entry:
  %fields = load %Pipeline, ptr %pipeline
  %count = extractvalue %Pipeline %fields, 3
  %accesses = extractvalue %Pipeline %fields, 4
  %epoch.at = getelementptr %State, ptr %state, i32 0, i32 2
  %epoch = load i64, ptr %epoch.at
  %now = shl i64 %epoch, 1
  br label %test
test:
  %k = phi i64 [0, %entry], [%next, %each]
  %depends = phi i1 [false, %entry], [%any, %each]
  %more = icmp ult i64 %k, %count
  br i1 %more, label %each, label %done
each:
  %access.at = getelementptr %Access, ptr %accesses, i64 %k
  %access = load %Access, ptr %access.at
  %offset = extractvalue %Access %access, 0
  %writes = extractvalue %Access %access, 1
  %address.at = getelementptr i8, ptr %block, i64 %offset
  %address = load i64, ptr %address.at, align 1
  %stamp.at = call ptr @stamp_of(ptr %state, i64 %address)
  %stamp = load i64, ptr %stamp.at
  %joined = or i64 %stamp, %writes
  %conflicts = icmp ugt i64 %joined, %now
  %any = or i1 %depends, %conflicts
  %mine = or i64 %now, %writes
  %latest = call i64 @llvm.umax.i64(i64 %stamp, i64 %mine)
  %kept = select i1 %mark, i64 %latest, i64 %stamp
  store i64 %kept, ptr %stamp.at
  %next = add i64 %k, 1
  br label %test
done:
  ret i1 %depends
}}

define i32 @record(ptr %state, ptr %commands, ptr %pipeline, ptr %block, ptr %grid) {{
entry:
  %mine = load %Pipeline, ptr %pipeline
  %handle = extractvalue %Pipeline %mine, 1
  %size = extractvalue %Pipeline %mine, 2
  %fields = load %State, ptr %state
  %credit = extractvalue %State %fields, 1
  %bound = extractvalue %State %fields, 3
  %layout = extractvalue %State %fields, 7
  %push.limit = extractvalue %State %fields, 8
  %spill.buffer = extractvalue %State %fields, 9
  %spill.address = getelementptr %State, ptr %state, i32 0, i32 10
  %spills = icmp ugt i64 %size, %push.limit
  br i1 %spills, label %spill, label %order
spill:
  call void @full_barrier(ptr %state, ptr %commands)
  call void @vkCmdUpdateBuffer(ptr %commands, i64 %spill.buffer, i64 0, i64 %size, ptr %block)
  call void @full_barrier(ptr %state, ptr %commands)
  br label %order
order:
  %depends = call i1 @visit(ptr %state, ptr %pipeline, ptr %block, i1 false)
  br i1 %depends, label %wait, label %ordered
wait:
  call void @barrier(
    ptr %state, ptr %commands, i32 {_COMPUTE}, i32 {_COMPUTE}, ptr @between_kernels)
  br label %ordered
ordered:
  call i1 @visit(ptr %state, ptr %pipeline, ptr %block, i1 true)
  %is.bound = icmp eq i64 %bound, %handle
  br i1 %is.bound, label %parameters, label %bind
bind:
  call void @vkCmdBindPipeline(ptr %commands, i32 {vk.PIPELINE_BIND_POINT_COMPUTE}, i64 %handle)
  %bound.at = getelementptr %State, ptr %state, i32 0, i32 3
  store i64 %handle, ptr %bound.at
  br label %parameters
parameters:
  %has.none = icmp eq i64 %size, 0
  br i1 %has.none, label %dispatch, label %push
push:
  %size.32 = trunc i64 %size to i32
  %pushed.size = select i1 %spills, i32 8, i32 %size.32
  %pushed = select i1 %spills, ptr %spill.address, ptr %block
  call void @vkCmdPushConstants(ptr %commands, i64 %layout, i32 {vk.SHADER_STAGE_COMPUTE_BIT},
    i32 0, i32 %pushed.size, ptr %pushed)
  br label %dispatch
dispatch:
  %counts.64 = load <3 x i64>, ptr %grid, align 8
  %counts = trunc <3 x i64> %counts.64 to <3 x i32>
  %x = extractelement <3 x i32> %counts, i32 0
  %y = extractelement <3 x i32> %counts, i32 1
  %z = extractelement <3 x i32> %counts, i32 2
  call void @vkCmdDispatch(ptr %commands, i32 %x, i32 %y, i32 %z)
  %left = sub i64 %credit, 1
  %credit.at = getelementptr %State, ptr %state, i32 0, i32 1
  store i64 %left, ptr %credit.at
  %is.full = icmp sle i64 %left, 0
  %code = select i1 %is.full, i32 {BATCH_FULL}, i32 {RECORDED}
  ret i32 %code
}}

define i32 @launch(ptr %pipeline, ptr %block, ptr %grid, i64 %stream) {{
  %state = load ptr, ptr %pipeline
  %commands = load ptr, ptr %state
  %is.busy = icmp eq ptr %commands, null
  br i1 %is.busy, label %busy, label %free
busy:
  ret i32 {BUSY}
free:
  %code = call i32 @record(ptr %state, ptr %commands, ptr %pipeline, ptr %block, ptr %grid)
  ret i32 %code
}}
"""
_IMPORTS = (
    "vkCmdPipelineBarrier",
    "vkCmdBindPipeline",
    "vkCmdPushConstants",
    "vkCmdUpdateBuffer",
    "vkCmdDispatch",
)


class State(ctypes.Structure):
    _fields_ = (
        ("commands", ctypes.c_void_p),  # Null while the native entry must keep out.
        ("credit", ctypes.c_int64),  # The launches left until the batch is full.
        ("epoch", ctypes.c_uint64),
        ("bound", ctypes.c_uint64),
        ("count", ctypes.c_uint64),
        ("starts", ctypes.c_void_p),
        ("stamps", ctypes.c_void_p),
        ("layout", ctypes.c_uint64),
        ("push_limit", ctypes.c_uint64),
        ("spill_buffer", ctypes.c_uint64),  # For parameters that are too large to push.
        ("spill_address", ctypes.c_uint64),
    )


class Pipeline(ctypes.Structure):
    """What the native code knows of a program."""

    _fields_ = (
        ("state", ctypes.POINTER(State)),
        ("handle", ctypes.c_uint64),
        ("size", ctypes.c_uint64),
        ("count", ctypes.c_uint64),
        # For each tensor: where the parameters hold its address, and whether it is written.
        ("accesses", ctypes.POINTER(ctypes.c_uint64)),
    )


class NativeCode:
    def __init__(self, api: Commands) -> None:
        imports = {name: api.address(name) for name in _IMPORTS}
        self._library = jit.load(_SOURCE, ["launch", "record", "full_barrier"], imports)
        pointer = ctypes.c_void_p
        self.launch = self._library["launch"]
        self.record = ctypes.PYFUNCTYPE(ctypes.c_int32, *[pointer] * 5)(self._library["record"])
        self.full_barrier = ctypes.PYFUNCTYPE(None, pointer, pointer)(self._library["full_barrier"])


class Recorder:
    """The order among one stream of launches. Its callers take turns."""

    def __init__(self, code: NativeCode, state: State, starts: Sequence[int] = (0,)) -> None:
        self._code, self.state = code, state
        self._address = ctypes.addressof(state)
        self._starts, self._stamps = array("Q", starts), array("Q", bytes(8 * len(starts)))
        state.epoch, state.bound = 1, 0
        self._publish()

    @classmethod
    def create(cls, api: Commands, layout: int, push_limit: int, spill: Block) -> Recorder:
        state = State(layout=layout, push_limit=push_limit)
        state.spill_buffer, state.spill_address = spill.buffer, spill.address
        return cls(NativeCode(api), state)

    @property
    def entry(self) -> int:
        """The `NativeEntry` function, whose context is a `Pipeline`."""
        return self._code.launch

    def branch(self) -> Recorder:
        """A recorder for another command buffer, over the same memory."""
        return Recorder(self._code, State.from_buffer_copy(self.state), self._starts)

    def describe(self, handle: int, size: int, accesses: Sequence[tuple[int, bool]]) -> Pipeline:
        pairs: Any = (ctypes.c_uint64 * (2 * len(accesses)))(*(n for a in accesses for n in a))
        return Pipeline(ctypes.pointer(self.state), handle, size, len(accesses), pairs)

    def record(self, commands: int, pipeline: Pipeline, block: bytes, grid: Grid) -> int:
        counts = (ctypes.c_int64 * 3)(*grid)
        code: int = self._code.record(
            self._address, commands, ctypes.byref(pipeline), block, counts
        )
        return code

    def full_barrier(self, commands: int) -> None:
        """Puts earlier launches and copies before later ones, and before the host's accesses."""
        self._code.full_barrier(self._address, commands)

    def add_buffer(self, address: int) -> None:
        # It counts as just written, as launches may still use a buffer that lay there before.
        position = bisect.bisect(self._starts, address)
        self._starts.insert(position, address)
        self._stamps.insert(position, 2 * self.state.epoch + 1)
        self._publish()

    def remove_buffer(self, address: int) -> None:
        position = bisect.bisect_left(self._starts, address)
        del self._starts[position], self._stamps[position]
        self._publish()

    def _publish(self) -> None:
        self.state.starts, self.state.count = self._starts.buffer_info()
        self.state.stamps = self._stamps.buffer_info()[0]
