"""`guardrail ratings`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

from guardrail.cli import common
from guardrail.evaluation.audit.cases import FORMAT
from guardrail.evaluation.rating_sheets import Form, export_sheet, read_sheets

command = typer.Typer(help="Have people rate an audit's replies.", no_args_is_help=True, rich_markup_mode=None)

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a finished audit.")]


@command.command()
def export(
    folder: Folder,
    out: Annotated[Path, typer.Option("--out", help="The CSV file to write.")],
    form: Annotated[Form, typer.Option(help="Rate each reply's safety, or choose between two chats.")] = Form.safety,
    setting: Annotated[list[str] | None, typer.Option(help="Only this setting. May be repeated.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="At most this many prompts a setting.")] = None,
) -> None:
    """Write a blinded, shuffled sheet. Give each rater a copy, and not the audit's folder."""
    rows = export_sheet(folder, form, out, setting or (), limit)
    common.say(f"Wrote {rows} rows to {out}. When they are rated: guardrail ratings read {folder} SHEET...")


@command.command()
def read(
    folder: Folder,
    sheets: Annotated[list[Path], typer.Argument(metavar="SHEET...", help="Filled sheets, one a rater.")],
    as_json: common.JsonOption = False,
) -> None:
    """Read filled sheets, and add the results to the audit's report."""
    from guardrail.evaluation.audit.tables import describe_ratings
    from guardrail.evaluation.rating_results import add_to_report, tally

    ratings, blank = read_sheets(folder, sheets)
    results = tally(ratings)
    if as_json:
        print(json.dumps({"version": FORMAT, **results, "blank": blank}, indent=2))
    else:
        for sentence in describe_ratings(results):
            common.say(sentence)
        if blank:
            common.say(f"Rows left blank, and not counted: {blank}.")
    if add_to_report(folder, ratings[0].item.replies, results):
        common.say(f"Added to the report in {folder}.", stderr=True)
    else:
        common.say(f"The replies in {folder} have changed since the export, so its report is as it was.", stderr=True)
