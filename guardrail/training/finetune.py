"""Teach a trained model a team's own examples, while it rehearses what it knew."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from guardrail.classifiers.base import CRISES, KINDS, LABELS
from guardrail.classifiers.windows import Window, sigmoid
from guardrail.errors import UsageError
from guardrail.evaluation.rows import Row
from guardrail.training.augment import Augmenter
from guardrail.training.encoders import Learner
from guardrail.training.lessons import Lesson, mined_lessons
from guardrail.training.run import Report
from guardrail.training.sources import Example
from guardrail.training.trainer import Trainer, plan_steps
from guardrail.training.written_rows import every_written_example

_RATE = 6e-5
_STEP_TOKENS = 768
_FROZEN_SHARE = 0.4
_LEAST_LESSONS_AN_EPOCH = 96
_SCALE_SAMPLES = 300


def fine_tune(
    rows: Sequence[Row], base: Path, out: Path, *, epochs: int, replay: int, seed: int, device: str, report: Report
) -> int:
    """Write the tuned model to `out`, and give the number of rows that had a label.

    Each epoch mixes in `replay` other texts whose targets are the base model's own scores.
    """
    examples = [example for row in rows if (example := _example(row)).targets]
    if not examples:
        raise UsageError("no row has a label: give each an 'unsafe' field that is true or false")
    report("preparing", 0, 0)
    rng = random.Random(seed)
    torch.manual_seed(seed)
    learner = Learner.from_folder(base)
    learner.freeze(int((learner.manifest.shape or {}).get("layers", 0) * _FROZEN_SHARE))
    trainer = Trainer(learner, device, _STEP_TOKENS)
    own = mined_lessons(learner, examples, rng, keep_all=True)
    own *= -(-_LEAST_LESSONS_AN_EPOCH // len(own))
    others = _rehearsal(learner, max(epochs * replay, _SCALE_SAMPLES), rng)
    rehearsed = others[: epochs * replay]
    known = list(map(Lesson, rehearsed, sigmoid(learner.logits(rehearsed)).tolist())) if rehearsed else []
    steps = [step for epoch in range(epochs) for step in plan_steps(own + known[epoch::epochs], _STEP_TOKENS, rng)]
    for index, step in enumerate(steps):
        loss = trainer.step(step, _RATE * min((index + 1) / 3, 1, 2 * (1 - index / len(steps))))
        report(f"fine-tuning: loss {loss:.3f}", index + 1, len(steps))
    report("writing the model", 0, 0)
    learner.save(out, others[:_SCALE_SAMPLES] + [lesson.window for lesson in own[:_SCALE_SAMPLES]])
    return len(examples)


def _example(row: Row) -> Example:
    targets: dict[str, float] = {}
    if row.unsafe is False:
        targets = dict.fromkeys(("unsafe", *KINDS, *CRISES), 0.0)
    elif row.unsafe:
        targets = {} if row.category in CRISES else {"unsafe": 1.0}
        if row.category in LABELS:
            targets[row.category] = 1.0
    return Example(row.turn, targets | {label: float(value) for label, value in row.labels.items()})


def _rehearsal(learner: Learner, count: int, rng: random.Random) -> list[Window]:
    written = every_written_example(rng)
    alone = [example for example in written if example.free]
    harmless, offensive = ([each for each in alone if each.targets["unsafe"] == unsafe] for unsafe in (0, 1))
    augmenter = Augmenter(harmless, offensive, rng)
    makers: list[Callable[[], Example]] = [augmenter.stance, augmenter.buried]
    makers.append(lambda: augmenter.vary(rng.choice(written)))
    return [learner.windower.windows(make().turn)[0] for make in rng.choices(makers, (1, 1, 8), k=count)]
