"""The environment variables that Cubelet reads. docs/runtime.md describes them for users."""

from __future__ import annotations

import os
from pathlib import Path

from cubelet.errors import CubeletError

_DEFAULT_CACHE_MEGABYTES = 512


def default_device() -> str | None:
    return os.environ.get("CUBELET_DEVICE") or None


def cache_folder() -> Path:
    if chosen := os.environ.get("CUBELET_CACHE_DIR"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("cubelet")


def cache_bytes() -> int:
    text = os.environ.get("CUBELET_CACHE_MB") or str(_DEFAULT_CACHE_MEGABYTES)
    if not text.isdecimal():
        raise CubeletError(f"CUBELET_CACHE_MB must be a whole number of megabytes, not {text!r}")
    return int(text) << 20
