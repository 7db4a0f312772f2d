"""Outside tools that judge the code of each kernel that the conformance suite compiles.

Each module here is one validator. It has

    validate(traced: Kernel, compiled: Compiled) -> None

which is called after each compile, for any target, before a driver sees the code. One that works
in batches also has `finish() -> None`, called when the tests end. Both report by raising.
`CUBELET_TEST_VALIDATORS` is a comma list of the modules to use; unset, it means all of them.
"""

import importlib
import os
import pkgutil
from contextlib import ExitStack, contextmanager
from unittest import mock


def chosen():
    present = ",".join(module.name for module in pkgutil.iter_modules(__path__))
    names = os.environ.get("CUBELET_TEST_VALIDATORS", present).split(",")
    return [importlib.import_module(f"{__name__}.{name}") for name in names if name]


def finish(modules):
    with ExitStack() as stack:  # One validator's failure does not hide another's.
        for module in modules:
            if hasattr(module, "finish"):
                stack.callback(module.finish)


@contextmanager
def watching(modules):
    from cubelet import compiler

    original = compiler.compile_kernel

    def compile_and_validate(traced, *args, **options):
        compiled = original(traced, *args, **options)
        with mock.patch.object(compiler, "compile_kernel", original):
            for module in modules:
                module.validate(traced, compiled)
        return compiled

    with mock.patch.object(compiler, "compile_kernel", compile_and_validate):
        yield
