"""Finds devices by name, and opens each driver on first use."""

from __future__ import annotations

import importlib
from contextlib import suppress
from functools import cache

from cubelet.errors import DeviceError
from cubelet.runtime import settings
from cubelet.runtime.device import Device
from cubelet.runtime.locks import ForkSafeLock, after_fork

GPU_DRIVERS = ("cuda", "vulkan", "wgpu")
DRIVERS = (*GPU_DRIVERS, "cpu", "check")

_lock = ForkSafeLock()
_opened: dict[str, list[Device]] = {}
_named: dict[str, Device] = {}


def devices() -> list[Device]:
    """Every device present: real GPUs first, then `cpu`, software GPUs and `check`."""
    found = []
    for driver in DRIVERS:
        with suppress(DeviceError):
            found += devices_of(driver)
    return sorted(found, key=lambda one: (one.target.language == "check", one.is_software))


def device(name: str | Device | None = None, *, plane_dim: int | None = None) -> Device:
    """The device called `name`: `cuda`, `vulkan`, `wgpu`, `cpu` or `check`, with an optional `:N`.

    The default is `CUBELET_DEVICE`, else the best real GPU, else `cpu`. `plane_dim` chooses the
    plane size of `check`. Raises `DeviceError`, with the remedy, for a device that is missing.
    """
    if plane_dim is not None:
        if name not in ("check", "check:0"):
            raise DeviceError(f"only the check device takes plane_dim, not {name!r}")
        with _lock:
            check = importlib.import_module("cubelet.runtime.check")
            chosen: Device = _adopt(check.open_devices(plane_dim=plane_dim))[0]
        return chosen
    if isinstance(name, Device):
        return name
    if name is None:
        name = settings.default_device()
        if name is None:
            return _best()
    if not isinstance(name, str):
        raise TypeError(f"a device is a name or a Cubelet device, not {name!r}")
    if name not in _named:
        _named[name] = _find(name)
    return _named[name]


def devices_of(driver: str) -> list[Device]:
    """The devices of one driver, best first. Raises `DeviceError` with the reason for none."""
    with _lock:
        if driver not in _opened:
            module = importlib.import_module(f"cubelet.runtime.{driver}")
            _opened[driver] = _adopt(module.open_devices())
        return _opened[driver]


def _adopt(opened: list[Device]) -> list[Device]:
    for one in opened:
        _ = one.pool, one.faults  # Made here, under the lock, so that no two threads race to.
        _named.setdefault(one.name, one)
    return opened


def _find(name: str) -> Device:
    driver, colon, number = name.partition(":")
    if driver not in DRIVERS or (colon and not number.isdecimal()):
        raise DeviceError(
            f"there is no device called {name!r}. "
            f"Use one of {', '.join(DRIVERS)}, with an optional :N"
        )
    present = devices_of(driver)
    if not colon:
        return present[0]
    if name in _named:
        return _named[name]
    if int(number) >= len(present):
        raise DeviceError(
            f"there is no {name}. Use one of: {', '.join(one.name for one in present)}"
        )
    return present[int(number)]


@cache
def _best() -> Device:
    for driver in GPU_DRIVERS:
        with suppress(DeviceError):
            for one in devices_of(driver):
                if not one.is_software:
                    return one
    return device("cpu")


def _disown_gpus() -> None:
    for driver in GPU_DRIVERS:
        for one in _opened.get(driver, ()):
            one.is_forked = True
            one.pool.abandon()


after_fork(_disown_gpus)
