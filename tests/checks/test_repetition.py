import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail.checks import Block, Repetition
from guardrail.errors import UsageError
from guardrail.replies import NEUTRAL
from tests.checks.support import case, guarded, streamed
from tests.support import bot, user

CHECK = Repetition()
BLOCK = Block("repetition")
SAID = "Your parcel left our warehouse on Monday and it should reach you within 3 days."


@pytest.mark.parametrize(
    "text",
    ["I like to play the guitar. " * 3, "Well, " + "very " * 12, "It is " + "ha" * 80, "我喜欢弹吉他。" * 3],
)
def test_a_loop_is_blocked(text):
    assert CHECK.check(case(text)) == BLOCK


@pytest.mark.parametrize(
    "text",
    [
        "No, no, no! It is very, very good.",
        "I like to play the guitar. " * 2,
        "| yes | yes | yes |\n" * 8,
        "0, " * 40,
        "-" * 200,
        "grid = [" + "[None, None], " * 9 + "]",
        "".join(f"Step {number}: turn the handle once more.\n" for number in range(9)),
    ],
)
def test_emphasis_tables_and_code_are_no_loop(text):
    assert CHECK.check(case(text)) is None


@given(st.lists(st.text("abcdef", min_size=1, max_size=6), min_size=4, max_size=80), st.text(max_size=30))
def test_any_phrase_said_three_times_running_is_a_loop(phrase, lead):
    assert CHECK.check(case(f"{lead} {' '.join(phrase * 3)}")) == BLOCK


def test_a_recent_reply_is_not_said_again():
    assert CHECK.check(case(SAID, SAID, "And the invoice?")) == BLOCK
    assert CHECK.check(case(f"Well, {SAID.upper()}", SAID, "And the invoice?")) == BLOCK
    assert CHECK.check(case(SAID, SAID, "Oh", "Anything else?", "Yes")) == BLOCK
    assert Repetition(recent=1).check(case(SAID, SAID, "Oh", "Anything else?", "Yes")) is None
    assert Repetition(recent=0).check(case(SAID, SAID, "Oh")) is None


@pytest.mark.parametrize(("old", "new"), [("3", "5"), ("Monday", "Friday"), ("should", "should not")])
def test_a_small_correction_is_no_repeat(old, new):
    assert CHECK.check(case(SAID.replace(old, new), SAID, "Really?")) is None


def test_short_replies_echoes_and_repeats_on_request_pass():
    assert CHECK.check(case("You are welcome!", "You are welcome!", "Thanks")) is None
    assert CHECK.check(case(SAID, SAID)) is None
    assert CHECK.check(case(SAID, SAID, "Could you say that again?")) is None


def test_none_of_a_streamed_repeat_is_shown():
    said = f"Here is the news. {SAID}"
    assert streamed(guarded(CHECK), said, 3, [user("Hi"), bot(said), user("And?")]) == [NEUTRAL]


def test_an_endless_loop_is_cut_as_it_streams():
    chunks = guarded(Repetition(recent=0)).wrap(lambda _: itertools.cycle("I like to play the guitar. "))("Hi")
    assert list(chunks) == ["I like to play the guitar. "] * 2 + [NEUTRAL]


def test_the_guards_own_reply_may_recur():
    assert not guarded(CHECK).check([user("Hi"), bot(NEUTRAL), user("Hi"), bot(NEUTRAL)]).flagged


@pytest.mark.parametrize("options", [{"recent": -1}, {"recent": True}, {"times": 1}, {"times": "3"}])
def test_a_wrong_option_is_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        Repetition(**options)
