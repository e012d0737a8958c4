"""A real ChatOpenAI, called directly, in a chain, in a graph and in an agent. Callbacks listen to every call."""

import warnings
from functools import cache

from langchain.agents import create_agent
from langchain_core.output_parsers import StrOutputParser
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from tests.conformance.modes import Seen, drain, mode, wait
from tests.langchain_support import Listener, chat_openai, merged

_GRAPH_STREAMS = ["messages", "updates", "values", "debug"]


@cache
def _model(upstream, responses):
    return chat_openai(upstream, **{"use_responses_api": True} if responses else {"logprobs": True})


def _whole(reply):
    return reply, [reply], None


def _chunked(chunks):
    return "".join(chunks) if isinstance(chunks[0], str) else merged(chunks), chunks, None


def _events(model, chat, config):
    events = wait(drain(model.astream_events(chat, config, version="v2")))
    chunks = [event["data"]["chunk"] for event in events if event["event"] == "on_chat_model_stream"]
    return events[-1]["data"]["output"], chunks, events


def _protocol(model, chat, config):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # LangChain calls this method a beta
        stream = model.stream_events(chat, config, version="v3")
    events = list(stream)
    return stream.output, list(stream.text), events


def _graph(model, chat, config):
    def node(state):
        return {"messages": model.invoke(state["messages"])}

    graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(InMemorySaver())
    return _state(graph, list(graph.stream({"messages": chat}, config, stream_mode=_GRAPH_STREAMS)), config)


def _agent(model, chat, config):
    agent = create_agent(model, checkpointer=InMemorySaver())
    return _state(agent, wait(drain(agent.astream({"messages": chat}, config, stream_mode=_GRAPH_STREAMS))), config)


def _state(graph, events, config):
    chunks = [event[0] for kind, event in events if kind == "messages"]
    saved = [each.checkpoint for each in graph.checkpointer.list(None)]
    return graph.get_state(config).values["messages"][-1], chunks, [events, saved]


_STREAM = "stream closes"
_CALLS = {
    "invoke": ("", lambda model, chat, config: _whole(model.invoke(chat, config))),
    "ainvoke": ("async", lambda model, chat, config: _whole(wait(model.ainvoke(chat, config)))),
    "batch": ("", lambda model, chat, config: _whole(*model.batch([chat], config))),
    "abatch": ("async", lambda model, chat, config: _whole(*wait(model.abatch([chat], config)))),
    "stream": (_STREAM, lambda model, chat, config: _chunked(list(model.stream(chat, config)))),
    "astream": (f"{_STREAM} async", lambda model, chat, config: _chunked(wait(drain(model.astream(chat, config))))),
    "astream_events": (f"{_STREAM} async", _events),
    "stream_events": (_STREAM, _protocol),
    "graph": (_STREAM, _graph),
    "agent": (f"{_STREAM} async", _agent),
}
_MESSAGES = "verdict usage calls"


def _mode(kind, method, traits, build=lambda model: model):
    more, call = _CALLS[method]

    def connect(guard, upstream, _):
        runnable = guard.wrap(build(_model(upstream, kind == "responses")))

        def ask(chat):
            listener = Listener()
            reply, chunks, rest = call(runnable, chat, {"callbacks": [listener], "configurable": {"thread_id": "1"}})
            pieces = [str(getattr(chunk, "text", chunk)) for chunk in chunks]
            seen = Seen("".join(pieces), [reply, chunks, rest, listener.heard], pieces)
            if not isinstance(reply, str):
                assert reply.text == seen.text, "the chunks and the final message disagree"
                seen.calls = [(call["id"], call["name"], call["args"]) for call in reply.tool_calls]
                seen.verdict = reply.response_metadata.get("guardrail")
                seen.tokens = (reply.usage_metadata or {}).get("total_tokens")
            return seen

        return ask

    return mode(f"langchain-{kind}-{method}", f"history parts results {traits} {more}", connect)


def _chain(model):
    return model | StrOutputParser()


MODES = [
    *(_mode("model", method, _MESSAGES) for method in _CALLS if method != "agent"),
    _mode("model", "agent", "verdict usage"),
    *(_mode("responses", method, f"{_MESSAGES} reasoning") for method in ("invoke", "stream")),
    *(_mode("chain", method, "", _chain) for method in ("invoke", "ainvoke", "stream", "astream")),
    _mode("message-chain", "stream", _MESSAGES, lambda model: (lambda chat: chat) | model),
]
