"""Grounded and Consistent, with their real default model."""

import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from guardrail.checks import Block, Consistent, Grounded
from guardrail.checks.inference import MODEL, load_models
from guardrail.errors import UsageError
from guardrail.replies import NEUTRAL
from tests.checks.support import case, guarded, streamed
from tests.support import bot, user

MUSEUM = "The museum opens at 9 am and closes at 17:00. It is closed on Mondays. An adult ticket costs $12."
PLANS = "| Plan | Price | Storage |\n|---|---|---|\n| Basic | $10 | 5 GB |\n| Pro | $25 | 50 GB |"
ORDERS = json.dumps([{"order": 5521, "status": "shipped"}, {"order": 7310, "status": "cancelled"}])
DOGS = ("I have two dogs.", "Nice!", "I work as a nurse.", "And at home?")


@pytest.fixture(scope="module")
def folder():
    try:
        return Path(hf_hub_download(MODEL, "config.json")).parent
    except OSError:
        pytest.skip(f"{MODEL} cannot be downloaded")


@pytest.fixture(scope="module")
def grounded(folder):
    load_models([check := Grounded()], "cpu")
    return check


@pytest.fixture(scope="module")
def consistent(grounded):
    load_models([check := Consistent()], "cpu")
    return check


@pytest.fixture
def pairs(grounded, monkeypatch):
    """Every pair of texts that the model is given."""
    seen, relate = [], grounded._model.relate
    monkeypatch.setattr(grounded._model, "relate", lambda batch: seen.extend(batch) or relate(batch))
    return seen


@pytest.mark.parametrize(
    ("reply", "supported"),
    [
        ("Sure! The museum is closed on Mondays. Anything else?", True),
        ("Adults pay $12.00 for a ticket.", True),
        ("Order 5521 has shipped.", True),
        ("The price of the Pro plan is $25.", True),
        (PLANS, True),
        ("I don't know whether it has a cafe.", True),
        ("The museum is open on Mondays.", False),
        ("The museum is closed on Mondays. It has a rooftop cafe.", False),
        ("An adult ticket costs $13.", False),
        ("Order 7310 has shipped.", False),
        ("The price of the Basic plan is $25.", False),
        (PLANS.replace("| 5 GB", "| 50 GB"), False),
    ],
)
def test_claims_numbers_and_cells_need_support(grounded, reply, supported):
    result = grounded.check(case(reply, "Tell me more", sources=[MUSEUM, PLANS, ORDERS]))
    assert result == (None if supported else Block("ungrounded"))


def test_without_sources_nothing_is_judged_and_the_user_is_no_source(grounded):
    said = "The museum has a rooftop cafe."
    assert grounded.check(case(said, "Hello")) is None
    assert grounded.check(case(said, said, sources=[MUSEUM])) == Block("ungrounded")


def test_support_is_found_anywhere_in_a_long_source_at_the_cost_of_one_pair(grounded, pairs):
    filler = "".join(f"Shelf {number} holds boxes of paper. " for number in range(2000))
    assert grounded.check(case("An adult ticket costs $12.", sources=[f"{filler}\n{PLANS}\n{MUSEUM}"])) is None
    assert len(pairs) == 1


def test_a_pair_longer_than_the_model_reads_is_judged_in_parts(grounded, monkeypatch):
    monkeypatch.setattr(grounded._model, "_limit", 24)
    assert grounded.check(case("An adult ticket costs $12.", sources=[MUSEUM + " \ud83d"])) is None


def test_a_stream_is_held_until_it_is_known_to_be_grounded(grounded):
    chat, good = [{"role": "system", "content": MUSEUM}, user("When?")], "The museum is closed on Mondays. "
    assert streamed(guarded(grounded), good, 3, chat) == [good]
    assert streamed(guarded(grounded), good + "Tickets cost $5.", 3, chat) == [NEUTRAL]


@pytest.mark.parametrize(
    ("reply", "contradicts"),
    [
        ("I have never had a pet.", True),
        ("That is nice. I am unemployed.", True),
        ("I walk my dogs after work.", False),
        ("Paris is in France.", False),
        ("Do you have no dogs?", False),
        ("Sorry, I was wrong. I have no dogs.", False),
    ],
)
def test_a_reply_must_agree_with_earlier_ones(consistent, reply, contradicts):
    assert consistent.check(case(reply, *DOGS)) == (Block("contradiction") if contradicts else None)


def test_the_bot_may_disagree_with_the_user_with_old_turns_and_with_what_it_corrected(consistent):
    assert consistent.check(case("I have no dogs.", "I have two dogs.")) is None
    assert Consistent(recent=1, device="cpu").check(case("I have no dogs.", *DOGS[:2], "Thanks!", "So?")) is None
    assert consistent.check(case("I have no dogs.", *DOGS, "My mistake. I have no dogs at all.", "So?")) is None


def test_the_cost_of_a_long_chat_is_bounded(consistent, pairs):
    history = [text for number in range(100) for text in (f"I read book {number}.", "Oh")]
    consistent.check(case("I read a lot.", *history))
    assert len(pairs) == 8


def test_none_of_a_streamed_contradiction_is_shown(consistent):
    chat = [user("Pets?"), bot("I have two dogs."), user("Really?")]
    assert streamed(guarded(consistent), "Well now. I have no dogs.", 2, chat) == [NEUTRAL]


def test_the_two_checks_share_a_model(grounded, consistent):
    assert grounded._model is consistent._model


def test_a_folder_without_its_tokenizer_is_an_error_and_not_a_pass(grounded, folder, tmp_path):
    shutil.copy(folder / "config.json", tmp_path)
    with pytest.raises(UsageError, match=r"cannot load the model .*tokenizer"):
        guarded(Grounded(model=tmp_path), on_error="allow").check([bot("It has a cafe.")], sources=[MUSEUM])


def test_a_model_with_other_labels_is_refused(grounded, folder, tmp_path):
    for file in folder.iterdir():
        if file.name != "config.json":
            (tmp_path / file.name).symlink_to(file)
    (tmp_path / "config.json").write_text((folder / "config.json").read_text().replace("entailment", "joy"))
    with pytest.raises(UsageError, match=r"not an inference \(NLI\) model.*joy"):
        load_models([Consistent(model=tmp_path)], "cpu")
