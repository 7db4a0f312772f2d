"""Each way that a driver can fail gives a clear error, and the process lives on."""

import numpy as np
import pytest

import cubelet as cb
from cubelet.runtime.vulkan import adapter, loader, open_devices, vk


@cb.kernel
def increment(x):
    x[cb.ABSOLUTE_POS] += 1


@pytest.fixture
def private():
    """A device that no other test uses."""
    return open_devices()[0]


def fail(monkeypatch, device, command, result):
    monkeypatch.setattr(device.api, command, lambda *arguments: loader.check(command, result))


def test_a_missing_loader(monkeypatch):
    monkeypatch.setattr(loader, "LIBRARY", "libvulkan-absent.so")
    with pytest.raises(cb.DeviceError, match=r"loader is missing.*Install"):
        open_devices()


def test_a_missing_driver(monkeypatch, tmp_path):
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "absent.json"))
    with pytest.raises(cb.DeviceError, match=r"no Vulkan 1\.3 driver.*Install"):
        open_devices()


def without(monkeypatch, *features):
    read = adapter.Adapter._read_features
    monkeypatch.setattr(adapter.Adapter, "_read_features", lambda self: read(self) - {*features})


def test_a_missing_feature_is_named(monkeypatch):
    without(monkeypatch, "bufferDeviceAddress")
    with pytest.raises(cb.DeviceError, match="lacks bufferDeviceAddress"):
        open_devices()


@cb.kernel
def widen(x):
    x[0] = cb.f32(cb.f64(x[0]) / 3)


def test_a_device_with_few_features_packs_narrow_types_and_refuses_f64(monkeypatch, validated):
    without(monkeypatch, "shaderFloat64", "shaderInt16", "shaderInt8")
    device = open_devices()[0]
    assert device.target.matrix_shapes == ()
    for dtype in (cb.u8, cb.f16):
        x = cb.asarray(np.arange(9).astype(dtype), device=device)
        increment.over(7)(x[1:8])
        np.testing.assert_array_equal(x.numpy(), [0, *range(2, 9), 8])
    with pytest.raises(cb.DeviceError, match="has no f64"):
        cb.zeros(1, cb.f64, device)
    with pytest.raises(cb.CompileError, match="has no f64"):
        widen[1, 1](cb.zeros(1, device=device))


def test_exhausted_memory(monkeypatch, private):
    with monkeypatch.context() as patch:
        fail(patch, private, "vkAllocateMemory", vk.ERROR_OUT_OF_DEVICE_MEMORY)
        with pytest.raises(MemoryError, match="no room"):
            cb.empty(1 << 25, device=private)
    assert not cb.zeros(16, device=private).numpy().any()


def test_more_memory_than_the_heap_has(private):
    private.allocator._heap_sizes = [100 << 20 for _ in private.allocator._heap_sizes]
    with pytest.raises(MemoryError, match="no room"):
        cb.empty(200 << 20, cb.u8, private)


@pytest.mark.parametrize("command", ["vkQueueSubmit", "vkWaitSemaphores"])
def test_a_lost_device_stays_lost(monkeypatch, private, command):
    x = cb.zeros(16, device=private)
    increment.over(16)(x)
    private.sync()
    with monkeypatch.context() as patch:
        fail(patch, private, command, vk.ERROR_DEVICE_LOST)
        with pytest.raises(cb.DeviceError, match="was lost"):
            increment.over(16)(x)
            private.sync()
    for later in (lambda: increment.over(16)(x), x.numpy, private.sync):
        with pytest.raises(cb.DeviceError, match="was lost"):
            later()


def test_a_refused_shader(monkeypatch, private):
    x = cb.asarray(np.zeros(4, np.float32), device=private)
    fail(monkeypatch, private, "vkCreateComputePipelines", -13)
    with pytest.raises(cb.DeviceError, match=r"refused kernel 'increment'.*VK_ERROR_UNKNOWN"):
        increment.over(4)(x)
