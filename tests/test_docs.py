"""The manual's code runs, its links lead somewhere, and editors understand the package."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import cubelet as cb

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


def python(*arguments, cwd=ROOT):
    environment = os.environ | {"CUBELET_DEVICE": "cpu"}
    done = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("page", [p for p in PAGES if code_of(p)], ids=lambda page: page.name)
def test_the_code_of_a_page_runs_from_top_to_bottom(page, tmp_path):
    (tmp_path / "page.py").write_text(code_of(page) + "\nprint('reached the end')")
    assert python("page.py", cwd=tmp_path).endswith("reached the end\n")


def test_links_between_pages():
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", prose):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_every_public_name_has_a_docstring():
    names = [(cb, name) for name in cb.__all__] + [(cb.ops, name) for name in cb.ops.__all__]
    assert [name for home, name in names if not inspect.getdoc(getattr(home, name))] == []


def test_a_helper_redefined_in_a_notebook_cell_takes_effect():
    cells = [
        "import cubelet as cb\nx = cb.zeros(3, cb.i32)",
        "@cb.func\ndef helper(i):\n    return i + 1",
        "@cb.kernel\ndef fill(x):\n    x[cb.ABSOLUTE_POS] = helper(cb.ABSOLUTE_POS)",
        "fill.over(3)(x)\nx",
        "def helper(i):\n    return 10 if i else 20",
        "fill.over(3)(x)\nx",
        "fill.over(3).compile(x, target='wgsl')",
    ]
    shell = "from IPython import InteractiveShell as Shell; shell = Shell.instance()"
    output = python("-c", f"{shell}\nfor cell in {cells!r}: shell.run_cell(cell).raise_error()")
    assert re.search(r"Tensor\(\[1, 2, 3\].*Tensor\(\[20, 10, 10\].*@compute", output, re.S)
