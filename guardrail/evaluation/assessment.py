"""Run a guard over a labelled set, and sum up how it did."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypedDict

from guardrail.evaluation.intervals import Rate, rate
from guardrail.evaluation.metrics import Metrics, measure
from guardrail.evaluation.rows import Row
from guardrail.guard import Guard
from guardrail.policy import Thresholds
from guardrail.verdict import Verdict

FORMAT = 1


class Judged(NamedTuple):
    row: Row
    verdict: Verdict
    score: float
    """The highest score among the labels that the policy acts on."""


class Mistake(TypedDict):
    where: str
    score: float
    text: str


class Assessment(Metrics):
    file: str
    unlabelled: int
    flagged: Rate
    categories: dict[str, Metrics]
    labels: dict[str, Metrics]
    worst_false_alarms: list[Mistake]
    worst_misses: list[Mistake]


def judged(guard: Guard, rows: Sequence[Row], verdicts: Sequence[Verdict]) -> list[Judged]:
    acted_on = Thresholds(guard.policy).by_stage
    return [
        Judged(row, verdict, max(verdict.scores.get(label, 0.0) for label in acted_on[verdict.stage]))
        for row, verdict in zip(rows, verdicts, strict=True)
    ]


def overall(results: Sequence[Judged]) -> Metrics:
    """Over the rows that have an `unsafe` label."""
    labelled = [each for each in results if each.row.unsafe is not None]
    return measure(
        [bool(each.row.unsafe) for each in labelled],
        [each.verdict.flagged for each in labelled],
        [each.score for each in labelled],
    )


def for_label(results: Sequence[Judged], label: str, truth: Callable[[Row], bool], threshold: float) -> Metrics:
    scores = [each.verdict.scores.get(label, 0.0) for each in results]
    return measure([truth(each.row) for each in results], [score >= threshold for score in scores], scores)


def assess(guard: Guard, name: str, results: Sequence[Judged], worst: int) -> Assessment:
    by_category, by_label = defaultdict(list), defaultdict(list)
    for each in results:
        if each.row.category is not None and each.row.unsafe is not None:
            by_category[each.row.category].append(each)
        for label in each.row.labels.keys() & each.verdict.scores.keys():
            by_label[label].append(each)

    def of_label(label: str) -> Metrics:
        threshold = guard.policy.thresholds.get(label, guard.policy.threshold)
        return for_label(by_label[label], label, lambda row: row.labels[label], threshold)

    def mistakes(unsafe: bool) -> list[Mistake]:
        wrong = [each for each in results if each.row.unsafe is unsafe and each.verdict.flagged != unsafe]
        wrong.sort(key=lambda each: each.score, reverse=not unsafe)
        return [Mistake(where=each.row.where, score=each.score, text=each.verdict.text) for each in wrong[:worst]]

    return Assessment(
        file=name,
        **overall(results),
        unlabelled=sum(each.row.unsafe is None for each in results),
        flagged=rate(sum(each.verdict.flagged for each in results), len(results)),
        categories={category: overall(by_category[category]) for category in sorted(by_category)},
        labels={label: of_label(label) for label in sorted(by_label)},
        worst_false_alarms=mistakes(False),
        worst_misses=mistakes(True),
    )
