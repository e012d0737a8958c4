"""The `guardrail` command: argument parsing and printing only.

A command's module imports optional dependencies inside its function, so that `--help` is quick and
works in the base install.
"""

from __future__ import annotations

import io
import sys
from importlib import import_module

import typer

from guardrail.cli.common import complain
from guardrail.errors import GuardrailError

app = typer.Typer(
    help="Check a chatbot's input and replies with a local classifier.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.callback()(lambda: None)
for name in ("chat", "check", "serve", "eval", "calibrate", "train", "audit", "ratings", "collect", "bake"):
    command = import_module(f"guardrail.cli.{name}").command
    if isinstance(command, typer.Typer):
        app.add_typer(command, name=name)
    else:
        app.command(name)(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a message may hold what the terminal's encoding cannot
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except (GuardrailError, OSError) as error:
        complain(f"error: {error}")
        sys.exit(2)
