"""A short run of the fuzzer. `make fuzz` is the long one."""

import pytest

from tests.fuzz.judge import judge
from tests.fuzz.programs import generate

SEEDS_PER_TEST = 4


@pytest.mark.parametrize("first", range(0, 12, SEEDS_PER_TEST))
def test_random_kernels_agree(device, validated, first):
    name = device.name.partition(":")[0]
    compared = 0
    for seed in range(first, first + SEEDS_PER_TEST):
        failures, comparisons = judge(seed, [name])
        assert not failures, f"python -m tests.fuzz --shrink {seed} --devices {name}"
        compared += comparisons
    assert compared


def test_pruning_any_node_leaves_a_kernel_and_pruning_all_a_tiny_one():
    program = generate(3)
    for key in program.nodes[::10]:
        compile(generate(3, {key}).source, "fuzzed", "exec")
    assert len(generate(3, set(program.nodes)).source) < len(program.source) / 2
