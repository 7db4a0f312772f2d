"""What every test shares: the devices, the software driver and a private cache."""

from contextlib import ExitStack

import pytest

import cubelet as cb
from cubelet.ir.types import DTYPES, DType
from tests import environment, validators


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*names): deselect on devices that lack such a dtype")
    config.addinivalue_line("markers", "chromium: needs the browser; see docs/testing.md")
    stack = ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(environment.isolated())


def pytest_generate_tests(metafunc):
    chosen = any(
        "device" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize")
    )
    if "device" in metafunc.fixturenames and not chosen:
        metafunc.parametrize("device", environment.device_names(), indirect=True)


@pytest.fixture
def device(request):
    opened = cb.device(request.param)
    yield opened
    opened.sync()  # A fault that the test left behind is this test's error, not the next one's.


def _lacks_a_dtype(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    needed = [value for value in params.values() if isinstance(value, DType)]
    needed += [DTYPES[str(name)] for mark in item.iter_markers("needs") for name in mark.args]
    name = params.get("device")
    opened = needed and isinstance(name, str) and environment.opened(name)
    return opened and not all(dtype.name == "index" or opened.supports(dtype) for dtype in needed)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Deselects a test on a device that lacks a dtype among its parameters or its `needs` mark.

    conformance/test_types.py holds which types each device must have, and the error for the rest.
    """
    lacking = set(filter(_lacks_a_dtype, items))
    config.hook.pytest_deselected(items=list(lacking))
    items[:] = [item for item in items if item not in lacking]


@pytest.fixture(scope="session")
def _validators():
    modules = validators.chosen()
    yield modules
    validators.finish(modules)


@pytest.fixture
def validated(_validators):
    """Sends each kernel that the test compiles to the validators."""
    with validators.watching(_validators):
        yield
