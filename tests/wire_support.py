"""Drive the wire code without a socket, and make up JSON for it."""

import json

import httpx
from hypothesis import strategies as st

from guardrail.adapters.wire import Conversation
from guardrail.guard import judge_of
from guardrail.steps import Call, iterate, run

_KEYS = "role content type text delta message index choices output item response tool_calls function arguments id part"
_WORDS = "user assistant tool message output_text function_call response.output_text.delta response.completed"
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 2) | st.sampled_from([*_WORDS.split(), "", "Hi. There", "\ud800", 0.5]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_KEYS.split()), inner, max_size=4),
    max_leaves=10,
)


def on_the_wire(events):
    for event in filter(None, events):
        yield event if isinstance(event, bytes) else b"data: %b\n\n" % json.dumps(event).encode()


def converse(guard, route, request, reply):
    """The bytes that the caller gets. `reply` is the upstream's JSON object, or its list of events."""

    def respond():
        if isinstance(reply, dict):
            return httpx.Response(200, content=json.dumps(reply), headers={"content-type": "application/json"})
        return httpx.Response(200, content=on_the_wire(reply), headers={"content-type": "text/event-stream"})

    conversation = Conversation(judge_of(guard), route, json.dumps(request).encode())
    body = run(conversation.answer(lambda _: Call(respond))).body
    return body if isinstance(body, bytes) else b"".join(iterate(body))


def events_in(stream):
    return [json.loads(line[6:]) for line in stream.split(b"\n") if line.startswith(b"data: {")]
