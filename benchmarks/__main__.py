"""Runs the named benchmarks, or all, and prints Cubelet, the peer, the ratio and the target."""

import argparse
import importlib
import pkgutil
from pathlib import Path

from benchmarks.harness import Unavailable


def main() -> None:
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    known = [m.name for m in modules if m.name != "harness" and not m.name.startswith("_")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    names = parser.parse_args().names or known
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no benchmark {unknown[0]!r}: choose from {', '.join(known)}")
    for name in names:
        print(f"\n{name:<40} {'Cubelet':>10}   peer", flush=True)
        try:
            for result in importlib.import_module(f"benchmarks.{name}").run():
                print(result, flush=True)
        except (Unavailable, ModuleNotFoundError) as reason:
            print(f"not run: {reason}")


if __name__ == "__main__":
    main()
