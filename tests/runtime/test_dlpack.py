import gc
import weakref

import numpy as np
import pytest

import cubelet as cb
from cubelet.ir.types import STORAGE_TYPES


class Foreign:
    """An array that offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack_device__ = array.__dlpack_device__
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class Legacy(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@cb.kernel
def increment(x):
    x[cb.position()] += 1


@pytest.mark.parametrize("dtype", STORAGE_TYPES, ids=str)
@pytest.mark.parametrize("wrap", [Foreign, Legacy])
def test_a_round_trip_shares_the_memory(dtype, wrap):
    tensor = cb.asarray(np.arange(12).reshape(3, 4), dtype, "cpu")[::-1, 1::2]
    again = cb.from_dlpack(wrap(tensor))
    assert (again.form, again.address) == (tensor.form, tensor.address)


def test_numpy_keeps_an_export_alive():
    tensor = cb.asarray(np.arange(4.0), device="cpu")
    array = np.from_dlpack(tensor[::-1])
    tensor[0] = 9
    del tensor
    others = [cb.zeros(4, cb.f64, "cpu") for _ in range(20)]
    assert array.tolist() == [3, 2, 1, 9]
    assert all(other.address != array[::-1].ctypes.data for other in others)


def test_an_import_lives_as_long_as_its_views():
    array = np.arange(4.0)
    alive, view = weakref.ref(array), cb.from_dlpack(Foreign(array))[1:]
    del array
    gc.collect()
    assert view.tolist() == [1, 2, 3]
    del view
    assert alive() is None


def test_a_kernel_takes_any_producer_and_respects_read_only():
    array = np.zeros((2, 4), np.float32)
    increment.over((2, 2))(Foreign(array[:, ::2]))
    assert array.tolist() == [[1, 0, 1, 0]] * 2
    array.flags.writeable = False
    with pytest.raises(cb.LaunchError, match="read-only"):
        increment.over((2, 4))(Foreign(array))
    assert not np.from_dlpack(cb.from_dlpack(array)).flags.writeable


def test_a_type_that_cubelet_lacks_is_refused():
    with pytest.raises(cb.LaunchError, match="no element type"):
        increment.over(2)(Foreign(np.zeros(2, np.complex64)))


def test_every_device_exports_a_copy_to_the_host(device):
    tensor = cb.asarray(np.arange(6, dtype=np.int32), device=device)
    array = np.from_dlpack(tensor[::2], device="cpu", copy=True)
    tensor[...] = -1
    assert array.tolist() == [0, 2, 4]


@pytest.mark.parametrize("device", ["check"], indirect=True)
def test_memory_that_cannot_be_shared_is_refused(device):
    with pytest.raises(BufferError, match="cannot be shared"):
        cb.zeros(2, device=device).__dlpack__(copy=False)
