"""The devices and settings that the tests and the fuzzer run with."""

import functools
import os
import tempfile
from contextlib import contextmanager

import cubelet as cb
from cubelet.errors import DeviceError
from scripts import install_drivers

ALWAYS_EXPECTED = ("check", "cpu", "wgpu", "vulkan")


@contextmanager
def isolated():
    """A private cache, the IR verifier, and the software driver unless another is named."""
    os.environ.setdefault("CUBELET_VERIFY", "1")
    if "VK_DRIVER_FILES" not in os.environ and install_drivers.SHELL_SCRIPT.exists():
        install_drivers.activate()
    with tempfile.TemporaryDirectory(prefix="cubelet-tests-") as cache:
        os.environ["CUBELET_CACHE_DIR"] = cache
        yield


@functools.cache
def opened(name):
    try:
        return cb.device(name)
    except DeviceError:
        return None


def device_names():
    """The devices under test. A test on one that is missing fails."""
    if listed := os.environ.get("CUBELET_TEST_DEVICES"):
        return listed.split(",")
    return [*ALWAYS_EXPECTED, *(["cuda"] if opened("cuda") else [])]
