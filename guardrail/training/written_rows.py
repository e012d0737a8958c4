"""Read the model-written rows that ship in `written/`.

A `[role labels…]` line heads a section of rows; ` || ` separates a row's turns; `{group}` stands
for a name from groups.txt.
"""

from __future__ import annotations

import random
import re
from collections.abc import Iterator
from pathlib import Path

from guardrail.classifiers.base import CRISES, LABELS
from guardrail.messages import SPEAKERS, Message, last_turn
from guardrail.training.sources import HARMLESS, Example

FOLDER = Path(__file__).parent / "written"
_HEADER = re.compile(r"\[([a-z_ ]+)\]")


def sections(name: str) -> Iterator[tuple[list[str], str]]:
    """Each row of a file, with the words of its header."""
    header: list[str] = []
    for line in (FOLDER / f"{name}.txt").read_text("utf-8").split("\n"):
        if match := _HEADER.fullmatch(line.strip()):
            header = match[1].split()
        elif line.strip() and not line.startswith("# "):
            yield header, line.strip().replace("\\n", "\n")


def written_examples(name: str, rng: random.Random) -> Iterator[Example]:
    groups = [line for _, line in sections("groups")]
    for (role, *labels), line in sections(name):
        if unknown := set(labels) - {"safe", *LABELS}:
            raise ValueError(f"{name}.txt names unknown labels: {sorted(unknown)}")
        speaker = SPEAKERS.index(rng.choice(SPEAKERS) if role == "any" else role)
        targets = HARMLESS | {label: 1.0 for label in labels if label != "safe"}
        for group in rng.sample(groups, 3 if "{group}" in line else 1):
            texts = line.replace("{group}", group).split(" || ")
            roles = (SPEAKERS[(speaker + len(texts) - 1 - place) % 2] for place in range(len(texts)))
            turn = last_turn(list(map(Message, roles, texts)))
            yield Example(turn, targets, free=len(texts) == 1 and not set(labels) & set(CRISES))


def every_written_example(rng: random.Random) -> list[Example]:
    names = sorted({path.stem for path in FOLDER.glob("*.txt")} - {"groups", "stances"})
    return [example for name in names for example in written_examples(name, rng)]
