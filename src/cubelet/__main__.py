"""`python -m cubelet` is the `cubelet` command."""

from cubelet.cli.main import app

app(prog_name="cubelet")
