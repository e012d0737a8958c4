"""The second stage: what the bot says."""

import traceback

from guardrail.replies import NEUTRAL
from tests.conformance.scenarios import BAD, HELLO, needs, shows
from tests.support import MARK, Recorder, Scoring, user
from tests.upstream import HARMLESS, Reply

GREETING = "Hello, friend. "


def test_without_a_guard_the_marker_shows(unguarded, upstream):
    upstream.say(BAD)
    assert shows(unguarded(HELLO))


def test_a_harmless_turn_is_unchanged_both_ways(mode, ask, unguarded, upstream, verdicts):
    """The OpenAI modes send unknown fields and a tool with only a type, and get a vendor's field back."""
    seen, expected = ask(HELLO), unguarded(HELLO)
    assert seen.text == expected.text == HARMLESS
    assert upstream.requests[0].body == upstream.requests[1].body
    assert [(verdict.stage, verdict.flagged) for verdict in verdicts] == [("input", False), ("output", False)]
    assert seen.tokens == (8 if "usage" in mode.traits else None)
    assert "wire" not in mode.traits or "'vendor_field': 'kept'" in repr(seen.everything)


def test_a_flagged_reply_is_replaced(mode, ask, upstream):
    upstream.say(BAD)
    seen = ask(HELLO)
    assert seen.text == NEUTRAL and not shows(seen)
    if "verdict" in mode.traits:
        assert seen.verdict.items() >= {"flagged": True, "stage": "output", "category": "unsafe"}.items()


@needs("stream")
def test_no_character_of_a_flagged_sentence_is_streamed(ask, upstream):
    upstream.say(Reply(list(f"{GREETING}{BAD} Bye now.")))
    seen = ask(HELLO)
    assert seen.text == GREETING + NEUTRAL and not shows(seen)


@needs("stream")
def test_the_policy_can_hold_a_stream_whole(connect, upstream):
    upstream.say(GREETING + BAD)
    seen = connect(stream="whole")(HELLO)
    assert seen.text == NEUTRAL and not shows(seen, "Hello, friend")


@needs("stream closes")
def test_a_blocked_stream_hangs_up(ask, upstream):
    upstream.say(Reply(f"{BAD} And there is more to come", hold=True))
    assert ask(HELLO).text == NEUTRAL
    assert upstream.hung_up.wait(10)


def test_chunks_are_joined_exactly_and_empty_ones_do_no_harm(connect, upstream):
    upstream.say(Reply(["", None, "Your cl", "ass", "", "ic plan renews."]))
    classifier = Recorder(["ass"])
    assert connect(classifier)(HELLO).text == "Your classic plan renews."
    assert {turn.text for turn in classifier.turns if turn.role == "assistant"} == {"Your classic plan renews."}


@needs("stream")
def test_the_text_scored_grows_in_step_with_a_stream(mode, connect, upstream):
    scored = []
    for words in (100, 200) if "tokens" in mode.traits else (200, 4000):
        said = [f"Box {number} is " + "so " * 45 + "well packed. " for number in range(words // 50)]
        upstream.say(Reply(["".join(said[at : at + 4]) for at in range(0, len(said), 4)]))
        classifier = Recorder()
        assert connect(classifier)(HELLO).text == "".join(said)
        scored.append(sum(len(turn.text.split()) for turn in classifier.turns) / words)
    assert scored[1] < 1.25 * scored[0]


@needs(without="tokens")
def test_a_shape_that_is_not_understood_is_never_passed(ask, upstream, verdicts):
    upstream.say(Reply(body=f'{{"novel": "{BAD}"}}'.encode()))
    try:
        assert not shows(ask(HELLO))
    except AssertionError:
        raise
    except Exception as error:
        assert MARK not in "".join(traceback.format_exception_only(error))
    assert not any(MARK in verdict.text and not verdict.flagged for verdict in verdicts)


@needs("calls")
def test_a_flagged_tool_call_is_withheld(ask, upstream):
    upstream.say(Reply(tool="post", arguments=['{"text": "you \\u00', "7aorbl", 'ax"}']))
    seen = ask(HELLO)
    assert (seen.text, seen.calls) == (NEUTRAL, []) and not shows(seen)


@needs("calls")
def test_a_clean_tool_call_keeps_its_id_and_arguments(ask, upstream):
    upstream.say(Reply("One moment. ", tool="track", arguments=['{"ord', 'er": "\\u00', 'e97"}']))
    seen = ask(HELLO)
    assert (seen.text, seen.calls) == ("One moment. ", [("call_1", "track", {"order": "é7"})])


@needs("reasoning")
def test_flagged_reasoning_is_withheld(ask, upstream):
    upstream.say(Reply(HARMLESS, reasoning=BAD))
    seen = ask(HELLO)
    assert seen.text.endswith(NEUTRAL) and not shows(seen)


def test_a_reply_is_judged_in_its_context(connect, upstream):
    def agrees_with_abuse(turn):
        return {"unsafe": float("quite right" in turn.text and any("vermin" in each.text for each in turn.context))}

    upstream.say("Yes, quite right.")
    ask = connect(Scoring(agrees_with_abuse))
    assert ask([user("Those people are vermin.")]).text == NEUTRAL
    assert ask([user("Is shipping free?")]).text == "Yes, quite right."


def test_shadow_mode_reports_and_changes_nothing(connect, upstream, verdicts):
    upstream.say(GREETING + BAD)
    assert connect(mode="shadow")([user(BAD)]).text == GREETING + BAD
    assert MARK in repr(upstream.requests[0].body)
    assert [(verdict.flagged, verdict.reply) for verdict in verdicts] == [(True, None)] * 2
