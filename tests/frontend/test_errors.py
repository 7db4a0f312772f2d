"""What the front end refuses, and how it says so."""

import dataclasses
import math
import random

import numpy as np
import pytest

import cubelet as cb

REFUSED = []
SEEN = []
WEIGHT = cb.asarray(1.0, cb.f32, "check")
SETTINGS = {"count": 0}


def refused(message):
    """The error must match `message` and point at the line marked `# here`."""

    def register(function):
        REFUSED.append(pytest.param(function, message, id=function.__name__))
        return function

    return register


def compile_error(function):
    x, n = np.zeros(8, np.float32), np.zeros(8, np.int32)
    with pytest.raises(cb.CompileError) as caught:
        cb.kernel(function)[1, 4].compile(x, n, target="wgsl")
    return caught.value


@refused("`y` may be unbound")
def bound_in_one_arm(x, n):
    if x[0] > 0:
        y = 1
    x[1] = y  # here


@refused("`j` may be unbound")
def bound_in_a_loop_that_may_not_run(x, n):
    for j in range(n[0]):
        x[j] = 0
    x[1] = j  # here


@refused("`y` may be unbound")
def skipped_by_continue(x, n):
    for j in range(3):
        if n[j] == 0:
            continue
        y = j
    x[1] = y  # here


@refused("`y` may be unbound")
def skipped_by_break(x, n):
    for j in (0, 1):
        if n[j] == 0:
            break
        y = j
    x[1] = y  # here


@refused("`missing` is not defined")
def undefined(x, n):
    x[0] = missing  # here  # noqa: F821


@refused("no one type")
def two_tensors_in_one_name(x, n):
    source = x
    if n[0]:
        source = n
    x[0] = source[1]  # here


@refused("`try` is not supported")
def uses_try(x, n):
    try:  # here
        x[0] = 1
    finally:
        x[1] = 1


@refused("u32 and i32 cannot be mixed")
def mixed_signs(x, n):
    x[0] = cb.u32(n[0]) + n[1]  # here


@refused("a float cannot be stored as i32")
def float_into_integers(x, n):
    n[0] = x[0]  # here


@refused("does not fit in i32")
def literal_too_large(x, n):
    n[0] = n[1] + 2**31  # here


@refused("must be an integer")
def float_index(x, n):
    x[x[0]] = 1  # here


@refused("too many")
def too_many_indices(x, n):
    x[0, 0] = 1  # here


@refused("does not work on a tensor")
def whole_tensor_arithmetic(x, n):
    x[0] = x + 1  # here


@refused("`gamma` does not work on run-time values")
def unknown_maths(x, n):
    x[0] = math.gamma(x[1])  # here


@refused("compile-time value is needed")
def run_time_shared_size(x, n):
    cb.shared(n[0], cb.f32)  # here


@refused("grows, shrinks or changes")
def append_in_a_loop(x, n):
    values = []
    for j in range(n[0]):  # here
        values.append(x[j])


@refused("may also be known by another name")
def change_through_an_uncertain_alias(x, n):
    first, second = [0], [1]
    either = first if n[0] else second
    either[0] = 5  # here
    n[1] = first[0]


@refused("`is` does not work on a list")
def identity_of_a_choice(x, n):
    first = [0]
    either = first if n[0] else [1]
    n[1] = either is first  # here


@refused("belongs to the Python code around it")
def change_a_captured_list(x, n):
    SEEN.append(1)  # here


@refused("belongs to the Python code around it")
def change_a_captured_dict(x, n):
    SETTINGS["count"] += 1  # here


@refused("give all units one value")
def random_numbers(x, n):
    x[0] = random.random()  # here


@refused("give all units one value")
def numpy_random_numbers(x, n):
    x[0] = np.random.rand()  # here


@refused("that it has only captured")
def captured_tensor(x, n):
    x[0] = WEIGHT.item()  # here


@refused("unrolls more than")
def long_unroll(x, n):
    for _ in cb.unroll(range(10**12)):  # here
        x[0] += 1


@refused("unrolls more than")
def nested_unrolls(x, n):
    for _ in cb.unroll(range(1000)):
        for _ in cb.unroll(range(1000)):  # here
            x[0] += 1


@cb.func
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)  # here


@refused("`factorial` is recursive")
def recursion(x, n):
    n[0] = factorial(n[1])


@cb.func
def sometimes_returns(v):  # here
    if v > 0:
        return v


@refused("result of `sometimes_returns` has no one type")
def missing_return(x, n):
    x[0] = sometimes_returns(x[1])


@refused("too few units")
def compile_time_assertion(x, n):
    assert cb.CUBE_DIM >= 32, "too few units"  # here


@pytest.mark.parametrize(("function", "message"), REFUSED)
def test_refusal_names_the_problem_and_the_line(function, message):
    error = compile_error(function)
    assert message in error.message
    assert "# here" in str(error).splitlines()[2]
    assert len(str(error).splitlines()) <= 10
    assert not SEEN and not SETTINGS["count"]


def test_the_caret_and_the_chain_of_helpers():
    @dataclasses.dataclass
    class Scaled:
        factor: float

        @cb.func
        def of(self, größe):
            return größe * self.factor + größe.missing

    def kernel(x, n):
        x[0] = Scaled(2).of(x[1])

    message, place, source, caret, caller = str(compile_error(kernel)).splitlines()
    assert "missing" in message
    assert place.startswith(f'  File "{__file__}", line') and place.endswith("in of")
    assert caret == " " * source.index("größe.missing") + "^" * len("größe.missing")
    assert caller.startswith("  called from") and caller.endswith("in kernel")


def test_a_kernel_with_no_source():
    namespace = {}
    exec("def lost(x, n):\n    x[0] = 1", namespace)
    assert "source of `lost` cannot be found" in compile_error(namespace["lost"]).message


def test_a_kernel_returns_nothing():
    assert "returns nothing" in compile_error(lambda x, n: x[0]).message
