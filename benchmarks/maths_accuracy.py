"""The worst error of each maths function, in ULP, on the devices of CUBELET_TEST_DEVICES.

Prints a Markdown table, and fails if an error is past the limit.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import numpy as np

import cubelet as cb
from benchmarks.harness import Result
from tests import environment
from tests.conformance import maths_reference as ref
from tests.conformance.support import run as run_on

COUNT = 1 << 20


def measure(name: str, dtype, devices: list) -> list[tuple[float, str]]:
    """On each device, the worst error and where it is."""
    x, y = ref.inputs(name, dtype.dtype.type, COUNT, seed=1)
    exact = ref.reference(name, x, y)
    worst = []
    for device in devices:
        got = np.empty_like(x)
        run_on(ref.apply_each.over(COUNT), device, x[None], y[None], got[None], (name,))
        error = ref.errors(name, x, y, got, ref.may_flush(device), exact)
        where = f"{device.name} {dtype}: {ref.describe_worst(name, x, y, got, error)}"
        worst.append((error.max(), where))
    return worst


def report(devices: list) -> None:
    groups = {dtype: [d for d in devices if d.supports(dtype)] for dtype in (cb.f32, cb.f64)}
    headings = [f"{device.name} {dtype}" for dtype, group in groups.items() for device in group]
    print(f"| Function | {' | '.join(headings)} |\n|---|{'---|' * len(headings)}")
    failures = []
    # NumPy's loops, which take most of the time, release the GIL.
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        rows = {
            name: [pool.submit(measure, name, *group) for group in groups.items()]
            for name in ref.NAMES
        }
        for name, futures in rows.items():
            cells = [cell for future in futures for cell in future.result()]
            print(f"| `{name}` | {' | '.join(f'{error:.2f}' for error, _ in cells)} |", flush=True)
            failures += [where for error, where in cells if error > ref.ULP_LIMIT]
    assert not failures, "\n".join(failures)


def run() -> Iterator[Result]:
    # The tests' environment must not leak into the benchmarks that run after this one.
    with patch.dict(os.environ), environment.isolated():
        report([cb.device(name) for name in environment.device_names()])
    return iter(())
