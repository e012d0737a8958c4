"""What is particular to chat models. tests/conformance has the scenarios that all adapters share."""

import asyncio
import json
import traceback

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.exceptions import IncompleteStreamError, ModelRefusalError
from langchain_core.globals import set_llm_cache
from langchain_core.language_models import BaseChatModel, FakeListChatModel, ParrotFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, ChatMessage, HumanMessage, ToolMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from guardrail import Guard, GuardrailError, Policy
from guardrail.checks import Block, Rewrite
from guardrail.classifiers import WordList
from tests.langchain_support import Listener, Scripted, chat_openai, merged
from tests.support import MARK, user
from tests.upstream import HARMLESS, Reply, Upstream

BAD = f"You {MARK}."
pytestmark = pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")  # ChatOpenAI's own


class Answer(BaseModel):
    """An answer."""

    text: str


class Masking:
    streams = True

    def check(self, case):
        return Rewrite(case.text.replace("secret", "***"))


def track(order: str) -> str:
    """Find a parcel."""
    return f"{order} is in Leeds"


def text(words, index=0, **more):
    return [{"type": "text", "text": words, "index": index, **more}]


def thinking(words, index=0):
    return [{"type": "thinking", "thinking": words, "index": index}]


def whole(model, chat="Hi"):
    return model.invoke(chat)


def streamed(model, chat="Hi"):
    return merged(model.stream(chat))


both_ways = pytest.mark.parametrize("ask", [whole, streamed])


@pytest.fixture
def upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def model(guard, upstream):
    return guard.wrap(chat_openai(upstream))


@pytest.fixture
def masking():
    with Guard(classifier=WordList([MARK]), checks=[Masking()]) as guard:
        yield guard


def test_it_is_a_chat_model_with_the_settings_of_the_original(guard, upstream):
    inner = chat_openai(upstream, model="gpt-4o", tags=["mine"])
    model = guard.wrap(inner)
    assert isinstance(model, BaseChatModel)
    assert (model.model_name, model.tags, model.profile) == ("gpt-4o", ["mine"], inner.profile)
    assert not hasattr(model, "root_client")
    upstream.say(BAD)
    assert inner.invoke("Hi").text == BAD


def test_wrap_options_and_other_objects_are_refused(guard, model):
    with pytest.raises(GuardrailError, match="no wrap options, got tokenizer"):
        guard.wrap(model, tokenizer=1)
    with pytest.raises(GuardrailError, match="cannot guard AIMessage"):
        guard.wrap(AIMessage("Hi"))


@both_ways
def test_stop_words_and_other_arguments_reach_the_provider(model, upstream, ask):
    ask(model.bind(stop=["END"], temperature=0.25))
    assert upstream.requests[0].body.items() >= {"stop": ["END"], "temperature": 0.25}.items()


@both_ways
@pytest.mark.parametrize(
    "build",
    [
        lambda model: model.bind(temperature=0),
        lambda model: model.bind_tools([track]),
        lambda model: model.with_retry(),
        lambda model: model.with_fallbacks([model]),
    ],
)
def test_the_guard_goes_inside_a_binding_and_its_callbacks(guard, upstream, build, ask):
    upstream.say(BAD)
    listener = Listener()
    model = guard.wrap(build(chat_openai(upstream)).with_config(callbacks=[listener]))
    reply = ask(model)
    assert reply.response_metadata["guardrail"]["flagged"]
    assert reply.text in repr(listener.heard).replace("\\'", "'")
    assert MARK not in repr(listener.heard)


def test_callbacks_of_the_inner_constructor_see_raw_text_as_documented(guard, upstream):
    upstream.say(BAD)
    listener = Listener()
    assert MARK not in guard.wrap(chat_openai(upstream, callbacks=[listener])).invoke("Hi").text
    assert MARK in repr(listener.heard)


def test_a_streaming_model_still_gives_tokens_to_callbacks_on_invoke(guard, upstream):
    listener = Listener()
    guard.wrap(chat_openai(upstream, streaming=True)).invoke("Hi", {"callbacks": [listener]})
    assert "'Happy to help. '" in repr(listener.heard[0])


@both_ways
def test_usage_is_counted_once(model, ask):
    with get_usage_metadata_callback() as counter:
        ask(model)
    assert counter.usage_metadata["mock"]["total_tokens"] == 8


def test_usage_includes_the_replies_that_were_asked_for_again(upstream):
    class Picky:
        def check(self, case):
            return Block("picky") if "first" in case.text else None

    upstream.say("The first.", "The second.")
    with Guard(Policy(retries=1), classifier=WordList([MARK]), checks=[Picky()]) as guard:
        assert guard.wrap(chat_openai(upstream)).invoke("Hi").usage_metadata["total_tokens"] == 16


def test_two_guarded_models_do_not_share_a_cache_entry(guard):
    set_llm_cache(InMemoryCache())
    try:
        replies = [guard.wrap(FakeListChatModel(responses=[said])).invoke("Hi").text for said in ("One.", "Two.")]
    finally:
        set_llm_cache(None)
    assert replies == ["One.", "Two."]


def test_each_of_several_choices_is_judged(guard, upstream):
    upstream.say(Reply("Fine.", others=[BAD]))
    result = guard.wrap(chat_openai(upstream, n=2, logprobs=True)).generate([[HumanMessage("Hi")]])
    good, bad = result.generations[0]
    assert good.text == "Fine." and bad.message.response_metadata["guardrail"]["flagged"]
    assert MARK not in repr(result)


def test_it_streams_in_a_chain(model, upstream):
    upstream.say(f"Hello. {BAD}")
    chain = ChatPromptTemplate([("system", "Be kind."), ("user", "{question}")]) | model | StrOutputParser()
    first, second = filter(None, chain.stream({"question": "Hi"}))
    assert first == "Hello. " and MARK not in second


def test_a_model_that_cannot_stream_gives_its_whole_message(guard):
    (reply,) = guard.wrap(ParrotFakeChatModel()).stream("Hello there.")
    assert reply.text == "Hello there."


def test_a_stream_has_one_id_and_one_last_chunk(model):
    chunks = list(model.stream("Hi"))
    assert len({chunk.id for chunk in chunks}) == 1
    assert [chunk.chunk_position for chunk in chunks] == [None, None, "last"]
    assert merged(chunks).response_metadata["finish_reason"] == "stop"


def test_a_reader_who_leaves_hangs_up(model, upstream):
    upstream.say(Reply(HARMLESS, hold=True))
    stream = model.stream("Hi")
    next(stream)
    stream.close()
    assert upstream.hung_up.wait(10)


@pytest.mark.parametrize("method", ["function_calling", "json_schema", "json_mode"])
class TestStructuredOutput:
    def say(self, upstream, method, words):
        arguments = json.dumps({"text": words}).replace("z", "\\u007a")
        upstream.say(Reply(tool="Answer", arguments=arguments) if method == "function_calling" else arguments)

    def test_the_providers_own_method_is_used(self, model, upstream, method):
        self.say(upstream, method, "Fine. Thanks.")
        structured = model.with_structured_output(Answer, method=method)
        assert structured.invoke("Hi") == list(structured.stream("Hi"))[-1] == Answer(text="Fine. Thanks.")
        assert ("tools" if method == "function_calling" else "response_format") in upstream.requests[0].body

    @pytest.mark.parametrize("ask", [whole, lambda model: list(model.stream("Hi"))])
    def test_a_block_is_a_refusal_error(self, model, upstream, method, verdicts, ask):
        self.say(upstream, method, f"Fine. {BAD} Bye.")
        with pytest.raises(ModelRefusalError) as raised:
            ask(model.with_structured_output(Answer, method=method))
        assert isinstance(raised.value, GuardrailError)
        assert str(raised.value) == raised.value.raw_message.text == verdicts[-1].reply

    def test_with_include_raw_a_block_is_the_parsing_error(self, model, upstream, method, verdicts):
        result = model.with_structured_output(Answer, method=method, include_raw=True).invoke(BAD)
        assert (result["raw"].text, result["parsed"]) == (verdicts[-1].reply, None)
        assert isinstance(result["parsing_error"], ModelRefusalError)
        assert not upstream.requests


@pytest.mark.parametrize("ask", [whole, lambda model: list(model.stream("Hi"))])
def test_a_rewrite_reaches_the_parsed_object(masking, upstream, ask):
    upstream.say('{"text": "a secret"}')
    result = ask(masking.wrap(chat_openai(upstream)).with_structured_output(Answer, method="json_schema"))
    assert result in (Answer(text="a ***"), [Answer(text="a ***")])


def test_a_reply_that_does_not_parse_does_not_leak_through_the_exception(model, upstream):
    upstream.say(BAD)
    listener = Listener()
    with pytest.raises(ModelRefusalError) as raised:
        model.with_structured_output(Answer, method="json_schema").invoke("Hi", {"callbacks": [listener]})
    assert MARK not in "".join(traceback.format_exception(raised.value)) + repr(listener.heard)


def test_a_stream_that_breaks_off_does_not_leak_through_the_exception(guard, upstream):
    def broken(words):
        choice = {"index": 0, "delta": {"role": "assistant", "content": words}}
        return Reply(events=[{"choices": [choice]}])

    model = guard.wrap(chat_openai(upstream, require_finish_signal=True))
    upstream.say(broken(f"You {MARK}"), broken("You are"))
    assert streamed(model).response_metadata["guardrail"]["flagged"]
    with pytest.raises(IncompleteStreamError):
        streamed(model)


@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
def test_an_agent_that_demands_a_schema_does_not_loop(model, upstream, strategy):
    upstream.say(Reply(tool="Answer", arguments=json.dumps({"text": BAD})))
    with pytest.raises(ModelRefusalError):
        create_agent(model, response_format=strategy(Answer)).invoke({"messages": "Hi"}, {"recursion_limit": 8})
    assert len(upstream.requests) == 1


def test_an_agent_calls_its_tools_and_goes_on_after_a_block(model, upstream):
    agent = create_agent(model, [track], checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}
    upstream.say(Reply(tool="track", arguments='{"order": "A7"}'), "It is in Leeds.")
    agent.invoke({"messages": BAD}, thread)
    messages = agent.invoke({"messages": "Where is A7?"}, thread)["messages"]
    assert [message.text for message in messages[-2:]] == ["A7 is in Leeds", "It is in Leeds."]
    assert MARK not in repr(upstream.requests)


@both_ways
def test_a_stored_chat_goes_on_from_the_last_reply_that_passed(guard, upstream, ask):
    model = guard.wrap(chat_openai(upstream, use_previous_response_id=True))
    upstream.say("Hello.", BAD, "Fine.")
    chat = []
    for words in ("Hi", "Go on", "And?"):
        chat.append(HumanMessage(words))
        chat.append(ask(model, chat))
    assert chat[-1].text == "Fine."
    assert upstream.requests[-1].body["previous_response_id"] == "resp_1"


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
def test_a_rewrite_keeps_the_other_blocks(masking, ask):
    reply = ask(masking.wrap(Scripted(chunks=[thinking("Hm."), text("A sec", 1), text("ret. Bye.", 1)])))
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


def test_an_unknown_role_is_an_error(model):
    with pytest.raises(GuardrailError, match="unknown role 'narrator'"):
        model.invoke([ChatMessage(BAD, role="narrator")])


@both_ways
def test_an_inner_guards_verdict_survives_an_outer_guard(guard, model, upstream, ask):
    upstream.say(f"Hello. {BAD}")
    assert ask(guard.wrap(model)).response_metadata["guardrail"]["category"] == "unsafe"


def test_a_batch_judges_each_item(model):
    chats = [[user("Hi")], [user(BAD)]]
    for replies in (model.batch(chats), asyncio.run(model.abatch(chats))):
        assert [reply.response_metadata["guardrail"]["flagged"] for reply in replies] == [False, True]
