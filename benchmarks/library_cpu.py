"""`cubelet.ops` on the CPU: the rows of `library` at an eighth of the size, beside NumPy and torch.

Cubelet is given torch's tensors. Its large results come from its pool, while the peers pay for the
page faults of new memory, which on some machines are most of their time.

`python -m benchmarks.library_cpu sum softmax shapes` chooses rows, and the random shapes.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

import cubelet as cb
from benchmarks._library_rows import M, chosen
from benchmarks._library_shapes import shapes
from benchmarks.harness import Result, best_times, geometric_mean


def run(words: Sequence[str] = ()) -> Iterator[Result]:
    results = []
    for row in chosen(words):
        row = replace(row, shape=(row.shape[0] // 8, *row.shape[1:]))
        inputs = row.inputs("cpu")
        row.check(row.ours(*map(cb.from_dlpack, inputs)), inputs)
        works = {"Cubelet": partial(row.ours, *inputs), "torch": partial(row.torch, *inputs)}
        if row.array:
            works["NumPy"] = partial(row.array, np, *(x.numpy() for x in inputs))
        # Apart, since torch's idle threads spin for a while after each call.
        times = {name: best_times(work, rounds=3)[0] for name, work in works.items()}
        seconds, best = times.pop("Cubelet"), min(times, key=times.__getitem__)
        results.append(Result(row.name, seconds, best, times[best]))
        yield results[-1]
    if results:
        yield replace(geometric_mean("geometric mean", results, 2), peer_name="the better")
    if not words or "shapes" in words:
        yield from shapes(cb.device("cpu"), 2 * M)


if __name__ == "__main__":
    for line in run(sys.argv[1:]):
        print(line, flush=True)
