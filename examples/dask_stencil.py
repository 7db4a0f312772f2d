"""Runs a heat-equation stencil over a chunked array on two Dask worker processes.

Usage: python examples/dask_stencil.py [--size N] [--kill]
"""

# mypy: allow-untyped-calls

from __future__ import annotations

import argparse
import os
import signal
import time
from typing import Any

import dask.array as da
import numpy as np
import scipy.ndimage  # type: ignore[import-untyped]
from distributed import Client, as_completed, futures_of

import cubelet as cb

RATE = 0.2
STEPS = 8


@cb.kernel
def diffuse(old: cb.Tensor, new: cb.Tensor) -> None:
    i, j = cb.position()
    rows, columns = old.shape
    above, below = old[max(i - 1, 0), j], old[min(i + 1, rows - 1), j]
    left, right = old[i, max(j - 1, 0)], old[i, min(j + 1, columns - 1)]
    new[i, j] = old[i, j] + RATE * (above + below + left + right - 4 * old[i, j])


def advance(chunk: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """On a worker, and on its best device. Each step spoils one more row of the overlap."""
    old = cb.asarray(chunk)
    new = cb.empty_like(old)
    for _ in range(STEPS):
        diffuse.over(old.shape)(old, new)
        old, new = new, old
    return old.numpy()


def with_scipy(field: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    for _ in range(STEPS):
        field = field + RATE * scipy.ndimage.laplace(field, mode="nearest")
    return field


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096, help="the side of the square")
    parser.add_argument("--kill", action="store_true", help="kill a worker during the run")
    options = parser.parse_args()

    shape, side = (options.size, options.size), max(options.size // 8, STEPS)
    field = da.random.default_rng(0).random(shape, chunks=side).astype(np.float32)
    result: Any = field.map_overlap(
        advance, depth=STEPS, boundary="none", meta=np.empty((0, 0), np.float32)
    )
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        workers: Any = client.run(os.getpid)
        start = time.perf_counter()
        result = result.persist()
        if options.kill:
            next(as_completed(futures_of(result)))
            os.kill(min(workers.values()), signal.SIGKILL)
            print("killed a worker after the first chunk")
        ours = result.compute()
        seconds = time.perf_counter() - start
        error = np.abs(ours - with_scipy(field.compute())).max()
    print(
        f"{result.npartitions} chunks in {seconds:.2f} s; largest error against SciPy {error:.1e}"
    )
    if error > 1e-5:
        raise SystemExit("the result is wrong")


if __name__ == "__main__":
    main()
