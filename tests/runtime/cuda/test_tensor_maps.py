"""What the native entry tells a mock driver about the tensors of tile copies."""

import ctypes

import pytest

import cubelet as cb
from cubelet import ops
from cubelet.runtime import cuda
from cubelet.runtime.cuda import driver
from tests.runtime.cuda.mock_driver import INVALID_VALUE, MockLibrary


class Recorder(MockLibrary):
    def _cuTensorMapEncodeTiled(self, into, kind, rank, address, lengths, strides, box, *rest):
        def read(element, at, count):
            return list((element * count).from_address(at))

        lengths, box = read(ctypes.c_uint64, lengths, rank), read(ctypes.c_uint32, box, rank)
        self.described = address, lengths, read(ctypes.c_uint64, strides, rank - 1), box
        return INVALID_VALUE * (into % 64 != 0 or address % 16 != 0)

    def _cuModuleLoadData(self, out, image):
        self.image = image
        super()._cuModuleLoadData(out, image)


@pytest.fixture
def opened(monkeypatch):
    library = Recorder()
    monkeypatch.setattr(driver, "load_library", lambda: library)
    return library, cuda.open_devices()[0]


@cb.kernel
def fetch(x):
    loaded = cb.barriers(1, 1)[0]
    cb.load_tile(cb.shared_tiles(1, (24, 128), x.dtype)[0], x, (0, 0, 0), loaded)
    loaded.wait(0)


def test_each_launch_describes_its_own_tensor(opened):
    library, device = opened
    whole = cb.empty((3, 50, 40), cb.f16, device)
    for rows in range(2, 22):  # The native launcher takes over on the way.
        x = whole[:, 1 : 1 + rows, :37]
        fetch[1, 1](x)
        assert library.described == (x.address, [37, rows, 3], [80, 4000], [64, 24, 1])
    with pytest.raises(cb.LaunchError, match="multiples of 16 bytes"):
        fetch[1, 1](whole[:, :, 1:])
    assert len(library.launches) == 20
    assert not library.stack


def test_a_kernel_that_moves_registers_avoids_the_linker(opened):
    library, device = opened
    q = cb.empty((1, 132, 128, 64), cb.bf16, device)
    ops.attention(q, q, q)
    assert b"setmaxnreg.inc" in library.image
    assert "compile" not in library.log
