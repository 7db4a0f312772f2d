"""Runs one random kernel everywhere, and says where the answers differ."""

import functools
import math
import os
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import cubelet as cb
from cubelet.errors import AssertionFault, IndexFault, OverflowFault, ZeroDivisionFault
from tests.fuzz.cpython import run_in_cpython
from tests.fuzz.programs import BINS, COLUMNS, LARGEST_N, PARAMETERS, generate

MARGIN = 16
"""The elements on each side of a tensor, which even a kernel that faults must leave alone."""


FAULTS = (IndexFault, AssertionFault, ZeroDivisionFault, OverflowFault)
"""Not `KernelFault` itself: `check` must find no race and no uninitialised read."""


class Failure(NamedTuple):
    where: str
    kind: str
    detail: str


class Padded(NamedTuple):
    whole: np.ndarray
    inside: slice


def _launches(seed, program):
    """The arguments of two launches. The second has shorter inputs, and often faults."""
    random, units = np.random.default_rng(seed), math.prod(program.shape)
    start = MARGIN + random.choice([0, 0, 1])

    def padded(dtype, limit, length, *row):
        whole = random.integers(-limit, limit, (length + 2 * MARGIN + 1, *row)).astype(dtype)
        return Padded(whole, slice(start, start + length))

    narrow, output = (
        random.choice(["u1", "i1", "u2", "i2"]),
        random.choice(["i4", "i4", "u1", "i2"]),
    )
    return [
        [
            padded("i4", random.choice([5, 100, 2**31]), length),
            padded("f4", 50, length),
            padded(narrow, 2**15, length),
            int(random.integers(LARGEST_N + 1)),
            padded(output, 99, units),
            padded("i4", 99, units, COLUMNS),
            padded("i4", 99, BINS),
        ]
        for length in (program.length, program.length - 1)
    ]


def _outcome(call, arguments, place, fault):
    """Whether the launch faulted, and what each tensor then holds, margins included."""
    tensors = {k: place(a.whole.copy()) for k, a in enumerate(arguments) if isinstance(a, Padded)}
    problem = None
    try:
        call([tensors[k][a.inside] if k in tensors else a for k, a in enumerate(arguments)])
    except fault as error:
        problem = f"{type(error).__name__}: {error}"
    results = {k: np.array(tensor) for k, tensor in tensors.items()}
    if problem:
        for k, result in results.items():
            result[arguments[k].inside] = 0
    return problem, results


def _on_device(function, program, launches, device):
    kernel = cb.kernel(function)
    launch = kernel.over(program.shape) if program.is_over else kernel[program.shape]

    def call(arguments):
        launch(*arguments)
        device.sync()

    place = functools.partial(cb.asarray, device=device)
    return [_outcome(call, arguments, place, FAULTS) for arguments in launches]


def _in_cpython(program, launches):
    call = functools.partial(run_in_cpython, program)
    return [
        _outcome(call, a, np.array, (IndexError, AssertionError, ZeroDivisionError))
        for a in launches
    ]


def _difference(outcomes, reference, overflows):
    for number, ((fault, results), (expected_fault, expected)) in enumerate(
        zip(outcomes, reference, strict=True)
    ):
        if not overflows and str(expected_fault).startswith(OverflowFault.__name__):
            continue  # CPython's integers have no limit to pass.
        if bool(fault) != bool(expected_fault):
            return "fault", f"launch {number} raised {fault}; on check, {expected_fault}"
        for k, result in results.items():
            if len(wrong := np.argwhere(result != expected[k])):
                name, first = PARAMETERS.split(", ")[k], tuple(wrong[0].tolist())
                return "value", (
                    f"launch {number}: {len(wrong)} elements of {name} differ. Margin included, "
                    f"{first} is {result[first]}; on check, {expected[k][first]}"
                )
    return None


def judge(seed, devices, pruned=frozenset(), optimisers=(True, False)):
    """The failures of one kernel, and how many comparisons were made.

    `check` stands for CPython against `check`. A device that lacks one of the kernel's types, and
    CPython where units cooperate, make no comparison.
    """
    program = generate(seed, pruned)
    launches = _launches(seed, program)
    failures, comparisons = [], 0
    with tempfile.TemporaryDirectory() as folder:
        path, names = Path(folder, "fuzzed.py"), {"cb": cb, "np": np}
        path.write_text(program.source)
        exec(compile(program.source, path, "exec"), names)
        on_device = functools.partial(_on_device, names["kernel"], program, launches)
        on_check = functools.cache(lambda width: on_device(cb.device("check", plane_dim=width)))

        def compare(where, outcomes, plane_dim):
            nonlocal comparisons
            comparisons += 1
            try:
                reference = on_check(plane_dim if program.cooperates else 32)
                if difference := _difference(outcomes(), reference, where != "CPython"):
                    failures.append(Failure(where, *difference))
            except Exception as error:
                failures.append(Failure(where, type(error).__name__, traceback.format_exc(-4)))

        for name in devices:
            device = cb.device(name)
            if name == "check":
                if not program.cooperates:
                    compare("CPython", lambda: _in_cpython(program, launches), 32)
            elif all(device.supports(getattr(cb, kind)) for kind in program.types):
                for optimise in optimisers:
                    with mock.patch.dict(os.environ, CUBELET_OPTIMISE=str(int(optimise))):
                        where = name if optimise else f"{name} unoptimised"
                        compare(
                            where, functools.partial(on_device, device), device.limits.plane_dim
                        )
    return failures, comparisons
