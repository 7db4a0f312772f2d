"""Runs many random kernels in parallel, or shrinks one that fails."""

import argparse
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from tests.environment import device_names, isolated
from tests.fuzz.programs import generate
from tests.fuzz.worker import Worker


def one_setting(seed, devices):
    """One device in turn, beside `check`. One kernel in four has the optimiser off."""
    compiled = [name for name in devices if name != "check"] or ["check"]
    turn, place = divmod(seed, len(compiled))
    return sorted({"check", compiled[place]}), [turn % 4 != 0]


def search(options):
    seeds = iter(range(options.first, options.first + options.count))
    started = time.monotonic()
    tally = []

    def work():
        with Worker() as worker:
            for seed in seeds:
                devices, optimisers = options.devices, (True, False)
                if options.rotate:
                    devices, optimisers = one_setting(seed, devices)
                failures, comparisons = worker.judge(seed, devices, frozenset(), optimisers)
                tally.append((bool(failures), comparisons))
                for where, kind, detail in failures:
                    print(f"seed {seed}, {where}, {kind}: {detail}", flush=True)
                if len(tally) % 500 == 0:
                    print(f"{len(tally)} kernels so far", flush=True)
                if time.monotonic() - started > options.seconds:
                    break

    with ThreadPoolExecutor(options.jobs) as threads:
        for job in [threads.submit(work) for _ in range(options.jobs)]:
            job.result()
    failed, comparisons = map(sum, zip(*tally, strict=True))
    print(
        f"{len(tally)} kernels from seed {options.first}, {comparisons} comparisons, "
        f"{failed} kernels failed, in {time.monotonic() - started:.0f} s"
    )
    return failed > 0


def shrink(seed, devices):
    """Prunes each statement and expression without which the kernel still fails the same way."""
    with Worker() as worker:
        failures, _ = worker.judge(seed, devices)
        if not failures:
            print(f"{generate(seed).source}\nSeed {seed} does not fail on {', '.join(devices)}.")
            return False
        failure, pruned, tried = failures[0], frozenset(), set()
        devices = [name for name in devices if failure.where.startswith(name)] or devices
        optimisers = [not failure.where.endswith("unoptimised")]
        if failure.kind == "crash":
            optimisers = [True, False]
        while untried := [key for key in generate(seed, pruned).nodes if key not in tried]:
            tried.add(untried[0])
            smaller = pruned | {untried[0]}
            if len(generate(seed, smaller).source) < len(generate(seed, pruned).source):
                for found in worker.judge(seed, devices, smaller, optimisers)[0]:
                    if found[:2] == failure[:2]:
                        failure, pruned = found, smaller
    program = generate(seed, pruned)
    launch = f".over({program.shape})" if program.is_over else list(program.shape)
    print(f"{program.source}\nkernel{launch} on {failure.where}, {failure.kind}: {failure.detail}")
    return True


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--count", type=int, default=20_000, help="how many kernels")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop after this long")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--devices", type=lambda names: names.split(","), help="a comma list")
    parser.add_argument("--rotate", action="store_true", help="run each kernel on one device")
    parser.add_argument("--shrink", type=int, metavar="SEED", help="print its smallest failure")
    options = parser.parse_args()
    with isolated():
        options.devices = options.devices or device_names()
        return (
            search(options) if options.shrink is None else shrink(options.shrink, options.devices)
        )


if __name__ == "__main__":
    sys.exit(main())
