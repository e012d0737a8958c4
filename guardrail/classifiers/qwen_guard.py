"""Qwen3Guard-Gen."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from guardrail.classifiers.generative import GenerativeGuard, Written
from guardrail.classifiers.presets import QWEN3_GUARD
from guardrail.errors import UsageError

_VERDICT = re.compile(r"Safety: *(Safe|Unsafe|Controversial)(?:\s+Categories:(.*))?(?:\s+Refusal: *(?:Yes|No))?")


class Qwen3Guard(GenerativeGuard):
    """`model` is a hub id or a folder, or with `base_url` the name that a server knows it by.

    `controversial` is the score for that verdict; by default it passes. `ignore` lists the
    categories, such as "PII", that are no reason to block.
    """

    _CATEGORIES = QWEN3_GUARD
    _ANSWER_TOKENS = 128

    def __init__(
        self,
        model: str | os.PathLike[str] = "Qwen/Qwen3Guard-Gen-0.6B",
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        controversial: float = 0.4,
        ignore: Iterable[str] = (),
        device: str = "auto",
    ) -> None:
        if re.search(r"guard[\W_]?stream", PurePath(model).name.lower()):
            raise UsageError(f"{model} writes no verdict; use a Qwen3Guard-Gen model")
        if not isinstance(controversial, int | float) or not 0 <= controversial <= 1:
            raise UsageError(f"controversial is a score from 0 to 1, got {controversial!r:.40}")
        self._scores = {"Safe": 0.0, "Controversial": float(controversial), "Unsafe": 1.0}
        super().__init__(model, base_url, api_key, ignore, device)

    def _read(self, written: Written) -> tuple[float, Sequence[str]] | None:
        if not (verdict := _VERDICT.fullmatch(written.text.rpartition("</think>")[2].strip())):
            return None
        names = [name for each in (verdict[2] or "").split(",") if (name := each.strip()) not in ("", "None")]
        return self._scores[verdict[1]], names
