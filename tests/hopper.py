"""Marks a test of the features that only Hopper GPUs and the `check` device have."""

import pytest

from tests.environment import device_names, opened

_ABLE = [
    name
    for name in device_names()
    if name != "check" and opened(name) and "group_mma" in opened(name).target.features
]
on_hopper_and_check = pytest.mark.parametrize("device", ["check", *_ABLE], indirect=True)
