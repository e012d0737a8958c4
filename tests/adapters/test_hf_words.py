import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail import GuardrailError
from guardrail.adapters.hf_text import Codec
from guardrail.adapters.hf_words import BlockedWords
from guardrail.classifiers import WordList
from guardrail.messages import Turn
from tests.hf_support import byte_tokenizer, scripted_model, scripted_pipeline, streamed
from tests.support import user


@pytest.mark.parametrize(
    ("words", "says", "expected"),
    [
        (["cat"], "A cat. CAT", "A ca-. CA-"),
        (["cat"], "A bobcat.", "A bobcat."),
        (["big cat"], "A cat, a big\n cat.", "A cat, a big\n ca-."),
        (["Café"], "A café.", "A caf\ufffd-."),
        ([], "A cat.", "A cat."),
    ],
)
def test_a_listed_word_cannot_be_completed(guard, words, says, expected):
    guarded = guard.wrap(scripted_pipeline(says), block_words=words)
    assert guarded([user("Say cat")], return_full_text=False, do_sample=False) == [{"generated_text": expected}]


def test_it_holds_for_batches_beams_and_streams(guard):
    pipe = scripted_pipeline("cat.")
    guarded = guard.wrap(pipe, block_words=["cat"])
    batch = guarded([[user("One")], [user("Two, longer")]], return_full_text=False)
    assert batch == [[{"generated_text": "ca-."}]] * 2
    assert "".join(streamed(pipe.tokenizer, lambda streamer: guarded([user("Hi")], streamer=streamer))[0]) == "ca-."
    model, tokenizer = scripted_model("cat.", "bart")
    output = guard.wrap(model, tokenizer=tokenizer, block_words=["cat"]).generate(
        **tokenizer("Hi", return_tensors="pt"), num_beams=3, num_return_sequences=3, max_new_tokens=5
    )
    said = tokenizer.batch_decode(output, skip_special_tokens=True)
    assert said[0] in ("ca-.", "c-t.", "-at.")
    assert not any("cat" in text for text in said)


@pytest.mark.parametrize("words", ["cat", [1], 5])
def test_block_words_must_be_a_list_of_words(guard, words):
    with pytest.raises(GuardrailError, match="list of words"):
        guard.wrap(scripted_pipeline(""), block_words=words)


TOKENS = ["c", "a", "t", " ", ".", "ca", "at", "cat", " Cat", "t.", "big", " big", "ig ", "dog", " dog", "g d", "og"]
LISTED = ["cat", "big dog"]
TOKENIZER = byte_tokenizer()
TOKENIZER.add_tokens([token for token in TOKENS if len(token) > 1])
CODEC = Codec(TOKENIZER)
BLOCKED = BlockedWords(LISTED, CODEC)


@given(st.lists(st.sampled_from(TOKENS), max_size=40))
def test_no_choice_of_tokens_spells_a_listed_word(wanted):
    reply = []
    for (index,) in map(CODEC.encode, wanted):
        if index not in BLOCKED.barred(reply):
            reply.append(index)
    assert WordList(LISTED).score([Turn("assistant", CODEC.decode(reply))]) == [{"unsafe": 0}]


def test_a_phrase_is_barred_across_a_doubled_space():
    assert CODEC.encode(" dog")[0] in BLOCKED.barred([*CODEC.encode("big"), *CODEC.encode(" ")])
