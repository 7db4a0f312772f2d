"""Marks a test whose arrays are too large for `check` and for software drivers."""

import pytest

from tests.environment import device_names, opened


def _is_slow(name):
    return name.startswith("check") or bool(opened(name) and opened(name).is_software)


_FAST = [name for name in device_names() if not _is_slow(name)]
on_fast_devices = pytest.mark.parametrize("device", _FAST, indirect=True)
