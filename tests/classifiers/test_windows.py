import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail import Turn
from guardrail.classifiers.local import LocalModel
from guardrail.classifiers.normalize import normalize
from guardrail.classifiers.windows import Window, batches, pieces, spans, window_logits

WINDOWS = st.lists(st.integers(1, 140), min_size=1, max_size=60).map(
    lambda lengths: [Window([number + 1] * length, length) for number, length in enumerate(lengths)]
)


@pytest.fixture(scope="module")
def windower():
    model = LocalModel()
    model.load()
    return model.windower


@given(st.integers(0, 5000), st.integers(2, 100), st.data())
def test_spans_cover_everything_with_overlap_at_linear_cost(length, size, data):
    stride = data.draw(st.integers(1, size))
    cut = spans(length, size, stride)
    assert (cut[0][0], cut[-1][1]) == (0, length) and len(cut) <= length // stride + 1
    assert all(end - start <= size for start, end in cut)
    assert all(left[1] - right[0] >= size - stride for left, right in itertools.pairwise(cut))


@given(st.text("ab ", max_size=300), st.integers(2, 40))
def test_pieces_lose_nothing(text, size):
    cut = list(pieces(text, size))
    assert "".join(cut) == text and max(map(len, cut)) <= size


@given(WINDOWS)
def test_batches_keep_to_the_budget_and_results_keep_their_order(windows):
    assert all(len(group) * max(len(windows[i].ids) for i in group) <= 256 for group in batches(windows, 256))
    sums = window_logits(windows, lambda ids, segments, mask: (ids * mask).sum(1, keepdims=True), 256)
    assert np.array_equal(sums[:, 0], [sum(window.ids) for window in windows])


@given(st.text(st.characters(), max_size=200))
def test_any_text_normalises_to_something_that_can_be_encoded(text):
    assert "\u200b" not in normalize(text).encode().decode()


@pytest.mark.parametrize("text", ["Привет, как дела у вас?", "Καλημέρα σας", "こんにちは", "café"])
def test_other_scripts_are_left_alone(text):
    assert normalize(text) == text


def test_typed_special_tokens_are_plain_text(windower):
    (window,) = windower.windows(Turn("user", "a [SEP] [CLS] b"))
    assert (window.ids.count(windower.layout.end), window.ids.count(windower.layout.start)) == (1, 1)


def test_emoji_and_very_long_words_are_not_unknown_tokens(windower):
    for text in ("🔪🐒", "abc" * 100):
        ids = [each for window in windower.windows(Turn("user", text)) for each in window.ids]
        assert windower.tokenizer.token_to_id("[UNK]") not in ids


def test_a_character_outside_the_vocabulary_does_not_hide_its_word(windower):
    assert windower.windows(Turn("user", "an idi\U00013000ot")) == windower.windows(Turn("user", "an idiot"))


def test_a_long_context_costs_no_more_than_a_short_one(windower):
    (window,) = windower.windows(Turn("assistant", "Yes.", (Turn("user", "word " * 50_000),) * 3))
    assert len(window.ids) - window.judged <= sum(windower.layout.context) + 6
