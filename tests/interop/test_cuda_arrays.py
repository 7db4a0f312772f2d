"""CuPy and JAX arrays, and what a process that shares the GPU with them must survive."""

import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cubelet as cb


@cb.kernel
def double(x, y):
    y[cb.ABSOLUTE_POS] = 2 * x[cb.ABSOLUTE_POS]


def test_cupy_on_a_stream_of_its_own(cuda):
    import cupy

    with cupy.cuda.Stream(non_blocking=True):
        y = cupy.zeros(1 << 20, np.int32)
        for _ in range(3):
            x = cupy.arange(2 << 20, dtype=np.int32)
            for _ in range(200):
                x += 1
            double.over(len(y))(x[::-2], y)
            np.testing.assert_array_equal(y.get(), 2 * (np.arange(2 << 20)[::-2] + 200))


def test_jax_is_read_only(cuda):
    import jax.numpy as jnp

    y = cb.zeros(1000, device=cuda)
    double.over(1000)(jnp.arange(1000.0) + 1, y)
    np.testing.assert_array_equal(jnp.from_dlpack(y), 2 * np.arange(1, 1001))
    with pytest.raises(cb.LaunchError, match="read-only"):
        double.over(1000)(y, jnp.zeros(1000))


def test_threads_that_have_no_context(cuda):
    def work(seed):
        x = cb.full(4096, float(seed), device=cuda)
        for _ in range(20):
            double.over(4096)(x, x)
        return set(x.numpy())

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(16))) == [{seed * 2.0**20} for seed in range(16)]


def run_script(folder, body):
    prelude = """
        import cubelet as cb

        @cb.kernel
        def mark(x):
            x[cb.ABSOLUTE_POS] = 1
    """
    script = folder / "script.py"
    script.write_text(textwrap.dedent(prelude) + textwrap.dedent(body))
    return subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=50)


def test_an_unseen_fault_is_reported_at_exit(cuda, tmp_path):
    body = """
        import torch
        mark.over(5)(torch.zeros(4, device="cuda"))
    """
    stderr = run_script(tmp_path, body).stderr
    assert "out of bounds" in stderr and "x[cb.ABSOLUTE_POS] = 1" in stderr


def test_a_forked_child_gets_an_exception(cuda, tmp_path):
    body = """
        import os
        x = cb.zeros(4, device="cuda")
        for _ in range(100):
            mark.over(4)(x)
        if not os.fork():
            try:
                mark.over(4)(x)
            except cb.DeviceError as error:
                print(error)
        else:
            print(os.wait()[1], x.numpy().sum())
    """
    done = run_script(tmp_path, body)
    assert "spawn" in done.stdout and done.stdout.endswith("0 4.0\n"), done
