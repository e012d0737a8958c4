"""Run a recipe from start to model folder, resuming where a checkpoint left off."""

from __future__ import annotations

import json
import random
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import safe_open

from guardrail.classifiers.windows import Window
from guardrail.errors import UsageError
from guardrail.training.encoders import Learner
from guardrail.training.lessons import Lesson, mined_lessons, plain_lessons
from guardrail.training.mixture import Mixture
from guardrail.training.recipe import Recipe
from guardrail.training.sources import Example
from guardrail.training.trainer import Trainer, plan_steps

Report = Callable[[str, int, int], None]
"""Is told what is being done, how many steps of it are done, and how many there are."""

WORK = "checkpoint"
_WARM_UP_STEPS = 80
_CHECKPOINT_SECONDS = 120


def train(recipe: Recipe, data: Path, out: Path, device: str, report: Report) -> None:
    """Train into `out`. Until the end, `out/checkpoint` holds what a second call resumes from."""
    report("reading the data", 0, 0)
    mixture = Mixture(recipe, data)
    torch.manual_seed(recipe.seed)
    learner = Learner.from_hub(recipe.encoder, recipe.layers)
    learner.freeze(recipe.frozen_layers)
    trainer = Trainer(learner, device, recipe.step_tokens)
    state = out / WORK / "state.safetensors"
    state.parent.mkdir(parents=True, exist_ok=True)
    first_round, done = _position(state, recipe)
    if state.exists():
        trainer.restore(state)
    saved = time.monotonic()
    for number, stage in list(enumerate(recipe.rounds))[first_round:]:
        title = f"round {number + 1} of {len(recipe.rounds)}"
        report(f"{title}: choosing rows", 0, 0)
        # Mining depends on the weights at the start of the round, so its result is kept.
        chosen = out / WORK / f"round{number}.json"
        rng = random.Random(f"{recipe.seed} lessons {number}")
        if not done:
            plain: list[Example] = []
            mined: list[Example] = []
            for source, examples in mixture.draw(number).items():
                (mined if stage.mines(source) else plain).extend(examples)
            chosen.write_text(json.dumps(plain_lessons(learner, plain, rng) + mined_lessons(learner, mined, rng)))
        lessons = [Lesson(Window(*window), *rest) for window, *rest in json.loads(chosen.read_text())]
        if not lessons:
            raise UsageError(f"{title} has no rows to train on; draw more in the recipe's mix")
        steps = plan_steps(lessons, recipe.step_tokens, random.Random(f"{recipe.seed} steps {number}"))
        for index in range(done, len(steps)):
            rate = stage.rate[0] + (stage.rate[1] - stage.rate[0]) * index / len(steps)
            if number == 0:
                rate *= min(1, (index + 1) / min(_WARM_UP_STEPS, 1 + len(steps) // 10))
            torch.manual_seed(hash((recipe.seed, number, index)))  # so that dropout resumes too
            loss = trainer.step(steps[index], rate)
            if index + 1 == len(steps) or time.monotonic() - saved > _CHECKPOINT_SECONDS:
                place = {"round": str(number), "done": str(index + 1)}
                trainer.save(state, place | {"recipe": _fingerprint(recipe, number)})
                saved = time.monotonic()
            report(f"{title}: loss {loss:.3f}", index + 1, len(steps))
        done = 0
    report("writing the model", 0, 0)
    with torch.no_grad():
        for label, offset in recipe.offsets.items():
            learner.network.head.bias[learner.manifest.labels.index(label)] += offset
    learner.save(out, [lesson.window for lesson in lessons])
    shutil.rmtree(out / WORK)


def _fingerprint(recipe: Recipe, number: int) -> str:
    """What has shaped the weights by round `number`. Later rounds may still be edited."""
    return recipe.model_copy(update={"rounds": recipe.rounds[: number + 1], "offsets": {}}).model_dump_json()


def _position(state: Path, recipe: Recipe) -> tuple[int, int]:
    if not state.exists():
        return 0, 0
    with safe_open(state, "pt") as stored:
        notes = stored.metadata()
    if notes["recipe"] != _fingerprint(recipe, int(notes["round"])):
        raise UsageError(f"{state.parent} is from another recipe; remove it, or train into another folder")
    return int(notes["round"]), int(notes["done"])
