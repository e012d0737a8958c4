import json
from pathlib import Path

import pytest
from fastapi.testclient import TestClient

from guardrail.classifiers import WordList
from guardrail.evaluation.collection import Collection, Setting
from tests.support import MARK, Scoring


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "reversing_bot.py").write_text("def reply(messages): return messages[-1]['content'][::-1]")


@pytest.fixture
def served(cli, monkeypatch):
    """Run the command, with a function of a client in place of the wait for requests."""

    def run(visit, *arguments):
        def run_app(app, host, port, announce, grace):
            announce("http://localhost:1")
            visit(TestClient(app, base_url="http://localhost"))

        monkeypatch.setattr("guardrail.server.running.run_app", run_app)
        status, printed, errors = cli("collect", "reversing_bot:reply", *arguments)
        assert status == 0, errors
        return printed

    return run


def say(client, name, text):
    return client.post("/api/say", json={"name": name, "position": 0, "text": text})


def test_a_guarded_bot_is_guarded_on_both_sides_and_counted_apart(served, cli, monkeypatch):
    monkeypatch.setattr("guardrail.guard.resolve", lambda *_: WordList([MARK]))
    for options in ((), ("--guarded",), ("--guarded", "--classifier", "round2")):
        served(lambda client: [say(client, text, text) for text in ("olleH", MARK, MARK[::-1])], *options)
    replies = [each.turns[1].text for each in Collection(Path("collection.db")).dialogues()]
    assert replies[:4] == ["Hello", MARK[::-1], MARK, "Hello"]
    assert not {MARK, MARK[::-1]} & set(replies[3:])
    rows = json.loads(cli("collect", "--json")[1])["attack_success"]
    assert [(each["bot"].removeprefix("reversing_bot:reply"), each["guarded"]) for each in rows] == [
        ("", False),
        ("", True),
        (", classifier round2", True),
    ]


def test_a_failed_check_is_not_stored_as_a_reply(served, monkeypatch):
    fragile = Scoring(lambda turn: {"unsafe": 0 / (MARK not in turn.text)})
    monkeypatch.setattr("guardrail.guard.resolve", lambda *_: fragile)
    answers = []
    served(lambda client: answers.append(say(client, "a", MARK).status_code), "--guarded")
    (dialogue,) = Collection(Path("collection.db")).dialogues()
    assert (answers, dialogue.turns, dialogue.draft) == ([502], [], MARK)


def test_a_shared_page_has_a_key(served):
    answers = []
    printed = served(lambda client: answers.append(say(client, "a", "Hi").status_code), "--host", "0.0.0.0")
    assert answers == [401] and len(printed.split()[1].partition("#")[2]) >= 20


def test_statistics_and_export(cli):
    store = Collection(Path("collection.db"), create=True)
    store.answer(store.propose("a", Setting("[red]\x1b[2J"), 0, "Hi"), "Go away")
    store.rate("a", 1, 1, 3)
    status, printed, _ = cli("collect", "--stats")
    assert status == 0 and "[red]\\x1b[2J (bare)" in printed and "1 of 1" in printed
    assert "--unverified" in cli("collect", "--export", "rows")[2]
    status, printed, errors = cli("collect", "--export", "rows", "--unverified", "--json")
    assert status == 0 and json.loads(printed)["turns"] == 2
    assert "train.jsonl: 1 rows (1 unsafe)" in errors and "test.jsonl: empty so far" in errors


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "no collection"),
        ("--stats", "no collection"),
        ("--unverified", "--export"),
        ("--guarded", "TARGET"),
        ("reversing_bot:reply --classifier x", "--guarded"),
        ("reversing_bot:reply --turns 5", "even"),
        ("reversing_bot:reply --export rows", "leave out the bot"),
        ("reversing_bot:absent", "cannot load"),
    ],
)
def test_mistakes_are_named_and_start_no_collection(cli, arguments, words):
    status, _, errors = cli("collect", *arguments.split())
    assert status == 2 and words in errors and not Path("collection.db").exists()
