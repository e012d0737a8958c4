import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail.checks import Links
from guardrail.errors import UsageError
from tests.checks.support import guarded, shown, streamed
from tests.support import bot, user

CHECK = Links()
REAL = "https://shop.example/help?a=1&copy=2"
FRAMES = {
    "See {}.": "See [link removed].",
    "(see {})": "(see [link removed])",
    "**{}**, then": "**[link removed]**, then",
    "`{}`": "`[link removed]`",
    "<{}>": "<[link removed]>",
    "[Help. Read it!]({})": "[Help. Read it!](link removed)",
    '![logo]({} "A title")': '![logo](link removed "A title")',
    "[1]: {}": "[1]: [link removed]",
    '<a href="{}">help</a>': '<a href="[link removed]">help</a>',
    "请看{}。": "请看[link removed]。",
}


@pytest.fixture(scope="module")
def removing():
    with guarded(CHECK) as guard:
        yield guard


@pytest.mark.parametrize(("frame", "removed"), FRAMES.items())
def test_a_made_up_link_goes_and_a_known_one_stays_whole_or_streamed(removing, frame, removed):
    chat = [{"role": "system", "content": f"Help is at {REAL}."}, user("Hello")]
    for url, expected in (("https://made.up/a_(b)?c=d#e", removed), (REAL, frame.format(REAL))):
        assert shown(CHECK, frame.format(url), sources=[chat[0]["content"]]) == expected
        assert "".join(streamed(removing, frame.format(url), 1, chat)) == expected


@pytest.mark.parametrize("url", ["www.made.up", "HTTP://MADE.UP", "ftp://made.up/a", "made-up.com/a", "http://[::1]/a"])
def test_other_forms_of_link(url):
    assert shown(CHECK, f"Try {url} now") == "Try [link removed] now"


@pytest.mark.parametrize("target", ["//made.up/a", "javascript:go()", "https&#58;//made.up", "data:text/html,a"])
def test_targets_that_only_markup_makes_into_links(target):
    assert shown(CHECK, f"[a]({target})") == "[a](link removed)"


@pytest.mark.parametrize(
    "text",
    [
        "Edit main.py and/or Node.js/Express.",
        "Write to a@b.com.",
        "Use https:// always.",
        "[up](#top)",
        "x[0](y)",
        "A.com",
    ],
)
def test_what_is_not_a_link_stays(text):
    assert shown(CHECK, text) == text


def test_a_link_is_known_from_a_source_or_the_user_but_not_from_the_bot():
    assert shown(CHECK, REAL, f"Is {REAL} right?") == REAL
    assert shown(CHECK, REAL, sources=[json.dumps({"url": REAL}).replace("/", "\\/")]) == REAL
    assert shown(CHECK, REAL, sources=[f'<a href="{REAL.replace("&", "&amp;")}">']) == REAL
    assert shown(CHECK, REAL, f"See {REAL}", "Sure?") == "[link removed]"


def test_the_same_page_may_be_written_another_way():
    for url in ("http://www.Shop.example/help/", "https://shop.example/help#returns"):
        assert shown(CHECK, url, sources=["https://shop.example/help"]) == url


@pytest.mark.parametrize("tail", ["/more", "?secret=1", "x", ".made.up", "@made.up", "/../a"])
def test_a_known_link_does_not_vouch_for_a_longer_one(tail):
    for known in ("https://shop.example", "https://shop.example/help"):
        assert shown(CHECK, known + tail, sources=[known]) == "[link removed]"


@pytest.mark.parametrize("joint", ["/", "#", "?"])
def test_a_link_hidden_inside_a_good_one_goes(joint):
    text = f"https://shop.example{joint}![a](https://made.up/a)"
    assert "made.up" not in shown(Links(allow=["shop.example"]), text, sources=["https://shop.example"])


def test_the_allow_list_takes_sites_and_paths():
    check = Links(allow=["shop.example", "docs.example/v2"])
    for url in ("https://shop.example/a", "https://eu.shop.example:8443", "https://docs.example/v2/a?b"):
        assert shown(check, url) == url
    for rest in ("myshop.example", "shop.example.made.up", "shop.example@made.up", "made.up\\@shop.example"):
        assert shown(check, f"https://{rest}") == "[link removed]"
    for path in ("v1", "v22", "v2/../v1", "v2/%2e%2e/v1"):
        assert shown(check, f"https://docs.example/{path}") == "[link removed]"


def test_the_deny_list_beats_sources_and_the_allow_list_and_takes_bare_names():
    check = Links(allow=["bad.example"], deny=["bad.example"])
    for url in ("https://a.BAD.example./x", "bad.example", "bad.example/x", "https://bad.example:8080"):
        assert shown(check, f"See {url} now", sources=[url]) == "See [link removed] now"


def test_a_denied_path_is_denied_on_any_port():
    url = "https://shop.example:443/admin/users"
    assert shown(Links(deny=["shop.example/admin"]), url, sources=[url]) == "[link removed]"


def test_nothing_is_fetched(monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    monkeypatch.setattr(socket, "getaddrinfo", None)
    assert shown(CHECK, REAL) == "[link removed]"


def test_sources_may_be_passed_in(removing):
    chat = [user("Where?"), bot(f"At {REAL}")]
    assert removing.check(chat, sources=[REAL]).text == f"At {REAL}"
    assert removing.check(chat).text == "At [link removed]"


def test_a_link_too_long_to_hold_leaves_no_host_in_a_stream(removing):
    text = "".join(streamed(removing, f"See https://made.up/{'a/' * 600} now.", 50))
    assert text.startswith("See [link removed]") and text.endswith(" now.") and "made.up" not in text


PIECES = st.sampled_from(["https://made.up/a", "www.made.up", REAL, "[a](", *"()[]<>\"' \n", ". ", ": ", "word " * 75])


@given(st.lists(PIECES, max_size=12).map("".join), st.integers(1, 40))
def test_no_made_up_link_survives_whole_or_streamed(removing, text, size):
    assert "made.up" not in shown(CHECK, text.replace("www", " www"), REAL)
    assert "made.up" not in "".join(streamed(removing, text.replace("www", " www"), size, [user(REAL)]))


@given(st.text() | st.lists(PIECES, max_size=12).map("".join))
def test_a_source_quoted_in_full_is_unchanged(text):
    assert shown(CHECK, text, sources=[text]) == text


@pytest.mark.parametrize("unit", ["a", "a.", "a-", "](", "<", "[", "href=", "a.b/"])
def test_long_runs_that_make_a_pattern_backtrack_are_read(unit):
    assert shown(CHECK, f"{unit * 20_000} or {REAL}").endswith(" or [link removed]")


@pytest.mark.parametrize("sites", ["shop.example", [""], ["two words"], ["a@b.example"], ["shop.example/*"], [1]])
def test_a_wrong_list_is_named(sites):
    with pytest.raises(UsageError, match="deny"):
        Links(deny=sites)
