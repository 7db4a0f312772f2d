"""What the modules say, where running them on one driver could not show it."""

import dataclasses
import re
import subprocess

import numpy as np
import pytest

import cubelet as cb
from cubelet.codegen import spirv
from scripts import generate_spirv
from tests.validators.spirv import SPIRV_VAL, require_valid

X = np.zeros(64, np.float32)


def listing(launch, *arguments, features=()):
    kernel = launch.compile(*arguments, target="spirv").kernel
    target = dataclasses.replace(kernel.target, features=kernel.target.features | {*features})
    code = spirv.generate(dataclasses.replace(kernel, target=target))
    require_valid(code)
    command = [SPIRV_VAL.with_name("spirv-dis"), "-"]
    return subprocess.run(command, input=code, capture_output=True, check=True).stdout.decode()


def polynomial(x, out):
    value = x[cb.UNIT_POS]
    out[cb.UNIT_POS] = (value * 3 - 1) + value


def test_only_the_capabilities_in_use_are_declared():
    text = listing(cb.kernel(polynomial)[1, 64], X, X.copy())
    assert set(re.findall(r"OpCapability (\w+)", text)) == {
        "Shader",
        "Int64",
        "VulkanMemoryModel",
        "PhysicalStorageBufferAddresses",
        "SignedZeroInfNanPreserve",
    }


def test_names_and_lines_come_from_the_source():
    text = listing(cb.kernel(polynomial)[1, 64], X, X.copy())
    assert {'"polynomial"', '"x"', '"out"', f'"{__file__}"'} <= set(re.findall(r'".*"', text))
    assert re.search(rf"OpLine %\d+ {polynomial.__code__.co_firstlineno + 2} ", text)


@pytest.mark.parametrize("fast_math", [False, True])
def test_only_fast_math_lets_the_driver_reassociate(fast_math):
    text = listing(cb.kernel(fast_math=fast_math)(polynomial)[1, 64], X, X.copy())
    assert text.count("NoContraction") == (0 if fast_math else 3)


@pytest.mark.parametrize(
    ("features", "spelling"),
    [(["fused_fma"], " Fma "), (["fused_fma", "fma_instruction"], "OpFmaKHR")],
)
def test_products_are_fused_where_fma_is(features, spelling):
    text = listing(cb.kernel(polynomial)[1, 64], X, X.copy(), features=features)
    assert text.count(spelling) == 1
    assert "OpFSub" not in text


@cb.kernel
def through_shared(x, out):
    tile = cb.shared(64, x.dtype, align=16)
    tile.vectorized(8)[cb.UNIT_POS] = x.vectorized(8)[cb.UNIT_POS]
    cb.sync_cube()
    out.vectorized(8)[cb.UNIT_POS] = tile.vectorized(8)[7 - cb.UNIT_POS]


def test_a_copy_of_halves_moves_128_bits_and_converts_nothing():
    halves = cb.zeros(64, cb.f16, "vulkan"), cb.zeros(64, cb.f16, "vulkan")
    text = listing(through_shared[1, 8], *halves)
    assert len(re.findall(r"Op(?:Load %v4uint|Store) .*Aligned\S* 16", text)) == 2
    assert "NonWritable" in text
    assert not re.search(r"OpBitcast %ushort", text)


def test_the_numbers_are_what_the_script_writes():
    assert generate_spirv.OUTPUT.read_text() == generate_spirv.generate()
