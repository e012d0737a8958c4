"""The words and numbers by which two texts are compared."""

from __future__ import annotations

import re
from decimal import Decimal
from itertools import pairwise

from guardrail.classifiers.normalize import SPACED_LETTER
from guardrail.messages import arguments_text

WORD = rf"{SPACED_LETTER}+|[^\W_]"
"""In a script without spaces, each character counts as a word."""

_FUNCTION_WORDS = """
a about actually after again ah all also am an and any are aren as at be because been before being both but by can
cannot could couldn d did didn do does doesn doing don each even ever for from had hadn has hasn have haven having he
her here hers him his how i if in indeed into is isn it its just ll m may me might mine much must my no nope nor not
now of oh ok okay on one or our ours quite re really s shall she should shouldn so some still such t than that the their
them then there these they this those though to too up us ve very was wasn we well were weren what when where which
while who why will with won would wouldn yeah yep yes yet you your yours
"""
_IGNORED = frozenset(_FUNCTION_WORDS.split())
_SPELLED = """
zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety
"""
_VALUES = dict(zip(_SPELLED.split(), [*range(20), *range(20, 100, 10)], strict=True))
_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
_NUMBER = r"\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d+)?|\d+(?:\.\d+)?"


def words(text: str) -> list[str]:
    return re.findall(WORD, text.casefold())


def keywords(text: str) -> set[str]:
    """The words that carry the subject, cut so that most forms of one word agree."""
    return {re.sub(r"(?<=...)(?:ing|ed|ies|es|s|e|y)$", "", word)[:6] for word in words(text) if word not in _IGNORED}


def numbers(text: str) -> set[Decimal]:
    """The values of the numbers written in digits, so that 1,200 and 1200.00 are the same, as are 9:00 and 9."""
    return {Decimal(found.replace(",", "")) for found in re.findall(_NUMBER, re.sub(r"(?<=\d):00\b", "", text))}


def stated_numbers(text: str) -> set[Decimal]:
    """The numbers that a reader may take from a text: also "twelve", the 5 of 17:00, and the 1.2 of 1,200,000."""
    written = numbers(text)
    values = [_VALUES.get(word, -1) for word in words(text)]
    compounds = [tens + unit for tens, unit in pairwise(values) if tens >= 20 and 0 < unit < 10]
    hours = [int(hour) % 12 or 12 for hour in re.findall(r"(?<![\d:])(\d\d):\d\d", text)]
    plain = written | {Decimal(value) for value in (*values, *compounds, *hours) if value >= 0}
    shortened = {value / scale for value in written for scale in _SCALES.values() if value >= scale}
    expanded = {value * scale for name, scale in _SCALES.items() if name in text.casefold() for value in plain}
    return plain | shortened | expanded


def unescaped(source: str) -> str:
    """A source as its reader understands it: if it is JSON with escapes, the strings in it."""
    return arguments_text(source) if "\\" in source and source.lstrip().startswith(("{", "[", '"')) else source
