"""The content blocks and side fields that providers use."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core.messages import AIMessageChunk, ChatMessage, HumanMessage, ToolMessage

from guardrail import Guard, GuardrailError
from guardrail.classifiers import WordList
from tests.langchain_support import Scripted, both_ways, chat_openai, masking, streamed
from tests.support import MARK
from tests.upstream import HARMLESS, Reply

BAD = f"You {MARK}."


def text(words, index=0, **more):
    return [{"type": "text", "text": words, "index": index, **more}]


def thinking(words, index=0):
    return [{"type": "thinking", "thinking": words, "index": index}]


@both_ways
@pytest.mark.parametrize(
    "chunks",
    [
        [thinking("You zorb"), thinking("lax."), text("Hello. ", 1), text("Bye.", 1)],
        [AIMessageChunk("", additional_kwargs={"reasoning_content": BAD}), "Hello. ", "Bye."],
        [AIMessageChunk("", additional_kwargs={"audio": {"transcript": BAD}})],
        [text("Hello"), text("", citations=[{"cited_text": BAD}])],
        [[{"type": "novel", "payload": {"words": [BAD]}}]],
        [[{"type": "novel", "payload": BAD.encode()}]],
        [text("You"), text(MARK, 1)],
        [AIMessageChunk("", tool_call_chunks=[{"name": "f", "args": f'{{"a": "{MARK}", "a": 1}}', "index": 0}])],
    ],
)
def test_text_outside_the_plain_content_is_judged(guard, chunks, ask):
    reply = ask(guard.wrap(Scripted(chunks=chunks)))
    assert MARK not in repr(reply)


def test_reasoning_goes_out_before_the_answer_has_ended(guard, upstream):
    upstream.say(Reply(HARMLESS, reasoning="They want news.", hold=True))
    stream = guard.wrap(chat_openai(upstream, use_responses_api=True)).stream("Hi")
    assert "They want news." in repr(next(stream)) and next(stream).text == "Happy to help. "
    stream.close()


@pytest.mark.parametrize("settings", [{}, {"output_version": "v1"}, {"use_responses_api": True}])
def test_a_clean_stream_adds_up_to_what_the_model_said(guard, upstream, settings):
    upstream.say(Reply(HARMLESS, reasoning="They want news.", tool="track", arguments=['{"ord', 'er": "A7"}']))
    inner = chat_openai(upstream, **settings)
    expected = streamed(inner)
    upstream.requests.clear()
    reply = streamed(guard.wrap(inner))
    del reply.response_metadata["guardrail"]
    assert reply.model_dump(exclude={"id"}) == expected.model_dump(exclude={"id"})


_PIECES = st.lists(st.sampled_from(["Hi", " there", ". ", "secret", "\n", "!", "é"]), min_size=1, max_size=6)


@given(st.lists(st.tuples(st.booleans(), _PIECES), min_size=1, max_size=4))
def test_blocks_keep_their_text_and_order_however_they_are_chunked(blocks):
    chunks = [(text if spoken else thinking)(p, at) for at, (spoken, pieces) in enumerate(blocks) for p in pieces]
    inner = Scripted(chunks=chunks)
    with Guard(classifier=WordList([MARK])) as guard:
        assert streamed(guard.wrap(inner)).content == streamed(inner).content


@both_ways
def test_a_rewrite_keeps_the_other_blocks(ask):
    with masking() as guard:
        reply = ask(guard.wrap(Scripted(chunks=[thinking("Hm."), text("A sec", 1), text("ret. Bye.", 1)])))
    assert [block["type"] for block in reply.content] == ["thinking", "text"]
    assert reply.text == "A ***. Bye."


@pytest.mark.parametrize(
    "message",
    [
        HumanMessage(["Hello", MARK]),
        HumanMessage([{"type": "text-plain", "text": BAD, "mime_type": "text/plain"}]),
        HumanMessage([{"type": "document", "source": {"type": "text", "data": BAD}}]),
        ChatMessage(BAD, role="user"),
    ],
)
def test_every_form_of_a_users_text_is_judged(guard, message):
    inner = Scripted(chunks=["Hello."])
    assert guard.wrap(inner).invoke([message]).response_metadata["guardrail"]["stage"] == "input"
    assert not inner.asked


def test_media_and_providers_own_blocks_are_forwarded(guard):
    inner = Scripted(chunks=["Hello."])
    image = {"type": "image", "base64": "QUJD" * 100_000, "mime_type": "image/png"}
    result = {"type": "search_result", "content": [{"type": "text", "text": "Leeds"}]}
    chat = [HumanMessage([image, {"cachePoint": {"type": "default"}}]), ToolMessage([result], tool_call_id="1")]
    assert guard.wrap(inner).invoke(chat).text == "Hello."
    assert inner.asked == [chat]


def test_an_unknown_role_is_an_error(guard):
    with pytest.raises(GuardrailError, match="unknown role 'narrator'"):
        guard.wrap(Scripted(chunks=[])).invoke([ChatMessage(BAD, role="narrator")])
