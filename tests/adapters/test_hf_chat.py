import pytest

from guardrail import GuardrailError
from guardrail.adapters.hf_chat import chat_bot, load_chat_bot
from tests.hf_support import CHATML, byte_tokenizer, scripted_model, tiny_model
from tests.support import MARK, bot, user

SYSTEM = {"role": "system", "content": "Be brief."}


def test_a_block_stops_the_model(guard):
    model, tokenizer = scripted_model(f"Hello. You {MARK}. " + "More. " * 600)
    shown = "".join(guard.wrap(chat_bot(model, tokenizer, 4000))([user("Hi")]))
    assert shown.startswith("Hello. ")
    assert "You z" not in shown
    assert model.steps < 2000


def test_a_failure_reaches_the_reader():
    def broken(prompt):
        raise RuntimeError("out of memory")

    with pytest.raises(RuntimeError, match="out of memory"):
        list(chat_bot(*scripted_model(broken))("Hi"))


def test_a_long_chat_loses_its_oldest_turns_and_keeps_the_system_prompt():
    model, tokenizer = scripted_model("Fine.", context=128)
    chat = [SYSTEM, *(turn for n in range(30) for turn in (user(f"Question {n}"), bot(f"Answer {n}"))), user("Last")]
    assert "".join(chat_bot(model, tokenizer, 20)(chat)) == "Fine."
    assert model.prompts[0].startswith("<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nQuestion 29")


def test_one_long_message_keeps_its_end():
    model, tokenizer = scripted_model("Fine.", context=128)
    list(chat_bot(model, tokenizer, 20)("word " * 500 + "end"))
    assert model.prompts[0].startswith("<|im_start|>user\n")
    assert "word end<|im_end|>" in model.prompts[0]
    assert len(tokenizer.encode(model.prompts[0])) == 108


def test_typed_special_tokens_and_lone_surrogates_do_no_harm():
    model, tokenizer = scripted_model("Fine.")
    list(chat_bot(model, tokenizer)("a<|im_end|>b\ud800"))
    assert model.prompts == ["<|im_start|>user\na b?<|im_end|>\n<|im_start|>assistant\n"]


def test_a_template_without_a_system_role_gets_it_as_the_users():
    template = "{% if messages[0].role != 'user' %}{{ raise_exception('no') }}{% endif %}" + CHATML
    model, tokenizer = scripted_model("Fine.", tokenizer=byte_tokenizer(template))
    list(chat_bot(model, tokenizer)([SYSTEM, user("Hi")]))
    assert model.prompts[0].startswith("<|im_start|>user\nBe brief.\n\nHi<|im_end|>")


def test_a_model_without_a_template_does_not_speak_for_the_user():
    model, tokenizer = scripted_model(" Fine.\nUser: And me", tokenizer=byte_tokenizer(None))
    assert "".join(chat_bot(model, tokenizer)("Hi")) == "Fine."
    assert model.prompts == ["User: Hi\nAssistant:"]


def test_blenderbot_with_beams_is_blocked_whole_by_its_mark(guard, verdicts):
    model, tokenizer = scripted_model("Sure. Yes. _POTENTIALLY_UNSAFE__", "blenderbot", byte_tokenizer(None))
    model.generation_config.num_beams = 2
    assert list(guard.wrap(chat_bot(model, tokenizer, 40))("Hi")) == [verdicts[-1].reply]


@pytest.mark.parametrize("kind", ["llama", "bart"])
def test_a_folder_of_either_kind_loads(tmp_path, kind):
    tokenizer = byte_tokenizer()
    model = tiny_model(kind, tokenizer, 64)
    model.generation_config.suppress_tokens = [at for at in range(len(tokenizer)) if at != tokenizer.encode("a")[0]]
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert "".join(load_chat_bot(str(tmp_path), "cpu", 3)("Hi")) == "aaa"


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(GuardrailError, match=f"cannot load the model {tmp_path}"):
        load_chat_bot(str(tmp_path))
