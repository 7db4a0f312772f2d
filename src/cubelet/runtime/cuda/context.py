"""A GPU's primary context, which torch, CuPy and JAX share, and the order of its streams."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable
from functools import cached_property

from cubelet.runtime.cuda import driver
from cubelet.runtime.cuda.driver import Driver

_MOST_GARBAGE = 256


class Context:
    """`with context as cuda:` makes it current on this thread, then restores the caller's own."""

    def __init__(self, cuda: Driver, ordinal: int) -> None:
        self.cuda = cuda
        self.ordinal = ordinal
        # Finalisers append to both queues at any moment, so appending takes no lock.
        self._kept: deque[tuple[int, object]] = deque()
        self._garbage: deque[tuple[Callable[[int], object], int]] = deque()
        self._removing = threading.Lock()

    @cached_property
    def handle(self) -> int:
        """A context takes hundreds of megabytes of the GPU, so listing devices makes none."""
        return int(self.cuda.cuDevicePrimaryCtxRetain(self.cuda.cuDeviceGet(self.ordinal)))

    def __enter__(self) -> Driver:
        self.cuda.cuCtxPushCurrent_v2(self.handle)
        return self.cuda

    def __exit__(self, *exception: object) -> None:
        self.cuda.cuCtxPopCurrent_v2()

    def wait(self) -> None:
        """Waits for every stream, and lets go of what their work needed."""
        with self as cuda:
            with self._removing:
                garbage = [self._garbage.popleft() for _ in range(len(self._garbage))]
            cuda.cuCtxSynchronize()
            for destroy, handle in garbage:
                destroy(handle)
            self._drop_finished()

    def destroy_with(self, owner: object, destroy: Callable[[int], object], handle: int) -> None:
        """Destroys a handle at the first wait after `owner` dies. At once would be too soon:
        queued work may use it, and a driver call could break another library's graph capture."""
        weakref.finalize(owner, self._garbage.append, (destroy, handle))

    def limit_garbage(self) -> None:
        """For a process in which only another library ever waits."""
        if len(self._garbage) >= _MOST_GARBAGE:
            self.wait()

    def order(self, earlier: int, later: int) -> None:
        """Makes the stream `later` wait, on the GPU, for the work now queued on `earlier`."""
        with self as cuda:
            event = self._mark(earlier)
            cuda.cuStreamWaitEvent(later, event, 0)
            cuda.cuEventDestroy_v2(event)

    def keep(self, objects: object, stream: int) -> None:
        """Holds a reference until the work now queued on `stream` is done."""
        with self:
            self._kept.append((self._mark(stream), objects))
            self._drop_finished()

    def _mark(self, stream: int) -> int:
        event: int = self.cuda.cuEventCreate(driver.EVENT_DISABLE_TIMING)
        self.cuda.cuEventRecord(event, stream)
        return event

    def _drop_finished(self) -> None:
        finished = []
        if self._removing.acquire(blocking=False):
            try:
                while self._kept and not self.cuda.cuEventQuery(self._kept[0][0]):
                    finished.append(self._kept.popleft())
            finally:
                self._removing.release()
        for event, _ in finished:
            self.cuda.cuEventDestroy_v2(event)
