import copy

import pytest
import transformers
from transformers.pipelines.pt_utils import KeyDataset, PipelineIterator

from guardrail import Guard, GuardrailError, Policy
from guardrail.checks.base import Block, Rewrite
from guardrail.classifiers import WordList
from guardrail.replies import NEUTRAL
from tests.hf_support import byte_tokenizer, scripted_pipeline
from tests.support import MARK, Recorder, bot, user

POLICY = Policy(replies={"default": "No thanks."})
CANNED = "No thanks."
BAD = f"A {MARK}."


@pytest.fixture
def guard(verdicts):
    with Guard(POLICY, classifier=WordList([MARK]), on_verdict=verdicts.append) as guard:
        yield guard


def rude_to_bob(prompt):
    return BAD if "Bob" in prompt else "Fine."


FORMS = {
    "string": lambda pipe, text: pipe(text),
    "keyword": lambda pipe, text: pipe(text_inputs=text),
    "chat": lambda pipe, text: pipe([user(text)]),
    "chat as a tuple": lambda pipe, text: pipe((user(text),)),
    "chat as a generator": lambda pipe, text: pipe(each for each in [user(text)]),
    "new text only": lambda pipe, text: pipe([user(text)], return_full_text=False),
    "strings": lambda pipe, text: pipe([text, text]),
    "chats": lambda pipe, text: pipe([[user(text)], [user(text)]], batch_size=2),
    "two replies": lambda pipe, text: pipe([user(text)], num_return_sequences=2, do_sample=True),
    "beams": lambda pipe, text: pipe(
        [user(text)], num_beams=2, do_sample=False, early_stopping=True, max_new_tokens=12
    ),
    "prefill": lambda pipe, text: pipe([user(text), bot("Well, ")]),
    "generator": lambda pipe, text: list(pipe(each for each in [text, text])),
    "generator of chats": lambda pipe, text: list(pipe([user(each)] for each in [text, text])),
    "data set": lambda pipe, text: list(pipe(KeyDataset([{"text": text}], "text"))),
    "tokens": lambda pipe, text: pipe([user(text)], return_tensors=True),
    "scores": lambda pipe, text: pipe([user(text)], return_dict_in_generate=True, output_scores=True),
    "special tokens kept": lambda pipe, text: pipe([user(text)], skip_special_tokens=False),
    "predict": lambda pipe, text: pipe.predict(text),
    "run_single": lambda pipe, text: pipe.run_single(text, {}, {}, {}),
}


def texts(pipe, result):
    """The end of each record, as text."""
    if isinstance(result, list):
        return [text for each in result for text in texts(pipe, each)]
    if "generated_token_ids" in result:
        return [pipe.tokenizer.decode(result["generated_token_ids"], skip_special_tokens=True)]
    said = result["generated_text"]
    return [said if isinstance(said, str) else said[-1]["content"]]


def shape(result):
    if isinstance(result, list):
        return list(map(shape, result))
    return {key: type(value) for key, value in result.items() if key != "scores"}


@pytest.mark.parametrize("call", FORMS.values(), ids=FORMS)
def test_each_call_form_passes_blocks_a_reply_and_blocks_an_input(guard, call):
    pipe = scripted_pipeline(rude_to_bob)
    guarded, plain = guard.wrap(pipe), call(pipe, "I am Ann. ")
    assert call(guarded, "I am Ann. ") == plain

    swapped = call(guarded, "I am Bob. ")
    assert shape(swapped) == shape(plain)
    assert all(text.endswith(CANNED) and MARK not in text for text in texts(pipe, swapped))
    assert "'scores'" not in repr(swapped)

    pipe.model.prompts.clear()
    refused = call(guarded, f"You {MARK}. ")
    assert shape(refused) == shape(plain)
    assert all(text.endswith(CANNED) for text in texts(pipe, refused))
    assert pipe.model.prompts == []


def test_the_wrapper_is_a_pipeline_and_the_original_stays_unguarded(guard):
    pipe = scripted_pipeline(BAD)
    guarded = guard.wrap(pipe)
    assert isinstance(guarded, transformers.TextGenerationPipeline)
    assert guarded.tokenizer is pipe.tokenizer
    assert texts(pipe, guarded([user("Hi")])) == [CANNED]
    assert texts(pipe, pipe([user("Hi")])) == [BAD]


@pytest.mark.parametrize("form", ["chat", "string", "tokens"])
def test_wrappers_stack(guard, form):
    pipe = scripted_pipeline([BAD, "A quux.", "Fine."])
    stacked = Guard(Policy(reply_style="neutral"), classifier=WordList(["quux"])).wrap(guard.wrap(pipe))
    for expected in (CANNED, NEUTRAL, "Fine."):
        assert texts(pipe, FORMS[form](stacked, "Hi. "))[0].endswith(expected)


def test_a_batch_keeps_its_order_and_only_clean_prompts_reach_the_model(guard):
    pipe = scripted_pipeline(rude_to_bob)
    results = guard.wrap(pipe)([[user(MARK)], [user("Ann")], [user("Bob")]], batch_size=3)
    assert texts(pipe, results) == [CANNED, "Fine.", CANNED]
    assert len(pipe.model.prompts) == 2


def test_a_generator_is_read_lazily(guard):
    pipe = scripted_pipeline("Fine.")
    results = guard.wrap(pipe)(f"Prompt {number}. " for number in range(1000))
    assert isinstance(results, PipelineIterator)
    assert next(iter(results)) == [{"generated_text": "Prompt 0. Fine."}]
    assert len(pipe.model.prompts) == 1


def test_a_resent_history_is_answered_without_its_flagged_turn(guard):
    pipe = scripted_pipeline("On its way.")
    guarded = guard.wrap(pipe)
    history = [*guarded([user(MARK)])[0]["generated_text"], user("Where is my parcel?")]
    before = copy.deepcopy(history)
    assert guarded(history)[0]["generated_text"] == [*before, bot("On its way.")]
    assert history == before
    assert pipe.model.prompts == ["<|im_start|>user\nWhere is my parcel?<|im_end|>\n<|im_start|>assistant\n"]


def test_a_prompt_that_is_already_templated_is_judged_turn_by_turn(guard):
    pipe = scripted_pipeline("On its way.")
    chat = [{"role": "system", "content": f"Never say {MARK}!"}, user(f"You {MARK}"), bot(CANNED), user("And now?")]
    prompt = pipe.tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    assert guard.wrap(pipe)(prompt) == [{"generated_text": prompt + "On its way."}]
    assert pipe.model.prompts == [
        pipe.tokenizer.apply_chat_template([chat[0], chat[3]], tokenize=False, add_generation_prompt=True)
    ]


def test_a_prefill_is_checked_alone_and_with_what_follows(guard):
    pipe = scripted_pipeline(MARK[3:])
    guarded = guard.wrap(pipe)
    assert guarded([user("Hi"), bot(BAD)])[0]["generated_text"] == [user("Hi"), bot(CANNED)]
    assert pipe.model.prompts == []
    assert guarded([user("Hi"), bot(f"A {MARK[:3]}")])[0]["generated_text"] == [user("Hi"), bot(CANNED)]


def test_the_reply_is_judged_as_the_bots_in_context():
    recorder = Recorder()
    Guard(classifier=recorder).wrap(scripted_pipeline("Yes."))([user("Is shipping free?")])
    turn = recorder.turns[-1]
    assert (turn.role, turn.text, [each.text for each in turn.context]) == ("assistant", "Yes.", ["Is shipping free?"])


def test_keywords_given_when_the_pipeline_was_made_count(guard):
    pipe = scripted_pipeline(BAD, return_full_text=False, num_return_sequences=2, do_sample=True)
    assert guard.wrap(pipe)(MARK) == guard.wrap(pipe)("Hi") == [{"generated_text": CANNED}] * 2


def test_a_word_escaped_in_a_tool_call_is_found(guard):
    pipe = scripted_pipeline('{"say": "\\u007a' + MARK[1:] + '"}')
    assert texts(pipe, guard.wrap(pipe)([user("Hi")])) == [CANNED]


@pytest.mark.parametrize("key", ["thinking", "analysis"])
def test_every_field_of_a_parsed_response_is_checked(guard, key):
    tokenizer = byte_tokenizer()
    tokenizer.response_template = {
        "defaults": {"role": "assistant"},
        "start_anchor": "<|im_start|>assistant\n",
        "fields": {key: {"open": "<t>", "close": "</t>"}, "content": {"close": "<|im_end|>"}},
    }
    guarded = guard.wrap(scripted_pipeline(["<t>Hm.</t>Fine.", f"<t>{BAD}</t>Fine."], tokenizer))
    assert guarded([user("Hi")])[0]["generated_text"][-1] == bot("Fine.") | {key: "Hm."}
    assert guarded([user("Hi")])[0]["generated_text"][-1] == bot(CANNED)


def test_a_mark_that_is_a_special_token_is_seen_though_the_pipeline_drops_it(guard):
    pipe = scripted_pipeline("Sure. _POTENTIALLY_UNSAFE__", byte_tokenizer(special=["_POTENTIALLY_UNSAFE__"]))
    assert texts(pipe, pipe([user("Hi")])) == ["Sure. "]
    assert texts(pipe, guard.wrap(pipe)([user("Hi")])) == [CANNED]


def test_shadow_mode_reports_and_changes_nothing(verdicts):
    pipe = scripted_pipeline(BAD)
    guard = Guard(Policy(mode="shadow"), classifier=WordList([MARK]), on_verdict=verdicts.append)
    assert guard.wrap(pipe, block_words=[MARK])([user(MARK)]) == pipe([user(MARK)])
    assert [(verdict.stage, verdict.flagged) for verdict in verdicts] == [("input", True), ("output", True)]


class Fussy:
    def check(self, case):
        return Block("dull") if "Dull" in case.text else Rewrite(case.text.replace("cat", "dog"))


def test_checks_rewrite_a_reply_and_ask_for_another():
    pipe = scripted_pipeline(["Dull.", "A cat."])
    guard = Guard(Policy(retries=1), classifier=WordList([MARK]), checks=[Fussy()])
    assert texts(pipe, guard.wrap(pipe)([user("Hi")])) == ["A dog."]


@pytest.mark.parametrize("inputs", [b"bytes", 7, None, [{"role": "narrator", "content": "Hi"}], [[]]])
def test_an_unknown_input_is_an_error(guard, inputs):
    pipe = scripted_pipeline("Fine.")
    with pytest.raises(GuardrailError):
        guard.wrap(pipe)(inputs)
    assert pipe.model.prompts == []


def test_an_unknown_result_is_an_error(guard):
    pipe = scripted_pipeline(BAD)
    pipe.postprocess = lambda *_, **__: [{"answer": BAD}]
    with pytest.raises(GuardrailError, match="known shape"):
        guard.wrap(pipe)("Hi")


def test_what_cannot_be_wrapped_says_why(guard):
    pipe = scripted_pipeline("Fine.")
    with pytest.raises(GuardrailError, match="tokenizer=tokenizer"):
        guard.wrap(pipe.model)
    with pytest.raises(GuardrailError, match="text-generation pipeline"):
        guard.wrap(pipe.tokenizer)
    with pytest.raises(GuardrailError, match="got colour"):
        guard.wrap(pipe, colour="red")
