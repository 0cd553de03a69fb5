"""`python -m aurora` is the command `aurora`."""

from aurora.cli.main import app

app(prog_name="aurora")
