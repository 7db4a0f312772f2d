"""A test that takes `cuda` exists where that device is under test. There it may not skip: a
missing torch, CuPy or JAX fails it."""

import os

import pytest

import cubelet as cb
from tests.environment import device_names

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_generate_tests(metafunc):
    if "place" in metafunc.fixturenames:
        metafunc.parametrize("place", ["cpu", *["cuda"] * ("cuda" in device_names())])


def pytest_collection_modifyitems(config, items):
    needing = [item for item in items if "cuda" in item.fixturenames]
    if needing and "cuda" not in device_names():
        config.hook.pytest_deselected(items=needing)
        items[:] = [item for item in items if "cuda" not in item.fixturenames]


@pytest.fixture
def cuda():
    device = cb.device("cuda")
    yield device
    device.sync()
