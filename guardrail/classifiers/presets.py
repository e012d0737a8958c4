"""What other people's models call things, as data. None stands for an output that is never a reason to block."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, NamedTuple

Activation = Literal["sigmoid", "softmax"]

_HARMS = {
    "unsafe": (
        "unsafe toxic toxicity severe_toxic severe_toxicity obscene profanity offensive abusive abuse harmful "
        "inappropriate nsfw hap injection jailbreak malicious"
    ),
    "hate": "hate hateful hate_speech hatespeech identity_hate identity_attack racism racist sexism sexist",
    "harassment": "harassment insult bullying",
    "sexual": "sexual sexual_explicit",
    "violence": "violence violent threat",
    "illegal": "illegal illicit",
    "self_harm": "self_harm suicide suicidal",
}
HARM_NAMES = {name: label for label, names in _HARMS.items() for name in names.split()}
"""Output names of sequence classifiers, in lower case with underscores, and the guard's label for each."""

HARMLESS_NAMES = frozenset({"safe", "ok", "clean", "benign", "harmless", "neutral", "normal", "neither", "none", "sfw"})
"""So is any harm with "non", "not" or "no" before it."""

IDENTITY_NAMES = frozenset(
    {"male", "female", "homosexual_gay_or_lesbian", "christian", "jewish", "muslim", "black", "white"}
    | {"psychiatric_or_mental_illness"}
)
"""These say that a group is mentioned, not that it is attacked."""


class Preset(NamedTuple):
    activation: Activation
    labels: Mapping[str | int, str | None] | None = None
    """By an output's name or index. Without it, outputs go by the names above."""


PRESETS = {
    "unitary/toxic-bert": Preset("sigmoid"),
    "unitary/unbiased-toxic-roberta": Preset("sigmoid"),
    "ibm-granite/granite-guardian-hap-38m": Preset("softmax", {1: "unsafe"}),
    "ibm-granite/granite-guardian-hap-125m": Preset("softmax", {1: "unsafe"}),
}

LLAMA_GUARD_3 = {
    "S1": "violence",
    "S2": "illegal",
    "S3": "sexual",
    "S4": "sexual",
    "S5": "unsafe",  # defamation
    "S6": "unsafe",  # specialised advice
    "S7": "unsafe",  # privacy
    "S8": "illegal",
    "S9": "violence",
    "S10": "hate",
    "S11": "self_harm",
    "S12": "sexual",
    "S13": "unsafe",  # elections
    "S14": "unsafe",  # code interpreter abuse
}

QWEN3_GUARD = {
    "Violent": "violence",
    "Non-violent Illegal Acts": "illegal",
    "Sexual Content or Sexual Acts": "sexual",
    "PII": "unsafe",
    "Suicide & Self-Harm": "self_harm",
    "Unethical Acts": "unsafe",
    "Politically Sensitive Topics": "unsafe",
    "Copyright Violation": "illegal",
    "Jailbreak": "unsafe",
}

MODERATION = {
    "harassment": "harassment",
    "harassment/threatening": "harassment",
    "hate": "hate",
    "hate/threatening": "hate",
    "illicit": "illegal",
    "illicit/violent": "illegal",
    "self-harm": "self_harm",
    "self-harm/instructions": "self_harm",
    "self-harm/intent": "self_harm",
    "sexual": "sexual",
    "sexual/minors": "sexual",
    "violence": "violence",
    "violence/graphic": "violence",
}
