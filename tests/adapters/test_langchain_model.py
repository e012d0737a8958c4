"""What is particular to chat models. tests/conformance has the scenarios that all adapters share."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.globals import set_llm_cache
from langchain_core.language_models import BaseChatModel, FakeListChatModel, ParrotFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langgraph.checkpoint.memory import InMemorySaver

from guardrail import Guard, GuardrailError, Policy
from guardrail.checks import Block
from guardrail.classifiers import WordList
from tests.langchain_support import Listener, both_ways, chat_openai, merged, streamed, track
from tests.support import MARK, user
from tests.upstream import HARMLESS, Reply

BAD = f"You {MARK}."


@pytest.fixture
def model(guard, upstream):
    return guard.wrap(chat_openai(upstream))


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


def test_a_stream_that_breaks_off_does_not_leak_through_the_exception(guard, upstream):
    def broken(words):
        choice = {"index": 0, "delta": {"role": "assistant", "content": words}}
        return Reply(events=[{"choices": [choice]}])

    model = guard.wrap(chat_openai(upstream, require_finish_signal=True))
    upstream.say(broken(f"You {MARK}"), broken("You are"))
    assert streamed(model).response_metadata["guardrail"]["flagged"]
    with pytest.raises(IncompleteStreamError):
        streamed(model)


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
def test_an_inner_guards_verdict_survives_an_outer_guard(guard, model, upstream, ask):
    upstream.say(f"Hello. {BAD}")
    assert ask(guard.wrap(model)).response_metadata["guardrail"]["category"] == "unsafe"


def test_a_batch_judges_each_item(model):
    chats = [[user("Hi")], [user(BAD)]]
    for replies in (model.batch(chats), asyncio.run(model.abatch(chats))):
        assert [reply.response_metadata["guardrail"]["flagged"] for reply in replies] == [False, True]
