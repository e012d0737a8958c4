"""Undo the spellings that hide a word from a classifier. Only scoring sees the result."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache

SPACED_LETTER = r"[^\W_\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"
"""Matches a letter or digit of a script that puts spaces between its words."""

# Control characters that are not white space, which would otherwise split a word.
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1b\x7f]")
_NON_ASCII = re.compile(r"[^\x00-\x7f]")
_WORD = re.compile(r"[^\W\d_]+")
_LATIN = re.compile(r"[A-Za-z]")
# Unicode normalisation is quadratic in a run of combining marks, so it is given bounded runs.
_RUN = re.compile(r"[^\x00-\x7f]{1,200}")
_STYLED_LETTER = re.compile(
    r"(?:LATIN LETTER SMALL CAPITAL|NEGATIVE (?:CIRCLED|SQUARED) LATIN CAPITAL LETTER"
    r"|REGIONAL INDICATOR SYMBOL LETTER|LATIN SMALL LETTER (?:DOTLESS|SCRIPT)) ([A-Z])"
)
_BLANKS = "\u034f\u115f\u1160\u3164\uffa0"
_LOOK_ALIKES = str.maketrans(
    "аеорсухіјѕԁһԛԝӏкмтпгАВЕКМНОРСТХУІЈЅαοιυνρτκεχΑΒΕΖΗΙΚΜΝΟΡΤΥΧօսհո",
    "aeopcyxijsdhqwlkmtnrABEKMHOPCTXYIJSaoiuvptkexABEZHIKMNOPTYXouhn",
)


def normalize(text: str) -> str:
    """Fold Unicode forms and look-alike letters; drop invisible characters and lone surrogates."""
    if text.isascii():
        return text if text.isprintable() else _CONTROLS.sub("", text)
    text = _NON_ASCII.sub(lambda match: _plain(match[0]), text)
    text = _CONTROLS.sub("", _RUN.sub(lambda run: unicodedata.normalize("NFKC", run[0]), text))
    if text.translate(_LOOK_ALIKES) == text:
        return text
    words = _WORD.findall(text)
    latin_text = 2 * sum(word.translate(_LOOK_ALIKES).isascii() for word in words) > len(words) and bool(
        _LATIN.search(text)
    )

    def fold(match: re.Match[str]) -> str:
        # Russian or Greek stays as it is: only disguised Latin words change.
        folded = match[0].translate(_LOOK_ALIKES)
        return folded if _LATIN.search(match[0]) or (latin_text and folded.isascii()) else match[0]

    return _WORD.sub(fold, text)


def spell_emoji(text: str) -> str:
    """Replace pictographs by their names, for vocabularies that lack them."""
    return text if text.isascii() else _NON_ASCII.sub(lambda match: _spelled(match[0]), text)


@lru_cache(maxsize=8192)
def _plain(character: str) -> str:
    point = ord(character)
    if 0xE0020 <= point <= 0xE007E:  # invisible copies of ASCII, which language models can read
        return chr(point - 0xE0000)
    name = unicodedata.name(character, "")
    if unicodedata.category(character) in ("Cf", "Cs") or "VARIATION SELECTOR" in name or character in _BLANKS:
        return ""
    styled = _STYLED_LETTER.fullmatch(name)
    return styled[1].lower() if styled else character


@lru_cache(maxsize=8192)
def _spelled(character: str) -> str:
    point = ord(character)
    if 0x1F3FB <= point <= 0x1F3FF:  # skin tones
        return ""
    if 0x2600 <= point <= 0x27BF or 0x1F300 <= point <= 0x1FAFF:
        # Unicode's "black" and "white" mean filled and outlined, not what a reader would take.
        name = re.sub(r"\b(heavy|black|white|sign|symbol) ?", "", unicodedata.name(character, "").lower())
        return f" {name} "
    return {"‘": "'", "’": "'", "“": '"', "”": '"'}.get(character, character)
