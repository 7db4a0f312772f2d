import os
import subprocess
import sys


def test_it_matches_scipy_though_a_worker_is_killed():
    command = [sys.executable, "examples/dask_stencil.py", "--size", "256", "--kill"]
    environment = os.environ | {"CUBELET_DEVICE": "cpu"}
    output = subprocess.check_output(command, env=environment, text=True, timeout=120)
    assert "killed a worker" in output
    assert float(output.split()[-1]) < 1e-5
