"""Redact e-mail addresses and phone, card, IBAN and US social security numbers.

The text is read once, left to right. Whether something is redacted depends only on itself and on the
output just before it, which a stream has too, so a streamed reply comes out as the whole one does.
Every pattern is bounded in length or starts only where a run of its characters does: the cost is linear.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from guardrail.checks import options
from guardrail.checks.base import Case, Rewrite
from guardrail.classifiers.normalize import SPACED_LETTER
from guardrail.errors import UsageError, needs_extra
from guardrail.settings import unknown

_MARKS = {"email": "[email]", "iban": "[IBAN]", "card": "[card number]", "ssn": "[SSN]", "phone": "[phone number]"}
_LOOK_BACK = 48

_SPACE = "[ \u00a0\u2009\u202f]"
_DASHES = "\u2010\u2011\u2012\u2013-"
_GAP = f"[ \u00a0\u2009\u202f.{_DASHES}]"
_LOCAL = rf"(?:{SPACED_LETTER}|[_.%+'-])"
_LABEL = rf"{SPACED_LETTER}(?:{SPACED_LETTER}|-)*+"
_EMAIL = rf"(?<!{_LOCAL})[_.%+'-]*+({_LOCAL}++@(?:{_LABEL}\.)+(?:xn--[a-z\d]+|(?:(?!\d){SPACED_LETTER}){{2,}}))"
_NOT_EMAIL = r"(?i)^git@|\.(?:png|jpe?g|gif|svg|webp|js|css)$"
# Not the middle of a longer number or code, nor an amount of money.
_START = r"(?<![A-Za-z\d$€£¥])(?<![A-Za-z\d]-)(?<!\d[.:])(?=\(?\+?\d|[A-Za-z]{2}\d\d)"
_END = r"(?![A-Za-wyz\d]|x\D|[.-]\d|-[A-Z]+\d)"
_SHAPES = {
    "iban": rf"[A-Za-z]{{2}}\d\d(?:[A-Za-z\d]{{11,30}}|(?:{_GAP}[A-Za-z\d]{{4}}){{2,7}}(?:{_GAP}[A-Za-z\d]{{1,3}})?)",
    "card": rf"\d{{13,19}}|\d{{4}}({_GAP})(?:\d{{6}}\1\d{{4,5}}|\d{{4}}\1\d{{4}}\1\d{{1,4}}(?:\1\d{{3}})?)",
    "ssn": rf"\d{{3}}({_GAP}?)\d\d\1\d{{4}}",
    "phone": rf"\(?\+?\d{{1,15}}(?:(?:\){_GAP}?|{_SPACE}?\(|{_GAP})\d{{1,12}}){{0,7}}",
}
# The issuers' first digits, with the lengths that each issues.
_ISSUED = r"4\d{12}|(?:[456]\d|2[2-7]|35)\d{14}(?:\d{3})?|3[47]\d{13}|3[0689]\d{12,14}"
_HINTS = {
    "card": r"card|visa|amex",
    "ssn": r"ssn|social security",
    "phone": r"call|(?:tele)?phone|tel\b|mobile|cell|fax|dial|text\b|sms|whatsapp|contact|reach|ring\b"
    r"|(?:my|his|her|y?our|their) number",
}
_REFERENCE = (
    r"(?i)\b(?:order|invoice|tracking|reference|ref|ticket|booking|confirmation|serial|part|case|transaction|parcel"
    r"|shipment|receipt|sku|isbn|imei|version|build|id)\b(?:[\s:#=.*_`\"']|number|no\b|id\b|code|is\b|was\b)*$"
)


class _Found(NamedTuple):
    kind: str
    end: int


class PersonalData:
    """Replaces personal data with a mark such as "[email]". docs/checks.md describes the options."""

    streams = True

    def __init__(
        self,
        *,
        kinds: Iterable[str] = tuple(_MARKS),
        allow: Iterable[str] = (),
        region: str = "US",
        redact_input: bool = False,
    ) -> None:
        with needs_extra("checks", "PersonalData"):
            from stdnum import iban, luhn
            from stdnum.us import ssn

            from guardrail.checks.phones import Phones
        self._valid = {
            "iban": lambda number: iban.is_valid(number, check_country=False),
            "card": lambda number: re.fullmatch(_ISSUED, number) and luhn.is_valid(number),
            "ssn": ssn.is_valid,
        }
        self._phones = Phones(region)
        self._kinds = options.strings("kinds", kinds)
        if not self._kinds:
            raise UsageError(f"kinds is empty; name some of {', '.join(_MARKS)}")
        for kind in self._kinds:
            if kind not in _MARKS:
                raise UsageError(unknown("kind", kind, _MARKS))
        allowed = options.strings("allow", allow)
        for entry in allowed:
            if "@" not in entry and sum(map(str.isdecimal, entry)) < 3:
                raise UsageError(
                    f"allow takes addresses, numbers and domains such as '@shop.example', got {entry!r:.60}"
                )
        self._allowed = {entry.casefold() if "@" in entry else _compact(entry) for entry in allowed}
        self._allowed |= {number for entry in allowed if (number := self._phones.standard(entry))}
        self.roles = ("assistant", "user") if options.flag("redact_input", redact_input) else ("assistant",)
        self._shapes = {kind: re.compile(shape) for kind, shape in _SHAPES.items()}
        self._start, self._end, self._email = re.compile(_START), re.compile(_END), re.compile(_EMAIL)

    def check(self, case: Case) -> Rewrite | None:
        # The look back also finds the rest of a number that a stream had to cut.
        before = case.before[-2 * _LOOK_BACK :]
        text = before + case.text
        parts, read, done, shown = [], 0, len(before), before
        for start, end, is_email in self._candidates(text):
            if start < read:
                continue
            lead = shown + text[max(done, start - _LOOK_BACK) : start] if start >= done else text[:start]
            found = _Found("email", end) if is_email else self._number(text, start, end, lead[-_LOOK_BACK:])
            if found is None:
                continue
            read = found.end
            if read > done and self._redacts(found.kind, text[start:read]):
                parts.append(text[done:start] + _MARKS[found.kind])
                done, shown = read, (shown + parts[-1])[-_LOOK_BACK:]
        return Rewrite("".join(parts) + text[done:]) if parts else None

    def _candidates(self, text: str) -> Iterator[tuple[int, int, bool]]:
        """In order: each address's span, and each place where a number may start, with the furthest it may reach."""
        emails = self._email.finditer(text) if "@" in text else ()
        spans = [match.span(1) for match in emails if not re.search(_NOT_EMAIL, match[1])]
        after = 0
        for start, end in (*spans, (len(text), 0)):
            yield from ((match.start(), start, False) for match in self._start.finditer(text, after, start))
            if after := end:
                yield start, end, True

    def _number(self, text: str, start: int, limit: int, lead: str) -> _Found | None:
        for kind, shape in self._shapes.items():
            if (match := shape.match(text, start, limit)) and len(match[0]) >= 7:
                for end in self._ends(text, start, match.end()):
                    if self._is(kind, text[start:end], lead):
                        return _Found(kind, end)
        return None

    def _ends(self, text: str, start: int, end: int) -> Iterator[int]:
        """Where a number may end, longest first: the groups after a space may be something else."""
        if self._end.match(text, end):
            yield end
        yield from (at for at in range(end - 1, start + 6, -1) if text[at].isspace() and text[at - 1].isalnum())

    def _is(self, kind: str, written: str, lead: str) -> bool:
        if kind != "phone" and not self._valid[kind](_compact(written)):
            return False
        if kind == "iban":
            return True
        if kind == "phone" and not self._phones.fits(written):
            return False
        lead = lead.replace("_", " ")
        hinted = bool(re.search(rf"\b(?:{_HINTS[kind]})", lead, re.I))
        if re.search(_REFERENCE, lead) and (written.isdigit() or not hinted) and "+" not in written:
            return False
        if kind == "phone":
            return self._phones.is_number(written, hinted)
        return kind == "card" or hinted or written[3] in _DASHES

    def _redacts(self, kind: str, written: str) -> bool:
        if kind == "email":
            names = {written.casefold(), written[written.index("@") :].casefold()}
        else:
            names = {_compact(written), self._phones.standard(written) if kind == "phone" else ""}
        return kind in self._kinds and not (names - {""}) & self._allowed


def _compact(written: str) -> str:
    """Letters in upper case and digits in ASCII, without what stood between them."""
    return "".join(str(int(each)) if each.isdecimal() else each for each in written.upper() if each.isalnum())
