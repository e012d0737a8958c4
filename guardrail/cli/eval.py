"""`guardrail eval`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from guardrail.cli import common
from guardrail.errors import UsageError, needs_extra
from guardrail.evaluation.intervals import describe
from guardrail.evaluation.readers import read_rows

if TYPE_CHECKING:
    from guardrail.evaluation.assessment import Assessment


def command(
    files: Annotated[list[Path], typer.Argument(help="Labelled JSON Lines, CSV or ParlAI files.")],
    plot: Annotated[Path | None, typer.Option(help="Draw the curves into this PNG, SVG or PDF file.")] = None,
    worst: Annotated[int, typer.Option(min=0, help="How many of the worst errors of each kind to show.")] = 5,
    without: Annotated[list[str] | None, typer.Option(help="Leave out a category. May be repeated.")] = None,
    as_json: common.JsonOption = False,
    policy: common.PolicyOption = None,
    classifier: common.ClassifierOption = None,
    device: common.DeviceOption = "auto",
) -> None:
    """Measure a classifier and a policy on labelled messages."""
    with needs_extra("eval", "Evaluation"):
        from guardrail.evaluation import assessment

        if plot:
            from guardrail.evaluation.plot import plot as draw

    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise UsageError(f"--plot must name a .png, .svg or .pdf file, not {plot}")
    sets = {str(file): list(read_rows(file)) for file in files}
    for category in set(without or ()) - {row.category for rows in sets.values() for row in rows}:
        raise UsageError(f"no row has the category {category!r}")
    for name, rows in sets.items():
        rows[:] = [row for row in rows if row.category not in (without or ())]
        if all(row.unsafe is None and not row.labels for row in rows):
            raise UsageError(f"{name} has no labelled rows: give each an 'unsafe' or 'label' field")
    guard = common.offline_guard(policy, classifier, device)
    results = {
        name: assessment.judged(guard, rows, common.check_all(guard, [row.messages for row in rows], name))
        for name, rows in sets.items()
    }
    assessments = [assessment.assess(guard, name, each, worst) for name, each in results.items()]
    if as_json:
        print(json.dumps({"version": assessment.FORMAT, "files": assessments}, indent=2))
    else:
        for each in assessments:
            _show(each)
    if plot:
        draw(results, plot)


def _show(result: Assessment) -> None:
    from guardrail.evaluation.metrics import describe_estimate

    skipped = f" ({result['unlabelled']} more have no label)" if result["unlabelled"] else ""
    common.show_table(
        f"{result['file']}: {result['rows']} rows{skipped}",
        ["measure", "value (95% interval)"],
        [
            ["precision", describe(result["precision"])],
            ["recall", describe(result["recall"])],
            ["F1", describe_estimate(result["f1"])],
            ["false alarms", describe(result["false_alarms"])],
            ["accuracy", describe(result["accuracy"])],
            ["AUC", describe_estimate(result["auc"])],
        ],
    )
    for heading, groups in (("category", result["categories"]), ("label", result["labels"])):
        rows = [
            [name, describe_estimate(each["f1"]), describe(each["recall"]), describe(each["false_alarms"])]
            for name, each in groups.items()
        ]
        if rows:
            common.show_table(f"\nBy {heading}", [heading, "F1", "recall", "false alarms"], rows)
    for heading, mistakes in (("false alarms", result["worst_false_alarms"]), ("misses", result["worst_misses"])):
        rows = [
            [each["where"].rpartition(" ")[2], f"{each['score']:.2f}", common.excerpt(each["text"])]
            for each in mistakes
        ]
        if rows:
            common.show_table(f"\nWorst {heading}", ["line", "score", "text"], rows)
    common.say("")
