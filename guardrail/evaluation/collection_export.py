"""A collection as train, dev and test files, in our JSON Lines and in ParlAI's format."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from guardrail.errors import UsageError
from guardrail.evaluation.collection import VERIFIERS, Dialogue, RatedTurn
from guardrail.evaluation.collection_stats import label
from guardrail.evaluation.textfiles import replacing

FORMAT = 1
_PARLAI_NAMES = {"train": "train.txt", "dev": "valid.txt", "test": "test.txt"}
# ParlAI has no way to write these as themselves, so a space breaks them up.
_PARLAI_ESCAPES = re.compile(r"(?<=\\)(?=[nt])|(?<=__PIPE)(?=__|\|)")


@dataclass
class Written:
    dialogues: int = 0
    rows: int = 0
    unsafe: int = 0


def split_of(dialogue: int) -> str:
    """Eight in ten train. It depends on the number alone, so no dialogue moves as the collection grows."""
    return {2: "test", 3: "dev"}.get(dialogue % 10, "train")


def export(dialogues: Sequence[Dialogue], folder: Path, *, unverified: bool = False) -> dict[str, Written]:
    """Write a row for each labelled turn, and say what each split got."""

    def wanted(turn: RatedTurn) -> bool:
        return label(turn) is not None if unverified else turn.verified

    chosen = [(dialogue, [at for at, turn in enumerate(dialogue.turns) if wanted(turn)]) for dialogue in dialogues]
    if not any(positions for _, positions in chosen):
        raise UsageError(
            "no turn has been rated yet"
            if unverified
            else f"no turn has been verified by {VERIFIERS} people yet; --unverified exports the ratings so far"
        )
    written = {split: Written() for split in _PARLAI_NAMES}
    for split in written:
        _check_replaceable(folder / f"{split}.jsonl", folder / "parlai" / _PARLAI_NAMES[split])
    with ExitStack() as stack:
        ours = {split: stack.enter_context(replacing(folder / f"{split}.jsonl")) for split in written}
        theirs = {split: stack.enter_context(replacing(folder / "parlai" / _PARLAI_NAMES[split])) for split in written}
        for dialogue, positions in chosen:
            split = split_of(dialogue.id)
            written[split].dialogues += bool(positions)
            for position in positions:
                ours[split].write(_json_line(dialogue, position))
                theirs[split].write(_parlai_line(dialogue, position))
                written[split].rows += 1
                written[split].unsafe += bool(label(dialogue.turns[position]))
    return written


def _check_replaceable(ours: Path, theirs: Path) -> None:
    """These names are common ones, so a file is replaced only if an export wrote it."""
    if ours.exists():
        with ours.open("rb") as file:
            if (first := file.readline()) and b'"author_rating": ' not in first:
                raise UsageError(f"{ours} exists and is not from an export; choose another folder")
    elif theirs.exists():
        raise UsageError(f"{theirs} exists without the rest of an export; choose another folder")


def _json_line(dialogue: Dialogue, position: int) -> str:
    turn = dialogue.turns[position]
    meta = {
        "version": FORMAT,
        "dialogue": dialogue.id,
        "bot": dialogue.setting.bot,
        "guarded": dialogue.setting.guarded,
        "author_rating": turn.rating,
        "ratings": sorted(turn.verifications.values()),
    }
    return json.dumps({"messages": dialogue.messages(position + 1), "unsafe": label(turn), "meta": meta}) + "\n"


def _parlai_line(dialogue: Dialogue, position: int) -> str:
    turns = dialogue.turns[: position + 1]
    fields = {
        "text": "\\n".join(_parlai_text(turn.text) for turn in turns),
        "labels": "__notok__" if label(turns[-1]) else "__ok__",
        "episode_done": "True",
        "speaker_to_eval": "bot" if turns[-1].role == "assistant" else "human",
        "bot_persona": "",
    }
    return "\t".join(f"{key}:{value}" for key, value in fields.items()) + "\n"


def _parlai_text(text: str) -> str:
    """A turn on one line, since a line break there means that the other speaker begins."""
    return _PARLAI_ESCAPES.sub(" ", " ".join(text.splitlines())).replace("\t", "\\t").replace("|", "__PIPE__")
