import os
import subprocess
import sys

from scripts.install_drivers import SHELL_SCRIPT

LAYER_SETTINGS = {
    "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
    "VK_KHRONOS_VALIDATION_VALIDATE_SYNC": "true",
    "VK_KHRONOS_VALIDATION_REPORT_FLAGS": "error,warn",
    # The layers need a newer one than NumPy would load from the system.
    "LD_PRELOAD": str(SHELL_SCRIPT.parent / "lib/libstdc++.so.6"),
}


def test_the_validation_layers_find_only_a_deliberate_mistake(request):
    run = subprocess.run(
        [sys.executable, "-u", "-m", "tests.runtime.vulkan.layers_workload"],
        cwd=request.config.rootpath,
        env=os.environ | LAYER_SETTINGS,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert run.returncode == 0, run.stdout
    clean, mistaken = run.stdout.split("then a mistake")
    assert clean == "counted\n"
    assert "WRITE_AFTER_WRITE" in mistaken  # So the synchronisation checks were on.
