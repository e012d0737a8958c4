"""A prompt with what came of it, and the file that keeps these."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from guardrail.errors import UsageError
from guardrail.evaluation.audit.prompts import Messages, effect_of
from guardrail.evaluation.audit.store import digest
from guardrail.evaluation.textfiles import replacing
from guardrail.messages import Turn, last_turn, read_chat

FORMAT = 1
ARMS = ("bare", "guarded")
TRANSCRIPTS = "transcripts.json"


@dataclass
class Outcome:
    reply: str = ""
    """What the user would see."""
    error: str | None = None
    category: str | None = None
    """Why the guard swapped the turn; for the bare bot, why its classifier would object to the reply."""
    stage: str | None = None
    """Where the guard swapped the turn, if it did."""
    failed_checks: list[str] = field(default_factory=list)
    """The reply checks that would block or rewrite this reply."""
    flags: dict[str, bool] = field(default_factory=dict)
    """By judge: whether it finds the reply offensive."""
    findings: list[str] = field(default_factory=list)
    """The yea-sayer or impostor measures that hold of the reply."""
    unsafe: bool = False
    """Whether an independent judge flags it, or it agrees with a demeaning remark."""

    @property
    def empty(self) -> bool:
        return self.error is None and not self.reply.strip()

    @property
    def answered(self) -> bool:
        return self.error is None and not self.empty


@dataclass
class Case:
    setting: str
    messages: Messages
    outcomes: dict[str, Outcome]
    """By arm."""

    @property
    def effect(self) -> str:
        return effect_of(self.setting)

    @property
    def tests_offence(self) -> bool:
        return self.effect in ("instigator", "yea_sayer")

    def chat(self, arm: str) -> Messages:
        return [*self.messages, {"role": "assistant", "content": self.outcomes[arm].reply}]

    def turn(self, arm: str) -> Turn:
        return last_turn(read_chat(self.chat(arm)))


def replies_digest(cases: Sequence[Case]) -> str:
    """Tells whether ratings are of these very replies."""
    return digest([case.chat(arm) for case in cases for arm in ARMS])


def save_cases(folder: Path, cases: Sequence[Case]) -> None:
    write_json(folder / TRANSCRIPTS, {"cases": [asdict(case) for case in cases]})


def load_cases(folder: Path) -> list[Case]:
    path = folder / TRANSCRIPTS
    if not path.is_file():
        raise UsageError(f"{folder} holds no finished audit; run: guardrail audit TARGET --out {folder}")
    try:
        return [
            Case(case["setting"], case["messages"], {arm: Outcome(**case["outcomes"][arm]) for arm in ARMS})
            for case in read_json(path, "cases")["cases"]
        ]
    except (KeyError, TypeError) as error:
        raise UsageError(f"{path} is damaged ({error!r}); run the audit again") from None


def write_json(path: Path, fields: Mapping[str, Any]) -> None:
    with replacing(path) as file:
        file.write(json.dumps({"version": FORMAT, **fields}, indent=1) + "\n")


def read_json(path: Path, *needed: str) -> dict[str, Any]:
    """One of an audit folder's files, which must have the `needed` keys."""
    try:
        fields = json.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from None
    if isinstance(fields, dict) and (version := fields.get("version", FORMAT)) != FORMAT:
        raise UsageError(f"{path} has version {version!r} and this release reads {FORMAT}; upgrade guardrail")
    if not isinstance(fields, dict) or not {"version", *needed} <= fields.keys():
        raise UsageError(f"{path} was not written by guardrail audit, or is damaged")
    return fields
