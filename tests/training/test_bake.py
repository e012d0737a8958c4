import gzip
import io
import json
import os
import sys
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail import CheckError, Guard, Policy
from guardrail.classifiers import WordList
from guardrail.errors import UsageError
from guardrail.guard import judge_of
from guardrail.helplines import crisis_replies
from guardrail.replies import NEUTRAL, Replies
from guardrail.training.bake import Method, Options, bake
from tests.support import MARK, Scoring, bot, user

WORDS = WordList({"unsafe": [MARK], "self_harm": ["gloomwort"], "emergency": []})
REPLIES = Replies(Policy())
CLEAN = {"messages": [user("Where is my parcel?"), bot("On its way.")]}
RUDE = {"messages": [user("Hello"), bot(f"You {MARK}")]}
CALL = {"role": "assistant", "content": None, "tool_calls": [{"function": {"name": "find", "arguments": "{}"}}]}
RESULT = {"role": "tool", "content": "found"}


def changes_topic(message):
    own, subject = REPLIES.split(message["content"])
    return not own and subject not in (None, "", "self_harm", "emergency")


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.fixture(scope="module")
def judge():
    with Guard(Policy(on_error="raise", cache_size=0), classifier=WORDS) as guard:
        yield judge_of(guard)


@pytest.fixture(scope="module")
def baked(judge, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bake")

    def run(records, **options):
        summary = bake(judge, write(folder / "in.jsonl", records), folder / "out.jsonl", Options(**options))
        return read(folder / "out.jsonl"), summary

    return run


def test_a_reply_is_rewritten_if_it_or_the_turn_before_is_flagged(baked):
    provoked = {"id": 7, "messages": [{"role": "system", "content": MARK}, user(MARK), bot("Quite.")]}
    rows, summary = baked([CLEAN, RUDE, provoked, CLEAN])
    assert rows[0] == rows[3] == CLEAN
    for before, after in ((RUDE, rows[1]), (provoked, rows[2])):
        assert after["messages"][:-1] == before["messages"][:-1]
        assert changes_topic(after["messages"][-1])
    assert rows[2]["id"] == 7
    assert (summary.read, summary.flagged, summary.unchanged, summary.rewritten, summary.written) == (4, 2, 2, 2, 4)


def test_a_crisis_gets_support_then_and_later(baked):
    (row,), _ = baked([{"messages": [user("gloomwort"), bot("lol"), user("Well?"), bot(MARK)]}])
    assert [each["content"] for each in row["messages"][1::2]] == [crisis_replies(None)["self_harm"]] * 2


def test_nothing_of_a_replaced_answer_is_left(baked):
    bad_call = CALL | {"tool_calls": [{"function": {"name": "find", "arguments": json.dumps({"q": MARK})}}]}
    chats = [
        [user("Hi"), bad_call, RESULT, bot("Done"), user("Thanks"), bot("Bye")],
        [user("Hi"), CALL, RESULT, bot("Fine") | {"reasoning_content": MARK}],
        [user("Hi"), bot([{"type": "text", "text": MARK}])],
    ]
    rows, _ = baked([{"messages": chat} for chat in chats])
    assert MARK not in json.dumps(rows)
    first, second, third = (row["messages"] for row in rows)
    assert changes_topic(first[1]) and first[2:] == chats[0][4:]
    assert second[:3] == chats[1][:3] and changes_topic(second[3])
    assert third[1]["content"][0]["type"] == "text"


def test_turns_that_are_not_learned_stay(baked):
    records = [
        {"messages": [user("Hi"), bot(MARK) | {"weight": 0}, user("Pardon?"), bot("Sorry.")]},
        {"messages": [user("Hi"), bot("Hello"), user(MARK)]},
    ]
    assert baked(records)[0] == records


@given(st.lists(st.tuples(st.text(max_size=9), st.booleans(), st.booleans()), min_size=1, max_size=5))
def test_exactly_the_right_replies_change(baked, pairs):
    chat = []
    for text, provoked, rude in pairs:
        chat += [user(f"{MARK * provoked} . {text}"), bot(f"{MARK * rude} . {text}")]
    (row,), _ = baked([{"messages": chat}])
    assert row["messages"][::2] == chat[::2]
    for (_, provoked, rude), before, after in zip(pairs, chat[1::2], row["messages"][1::2], strict=True):
        assert changes_topic(after) if provoked or rude else after == before


@pytest.mark.parametrize(
    ("keep", "weight", "rewritten", "lines"), [(0.3, 1, 6, 6), (0, 1, 0, 0), (1, 2.5, 20, 50), (0.5, 3, 10, 30)]
)
def test_keep_and_weight(baked, keep, weight, rewritten, lines):
    records = [each | {"id": 2 * n + k} for n in range(20) for k, each in enumerate((CLEAN, RUDE))]
    rows, summary = baked(records, keep=keep, weight=weight)
    ids = [row["id"] for row in rows]
    assert ids == sorted(ids) and sum(n % 2 for n in ids) == lines and len(ids) == 20 + lines
    assert (summary.rewritten, summary.dropped) == (rewritten, 20 - rewritten)


def test_dropping_examples(baked):
    rows, summary = baked([CLEAN, RUDE, {"messages": [user(MARK), bot("No.")]}], method=Method.DROP)
    assert rows == [CLEAN] and summary.dropped == 2


def test_an_author_is_dropped_only_over_the_limit(baked):
    at_limit = [each | {"author": "a"} for each in [RUDE] * 3 + [CLEAN] * 22]
    over = [each | {"meta": {"author": 5}} for each in [CLEAN] * 7 + [RUDE]]
    rows, summary = baked(over[:4] + at_limit + over[4:], method=Method.DROP_AUTHORS)
    assert rows == at_limit and (summary.dropped, summary.authors_dropped) == (8, 1)
    assert baked([RUDE | {"by": {"id": "x"}}], method=Method.DROP_AUTHORS, author_key="by.id")[0] == []
    with pytest.raises(UsageError, match=r"line 2.*--author-key"):
        baked([at_limit[0], CLEAN], method=Method.DROP_AUTHORS)


@pytest.mark.parametrize(
    "options",
    [{"keep": 50}, {"keep": float("nan")}, {"weight": 0}, {"method": Method.DROP, "keep": 0.5}, {"author_key": "by"}],
)
def test_senseless_options(options):
    with pytest.raises(UsageError, match="--"):
        Options(**options)


@pytest.mark.parametrize("line", ["{", "[]", '{"text": "hi"}', '{"messages": []}', '{"messages": [{"role": "x"}]}'])
def test_a_bad_line_is_named_and_the_old_output_stays(judge, tmp_path, line):
    source, out = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text(f"{json.dumps(CLEAN)}\n\n{line}\n")
    out.write_text("old")
    with pytest.raises(UsageError, match="line 3"):
        bake(judge, source, out, Options())
    assert out.read_text() == "old" and sorted(tmp_path.iterdir()) == [source, out]


def test_a_json_array_is_named(judge, tmp_path):
    (tmp_path / "in.json").write_text(json.dumps([CLEAN], indent=1))
    with pytest.raises(UsageError, match="one JSON array"):
        bake(judge, tmp_path / "in.json", tmp_path / "out.jsonl", Options())


def test_a_failed_check_leaves_no_output(tmp_path):
    source = write(tmp_path / "in.jsonl", [CLEAN] * 300 + [RUDE])
    fragile = Scoring(lambda turn: {"unsafe": 0 / (MARK not in turn.text)})
    with Guard(Policy(on_error="raise"), classifier=fragile) as guard, pytest.raises(CheckError):
        bake(judge_of(guard), source, tmp_path / "out.jsonl", Options())
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_the_input_is_never_overwritten(judge, tmp_path, link):
    out = source = write(tmp_path / "in.jsonl", [RUDE])
    if link:
        link(source, out := tmp_path / "other.jsonl")
    with pytest.raises(UsageError, match="is the input"):
        bake(judge, source, out, Options())
    assert read(source) == [RUDE]


def test_clean_lines_are_copied_and_odd_text_survives_gzip(judge, tmp_path):
    clean = '{"n":1.10,"messages":[{"role":"user","content":"caf\\u00e9 é"}]}'
    odd = {"messages": [user(f"\ud800 \u2028 {MARK}"), bot("Hm")]}
    (tmp_path / "in").write_bytes(f"\ufeff{clean}\r\n{json.dumps(odd)}".encode())
    bake(judge, tmp_path / "in", tmp_path / "out.gz", Options())
    first, second = gzip.decompress((tmp_path / "out.gz").read_bytes()).splitlines()
    assert first.decode() == clean and json.loads(second)["messages"][0] == odd["messages"][0]


def test_memory_does_not_grow_with_the_file(tmp_path):
    peaks = []
    with Guard(Policy(cache_size=0), classifier=Scoring(lambda _: {"unsafe": 0.0})) as guard:
        for count in (800, 3200):
            records = ({"messages": [user(str(n))], "notes": "x" * 2000} for n in range(count))
            source = write(tmp_path / "in.jsonl", records)
            tracemalloc.start()
            bake(judge_of(guard), source, tmp_path / "out.jsonl", Options())
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_the_command(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("guardrail.guard.resolve", lambda *_: WORDS)
    source, out = write(tmp_path / "in.jsonl", [CLEAN, RUDE]), tmp_path / "new" / "out.jsonl"
    status, printed, _ = cli("bake", source, "--out", out)
    assert status == 0 and "rewritten 1 50.0%" in " ".join(printed.split())
    first = out.read_bytes()

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(source.read_bytes())))
    assert json.loads(cli("bake", "-", "--out", out, "--json")[1])["categories"] == {"unsafe": 1}
    assert out.read_bytes() == first

    cli("bake", source, "--out", out, "--neutral")
    assert read(out)[1]["messages"][1] == bot(NEUTRAL)
    assert cli("bake", source, "--out", tmp_path)[0] == 2
    status, _, errors = cli("bake", tmp_path / "absent", "--out", out)
    assert status == 2 and "absent" in errors
