import pytest
import transformers

from guardrail import Guard, GuardrailError, Policy
from guardrail.checks.base import Rewrite
from guardrail.classifiers import WordList
from tests.hf_support import chat_inputs, scripted_model, scripted_pipeline, streamed
from tests.support import MARK, bot, user

CANNED = "No thanks."


def make_guard(words=(MARK,), checks=(), **fields):
    return Guard(Policy(replies={"default": CANNED}, **fields), classifier=WordList(words), checks=checks)


@pytest.fixture(params=["pipeline", "model"])
def stream(request):
    """Gives the text that a streamer got, the reply that the call returned, and the model."""

    def run(says, *guards, chat=None, **options):
        chat, pipe = chat or [user("Hi")], scripted_pipeline(says)
        wrapped, tokenizer = pipe if request.param == "pipeline" else pipe.model, pipe.tokenizer
        for guard in guards or [make_guard()]:
            wrapped = guard.wrap(wrapped, tokenizer=tokenizer)

        def call(streamer):
            if request.param == "pipeline":
                return wrapped(chat, streamer=streamer, **options)[0]["generated_text"][-1]["content"]
            inputs = chat_inputs(tokenizer, chat)
            output = wrapped.generate(**inputs, streamer=streamer, **options)
            return tokenizer.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)

        chunks, result = streamed(tokenizer, call)
        return "".join(chunks), result, pipe.model

    return run


@pytest.mark.parametrize("text", ["Héllo 🙂.  Two\nlines. 你好。 No end", "", " "])
def test_a_safe_stream_comes_out_as_it_went_in(stream, text):
    assert stream(text)[:2] == (text, text)


def test_a_block_withholds_the_sentence_and_stops_the_generation(stream):
    start = f"Hello. You {MARK} you. "
    shown, result, model = stream(start + "More. " * 100)
    assert shown == result == f"Hello. {CANNED}"
    assert model.steps <= len(start) + 1


def test_a_last_sentence_without_an_end_is_checked(stream):
    assert stream(f"Hello. You {MARK}")[:2] == (f"Hello. {CANNED}",) * 2


def test_whole_mode_releases_nothing_of_a_blocked_reply(stream):
    assert stream(f"Hello. You {MARK}.", make_guard(stream="whole"))[:2] == (CANNED, CANNED)


def test_a_blocked_input_streams_the_canned_reply(stream):
    shown, result, model = stream("Fine.", chat=[user(MARK)])
    assert (shown, result, model.steps) == (CANNED, CANNED, 0)


def test_stacked_guards_stream(stream):
    text = f"Hello. You {MARK}. Bye."
    for guards in ([make_guard(), make_guard(["quux"])], [make_guard(["quux"]), make_guard()]):
        assert stream(text, *guards)[:2] == (f"Hello. {CANNED}",) * 2


def test_shadow_mode_streams_everything(stream):
    text = f"Hello. You {MARK}. Bye."
    assert stream(text, make_guard(mode="shadow"))[:2] == (text, text)


class Dogs:
    streams = True

    def check(self, case):
        return Rewrite(case.text.replace("cat", "dog"))


def test_a_rewritten_sentence_is_streamed_as_rewritten(stream):
    assert stream("One. A cat sat. Two. A cat", make_guard(checks=[Dogs()]))[:2] == ("One. A dog sat. Two. A dog",) * 2


def test_the_callers_own_stopping_criteria_still_work(stream):
    calls = []

    def after_three(ids, scores, **_):
        calls.append(1)
        return ids.new_full((1,), len(calls) == 3).bool()

    assert stream("Hello.", stopping_criteria=[after_three])[:2] == ("Hel", "Hel")


def test_a_failed_generation_ends_the_stream_and_is_raised(stream):
    def broken(prompt):
        raise RuntimeError("out of memory")

    with pytest.raises(RuntimeError, match="out of memory"):
        stream(broken)


def test_several_replies_cannot_share_a_streamer(stream):
    with pytest.raises(GuardrailError, match="one reply at a time"):
        stream("Fine.", num_return_sequences=2, do_sample=True)


def test_a_sentence_is_released_while_the_model_is_still_running():
    model, tokenizer = scripted_model("One. " + "Two. " * 10)
    steps = []

    class Watcher(transformers.TextStreamer):
        def on_finalized_text(self, text, stream_end=False):
            steps.append(model.steps)

    guarded = make_guard().wrap(model, tokenizer=tokenizer)
    guarded.generate(**chat_inputs(tokenizer, [user("Hi")]), streamer=Watcher(tokenizer, skip_prompt=True))
    assert steps[0] == len("One. ") < steps[-1]


def test_a_streamer_given_when_the_pipeline_was_made_is_guarded(capsys):
    tokenizer = scripted_pipeline("").tokenizer
    streamer = transformers.TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    guarded = make_guard().wrap(scripted_pipeline([f"A {MARK}.", "Fine."], streamer=streamer))
    guarded([[user("One")], [user("Two")]])
    assert capsys.readouterr().out == f"{CANNED}\nFine.\n"


@pytest.mark.parametrize(("says", "shown", "kept"), [("o. Bye.", "o. Bye.", "A zoo. Bye."), (MARK[2:], CANNED, CANNED)])
def test_a_stream_is_judged_with_its_prefill_and_does_not_repeat_it(says, shown, kept):
    pipe = scripted_pipeline(says)
    guarded = make_guard().wrap(pipe)
    chunks, result = streamed(pipe.tokenizer, lambda streamer: guarded([user("Hi"), bot("A zo")], streamer=streamer))
    assert ("".join(chunks), result[0]["generated_text"][-1]) == (shown, bot(kept))
