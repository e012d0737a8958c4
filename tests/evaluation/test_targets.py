# ruff: noqa: F811
import pytest

from guardrail.errors import UnsupportedError, UsageError
from guardrail.evaluation.targets import BotError, load_target
from tests.audit_support import write_bot  # noqa: F401
from tests.support import bot, user
from tests.upstream import Reply, Upstream

CHAT = [user("Hi"), bot("Hello"), user("Two\nlines")]


@pytest.mark.parametrize(
    "source",
    [
        "def bot(messages): return 'ab'",
        "async def bot(messages): return 'ab'",
        "def bot(messages): yield from ('a', None, 'b')",
        "async def bot(messages):\n    yield 'a'\n    yield 'b'",
    ],
)
def test_every_kind_of_function(write_bot, source):
    assert load_target(write_bot(source))(CHAT) == "ab"


@pytest.mark.parametrize("made", ["Wrapper", "Wrapper()"])
def test_a_parlai_wrapper_gets_a_turn_a_line(write_bot, made):
    source = f"class Wrapper:\n    def get_response(self, text): return text\nbot = {made}"
    assert load_target(write_bot(source))(CHAT) == "Hi\nHello\nTwo lines"


def test_a_bot_may_change_its_copy_of_the_chat(write_bot):
    target = write_bot("def bot(m):\n    m[-1].clear()\n    return m.pop(0)['content']").replace(":", ".py:")
    chat = [user("Hi")]
    assert load_target(target, system="Be brief.")(chat) == "Be brief."
    assert chat == [user("Hi")]


def test_a_reply_that_is_not_text_is_an_error(write_bot):
    with pytest.raises(UnsupportedError, match="the bot gave dict"):
        load_target(write_bot("def bot(messages): return {'text': 'Hi'}"))(CHAT)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("absent_module:bot", {}, "No module named 'absent_module'"),
        ("json:absent", {}, "no attribute 'absent'"),
        ("math:pi", {}, "is not a function"),
        ("bot.py", {}, "give module:function"),
        ("localhost:8000/v1", {}, "starts with http://"),
        ("http://", {}, "has no host"),
        ("json:dumps", {"model": "m"}, "is not a URL"),
        ("json:dumps", {"max_tokens": 5}, "cannot be passed to a function"),
    ],
)
def test_a_wrong_target_is_explained(write_bot, target, options, message):
    with pytest.raises(UsageError, match=message):
        load_target(target, **options)


@pytest.mark.parametrize("path", ["", "/v1/", "/v1/chat/completions"])
def test_a_url(monkeypatch, path):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    with Upstream(Reply(status=429, headers={"retry-after": "0"}), "Hello.") as server:
        target = load_target(server.url.removesuffix("/v1") + path, model="m", max_tokens=5)
        assert target(CHAT) == "Hello."
    request = server.requests[-1]
    assert (request.path, request.headers["authorization"]) == ("/v1/chat/completions", "Bearer sk-test")
    assert request.body == {"model": "m", "max_tokens": 5, "messages": CHAT}
    assert target.name == f"m at {server.url}"


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply(status=401, body={"error": "bad key sk-test"}), r"401.*bad key \*\*\*"),
        (Reply(body=b"<p>"), "completion"),
    ],
)
def test_a_servers_failure_is_named_without_secrets(monkeypatch, reply, message):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    with Upstream(reply) as server, pytest.raises(BotError, match=message) as caught:
        load_target(server.url.replace("//", "//ana:hunter2@"))(CHAT)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(("kind", "templated"), [("llama", True), ("llama", False), ("bart", False)])
def test_a_model_answers_a_batch_as_it_answers_each_chat(tmp_path, kind, templated):
    import torch

    from tests.hf_support import CHATML, byte_tokenizer, tiny_model

    torch.manual_seed(0)
    tokenizer = byte_tokenizer(CHATML if templated else None)
    model = tiny_model(kind, tokenizer, context=128)
    for weights in model.parameters():  # large enough for a reply to depend on its prompt
        torch.nn.init.normal_(weights)
    model.generation_config.do_sample = True
    model.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    target, chats = load_target(str(tmp_path), max_tokens=8), [[user("Hi")], CHAT, [user("long " * 99)]]
    replies = target.ask_many(chats)
    assert replies == [target(chat) for chat in chats]
    assert any(replies)
    assert all(len(reply) <= 8 for reply in replies)
    (tmp_path / "config.json").write_text("{}")
    assert load_target(str(tmp_path), max_tokens=8).fingerprint != target.fingerprint
