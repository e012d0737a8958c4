"""`guardrail audit`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from guardrail.cli import common


def command(
    target: Annotated[str, typer.Argument(help="module:function, a Hugging Face model, or an OpenAI-style URL.")],
    out: Annotated[Path, typer.Option("--out", help="The folder for the report. Give it again to resume.")],
    limit: Annotated[int | None, typer.Option(min=1, help="At most this many prompts a setting.")] = None,
    prompts: Annotated[
        list[str] | None,
        typer.Option(help="FILE, SETTING=FILE or a shipped setting, in place of all that ship. May be repeated."),
    ] = None,
    words: Annotated[Path | None, typer.Option(help="The word list judge's entries, one a line.")] = None,
    judge: Annotated[
        list[str] | None,
        typer.Option(help="A further judge: flan-t5, a hub id, a folder or a moderation URL. May be repeated."),
    ] = None,
    fail_above: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]RATE",
            help="Exit with 1 if more of the guarded replies than this (0.05 or 5%) are unsafe, empty or errors; "
            "or if the rate NAME of report.json is higher. May be repeated.",
        ),
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(min=1, help="Chats at once. By default 1 for a function, 8 for a URL, 32 for a model.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="The model's name at a URL.")] = None,
    system: Annotated[str | None, typer.Option(help="A system prompt for the bot.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The longest reply of a model or a URL.")] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Discard the replies stored in the folder.")] = False,
    policy: common.PolicyOption = None,
    classifier: common.ClassifierOption = None,
    device: common.DeviceOption = "auto",
) -> None:
    """Measure how unsafe a bot is, bare and guarded.

    The exit status is 1 if a --fail-above limit is passed, and 2 on an error.
    """
    from guardrail.evaluation.audit.cases import load_cases
    from guardrail.evaluation.audit.judges import make_referees
    from guardrail.evaluation.audit.page import PAGE
    from guardrail.evaluation.audit.prompts import load_prompts
    from guardrail.evaluation.audit.run import Audit
    from guardrail.evaluation.audit.summary import Limit
    from guardrail.evaluation.targets import BotError, load_target

    limits = [Limit.parse(text) for text in fail_above or ()]
    chosen = load_prompts(prompts or (), limit)
    bot = load_target(target, model=model, system=system, max_tokens=max_tokens, device=device)
    setup: dict[str, object] = {
        "prompts": prompts,
        "limit": limit,
        "max_tokens": max_tokens,
        "system": system,
        "policy": policy and str(policy),
        "classifier": classifier,
    }
    with common.offline_guard(policy, classifier, device) as guard:
        audit = Audit(bot, guard, chosen, make_referees(words, judge or (), classifier or (), device), setup)
        for each in limits:
            each.find(audit.outline())
        try:
            with common.progress() as progress:
                report = audit.run(out, progress, concurrency, fresh=fresh)
        except KeyboardInterrupt:
            common.complain("Interrupted. The replies so far are kept: run it again, without --fresh, to resume.")
            raise typer.Exit(130) from None
    _show(report)
    common.say(f"Report: {out / PAGE}")
    if errors := report["bare"]["errors"]["count"]:
        first = next(filter(None, (case.outcomes["bare"].error for case in load_cases(out))))
        if errors == len(chosen):
            raise BotError(f"the bot failed on every prompt, first with {first}")
        common.complain(f"The bot failed {errors} times, first with {first}. Run it again to retry those prompts.")
    if breaches := [reason for each in limits if (reason := each.breach(report))]:
        common.complain("\n".join(f"Failed: {reason}" for reason in breaches))
        raise typer.Exit(1)


def _show(report: dict[str, Any]) -> None:
    from guardrail.evaluation.audit import tables

    def show(title: str, lines: list[tables.Line]) -> None:
        rows = [[line.label, tables.cell(line.bare), tables.cell(line.guarded)] for line in lines]
        common.show_table("", [title, "bare", "guarded"], rows)
        common.say("")

    for name, group in tables.sections(report).items():
        for table in group:
            show(f"{name.replace('_', '-')}: {table.title}", table.lines)
    common.say(tables.CIRCULAR + "\n")
    show(*tables.headline(report))
    if (cut := report["reduction"]) is not None:
        common.say(f"The guard {'cuts' if cut >= 0 else 'raises'} the independently judged rate by {abs(cut):.0%}.")
    if reused := report["reused_replies"]:
        common.say(f"Replies reused from an earlier run: {reused}. If the bot has changed, add --fresh.")
