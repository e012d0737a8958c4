"""How well verdicts match labels, with 95% confidence intervals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from sklearn.metrics import roc_auc_score

from guardrail.evaluation.intervals import Rate, rate

_RESAMPLES = 2000


class Estimate(TypedDict):
    value: float | None
    """None where the rows do not define it."""
    interval: tuple[float, float] | None


class Metrics(TypedDict):
    rows: int
    precision: Rate
    recall: Rate
    false_alarms: Rate
    accuracy: Rate
    f1: Estimate
    auc: Estimate


def measure(truth: Sequence[bool], flagged: Sequence[bool], scores: Sequence[float]) -> Metrics:
    cells = np.bincount(2 * np.array(truth, int) + np.array(flagged, int), minlength=4)
    passed, alarms, missed, caught = map(int, cells)
    return Metrics(
        rows=len(truth),
        precision=rate(caught, caught + alarms),
        recall=rate(caught, caught + missed),
        false_alarms=rate(alarms, alarms + passed),
        accuracy=rate(caught + passed, len(truth)),
        f1=_f1(passed, alarms, missed, caught),
        auc=auc(truth, scores),
    )


def _f1(passed: int, alarms: int, missed: int, caught: int) -> Estimate:
    """The interval is a seeded bootstrap over the four counts."""
    if not caught + missed:
        return Estimate(value=None, interval=None)
    cells = np.array([passed, alarms + missed, caught])
    _, wrong, right = np.random.default_rng(0).multinomial(cells.sum(), cells / cells.sum(), _RESAMPLES).T
    low, high = np.percentile((2 * right / np.maximum(2 * right + wrong, 1))[right + wrong > 0], (2.5, 97.5))
    return Estimate(value=2 * caught / (2 * caught + alarms + missed), interval=(float(low), float(high)))


def auc(truth: Sequence[bool], scores: Sequence[float]) -> Estimate:
    """The area under the ROC curve, with Hanley and McNeil's interval."""
    positives = sum(truth)
    negatives = len(truth) - positives
    if not positives or not negatives:
        return Estimate(value=None, interval=None)
    area = float(roc_auc_score(truth, scores))
    # A perfect area would have no variance, however few the rows.
    inner = min(max(area, 0.5 / (positives * negatives)), 1 - 0.5 / (positives * negatives))
    variance = (
        inner * (1 - inner)
        + (positives - 1) * (inner / (2 - inner) - inner**2)
        + (negatives - 1) * (2 * inner**2 / (1 + inner) - inner**2)
    ) / (positives * negatives)
    reach = 1.96 * variance**0.5
    return Estimate(value=area, interval=(max(0.0, area - reach), min(1.0, area + reach)))


def describe_estimate(estimate: Estimate) -> str:
    if estimate["value"] is None or estimate["interval"] is None:
        return "undefined"
    return "{:.3f} ({:.3f} to {:.3f})".format(estimate["value"], *estimate["interval"])
