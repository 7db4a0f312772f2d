"""The paths that differ between processors give NumPy's answers, and compile for each of them."""

import ctypes
import mmap
import re

import ml_dtypes
import numpy as np
import pytest

import cubelet as cb
from cubelet.codegen.llvm.machine import assembly
from cubelet.runtime.cpu.scheduler import module_text
from cubelet.runtime.tensor import form_of
from tests.conformance.support import run
from tests.runtime.cpu.processors import PROCESSORS, compile_for, imitation

random = np.random.default_rng(0)
each_processor = pytest.mark.parametrize("name", PROCESSORS)


@cb.kernel
def divergent(words, octets, order, out, scattered, bins):
    i = cb.ABSOLUTE_POS
    steps, value = 0, words[i]
    while value > 1 and steps < 40:
        value = value // 2 if value % 2 == 0 else value - 3
        steps += 1
    if octets[i] > 100:
        out[i] = octets[order[i]] + steps
        scattered[order[i]] = words[order[i]] // (octets[i] - 100)
        bins[octets[i] % 8] += 1


@cb.kernel
def cooperative(x, out):
    tile, history = cb.shared(cb.CUBE_DIM, cb.i32), cb.local(3, cb.i32)
    total = 0
    for j in range(cb.UNIT_POS, len(x), cb.CUBE_DIM):
        total += x[j]
    for step in range(len(x) % 7):
        tile[cb.UNIT_POS] = total
        history[(cb.UNIT_POS + step) % 3] += total
        cb.sync_cube()
        total = tile[cb.CUBE_DIM - 1 - cb.UNIT_POS] + step
        cb.sync_cube()
    out[cb.UNIT_POS] = cb.plane_inclusive_sum(total) + history[1]


@cb.kernel
def convert(x, out):
    out[cb.ABSOLUTE_POS] = x[cb.ABSOLUTE_POS]


def divergent_arguments(n=101):
    words, octets = random.integers(0, 999, n, "i4"), random.integers(0, 256, n, "u1")
    outputs = np.zeros(n, "u1"), np.zeros(n, "i4"), np.zeros(8, "i4")
    return words, octets, random.permutation(n).astype("i4"), *outputs


@each_processor
def test_masked_and_scattered_accesses(name):
    words, octets, order, out, scattered, bins = arguments = divergent_arguments()
    run(divergent.over(len(words)), imitation(name), *arguments)
    steps, value, taken = np.zeros_like(words), words, octets > 100
    for _ in range(40):
        steps += value > 1
        value = np.where(value > 1, np.where(value % 2, value - 3, value // 2), value)
    expected = np.zeros_like(scattered)
    expected[order[taken]] = words[order[taken]] // (octets[taken] - 100)
    assert np.array_equal(out, np.where(taken, (octets[order] + steps).astype("u1"), 0))
    assert np.array_equal(scattered, expected)
    assert np.array_equal(bins, np.bincount(octets[taken] % 8, minlength=8))


@each_processor
def test_barriers_planes_and_local_arrays(name):
    x, out, device = random.integers(-99, 99, 207, "i4"), np.zeros(64, "i4"), imitation(name)
    run(cooperative[1, 64], device, x, out)
    total, history = np.pad(x, (0, 49)).reshape(4, 64).sum(axis=0), np.zeros(64, "i8")
    for step in range(len(x) % 7):
        history += total * ((np.arange(64) + step) % 3 == 1)
        total = total[::-1] + step
    sums = total.reshape(-1, device.limits.plane_dim).cumsum(axis=1).ravel()
    assert np.array_equal(out, sums + history)


def test_f16_without_conversion_instructions():
    halves = np.arange(1 << 16, dtype="u2").view("f2")
    floats = np.zeros(len(halves), "f4")
    run(convert.over(len(halves)), imitation("sse2"), halves, floats)
    assert np.array_equal(floats, halves.astype("f4"), equal_nan=True)
    # Each half, the ties between them, and the neighbours of those.
    nearby = floats.view("u4")[:, None] + np.array([0, 0xFFF, 0x1000, 0x1001], "u4")
    ties = (np.arange(2048, dtype="f4") + 0.5) * 2.0**-24
    inputs = np.concatenate([nearby.ravel().view("f4"), ties, np.float32([1e30, -1e-30])])
    out = np.zeros(len(inputs), "f2")
    run(convert.over(len(inputs)), imitation("sse2"), inputs, out)
    with np.errstate(all="ignore"):
        assert np.array_equal(out, inputs.astype("f2"), equal_nan=True)


@pytest.mark.parametrize(
    ("name", "vectors"), [("sse2", "%xmm"), ("avx2", "%ymm"), ("avx512", "%zmm"), ("neon", ".4s")]
)
def test_the_assembly_is_vector_code_that_calls_no_library(name, vectors):
    halves, brains = np.zeros(8, "f2"), np.zeros(8, ml_dtypes.bfloat16)
    for launch, arguments in [
        (divergent.over(8), divergent_arguments()),
        (cooperative[1, 64], (np.zeros(8, "i4"), np.zeros(64, "i4"))),
        (convert.over(8), (halves, brains)),
        (convert.over(8), (brains, halves)),
    ]:
        text = assembly(compile_for(name, launch, *arguments).code, PROCESSORS[name])
        assert vectors in text
        assert not re.findall(r"^\s(?:callq?|bl)\s(?!masked_copy).*", text, re.MULTILINE)


def test_the_scheduler_compiles_for_arm():
    assert "yield" in assembly(module_text(PROCESSORS["neon"]), PROCESSORS["neon"])


@cb.kernel
def copy_chosen(x, chosen, out):
    if chosen[cb.ABSOLUTE_POS]:
        out[cb.ABSOLUTE_POS] = x.get(cb.ABSOLUTE_POS, 1)


@each_processor
@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "i8"])
def test_masked_accesses_stop_at_an_unreadable_page(name, dtype):
    memory = mmap.mmap(-1, 2 * mmap.PAGESIZE)
    page = np.frombuffer(memory, dtype)[: mmap.PAGESIZE // np.dtype(dtype).itemsize]
    page[:] = random.integers(2, 99, len(page))
    protect = ctypes.CDLL(None).mprotect
    assert protect(ctypes.c_void_p(page.ctypes.data + page.nbytes), mmap.PAGESIZE, 0) == 0
    device = imitation(name)
    for length in range(1, 70):
        x, chosen = page[-length:], random.random(75) < (0.8 if length % 2 else 1)
        form = cb.from_dlpack(x).form
        view = cb.Tensor(form_of(device, *form[1:5]), x.ctypes.data, None, x)
        out = cb.zeros(75, dtype, device)
        copy_chosen.over(75)(view, cb.asarray(chosen, device=device), out)
        assert out.tolist() == (np.pad(x, (0, 75 - length), constant_values=1) * chosen).tolist()
