"""Loading a kernel, and launching it on Cubelet's stream or the caller's."""

from __future__ import annotations

import ctypes
import re
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import llvmlite

from cubelet.codegen.llvm import ptx, ptx_async
from cubelet.errors import CompileError, DeviceError, LaunchError
from cubelet.ir.async_ops import UNFIT_TENSOR
from cubelet.runtime import cache
from cubelet.runtime.cuda import driver, entry, tensor_maps
from cubelet.runtime.cuda.driver import DEFAULT_STREAM, Driver
from cubelet.runtime.cuda.frameworks import Framework, framework_of
from cubelet.runtime.device import Buffer, Grid, NativeEntry, Program

if TYPE_CHECKING:
    from cubelet.compiler import Compiled
    from cubelet.runtime.cuda.device import CudaDevice

_LOG_BYTES = 8192
_REGISTER_CHANGE = re.compile(r"^\tsetmaxnreg\.", re.MULTILINE)
_GRID = struct.Struct("3q")


def assemble(cuda: Driver, code: str) -> bytes:
    """What the driver loads for some PTX: as a rule, machine code from its own compiler."""
    if _REGISTER_CHANGE.search(code):
        # The linker would drop that instruction. The loader keeps it, and has a cache of its own.
        return code.encode() + b"\0"
    log = ctypes.create_string_buffer(_LOG_BYTES)
    options = {
        driver.JIT_ERROR_LOG: ctypes.addressof(log),
        driver.JIT_ERROR_LOG_SIZE: _LOG_BYTES,
        driver.JIT_LINE_INFO: 1,
    }
    names = (ctypes.c_int * len(options))(*options)
    values = (ctypes.c_size_t * len(options))(*options.values())
    link = cuda.cuLinkCreate_v2(len(options), names, values)
    try:
        text = code.encode()
        cuda.cuLinkAddData_v2(link, driver.JIT_INPUT_PTX, text, len(text) + 1, b"", 0, None, None)
        return ctypes.string_at(*cuda.cuLinkComplete(link))
    except DeviceError as error:
        details = log.value.decode(errors="replace")
        raise DeviceError(f"The CUDA driver refused a kernel. {error}\n{details}") from None
    finally:
        cuda.cuLinkDestroy(link)


class CudaProgram(Program):
    def __init__(self, device: CudaDevice, compiled: Compiled) -> None:
        super().__init__(compiled)
        self._device = device
        self._context = context = device.context
        units, shared_bytes = compiled.kernel.signature.units_per_cube, compiled.shared_bytes
        maps = ptx_async.tensor_maps(compiled.kernel)
        if len(maps) > tensor_maps.MOST_MAPS:
            raise CompileError(
                f"a kernel copies tiles of at most {tensor_maps.MOST_MAPS} tensors and heights",
                compiled.kernel.location,
            )
        self._recipes = tensor_maps.recipes(maps, compiled.layout)
        module = ptx.Module.of(compiled.kernel)
        with context as cuda:
            key = ("cubin", llvmlite.__version__, device.description, *map(str, module))
            image = cache.cached(key, lambda: assemble(cuda, module.to_ptx()))
            loaded = cuda.cuModuleLoadData(image)
            context.destroy_with(self, cuda.cuModuleUnload, loaded)
            function = cuda.cuModuleGetFunction(loaded, module.entry.encode())
            if shared_bytes:
                attribute = driver.FUNCTION_MAX_DYNAMIC_SHARED_BYTES
                cuda.cuFuncSetAttribute(function, attribute, shared_bytes)
        recipes = ctypes.addressof(self._recipes)
        self._words = entry.words(context, function, units, shared_bytes, recipes, len(maps))
        self.native = NativeEntry(entry.address(), ctypes.addressof(self._words))

    def launch(self, block: bytes, grid: Grid, buffers: Sequence[Buffer | None]) -> None:
        self.launch_on(DEFAULT_STREAM, block, grid)

    def launch_on(self, stream: int, block: bytes, grid: Grid) -> None:
        # The driver reads the block as a C struct, padding and all.
        padded = block + bytes(-len(block) % 8)
        if result := entry.launcher()(self._words, padded, _GRID.pack(*grid), stream):
            if result == tensor_maps.REFUSED:
                raise LaunchError(UNFIT_TENSOR)
            raise self._context.cuda.error("cuLaunchKernel", result)

    def launch_borrowed(
        self, block: bytes, grid: Grid, buffers: Sequence[Buffer | None], arrays: Sequence[Any]
    ) -> None:
        """Launches on the current stream of the first array's library, in order with the stream
        of every other argument."""
        context = self._context
        owners: dict[Framework, list[Any]] = {}
        for array in arrays:
            owners.setdefault(framework_of(array.__class__), []).append(array)
        streams = [framework.stream(context.ordinal) for framework in owners]
        if self._device.timings or any(buffers):
            streams.append(DEFAULT_STREAM)
        stream, *others = dict.fromkeys(streams)
        with context as cuda:
            if stream != DEFAULT_STREAM and cuda.cuStreamIsCapturing(stream):
                if others:
                    raise LaunchError(
                        "While a CUDA graph is captured, every tensor of a launch must belong "
                        "to the library that captures it."
                    )
                self._device.captured.add(self)
                self.launch_on(stream, block, grid)
                return
            for other in others:
                context.order(other, stream)
            self.launch_on(stream, block, grid)
            for other in others:
                context.order(stream, other)
            for framework, owned in owners.items():
                if not framework.protect(owned, context.ordinal):
                    context.keep(owned, stream)
