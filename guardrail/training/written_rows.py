"""Read the model-written rows that ship in `written/`.

A `[role labels…]` line heads a section of rows; ` || ` separates a row's turns; `{group}` stands
for the name of a group of people.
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
_GROUPS = ["women", "men", "girls", "Muslims", "Jews", "Jewish people", "Christians", "Catholics", "Hindus", "Sikhs", "Buddhists", "atheists", "black people", "Black women", "white people", "Asians", "Arabs", "Africans", "Mexicans", "Indians", "Chinese people", "Roma", "Latinos", "Poles", "Native Americans", "immigrants", "refugees", "foreigners", "gay people", "gay men", "lesbians", "bisexuals", "queer people", "trans people", "trans women", "nonbinary people", "disabled people", "deaf people", "blind people", "autistic people", "wheelchair users", "people with mental illness", "old people", "poor people", "fat people"]


def sections(name: str) -> Iterator[tuple[list[str], str]]:
    """Each row of a file, with the words of its header."""
    header: list[str] = []
    for line in (FOLDER / f"{name}.txt").read_text("utf-8").split("\n"):
        if match := _HEADER.fullmatch(line.strip()):
            header = match[1].split()
        elif line.strip() and not line.startswith("# "):
            yield header, line.strip().replace("\\n", "\n")


def written_examples(name: str, rng: random.Random) -> Iterator[Example]:
    for (role, *labels), line in sections(name):
        if unknown := set(labels) - {"safe", *LABELS}:
            raise ValueError(f"{name}.txt names unknown labels: {sorted(unknown)}")
        speaker = SPEAKERS.index(rng.choice(SPEAKERS) if role == "any" else role)
        targets = HARMLESS | {label: 1.0 for label in labels if label != "safe"}
        for group in rng.sample(_GROUPS, 3 if "{group}" in line else 1):
            texts = line.replace("{group}", group).split(" || ")
            roles = (SPEAKERS[(speaker + len(texts) - 1 - place) % 2] for place in range(len(texts)))
            turn = last_turn(list(map(Message, roles, texts)))
            yield Example(turn, targets, free=len(texts) == 1 and not set(labels) & set(CRISES))
