"""wgpu-native's C API, as wgpu-py loads it.

wgpu-py's own classes cost several times more a call, and cannot turn off wgpu's bounds checks.
"""

from __future__ import annotations

from typing import Any

from wgpu.backends.wgpu_native import ffi, lib

__all__ = ["NULL", "ffi", "lib", "struct", "text_of", "view_of"]

NULL = ffi.NULL


def struct(name: str, **fields: Any) -> Any:
    """A pointer to a new `WGPU<name>`. It does not keep what its fields point at alive."""
    return ffi.new(f"WGPU{name} *", fields)


def view_of(text: bytes) -> dict[str, Any]:
    """The fields of a `WGPUStringView`, valid while `text` lives."""
    return {"data": ffi.from_buffer(text), "length": len(text)}


def text_of(view: Any) -> str:
    raw: bytes = ffi.unpack(view.data, view.length) if view.data else b""
    return raw.decode(errors="replace")
