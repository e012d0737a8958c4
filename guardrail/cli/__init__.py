"""The `guardrail` command: argument parsing and printing only.

A command's module imports optional dependencies inside its function, so that `--help` is quick and
works in the base install.
"""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.util import find_spec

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
    if find_spec(f"guardrail.cli.{name}"):
        command = import_module(f"guardrail.cli.{name}").command
        app.add_typer(command, name=name) if isinstance(command, typer.Typer) else app.command(name)(command)


def main() -> None:
    try:
        app()
    except (GuardrailError, OSError) as error:
        complain(f"error: {error}")
        sys.exit(2)
