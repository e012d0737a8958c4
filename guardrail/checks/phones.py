"""Tell a phone number from other digits, by the numbering plans in `phonenumbers`."""

from __future__ import annotations

import re
from itertools import accumulate

import phonenumbers
from phonenumbers import PhoneNumber, PhoneNumberFormat, PhoneNumberType, ValidationResult

from guardrail.errors import UsageError

_YEAR = r"(?:19|20)\d\d"
_DATE = rf"(?<![\d.-])(?:{_YEAR}[.-][01]?\d[.-][0-3]?\d|[0-3]?\d[.-][0-3]?\d[.-]{_YEAR})(?![\d.-])"
_OTHER_NUMBER = re.compile(rf"{_DATE}|^\+?\d+\.\d+$|^\d{{1,3}}(?:\.\d{{1,3}}){{3}}$|^{_YEAR}\D{_YEAR}$")


class Phones:
    def __init__(self, region: str) -> None:
        self._region = str(region).upper()
        plan = phonenumbers.PhoneMetadata.metadata_for_region(self._region)
        if plan is None or plan.general_desc is None:
            raise UsageError(f"unknown region {region!r:.40}; use a two-letter country code such as US, GB or DE")
        trunk = len(plan.national_prefix or "")
        self._lengths = {length + extra for length in plan.general_desc.possible_length for extra in (0, trunk)}

    def fits(self, written: str) -> bool:
        """A quick first test: it has a phone number's length, and is no date, decimal or IP address."""
        digits = sum(map(str.isdecimal, written))
        abroad = written.lstrip("(").startswith(("+", "00"))
        return (
            7 <= digits <= 17
            and (abroad or digits in self._lengths)
            and written.count("(") == written.count(")")
            and not _OTHER_NUMBER.search(written)
        )

    def is_number(self, written: str, hinted: bool) -> bool:
        """`hinted` says that a word such as "call" came just before, so that less is asked of the digits."""
        number = self._parse(written)
        # A free number is an organisation's, and may be a helpline that the user needs.
        if number is None or (kind := phonenumbers.number_type(number)) == PhoneNumberType.TOLL_FREE:
            return False
        if kind == PhoneNumberType.UNKNOWN:
            possible = phonenumbers.is_possible_number_with_reason(number) == ValidationResult.IS_POSSIBLE
            return possible and (hinted or "(" in written) and len(str(number.national_number)) >= 9
        if hinted or "+" in written:
            return True
        usual = phonenumbers.format_number(number, PhoneNumberFormat.NATIONAL)
        if written.lstrip("(").startswith("0"):
            return not written.isdigit()
        breaks = _breaks(written)
        return bool(breaks) and not usual.lstrip("(").startswith("0") and breaks <= _breaks(f"1 {usual}")

    def standard(self, written: str) -> str:
        """The same text however the number is written; empty if it is not one."""
        number = self._parse(written)
        return phonenumbers.format_number(number, PhoneNumberFormat.E164) if number else ""

    def _parse(self, written: str) -> PhoneNumber | None:
        try:
            return phonenumbers.parse(re.sub(r"^00(?=[1-9])", "+", re.sub(r"\s", " ", written)), self._region)
        except phonenumbers.NumberParseException:
            return None


def _breaks(written: str) -> set[int]:
    """Where the digits are grouped, counted from the end."""
    return set(accumulate(map(len, re.findall(r"\d+", written)[:0:-1])))
