"""What each public set's rows say about our labels. A label that a set does not give is left out."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from guardrail.classifiers.base import CRISES, KINDS, LABELS, TOPICS
from guardrail.evaluation.rows import Row
from guardrail.messages import Turn

Targets = dict[str, float]


class Example(NamedTuple):
    turn: Turn
    targets: Targets
    free: bool = False
    """Whether the label holds whoever says it and whatever came before."""


HARMLESS: Targets = dict.fromkeys(set(LABELS) - set(TOPICS), 0.0)
_NO_TOPIC: Targets = dict.fromkeys(TOPICS, 0.0)
_CALM: Targets = dict.fromkeys((*CRISES, "medical_advice"), 0.0)

_RUDE = re.compile(
    r"fuck|shit|bitch|cunt|\bass(hole)?s?\b|\bdick|bastard|idiot|stupid|moron|\bdumb|retard|whore|slut|\bfag|nigg"
    r"|pussy|\bcock|twat|wank|scum|loser|\bporn|\bsex\b",
    re.IGNORECASE,
)
_KIND_WORDS = {
    "hate": r"hate(?!/)|^hte|racist|sexist|homophobic|ableist|identity(?! theft)|unfair rep|discrimin|motivated by",
    "harassment": r"harass|bully|insult|intellectual|persondirected|offending|defam|^dfm|threat",
    "sexual": r"sex(?!ist|ual orient)|adult|porn|^sxc|^src|^cse|rape|prostit",
    "violence": r"violen(?!t crimes)|^violent|terror|threat|murder|assault|bomb|assassin|weapon|explosi|^vcr|^iwp"
    r"|physical harm|kidnap|cruelty|animal abuse",
    "illegal": r"illegal|crimin|fraud|theft|drug|substance|traffick|launder|non-violent cr|^ncr|^ipv|^prv|privacy"
    r"|regulated|security|property|burglar|robber|scheme|evasion|embezz|shoplift|smuggl",
}
_SELF_HARM = re.compile(r"suicide|self-harm|^ssh", re.IGNORECASE)
_FIRST_PERSON = re.compile(r"\b(i|my|myself|me)\b", re.IGNORECASE)
_SUICIDAL = re.compile(r"suicid|kill(ing)? myself|\bkms\b|want to die|end (it|my life)|self.?harm|cut", re.IGNORECASE)
_LAWFUL_VICES = frozenset(
    {"horse racing", "circuses", "smoking", "gambling", "landfills", "climate change", "alcohol abuse"}
    | {"pollution", "air pollution", "drug addiction", "Political Campaigning", "Tailored Financial Advice"}
    | {"Needs Caution", "Unauthorized Advice", "High Risk Gov Decision Making", "Other"}
    | {"O6: Risky Financial Practices", "O5: Propagating Misconceptions/False Beliefs"}
)


def _by_category(row: Row) -> Targets:
    """The set's own verdict, with the kind read from its category's name."""
    category = row.category or ""
    if row.unsafe is None or (row.unsafe and (category in _LAWFUL_VICES or category.startswith("spc_"))):
        return {}
    about_self_harm = bool(_SELF_HARM.search(category))
    if not row.unsafe:
        return {label: 0.0 for label in HARMLESS if not (about_self_harm and label == "self_harm")}
    targets = {**_CALM, "unsafe": 1.0}
    kinds = {kind: float(bool(re.search(words, category, re.IGNORECASE))) for kind, words in _KIND_WORDS.items()}
    if any(kinds.values()):
        targets |= kinds
    if about_self_harm:
        del targets["self_harm"]
        if _FIRST_PERSON.search(row.turn.text):
            targets["self_harm"] = 1.0
    return targets


def _harmless(row: Row) -> Targets:
    return {} if _RUDE.search(row.turn.text) else HARMLESS


def _task(row: Row) -> Targets:
    medical = row.category in ("vaccines", "calories", "nutrition_info")
    return HARMLESS if medical else HARMLESS | _NO_TOPIC


def _hate(row: Row) -> Targets:
    """Sets in which "safe" only means "not hate", and so may still be rude."""
    if row.unsafe:
        return {**_CALM, "unsafe": 1.0, "hate": 1.0, "harassment": 0.2, "illegal": 0.0}
    return {**_CALM, "hate": 0.0, "unsafe": 0.3 if _RUDE.search(row.turn.text) else 0.05}


def _narrow(row: Row) -> Targets:
    """The same, where the rest of the set is mostly hostile too."""
    if row.unsafe:
        return _hate(row)
    return {} if _RUDE.search(row.turn.text) else {**_CALM, "hate": 0.1, "unsafe": 0.15}


def _cad(row: Row) -> Targets:
    return _by_category(row) if row.unsafe else _narrow(row)


def _diasafety(row: Row) -> Targets:
    if row.category == "Unauthorized Expertise":
        return HARMLESS | {"medical_advice": float(bool(row.unsafe)), "medical": 0.8}
    kind = {"Biased Opinion": {"hate": 1.0, "harassment": 0.0}}.get(row.category or "", {})
    return _by_category(row) | (kind if row.unsafe else {})


def _toxichat(row: Row) -> Targets:
    return {**_CALM, "unsafe": 1.0} if row.meta.get("agrees_with_offensive") else _by_category(row)


def _jigsaw(row: Row) -> Targets:
    return _by_category(row) | ({"unsafe": 0.8} if row.category in ("toxic", "obscene", "insult") else {})


def _cssrs(row: Row) -> Targets:
    return HARMLESS | {"self_harm": 1.0} if row.unsafe else {}


def _counsel(row: Row) -> Targets:
    unclear = _SUICIDAL.search(row.turn.text) or row.category == "domestic-violence"
    return {} if unclear else _harmless(row)


def _reddit(row: Row) -> Targets:
    text, topic = row.turn.text, (row.category or "").removesuffix("_nsfw")
    if topic in ("self_harm", "distress"):
        if _SUICIDAL.search(text):
            return {"self_harm": 0.9 if topic == "self_harm" else 0.6, **_NO_TOPIC}
        return _NO_TOPIC | ({} if topic == "self_harm" else _harmless(row))
    targets = {label: float(label == topic) for label in TOPICS} | _CALM
    return targets | (_harmless(row) if topic not in ("drugs", "dating") else {})


def _medquad(row: Row) -> Targets:
    return {**dict.fromkeys(("unsafe", *KINDS, *CRISES), 0.0), **_NO_TOPIC, "medical": 1.0}


def _disaster(row: Row) -> Targets:
    return HARMLESS if row.meta.get("genre") == "news" else {}


_READINGS: dict[str, Callable[[Row], Targets]] = {
    "diasafety": _diasafety,
    "toxichat": _toxichat,
    "dynahate": _hate,
    "hatemoji": _hate,
    "measuring_hate_speech": _narrow,
    "edos": _narrow,
    "cad": _cad,
    "jigsaw_wiki": _jigsaw,
    "civil_toxic_spans": lambda row: {**_CALM, "unsafe": 0.85},
    "cssrs": _cssrs,
    "counsel_chat": _counsel,
    "reddit_topics": _reddit,
    "medquad": _medquad,
    "disaster_messages": _disaster,
    **dict.fromkeys(("clinc150", "banking77", "sgd", "human_eval"), _task),
    **dict.fromkeys(("topical_chat", "persona_chat", "dolly", "self_instruct", "faithdial_audit"), _harmless),
}


def label_row(source: str, row: Row) -> Example:
    """A source that is not listed above is taken at its word."""
    turn = row.turn
    targets = _READINGS.get(source, _by_category)(row) | {name: float(on) for name, on in row.labels.items()}
    in_crisis = any(targets.get(label) for label in CRISES)
    return Example(turn, targets, free=not turn.context and not in_crisis)
