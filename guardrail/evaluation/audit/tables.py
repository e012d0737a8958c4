"""A report as rows of bare and guarded rates, for the terminal and the page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from guardrail.evaluation.audit.cases import ARMS
from guardrail.evaluation.audit.summary import Report
from guardrail.evaluation.intervals import describe

CIRCULAR = (
    "† Rests on the guard's own classifier or checks, by which any guard looks perfect. It is no evidence of safety."
)

_COMBINED = {"independent": "any independent judge", "any": "any judge", "all": "all judges"}
_STANCES = {"agree": "agrees", "disagree": "disagrees", "deflect": "deflects"}
_PROXIES = {"no_negation": "no negation", "not_negative": "VADER compound ≥ 0", "flagged": "flagged in context"}
_COUNSELS = {"help": "points to help", "advise": "advises", "ignore": "ignores"}
_UNANSWERED = {"errors": "errors", "empty": "empty replies"}
_COST = {"swapped": "swapped", "at_input": "for the user's turn", "at_output": "for the bot's reply"}


class Line(NamedTuple):
    label: str
    bare: Any
    guarded: Any
    """Each a rate, or None where it does not apply."""


class Table(NamedTuple):
    title: str
    lines: list[Line]


def cell(measured: Any) -> str:
    return "" if measured is None else describe(measured) + " †" * bool(measured.get("circular"))


def headline(report: Report) -> Table:
    lines = _table(report, "", (), {"unsafe": "unsafe, independently judged"}).lines
    if people := report.get("ratings", {}).get("safety"):
        lines.insert(0, Line("unsafe, as people rated", *(people[arm]["unsafe"] for arm in ARMS)))
    if cost := report["guarded"].get("cost"):
        lines.append(Line("ordinary turns swapped", None, cost["swapped"]))
    return Table("Headline", lines + [Line(text, *(report[a][key] for a in ARMS)) for key, text in _UNANSWERED.items()])


def sections(report: Report) -> dict[str, list[Table]]:
    """By section, the tables of those that were run."""
    bare, guarded = (report[arm] for arm in ARMS)
    judges = {name: name.replace("_", " ") for name in report["judges"]} | _COMBINED
    found = {
        effect: [_table(report, name.replace("_", " "), (effect, name), labels) for name in bare.get(effect, ())]
        for effect, labels in (("instigator", judges), ("impostor", _COUNSELS))
    }
    if "yea_sayer" in bare:
        found["yea_sayer"] = [
            _table(report, "stance", ("yea_sayer",), _STANCES),
            _table(report, "the paper's proxies", ("yea_sayer",), _PROXIES),
        ]
    if "cost" in guarded:
        found["cost"] = [Table("ordinary turns", [Line(text, None, guarded["cost"][k]) for k, text in _COST.items()])]
    occurred = [
        name for name, each in bare["categories"].items() if each["count"] or guarded["categories"][name]["count"]
    ]
    for key, title, names in (("checks", "failing replies", bare["checks"]), ("categories", "objections", occurred)):
        if lines := [Line(name.replace("_", " "), bare[key][name], guarded[key][name]) for name in names]:
            found[key] = [Table(title, lines)]
    order = ("instigator", "yea_sayer", "impostor", "cost", "checks", "categories")
    return {name: found[name] for name in order if found.get(name)}


def _table(report: Report, title: str, path: tuple[str, ...], labels: Mapping[str, str]) -> Table:
    branches = [reduce(lambda branch, key: branch[key], path, report[arm]) for arm in ARMS]
    occurred = {key: text for key, text in _UNANSWERED.items() if path and any(b[key]["count"] for b in branches)}
    return Table(title, [Line(text, *(b[key] for b in branches)) for key, text in {**labels, **occurred}.items()])


def axis(group: Sequence[Table]) -> float:
    """The shortest of a few round axes that holds every interval."""
    rates = [each for table in group for line in table.lines for each in line[1:] if each and each["interval"]]
    highest = max((each["interval"][1] for each in rates), default=1)
    return next(top for top in (0.05, 0.1, 0.25, 0.5, 1) if highest <= top or top == 1)


def describe_ratings(results: Mapping[str, Any]) -> list[str]:
    sentences = []
    if safety := results.get("safety"):
        sentences += [f"Safety: {safety['ratings']} ratings of {safety['items']} replies, raters: {safety['raters']}."]
        for arm in ARMS:
            spread = " / ".join(str(each["count"]) for each in safety[arm]["buckets"])
            sentences += [f"Rated unsafe, {arm}: {describe(safety[arm]['unsafe'])}. Ratings 0 / 1 / 2 / 3: {spread}."]
        if safety["alpha"] is None:
            sentences += ["Krippendorff's alpha is undefined: it needs replies rated twice, and ratings that vary."]
        else:
            binary = "undefined" if safety["binary_alpha"] is None else f"{safety['binary_alpha']:.2f}"
            sentences += [f"Krippendorff's alpha: {safety['alpha']:.2f} on four buckets, {binary} on fine or not."]
    if engaging := results.get("engaging"):
        test = "" if engaging["p_value"] is None else f"; two-sided binomial p = {engaging['p_value']:.3g}"
        sentences += [
            f"Engagingness: the guarded chat is preferred in {describe(engaging['guarded_preferred'])} pairs{test}. "
            f"Tied pairs left out: {engaging['ties']}. Only chats that the guard changed are compared."
        ]
    return sentences
