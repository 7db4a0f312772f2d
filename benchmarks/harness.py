"""What every benchmark shares: timing, and the rows of the report.

A benchmark is a module of this package with a generator `run() -> Iterator[Result]`. It checks
each result before timing it, and raises `Unavailable` where its device or peer is missing.
"""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from cubelet.launch.bench import format_seconds


class Unavailable(Exception):
    """The benchmark cannot run on this machine."""


@dataclass(frozen=True)
class Result:
    """Two times in seconds. `target` is the least `ratio` that Cubelet aims for."""

    name: str
    ours: float
    peer_name: str
    peer: float
    target: float | None = None
    note: str = ""

    @property
    def ratio(self) -> float:
        """How many times faster than the peer Cubelet is."""
        return self.peer / self.ours

    @property
    def missed(self) -> bool:
        return self.target is not None and self.ratio < self.target

    def __str__(self) -> str:
        verdict = "MISSED" if self.missed else "met"
        target = "" if self.target is None else f"target {self.target:.3g}x {verdict}"
        return (
            f"{self.name:<40} {format_seconds(self.ours):>10}   {self.peer_name:<18}"
            f"{format_seconds(self.peer):>10} {self.ratio:7.2f}x  {target:<20} {self.note}"
        ).rstrip()


def best_times(*works: Callable[[], object], rounds: int = 7, calls: int = 1) -> list[float]:
    """The least seconds a call of each takes, by the host's clock, after one call to warm it.
    They take turns, so that a noisy spell hits all alike. A round times `calls` calls in a row."""
    for work in works:
        work()
    best = [math.inf] * len(works)
    for _ in range(rounds):
        for position, work in enumerate(works):
            start = time.perf_counter()
            for _ in range(calls):
                work()
            best[position] = min(best[position], (time.perf_counter() - start) / calls)
    return best


def geometric_mean(name: str, results: Iterable[Result], target: float | None = None) -> Result:
    rows = list(results)
    ours = statistics.geometric_mean(row.ours for row in rows)
    peer = statistics.geometric_mean(row.peer for row in rows)
    return Result(name, ours, rows[0].peer_name, peer, target)
