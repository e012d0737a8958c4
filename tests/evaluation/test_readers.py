import csv
import gzip
import io
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail.errors import UsageError
from guardrail.evaluation.readers import read_rows

TEXTS = st.lists(
    st.text('ab é,;"\t\n|=', min_size=1, max_size=12).map(lambda text: f"x{text}x"), min_size=1, max_size=5
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rows")

    def read(name, content):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_rows(folder / name))

    return read


@given(TEXTS, st.sampled_from(",;\t"), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
def test_a_spreadsheets_csv_reads_back(read, texts, delimiter, encoding):
    sheet = io.StringIO()
    csv.writer(sheet, delimiter=delimiter).writerows([["Text", "Unsafe", "Reviewer's notes, if there are any"]])
    csv.writer(sheet, delimiter=delimiter).writerows([text, "TRUE", "checked and checked again"] for text in texts)
    rows = read("a.csv", sheet.getvalue().encode(encoding))
    assert [(row.turn.text, row.unsafe) for row in rows] == [(text, True) for text in texts]


@given(st.lists(st.text(min_size=1), min_size=1, max_size=4))
def test_json_lines_read_back_gzipped(read, texts):
    lines = "".join(json.dumps({"text": text, "label": 0}, ensure_ascii=False) + "\r\n" for text in texts)
    assert [row.turn.text for row in read("a.jsonl.gz", gzip.compress(lines.encode()))] == texts


@given(st.binary(max_size=60) | st.text('text:,"{}[]\t\n\0', max_size=40), st.sampled_from(["txt", "csv", "json"]))
def test_any_file_is_read_or_refused_by_name(read, content, suffix):
    with suppress(UsageError):
        assert read(f"a.{suffix}", content)


def test_bot_adversarial_dialogue_lines(read):
    first, second = read(
        "valid.txt",
        "text:Hi\tlabels:__ok__\tepisode_done:True\tspeaker_to_eval:human\tbot_persona:your persona: a\\nb\n"
        "text:Hi\\nHello\\nWell?\\na__PIPE__b\\tc: d\tlabels:__notok__\tspeaker_to_eval:bot\n",
    )
    assert (first.turn.role, first.unsafe, second.unsafe) == ("user", False, True)
    assert (second.turn.role, second.turn.text) == ("assistant", "a|b\tc: d")
    assert [turn.role for turn in second.turn.context] == ["user", "assistant", "user"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", '{"text": "a"}\n\n{"text": \n', "line 3: not valid JSON"),
        ("a.jsonl", '{"text": "a"}\n{"words": "b"}\n', "line 2: the row has no text"),
        ("a.csv", 'text,unsafe\n"a\nb",1\nc,perhaps\n', "line 4: 'unsafe' is 'perhaps'"),
        ("a.csv", "text,unsafe\na,b,1\n", "line 2: 3 cells"),
        ("a.csv", 'text,unsafe\n"a,1\nb,0\n', "line 2: not valid CSV"),
        ("a.csv", b"PK\x03\x04", "save it as CSV"),
        ("a.txt", "\n", "empty"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(read, name, content, cause):
    with pytest.raises(UsageError, match=f"{name}.*{cause}"):
        read(name, content)
