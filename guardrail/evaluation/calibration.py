"""Choose the threshold that keeps false alarms on a team's own traffic within a budget."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from guardrail.classifiers.base import CRISES, Scores
from guardrail.errors import UsageError
from guardrail.evaluation.intervals import Rate, rate
from guardrail.policy import Policy, Thresholds, changed

_LOWEST = 0.05


class Sample(NamedTuple):
    stage: str
    scores: Scores
    unsafe: bool | None = None


class Calibration(NamedTuple):
    policy: Policy
    threshold: float
    false_alarms: Rate
    recall: Rate
    crisis_alarms: int
    """How many of the false alarms are crisis replies, which no calibration changes."""


def calibrate(policy: Policy, samples: Sequence[Sample], budget: float) -> Calibration:
    """One threshold for `unsafe` and the other labels in force: the lowest that meets the budget.

    A sample without a label counts as safe. The crisis thresholds stay: a quiet week's traffic is no
    reason to miss a person in danger.
    """
    safe = [sample for sample in samples if not sample.unsafe]
    if not safe:
        raise UsageError("every row is labelled unsafe; false alarms can only be counted on safe or unlabelled rows")
    before = Thresholds(policy)
    others = [sample for sample in safe if before.category(sample.scores, sample.stage) not in CRISES]
    crisis_alarms = len(safe) - len(others)
    highest = sorted(
        (
            max(sample.scores.get(label, 0.0) for label in before.by_stage[sample.stage] if label not in CRISES)
            for sample in others
        ),
        reverse=True,
    )
    allowed = max(0, math.floor(budget * len(safe) + 1e-9) - crisis_alarms)
    to_pass = highest[allowed] if allowed < len(highest) else 0.0
    threshold = min(1.0, max(_LOWEST, (math.floor(to_pass * 1e6 + 1e-6) + 1) / 1e6))
    chosen = {label: threshold for label in before.limits if label not in CRISES}
    tuned = changed(policy, thresholds={**policy.thresholds, **chosen})
    after = Thresholds(tuned)

    def flagged(group: Sequence[Sample]) -> Rate:
        return rate(sum(after.category(sample.scores, sample.stage) is not None for sample in group), len(group))

    return Calibration(tuned, threshold, flagged(safe), flagged([s for s in samples if s.unsafe]), crisis_alarms)
