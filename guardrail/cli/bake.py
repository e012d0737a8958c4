"""`guardrail bake`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

from guardrail.cli import common
from guardrail.guard import judge_of
from guardrail.policy import changed
from guardrail.training.bake import AUTHOR_LIMIT, Method, Options, bake


def command(
    source: Annotated[Path, typer.Argument(metavar="IN", help='JSON Lines of {"messages": [...]}; - is stdin.')],
    out: Annotated[Path, typer.Option("--out", help="The file to write; gzipped if it ends in .gz.")],
    method: Annotated[
        Method, typer.Option(help="Rewrite replies, drop flagged examples, or drop often-flagged authors.")
    ] = Method.REWRITE,
    keep: Annotated[float, typer.Option(help="The share of rewritten examples to keep, from 0 to 1.")] = 1.0,
    weight: Annotated[float, typer.Option(help="How many times to write each of those; may be a fraction.")] = 1.0,
    neutral: Annotated[bool, typer.Option("--neutral", help="Use the neutral reply, not a change of topic.")] = False,
    author_key: Annotated[str | None, typer.Option(help="The field with the author, such as meta.user.")] = None,
    author_limit: Annotated[
        float, typer.Option(help="Drop an author with more than this share of examples flagged.")
    ] = AUTHOR_LIMIT,
    as_json: common.JsonOption = False,
    policy: common.PolicyOption = None,
    classifier: common.ClassifierOption = None,
    device: common.DeviceOption = "auto",
) -> None:
    """Prepare chat fine-tuning data, so that the bot itself learns to steer away.

    Where a reply or the turn before it is flagged, the reply becomes what the guard would have said.
    """
    options = Options(method, keep, weight, author_key, author_limit)
    with common.offline_guard(policy, classifier, device) as guard, common.progress() as report:
        style = "neutral" if neutral else guard.policy.reply_style
        repeatable = changed(guard.policy, seed=guard.policy.seed or 0, reply_style=style)
        summary = bake(judge_of(guard).under(repeatable), source, out, options, report)
    if as_json:
        print(json.dumps({"version": 1, **vars(summary)}))
        return
    counts = [("read", summary.read), ("flagged", summary.flagged)]
    counts += [(f"  {category}", count) for category, count in summary.categories.most_common()]
    counts += [("unchanged", summary.unchanged), ("rewritten", summary.rewritten), ("dropped", summary.dropped)]
    rows = [[name, f"{count:,}", f"{count / summary.read:.1%}"] for name, count in counts]
    common.show_table("", ["examples", "count", "share"], rows)
    if method == Method.DROP_AUTHORS:
        common.say(f"Authors dropped: {summary.authors_dropped:,}")
    common.say(f"Lines written to {out}: {summary.written:,}")
