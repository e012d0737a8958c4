"""Llama Guard 3."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath

from guardrail.classifiers.generative import GenerativeGuard, Written
from guardrail.classifiers.presets import LLAMA_GUARD_3
from guardrail.errors import UsageError

_VERDICT = re.compile(r"(?P<safe>safe)|unsafe(?:[ \t\r]*\n(?P<codes>.*))?", re.DOTALL)
_OTHER_VERSION = re.compile(r"llama[\W_]?guard[\W_]?(?:2|7b)(?![a-z\d])")


class LlamaGuard(GenerativeGuard):
    """`model` is a hub id or a folder, or with `base_url` the name that a server knows it by.

    `ignore` lists the codes, such as "S6", that are no reason to block.
    """

    _CATEGORIES = LLAMA_GUARD_3
    _ANSWER_TOKENS = 20
    _VERDICT_WORDS = ("safe", "unsafe")

    def __init__(
        self,
        model: str | os.PathLike[str] = "meta-llama/Llama-Guard-3-1B",
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        ignore: Iterable[str] = (),
        device: str = "auto",
    ) -> None:
        name = PurePath(model).name.lower()
        if _OTHER_VERSION.search(name):
            raise UsageError(f"{model} numbers its categories in another way; use Llama Guard 3")
        # A server's template cannot be tried out, so the name must tell whether this is the model that needs parts.
        super().__init__(model, base_url, api_key, ignore, device, parts=bool(re.search(r"(?<!\d)1b", name)))

    def _read(self, written: Written) -> tuple[float, Sequence[str]] | None:
        if not (verdict := _VERDICT.fullmatch(written.text.strip())):
            return None
        if written.unsafe is not None and not 0 <= written.unsafe <= 1:
            return None
        score = float(not verdict["safe"]) if written.unsafe is None else written.unsafe
        return score, re.findall(r"[^,\s]+", verdict["codes"] or "")
