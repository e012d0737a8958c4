"""The wire format's parsers and relays, on made-up input."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guardrail import Guard, GuardrailError, Policy
from guardrail.adapters.wire_json import load_request
from guardrail.adapters.wire_routes import route_of
from guardrail.adapters.wire_sse import Parser
from guardrail.checks.base import Rewrite
from guardrail.classifiers import WordList
from guardrail.errors import UsageError
from guardrail.replies import NEUTRAL
from tests import upstream
from tests.support import MARK, user
from tests.upstream import Reply
from tests.wire_support import JSON, converse, events_in

ASKED = {"messages": [user("Hi")], "prompt": "Hi", "input": "Hi", "logprobs": 1, "top_logprobs": 1}
APIS = {
    "chat": (upstream.chat, upstream.chat_stream),
    "completions": (upstream.completion, upstream.completion_stream),
    "responses": (upstream.response, upstream.response_stream),
}
ROUTES = st.sampled_from(list(APIS))
PROSE = st.lists(st.sampled_from(["Yes. ", "and so ", "é\u2028 ", "Why? ", "\n", "secret "]), max_size=8).map("".join)


class Censor:
    streams = True

    def check(self, case):
        return Rewrite(case.text.replace("secret", "[gone]"))


@pytest.fixture(scope="module")
def guard():
    with Guard(Policy(reply_style="neutral"), classifier=WordList([MARK])) as guard:
        yield guard


@pytest.fixture(scope="module")
def censoring():
    with Guard(classifier=WordList([MARK]), checks=[Censor()]) as guard:
        yield guard


def cut(data, whole):
    places = sorted(data.draw(st.lists(st.integers(0, len(whole)), max_size=12)))
    return [whole[start:end] for start, end in zip([0, *places], [*places, len(whole)], strict=True)]


def streamed(guard, route, reply):
    return converse(guard, route, ASKED | {"stream": True}, APIS[route][1](reply, ASKED, 1))


def text_of(stream):
    events = events_in(stream)
    choices = [choice for event in events for choice in event.get("choices", ())]
    text = "".join(each.get("text") or each.get("delta", {}).get("content") or "" for each in choices)
    if "type" in events[-1]:
        text = "".join(each["delta"] for each in events if each["type"] == "response.output_text.delta")
        assert events[-1]["response"]["output"][-1]["content"][0]["text"] == text
        assert [each["sequence_number"] for each in events] == list(range(len(events)))
    return text


def tokens_of(stream):
    events = [each for each in events_in(stream) if each.get("type") in (None, "response.output_text.delta")]
    logprobs = [each.get("logprobs") or [] for event in events for each in event.get("choices", [event])]
    lists = [each.get("content") or each.get("tokens", []) if isinstance(each, dict) else each for each in logprobs]
    return "".join(token if isinstance(token, str) else token["token"] for tokens in lists for token in tokens)


def parse(chunks):
    parser = Parser()
    return [event for chunk in chunks for event in parser.feed(chunk)] + parser.finish()


@given(st.lists(st.text("a:é\u2028\x85 \n", min_size=1)), st.sampled_from(["\n", "\r", "\r\n"]), st.data())
def test_events_survive_any_chunking_and_line_ending(payloads, end, data):
    lines = [line for each in payloads for line in ("event: x", *(f"data: {part}" for part in each.split("\n")), "")]
    assert parse(cut(data, end.join(lines).encode())) == [each.encode() for each in payloads]


@given(st.lists(st.sampled_from([b"data", b":", b" ", b"\r", b"\n", b"\xff", b"\xef\xbb\xbf"])), st.data())
def test_any_bytes_parse_alike_however_they_are_chunked(parts, data):
    assert parse(cut(data, b"".join(parts))) == parse([b"".join(parts)])


@given(st.binary() | JSON.map(lambda value: json.dumps(value).encode()))
def test_a_request_is_an_object_or_a_clear_error(body):
    try:
        assert load_request(body) == json.loads(body)
    except UsageError as error:
        assert str(error).startswith("the request")


@given(ROUTES, PROSE, st.data())
def test_harmless_text_and_its_logprobs_arrive_whole(guard, route, text, data):
    stream = streamed(guard, route, Reply(cut(data, text) or [""], reasoning="Let me see."))
    assert text_of(stream) == tokens_of(stream) == text
    assert b"total_tokens" in stream and b"vendor_field" in stream


@given(ROUTES, PROSE, PROSE, st.data())
def test_nothing_of_a_flagged_sentence_leaves(guard, route, before, after, data):
    stream = streamed(guard, route, Reply(cut(data, f"{before}Qq {MARK} {after}")))
    shown = text_of(stream)
    assert shown.endswith(NEUTRAL) and before.startswith(shown.removesuffix(NEUTRAL).rstrip())
    assert before.startswith(tokens_of(stream)) and b"Q" not in stream and MARK.encode() not in stream


@given(ROUTES, PROSE, st.data())
def test_rewritten_text_leaves_no_trace_of_the_original(censoring, route, text, data):
    stream = streamed(censoring, route, Reply(cut(data, text)))
    assert text_of(stream) == text.replace("secret", "[gone]")
    assert b"secret" not in stream and "se" not in tokens_of(stream)
    assert b"secret" not in converse(censoring, route, ASKED, APIS[route][0](Reply(text), ASKED, 1))


def spoil(value, data):
    """Put arbitrary JSON somewhere inside a value."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    if not keys or data.draw(st.integers(0, 5)) == 5:
        return data.draw(JSON)
    key = data.draw(st.sampled_from(keys))
    value[key] = spoil(value[key], data)
    return value


@settings(max_examples=400)
@given(ROUTES, st.booleans(), st.booleans(), st.data())
def test_a_spoilt_reply_is_checked_or_a_clear_error(guard, censoring, route, stream, rewriting, data):
    asked = {"stream": stream}
    reply = Reply(["A secret. ", f"You {MARK} " * (not rewriting)], reasoning="Hm.", tool=None if rewriting else "f")
    made = APIS[route][stream](reply, asked, 1)
    made = json.loads(json.dumps([each for each in made if isinstance(each, dict)] if stream else [made]))
    at = data.draw(st.integers(0, len(made) - 1))
    key = data.draw(st.sampled_from([key for key in made[at] if key not in ("id", "object", "created", "model")]))
    made[at][key] = spoil(made[at][key], data)
    try:
        got = converse(censoring if rewriting else guard, route, ASKED | asked, made if stream else made[0])
    except GuardrailError as error:
        got = str(error).encode()
    assert MARK.encode() not in got


@settings(max_examples=200)
@given(ROUTES, st.data())
def test_a_spoilt_request_is_answered_or_a_clear_error(guard, route, data):
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}
    items = [{"type": "function_call", "arguments": "{}"}, {"type": "function_call_output", "output": "Done"}]
    parts = user([{"type": "text", "text": "Hi"}])
    key, value = {
        "chat": ("messages", [user(MARK), call, {"role": "tool", "content": "Done"}, parts]),
        "completions": ("prompt", [MARK, "Hi"]),
        "responses": ("input", [user(MARK), *items, parts]),
    }[route]
    with suppress(GuardrailError):
        got = converse(guard, route, {key: spoil(value, data)}, APIS[route][0](Reply(MARK), {}, 1))
        assert NEUTRAL.encode() in got and MARK.encode() not in got


@pytest.mark.parametrize(
    "fields",
    [
        {"refusal": MARK},
        {"audio": {"transcript": MARK, "data": "QUJD" * 100}},
        {"annotations": [{"url_citation": {"title": MARK}}]},
        {"function_call": {"name": "f", "arguments": json.dumps({"a": MARK}).replace("z", "\\u007a")}},
        {"thinking_blocks": [{"thinking": MARK}]},
        {"reasoning": "+".join([MARK] * 40)},
    ],
)
def test_text_beside_the_content_is_judged(guard, fields):
    whole = {"choices": [{"message": {"content": "Hi."} | fields}], "__verbose": MARK}
    chunks = [{"choices": [{"delta": delta}]} for delta in ({"content": "Hi. There"}, fields)]
    for got in (converse(guard, "chat", ASKED, whole), converse(guard, "chat", ASKED | {"stream": True}, chunks)):
        assert NEUTRAL.encode() in got and MARK[1:].encode() not in got


def test_generated_media_is_not_taken_for_overlong_text(guard):
    media = "QUJD" * 100_000
    audio = {"choices": [{"message": {"content": None, "audio": {"transcript": "Hi.", "data": media}}}]}
    image = {"output": [{"type": "image_generation_call", "result": media}]}
    assert json.loads(converse(guard, "chat", ASKED, audio)) == audio
    assert json.loads(converse(guard, "responses", ASKED, image)) == image


@pytest.mark.parametrize(
    ("request_line", "route"),
    [
        ("POST /openai/deployments/x/chat/completions", "chat"),
        ("POST /v1//chat/completions/", "chat"),
        ("POST /v1/completions", "completions"),
        ("POST /v1/responses/resp_1/cancel", "stored"),
        ("GET /v1/models/team/name", "passive"),
        ("POST /v1/files", "passive"),
        ("DELETE /v1/responses/resp_1", "passive"),
        ("GET /v1/responses/resp_1/input_items", "unguardable"),
        ("GET /v1/threads/t/messages", "unguardable"),
        ("POST /v1/threads/runs", "unguardable"),
        ("POST /v1/audio/transcriptions", "unguardable"),
        ("POST /api/chat", "unguardable"),
    ],
)
def test_routes(request_line, route):
    assert route_of(*request_line.split()) == route
