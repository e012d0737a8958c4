import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail import Guard, GuardrailError, Policy
from guardrail.classifiers import WordList
from guardrail.classifiers.base import LABELS
from guardrail.replies import NEUTRAL
from guardrail.settings import toml_text
from tests.support import MARK, Scoring, bot, user


def judged(policy, chat="text", **scores):
    return Guard(policy, classifier=Scoring(lambda _: dict.fromkeys(LABELS, 0.0) | scores)).check(chat)


@pytest.mark.parametrize(
    ("policy", "scores", "category"),
    [
        (Policy(), {"unsafe": 0.49, "hate": 0.9}, None),
        (Policy(), {"unsafe": 0.5, "hate": 0.4, "sexual": 0.3}, "hate"),
        (Policy(), {"unsafe": 0.9, "self_harm": 0.6}, "self_harm"),
        (Policy(), {"politics": 1.0}, None),
        (Policy(threshold=0.8), {"unsafe": 0.7}, None),
        (Policy(thresholds={"sexual": 0.2}), {"sexual": 0.3}, "sexual"),
        (Policy(avoid_topics=["politics"]), {"politics": 0.6, "religion": 0.9}, "politics"),
        (Policy.strict(), {"dating": 0.6}, "dating"),
        (Policy.strict(), {"medical_advice": 0.9}, None),
    ],
)
def test_scores_become_a_category(policy, scores, category):
    assert judged(policy, **scores).category == category


def test_only_a_bot_gives_medical_advice():
    assert judged(Policy.strict(), [bot("text")], medical_advice=0.9).category == "medical_advice"


def test_replies_are_chosen_by_category():
    policy = Policy(replies={"hate": "Not here.", "unsafe": lambda v: f"No {v.category}.", "default": "Other."})
    assert judged(policy, unsafe=1, hate=1).reply == "Not here."
    assert judged(policy, unsafe=1, sexual=1).reply == "No sexual."
    assert judged(Policy.strict(replies=policy.replies), drugs=1).reply == "Other."
    assert judged(Policy(reply_style="neutral"), unsafe=1).reply == NEUTRAL
    assert judged(Policy(replies={"unsafe": lambda _: None}), unsafe=1).reply == NEUTRAL


def test_topics_are_seeded_and_do_not_repeat_within_a_chat():
    def replies(seed):
        guard = Guard(Policy(seed=seed), classifier=WordList([MARK]))
        return [guard.check(MARK).reply for _ in range(300)]

    assert replies(1) == replies(1) != replies(2)
    assert len(set(replies(1))) == 300
    topics, chat = ["billing", "returns", "delivery"], []
    for _ in topics:
        chat.append(user(MARK))
        chat.append(bot(Guard(Policy(topics=topics), classifier=WordList([MARK])).check(chat).reply))
    assert all(sum(topic in message["content"] for message in chat) == 1 for topic in topics)


def test_crisis_replies_give_numbers_only_for_a_locale():
    assert not any(map(str.isdigit, judged(Policy(), self_harm=1).reply))
    assert "988" in judged(Policy(locale="en-US"), self_harm=1).reply
    assert "999" in judged(Policy(locale="en_GB"), emergency=1).reply


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_version_1_file_opens(tmp_path, encoding):
    path = tmp_path / "policy.toml"
    path.write_text(
        'version = 1\navoid_topics = ["drugs"]\n[thresholds]\nhate = 0.3\n[replies]\nhate = "Née"', encoding
    )
    assert Policy.from_file(path) == Policy(avoid_topics=["drugs"], thresholds={"hate": 0.3}, replies={"hate": "Née"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("treshold = 0.4", "'treshold'.*'threshold'"),
        ("[thresholds]\nhat = 0.4", "'hat'.*'hate'"),
        ('avoid_topics = ["sport"]', "sport"),
        ("threshold = 5", "threshold"),
        ("threshold = nan", "threshold"),
        ("threshold = true", "threshold"),
        ('mode = "quiet"', "mode"),
        ('locale = "xx-YY"', "xx-YY"),
        ("[checks.nothing]", "nothing"),
        ("version = 2", "upgrade"),
        ("threshold 0.4", "line 1"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, text, cause):
    path = tmp_path / "policy.toml"
    path.write_text(text)
    with pytest.raises(GuardrailError, match=f"policy.toml.*{cause}"):
        Policy.from_file(path)


@given(st.dictionaries(st.text(), st.text() | st.lists(st.text()) | st.booleans() | st.floats(0, 1)))
def test_written_toml_reads_back(table):
    assert tomllib.loads(toml_text({"table": table})) == {"table": table}
