"""Gathers commands into batches, submits them in order, and waits for them."""

from __future__ import annotations

import ctypes
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from cubelet.runtime.device import POLLED_SECONDS, Device, Grid
from cubelet.runtime.locks import ForkSafeLock, after_fork
from cubelet.runtime.vulkan import vk
from cubelet.runtime.vulkan.loader import Commands, DeviceLost
from cubelet.runtime.vulkan.recorder import BATCH_FULL, Pipeline, Recorder

# An idle device gets the first launch at once. Batches then grow, as a submission costs as much as
# dozens of launches.
_GROWTH = 8
_LARGEST_BATCH = 512
_MOST_IN_FLIGHT = 32
_WAIT_NANOSECONDS = 100_000_000  # Between two of these, Python can take a Ctrl-C.


class CommandBuffer(NamedTuple):
    pool: int
    handle: int


def new_command_buffer(api: Commands, family: int) -> CommandBuffer:
    pool = api.create(api.vkCreateCommandPool, vk.CommandPoolCreateInfo(queueFamilyIndex=family))
    info, handle = vk.CommandBufferAllocateInfo(commandPool=pool), ctypes.c_void_p()
    info.commandBufferCount = 1
    api.vkAllocateCommandBuffers(api.handle, info, ctypes.byref(handle))
    return CommandBuffer(pool, handle.value or 0)


class _Submission(NamedTuple):
    ticket: int
    batch: CommandBuffer | None
    cleanups: list[Callable[[], None]]


class Queue:
    """`with queue:` keeps other threads, and native launches, away from the open batch.

    Each submission has a ticket, the value that it gives a timeline semaphore, and ends with a
    full barrier.
    """

    def __init__(self, api: Commands, family: int, recorder: Recorder, device: Device) -> None:
        self._api, self._family, self.recorder = api, family, recorder
        self._state, self._require_usable = recorder.state, device.require_usable
        self._polled_seconds = 0 if device.is_software else POLLED_SECONDS
        self._lock, self._depth = ForkSafeLock(), 0
        self._loss: str | None = None
        self._handle = ctypes.c_void_p()
        api.vkGetDeviceQueue(api.handle, family, 0, ctypes.byref(self._handle))
        timeline = vk.SemaphoreTypeCreateInfo(semaphoreType=vk.SEMAPHORE_TYPE_TIMELINE)
        semaphore = api.create(api.vkCreateSemaphore, vk.SemaphoreCreateInfo(pNext=timeline))
        self._semaphore, self._ticket = ctypes.c_uint64(semaphore), ctypes.c_uint64()
        self._submitted: Any = (ctypes.c_void_p * 2)()
        self._submit_info = vk.SubmitInfo(
            pNext=vk.TimelineSemaphoreSubmitInfo(
                signalSemaphoreValueCount=1, pSignalSemaphoreValues=self._ticket
            ),
            pCommandBuffers=self._submitted,
            signalSemaphoreCount=1,
            pSignalSemaphores=self._semaphore,
        )
        self._once = vk.CommandBufferBeginInfo(flags=vk.COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT)
        self._in_flight: deque[_Submission] = deque()
        self._spare: list[CommandBuffer] = []
        self.cleanups: deque[Callable[[], None]] = deque()
        """Each is called once the work queued so far has ended. Finalisers may append to it."""
        self._batch: CommandBuffer | None = None
        self._batch_size = self._state.credit = 1
        self._has_commands = False
        after_fork(lambda: setattr(self._state, "commands", None))

    def __enter__(self) -> None:
        self._require_usable()
        if self._loss:
            raise DeviceLost(self._loss)
        self._lock.__enter__()
        self._depth += 1
        self._state.commands = None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, DeviceLost):
            self._loss = str(error)
        self._depth -= 1
        if self._batch and not self._depth and not self._loss:
            self._state.commands = self._batch.handle
        self._lock.__exit__()

    def commands(self) -> int:
        """The open batch, for the caller to add to."""
        self._has_commands = True
        return self._open().handle

    def launch(self, pipeline: Pipeline, block: bytes, grid: Grid) -> None:
        with self:
            if self.recorder.record(self.commands(), pipeline, block, grid) == BATCH_FULL:
                self.submit()

    def count_command(self) -> None:
        """Counts a command towards the size of the open batch, as a launch does."""
        self._state.credit -= 1
        if self._state.credit <= 0:
            self.submit()

    def postpone(self) -> None:
        """Lets the open batch grow to full size, so that its launches run back to back."""
        self._has_commands = self._is_pending()
        self._batch_size = self._state.credit = _LARGEST_BATCH

    def submit(self, then: CommandBuffer | None = None) -> int:
        """Starts all queued work, and after it `then`. Returns the ticket of that."""
        batch = self._batch if self._is_pending() else None
        handles = [buffer.handle for buffer in (batch, then) if buffer]
        if not handles:
            return self._ticket.value
        if batch:
            self._batch, self._has_commands = None, False
            self._batch_size = self._state.credit = min(self._batch_size * _GROWTH, _LARGEST_BATCH)
            self.recorder.full_barrier(batch.handle)
        self._submitted[: len(handles)] = handles
        self._submit_info.commandBufferCount = len(handles)
        self._ticket.value += 1
        try:
            if batch:
                self._api.vkEndCommandBuffer(batch.handle)
            self._api.vkQueueSubmit(self._handle, 1, self._submit_info, 0)
        except MemoryError as error:
            raise DeviceLost(f"queued launches were lost: {error}. Start a new process") from error
        self._in_flight.append(_Submission(self._ticket.value, batch, self._take_cleanups()))
        if len(self._in_flight) > _MOST_IN_FLIGHT:
            self.wait_for(self._in_flight[0].ticket)
        self._open()
        return self._ticket.value

    def wait(self) -> None:
        with self:
            cleanups = self._take_cleanups()
            ticket = self.submit()
        self.wait_for(ticket)
        with self:
            for cleanup in cleanups:
                cleanup()

    def wait_for(self, ticket: int) -> None:
        api, value = self._api, ctypes.c_uint64(ticket)
        info = vk.SemaphoreWaitInfo(semaphoreCount=1, pSemaphores=self._semaphore, pValues=value)
        deadline = time.perf_counter() + self._polled_seconds
        try:
            while time.perf_counter() < deadline and self._reached() < ticket:
                pass
            while api.vkWaitSemaphores(api.handle, info, _WAIT_NANOSECONDS) == vk.TIMEOUT:
                pass
        except DeviceLost as error:
            self._loss = str(error)
        with self:
            self._retire(ticket)
            if not self._in_flight and not self._is_pending():
                self._batch_size = self._state.credit = 1

    def _reached(self) -> int:
        """The ticket of the last submission that has ended."""
        api, value = self._api, ctypes.c_uint64()
        api.vkGetSemaphoreCounterValue(api.handle, self._semaphore, ctypes.byref(value))
        return value.value

    def _is_pending(self) -> bool:
        return self._has_commands or self._state.credit != self._batch_size

    def _take_cleanups(self) -> list[Callable[[], None]]:
        return [self.cleanups.popleft() for _ in range(len(self.cleanups))]

    def _retire(self, ticket: int) -> None:
        while self._in_flight and self._in_flight[0].ticket <= ticket:
            _, batch, cleanups = self._in_flight.popleft()
            if batch:
                self._spare.append(batch)
            for cleanup in cleanups:
                cleanup()

    def _open(self) -> CommandBuffer:
        if self._batch is None:
            api = self._api
            if not self._spare:
                self._retire(self._reached())
            batch = self._spare.pop() if self._spare else new_command_buffer(api, self._family)
            api.vkResetCommandPool(api.handle, batch.pool, 0)
            api.vkBeginCommandBuffer(batch.handle, self._once)
            self._batch, self._state.bound = batch, 0
        return self._batch
