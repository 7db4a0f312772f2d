"""The instructions that kernels become. Each is assembled too."""

import importlib.util
import re

import numpy as np
import pytest

import cubelet as cb
from cubelet.codegen.llvm import ptx
from tests.validators.ptxas import assemble, target_of


@pytest.fixture
def ptx_of(monkeypatch):
    def compiled(launch, *arguments, capability=90):
        monkeypatch.setattr(ptx, "default_target", lambda: target_of(capability))
        code = launch.compile(*arguments, target="ptx").code
        assemble(code, "-O0")
        return code

    return compiled


def zeros(shape, dtype=cb.f32):
    return cb.zeros(shape, dtype, "check")


@cb.kernel
def copy_vectors(x, y, scale: cb.Comptime[float]):
    loaded = x.vectorized(8)[cb.ABSOLUTE_POS]
    y.vectorized(8)[cb.ABSOLUTE_POS] = loaded * scale if scale else loaded


@pytest.mark.parametrize("dtype", [cb.f16, cb.bf16])
def test_halves_move_128_bits_at_once_and_convert_in_pairs(ptx_of, dtype):
    x, y = zeros(64, dtype), zeros(64, dtype)
    scaled, moved = (ptx_of(copy_vectors[1, 8], x, y, scale) for scale in (3.0, 0.0))
    assert re.search(r"ld\.global\.nc\.v4\.[bu]32", scaled)
    assert re.search(r"st\.global\.v4\.[bu]32", scaled)
    assert scaled.count(f"cvt.rn.{dtype}x2.f32") == 4
    assert not re.search(r"cvt\S*f16", moved)


def test_a_written_tensor_is_read_coherently(ptx_of):
    x = zeros(64, cb.f16)
    assert ".nc" not in ptx_of(copy_vectors[1, 8], x, x, 3.0)


@cb.kernel(checked=False)
def plane_total(x, divergent: cb.Comptime[bool]):
    if not divergent or x[cb.UNIT_POS] > 0:
        x[cb.UNIT_POS] = cb.plane_sum(x[cb.UNIT_POS])


def test_only_divergent_plane_operations_take_votes(ptx_of):
    whole, divergent = (ptx_of(plane_total[1, 64], zeros(64), flag) for flag in (False, True))
    assert whole.count("shfl.sync.bfly") == 5 and "vote" not in whole
    assert "vote.sync.ballot" in divergent and "activemask" not in divergent


@cb.kernel(checked=False)
def largest(x, out):
    best = x[0]
    for j in range(len(x)):
        best = max(best, -x[j])
    out[cb.ABSOLUTE_POS] = best


def test_a_loop_of_loads_is_unrolled_and_its_maxima_stay_apart(ptx_of):
    code = ptx_of(largest.over(4), zeros(64, cb.i32), zeros(4, cb.i32))
    assert code.count("prmt.b32") == len(re.findall(r"(min|max)\.s32", code)) > 16
    assert "nounroll" not in code


@cb.kernel(cluster_dim=(2, 1, 1))
def clustered(x):
    x[cb.ABSOLUTE_POS] = cb.CLUSTER_POS


def test_launch_bounds_and_clusters(ptx_of):
    hopper, ampere = (ptx_of(clustered[2, 96], zeros(192), capability=sm) for sm in (90, 80))
    assert ".reqntid 96" in hopper and ".reqnctapercluster 2, 1, 1" in hopper
    assert "cluster" not in ampere.replace("clustered", "")


@cb.kernel(checked=False)
def staged_product(x, out):
    shape = cb.matrix_shape(x.dtype)
    tile = cb.shared((32, 32), x.dtype)
    for row in range(32):
        tile[row, cb.UNIT_POS] = x[row, cb.UNIT_POS]
    cb.sync_cube()
    cb.mma(cb.load_a(shape, tile), cb.load_b(shape, tile), cb.fill_accumulator(shape)).store(out)


@pytest.mark.parametrize(
    ("capability", "dtype", "instruction"),
    [(75, cb.f16, "m16n8k8"), (80, cb.bf16, "m16n8k16"), (90, cb.i8, "m16n8k32")],
)
def test_matrices_use_the_tensor_cores(ptx_of, capability, dtype, instruction):
    arguments = zeros((32, 32), dtype), zeros((16, 8))
    code = ptx_of(staged_product[1, 32], *arguments, capability=capability)
    assert f"mma.sync.aligned.{instruction}" in code
    assert code.count("ldmatrix") == (2 if dtype.bits == 16 else 1)


def test_lines_name_the_python_source_whatever_it_is_called(ptx_of, tmp_path):
    path = tmp_path / 'odd "\\ é.py'
    path.write_text("import cubelet as cb\n@cb.kernel\ndef mín(x):\n    x[0] = 1\n", "utf-8")
    spec = importlib.util.spec_from_file_location("odd", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    code = ptx_of(module.mín[1, 1], np.zeros(1, np.float32))
    assert re.search(r"\.loc\s+1 4 ", code)
    assert re.search(r'\.file\s+1 ".*/odd \?/ \?\.py"', code)
