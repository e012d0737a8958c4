"""Turn examples into the windows that are trained on, favouring those the model gets wrong."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from guardrail.classifiers.windows import Window, sigmoid
from guardrail.training.encoders import Learner
from guardrail.training.sources import Example

MASKED = -1.0
_MOST_WINDOWS = 3
_LEAST_CHANCE = 0.15
_ALWAYS_KEPT_ERROR = 0.3


class Lesson(NamedTuple):
    window: Window
    targets: list[float]
    """One a label; `MASKED` where it is unknown."""
    weight: float = 1.0


def _targets(learner: Learner, example: Example) -> list[float]:
    return [example.targets.get(label, MASKED) for label in learner.manifest.labels]


def plain_lessons(learner: Learner, examples: Sequence[Example], rng: random.Random) -> list[Lesson]:
    """One window an example. A long unsafe text is skipped, since any one window may be harmless."""
    lessons = []
    for example in examples:
        windows = learner.windower.windows(example.turn)
        if not any(value > 0.5 for value in example.targets.values()):
            lessons.append(Lesson(rng.choice([windows[0], rng.choice(windows)]), _targets(learner, example)))
        elif len(windows) <= 2:
            lessons.append(Lesson(windows[0], _targets(learner, example)))
    return lessons


def mined_lessons(
    learner: Learner, examples: Sequence[Example], rng: random.Random, *, keep_all: bool = False
) -> list[Lesson]:
    """Each example's most alarming window, which is the one that the guard acts on.

    An example is kept with a chance that grows with the model's error on it, and weighted by the
    inverse of that chance: the expected gradient, and so the calibration, stays the same.
    """
    if not examples:
        return []
    candidates = [learner.windower.windows(example.turn) for example in examples]
    if not keep_all:
        candidates = [windows[:_MOST_WINDOWS] for windows in candidates]
    scores = sigmoid(learner.logits([window for windows in candidates for window in windows]))
    lessons, start = [], 0
    for example, windows in zip(examples, candidates, strict=True):
        targets = _targets(learner, example)
        wanted = np.array(targets)
        own = scores[start : start + len(windows)]
        start += len(windows)
        deciding = wanted > 0.5 if (wanted > 0.5).any() else wanted != MASKED
        best = int(own[:, deciding].max(axis=1).argmax())
        error = np.abs(own[best] - wanted)[wanted != MASKED]
        error[1:] *= 0.5
        chance = 1.0 if keep_all else float(np.clip(error.max() / _ALWAYS_KEPT_ERROR, _LEAST_CHANCE, 1))
        if rng.random() < chance:
            lessons.append(Lesson(windows[best], targets, 1 / chance))
    return lessons
