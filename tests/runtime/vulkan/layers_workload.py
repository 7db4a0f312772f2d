"""Uses each part of the Vulkan device once. test_layers.py runs it under the validation layers."""

import gc

import numpy as np

import cubelet as cb
from benchmarks.vulkan import Tiling, matmul_launch, total
from cubelet.runtime.vulkan import vk


@cb.kernel
def add(x, out, terms):
    out[cb.ABSOLUTE_POS] = x[cb.ABSOLUTE_POS] + sum(terms)


@cb.kernel
def count(x, bins):
    cb.atomic_add(bins, x[cb.ABSOLUTE_POS] % 4, 1)
    if cb.ABSOLUTE_POS == 0:
        print("counted")


def use_everything(device):
    for dtype in (cb.u8, cb.f16, cb.i64, cb.f64):
        x, out = cb.asarray(np.ones(1001, dtype), device=device), cb.empty(1001, dtype, device)
        add.over(1001)(x, out, (1,))
        add.over(1001)(out, x, (1,) * 80)
        assert (x.numpy() == 82).all()

    bins = cb.zeros(4, cb.i16, device)
    count[2, 5](cb.asarray(np.arange(10), device=device), bins)
    assert bins.numpy().tolist() == [3, 3, 2, 2]

    large, out = cb.asarray(np.ones(5 << 20, np.float32), device=device), cb.zeros(1, device=device)
    assert device.time(lambda: total[4, 64](large, out))() > 0
    with cb.graph() as graph:
        add.over(1)(out, large, (1,))
        add.over(1)(large, out, (0,) * 80)
    for _ in range(3):
        graph.replay()
    assert large.numpy()[0] == out.item() == 4 * 64 * 64 + 3

    a, b = np.random.default_rng(0).integers(-3, 4, (2, 64, 64)).astype(np.float16)
    product, tiling = cb.empty((64, 64), device=device), Tiling(32, 32, 32, 16, 16)
    operands = (cb.asarray(x, device=device) for x in (a, b))
    matmul_launch(device, 64, 64, tiling)(*operands, product, tiling)
    assert (product.numpy() == a.astype(np.float32) @ b).all()


def copy_twice_with_no_barrier(device):
    source, destination = (device.allocator.new_block(256).buffer for _ in range(2))
    with device.queue:
        for _ in range(2):
            region = vk.BufferCopy(size=256)
            device.api.vkCmdCopyBuffer(device.queue.commands(), source, destination, 1, region)


if __name__ == "__main__":
    vulkan = cb.device("vulkan")
    use_everything(vulkan)
    gc.collect()
    vulkan.empty_cache()
    vulkan.sync()
    print("then a mistake", flush=True)
    copy_twice_with_no_barrier(vulkan)
