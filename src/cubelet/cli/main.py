"""The subcommands and their options."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.filesize import decimal

from cubelet.cli import info as info_command
from cubelet.cli import measure, show
from cubelet.errors import CubeletError
from cubelet.runtime import cache as disk_cache
from cubelet.runtime import registry

app = typer.Typer(
    help="Compute kernels written once in Python, for every device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _console(stderr: bool = False) -> Console:
    # Names of devices, files and kernels are text, never markup.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


@contextmanager
def _errors_in_brief() -> Iterator[None]:
    try:
        yield
    except CubeletError as error:
        _console(stderr=True).print(f"{type(error).__name__}: {error}", soft_wrap=True)
        raise typer.Exit(1) from None


@app.command()
def info() -> None:
    """List each device with its features and limits, and say why any is missing."""
    with _errors_in_brief():
        info_command.describe_devices(_console())


@app.command()
def bench(
    devices: Annotated[
        list[str] | None, typer.Argument(help="By default, the CPU and every real GPU.")
    ] = None,
) -> None:
    """Measure the bandwidth, arithmetic rate and launch cost of each device."""
    with _errors_in_brief():
        chosen = [registry.device(name) for name in devices or ()] or [
            device
            for device in registry.devices()
            if not device.is_software and device.target.language != "check"
        ]
        measure.report(chosen, _console(), _console(stderr=True))


@app.command("show", context_settings={"allow_interspersed_args": False})
def show_kernels(
    script: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    arguments: Annotated[list[str] | None, typer.Argument(help="For the script.")] = None,
    ir: Annotated[bool, typer.Option("--ir", help="Print the IR instead of the code.")] = False,
) -> None:
    """Run a script, and print the generated code of each kernel that it launches."""
    with _errors_in_brief():
        show.run_script(script, arguments or [], ir, _console())


@app.command()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove every entry.")] = False,
) -> None:
    """Show the size of the disk cache of compiled code and tuning results."""
    if clear:
        disk_cache.clear()
    folder, entries, nbytes = disk_cache.usage()
    _console().print(f"{folder}: {entries} entries, {decimal(nbytes)}", soft_wrap=True)
