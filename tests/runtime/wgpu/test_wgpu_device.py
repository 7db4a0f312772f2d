import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubelet as cb
from cubelet.runtime.wgpu import adapters, program
from cubelet.runtime.wgpu.native import lib, struct

pytestmark = pytest.mark.parametrize("device", ["wgpu"], indirect=True)


@cb.kernel
def add(x: cb.Tensor, amount: int):
    x[cb.ABSOLUTE_POS] += amount


def in_new_process(code, **variables):
    ended = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    return ended.stdout


def test_transfers_of_any_bytes(device):
    rng = np.random.default_rng(0)
    buffer, expected = device.allocate(32), np.zeros(32, np.uint8)
    for start, stop in np.sort(rng.integers(0, 33, (40, 2))).tolist():
        expected[start:stop] = rng.integers(0, 256, stop - start)
        device.write(buffer, start, expected[start:stop].data)
        got = np.empty(32 - start // 2, np.uint8)
        device.read(buffer, start // 2, got.data)
        np.testing.assert_array_equal(got, expected[start // 2 :])
    device.release(buffer)


def test_a_transfer_of_several_chunks(device):
    data = np.random.default_rng(0).integers(0, 256, (33 << 20) + 3, np.uint8)
    assert np.array_equal(cb.asarray(data, device=device)[1:].numpy(), data[1:])


def test_a_write_follows_the_launches_before_it(device):
    x = cb.zeros(4, cb.i32, device)
    for _ in range(20):
        add.over(4)(x, 1)
    device.write(x.buffer, 0, np.int32([5, 6]).data)
    add.over(4)(x, 100)
    assert x.numpy().tolist() == [105, 106, 120, 120]


def test_a_block_too_large_for_immediates(device):
    @cb.kernel
    def total(out, numbers):
        out[0] += sum(numbers)

    out = cb.zeros(1, cb.i32, device)
    for k in range(600):
        total.over(1)(out, (k,) * 140)
    assert out.item() == 140 * sum(range(600))


def test_threads(device):
    def count(amount):
        x = cb.zeros(64, cb.i32, device)
        for _ in range(200):
            add.over(64)(x, amount)
        return x.numpy().tolist()

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(count, range(8))) == [[200 * k] * 64 for k in range(8)]


def test_time_grows_with_the_work(device):
    x = cb.zeros(1 << 20, cb.i32, device)
    add.over(1 << 20)(x, 1)
    idle = [device.time(lambda: None) for _ in range(3)]
    busy = device.time(lambda: [add.over(1 << 20)(x, 1) for _ in range(30)])
    assert 0 <= min(seconds() for seconds in idle) < busy() < 10


def test_driver_objects_do_not_pile_up(device, monkeypatch):
    def alive():
        gc.collect()
        add.over(1)(cb.zeros(1, cb.i32, device), 1)
        device.empty_cache()
        device.sync()
        report = struct("GlobalReport")
        lib.wgpuGenerateReport(adapters.instance(), report)
        kinds = (getattr(report.hub, name) for name in dir(report.hub))
        return sum(kind.numKeptFromUser for kind in kinds)

    def work():
        twin = cb.kernel(add.function)
        tensors = [cb.zeros(8, cb.i32, device) for _ in range(20)]
        for x in tensors:
            device.time(lambda x=x: twin.over(8)(x, 1))()
        assert len(device._groups.cache) <= 8
        assert all(x.numpy()[7] == 1 for x in tensors)

    monkeypatch.setattr(program, "_KEPT_GROUPS", 8)
    device.empty_cache()
    work()
    before = alive()
    work()
    assert alive() <= before


def test_a_rejected_shader_is_an_exception(device):
    compiled = add.over(1).compile(np.zeros(1, np.int32), 1, target="wgsl")
    compiled.code += "this is not WGSL"
    with pytest.raises(cb.DeviceError, match="could not compile kernel 'add'"):
        device.load(compiled)
    assert cb.full(1, 3, cb.i32, device).item() == 3


def test_a_launch_that_wgpu_refuses_is_an_exception(device):
    compiled = add.over(1).compile(np.zeros(1, np.int32), 1, target="wgsl")
    loaded, x = device.load(compiled), cb.zeros(1, cb.i32, device)
    too_many = (device.limits.max_cube_count[0] + 1, 1, 1)
    with pytest.raises(cb.DeviceError, match="could not run"):
        loaded.launch(bytes(compiled.layout.size), too_many, [x.buffer, None])
        device.sync()
    assert cb.full(1, 3, cb.i32, device).item() == 3


def test_too_many_tensors(device, monkeypatch):
    @cb.kernel
    def mark(tensors):
        for x in tensors:
            x[0] = 1

    monkeypatch.setattr(device._groups, "limit", 8)
    with pytest.raises(cb.DeviceError, match=r"needs \d+ storage buffers"):
        mark.over(1)([cb.zeros(1, cb.i32, device) for _ in range(9)])
    rows = cb.zeros((9, 1), cb.i32, device)
    mark.over(1)([rows[k] for k in range(9)])
    assert rows.numpy().sum() == 9


def test_a_tensor_past_the_binding_size(device):
    with pytest.raises(MemoryError, match=f"{device.limits.max_buffer_bytes:,}"):
        cb.empty(device.limits.max_buffer_bytes + 1, cb.u8, device)


def test_old_lavapipe_is_refused(device, monkeypatch):
    assert adapters.is_old_lavapipe("llvmpipe (LLVM 15.0.6, 256 bits), Vulkan Mesa 22.3.6")
    assert not adapters.is_old_lavapipe("AMD Radeon (RADV), Vulkan Mesa 22.3.6")
    monkeypatch.setattr(adapters, "is_old_lavapipe", lambda description: True)
    with pytest.raises(cb.DeviceError, match="silently end long loops"):
        adapters.find_adapters()


def test_no_vulkan_driver_gives_the_remedy_and_never_opengl(device, tmp_path):
    code = "import cubelet as cb\ntry: cb.device('wgpu')\nexcept cb.DeviceError as e: print(e)"
    message = in_new_process(code, VK_DRIVER_FILES=str(tmp_path / "none.json"))
    assert "does not use OpenGL" in message
    assert "mesa-lavapipe" in message


def test_a_forked_child_gets_an_exception(device):
    code = """if True:
        import os, cubelet as cb
        x = cb.full(4, 7, cb.i32, "wgpu")
        if not os.fork():
            try:
                x.device.wait()
            except cb.DeviceError as error:
                print(error, flush=True)
            os._exit(0)
        else:
            print(os.wait()[1], x.numpy())"""
    child, parent = in_new_process(code).splitlines()
    assert "forked" in child
    assert parent == "0 [7 7 7 7]"


@pytest.mark.parametrize(("dtype", "width"), [(cb.u8, 16), (cb.f32, 4)], ids=str)
def test_the_vector_and_atomic_bindings_of_a_tensor_see_each_other(device, dtype, width):
    @cb.kernel
    def mix(x):
        u, vectors = cb.UNIT_POS, x.vectorized(width)
        vectors[u] = vectors[u] + 1
        cb.atomic_add(x, u * width + 1, 10)
        vectors[u] = vectors[u] * 2
        x[u * width] = x[u * width + 1] + 1
        vectors[u] = vectors[u] + 3

    x = cb.zeros(32 * width, dtype, device)
    mix[1, 32](x)
    assert x.numpy().tolist() == [26, 25, *[5] * (width - 2)] * 32


def test_exhausted_memory_is_a_memory_error(device):
    # As NVIDIA's driver reported it. Lavapipe would take the host's memory first.
    message = (
        "Validation Error\n\nCaused by:\n  In wgpuDeviceCreateBuffer\n    Not enough memory left."
    )
    device._queue._errors.append((lib.WGPUErrorType_Validation, message))
    with pytest.raises(MemoryError):
        device.allocate(256)


def test_division_by_a_number_whose_reciprocal_is_subnormal(device):
    @cb.kernel
    def divide(x, out):
        i = cb.ABSOLUTE_POS
        out[0, i], out[1, i] = x[i] / x[0], x[i] / 3e38

    x, out = np.float32([3e38, -1e38, 6e10, 0]), cb.empty((2, 4), cb.f32, device)
    divide.over(4)(cb.asarray(x, device=device), out)
    np.testing.assert_allclose(out.numpy(), [x / x[0]] * 2, rtol=4e-7)
