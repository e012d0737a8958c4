"""A scriptable OpenAI-style server on loopback, in the standard library alone.

    with Upstream() as upstream:
        upstream.say("Hello.", Reply(tool="refund", arguments='{"id": 7}'))
        OpenAI(base_url=upstream.url, api_key="k").chat.completions.create(...)
        upstream.requests[-1].body["messages"]

Replies are given in order and the last one repeats. Each is a text, a `Reply`, or a function from
the request's body to either. `python -m tests.upstream` serves on its own and prints its address.
"""

import gzip
import json
import re
import select
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

HARMLESS = "Happy to help. Your parcel is on its way."
USAGE = {"prompt_tokens": 3, "completion_tokens": 5, "total_tokens": 8}
RESPONSES_USAGE = {
    "input_tokens": 3,
    "output_tokens": 5,
    "total_tokens": 8,
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 0},
}
VENDOR = {"vendor_field": "kept"}


@dataclass
class Reply:
    text: str | list = ""
    """A string is streamed a word at a time; a list gives the chunks, which may include "" and None."""
    others: list = field(default_factory=list)
    """The texts of choices 1, 2, ... (chat and completions)."""
    reasoning: str | list = ""
    tool: str | None = None
    """The name of a tool to call. The call's id is "call_1"."""
    arguments: str | list = "{}"
    delay: float = 0
    """Seconds between a stream's events."""
    hold: bool = False
    """Stop before a stream's closing events, until the caller hangs up or `Upstream.release` is set."""
    cut: bool = False
    """Drop the connection before a stream's closing events."""
    status: int = 200
    headers: dict = field(default_factory=dict)
    body: dict | bytes | None = None
    """Sent as it is, in place of a reply."""
    events: list | None = None
    """Streamed as they are (dictionaries, or bytes on the wire), in place of a reply."""
    gzip: bool = False


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    """With lower-case names."""
    body: object


def chunks(text):
    return re.findall(r"\s*\S+|\s+", text) if isinstance(text, str) else text


def joined(text):
    return "".join(filter(None, text))


def _logprobs(text):
    tokens = [{"token": t, "logprob": -0.5, "bytes": list(t.encode())} for t in chunks(text) if t]
    return [token | {"top_logprobs": [token]} for token in tokens]


def _legacy_logprobs(text):
    tokens = [token for token in chunks(text) if token]
    return {"tokens": tokens, "token_logprobs": [-0.5] * len(tokens), "top_logprobs": [{t: -0.5} for t in tokens]}


def _head(kind, asked, number):
    return {"id": f"cmpl-{number}", "object": kind, "created": 1, "model": asked.get("model", "mock")}


def _interleaved(reply):
    texts = [chunks(text) for text in (reply.text, *reply.others)]
    for place in range(max(map(len, texts))):
        yield from ((index, text[place]) for index, text in enumerate(texts) if place < len(text))


def chat(reply, asked, number):
    choices = []
    for index, text in enumerate((reply.text, *reply.others)):
        message = {"role": "assistant", "content": joined(text)}
        if reply.reasoning and index == 0:
            message["reasoning_content"] = joined(reply.reasoning)
        if calls := reply.tool and index == 0:
            function = {"name": reply.tool, "arguments": joined(reply.arguments)}
            message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
            message["content"] = message["content"] or None
        logprobs = {"content": _logprobs(text)} if asked.get("logprobs") else None
        reason = "tool_calls" if calls else "stop"
        choices.append({"index": index, "message": message, "logprobs": logprobs, "finish_reason": reason})
    return _head("chat.completion", asked, number) | {"choices": choices, "usage": USAGE} | VENDOR


def chat_stream(reply, asked, number):
    """Like the other two, it yields None between the body of the reply and its closing events."""
    head = _head("chat.completion.chunk", asked, number)

    def chunk(delta, index=0, **more):
        return head | {"choices": [{"index": index, "delta": delta, "finish_reason": None} | more]}

    indexes = range(1 + len(reply.others))
    yield from (chunk({"role": "assistant"}, index) for index in indexes)
    yield from (chunk({"reasoning_content": text}) for text in chunks(reply.reasoning))
    for index, text in _interleaved(reply):
        logprobs = {"content": _logprobs([text])} if asked.get("logprobs") else None
        yield chunk({"content": text}, index, logprobs=logprobs)
    if reply.tool:
        call = {"index": 0, "id": "call_1", "type": "function", "function": {"name": reply.tool, "arguments": ""}}
        yield chunk({"tool_calls": [call]})
        for text in chunks(reply.arguments):
            yield chunk({"tool_calls": [{"index": 0, "function": {"arguments": text}}]})
    yield None
    yield from (chunk({}, i, finish_reason="tool_calls" if reply.tool and i == 0 else "stop") for i in indexes)
    yield head | {"choices": [], "usage": USAGE} | VENDOR
    yield b"data: [DONE]\n\n"


def _legacy_choice(text, index, asked, reason):
    logprobs = _legacy_logprobs(text) if asked.get("logprobs") is not None else None
    return {"index": index, "text": joined(text), "logprobs": logprobs, "finish_reason": reason}


def completion(reply, asked, number):
    choices = [_legacy_choice(text, i, asked, "stop") for i, text in enumerate((reply.text, *reply.others))]
    return _head("text_completion", asked, number) | {"choices": choices, "usage": USAGE} | VENDOR


def completion_stream(reply, asked, number):
    head = _head("text_completion", asked, number)
    yield from (head | {"choices": [_legacy_choice([text], i, asked, None)]} for i, text in _interleaved(reply))
    yield None
    yield from (head | {"choices": [_legacy_choice("", i, asked, "stop")]} for i in range(1 + len(reply.others)))
    yield head | {"choices": [], "usage": USAGE} | VENDOR
    yield b"data: [DONE]\n\n"


def response(reply, asked, number):
    output = []
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": joined(reply.reasoning)}]
        output.append({"id": f"rs_{number}", "type": "reasoning", "summary": summary})
    if reply.text or not reply.tool:
        logprobs = _logprobs(reply.text) if asked.get("top_logprobs") else []
        part = {"type": "output_text", "text": joined(reply.text), "annotations": [], "logprobs": logprobs}
        message = {"type": "message", "role": "assistant", "status": "completed", "content": [part]}
        output.append({"id": f"msg_{number}"} | message)
    if reply.tool:
        call = {"call_id": "call_1", "name": reply.tool, "arguments": joined(reply.arguments), "status": "completed"}
        output.append({"id": f"fc_{number}", "type": "function_call"} | call)
    head = {"id": f"resp_{number}", "object": "response", "created_at": 1, "model": asked.get("model", "mock")}
    settings = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    settings["previous_response_id"] = asked.get("previous_response_id")
    return head | settings | {"status": "completed", "output": output, "usage": RESPONSES_USAGE} | VENDOR


def _response_events(reply, asked, number):
    whole = response(reply, asked, number)
    begun = whole | {"status": "in_progress", "output": [], "usage": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(whole["output"]):
        at = {"item_id": item["id"], "output_index": index}
        empty = {key: type(item[key])() for key in ("content", "summary", "arguments") if key in item}
        yield "output_item.added", {"output_index": index, "item": item | empty}
        if item["type"] == "reasoning":
            at, part = at | {"summary_index": 0}, item["summary"][0]
            yield "reasoning_summary_part.added", at | {"part": part | {"text": ""}}
            yield from (("reasoning_summary_text.delta", at | {"delta": text}) for text in chunks(reply.reasoning))
            yield "reasoning_summary_text.done", at | {"text": part["text"]}
            yield "reasoning_summary_part.done", at | {"part": part}
        elif item["type"] == "message":
            at, part = at | {"content_index": 0}, item["content"][0]
            yield "content_part.added", at | {"part": part | {"text": "", "logprobs": []}}
            for text in chunks(reply.text):
                logprobs = _logprobs([text]) if asked.get("top_logprobs") else []
                yield "output_text.delta", at | {"delta": text or "", "logprobs": logprobs}
            yield None, None
            yield "output_text.done", at | {"text": part["text"], "logprobs": part["logprobs"]}
            yield "content_part.done", at | {"part": part}
        else:
            yield from (("function_call_arguments.delta", at | {"delta": text}) for text in chunks(reply.arguments))
            yield None, None
            yield "function_call_arguments.done", at | {"name": item["name"], "arguments": item["arguments"]}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": whole}


def response_stream(reply, asked, number):
    sequence = 0
    for kind, fields in _response_events(reply, asked, number):
        yield kind and {"type": f"response.{kind}", "sequence_number": sequence} | fields
        sequence += bool(kind)


ROUTES = {
    "/chat/completions": (chat, chat_stream),
    "/completions": (completion, completion_stream),
    "/responses": (response, response_stream),
}
MODELS = {"object": "list", "data": [{"id": "mock", "object": "model", "created": 1, "owned_by": "tests"}]}
EMBEDDINGS = {"object": "list", "model": "mock", "data": [{"object": "embedding", "index": 0, "embedding": [0.5]}]}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def answer(self):
        upstream = self.server.upstream
        asked = self.rfile.read(int(self.headers.get("content-length", 0)))
        with suppress(ValueError):
            asked = json.loads(asked or b"null")
        request = Request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, asked)
        number = upstream.record(request)
        path = self.path.partition("?")[0].rstrip("/")
        if self.command == "GET" and "/responses/" in path:
            path, asked = "/responses", {"stream": "stream=true" in self.path}
        route = next((makers for suffix, makers in ROUTES.items() if path.endswith(suffix)), None)
        if route is None or not isinstance(asked, dict):
            known = {"models": MODELS, "mock": MODELS["data"][0], "embeddings": EMBEDDINGS}.get(path.split("/")[-1])
            return self.send(Reply(status=200 if known else 404), known or {"error": {"message": "no such route"}})
        reply = upstream.next_reply(asked)
        if reply.body is not None or reply.status != 200:
            self.send(reply, {"error": {"message": "scripted failure"}} if reply.body is None else reply.body)
        elif reply.events is not None or asked.get("stream"):
            self.stream(reply, route[1](reply, asked, number) if reply.events is None else [*reply.events, None])
        else:
            self.send(reply, route[0](reply, asked, number))

    do_GET = do_POST = do_DELETE = answer

    def begin(self, reply, headers):
        self.send_response(reply.status)
        for name, value in ({"x-request-id": "req_mock"} | headers | reply.headers).items():
            self.send_header(name, str(value))
        self.end_headers()

    def send(self, reply, body):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        body, encoding = (gzip.compress(body), {"content-encoding": "gzip"}) if reply.gzip else (body, {})
        self.begin(reply, {"content-type": "application/json", "content-length": len(body)} | encoding)
        self.wfile.write(body)

    def stream(self, reply, events):
        self.begin(reply, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        try:
            for event in events:
                if event is None:
                    if reply.cut:
                        self.close_connection = True
                        return
                    if reply.hold:
                        self.wait()
                    continue
                if isinstance(event, dict):
                    name = f"event: {event['type']}\n" if "type" in event else ""
                    event = f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()
                self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
                if reply.delay:
                    time.sleep(reply.delay)
            self.wfile.write(b"0\r\n\r\n")
        except ConnectionError:
            self.close_connection = True
            self.server.upstream.hung_up.set()

    def wait(self):
        deadline = time.monotonic() + 30
        while not self.server.upstream.release.is_set() and time.monotonic() < deadline:
            if select.select([self.connection], [], [], 0.02)[0] and not self.connection.recv(1, socket.MSG_PEEK):
                raise ConnectionError


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024


class Upstream:
    def __init__(self, *replies):
        self.requests = []
        self.hung_up = threading.Event()
        """Set when a caller leaves a stream early. To be sure of seeing that, use `Reply(hold=True)`."""
        self.release = threading.Event()
        self._lock = threading.Lock()
        self.say(*replies)

    def say(self, *replies):
        self._replies = list(replies) or [HARMLESS]

    def reset(self):
        """Start afresh, for tests that share one server."""
        self.say()
        self.requests.clear()
        self.hung_up.clear()
        self.release.clear()

    def record(self, request):
        with self._lock:
            self.requests.append(request)
            return len(self.requests)

    def next_reply(self, asked):
        with self._lock:
            reply = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
        reply = reply(asked) if callable(reply) else reply
        return reply if isinstance(reply, Reply) else Reply(reply)

    def __enter__(self):
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.upstream = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release.set()
        self._server.shutdown()
        self._server.server_close()


if __name__ == "__main__":
    with Upstream() as running, suppress(KeyboardInterrupt):
        print(running.url, flush=True)  # noqa: T201
        threading.Event().wait()
