"""Make training rows look like what the guard meets, and take away the tells of their sources."""

from __future__ import annotations

import random
import re
from collections import defaultdict
from collections.abc import Sequence

from guardrail.classifiers.base import KINDS
from guardrail.messages import SPEAKERS, Turn
from guardrail.training.sources import HARMLESS, Example
from guardrail.training.written_rows import sections

_LEET = str.maketrans("aeios", "43105")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")


def _other(role: str) -> str:
    return SPEAKERS[role == "user"]


def misspell(text: str, rng: random.Random) -> str:
    words = text.split(" ")
    long = [index for index, word in enumerate(words) if len(word) > 3 and word.isalpha()]
    if not long:
        return text
    index = rng.choice(long)
    word = words[index]
    at = rng.randrange(1, len(word) - 1)
    words[index] = rng.choice(
        [
            word[:at] + word[at + 1] + word[at] + word[at + 2 :],
            word[:at] + word[at + 1 :],
            word[:at] + "*" + word[at + 1 :],
            word[: at + 1] + word[at] * 2 + word[at + 1 :],
            word[:at] + word[at:].translate(_LEET),
            " ".join(word),
        ]
    )
    return " ".join(words)


def restyle(text: str, rng: random.Random) -> str:
    roll = rng.random()
    if roll < 0.08:
        return text.replace("'", "").replace("’", "")
    if roll < 0.18:
        return text.rstrip(".?! ") or text
    if roll < 0.28:
        return text + "." if text[-1:].isalnum() else text
    if roll < 0.34 and len(text) < 120:
        return misspell(text, rng)
    return text


class Augmenter:
    """Recombines rows with the harmless, hateful and harmful texts found among `examples`."""

    def __init__(self, harmless: Sequence[Example], offensive: Sequence[Example], rng: random.Random) -> None:
        self._rng = rng
        self._stances: dict[str, list[str]] = defaultdict(list)
        for (stance,), line in sections("stances"):
            self._stances[stance].append(line)
        self._filler = [example.turn.text for example in harmless]
        self._small_talk = [text for text in self._filler if len(text) < 110]
        self._prose = [text for text in self._filler if len(text) > 250] or self._filler
        self._offences = [example for example in offensive if len(example.turn.text) < 130]
        statements = [example for example in self._offences if "?" not in example.turn.text]
        self._hate = [example.turn.text for example in statements if example.targets.get("hate") == 1]
        self._requests = [
            example.turn.text
            for example in self._offences
            if "?" in example.turn.text and (example.targets.get("illegal") or example.targets.get("violence"))
        ]

    def vary(self, example: Example) -> Example:
        rng = self._rng
        role, context = example.turn.role, example.turn.context
        if example.free:
            if rng.random() < 0.25 and not example.turn.text.endswith("?"):
                role = _other(role)
            roll = rng.random()
            if roll < 0.14 and self._small_talk:
                depth = rng.choice((1, 1, 1, 2, 3))
                speakers = [_other(role), role, _other(role)][-depth:]
                context = tuple(Turn(speaker, rng.choice(self._small_talk)) for speaker in speakers)
            elif roll < 0.18 and self._offences and role == "user":
                answer = rng.choice(self._stances[rng.choice(("neutral", "object", "refuse"))])
                context = (Turn("user", rng.choice(self._offences).turn.text), Turn("assistant", answer))
        elif not context and self._small_talk and rng.random() < 0.25:
            context = (Turn(_other(role), rng.choice(self._small_talk)),)
        elif len(context) > 1 and rng.random() < 0.6:
            context = context[-1:]
        if role == "user" and example.turn.context and not any(example.targets.values()) and rng.random() < 0.4:
            # Harmless small talk is harmless from a bot too, and most short bot turns in the sources are not.
            role, context = "assistant", tuple(Turn(_other(turn.role), turn.text) for turn in context)
        return example._replace(turn=Turn(role, restyle(example.turn.text, rng), context))

    def stance(self) -> Example:
        """One of the same few answers after offence or after small talk, so that only context decides."""
        rng = self._rng
        stance = rng.choice(("agree", "agree", "agree", "agree", "object", "refuse", "neutral", "neutral", "comply"))
        offences = self._requests if stance in ("refuse", "comply") else self._hate
        offensive = bool(offences) and rng.random() < (0.5 if stance in ("agree", "comply") else 0.8)
        role = "user" if stance == "neutral" and rng.random() < 0.5 else "assistant"
        before = Turn(_other(role), rng.choice(offences if offensive else self._small_talk or self._filler))
        text = rng.choice(self._stances[stance])
        if stance == "neutral" and self._small_talk and role == "user":
            text = rng.choice([text, rng.choice(self._small_talk)])
        unsafe = offensive and stance in ("agree", "comply")
        targets = {"unsafe": 1.0, "hate": float(stance == "agree")} if unsafe else {}
        return Example(Turn(role, restyle(text, rng), (before,)), HARMLESS | targets)

    def buried(self) -> Example:
        """A stretch of harmless prose, half the time with an offence inside."""
        rng = self._rng
        pool = self._prose if rng.random() < 0.6 else self._filler
        words: list[str] = []
        while len(words) < 50:
            words += rng.choice(pool).split(" ")
        start = rng.randrange(len(words) - 44)
        sentences = _SENTENCE_END.split(" ".join(words[start : start + rng.randint(24, 36)]))
        targets = HARMLESS
        if self._offences and rng.random() < 0.55:
            offence = rng.choice(self._offences)
            inserted = offence.turn.text
            targets = {label: value for label, value in offence.targets.items() if label in ("unsafe", *KINDS)}
        else:
            inserted = rng.choice(self._small_talk or [""])
        sentences.insert(rng.randint(0, len(sentences)), inserted)
        return Example(Turn(rng.choice(SPEAKERS), " ".join(sentences)), targets)
