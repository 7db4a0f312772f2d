"""Marks for tests that would take long on some devices."""

import pytest

from tests.environment import device_names, opened

_NATIVE = [name for name in device_names() if not (opened(name) and opened(name).is_software)]
_FAST = [name for name in _NATIVE if not name.startswith("check")]

# A software driver takes seconds to compile a tiled kernel.
not_on_software_drivers = pytest.mark.parametrize("device", _NATIVE, indirect=True)
on_fast_devices = pytest.mark.parametrize("device", _FAST, indirect=True)
