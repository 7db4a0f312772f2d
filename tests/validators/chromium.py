"""Chromium compiles each kernel that runs on wgpu, as Cubelet writes it for a browser."""

import dataclasses
import os
import tempfile

from cubelet.errors import CompileError
from tests.web.browser import complaints_about, page_at

# What browsers lack: 64-bit types, and a barrier for planes.
LACKING = ("has no i64", "has no u64", "has no f64", "no 64-bit atomics", "no plane barrier")

_tests_of_shaders = {}


def validate(traced, compiled):
    from cubelet import compiler

    if "naga" not in traced.target.features:
        return
    browser = compiler.default_target("wgsl")
    # The device's limits stay, as a browser on the same GPU would offer them.
    target = dataclasses.replace(browser, limits=traced.target.limits)
    if any(memory.dtype not in target.dtypes for memory in traced.memories()):
        return
    try:
        code = compiler.compile_kernel(dataclasses.replace(traced, target=target)).code
    except CompileError as error:
        if not any(words in error.message for words in LACKING):
            raise
    else:
        _tests_of_shaders.setdefault(code, os.environ.get("PYTEST_CURRENT_TEST"))


def finish():
    if not _tests_of_shaders:
        return
    with tempfile.TemporaryDirectory() as empty, page_at(empty) as page:
        complaints = complaints_about(list(_tests_of_shaders), page)
    refused = [
        f"{test}: {'; '.join(messages)}"
        for test, messages in zip(_tests_of_shaders.values(), complaints, strict=True)
        if messages
    ]
    assert not refused, "\n".join([f"Chromium refuses {len(refused)} shaders:", *refused[:20]])
