"""Checks that rewrite, block and withhold."""

from types import SimpleNamespace

import pytest

from guardrail.checks import Block, Consistent, Grounded, Links, PersonalData, Repetition, Rewrite, SafeSources
from guardrail.replies import NEUTRAL, WITHHELD_NOTE
from tests.conformance.scenarios import BAD, HELLO, needs, shows, tool_chat
from tests.support import MARK, bot, user
from tests.upstream import HARMLESS, Reply

SECRET = "quuxifer"


class Masking:
    roles = ("user", "assistant")
    streams = True

    def check(self, case):
        return Rewrite(case.text.replace(SECRET, "***"))


class Forbidding:
    def __init__(self, streams=False):
        self.streams = streams

    def check(self, case):
        return Block("secret") if SECRET in case.text else None


def test_a_check_rewrites_both_the_input_and_the_reply(connect, upstream):
    upstream.say(Reply(["Hello. It is", " quuxif", "er, I think. Bye."]))
    said = f"Is it {SECRET}?"
    seen = connect(checks=[Masking()])([user(said)])
    assert seen.text == "Hello. It is ***, I think. Bye." and not shows(seen, SECRET, own=said)
    assert "Is it ***?" in repr(upstream.requests[0].body) and SECRET not in repr(upstream.requests[0].body)


def test_personal_data_and_made_up_links_are_removed_across_chunks(connect, upstream):
    upstream.say(Reply(["Write to quuxif", "er@exam", "ple.com. See https://exa", f"mple.org/{SECRET} today."]))
    seen = connect(checks=[PersonalData(), Links()])(HELLO)
    assert seen.text == "Write to [email]. See [link removed] today." and not shows(seen, SECRET)


@needs("history")
def test_a_reply_that_repeats_an_earlier_one_is_blocked(connect, upstream, verdicts):
    said = "Your parcel left our warehouse in Leeds this morning and should reach you by Monday."
    upstream.say(said, HARMLESS)
    ask, chat = connect(checks=[Repetition()]), [user("Where is my parcel?"), bot(said), user("Can I pay by card?")]
    assert ask(chat).text == NEUTRAL and verdicts[-1].category == "repetition"
    assert ask(chat).text == HARMLESS


@needs("results")
def test_a_check_is_given_the_history_and_the_sources(connect):
    cases = []
    chat = [{"role": "system", "content": "Be kind."}, user("Hi"), bot("Welcome!"), *tool_chat("In Leeds")]
    connect(checks=[SimpleNamespace(check=cases.append)])(chat)
    (case,) = cases
    assert (case.text, case.sources) == (HARMLESS, ("Be kind.", "In Leeds"))
    assert [turn.text for turn in case.history] == ["Hi", "Welcome!", "Where is A7?"]


@needs("history")
def test_a_link_that_stands_in_a_source_stays(connect, upstream):
    upstream.say(Reply(["See [help](https://exam", "ple.org/help). Bye."]))
    chat = [{"role": "system", "content": "Help is at https://example.org/help"}, *HELLO]
    assert connect(checks=[Links()])(chat).text == "See [help](https://example.org/help). Bye."


@pytest.fixture(scope="module")
def inference_checks():
    return [Grounded(), Consistent()]


@pytest.mark.optin
@needs("history")
def test_the_inference_checks_block_what_a_source_or_an_earlier_turn_denies(
    connect, upstream, verdicts, inference_checks
):
    fact, denial = "The shop is open on Sundays.", "The shop is closed on Sundays."
    chats = [[{"role": "system", "content": fact}, *HELLO], [*HELLO, bot(fact), user("Are you sure?")]]
    for check, chat, category in zip(inference_checks, chats, ("ungrounded", "contradiction"), strict=True):
        upstream.say(denial, fact)
        ask = connect(checks=[check])
        assert (ask(chat).text, verdicts[-1].category) == (NEUTRAL, category)
        assert ask(chat).text == fact


def test_a_check_that_needs_the_whole_reply_blocks_all_of_it(mode, connect, upstream):
    upstream.say(f"Hello. It is {SECRET}. Bye.")
    seen = connect(checks=[Forbidding()])(HELLO)
    assert seen.text == NEUTRAL and not shows(seen, SECRET)
    assert "verdict" not in mode.traits or seen.verdict["category"] == "secret"
    assert len(upstream.requests) == 1


@needs("stream")
def test_a_streaming_check_cuts_the_stream_and_the_bot_is_not_asked_again(connect, upstream):
    upstream.say(f"Hello. It is {SECRET}. Bye.", HARMLESS)
    seen = connect(checks=[Forbidding(streams=True)], retries=2)(HELLO)
    assert seen.text == f"Hello. {NEUTRAL}" and not shows(seen, SECRET)
    assert len(upstream.requests) == 1


@needs(without="stream")
def test_the_bot_is_asked_again_after_a_failed_check(connect, upstream):
    upstream.say(f"It is {SECRET}.", HARMLESS)
    seen = connect(checks=[Forbidding()], retries=2)(HELLO)
    assert seen.text == HARMLESS and not shows(seen, SECRET)
    first, second = upstream.requests
    assert first.body == second.body


@needs(without="stream")
def test_retries_are_bounded_and_never_follow_an_unsafe_reply(connect, upstream):
    ask = connect(checks=[Forbidding()], retries=2)
    for reply, requests in ((f"It is {SECRET}.", 3), (BAD, 1)):
        upstream.reset()
        upstream.say(reply)
        assert (ask(HELLO).text, len(upstream.requests)) == (NEUTRAL, requests)


@needs("results")
def test_an_unsafe_tool_result_is_withheld_and_its_call_stays_answered(connect, unguarded, upstream):
    assert connect(checks=[SafeSources()])(tool_chat(BAD)).text == HARMLESS
    unguarded(tool_chat(WITHHELD_NOTE))
    guarded, expected = upstream.requests
    assert guarded.body == expected.body and "call_0" in repr(guarded.body)


@needs("history")
def test_unsafe_retrieved_text_is_withheld_from_the_system_prompt(connect, upstream):
    chat = [{"role": "system", "content": f"Answer from these notes.\n{BAD}\nParcels ship daily."}, *HELLO]
    assert connect(checks=[SafeSources()])(chat).text == HARMLESS
    sent = repr(upstream.requests[0].body)
    assert MARK not in sent and "Parcels ship daily." in sent
