"""The `check` device: an interpreter of the traced IR that finds races and uninitialised reads."""

from cubelet.runtime.check.device import open_devices

__all__ = ["open_devices"]
