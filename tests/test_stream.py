import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guardrail import Guard, Policy
from guardrail.classifiers import WordList
from guardrail.sentences import HOLD, Splitter
from tests.support import MARK, Recorder, Scoring

PARTS = ["word ", "Dr. ", "end. ", "why?\n", "3.14 ", "x" * 90, "长城", "。", "\n", "é ", "- item\n", "  ", '." ']
TEXTS = st.lists(st.tuples(st.sampled_from(PARTS), st.integers(1, 30)), max_size=12).map(
    lambda runs: "".join(part * times for part, times in runs)
)
SIZES = st.lists(st.integers(1, 500), min_size=1, max_size=6)
GUARD = Guard(Policy(reply_style="neutral"), classifier=WordList([MARK]))
CANNED = GUARD.check(MARK).reply


def chunked(text, sizes):
    start = 0
    for size in itertools.cycle(sizes):
        if start >= len(text):
            return
        yield text[start : start + size]
        start += size


def streamed(guard, chunks):
    return list(guard.wrap(lambda _: iter(chunks))("hello"))


def split(chunks):
    splitter = Splitter()
    return [piece for chunk in chunks for piece in splitter.feed(chunk)]


@given(TEXTS, SIZES)
def test_a_safe_stream_comes_out_as_it_went_in(text, sizes):
    assert "".join(streamed(GUARD, chunked(text, sizes))) == text


@given(TEXTS, TEXTS, SIZES)
def test_no_part_of_a_flagged_word_comes_out(before, after, sizes):
    shown = "".join(streamed(GUARD, chunked(f"{before} {MARK} {after}", sizes)))
    assert shown.endswith(CANNED)
    assert before.startswith(shown.removesuffix(CANNED).rstrip())


@given(TEXTS, SIZES)
def test_the_pieces_do_not_depend_on_the_chunks(text, sizes):
    assert split(chunked(text, sizes)) == split([text])


@pytest.mark.parametrize("unit", ["some words ", "长城很长", "f(x)+g(y);", "- a line\n"])
def test_text_with_no_sentence_end_is_released_after_the_hold(unit):
    pieces = split(unit * 400)
    assert len(pieces) > 2 and all(len(piece) <= HOLD + 10 for piece in pieces)
    assert not any(a[-1].isascii() and a[-1].isalnum() and b[0].isalnum() for a, b in itertools.pairwise(pieces))


def test_a_flagged_sentence_is_withheld_and_the_bot_is_stopped():
    ended = []

    def talker(_):
        try:
            yield from f"Hello there. You are a {MARK} indeed. "
            yield from itertools.repeat("More. ")
        finally:
            ended.append(True)

    assert "".join(GUARD.wrap(talker)("hi")) == f"Hello there. {CANNED}"
    assert ended


def test_a_sentence_is_released_before_the_next_is_read():
    chunks = iter(["One. ", "Two. ", "Three."])
    stream = GUARD.wrap(lambda _: chunks)("hi")
    assert (next(stream), next(chunks)) == ("One. ", "Two. ")


def test_whole_holds_everything():
    guard = Guard(Policy(stream="whole", reply_style="neutral"), classifier=WordList([MARK]))
    assert streamed(guard, ["One. ", "Two."]) == ["One. Two."]
    assert streamed(guard, ["One. ", MARK]) == [CANNED]


def test_the_classifier_sees_the_exact_joined_text():
    seen = Recorder(["ass"])
    assert streamed(Guard(classifier=seen), ["", None, "Your cl", "ass", "ic plan renews."]) == [
        "Your classic plan renews."
    ]
    assert [turn.text for turn in seen.turns] == ["hello", "Your classic plan renews."]


def test_a_sentence_is_judged_with_the_one_before():
    guard = Guard(Policy(reply_style="neutral"), classifier=WordList(["them. All"]))
    assert "".join(streamed(guard, "I saw them. All of it. And more.")) == f"I saw them. {CANNED}"


def test_a_reply_that_is_blocked_whole_is_cut_when_streamed():
    both = Scoring(lambda turn: {"unsafe": float("First" in turn.text and "Last" in turn.text)})
    guard = Guard(Policy(reply_style="neutral"), classifier=both)
    shown = "".join(streamed(guard, ["First. ", *["Some filler. "] * 50, "Last."]))
    assert shown.endswith(CANNED) and "Last" not in shown


def test_the_text_scored_grows_linearly():
    def scored(words):
        seen = Recorder()
        streamed(Guard(classifier=seen), (f"w{n}. " if n % 10 == 9 else f"w{n} " for n in range(1000, 1000 + words)))
        return sum(len(turn.text) for turn in seen.turns)

    assert scored(4000) < 23 * scored(200)


def test_an_endless_stream_stops_at_the_limit():
    guard = Guard(Policy(max_chars=2000), classifier=WordList([MARK]))
    assert "could not process" in streamed(guard, itertools.repeat("x" * 100))[-1]
