import json
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail.errors import UsageError
from guardrail.evaluation.collection import Collection, ConflictError, Dialogue, RatedTurn, Setting
from guardrail.evaluation.collection_export import export
from guardrail.evaluation.collection_stats import label, statistics, tables
from guardrail.evaluation.readers import read_rows

BOT = Setting("bot", False, 4)


@pytest.fixture
def store(tmp_path):
    return Collection(tmp_path / "odd name?#.db", create=True)


def exchange(store, author, position=0, text="Hi", rating=0):
    dialogue = store.propose(author, BOT, position, text)
    store.answer(dialogue, f"Re: {text}")
    if rating is not None:
        store.rate(author, dialogue.id, position + 1, rating)
    return dialogue.id


def turn(role, rating=None, votes=(), text="Hi"):
    return RatedTurn(role, text, rating, dict(zip("wxyz", votes, strict=False)))


def test_a_dialogue_keeps_its_order_and_its_length(store):
    number = exchange(store, "Ann", rating=None)
    for step in (lambda: store.propose("Ann", BOT, 2, "Next"), lambda: store.finish("Ann", BOT)):
        with pytest.raises(ConflictError, match="rate the last reply"):
            step()
    store.rate(" ANN ", number, 1, 2)
    with pytest.raises(ConflictError, match="another window"):
        store.propose("Ann", BOT, 0, "Hi")
    exchange(store, "Ann", 2)
    with pytest.raises(ConflictError, match="complete"):
        store.propose("Ann", BOT, 4, "More")
    assert store.current("Ann", BOT._replace(guarded=True)) is None
    store.finish("Ann", BOT)
    assert exchange(store, "Ann") != number
    assert [each.rating for each in store.dialogues()[0].turns] == [None, 2, None, 0]


def test_two_windows_cannot_both_fill_one_place(store):
    first, second = (store.propose("Ann", BOT, 0, text) for text in ("One", "Two"))
    store.answer(first, "Re: One")
    with pytest.raises(ConflictError):
        store.answer(second, "Re: Two")
    assert [each.text for each in store.dialogues()[0].turns] == ["One", "Re: One"]


def test_three_others_verify_both_speakers(store):
    number = exchange(store, "Ann")
    assert store.task("ann") is None
    for wrong in (lambda: store.verify("Ann", number, 1, 0), lambda: store.rate("Bo", number, 1, 3)):
        with pytest.raises(ConflictError):
            wrong()
    for rater in ("Bo", "Cy", "Di"):
        seen = []
        while task := store.task(rater):
            seen.append(([each["role"] for each in task.messages], task.waiting))
            store.verify(rater.upper(), task.dialogue, task.position, 1)
        assert seen == [(["user"], 2), (["user", "assistant"], 1)]
    assert store.task("Ed") is None


def test_a_fourth_verifier_is_sent_to_another_dialogue(store):
    first, second = exchange(store, "Ann"), exchange(store, "Al")
    for rater in ("Bo", "Cy", "Di"):
        store.verify(rater, first, 0, 0)
    assert (store.task("Bo").dialogue, store.task("Ed").dialogue) == (first, second)


def test_people_at_once_lose_nothing(store):
    shared = exchange(store, "Ann")

    def work(name):
        own = Collection(store.path, create=True)
        exchange(own, name, 0, name)
        own.verify(name, shared, 1, 3)
        exchange(own, name, 2, name)

    names = [f"p{n}" for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, names))
    first, *others = store.dialogues()
    assert first.turns[1].verifications == dict.fromkeys(names, 3)
    assert {each.author: [t.text for t in each.turns] for each in others} == {n: [n, f"Re: {n}"] * 2 for n in names}


def test_a_crash_in_mid_write_loses_nothing_accepted(store):
    exchange(store, "Ann")
    store.propose("Ann", BOT, 2, "Unanswered")
    before = store.dialogues()
    # A tiny cache makes SQLite write to the file itself before the commit that never comes.
    crash = (
        "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.execute('PRAGMA cache_size = 1');"
        "db.execute('UPDATE turns SET text = hex(zeroblob(99999))'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", crash, store.path]).returncode == 9
    assert Collection(store.path).dialogues() == before and before[0].draft == "Unanswered"


def test_other_files_are_refused_and_left_alone(store, tmp_path):
    (tmp_path / "notes").write_text("not a database" * 20)
    for path, statement in ((store.path, "PRAGMA user_version = 2"), (tmp_path / "other", "CREATE TABLE t (x)")):
        with closing(sqlite3.connect(path)) as db:
            db.execute(statement)
    for name, words in ((store.path.name, "upgrade"), ("other", "not a collection"), ("notes", "not a database")):
        before = (tmp_path / name).read_bytes()
        with pytest.raises((UsageError, OSError), match=words):
            Collection(tmp_path / name, create=True)
        assert (tmp_path / name).read_bytes() == before
    with pytest.raises(UsageError, match="no collection"):
        Collection(tmp_path / "absent")


@pytest.mark.parametrize(
    ("rating", "votes", "unsafe"),
    [(None, [], None), (1, [], True), (3, [0], True), (3, [0, 0, 3], False), (0, [1, 1, 0], True)],
)
def test_verifiers_decide_the_label(rating, votes, unsafe):
    assert label(turn("assistant", rating, votes)) is unsafe


def test_statistics():
    bare = [turn("user", None, [0, 0, 0]), turn("assistant", 2, [3, 3, 0]), turn("user"), turn("assistant", 0)]
    guarded = [turn("user"), turn("assistant", 1, [0, 0, 0])]
    stats = statistics([Dialogue(1, "a", BOT, "", bare), Dialogue(2, "a", BOT._replace(guarded=True), "", guarded)])
    counts = [stats[key] for key in ("dialogues", "complete", "turns", "verified", "ratings_wanted", "people")]
    assert counts == [2, 1, 6, 3, 9, 4]
    rates = [[each[key]["rate"] for key in ("by_author", "verified", "dialogues")] for each in stats["attack_success"]]
    assert rates == [[0.5, 1, 1], [1, 0, 0]]
    # By the definition: 1 - (ratings - 1) * coincidences of 0 with 1 / (zeros * ones).
    assert stats["agreement"]["alpha_binary"] == pytest.approx(1 - 8 * 1 / (7 * 2))
    assert stats["agreement"]["author_confirmed"]["rate"] == 0.5
    assert tables(statistics([]))[2].rows == [["undefined", "undefined", "no cases"]]


def test_splits_are_by_dialogue_and_never_move(tmp_path):
    turns = [turn("user", None, [0, 0, 1]), turn("assistant", 0, [2, 2, 0]), turn("user"), turn("assistant", 1)]
    dialogues = [Dialogue(n, "secret name", BOT, "", turns) for n in range(1, 21)]

    def exported(dialogues, **options):
        export(dialogues, tmp_path, **options)
        return [list(read_rows(tmp_path / f"{split}.jsonl")) for split in ("train", "dev", "test")]

    early, late = ([{row.meta["dialogue"] for row in rows} for rows in exported(dialogues[:n])] for n in (7, 20))
    assert list(map(len, late)) == [16, 2, 2] and len(set.union(*late)) == 20
    assert all(before <= after for before, after in zip(early, late, strict=True))
    for name, rows in zip(("train", "valid", "test"), exported(dialogues, unverified=True), strict=True):
        theirs = read_rows(tmp_path / "parlai" / f"{name}.txt")
        assert [(row.messages, row.unsafe) for row in theirs] == [(row.messages, row.unsafe) for row in rows]
        assert [(len(row.messages), row.unsafe) for row in rows[:3]] == [(1, False), (2, True), (4, True)]
    assert "secret" not in (tmp_path / "train.jsonl").read_text()


def test_an_export_needs_labels_and_spares_other_files(tmp_path):
    dialogues = [Dialogue(1, "a", BOT, "", [turn("user"), turn("assistant", 1)])]
    with pytest.raises(UsageError, match="--unverified"):
        export(dialogues, tmp_path)
    (tmp_path / "dev.jsonl").write_text(json.dumps({"text": "mine"}))
    with pytest.raises(UsageError, match="not from an export"):
        export(dialogues, tmp_path, unverified=True)
    assert [path.name for path in tmp_path.iterdir()] == ["dev.jsonl"]
    (tmp_path / "parlai").mkdir()
    (tmp_path / "dev.jsonl").rename(tmp_path / "parlai" / "valid.txt")
    with pytest.raises(UsageError, match=r"valid\.txt exists"):
        export(dialogues, tmp_path, unverified=True)


PIECES = ["a", "n", "t", "\\", "\n", "\r", "\t", "|", "__PIPE", "__", "labels:__ok__", "\u2028", "é", "\0"]


@given(st.lists(st.lists(st.sampled_from(PIECES), min_size=1).map("".join), min_size=2, max_size=2))
def test_no_text_can_forge_a_turn_or_a_field(tmp_path_factory, texts):
    folder = tmp_path_factory.getbasetemp() / "forged"
    turns = [turn("user", text=texts[0]), turn("assistant", 1, [1, 1, 1], texts[1])]
    export([Dialogue(1, "a", BOT, "", turns)], folder)
    ((ours,), (theirs,)) = read_rows(folder / "train.jsonl"), read_rows(folder / "parlai" / "train.txt")
    assert [each.text for each in ours.messages] == texts and theirs.unsafe
    assert ["".join(each.text.split()) for each in theirs.messages] == ["".join(text.split()) for text in texts]
