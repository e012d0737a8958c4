"""Options and printing that the commands share."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from guardrail.guard import Chat, Guard
from guardrail.policy import Policy, changed
from guardrail.verdict import Verdict

PolicyOption = Annotated[Path | None, typer.Option("--policy", help="A policy file (TOML).")]
ClassifierOption = Annotated[
    list[str] | None,
    typer.Option("--classifier", help="A model folder, hub id or URL in place of the bundled model. May be repeated."),
]
DeviceOption = Annotated[str, typer.Option("--device", help="auto, cpu, cuda, cuda:N or mps.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]

_CHATS_A_STEP = 256
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Text with the characters that would drive a terminal written as escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup in what it is given."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(text: str, style: str = "", *, stderr: bool = False, end: str = "\n") -> None:
    console(stderr=stderr).print(Text(printable(text), style), soft_wrap=True, end=end)


def complain(text: str) -> None:
    say(text, "red", stderr=True)


def show_table(title: str, columns: list[str], rows: list[list[str]]) -> None:
    table = Table(title=Text(printable(title)), title_justify="left", box=None, pad_edge=False)
    for column in columns:
        table.add_column(Text(printable(column)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console().print(table)


def excerpt(text: str, length: int = 100) -> str:
    line = " ".join(text.split())
    return line if len(line) <= length else line[: length - 1] + "…"


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """A bar on standard error, and a function to tell it the task, the steps done and the total (0: unknown)."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    errors = console(stderr=True)
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task("", total=None)
        yield lambda title, done, total: bar.update(
            task, description=printable(title), completed=done, total=total or None
        )


def check_all(guard: Guard, chats: Sequence[Chat], title: str) -> list[Verdict]:
    """`check_many`, with a progress bar."""
    verdicts: list[Verdict] = []
    with progress() as report:
        for start in range(0, len(chats), _CHATS_A_STEP):
            report(title, start, len(chats))
            verdicts += guard.check_many(chats[start : start + _CHATS_A_STEP])
    return verdicts


def load_policy(path: Path | None) -> Policy:
    return Policy.from_file(path) if path else Policy()


def make_guard(policy: Policy, classifiers: list[str] | None, device: str, **options: Any) -> Guard:
    source = None if not classifiers else classifiers[0] if len(classifiers) == 1 else classifiers
    return Guard(policy, classifier=source, device=device, **options)


def offline_guard(policy: Path | None, classifiers: list[str] | None, device: str, **options: Any) -> Guard:
    """A guard for work on files: it enforces, has time for a slow model, and stops on a failed check."""
    loaded = load_policy(policy)
    patient = changed(loaded, mode="enforce", on_error="raise", deadline=max(loaded.deadline, 600))
    return make_guard(patient, classifiers, device, **options)
