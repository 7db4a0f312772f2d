"""A CUDA driver with no GPU: it checks how it is called, and logs what would have run."""

import ctypes
import itertools
import threading
from typing import NamedTuple

from cubelet.runtime.cuda import driver
from cubelet.runtime.cuda.driver import Attribute, Result

INVALID_VALUE, INVALID_CONTEXT, INVALID_PTX = 1, 201, 218
CONTEXT = 0xC0
NEED_NO_CONTEXT = ("cuInit", "cuDriver", "cuGetError", "cuDevice", "cuCtxGet", "cuCtxPush")


class Launch(NamedTuple):
    grid: tuple
    units: int
    shared_bytes: int
    stream: int
    first_word: int


class MockLibrary:
    """Stands for libcuda. Its functions are C function pointers, so native code can call them."""

    def __init__(self, capability=90, version=13000):
        self.capability, self.version = capability, version
        self.log = []
        self.live = {}
        self.memory = {}
        self.capturing = set()
        self.busy = False
        self.refuses_ptx = False
        self._numbers = itertools.count(0x1000)
        self._thread = threading.local()
        self._text = ctypes.create_string_buffer(b"mock")
        for name in driver.PROTOTYPES:
            setattr(self, name, driver.prototype(name)(self._checked(name)))

    def _checked(self, name):
        body = getattr(self, f"_{name}", lambda *arguments: None)

        def call(*arguments):
            if not name.startswith(NEED_NO_CONTEXT) and self.stack[-1:] != [CONTEXT]:
                return INVALID_CONTEXT
            if "Destroy" in name or name == "cuModuleUnload":
                return 0 if self.live.pop(arguments[0], None) else INVALID_VALUE
            return body(*arguments) or 0

        return call

    @property
    def stack(self):
        return self._thread.__dict__.setdefault("stack", [])

    @property
    def launches(self):
        return [entry for entry in self.log if isinstance(entry, Launch)]

    def count(self, kind):
        return list(self.live.values()).count(kind)

    def _new(self, out, kind):
        out[0] = next(self._numbers)
        self.live[out[0]] = kind

    def _cuDriverGetVersion(self, out):
        out[0] = self.version

    def _cuGetErrorName(self, code, out):
        out[0] = ctypes.addressof(self._text)

    _cuGetErrorString = _cuGetErrorName

    def _cuDeviceGetCount(self, out):
        out[0] = 1

    def _cuDeviceGetName(self, into, size, device):
        ctypes.memmove(into, b"Mock\0", 5)

    def _cuDeviceGetAttribute(self, out, attribute, device):
        out[0] = {
            Attribute.MAX_THREADS_PER_BLOCK: 1024,
            Attribute.MAX_GRID_DIM_X: 2**31 - 1,
            Attribute.MULTIPROCESSOR_COUNT: 132,
            Attribute.COMPUTE_CAPABILITY_MAJOR: self.capability // 10,
            Attribute.COMPUTE_CAPABILITY_MINOR: self.capability % 10,
            Attribute.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: 227 * 1024,
        }.get(attribute, 65535)

    def _cuDeviceTotalMem_v2(self, out, device):
        out[0] = 1 << 36

    def _cuDevicePrimaryCtxRetain(self, out, device):
        out[0] = CONTEXT
        self.log.append("context")

    def _cuCtxGetCurrent(self, out):
        out[0] = self.stack[-1] if self.stack else None

    def _cuCtxPushCurrent_v2(self, context):
        self.stack.append(context)

    def _cuCtxPopCurrent_v2(self, out):
        out[0] = self.stack.pop()

    def _cuCtxSynchronize(self):
        self.busy = False

    def _cuMemAlloc_v2(self, out, size):
        if size > 1 << 28:
            return Result.OUT_OF_MEMORY
        block = ctypes.create_string_buffer(size + 16)
        out[0] = -(-ctypes.addressof(block) // 16) * 16
        self.memory[out[0]] = block

    def _cuMemFree_v2(self, address):
        del self.memory[address]

    def _cuMemHostGetDevicePointer_v2(self, out, host, flags):
        out[0] = host

    def _cuMemcpyHtoD_v2(self, to, source, size):
        ctypes.memmove(to, source, size)

    _cuMemcpyDtoH_v2 = _cuMemcpyHtoD_v2

    def _cuLinkCreate_v2(self, count, names, values, out):
        self._new(out, "link")

    def _cuLinkAddData_v2(self, link, kind, text, *rest):
        self.log.append("compile")
        return INVALID_PTX if self.refuses_ptx else 0

    def _cuLinkComplete(self, link, image, size):
        image[0], size[0] = ctypes.addressof(self._text), len(self._text)

    def _cuModuleLoadData(self, out, image):
        self._new(out, "module")

    def _cuModuleGetFunction(self, out, module, name):
        out[0] = module

    def _cuFuncSetAttribute(self, function, attribute, value):
        self.log.append(("shared limit", value))

    def _cuLaunchKernel(self, function, x, y, z, units, _y, _z, shared, stream, parameters, extra):
        if function not in self.live:
            return INVALID_VALUE
        word = ctypes.c_uint64.from_address(ctypes.c_size_t.from_address(parameters).value)
        self.log.append(Launch((x, y, z), units, shared, stream or 0, word.value))

    def _cuEventCreate(self, out, flags):
        self._new(out, "event")

    def _cuEventRecord(self, event, stream):
        self.log.append(("record", stream or 0))

    def _cuEventQuery(self, event):
        return Result.NOT_READY if self.busy else 0

    def _cuEventElapsedTime(self, out, start, end):
        out[0] = 250.0

    def _cuStreamCreate(self, out, flags):
        self._new(out, "stream")

    def _cuStreamWaitEvent(self, stream, event, flags):
        self.log.append(("wait", stream or 0))

    def _cuStreamIsCapturing(self, stream, out):
        out[0] = stream in self.capturing

    def _cuStreamEndCapture(self, stream, out):
        self._new(out, "graph")

    def _cuGraphInstantiateWithFlags(self, out, graph, flags):
        self._new(out, "executable")

    def _cuGraphLaunch(self, executable, stream):
        self.log.append(("replay", stream or 0))
