"""Copies between the host and wgpu's buffers, which WebGPU allows only in whole words."""

from __future__ import annotations

from typing import Any

from cubelet.errors import DeviceError
from cubelet.runtime.wgpu.native import ffi, lib, text_of
from cubelet.runtime.wgpu.queue import Queue

_CHUNK_BYTES = 16 << 20


class Transfers:
    """Hold the queue's lock around every method."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._staging: Any = None
        self._staging_bytes = 0
        self._outcome = (0, "")
        self._on_mapped = ffi.callback("WGPUBufferMapCallback", self._note_outcome)

    def _note_outcome(self, status: int, message: Any, *_: Any) -> None:
        self._outcome = (status, text_of(message))

    def write(self, buffer: Any, offset: int, data: memoryview) -> None:
        head = min(-offset % 4, len(data))
        tail = len(data) - (len(data) - head) % 4
        self._queue.submit_pending()
        for start in range(head, tail, _CHUNK_BYTES):
            self._write_words(buffer, offset + start, data[start : min(start + _CHUNK_BYTES, tail)])
        for at, part in ((offset, data[:head]), (offset + tail, data[tail:])):
            if part:
                word = memoryview(bytearray(4))
                self.read(buffer, at - at % 4, word)
                word[at % 4 : at % 4 + len(part)] = part
                self._write_words(buffer, at - at % 4, word)

    def _write_words(self, buffer: Any, offset: int, data: memoryview) -> None:
        queue = self._queue
        lib.wgpuQueueWriteBuffer(queue.handle, buffer, offset, ffi.from_buffer(data), len(data))
        queue.check("write to a tensor")
        queue.submit()

    def read(self, buffer: Any, offset: int, into: memoryview, also: Any = None) -> bool:
        """Says whether the first word of the buffer `also` is not zero, at no further wait."""
        is_set = False
        for start in range(0, len(into), _CHUNK_BYTES):
            chunk = into[start : start + _CHUNK_BYTES]
            is_set = self._read_chunk(buffer, offset + start, chunk, also)
        return is_set

    def _read_chunk(self, buffer: Any, offset: int, into: memoryview, also: Any) -> bool:
        queue, skipped = self._queue, offset % 4
        copied = skipped + len(into) + -(skipped + len(into)) % 4
        nbytes = copied + 4
        staging, encoder = self._staging_for(nbytes), queue.encoder()
        copy = lib.wgpuCommandEncoderCopyBufferToBuffer
        copy(encoder, buffer, offset - skipped, staging, 0, copied)
        if also is not None:
            copy(encoder, also, 0, staging, copied, 4)
        queue.submit()
        # If Ctrl-C strikes before it is unmapped, it must not be submitted again: wgpu would abort.
        self._staging = None
        request = {"mode": lib.WGPUCallbackMode_AllowSpontaneous, "callback": self._on_mapped}
        self._outcome = (0, "no answer")
        lib.wgpuBufferMapAsync(staging, lib.WGPUMapMode_Read, 0, nbytes, request)
        queue.wait()
        status, message = self._outcome
        if status != lib.WGPUMapAsyncStatus_Success:
            raise DeviceError(f"wgpu could not read a tensor: {message}")
        mapped = ffi.cast("char *", lib.wgpuBufferGetConstMappedRange(staging, 0, nbytes))
        ffi.memmove(into, mapped + skipped, len(into))
        is_set = also is not None and any(ffi.unpack(mapped + copied, 4))
        lib.wgpuBufferUnmap(staging)
        self._staging = staging
        return is_set

    def _staging_for(self, nbytes: int) -> Any:
        if self._staging is not None and self._staging_bytes < nbytes:
            too_small, self._staging = self._staging, None
            lib.wgpuBufferRelease(too_small)
        if self._staging is None:
            self._staging_bytes = max(nbytes, 1 << 18)
            usage = lib.WGPUBufferUsage_MapRead | lib.WGPUBufferUsage_CopyDst
            self._staging = self._queue.create_buffer(self._staging_bytes, usage)
        return self._staging
