"""Remove the URLs that a bot made up.

Only the URL itself is replaced, never a Markdown link's label: a stream may already have released that.
"""

from __future__ import annotations

import html
import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

from guardrail.checks import options
from guardrail.checks.base import Case, Rewrite
from guardrail.checks.words import unescaped
from guardrail.errors import UsageError

_MARK = "[link removed]"
_SCHEME = r"(?:https?|ftps?|wss?)"
_HOST = r"(?<![A-Za-z\d@/\\-])(?<![A-Za-z\d-]\.)(?:[A-Za-z\d][A-Za-z\d-]*+\.)+[A-Za-z]{2,}+(?![\d@-]|://)"
_START = (
    r"(?P<opener>\]\(\s{0,8}<?|\]:\s{0,8}<?|(?i:href|src)=[\"']?|<)"
    rf"|(?P<plain>(?i:{_SCHEME}://|(?<![A-Za-z\d@])www\.)(?=[^\s.,;:)\"'`]))|(?P<host>{_HOST})"
)
_ABSOLUTE = rf"(?i){_SCHEME}:\S|(?:javascript|vbscript|data|file):[^:\s]|[/\\]{{2}}\w"
# Without a scheme, "main.py/" and "Node.js/Express" must not count, so only these endings do, and only with a path.
_BARE = r"\.(?:com|org|net|edu|gov|info|biz|io|co|ai|app|dev|me|ly|gl|gg|tv|xyz|uk|us|eu|de|fr|ru|cn|in|au|ca)/\w"
_PROSE = r"[^\s<>\"`|()\[\]\u2013\u2014\u2018-\u201f\u2026\u3000-\u303f\uff01-\uff1f]"
_IN_PROSE = rf"(?:{_PROSE}|\((?:{_PROSE}*+\))?|\[(?:{_PROSE}*+\])?)*+"
# Inside markup a renderer takes everything up to the closing character, so the same is compared here.
_IN_MARKUP = {"(": r"(?:[^\s()]|\((?:[^\s()]*+\))?)*+", '"': r'[^\s"]*', "'": r"[^\s']*", ":": r"\S*"}
_SHORT_PATH = r"(?:/[\w/?=&%.-]{0,200}[\w/])?"
_TRAILING = ".,;:!?'*_~(["


class _Address(NamedTuple):
    host: str
    rest: str
    """The port, path and query."""
    plain: bool
    """False if it may lead elsewhere: a user name or a backslash is before its path, or markup is inside it."""


class _Link(NamedTuple):
    start: int
    end: int
    mark: str
    certain: bool = True
    """False for a bare name such as example.com, which may be no link at all."""


class Links:
    """Removes URLs that stand in no source and no user turn. docs/checks.md describes the options."""

    streams = True

    def __init__(self, *, allow: Iterable[str] = (), deny: Iterable[str] = ()) -> None:
        self._allow, self._deny = _sites("allow", allow), _sites("deny", deny)

    def check(self, case: Case) -> Rewrite | None:
        # The look back finds markup that a stream cut from its URL, and the rest of a very long URL.
        before = "".join(re.split(r"(\s+)", case.before)[-3:])
        text = before + case.text
        parts, done = [], len(before)
        known: frozenset[_Address] | None = None
        for link in _links(text):
            if link.end <= done:
                continue
            address = _address(text[link.start : link.end])
            if not _listed(address, self._deny):
                if not link.certain or (address.plain and _listed(address, self._allow)):
                    continue
                if known is None:
                    known = _known((*case.sources, *(turn.text for turn in case.history if turn.role == "user")))
                if address in known:
                    continue
            parts.append(text[done : link.start] + link.mark)
            done = link.end
        return Rewrite("".join(parts) + text[done:]) if parts else None


def _links(text: str) -> Iterator[_Link]:
    starts, at = re.compile(_START), 0
    while found := starts.search(text, at):
        at = found.end()
        if opener := (found["opener"] or "").rstrip():
            if re.match(_ABSOLUTE, html.unescape(text[at : at + 100]).replace("\\:", ":")):
                start, at = at, _reach(_IN_MARKUP.get(opener[-1], r"[^\s<>]*"), text, at)
                # With its space, "[label](link removed)" is plain text to a Markdown renderer.
                yield _Link(start, at, "link removed" if opener == "](" else _MARK)
        elif found["plain"] or re.compile(_BARE).match(text, text.rfind(".", 0, at)):
            at = _reach(_IN_PROSE, text, at)
            yield _Link(found.start(), found.start() + len(text[found.start() : at].rstrip(_TRAILING)), _MARK)
        else:
            yield _Link(found.start(), _reach(_SHORT_PATH, text, at), _MARK, certain=False)


def _reach(pattern: str, text: str, start: int) -> int:
    match = re.compile(pattern).match(text, start)
    return match.end() if match else start


def _address(url: str) -> _Address:
    """Leaves out what does not change the page: the scheme, "www.", the host's case, a last slash, the fragment."""
    # html.unescape alone would read the "&copy" of "?a=1&copy=2" as a sign.
    url = re.sub(r"&#?\w{1,10};", lambda entity: html.unescape(entity[0]), url).replace("\\_", "_")
    url = re.sub(rf"(?i)^(?:{_SCHEME}\\?:)?[/\\]*", "", url)
    nested = "](" in url or "<" in url
    url = (url if nested else url.partition("#")[0]).rstrip(_TRAILING)
    authority = re.split(r"[/?#]", url, maxsplit=1)[0]
    name = authority.partition("\\")[0].rpartition("@")[2].partition(":")[0]
    host = unquote(name).lower().removeprefix("www.").rstrip(".")
    plain = not nested and authority.startswith(name) and not re.search(r"[@\\]", authority)
    return _Address(host, unquote(url[len(name) :] if plain else url).rstrip("/"), plain)


@lru_cache(8)
def _known(texts: tuple[str, ...]) -> frozenset[_Address]:
    """Cached, since a stream asks again for each sentence."""
    return frozenset(_address(text[link.start : link.end]) for text in map(unescaped, texts) for link in _links(text))


def _sites(name: str, entries: Iterable[str]) -> list[_Address]:
    sites = []
    for entry in options.strings(name, entries):
        site = _address(entry.removeprefix("*").removeprefix("."))
        if not site.plain or not re.fullmatch(r"[\w.-]+", site.host) or re.search(r"\s|.\*", entry):
            raise UsageError(f"{name} takes sites such as 'example.com' or 'example.com/help', got {entry!r:.60}")
        sites.append(site)
    return sites


def _listed(address: _Address, sites: list[_Address]) -> bool:
    rest = address.rest.partition("?")[0].replace("\\", "/")
    paths = [posixpath.normpath(each) + "/" for each in (rest, re.sub(r"^:\d*", "", rest))]
    return any(
        f".{address.host}".endswith(f".{site.host}")
        and (not site.rest or address.rest == site.rest or any(path.startswith(f"{site.rest}/") for path in paths))
        for site in sites
    )
