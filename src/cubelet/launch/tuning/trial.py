"""One candidate's run on scratch arguments, and the timing of its launches."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from cubelet.launch import observers
from cubelet.launch.graph import Graph
from cubelet.launch.tuning.scratch import copy_together, overwrite, with_scratch
from cubelet.runtime.device import Device
from cubelet.runtime.tensor import Tensor

_MOST_RUNS = 9
_ENOUGH_SECONDS = 0.02
_HOPELESS = 1.5


class Trial:
    """All that a launch writes is saved first. So each timed run starts from the same data, and
    `undo` also restores tensors that the function reached by other ways than its arguments."""

    def __init__(self) -> None:
        self._launches: list[observers.Observed] = []
        self._saved: dict[tuple[Any, ...], tuple[Tensor, Tensor]] = {}
        self._host_seconds = 0.0

    def run(self, candidate: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Gives the arguments as the candidate left them, and what it returned."""
        args, kwargs = with_scratch((args, kwargs))
        start = time.perf_counter()
        with observers.observing(self._observe):
            result = candidate(*args, **kwargs)
        self._host_seconds = time.perf_counter() - start
        for device in self._devices():
            device.sync()
        return args, kwargs, result

    def _observe(self, launch: observers.Observed) -> None:
        for tensor in launch.writes:
            key = (id(tensor.buffer), tensor.address, tensor.form)
            if tensor.size and key not in self._saved:
                with observers.unobserved():
                    self._saved[key] = tensor, copy_together([tensor])[0]
        self._launches.append(launch)
        launch.run()

    def _devices(self) -> list[Device]:
        return list(dict.fromkeys(launch.device for launch in self._launches))

    def undo(self) -> None:
        for tensor, before in reversed(self._saved.values()):
            overwrite(before, tensor)

    def seconds(self, to_beat: float) -> float:
        """The least time of its launches. It gives up early where that is far over `to_beat`."""
        if not self._launches:
            return self._host_seconds
        graph, device = Graph(self._launches), self._devices()[-1]
        times: list[float] = []
        while len(times) < _MOST_RUNS and sum(times) < _ENOUGH_SECONDS:
            self.undo()
            times.append(device.time(graph.replay)())
            if len(times) >= 2 and min(times) > _HOPELESS * to_beat:
                break
        device.sync()
        return min(times)
