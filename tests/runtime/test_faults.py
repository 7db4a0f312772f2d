import gc
import subprocess
import sys

import pytest

import cubelet as cb
from cubelet.launch import observers

NEVER_SYNCED = """
import cubelet as cb

@cb.kernel
def overrun(x):
    print("reached", len(x))
    x[len(x)] = 1

overrun[1, 1](cb.zeros(3, device="vulkan"))
"""


def test_a_fault_that_nothing_asks_for_is_reported_at_exit(tmp_path):
    script = tmp_path / "never_synced.py"
    script.write_text(NEVER_SYNCED)
    ended = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert ended.stdout == "reached 3\n"
    assert "a kernel faulted" in ended.stderr and "x[len(x)] = 1" in ended.stderr


def test_a_fault_outlives_its_kernel(device):
    def launch_and_drop():
        @cb.kernel
        def overrun(x):
            x[len(x)] = 1

        overrun[1, 1](cb.zeros(3, device=device))

    with pytest.raises(IndexError, match="overrun"):
        launch_and_drop()
        gc.collect()
        device.sync()


@pytest.mark.parametrize("device", ["vulkan"], indirect=True)
@pytest.mark.parametrize("earlier_launches", [0, 40])
def test_a_fault_on_foreign_arrays_is_raised_by_the_next_launch(device, earlier_launches):
    @cb.kernel
    def store(x, index):
        x[index] = 1

    x = cb.zeros(3, device=device)
    for _ in range(earlier_launches):
        store[1, 1](x, 0)
    with observers.on_behalf_of([object()]):
        store[1, 1](x, 3)
    device.wait()  # As the other library would.
    with pytest.raises(IndexError):
        store[1, 1](x, 0)
