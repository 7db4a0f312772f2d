"""Thirty shapes drawn at random, primes and misaligned views among them, beside torch.

Calls are made back to back and timed by the host's clock, so the host's cost counts in full.
Each is run on Cubelet's tensors and on torch's own, and the slower counts.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterator

import torch
from torch.nn import functional

import cubelet as cb
from benchmarks._library_rows import BF16, F32, Row, gelu
from benchmarks.harness import Result, best_times
from cubelet import ops

COUNT, CALLS = 30, 30
WORK = {
    "GELU": (gelu, functional.gelu),
    "sum": (ops.sum, torch.sum),
    "argmax": (ops.argmax, torch.argmax),
    "sum axis 0": (lambda x: ops.sum(x, 0), lambda x: x.sum(0)),
    "max axis 1": (lambda x: ops.max(x, 1), lambda x: x.amax(1)),
    "var axis 1": (lambda x: ops.var(x, 1), lambda x: x.var(1, correction=0)),
    "softmax": (ops.softmax, lambda x: x.softmax(-1)),
    "layer norm": (ops.layer_norm, lambda x, w, b: functional.layer_norm(x, w.shape, w, b)),
    "cumsum axis 1": (lambda x: ops.cumsum(x, 1), lambda x: x.cumsum(1)),
    "transpose": (lambda x: ops.ascontiguousarray(x.T), lambda x: x.T.contiguous()),
}


def next_prime(n: int) -> int:
    while any(n % d == 0 for d in range(2, math.isqrt(n) + 1)):
        n += 1
    return n


def shapes(device: cb.Device, largest: int, seed: int = 0) -> Iterator[Result]:
    draw, place = random.Random(seed), "cpu" if device.is_host else "cuda"
    for case in range(COUNT):
        work, (ours, theirs) = list(WORK.items())[case % len(WORK)]
        size = 1000 * (largest / 1000) ** draw.random()
        columns = round(2 * (size / 4) ** draw.random())
        shape = (math.ceil(size / columns), columns)
        style = draw.choice(["", "prime", "misaligned"])
        if style:
            shape = tuple(next_prime(n) if style == "prime" else n for n in shape)
        else:
            shape = (shape[0], cb.cdiv(columns, 8) * 8)
        vectors = 2 * (work == "layer norm")
        row = Row(work, draw.choice([F32, F32, BF16]), shape, None, ours, theirs, vectors=vectors)
        inputs = row.inputs(place)
        if style == "misaligned":
            inputs[0] = functional.pad(inputs[0].view(-1), (1, 0))[1:].view(shape)
        tensors = [cb.from_dlpack(x) for x in inputs]
        row.check(ours(*tensors), inputs)

        def burst(function, arguments):
            def run():
                for _ in range(CALLS):
                    function(*arguments)
                device.sync()

            return run

        works = burst(ours, tensors), burst(ours, inputs), burst(theirs, inputs)
        own, borrowed, peer = (seconds / CALLS for seconds in best_times(*works))
        note = f"{peer / own:.2f}x on Cubelet's tensors, {peer / borrowed:.2f}x on torch's"
        yield Result(f"{row.name} {style}", max(own, borrowed), "torch", peer, 0.7, note)
