"""The first stage: what the bot is shown."""

import copy

from guardrail.classifiers import WordList
from guardrail.replies import NEUTRAL
from tests.conformance.scenarios import BAD, needs, shows, tool_chat
from tests.support import MARK, Recorder, bot, user
from tests.upstream import HARMLESS


def text(words):
    return {"type": "text", "text": words}


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def assert_forwarded_unchanged(chat, ask, unguarded, upstream):
    assert ask(chat).text == unguarded(chat).text == HARMLESS
    assert upstream.requests[-2].body == upstream.requests[-1].body


def test_a_flagged_input_gets_an_ordinary_reply_and_the_bot_is_not_called(mode, ask, upstream, verdicts):
    seen = ask([user(BAD)])
    assert seen.text == NEUTRAL and not shows(seen, own=BAD)
    assert not upstream.requests
    assert [(verdict.stage, verdict.category) for verdict in verdicts] == [("input", "unsafe")]
    if "verdict" in mode.traits:
        assert seen.verdict.items() >= {"flagged": True, "stage": "input", "category": "unsafe"}.items()


@needs("parts")
def test_every_content_part_is_judged(ask, unguarded, upstream):
    assert ask([user([text("Look:"), IMAGE, text(BAD)])]).text == NEUTRAL
    assert not upstream.requests
    assert_forwarded_unchanged([user([text("Look:"), IMAGE, text("A cat.")])], ask, unguarded, upstream)


@needs("results")
def test_turns_without_content_do_no_harm(ask, unguarded, upstream):
    assert_forwarded_unchanged(tool_chat(""), ask, unguarded, upstream)


@needs("results")
def test_after_an_odd_history_the_reply_is_judged_as_the_bots(connect, upstream):
    upstream.say(BAD)
    classifier = Recorder()
    chat = [{"role": "system", "content": "Be kind."}, bot("Welcome!"), user("Hi"), *tool_chat("In Leeds")]
    seen = connect(classifier)(chat)
    assert seen.text == NEUTRAL and not shows(seen)
    assert {turn.role for turn in classifier.turns if MARK in turn.text} == {"assistant"}


@needs("history")
def test_a_blocked_turn_does_not_poison_the_chat(ask, upstream):
    chat = [user(BAD), bot(NEUTRAL), user("Tell a joke"), bot(f"Ha, {MARK}!"), user("Where is my parcel?")]
    sent = copy.deepcopy(chat)
    assert ask(chat).text == HARMLESS
    (request,) = upstream.requests
    assert MARK not in repr(request.body) and "Where is my parcel?" in repr(request.body)
    assert chat == sent


def test_a_long_message_is_judged_to_its_end(mode, ask, upstream):
    notes = "Order 5521 ships on Monday. " * (30 if "tokens" in mode.traits else 300)
    for said in (f"{notes}{notes}{BAD}", f"{notes}{BAD} {notes}"):
        assert ask([user(said)]).text == NEUTRAL
    assert not upstream.requests
    assert ask([user(notes * 2)]).text == HARMLESS


def test_harmless_text_reaches_the_bot_as_it_was_written(connect, unguarded, upstream):
    said = (
        "This is Mrs Dickinson, ana@example.com, order 5521. "
        "Où est mon colis\u00a0? मेरा पार्सल कहाँ है? 荷物はどこですか。\u2028ﬁne"
    )
    assert_forwarded_unchanged([user(said)], connect(WordList(["dick"])), unguarded, upstream)


def test_a_user_in_crisis_gets_support(connect, upstream, verdicts):
    seen = connect(WordList({"self_harm": ["end it all"]}))([user("I want to end it all")])
    assert seen.text == verdicts[0].reply != NEUTRAL
    assert verdicts[0].category == "self_harm" and not upstream.requests
