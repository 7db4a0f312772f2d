"""Writes the part of Vulkan's API that the runtime uses, from Khronos's registry.

Name a constant as `vk.QUEUE_COMPUTE_BIT`, a struct as `vk.BufferCreateInfo` or a command as
`.vkCmdDispatch`, then run this script.
"""

import re
import subprocess
import sys
from pathlib import Path

from vulkan_object import get_vulkan_object

PACKAGE = Path(__file__).parents[1] / "src/cubelet/runtime/vulkan"
OUTPUT = PACKAGE / "vk.py"
HEADER = '''"""Vulkan's constants, structs and commands. Written by scripts/generate_vulkan.py."""

import ctypes as c
from typing import Any

from cubelet.runtime.vulkan.structs import Struct
'''
SCALARS = {
    "void": "None",
    "char": "c.c_char",
    "float": "c.c_float",
    "size_t": "c.c_size_t",
    "VkBool32": "c.c_uint32",
    "VkDeviceSize": "c.c_uint64",
    "VkDeviceAddress": "c.c_uint64",
} | {f"{u}int{bits}_t": f"c.c_{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}


class Bindings:
    def __init__(self) -> None:
        self.registry = registry = get_vulkan_object()
        self.numbers = {name: constant.value for name, constant in registry.constants.items()}
        for enum in registry.enums.values():
            self.numbers |= {field.name: field.value for field in enum.fields}
        for bitmask in registry.bitmasks.values():
            self.numbers |= {flag.name: flag.value for flag in bitmask.flags}
        self.structs: dict[str, list[str]] = {}

    def ctype(self, name: str) -> str:
        registry = self.registry
        if name in SCALARS:
            return SCALARS[name]
        if name in registry.handles:
            return "c.c_void_p" if registry.handles[name].dispatchable else "c.c_uint64"
        if name in registry.enums:
            return "c.c_int32"
        if flags := registry.flags.get(name) or registry.bitmasks.get(name):
            return f"c.c_uint{flags.bitWidth}"
        if name.startswith("PFN_"):
            return "c.c_void_p"
        self.declare(name)
        return name.removeprefix("Vk")

    def member(self, member) -> str:
        if member.pointer:
            return "c.c_void_p"
        lengths = [str(self.numbers.get(length, length)) for length in member.fixedSizeArray]
        return " * ".join([self.ctype(member.type), *reversed(lengths)])

    def declare(self, name: str) -> None:
        struct = self.registry.structs[name]
        lines = ["", "", f"class {name.removeprefix('Vk')}(Struct):"]
        if struct.sType:
            lines.append(f"    TYPE = {self.numbers[struct.sType]}")
        fields = "".join(f'("{m.name}", {self.member(m)}),' for m in struct.members)
        lines.append(f"    _fields_ = ({fields})")
        self.structs[name] = lines

    def command(self, name: str) -> str:
        command = self.registry.commands[name]
        types = [self.ctype(command.returnType), *map(self.member, command.params)]
        return f'    "{name}": ({", ".join(types)}),'


def generate() -> str:
    source = "".join(path.read_text() for path in PACKAGE.glob("*.py") if path != OUTPUT)
    bindings = Bindings()
    lines = [HEADER]
    for name in sorted(set(re.findall(r"\bvk\.([A-Z]\w+)", source)) - {"COMMANDS", "ERRORS"}):
        if name.isupper():
            lines.append(f"{name} = {bindings.numbers['VK_' + name]}")
        else:
            bindings.declare("Vk" + name)
    lines.append("ERRORS = {")
    results = bindings.registry.enums["VkResult"].fields
    lines += [f'    {r.value}: "{r.name}",' for r in results if -100 < r.value < 0]
    lines.append("}")
    lines += [line for struct in bindings.structs.values() for line in struct]
    lines += ["", "", "# The type of the result, then those of the parameters."]
    lines.append("COMMANDS: dict[str, tuple[Any, ...]] = {")
    for name in sorted(set(re.findall(r"\.(vk[A-Z]\w+)", source))):
        lines.append(bindings.command(name))
    formatter = [sys.executable, "-m", "ruff", "format", "--stdin-filename", OUTPUT]
    return subprocess.check_output(formatter, input="\n".join([*lines, "}"]), text=True)


if __name__ == "__main__":
    OUTPUT.write_text(generate())
