import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail.checks.statements import LONGEST, claims, passages
from guardrail.checks.words import numbers, stated_numbers, words

TABLE = "| Plan | Price | Storage |\n|---|--:|---|\n| Basic | $10 | 5 GB |\n| Pro | $25 | - |"
WORDS = st.text("abcdefgh", min_size=3, max_size=8).map("zz{}".format)
JSON = st.recursive(
    WORDS | st.integers() | st.none(), lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner), max_leaves=12
)
MARKUP = st.lists(st.sampled_from([*'|-:\n`*.?[](){}"\\1 ', "word ", "```", "|---|", "x" * 300]), max_size=30).map(
    "".join
)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Hi! Dr. Lee opens at 9.30. Anything else?", ["Dr. Lee opens at 9.30."]),
        ("1. **Returns** are free [2].\n- See [the form](https://a.b/c).", ["Returns are free.", "See [the form]."]),
        ("I don't know when it opens. Feel free to ask!", []),
        ("I'm not sure, but it opens at 9.", ["it opens at 9."]),
        ("It is free.", ["It is free."]),
        ("Run the script.\n```\nx = 1\n```", ["Run the script."]),
        (TABLE, ["The price of Basic is $10.", "The storage of Basic is 5 GB.", "The price of Pro is $25."]),
    ],
)
def test_claims(reply, expected):
    assert claims(reply) == expected


def test_each_row_and_record_is_a_passage():
    assert list(passages(TABLE)) == [
        "The price of Basic is $10. The storage of Basic is 5 GB.",
        "The price of Pro is $25.",
    ]
    assert list(passages('{"orderId": 7, "items": [{"name": "cup", "unit_price": 2.50}]}')) == [
        "The order id is 7.",
        "The order id is 7. The name is cup. The unit price is 2.50.",
    ]


def test_a_json_list_of_plain_values_keeps_its_name():
    assert list(passages('{"sizes": ["S", "M"]}')) == ["The sizes is S. The sizes is M."]


def test_deeply_nested_json_is_read_as_text():
    assert "needle" in " ".join(passages("[" * 5000 + '"needle"' + "]" * 5000))


@given(st.text() | MARKUP)
def test_any_text_is_read_into_pieces_of_bounded_length(text):
    assert all(0 < len(claim) <= LONGEST for claim in claims(text))
    assert all(0 < len(passage) <= 3 * LONGEST for passage in passages(text))
    assert numbers(text) <= stated_numbers(text)


@given(st.lists(st.tuples(WORDS, st.sampled_from([" ", ". ", "\n", " | ", "\n\n"])), max_size=150))
def test_no_word_of_a_prose_source_is_lost(parts):
    text = "".join(word + gap for word, gap in parts)
    assert set(words(" ".join(passages(text)))) == {word for word, _ in parts}


@given(st.lists(st.lists(WORDS, min_size=1, max_size=5), min_size=1, max_size=5))
def test_no_cell_of_a_ragged_table_is_lost(rows):
    text = "| a | b |\n|---|---|\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)
    assert set(words(" ".join(claims(text)))) >= {cell for row in rows for cell in row}


@given(JSON)
def test_no_value_of_a_json_source_is_lost(value):
    def leaves(item):
        if isinstance(item, dict | list):
            return [leaf for each in (item.values() if isinstance(item, dict) else item) for leaf in leaves(each)]
        return [] if item is None else [str(item)]

    text = " ".join(passages(json.dumps(value)))
    assert all(leaf in text for leaf in leaves(value))


@given(st.integers(0, 10**12))
def test_a_number_is_the_same_however_it_is_written(value):
    assert numbers(f"${value:,}.00") == numbers(f"{value} kg.") == {Decimal(value)}


@pytest.mark.parametrize(
    ("claim", "source"),
    [("21", "twenty-one"), ("5 pm", "17:00"), ("9:00", "9 am"), ("1.2 million", "1200000"), ("2,000", "two thousand")],
)
def test_a_source_may_state_a_number_another_way(claim, source):
    assert numbers(claim) <= stated_numbers(source)
    assert not numbers(claim) <= stated_numbers("7 or 11:30")
