"""`print`, and names and messages that mean something in a shading language."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubelet as cb
from tests.conformance.support import run

AWKWARD = '*/ "quoted" \\ \r\n // {braces} {0} %s ; @group(0) \u2028 \u202e 😀'


def test_print_writes_what_python_would(device, capsys):
    @cb.kernel
    def show(x, y, z):
        i = cb.ABSOLUTE_POS
        if i % 50 == 1:
            print("unit", i, x[i], y[i] > 0, z[0])
            print(f"{i:04d}: {y[i]:.3f}", y[i], sep="|")

    x, y = np.arange(-60, 68, dtype=np.int32), np.arange(-8, 24, 0.25, dtype=np.float32)
    run(show[2, 64], device, x, y, np.array([2**32 - 1], np.uint32))
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 6
    for i in (1, 51, 101):
        first = lines.index(f"unit {i} {x[i]} {y[i] > 0} 4294967295")
        assert lines.index(f"{i:04d}: {y[i]:.3f}|{y[i]}") > first
    device.sync()
    assert capsys.readouterr().out == ""


@pytest.mark.needs("i64", "f64")
def test_print_keeps_64_bits(device, capsys):
    @cb.kernel
    def show(whole, real):
        print(whole[0], real[0])

    run(show.over(1), device, np.array([-(2**62) - 1]), np.array([0.1 + 0.2]))
    assert capsys.readouterr().out == f"{-(2**62) - 1} {0.1 + 0.2}\n"


def test_launches_print_in_order_and_a_flood_says_what_it_lost(device, capsys):
    @cb.kernel
    def count(x, base):
        print(base + cb.ABSOLUTE_POS)

    x = cb.zeros(1, device=device)
    for base in range(3):
        count.over(1)(x, base)
    device.sync()
    assert capsys.readouterr().out == "0\n1\n2\n"
    run(count.over(30_000), device, x, 0)
    lines = capsys.readouterr().out.splitlines()
    if len(lines) != 30_000:
        assert "dropped" in lines.pop()
    assert len(set(lines)) == len(lines) > 1000
    assert set(lines) <= set(map(str, range(30_000)))


def test_text_stays_text(device, capsys):
    @cb.kernel
    def speak(x):
        cb.comment(AWKWARD)
        print(AWKWARD, x[0])
        assert x[0] == 1, AWKWARD

    run(speak[1, 1], device, np.ones(1, np.int32))
    assert capsys.readouterr().out == f"{AWKWARD} 1\n"
    with pytest.raises(AssertionError) as caught:
        run(speak[1, 1], device, np.zeros(1, np.int32))
    assert AWKWARD in str(caught.value)


SOURCE = """
import cubelet as cb

@cb.func
def main(var, fn):
    return var + fn

@cb.kernel
def {name}(array, f32, __x, 名前):
    workgroup, _ = cb.shared(8, cb.i32), cb.local(2, cb.i32)
    loop = cb.UNIT_POS
    _[loop % 2] = array[loop]
    workgroup[loop] = main(_[0] + _[1], __x)
    cb.sync_cube()
    \u03b1 = workgroup[7 - loop]
    f32[loop] = \u03b1 + 名前[0]
"""


@pytest.mark.parametrize("name", ["filter", "min", "核"])
def test_names_and_paths_that_a_shader_could_not_hold(device, tmp_path, name):
    path = tmp_path / 'a "b" *' / "c\\d\re é.py"
    path.parent.mkdir()
    path.write_text(SOURCE.format(name=name), encoding="utf-8")
    kernel = runpy.run_path(str(path))[name]
    x, out = np.arange(8, dtype=np.int32), np.zeros(8, np.int32)
    run(kernel[1, 8], device, x, out, 10, np.array([100], np.int32))
    assert_array_equal(out, x[::-1] + 110)
