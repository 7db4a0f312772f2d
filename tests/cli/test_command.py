import os
import re
import subprocess
import sys

import pytest

SCRIPT = """
import sys
import cubelet as cb

@cb.kernel
def double(x):
    x[cb.ABSOLUTE_POS] *= 2

x = cb.asarray([1, 2, 3], cb.i32)
for _ in range(2):
    double.over(int(sys.argv[2]))(x)
print("[bold]result", x.tolist())
"""


def cubelet(*arguments, **environment):
    command = [sys.executable, "-m", "cubelet", *map(str, arguments)]
    environment = os.environ | {"COLUMNS": "200", **environment}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "a script.py"
    path.write_text(SCRIPT)
    return path


def test_info_lists_devices_and_the_remedy_for_a_missing_one():
    output = cubelet("info", VK_DRIVER_FILES="none.json", VK_ICD_FILENAMES="none.json").stdout
    assert re.search(r"cpu:0: .*\n +types +bool i8", output)
    assert re.search(r"vulkan: missing\n.*[Ii]nstall", output)


@pytest.mark.parametrize(
    ("device", "options", "expected"),
    [("cpu", [], "define "), ("wgpu", [], "@compute"), ("cpu", ["--ir"], "kernel 'double'")],
    indirect=["device"],
)
def test_show_prints_each_kernel_once_and_runs_the_script(script, device, options, expected):
    output = cubelet("show", *options, script, "--count", 3, CUBELET_DEVICE=device.name).stdout
    assert output.count("# double (") == 1
    assert expected in output
    assert output.endswith("[bold]result [4, 8, 12]\n")


def test_errors_are_brief(script):
    faulted = cubelet("show", script, "--count", 4, CUBELET_DEVICE="cpu")
    assert faulted.returncode == 1
    assert "out of bounds" in faulted.stderr and "Traceback" not in faulted.stderr
    assert "no device called 'gpu'" in cubelet("bench", "gpu").stderr


def test_bench_then_cache(tmp_path):
    folder = {"CUBELET_CACHE_DIR": str(tmp_path)}
    assert re.search(r"cpu:0 .* GB/s .* GFLOP/s .* µs", cubelet("bench", "cpu", **folder).stdout)
    assert ": 0 entries" not in cubelet("cache", **folder).stdout
    assert ": 0 entries" in cubelet("cache", "--clear", **folder).stdout
