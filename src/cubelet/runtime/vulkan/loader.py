"""Opens the Vulkan loader, and turns its commands into Python calls that raise on failure."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from cubelet.errors import DeviceError
from cubelet.runtime.vulkan import vk

API_VERSION = 1 << 22 | 3 << 12
LIBRARY = {"win32": "vulkan-1.dll", "darwin": "libvulkan.1.dylib"}.get(
    sys.platform, "libvulkan.so.1"
)
NO_DRIVER = "no Vulkan 1.3 driver was found. Install your GPU's driver, or use the cpu device"


class DeviceLost(DeviceError):
    """The driver has given up on the device, and on all its memory."""


def check(command: str, result: int) -> int:
    if result >= 0:
        return result
    failure = f"{command} gave {vk.ERRORS.get(result, result)}"
    if result in (vk.ERROR_OUT_OF_DEVICE_MEMORY, vk.ERROR_OUT_OF_HOST_MEMORY):
        raise MemoryError(f"Vulkan is out of memory: {failure}")
    if result == vk.ERROR_DEVICE_LOST:
        raise DeviceLost(
            f"the Vulkan device was lost, and its tensors with it: {failure}. A kernel may have "
            "run past the driver's time limit, or out of bounds under checked=False. "
            "Start a new process"
        )
    if result == vk.ERROR_INCOMPATIBLE_DRIVER:
        raise DeviceError(NO_DRIVER)
    raise DeviceError(f"the Vulkan driver failed: {failure}")


class Commands:
    """The commands of one instance or device, as attributes. They release the GIL."""

    def __init__(self, handle: int | None, find: Callable[[int | None, bytes], int]) -> None:
        self.handle = handle
        self._find = find

    def address(self, name: str) -> int:
        address = self._find(self.handle, name.encode())
        if not address:
            raise DeviceError(f"the Vulkan driver has no {name}. Update it")
        return address

    def __getattr__(self, name: str) -> Any:
        if name not in vk.COMMANDS:
            raise AttributeError(name)
        signature = vk.COMMANDS[name]
        function = ctypes.CFUNCTYPE(*signature)(self.address(name))
        if signature[0] is ctypes.c_int32:
            function.restype = partial(check, name)
        setattr(self, name, function)
        return function

    def create(self, command: Callable[..., int], *arguments: Any) -> int:
        """The handle that a `vkCreate` command of this device makes."""
        handle = ctypes.c_uint64()
        command(self.handle, *arguments, None, ctypes.byref(handle))
        return handle.value


def listed(command: Callable[..., Any], item: Any, *arguments: Any) -> list[Any]:
    """What a command that is first asked for a count enumerates."""
    count = ctypes.c_uint32()
    command(*arguments, ctypes.byref(count), None)
    items = (item * count.value)(*(item() for _ in range(count.value)))
    command(*arguments, ctypes.byref(count), items)
    return list(items[: count.value])


def open_instance() -> Commands:
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError as error:
        raise DeviceError(
            f"the Vulkan loader is missing ({error}). Install it (libvulkan1 on Debian and "
            "Ubuntu) and your GPU's driver, or use the cpu device"
        ) from None
    find = library.vkGetInstanceProcAddr
    find.restype, find.argtypes = ctypes.c_void_p, (ctypes.c_void_p, ctypes.c_char_p)
    application = vk.ApplicationInfo(
        pEngineName=ctypes.create_string_buffer(b"Cubelet"), apiVersion=API_VERSION
    )
    handle = ctypes.c_void_p()
    info = vk.InstanceCreateInfo(pApplicationInfo=application)
    Commands(None, find).vkCreateInstance(info, None, ctypes.byref(handle))
    return Commands(handle.value, find)
