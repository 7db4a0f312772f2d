"""A device that runs nothing: it has addresses, a memory limit and a list of its launches."""

from cubelet import compiler
from cubelet.ir.status import STATUS_BYTES
from cubelet.runtime.device import Buffer, Device, Program


class RecordingProgram(Program):
    def __init__(self, device, compiled):
        super().__init__(compiled)
        self.device = device

    def launch(self, block, grid, buffers):
        self.device.launches.append((self, block, grid, tuple(buffers)))


class RecordingDevice(Device):
    name, description = "recording:0", "runs nothing"

    def __init__(self, language="ptx", capacity=1 << 60):
        self.target = compiler.default_target(language)
        self.capacity = capacity
        self.live = set()
        self.launches = []
        self._end = 1 << 40
        self.status = Buffer(STATUS_BYTES, 0 if language == "wgsl" else 4096)

    def allocate(self, nbytes):
        if nbytes + sum(buffer.nbytes for buffer in self.live) > self.capacity:
            raise MemoryError
        buffer = Buffer(nbytes, 0 if self.target.language == "wgsl" else self._end)
        self._end += nbytes
        self.live.add(buffer)
        return buffer

    def release(self, buffer):
        self.live.remove(buffer)

    def write(self, buffer, offset, data):
        pass

    def read(self, buffer, offset, into):
        into[:] = bytes(len(into))

    def load(self, compiled):
        return RecordingProgram(self, compiled)

    def wait(self):
        pass

    def time(self, work):
        raise NotImplementedError
