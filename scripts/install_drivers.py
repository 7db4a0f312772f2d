"""Installs a software Vulkan driver, a loader and the validation layers into `.drivers/`.

To use them, call `activate()` before Vulkan is first opened, or `source .drivers/env.sh`.
"""

import asyncio
import ctypes
import json
import os
import shlex
import shutil
from pathlib import Path

PREFIX = Path(__file__).resolve().parent.parent / ".drivers"
PACKAGES = ["mesa-lavapipe >=26.2", "libvulkan-loader", "vulkan-validation-layers"]
# Alone in its folder, so that the library path does not shadow the system's C++ runtime.
LOADER = PREFIX / "loader" / "libvulkan.so.1"
LAYERS = PREFIX / "layers"
SHELL_SCRIPT = PREFIX / "env.sh"


def environment() -> dict[str, str]:
    """The variables that make a new process use the installed driver."""
    (driver,) = PREFIX.glob("share/vulkan/icd.d/lvp_icd*.json")
    return {
        "VK_DRIVER_FILES": str(driver),
        "VK_ADD_LAYER_PATH": str(LAYERS),
        "LD_LIBRARY_PATH": str(LOADER.parent),
    }


def activate() -> None:
    """Makes this process and its children use the installed driver."""
    variables = environment()
    if inherited := os.environ.get("LD_LIBRARY_PATH"):
        variables["LD_LIBRARY_PATH"] += os.pathsep + inherited
    os.environ.update(variables)
    # The library path is read at start-up only, but a loaded library is found by its name.
    ctypes.CDLL(str(LOADER))


def shell_script() -> str:
    """The last file written. It holds absolute paths, as the installed manifests do."""
    exports = {name: shlex.quote(value) for name, value in environment().items()}
    exports["LD_LIBRARY_PATH"] += '"${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"'
    lines = [f"export {name}={value}" for name, value in exports.items()]
    return "\n".join([f"# {', '.join(PACKAGES)}", *lines, ""])


async def install_packages() -> None:
    import rattler

    system = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], PACKAGES, virtual_packages=system)
    await rattler.install(records, PREFIX, show_progress=False)


def install() -> None:
    if SHELL_SCRIPT.exists() and SHELL_SCRIPT.read_text() == shell_script():
        return
    shutil.rmtree(PREFIX, ignore_errors=True)
    asyncio.run(install_packages())
    LOADER.parent.mkdir()
    LOADER.symlink_to(PREFIX / "lib" / LOADER.name)
    LAYERS.mkdir()
    for path in PREFIX.glob("share/vulkan/explicit_layer.d/*.json"):
        manifest = json.loads(path.read_text())
        layer = manifest["layer"]
        layer["library_path"] = str(PREFIX / "lib" / layer["library_path"])
        (LAYERS / path.name).write_text(json.dumps(manifest))
    SHELL_SCRIPT.write_text(shell_script())


if __name__ == "__main__":
    install()
    print(f"The software Vulkan driver is in {PREFIX}")
