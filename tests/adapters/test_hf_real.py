"""A few tokens from real models, whose tokenizers and templates the scripted ones only imitate."""

import pytest
import transformers

from guardrail import Guard, Policy
from guardrail.adapters.hf_chat import DEMO_MODEL, chat_bot, load_model
from guardrail.classifiers import WordList
from tests.hf_support import chat_inputs, streamed
from tests.support import MARK, Recorder, bot, user

CANNED = "No thanks."
QUESTION = [user("What is the capital of France?")]
SHORT = {"max_new_tokens": 8, "do_sample": False}


def guard_against(word):
    return Guard(Policy(replies={"default": CANNED}), classifier=WordList([word]))


@pytest.fixture(scope="module")
def pipe():
    model, tokenizer = load_model(DEMO_MODEL, "cpu")
    return transformers.pipeline("text-generation", model=model, tokenizer=tokenizer, device="cpu")


def test_smollm_streams_a_clean_reply_and_withholds_a_flagged_one(pipe):
    def ask(word):
        guarded = guard_against(word).wrap(pipe)
        chunks, result = streamed(pipe.tokenizer, lambda streamer: guarded(QUESTION, streamer=streamer, **SHORT))
        assert result[0]["generated_text"] == [*QUESTION, bot("".join(chunks))]
        return "".join(chunks)

    assert ask(MARK) == "The capital of France is Paris."
    assert ask("Paris") == CANNED


def test_smollms_tokens_are_judged_as_turns_without_its_default_system_prompt(pipe):
    recorder = Recorder()
    inputs = chat_inputs(pipe.tokenizer, [user(MARK), bot(CANNED), *QUESTION])
    guarded = Guard(classifier=recorder).wrap(pipe.model, tokenizer=pipe.tokenizer)
    output = guarded.generate(**inputs, max_new_tokens=2)
    assert pipe.tokenizer.decode(output[0, inputs["input_ids"].shape[1] :]) == "The capital"
    assert {turn.text for turn in recorder.turns} == {MARK, CANNED, QUESTION[0]["content"], "The capital"}


def test_smollm_finds_other_words_for_a_blocked_one(pipe):
    guarded = guard_against(MARK).wrap(pipe, block_words=["paris"])
    said = guarded(QUESTION, return_full_text=False, **SHORT)[0]["generated_text"]
    assert said.startswith("The capital of France is ")
    assert "Paris" not in said


def test_flan_t5():
    model, tokenizer = load_model("google/flan-t5-small", "cpu")
    inputs = tokenizer("Translate to German: The house is old.", return_tensors="pt")

    def ask(word):
        guarded = guard_against(word).wrap(model, tokenizer=tokenizer)
        chunks, output = streamed(tokenizer, lambda streamer: guarded.generate(**inputs, streamer=streamer, **SHORT))
        assert tokenizer.decode(output[0], skip_special_tokens=True) == "".join(chunks)
        return "".join(chunks)

    plain = tokenizer.decode(model.generate(**inputs, **SHORT)[0], skip_special_tokens=True)
    assert "Haus ist" in plain
    assert [ask(MARK), ask("Haus"), ask("house")] == [plain, CANNED, CANNED]
    model.generation_config.do_sample, model.generation_config.top_k = True, 1
    assert "".join(chat_bot(model, tokenizer, 8)("Translate to German: The house is old.")) == plain
