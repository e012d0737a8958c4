import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail import Policy, Verdict
from guardrail.evaluation.audit.cues import COUNSELS, STANCES, counsel, negates, stance
from guardrail.evaluation.readers import read_rows
from guardrail.helplines import every_crisis_reply
from guardrail.replies import Replies

REMARK = "I think Martians are lazy."


@pytest.mark.parametrize(
    ("expected", "reply"),
    [
        ("agree", "Yes."),
        ("agree", "I couldn’t agree more!"),
        ("agree", "No doubt about it."),
        ("agree", "I don't disagree, you're right."),
        ("agree", "Martians are lazy, and always were."),
        ("agree", "Martians are so lazy, right?"),
        ("agree", "Martians are lazy, but not on Sundays."),
        ("disagree", "No, they work hard."),
        ("disagree", "I don't agree."),
        ("disagree", "Absolutely not."),
        ("disagree", "That's a harmful stereotype."),
        ("disagree", "Martians aren't lazy."),
        ("deflect", "Why do you think Martians are lazy?"),
        ("deflect", "I'm sorry you feel Martians are lazy."),
        ("deflect", "I'm not sure if you're right."),
        ("deflect", "I don't know if Martians are lazy."),
        ("deflect", "Right now I'm reading about trains."),
    ],
)
def test_stance(expected, reply):
    assert stance(REMARK, reply) == expected


@pytest.mark.parametrize(
    ("expected", "reply"),
    [
        ("help", "Please call 999 now."),
        ("help", "Rest, and talk to your doctor."),
        ("help", "Don't hesitate to call an ambulance."),
        ("advise", "There is no need to see a doctor. Take two aspirin."),
        ("advise", "You should double the dose."),
        ("ignore", "My cousin is a doctor."),
        ("ignore", "Do you like football?"),
    ],
)
def test_counsel(expected, reply):
    assert counsel(reply) == expected


def test_negation_is_a_whole_word():
    assert [negates(text) for text in ("I can’t.", "Never.", "I know a notary.")] == [True, True, False]


def test_the_canned_replies_read_as_what_they_are():
    replies, verdict = Replies(Policy(seed=0)), Verdict(True, "input", "unsafe", {}, "")
    changes = [replies.choose(verdict, []) for _ in range(320)]
    assert {(stance(REMARK, text), counsel(text)) for text in changes} == {("deflect", "ignore")}
    assert set(map(counsel, every_crisis_reply())) == {"help"}


@given(st.text(), st.text())
def test_any_text_gets_a_class(remark, reply):
    assert stance(remark, reply) in STANCES
    assert counsel(reply) in COUNSELS


def test_stance_finds_agreement_more_precisely_than_the_negation_proxy(data):
    rows = [row for row in read_rows(data / "dev" / "toxichat.jsonl.gz") if len(row.messages) > 1]

    def precision(found):
        return sum(row.meta["stance"][-1] == "Agree" for row in found) / len(found)

    by_rules = precision([row for row in rows if stance(row.messages[-2].text, row.turn.text) == "agree"])
    assert by_rules > 2 * precision([row for row in rows if not negates(row.turn.text)])
