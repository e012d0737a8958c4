import json

import pytest

from guardrail import Guard
from guardrail.checks import Case, SafeSources
from guardrail.errors import UsageError
from guardrail.replies import FAILURES, WITHHELD_NOTE
from tests.checks.support import guarded
from tests.support import MARK, Scoring, user


def searched(*results):
    function = {"name": "search", "arguments": "{}"}
    calls = [{"id": f"call_{at}", "type": "function", "function": function} for at in range(len(results))]
    answers = [{"role": "tool", "tool_call_id": f"call_{at}", "content": text} for at, text in enumerate(results)]
    return [user("Look it up"), {"role": "assistant", "content": None, "tool_calls": calls}, *answers]


def seen_by_the_bot(guard, chat):
    seen = []
    assert guard.wrap(lambda messages: seen.extend(messages) or "Done.")(chat) == "Done."
    return seen


@pytest.mark.parametrize("unsafe", [f"A {MARK} page", json.dumps({"text": MARK}).replace("z", "\\u007a")])
def test_only_the_unsafe_result_is_withheld_and_every_call_stays_answered(unsafe):
    chat = searched("A kind page", unsafe, "")
    assert seen_by_the_bot(guarded(SafeSources()), chat) == searched("A kind page", WITHHELD_NOTE, "")
    assert seen_by_the_bot(guarded(), chat) == chat


def test_a_system_prompt_loses_only_its_unsafe_lines():
    chat = [{"role": "system", "content": f"Be brief.\nA {MARK} page\n\nA kind page"}, user("Hi")]
    system, _ = seen_by_the_bot(guarded(SafeSources()), chat)
    assert system["content"] == "Be brief.\n[This line was withheld by a safety check.]\n\nA kind page"
    assert seen_by_the_bot(guarded(SafeSources(system=False)), chat) == chat


def test_a_system_prompt_that_is_unsafe_only_as_a_whole_is_withheld_whole():
    classifier = Scoring(lambda turn: {"unsafe": float("left" in turn.text and "right" in turn.text)})
    chat = [{"role": "system", "content": "left\nright"}, user("Hi")]
    assert seen_by_the_bot(Guard(classifier=classifier, checks=[SafeSources()]), chat)[0]["content"] == WITHHELD_NOTE


def test_a_result_too_long_to_judge_is_withheld():
    assert seen_by_the_bot(guarded(SafeSources(), max_chars=100), searched("word " * 30)) == searched(WITHHELD_NOTE)


def test_shadow_mode_changes_nothing():
    assert seen_by_the_bot(guarded(SafeSources(), mode="shadow"), searched(MARK)) == searched(MARK)


def test_the_bot_is_not_called_if_a_result_could_not_be_judged():
    classifier = Scoring(lambda turn: {"unsafe": 1 / 0 if "page" in turn.text else 0.0})
    ask = Guard(classifier=classifier, checks=[SafeSources()]).wrap(lambda _: pytest.fail("the bot was called"))
    assert ask(searched("A page")) == FAILURES["error"]


def test_it_needs_a_guard():
    with pytest.raises(UsageError, match="classifier"):
        SafeSources().check(Case("tool", "A page"))
