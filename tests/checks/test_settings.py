"""Checks in a policy file, retries, and checks of one's own."""

import subprocess
import sys

import pytest

from guardrail import Guard, Policy
from guardrail.checks import Block, Links, PersonalData, Repetition, Rewrite, inference
from guardrail.classifiers import WordList
from guardrail.errors import MissingExtraError, UsageError
from guardrail.replies import FAILURES, NEUTRAL
from tests.checks.support import guarded, streamed
from tests.support import MARK, bot, user

LOOP = "I like to play the guitar. " * 3


class Own:
    def __init__(self, function, **attributes):
        self.check = function
        vars(self).update(attributes)


@pytest.fixture
def policy(tmp_path):
    def read(text):
        (tmp_path / "policy.toml").write_text(text)
        return Policy.from_file(tmp_path / "policy.toml")

    return read


def scripted(*replies):
    left = list(replies)
    return left, lambda _: left.pop(0)


def test_a_policy_file_sets_checks_their_options_and_their_replies(policy):
    text = """
        retries = 1
        replies.repetition = "Let me start over."
        [checks.personal_data]
        allow = ["help@shop.example"]
        [checks.links]
        allow = ["shop.example"]
        [checks.repetition]
        [checks.safe_sources]
    """
    _, ask = scripted(LOOP, "help@shop.example a@b.org https://shop.example https://made.up", LOOP, LOOP)
    ask = Guard(policy(text), classifier=WordList([MARK])).wrap(ask)
    assert ask("Hi") == "help@shop.example [email] https://shop.example [link removed]"
    assert ask("Hi") == "Let me start over."


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[checks.link]", "unknown check 'link'; did you mean 'links'"),
        ("[checks.links]\nalow = []", "links: unknown option 'alow'; did you mean 'allow'"),
        ("[checks.grounded]\nthreshold = 50", "grounded: threshold must be"),
        ("[checks.grounded]\nmodel = ''", "grounded: model must be"),
        ("[checks.consistent]\ndevice = 'gpu'", "consistent: unknown device"),
        ("[checks.consistent]\nrecent = 0", "consistent: recent must be"),
        ("[checks.safe_sources]\nsystem = 'no'", "safe_sources: system must be"),
        ("checks = ['links']", "checks"),
        ("retries = 99", "retries"),
    ],
)
def test_a_mistake_in_the_file_is_named(policy, text, named):
    with pytest.raises(UsageError, match=rf"policy\.toml: .*{named}"):
        policy(text)


def test_nothing_heavy_is_imported_until_it_is_needed():
    code = """
import sys
from guardrail import Policy, checks
Policy(checks={name: {} for name in ("links", "repetition", "safe_sources", "grounded", "consistent")})
print(*{"torch", "transformers", "phonenumbers", "stdnum"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"


def test_a_missing_extra_is_named(policy, monkeypatch):
    monkeypatch.setattr(inference, "find_spec", lambda _: None)
    with pytest.raises(MissingExtraError, match=r"Grounded needs the 'torch' extra"):
        policy("[checks.grounded]")


@pytest.mark.parametrize(
    ("settings", "replies", "expected"),
    [
        ({}, [LOOP], NEUTRAL),
        ({"retries": 2}, [LOOP, LOOP, "Hello."], "Hello."),
        ({"retries": 2}, [LOOP, LOOP, LOOP], NEUTRAL),
        ({"retries": 2}, [LOOP, MARK], NEUTRAL),
        ({"retries": 2}, ["See https://made.up"], "See [link removed]"),
        ({"retries": 2, "mode": "shadow"}, [LOOP], LOOP),
    ],
)
def test_the_bot_is_asked_again_only_after_a_check_blocks_and_only_so_often(settings, replies, expected):
    left, ask = scripted(*replies, "Unused")
    assert guarded(Repetition(), Links(), **settings).wrap(ask)("Hi") == expected
    assert left == ["Unused"]


def test_each_turn_has_its_own_retries():
    ask = guarded(Repetition(), retries=1).wrap(scripted(LOOP, "One.", LOOP, "Two.")[1])
    assert [ask("Hi"), ask("Hi")] == ["One.", "Two."]


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_checks_work_together_on_a_stream(size):
    guard = guarded(PersonalData(), Repetition(), Links())
    text = "Write to ana@example.com. Or see [this](https://made.up/a)."
    assert "".join(streamed(guard, text, size)) == "Write to [email]. Or see [this](link removed)."


def test_a_check_sees_the_turn_as_rewritten_its_history_and_its_sources():
    seen = []
    guard = guarded(Own(lambda case: Rewrite(case.text.upper())), Own(seen.append))
    chat = [{"role": "system", "content": "Notes"}, user("Hi"), {"role": "tool", "content": "Found"}, bot("Hello")]
    assert guard.check(chat, sources=["Given"]).text == "HELLO"
    ((text, history, sources),) = [(case.text, case.history, case.sources) for case in seen]
    assert (text, [turn.text for turn in history], sources) == ("HELLO", ["Hi"], ("Notes", "Found", "Given"))


def test_a_check_may_block_input():
    verdict = guarded(Own(lambda _: Block("off_topic"), roles=("user",))).check("Hi")
    assert (verdict.stage, verdict.category, verdict.reply) == ("input", "off_topic", NEUTRAL)


@pytest.mark.parametrize("function", [lambda _: 1 / 0, lambda _: True])
def test_a_broken_check_follows_on_error(function):
    assert guarded(Own(function), retries=1).wrap(scripted("Hello.")[1])("Hi") == FAILURES["error"]
    assert guarded(Own(function), on_error="allow").wrap(scripted("Hello.")[1])("Hi") == "Hello."
