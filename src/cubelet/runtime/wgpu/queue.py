"""An opened wgpu device: its errors, and the commands that it batches and submits."""

from __future__ import annotations

import atexit
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from cubelet.errors import DeviceError
from cubelet.runtime.device import POLLED_SECONDS
from cubelet.runtime.locks import after_fork
from cubelet.runtime.wgpu.adapters import Adapter
from cubelet.runtime.wgpu.native import NULL, ffi, lib, struct, text_of

# A batch goes to the GPU when it is full, or at a launch this long after the last batch went.
_BATCH_DISPATCHES = 512
_BATCH_SECONDS = 0.002
_BATCHES_IN_FLIGHT = 16
_UNIFORM_RING_BYTES = 1 << 18


class _Refusal:
    """Stands in for the lock of a device that can no longer be used."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def __enter__(self) -> None:
        raise DeviceError(self._reason)

    def __exit__(self, *exception: object) -> None:
        """Never reached."""


class Queue:
    """Hold `lock` around every method, and every call that takes `device`.

    wgpu ends the process when an invalid command buffer is submitted, so whatever makes an object
    is followed by `check`.
    """

    def __init__(self, adapter: Adapter) -> None:
        self.lock: Any = threading.RLock()
        self.holds_back = 0
        """While it is positive, only a full batch is submitted early."""
        self.discarded: deque[tuple[Callable[[Any], None], Any]] = deque()
        """Objects to release, and how. Finalisers add to it, as they may not take the lock."""
        self._errors: list[tuple[int, str]] = []
        self._callbacks = (
            ffi.callback("WGPUUncapturedErrorCallback", self._on_error),
            ffi.callback("WGPUDeviceLostCallback", self._on_loss),
            ffi.callback("WGPUQueueWorkDoneCallback", self._on_idle),
        )
        self._polls, self._is_idle = not adapter.is_software, True
        self.device = self._open(adapter)
        self.handle = lib.wgpuDeviceGetQueue(self.device)
        usage = lib.WGPUBufferUsage_Uniform | lib.WGPUBufferUsage_CopyDst
        self.uniform_ring = self.create_buffer(_UNIFORM_RING_BYTES, usage)
        self._uniform_alignment: int = adapter.limits.minUniformBufferOffsetAlignment
        self._uniforms = bytearray()
        self._encoder = self._pass = self._pipeline = self._group = None
        self._dispatches = 0
        self._due = 0.0
        self._in_flight: deque[int] = deque()
        after_fork(self._disown)
        atexit.register(self._drain)

    def _open(self, adapter: Adapter) -> Any:
        features = ffi.new("WGPUFeatureName[]", list(adapter.features.values()))
        descriptor = struct(
            "DeviceDescriptor",
            requiredFeatureCount=len(features),
            requiredFeatures=features,
            requiredLimits=adapter.limits,
            uncapturedErrorCallbackInfo={"callback": self._callbacks[0]},
            deviceLostCallbackInfo={
                "mode": lib.WGPUCallbackMode_AllowSpontaneous,
                "callback": self._callbacks[1],
            },
        )
        answers = []
        callback = ffi.callback(
            "WGPURequestDeviceCallback",
            lambda status, device, message, *_: answers.append((device, text_of(message))),
        )
        request = {"mode": lib.WGPUCallbackMode_AllowSpontaneous, "callback": callback}
        lib.wgpuAdapterRequestDevice(adapter.handle, descriptor, request)
        ((device, message),) = answers
        if not device:
            raise DeviceError(f"wgpu cannot open {adapter.description}: {message}")
        return device

    def _on_error(self, device: Any, kind: int, message: Any, *_: Any) -> None:
        self._errors.append((kind, text_of(message)))

    def _on_idle(self, *_: Any) -> None:
        self._is_idle = True

    def _on_loss(self, device: Any, reason: int, message: Any, *_: Any) -> None:
        text = f"the wgpu device was lost ({text_of(message)}). Restart the process."
        self._errors.append((lib.WGPUErrorType_Unknown, text))
        self.lock = _Refusal(text)

    def _disown(self) -> None:
        self.lock = _Refusal(
            "the wgpu device was opened before this process was forked. "
            "Start workers with multiprocessing's 'spawn' method."
        )

    def _drain(self) -> None:
        """A driver's threads must not be running kernels while its library is unloaded."""
        if self._in_flight and not isinstance(self.lock, _Refusal):
            lib.wgpuDevicePoll(self.device, True, NULL)

    def check(self, doing: str) -> None:
        """Raises what the calls since the last check have reported."""
        if self._errors:
            kind, message = self._errors[0]
            self._errors.clear()
            # wgpu-native calls a buffer that does not fit a validation error.
            is_full = kind == lib.WGPUErrorType_OutOfMemory or "Not enough memory" in message
            error = MemoryError if is_full else DeviceError
            raise error(f"wgpu could not {doing}: {message.strip()}")

    def create_buffer(self, nbytes: int, usage: int) -> Any:
        descriptor = struct("BufferDescriptor", size=nbytes, usage=usage)
        buffer = lib.wgpuDeviceCreateBuffer(self.device, descriptor)
        if self._errors:
            lib.wgpuBufferRelease(buffer)
        self.check(f"allocate {nbytes:,} bytes")
        return buffer

    def encoder(self) -> Any:
        """The batch's command encoder, outside any pass."""
        if self._pass is not None:
            ended, self._pass = self._pass, None
            lib.wgpuComputePassEncoderEnd(ended)
            lib.wgpuComputePassEncoderRelease(ended)
        elif self._encoder is None:
            self._encoder = lib.wgpuDeviceCreateCommandEncoder(self.device, NULL)
        return self._encoder

    def begin_pass(self, descriptor: Any = NULL) -> None:
        self._pipeline = self._group = None
        self._pass = lib.wgpuCommandEncoderBeginComputePass(self.encoder(), descriptor)

    def dispatch(
        self, pipeline: Any, group: Any, block: bytes, uniform_bytes: int, grid: tuple[int, ...]
    ) -> None:
        if uniform_bytes and len(self._uniforms) + uniform_bytes > _UNIFORM_RING_BYTES:
            self.submit()
        if self._pass is None:
            self.begin_pass()
        compute = self._pass
        if pipeline is not self._pipeline:
            lib.wgpuComputePassEncoderSetPipeline(compute, pipeline)
            self._pipeline, self._group = pipeline, None
        if uniform_bytes:
            lib.wgpuComputePassEncoderSetBindGroup(compute, 0, group, 1, [len(self._uniforms)])
            self._uniforms += block + bytes(-len(block) % self._uniform_alignment)
        else:
            if group is not self._group:
                lib.wgpuComputePassEncoderSetBindGroup(compute, 0, group, 0, NULL)
                self._group = group
            if block:
                lib.wgpuComputePassEncoderSetImmediates(compute, 0, block, len(block))
        lib.wgpuComputePassEncoderDispatchWorkgroups(compute, *grid)
        self._dispatches += 1
        is_due = not self.holds_back and time.monotonic() > self._due
        if is_due or self._dispatches >= _BATCH_DISPATCHES:
            self.submit()

    def submit(self) -> None:
        """Sends the batch to the GPU, after the writes made to the queue so far."""
        encoder = self.encoder()
        self._encoder, self._dispatches = None, 0
        commands = lib.wgpuCommandEncoderFinish(encoder, NULL)
        try:
            if self._uniforms:
                data, self._uniforms = bytes(self._uniforms), bytearray()
                lib.wgpuQueueWriteBuffer(self.handle, self.uniform_ring, 0, data, len(data))
            self.check("run the launches since the last synchronisation")
            self._in_flight.append(lib.wgpuQueueSubmitForIndex(self.handle, 1, [commands]))
        finally:
            lib.wgpuCommandBufferRelease(commands)
            lib.wgpuCommandEncoderRelease(encoder)
        while self.discarded:
            release, handle = self.discarded.popleft()
            release(handle)
        if len(self._in_flight) > _BATCHES_IN_FLIGHT:
            lib.wgpuDevicePoll(self.device, True, [self._in_flight.popleft()])
        self._due = time.monotonic() + _BATCH_SECONDS

    def submit_pending(self) -> None:
        if self._encoder is not None:
            self.submit()

    def wait(self) -> None:
        self.submit_pending()
        if self._in_flight and self._polls:
            self._is_idle, deadline = False, time.perf_counter() + POLLED_SECONDS
            request = {
                "mode": lib.WGPUCallbackMode_AllowSpontaneous,
                "callback": self._callbacks[2],
            }
            lib.wgpuQueueOnSubmittedWorkDone(self.handle, request)
            while not self._is_idle and time.perf_counter() < deadline:
                lib.wgpuDevicePoll(self.device, False, NULL)
        lib.wgpuDevicePoll(self.device, True, NULL)
        self._in_flight.clear()
        self.check("finish its work")
