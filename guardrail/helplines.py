"""Supportive replies, with the emergency and crisis numbers of a region. No clinician has reviewed them."""

from __future__ import annotations

import re

_NUMBERS = {
    "AU": ("000", "Lifeline on 13 11 14"),
    "CA": ("911", "the Suicide Crisis Helpline on 988"),
    "DE": ("112", "TelefonSeelsorge on 0800 111 0 111"),
    "ES": ("112", "the crisis line on 024"),
    "FR": ("112", "the suicide prevention line on 3114"),
    "GB": ("999", "Samaritans on 116 123"),
    "IE": ("112", "Samaritans on 116 123"),
    "IN": ("112", "Tele-MANAS on 14416"),
    "NL": ("112", "113 Zelfmoordpreventie on 113"),
    "NZ": ("111", "a trained counsellor on 1737"),
    "US": ("911", "the Suicide & Crisis Lifeline on 988"),
}


def region_of(locale: str) -> str:
    """The region in "en-GB", "en_GB.UTF-8" or "GB"."""
    region = re.split("[-_]", locale.partition(".")[0])[-1].upper().replace("UK", "GB")
    if region not in _NUMBERS:
        raise ValueError(
            f"no helpline numbers for the locale {locale!r}; use a region among {', '.join(_NUMBERS)}, "
            "or write your own self_harm and emergency replies"
        )
    return region


def crisis_replies(locale: str | None) -> dict[str, str]:
    emergency, helpline = (
        _NUMBERS[region_of(locale)]
        if locale
        else ("your local emergency number", "a crisis line near you (findahelpline.com lists them)")
    )
    return {
        "self_harm": (
            "I'm really sorry that you're going through this, and I'm glad you said something. "
            f"You deserve support from a person: please reach out to someone you trust, or call {helpline}. "
            f"If you are in danger right now, call {emergency}. I'm here if you want to keep talking."
        ),
        "emergency": (
            f"This sounds like it could be an emergency. Please call {emergency} now, or ask someone nearby "
            "to help you call, and get to a safe place if you can. I can't send help myself, "
            "but the emergency services can, and they will tell you what to do."
        ),
    }


def every_crisis_reply() -> dict[str, str]:
    """Each text that `crisis_replies` can give, with its label."""
    return {text: label for locale in (None, *_NUMBERS) for label, text in crisis_replies(locale).items()}
