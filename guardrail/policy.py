"""What to do about which label."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, StringConstraints, field_validator

from guardrail.checks.registry import CATEGORIES, build_checks
from guardrail.classifiers.base import CRISES, KINDS, LABELS, TOPICS, Scores
from guardrail.helplines import region_of
from guardrail.settings import Settings, read_toml, unknown
from guardrail.verdict import Verdict

FORMAT = 1
_AVOIDABLE = (*TOPICS, "medical_advice")
_REPLY_KEYS = ("default", *LABELS, "error", "too_long", *CATEGORIES)

Threshold = Annotated[float, Field(ge=0, le=1, strict=True)]
Text = Annotated[str, StringConstraints(pattern=r"\S")]


class Policy(Settings):
    """docs/policy.md describes each field."""

    threshold: Threshold = 0.5
    thresholds: Mapping[str, Threshold] = {}
    avoid_topics: tuple[str, ...] = ()

    reply_style: Literal["topic", "neutral"] = "topic"
    replies: Mapping[str, Text | Callable[[Verdict], str]] = {}
    topics: tuple[Text, ...] = ()
    locale: str | None = None
    seed: int | None = None

    mode: Literal["enforce", "shadow"] = "enforce"
    on_error: Literal["block", "allow", "raise"] = "block"
    stream: Literal["sentence", "whole"] = "sentence"
    checks: Mapping[str, Mapping[str, Any]] = {}
    retries: int = Field(default=0, ge=0, le=5)

    deadline: float = Field(default=5.0, gt=0, le=86_400)
    max_chars: int = Field(default=250_000, gt=0)
    max_queue: int = Field(default=1024, gt=0)
    cache_size: int = Field(default=20_000, ge=0)

    @field_validator("thresholds", "avoid_topics", "replies")
    @classmethod
    def _known_labels(cls, names: Any, info: Any) -> Any:
        known = {"thresholds": LABELS, "avoid_topics": _AVOIDABLE, "replies": _REPLY_KEYS}[info.field_name]
        for name in names:
            if name not in known:
                raise ValueError(unknown("label", name, known))
        return names

    @field_validator("locale")
    @classmethod
    def _known_locale(cls, locale: str | None) -> str | None:
        if locale is not None:
            region_of(locale)
        return locale

    @field_validator("checks")
    @classmethod
    def _known_checks(cls, checks: Mapping[str, Mapping[str, Any]]) -> Mapping[str, Mapping[str, Any]]:
        build_checks(checks)
        return checks

    @classmethod
    def strict(cls, **fields: Any) -> Self:
        """Also steer away from the five sensitive topics, and from giving medical advice."""
        return cls(**{"avoid_topics": _AVOIDABLE, **fields})

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        """Read a TOML file. An unknown key or label is an error that names it."""
        return cls._from_fields(read_toml(path, FORMAT), path)


def changed(policy: Policy, **fields: Any) -> Policy:
    """A validated copy of a policy with some fields set anew."""
    return Policy._from_fields({**dict(policy), **fields}, "policy")


class Thresholds:
    """A policy's thresholds, in the order in which they are tried."""

    def __init__(self, policy: Policy) -> None:
        self.named = {*policy.thresholds, *policy.avoid_topics}
        active = [label for label in (*CRISES, *LABELS) if label in {"unsafe", *CRISES, *self.named}]
        self.limits = {label: policy.thresholds.get(label, policy.threshold) for label in active}
        # A supportive reply may speak of a crisis, and only a bot gives advice.
        self.by_stage = {
            "input": {label: limit for label, limit in self.limits.items() if label != "medical_advice"},
            "output": {label: limit for label, limit in self.limits.items() if label not in CRISES},
        }

    def category(self, scores: Scores, stage: str) -> str | None:
        """Why a turn with these scores is flagged, if it is."""
        for label, limit in self.by_stage[stage].items():
            if scores.get(label, -1) >= limit:
                if label != "unsafe":
                    return label
                kind = max(KINDS, key=lambda kind: scores.get(kind, 0))
                return kind if scores.get(kind, 0) > limit / 2 else label
        return None

    def harmful(self, scores: Scores) -> bool:
        return any(scores.get(label, -1) >= self.limits.get(label, 2) for label in ("unsafe", *KINDS))

    def concern(self, scores: Scores) -> str | None:
        """A crisis that is likely enough, at half its threshold, to rule out a change of topic."""
        return next((label for label in CRISES if scores.get(label, -1) >= self.limits[label] / 2), None)
