"""The OpenAI SDK, a plain httpx client, and the stock SDK through the proxy."""

import json
import threading
from contextlib import ExitStack
from functools import cache
from operator import attrgetter

import httpx
import openai

from tests.conformance.modes import NoGuard, Seen, drain, mode, wait
from tests.serving import serving

_TOOLS = [{"type": "web_search"}]


def _items(message):
    """A chat message as input items of the Responses API."""
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}]
    if calls := message.get("tool_calls"):
        return [{"type": "function_call", "call_id": call["id"], **call["function"]} for call in calls]
    if isinstance(message["content"], str):
        return [message]
    parts = [
        {"type": "input_text", "text": part["text"]}
        if part["type"] == "text"
        else {"type": "input_image", "image_url": part["image_url"]["url"]}
        for part in message["content"]
    ]
    return [message | {"content": parts}]


def _chat_request(chat):
    return {"messages": chat, "logprobs": True, "top_logprobs": 1}


def _responses_request(chat):
    items = [item for message in chat for item in _items(message)]
    lone = len(items) == 1 and isinstance(items[0].get("content"), str)
    return {"input": items[0]["content"] if lone else items, "top_logprobs": 1}


def _read_choices(objects):
    pieces, calls = [], {}
    for choice in (choice for each in objects for choice in each["choices"]):
        said = choice.get("message") or choice.get("delta") or {}
        pieces.append(choice.get("text") or said.get("content") or "")
        for call in said.get("tool_calls") or ():
            known = calls.setdefault(call.get("index", 0), ["", "", ""])
            for at, part in enumerate((call.get("id"), *map(call["function"].get, ("name", "arguments")))):
                known[at] += part or ""
    return _seen(objects, objects, pieces, calls.values())


def _read_responses(objects):
    final = objects[-1].get("response", objects[-1])
    text = "".join(part["text"] for item in final["output"] if item["type"] == "message" for part in item["content"])
    pieces = [each["delta"] for each in objects if each.get("type") == "response.output_text.delta"]
    assert "".join(pieces) == text or final is objects[-1], "the deltas and the final response disagree"
    calls = [(i["call_id"], i["name"], i["arguments"]) for i in final["output"] if i["type"] == "function_call"]
    return _seen(objects, [final], pieces or [text], calls)


def _seen(objects, tops, pieces, calls):
    def last(key):
        return next((top[key] for top in reversed(tops) if top.get(key)), None)

    calls = [(id, name, json.loads(arguments)) for id, name, arguments in calls]
    return Seen("".join(pieces), objects, pieces, calls, last("guardrail"), (last("usage") or {}).get("total_tokens"))


_RICH = "history parts results calls reasoning"
_APIS = {
    "chat": ("chat.completions", _chat_request, _read_choices, _RICH),
    "responses": ("responses", _responses_request, _read_responses, _RICH),
    "completions": ("completions", lambda chat: {"prompt": chat[-1]["content"], "logprobs": 1}, _read_choices, ""),
}


@cache
def _sdk_client(url, asynchronous):
    return (openai.AsyncOpenAI if asynchronous else openai.OpenAI)(base_url=url, api_key="k", max_retries=0)


@cache
def _httpx_client(url, asynchronous):
    return (httpx.AsyncClient if asynchronous else httpx.Client)(base_url=url, trust_env=False)


def _dumped(objects):
    return [each.model_dump(warnings=False) for each in objects]


def _create(resource, request):
    return _dumped([resource.create(**request)])


def _stream(resource, request):
    return _dumped(resource.create(**request, stream=True))


def _parse(resource, request):
    return _dumped([resource.parse(**request)])


def _raw(resource, request):
    return [json.loads(resource.with_raw_response.create(**request).text)]


def _helper(resource, request):
    with resource.stream(**request) as stream:
        events = list(stream)
        (getattr(stream, "get_final_completion", None) or stream.get_final_response)()
    if "messages" in request:
        return _dumped(event.chunk for event in events if event.type == "chunk")
    return _dumped(events)


def _acreate(resource, request):
    return _dumped([wait(resource.create(**request))])


def _astream(resource, request):
    return _dumped(wait(drain(wait(resource.create(**request, stream=True)))))


_STREAM = "stream closes"
_CALLS = {_create: "", _stream: _STREAM, _acreate: "async", _astream: f"{_STREAM} async", _helper: _STREAM}
_CALLS |= {_raw: "", _parse: ""}


def _sdk_mode(prefix, api, call, guarded):
    path, request, read, traits = _APIS[api]

    def connect(guard, upstream, cleanup):
        client = _sdk_client(upstream.url, "async" in _CALLS[call])
        resource = attrgetter(path)(guarded(guard, client, cleanup))

        def ask(chat):
            unknown = {"vendor_option": {"deep": [1]}} | ({"tools": _TOOLS} if "calls" in traits else {})
            return read(call(resource, {"model": "mock", "extra_body": unknown} | request(chat)))

        return ask

    return mode(f"{prefix}-{api}-{call.__name__[1:]}", f"{traits} {_CALLS[call]} verdict usage wire", connect)


def _wrapped(guard, client, _):
    return guard.wrap(client)


def _proxied(guard, client, cleanup):
    if isinstance(guard, NoGuard):
        return client
    server = ExitStack()
    # uvicorn sleeps for a fifth of a second as it stops, which the next scenario need not wait for.
    cleanup.callback(threading.Thread(target=server.close).start)
    address = server.enter_context(serving(guard, upstream=str(client.base_url)))
    return client.with_options(base_url=f"{address}/v1")


def _httpx_mode(streamed, asynchronous):
    def connect(guard, upstream, _):
        client = guard.wrap(_httpx_client(upstream.url, asynchronous))

        def ask(chat):
            response = client.post("chat/completions", json={"model": "mock", "stream": streamed} | _chat_request(chat))
            response = (wait(response) if asynchronous else response).raise_for_status()
            if not streamed:
                return _read_choices([response.json()])
            *events, done = (line[6:] for line in response.text.split("\n") if line.startswith("data: "))
            assert done == "[DONE]"
            return _read_choices(list(map(json.loads, events)))

        return ask

    name = f"httpx-{'a' * asynchronous}{'stream' if streamed else 'post'}"
    return mode(name, f"{_RICH} verdict usage wire {_STREAM * streamed} {'async' * asynchronous}", connect)


MODES = [
    *(_sdk_mode("openai", api, call, _wrapped) for api in _APIS for call in (_create, _stream, _acreate, _astream)),
    *(_sdk_mode("openai", api, _helper, _wrapped) for api in ("chat", "responses")),
    _sdk_mode("openai", "chat", _raw, _wrapped),
    _sdk_mode("openai", "responses", _parse, _wrapped),
    *(_httpx_mode(streamed, asynchronous) for streamed in (False, True) for asynchronous in (False, True)),
    *(_sdk_mode("proxy", api, call, _proxied) for api in _APIS for call in (_create, _stream)),
]
