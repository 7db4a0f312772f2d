"""A wheel, and an install from git, each work in a new environment with no compiler."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.test_docs import ROOT, code_of


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_the_command_and_the_readme(source, tmp_path):
    binaries, pip = tmp_path / "env" / "bin", (sys.executable, "-m", "pip")
    run(sys.executable, "-m", "venv", "--without-pip", binaries.parent)
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        (package,) = tmp_path.glob("*.whl")
    (binaries / "git").symlink_to(shutil.which("git"))
    bare = {"env": os.environ | {"PATH": str(binaries), "PYTHONPATH": ""}, "cwd": tmp_path}
    run(*pip, "--python", binaries / "python", "install", "--no-compile", package, **bare)

    assert "The default device is" in run(binaries / "cubelet", "info", **bare)
    (tmp_path / "first.py").write_text(code_of(ROOT / "README.md") + "print(cb.__file__)")
    assert run(binaries / "python", "first.py", **bare).startswith(str(tmp_path))
    assert list(binaries.parent.rglob("cubelet/interop/web_runtime.js"))
