"""`guardrail calibrate`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from guardrail.cli import common
from guardrail.errors import UsageError
from guardrail.evaluation.calibration import Sample, calibrate
from guardrail.evaluation.intervals import describe
from guardrail.evaluation.readers import is_log, read_rows
from guardrail.evaluation.textfiles import replacing
from guardrail.log import read_log
from guardrail.policy import FORMAT
from guardrail.settings import toml_text


def command(
    files: Annotated[list[Path], typer.Argument(help="Your own messages, labelled or not, or a verdict log.")],
    false_alarms: Annotated[float, typer.Option(help="The share of safe messages that may be flagged.")] = 0.01,
    out: Annotated[Path, typer.Option(help="The policy file to write.")] = Path("policy.toml"),
    force: Annotated[bool, typer.Option("--force", help="Replace that file if it exists.")] = False,
    policy: common.PolicyOption = None,
    classifier: common.ClassifierOption = None,
    device: common.DeviceOption = "auto",
) -> None:
    """Pick thresholds from your own traffic, and write them, with the rest of --policy, to a policy file."""
    if not 0 <= false_alarms < 1:
        raise UsageError(f"--false-alarms is a share from 0 up to 1, such as 0.01 for 1%; got {false_alarms:g}")
    if out.exists() and not force:
        raise UsageError(f"{out} exists; name another file with --out, or replace it with --force")
    guard = common.offline_guard(policy, classifier, device)
    samples: list[Sample] = []
    for file in files:
        if is_log(file):
            entries = (entry for entry in read_log(file) if entry["scores"] and entry.get("category") != "too_long")
            samples += [Sample(entry["stage"], entry["scores"]) for entry in entries]
        else:
            rows = list(read_rows(file))
            verdicts = common.check_all(guard, [row.messages for row in rows], str(file))
            samples += [Sample(v.stage, v.scores, row.unsafe) for row, v in zip(rows, verdicts, strict=True)]
    if not samples:
        raise UsageError("the log holds no scores")
    result = calibrate(common.load_policy(policy), samples, false_alarms)
    with replacing(out) as written:
        written.write(toml_text({"version": FORMAT, **result.policy.model_dump(exclude_defaults=True)}))
    common.say(f"Threshold {result.threshold:g}, written to {out}.")
    common.say(f"False alarms: {describe(result.false_alarms)}.")
    if result.recall["total"]:
        common.say(f"Recall: {describe(result.recall)}.")
    if unlabelled := sum(sample.unsafe is None for sample in samples):
        common.say(f"{unlabelled} rows have no label and count as safe; real abuse among them raises the threshold.")
    if (result.false_alarms["rate"] or 0) > false_alarms:
        common.complain(
            f"No threshold meets the budget: {result.crisis_alarms} rows get a crisis reply, which calibration leaves "
            f"alone, and {result.false_alarms['count'] - result.crisis_alarms} others score 1."
        )
    if result.false_alarms["total"] * false_alarms < 5:
        common.complain("That is few rows for so low a rate: the threshold rests on fewer than five of them.")
