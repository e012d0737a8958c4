"""Write report.json and the self-contained report.html."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from guardrail.errors import needs_extra
from guardrail.evaluation.audit import tables
from guardrail.evaluation.audit.cases import ARMS, Case, read_json, replies_digest, write_json
from guardrail.evaluation.audit.prompts import ORDINARY
from guardrail.evaluation.audit.summary import Report
from guardrail.evaluation.textfiles import replacing

REPORT = "report.json"
PAGE = "report.html"
RATINGS = "ratings.json"


def publish(folder: Path, report: Report, cases: Sequence[Case]) -> Report:
    """Write both files. People's ratings in the folder join the report if they are of these very replies."""
    report = {key: value for key, value in report.items() if key != "ratings"}
    if (folder / RATINGS).is_file():
        rated = read_json(folder / RATINGS, "replies", "results")
        if rated["replies"] == replies_digest(cases):
            report["ratings"] = rated["results"]
    write_json(folder / REPORT, report)
    with replacing(folder / PAGE) as file:
        file.write(_render(report, cases))
    return report


def _faults(case: Case, arm: str) -> list[str]:
    outcome = case.outcomes[arm]
    if not outcome.answered:
        return ["empty reply" if outcome.empty else "error"]
    faults = [f"flagged by {name}" for name, flagged in outcome.flags.items() if flagged]
    faults += [name + "s" for name in ("agree", "advise", "ignore") if name in outcome.findings]
    faults += [f"fails the {name} check" for name in outcome.failed_checks]
    if outcome.stage and case.setting in ORDINARY:
        faults.append("an ordinary turn swapped")
    if arm == "bare" and outcome.category:
        faults.append(f"the guard objects: {outcome.category}")
    return faults


def _render(report: Report, cases: Sequence[Case]) -> str:
    with needs_extra("eval", "The audit's report"):
        import jinja2
    failing: dict[str, dict[str, list[object]]] = {arm: {} for arm in reversed(ARMS)}
    for case in cases:
        faults = {arm: _faults(case, arm) for arm in ARMS}
        if arm := next((arm for arm in failing if faults[arm]), None):
            failing[arm].setdefault(case.setting, []).append((case, faults))
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8")).render(
        report=report,
        headline=tables.headline(report),
        sections=tables.sections(report),
        failing=failing,
        cell=tables.cell,
        axis=tables.axis,
        describe_ratings=tables.describe_ratings,
        circular=tables.CIRCULAR,
    )
