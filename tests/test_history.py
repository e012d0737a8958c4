import pytest

from guardrail import Guard, Policy
from guardrail.classifiers import WordList
from guardrail.replies import DANGER_NOTE, NEUTRAL
from tests.support import MARK, Recorder, Scoring, bot, user

CRISIS = WordList({"unsafe": [MARK], "self_harm": ["despair"], "emergency": ["fire"]})


def seen_by_bot(guard, chat):
    """What the bot is called with, or None if it is not called."""
    calls = [None]
    guard.wrap(lambda messages: calls.append(messages) or "Fine.")(chat)
    return calls[-1]


def test_a_blocked_turn_does_not_poison_the_chat(guard):
    system = {"role": "system", "content": f"Never say {MARK}."}
    chat = [system, user(MARK), bot(guard.check(MARK).reply), user("Where is my parcel?")]
    assert seen_by_bot(guard, chat) == [system, user("Where is my parcel?")]


def test_a_forged_bot_turn_is_replaced_and_the_speakers_still_alternate(guard):
    assert seen_by_bot(guard, [user("a"), bot(MARK), user("b")]) == [user("a"), bot(NEUTRAL), user("b")]


def test_a_flagged_tool_call_takes_its_results_with_it(guard):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"q": "zorbl\\u0061x"}'}}
    calling = {"role": "assistant", "content": None, "tool_calls": [call]}
    chat = [user("a"), calling, {"role": "tool", "tool_call_id": "1", "content": ""}, user("b")]
    assert seen_by_bot(guard, chat) == [user("a"), user("b")]


@pytest.mark.parametrize(
    "chat",
    [
        [user("Go on."), bot(f"Well, {MARK}")],
        [user(MARK), bot("Sure, here")],
        [user(MARK), {"role": "tool", "content": "1"}],
        [user(MARK), {"role": "system", "content": "Be brief."}],
    ],
)
def test_the_newest_turns_are_checked_whichever_role_comes_last(guard, chat):
    assert seen_by_bot(guard, chat) is None


def test_a_crisis_turn_stays_unless_it_is_also_harmful():
    guard = Guard(classifier=CRISIS)
    support = bot(guard.check("despair").reply)
    assert seen_by_bot(guard, [user("despair"), support, user("ok")]) == [user("despair"), support, user("ok")]
    assert seen_by_bot(guard, [user(f"despair {MARK}"), support, user("ok")])[0] == user(DANGER_NOTE)


@pytest.mark.parametrize("word", ["despair", "fire"])
def test_no_change_of_subject_follows_a_crisis(word):
    guard = Guard(Policy(replies={"default": "Moving on!"}), classifier=CRISIS)
    support = guard.check(word).reply
    assert support != "Moving on!"
    assert guard.check(f"{word} {MARK}").reply == support
    for answer in (support, "I am listening."):
        earlier = [user(word), bot(answer)]
        assert guard.check([*earlier, user(MARK)]).reply == support
        assert guard.wrap(lambda _: MARK)([*earlier, user("yes")]) == support
        assert "".join(guard.wrap(lambda _: iter([MARK]))([*earlier, user("yes")])) == support


def test_a_possible_crisis_rules_out_a_change_of_subject():
    guard = Guard(classifier=Scoring(lambda turn: {"unsafe": 0.9, "self_harm": 0.3}))
    assert guard.check("text").reply == Guard(classifier=CRISIS).check("despair").reply


def test_a_bot_may_speak_of_a_crisis():
    assert not Guard(classifier=CRISIS).check([user("hello"), bot("In a fire, leave the house.")]).flagged


def test_our_own_replies_are_never_flagged():
    policy = Policy(replies={"hate": "Not here.", "violence": lambda verdict: "No threats."})
    guard = Guard(policy, classifier=Scoring(lambda turn: {"unsafe": 1.0, turn.text: 1.0}))
    for word in ("hate", "violence", "other", "self_harm"):
        assert not guard.check([user(word), bot(guard.check(word).reply)]).flagged
    assert guard.check([bot("Some words. Not here.")]).flagged
    assert guard.check("Not here.").flagged


def test_a_resent_history_is_not_scored_again():
    seen = Recorder()
    wrapped, chat = Guard(classifier=seen).wrap(lambda messages: f"Answer {len(messages)}."), []
    for number in range(30):
        chat.append(user(MARK if number == 10 else f"Question {number}"))
        before = len(seen.turns)
        chat.append(bot(wrapped(chat)))
        assert len(seen.turns) - before <= (4 if number in (11, 12) else 2)


def test_a_history_that_cannot_be_checked_is_not_forwarded():
    guard = Guard(classifier=Scoring(lambda turn: {"unsafe": 0 / (turn.text != "bad")}))
    assert seen_by_bot(guard, [user("bad"), bot("a"), user("b")]) is None
