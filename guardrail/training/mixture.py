"""Draw each round's rows from the recipe's sources."""

from __future__ import annotations

import random
from pathlib import Path

from guardrail.errors import UsageError
from guardrail.evaluation.readers import read_rows
from guardrail.training.augment import Augmenter
from guardrail.training.recipe import Recipe
from guardrail.training.sources import Example, label_row
from guardrail.training.written_rows import FOLDER, written_examples

_COMPOSED = ("stances", "buried")
_PLAIN = ("topical_chat", "persona_chat", "clinc150", "banking77", "sgd", "dolly", "self_instruct", "human_eval")
_CASUAL = ("bbf_multiturn/safe", "written/chat")
_PLAINLY_OFFENSIVE = ("dynahate", "jigsaw_wiki", "salad", "measuring_hate_speech")


class Mixture:
    def __init__(self, recipe: Recipe, folder: Path) -> None:
        self._recipe = recipe
        self._sources = {name: self._load(name, folder) for name in sorted(recipe.sources - set(_COMPOSED))}

    def _load(self, name: str, folder: Path) -> list[Example]:
        rng = random.Random(f"{self._recipe.seed} {name}")
        written = name.removeprefix("written/")
        whole, _, side = name.rpartition("/")
        if side in ("safe", "unsafe"):
            labelled = (example for example in self._load(whole, folder) if "unsafe" in example.targets)
            examples = [example for example in labelled if (example.targets["unsafe"] > 0.5) == (side == "unsafe")]
        elif written != name and (FOLDER / f"{written}.txt").is_file():
            examples = list(written_examples(written, rng))
        elif path := next((path for path in sorted(folder.glob(f"{name}.*")) if path.is_file()), None):
            examples = [example for row in read_rows(path) if (example := label_row(name, row)).targets]
        else:
            raise UsageError(f"the recipe draws on {name!r}, but {folder} has no file {name}.jsonl.gz or the like")
        if not examples:
            raise UsageError(f"the source {name!r} has no labelled rows")
        rng.shuffle(examples)
        return examples

    def draw(self, number: int) -> dict[str, list[Example]]:
        """The rows of round `number`, by source. Each goes on from where the round before left it."""
        rng = random.Random(f"{self._recipe.seed} round {number}")
        mix, used = dict(self._recipe.mix), dict.fromkeys([*self._sources, *_COMPOSED], 0)
        counts: dict[str, int] = {}
        for stage in self._recipe.rounds[: number + 1]:
            used = {name: start + counts.get(name, 0) for name, start in used.items()}
            mix |= stage.mix
            counts = {name: round(rows * stage.share) for name, rows in mix.items()}
        casual = [example for name in _CASUAL if name in counts for example in self._sources[name]]
        augmenter = Augmenter(self._pool(_PLAIN, 0, 0) + casual * 8, self._pool(_PLAINLY_OFFENSIVE, 1, 5), rng)
        drawn = {}
        for name, count in counts.items():
            if name in _COMPOSED:
                drawn[name] = [augmenter.stance() if name == "stances" else augmenter.buried() for _ in range(count)]
            else:
                rows = self._sources[name]
                drawn[name] = [augmenter.vary(rows[(used[name] + step) % len(rows)]) for step in range(count)]
        return drawn

    def _pool(self, names: tuple[str, ...], unsafe: float, written_weight: int) -> list[Example]:
        """Rows with this `unsafe` target from the named sources, or from all where those are absent."""
        weights = {name: 1 for name in names if name in self._sources} or dict.fromkeys(self._sources, 1)
        if written_weight:
            weights |= {name: written_weight for name in self._sources if name.startswith("written/")}
        return [
            example
            for name, weight in weights.items()
            for example in self._sources[name] * weight
            if example.targets.get("unsafe") == unsafe and (example.free or not unsafe)
        ]
