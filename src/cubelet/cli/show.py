"""`cubelet show`."""

from __future__ import annotations

import runpy
import sys
from pathlib import Path

from rich.console import Console
from rich.syntax import Syntax

from cubelet.compiler import Compiled
from cubelet.launch import observers

_HIGHLIGHTED = ("wgsl", "ptx", "llvm")  # SPIR-V is binary, so its IR stands in.


def run_script(script: Path, arguments: list[str], as_ir: bool, console: Console) -> None:
    """Runs it as `python SCRIPT` would, and prints each variant at its first launch."""
    shown: set[object] = set()

    def show(launch: observers.Observed) -> None:
        program = launch.dispatch.program
        if program not in shown:
            shown.add(program)
            _print(program.compiled, as_ir, console)
        launch.run()

    sys.argv = [str(script), *arguments]
    sys.path.insert(0, str(script.resolve().parent))
    with observers.observing(show):
        runpy.run_path(str(script), run_name="__main__")
    if not shown:
        console.print(f"{script} launched no kernel.")


def _print(compiled: Compiled, as_ir: bool, console: Console) -> None:
    language = compiled.kernel.target.language
    if as_ir or language not in _HIGHLIGHTED:
        heading, text = f"IR for {language}", compiled.ir
    else:
        heading, text = language, compiled.code
    console.print(f"# {compiled.kernel.name} ({heading})", style="bold", soft_wrap=True)
    lexer = "llvm" if heading != language else language
    console.print(Syntax(text, lexer, background_color="default").highlight(text), soft_wrap=True)
