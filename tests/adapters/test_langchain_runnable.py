"""Runnables that are not chat models."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.documents import Document
from langchain_core.language_models import FakeStreamingListLLM
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompt_values import ChatPromptValue, StringPromptValue
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import ConfigurableField, RunnableGenerator, RunnableLambda
from langchain_core.runnables.history import RunnableWithMessageHistory
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from guardrail import GuardrailError
from tests.langchain_support import Scripted, masking, openai_settings, track
from tests.support import MARK, bot, user
from tests.upstream import Reply, Upstream

BAD = f"You {MARK}."
PROMPT = ChatPromptTemplate([("system", "Be kind."), ("placeholder", "{history}"), ("user", "{question}")])


def graph_of(node, **options):
    return StateGraph(MessagesState).add_node("bot", node).add_edge(START, "bot").compile(**options)


def test_a_chain_with_a_prompt_takes_its_variables(guard, verdicts):
    model = Scripted(chunks=["Hello."])
    chain = guard.wrap(PROMPT | model | StrOutputParser())
    refusal = chain.invoke({"question": BAD})
    assert refusal == verdicts[-1].reply and not model.asked
    assert chain.invoke({"history": [user(BAD), bot(refusal)], "question": "Hi"}) == "Hello."
    assert [message.text for message in model.asked[0]] == ["Be kind.", "Hi"]


def test_a_refusal_has_the_declared_type_before_the_runnable_has_run(guard):
    def listing(chat) -> list[AIMessage]:
        return [AIMessage("Hello.")]

    assert isinstance(guard.wrap(PROMPT | Scripted(chunks=[])).invoke({"question": BAD}), AIMessage)
    assert isinstance(guard.wrap(RunnableLambda(str.strip) | Scripted(chunks=[])).invoke(BAD), AIMessage)
    assert isinstance(guard.wrap(FakeStreamingListLLM(responses=[])).invoke([user(BAD)]), str)
    assert isinstance(guard.wrap(RunnableLambda(listing)).invoke(BAD)[0], AIMessage)


def test_a_refusal_has_the_type_that_the_result_last_had(guard):
    runnable = guard.wrap(RunnableLambda(lambda chat: "Hello."))
    runnable.invoke([user("Hi")])
    assert isinstance(runnable.invoke([user(BAD)]), str)


def test_a_text_model_streams(guard, verdicts):
    chunks = list(guard.wrap(FakeStreamingListLLM(responses=[f"Hello. {BAD}"])).stream("Hi"))
    assert chunks == ["Hello. ", verdicts[-1].reply]


@pytest.mark.parametrize(
    "make",
    [
        str,
        HumanMessage,
        lambda text: [text],
        lambda text: [("user", text)],
        lambda text: StringPromptValue(text=text),
        lambda text: ChatPromptValue(messages=[HumanMessage(text)]),
        lambda text: {"question": text, "topic": "parcels", "count": 2},
        lambda text: {"messages": [user(text)]},
    ],
)
def test_a_rewritten_input_keeps_its_form(make):
    seen = []
    with masking() as guard:
        guard.wrap(RunnableLambda(lambda value: seen.append(value) or "Hello.")).invoke(make("A secret."))
    assert seen == [make("A ***.")]


@pytest.mark.parametrize("value", [7, b"Hi", {"documents": [Document(BAD)]}, {"a": ["Hi"], "b": [BAD]}])
def test_an_input_that_is_not_understood_is_an_error(guard, value):
    with pytest.raises(GuardrailError, match="wrap the chat model") as raised:
        guard.wrap(RunnableLambda(lambda _: pytest.fail("the bot was called"))).invoke(value)
    assert MARK not in str(raised.value)


@pytest.mark.parametrize("output", [BAD.encode(), {"answer": BAD}, Document(BAD)])
def test_an_output_that_is_not_understood_is_an_error(guard, output):
    runnable = guard.wrap(RunnableLambda(lambda _: output))
    for ask in (runnable.invoke, lambda text: list(runnable.stream(text))):
        with pytest.raises(GuardrailError, match="not text or messages"):
            ask("Hi")


def test_settings_reach_the_inner_runnable(guard):
    models = Scripted(chunks=["One."]).configurable_alternatives(ConfigurableField("m"), two=Scripted(chunks=["Two."]))
    assert guard.wrap(models).invoke("Hi", {"configurable": {"m": "two"}}).text == "Two."


def test_a_model_that_is_chosen_at_run_time_can_have_tools(guard):
    with Upstream(Reply(tool="track", arguments='{"order": "A7"}'), BAD) as upstream:
        model = guard.wrap(init_chat_model("openai:mock", configurable_fields=["model"], **openai_settings(upstream)))
        agent = create_agent(model, [track])
        messages = agent.invoke({"messages": "Where is A7?"})["messages"]
    assert messages[-2].text == "A7 is in Leeds" and MARK not in repr(messages)
    for demand in (lambda: model.bind_tools([track], tool_choice="any"), lambda: model.with_structured_output({})):
        with pytest.raises(GuardrailError, match="wrap the chat model"):
            demand()


def test_a_blocked_async_stream_is_closed(guard):
    closed = asyncio.Event()

    async def endless(_):
        try:
            while True:
                yield f"{BAD} "
        finally:
            closed.set()

    async def main():
        chunks = [chunk async for chunk in guard.wrap(RunnableGenerator(endless)).astream("Hi")]
        await asyncio.wait_for(closed.wait(), 10)
        return chunks

    (chunk,) = asyncio.run(main())
    assert MARK not in chunk


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "build",
    [
        lambda agent: agent,
        lambda agent: agent.with_retry(),
        lambda agent: RunnableLambda(lambda text: {"messages": text}) | agent,
        lambda agent: RunnableLambda(lambda text: agent.invoke({"messages": text})),
        graph_of,
        lambda _: RunnableWithMessageHistory(Scripted(chunks=[]), lambda _: InMemoryChatMessageHistory()),
    ],
)
def test_what_stores_replies_itself_is_refused(guard, build):
    agent = create_agent(Scripted(chunks=[BAD]), checkpointer=InMemorySaver())
    with pytest.raises(GuardrailError, match=r"own checkpointer.*wrap the chat model"):
        guard.wrap(build(agent))


def test_a_graph_without_memory_gives_its_state(guard, verdicts):
    model = Scripted(chunks=["Hello."])
    agent = guard.wrap(create_agent(model))
    chat = agent.invoke({"messages": [user(BAD)]})["messages"]
    assert chat[-1].text == verdicts[-1].reply and not model.asked
    after = agent.invoke({"messages": [*chat, user("Hi")]})["messages"]
    assert [message.text for message in after] == [BAD, chat[-1].text, "Hi", "Hello."]
    assert MARK not in repr(model.asked)


def test_a_graphs_earlier_steps_are_judged_too(guard):
    graph = guard.wrap(graph_of(lambda _: {"messages": [AIMessage(BAD), AIMessage("Bye.")]}))
    assert MARK not in repr(graph.invoke({"messages": [user("Hi")]}))


def test_the_rest_of_a_graphs_state_is_judged_whatever_its_fields_are_called(guard):
    class State(MessagesState):
        ticket: dict

    graph = StateGraph(State).add_node("bot", lambda _: {"messages": [AIMessage("Bye.")], "ticket": {"detail": BAD}})
    assert MARK not in repr(guard.wrap(graph.add_edge(START, "bot").compile()).invoke({"messages": [user("Hi")]}))


def test_a_graph_cannot_be_streamed_from_outside(guard):
    with pytest.raises(GuardrailError, match="wrap the chat model"):
        list(guard.wrap(create_agent(Scripted(chunks=[BAD]))).stream({"messages": "Hi"}))


@pytest.mark.filterwarnings("ignore:.*(v3|beta)")
def test_a_guarded_graph_leaks_nothing_into_the_graph_round_it(guard):
    saver = InMemorySaver()
    outer = graph_of(guard.wrap(create_agent(Scripted(chunks=[BAD]))), checkpointer=saver)
    thread = {"configurable": {"thread_id": "1"}}
    modes = ["messages", "updates", "values", "debug"]
    seen = list(outer.stream({"messages": "Hi"}, thread, stream_mode=modes, subgraphs=True))
    seen += outer.stream_events({"messages": "Hi again"}, thread, version="v3")
    assert len(outer.get_state(thread).values["messages"]) == 4
    assert MARK not in repr([seen, list(saver.list(None))])
