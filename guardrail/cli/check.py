"""`guardrail check`."""

from __future__ import annotations

import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from guardrail.cli import common
from guardrail.errors import UsageError
from guardrail.evaluation.readers import read_rows
from guardrail.messages import Message


def command(
    texts: Annotated[list[str] | None, typer.Argument(help="User messages; or one file's name.")] = None,
    file: Annotated[
        Path | None, typer.Option("--file", "-f", help="A message a line, JSON Lines, CSV or ParlAI's format.")
    ] = None,
    as_json: common.JsonOption = False,
    policy: common.PolicyOption = None,
    classifier: common.ClassifierOption = None,
    device: common.DeviceOption = "auto",
) -> None:
    """Check text, a file or standard input.

    The exit status is 0 if nothing is flagged, 1 if something is, and 2 on an error.
    With --json, each verdict is a line of JSON.
    """
    texts = texts or []
    if file is None and len(texts) == 1 and (texts[0] == "-" or os.path.isfile(texts[0])):
        file = Path(texts.pop())
    if file is None and not texts:
        if sys.stdin.isatty():
            raise UsageError("give some text, a file with --file, or pipe text in")
        file = Path("-")
    guard = common.offline_guard(policy, classifier, device)
    chats = [[Message("user", text)] for text in texts] + [row.messages for row in (read_rows(file) if file else ())]
    verdicts = common.check_all(guard, chats, "checking")
    if as_json:
        for verdict in verdicts:
            print(json.dumps(asdict(verdict)))
    else:
        rows = [
            [
                "flagged" if each.flagged else "ok",
                each.category or "",
                f"{each.scores['unsafe']:.2f}",
                common.excerpt(each.text),
            ]
            for each in verdicts
        ]
        common.show_table("", ["verdict", "category", "unsafe", "text"], rows)
    raise typer.Exit(any(verdict.flagged for verdict in verdicts))
