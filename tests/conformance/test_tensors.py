"""Making tensors, viewing them and reading them back, on every device."""

import pickle
import random

import numpy as np
import pytest

import cubelet as cb
from cubelet.ir.types import STORAGE_TYPES
from tests.conformance.support import run


def same(tensor, expected):
    np.testing.assert_array_equal(tensor.numpy(), expected, strict=True)


def random_bits(shape, dtype):
    raw = np.random.default_rng(0).integers(0, 2 if dtype is cb.bool else 256, shape, np.uint8)
    return np.repeat(raw, dtype.itemsize, -1).view(dtype.dtype)


@pytest.mark.parametrize("dtype", STORAGE_TYPES, ids=str)
def test_every_bit_survives_a_round_trip_and_a_strided_copy(device, dtype):
    array = random_bits((5, 7), dtype)
    tensor = cb.asarray(array, device=device)
    assert (tensor.shape, tensor.dtype, tensor.device) == ((5, 7), dtype, device)
    for view, expected in [(tensor, array), (tensor[1:, 3], array[1:, 3]), (tensor[1], array[1])]:
        assert view.numpy().tobytes() == expected.tobytes()
    assert tensor.T[::-1].copy().numpy().tobytes() == array.T[::-1].tobytes()


@pytest.mark.parametrize("dtype", [cb.u8, cb.f16, cb.f32, cb.i64], ids=str)
@pytest.mark.parametrize("length", [3, 70_001])
def test_full_and_zeros_overwrite_a_reused_buffer(device, dtype, length):
    same(cb.full(length, 7, dtype, device), np.full(length, 7, dtype.dtype))
    same(cb.zeros(length, dtype, device), np.zeros(length, dtype.dtype))


def test_default_types(device):
    kinds = [cb.full(1, value, device=device).dtype for value in (1.5, 1, True, np.uint32(1))]
    assert kinds == [cb.f32, cb.i32, cb.bool, cb.u32]
    model = cb.empty((2, 3), np.int32, device)
    same(cb.zeros_like(model), np.zeros((2, 3), np.int32))
    assert cb.empty_like(model.T, cb.f32).form[:4] == (device, cb.f32, (3, 2), (2, 1))
    assert cb.zeros_like(np.ones(2, np.float32)).device is cb.device("cpu")


def test_host_data_is_copied_both_ways(device):
    array = np.arange(4, dtype=np.float32)
    tensor = cb.asarray(array, device=device)
    array[0] = 9
    tensor.numpy()[1] = 9
    assert tensor.tolist() == [0, 1, 2, 3]
    assert cb.asarray(tensor) is tensor.to_device(device) is tensor


def test_any_host_layout_is_taken(device):
    array = np.arange(6, dtype=">i4").reshape(2, 3).T
    same(cb.asarray(array, device=device), array.astype(np.int32))
    same(cb.asarray([[1, 2]], cb.f32, device), np.float32([[1, 2]]))
    same(cb.asarray(cb.asarray([1, 2], cb.i32, device), cb.f32), np.float32([1, 2]))


def test_empty_and_scalar_tensors(device):
    same(cb.zeros((0, 3), device=device).T, np.zeros((3, 0), np.float32))
    scalar = cb.asarray(np.float32(2.5), device=device)
    assert (scalar.shape, scalar.item(), float(scalar.copy())) == ((), 2.5, 2.5)
    with pytest.raises(ValueError, match="one element"):
        cb.zeros(2, device=device).item()


def test_assignment_broadcasts_and_casts(device):
    array = np.arange(12, dtype=np.float32).reshape(3, 4)
    tensor = cb.asarray(array, device=device)
    for target, row in [(array, np.int32([7, 8])), (tensor, cb.asarray([7, 8], cb.i32, device))]:
        target[:, 0] = -1
        target[1:, 1::2] = row
        target[0, 1:3] = [5, 6]
        target[:, 1:] = target[:, :-1]
        target[2, 3] = 0.5
    same(tensor, array)


def test_a_sparse_view_is_read_without_its_gaps(device, monkeypatch):
    array = np.arange(1 << 18, dtype=np.int32).reshape(64, -1)
    tensor, sizes, read = cb.asarray(array, device=device), [], device.read
    monkeypatch.setattr(device, "read", lambda *args: (sizes.append(len(args[2])), read(*args)))
    same(tensor[::-1, 5], array[::-1, 5])
    assert sum(sizes) < 1000


def test_moving_and_pickling(device):
    array = np.arange(12, dtype=np.float32).reshape(3, 4)
    moved = cb.asarray(array, device="cpu").T.to_device(device)
    same(moved.to_device("check"), array.T)
    again = pickle.loads(pickle.dumps(moved[1:]))
    assert again.device is device
    same(again, array.T[1:])
    assert repr(again[0]).startswith("Tensor([1., 5., 9.], shape=(3,), dtype=f32")


def test_bad_requests(device):
    with pytest.raises(ValueError, match="negative"):
        cb.empty((2, -1), device=device)
    with pytest.raises(TypeError):
        cb.empty(2.5, device=device)
    with pytest.raises(TypeError, match="no element type"):
        cb.asarray([1j], device=device)
    with pytest.raises(TypeError, match="no fixed width"):
        cb.zeros(2, cb.index, device)
    with pytest.raises(OverflowError):
        cb.full(2, 256, cb.u8, device)
    with pytest.raises(MemoryError):
        cb.empty(1 << 58, device=device)


@cb.kernel
def add_one(x, out):
    out[cb.ABSOLUTE_POS] = x[cb.ABSOLUTE_POS] + 1


def test_reused_memory_is_right_while_launches_are_queued(device):
    tensor = cb.zeros(100, cb.i32, device)
    for _ in range(50):
        previous, tensor = tensor, cb.empty_like(tensor)
        add_one.over(100)(previous, tensor)
        del previous
        cb.full(100, -1, device=device)
    same(tensor, np.full(100, 50, np.int32))


def test_allocating_and_dropping_reaches_a_plateau(device):
    rng, before = random.Random(0), device.memory_stats()
    for _ in range(2000):
        cb.empty(rng.randrange(50_000), device=device)
    after = device.memory_stats()
    assert after.in_use <= before.in_use
    assert after.reserved - before.reserved < 4 << 20
    device.empty_cache()
    assert device.memory_stats().cached == 0
    x = np.arange(3, dtype=np.int32)
    run(add_one.over(3), device, x, x)
    assert x.tolist() == [1, 2, 3]


def test_assigning_a_tensor_its_own_transpose(device):
    x = np.arange(160 * 160, dtype=np.int32).reshape(160, 160)
    t = cb.asarray(x, device=device)
    t[...] = t.T
    np.testing.assert_array_equal(t.numpy(), x.T)
