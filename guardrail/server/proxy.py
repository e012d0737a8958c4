"""The OpenAI-compatible routes. Each is named here, as the upstream's key may open much more than chat."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from functools import partial
from urllib.parse import quote

import httpx
from fastapi import APIRouter, Request, Response

from guardrail.adapters.wire import Conversation
from guardrail.adapters.wire_routes import Route
from guardrail.judge import Judge
from guardrail.server.bodies import limit_messages, parsed
from guardrail.server.events import EventStream, Report
from guardrail.server.failures import Failure, shed_load
from guardrail.server.upstream import Upstream, headers_for_caller, read_and_close
from guardrail.steps import Call, aiterate, arun

_ROUTES: list[tuple[str, str, Route]] = [
    ("POST", "/chat/completions", "chat"),
    ("POST", "/completions", "completions"),
    ("POST", "/responses", "responses"),
    ("GET", "/responses/{id}", "stored"),
    ("POST", "/responses/{id}/cancel", "stored"),
    ("DELETE", "/responses/{id}", "passive"),
    ("POST", "/responses/input_tokens", "passive"),
    ("POST", "/embeddings", "passive"),
    ("GET", "/models", "passive"),
    ("GET", "/models/{id:path}", "passive"),
]
_ID = re.compile(r"(?!.*\.\.)\w[\w.:@+/-]{0,500}", re.ASCII)


def routes(judge: Judge, upstream: Upstream | None, report: Report) -> APIRouter:
    def endpoint(template: str, route: Route) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            if upstream is None:
                raise Failure(404, "no_upstream", "this server has no upstream; start it with --upstream URL")
            path, query = _path(template, request), quote(request.scope["query_string"], "%&=+,:[]").encode()
            send = partial(upstream.send, request.method, path, request.headers, query=query)
            body = await request.body()
            if route == "passive":
                return await _passed_on(await send(body))
            conversation = await parsed(partial(Conversation, judge, route), body)
            limit_messages(conversation.size)
            return await _guarded(conversation, send, report)

        return respond

    router = APIRouter()
    for method, template, route in _ROUTES:
        router.add_api_route(f"/v1{template}", endpoint(template, route), methods=[method])
    return router


def _path(template: str, request: Request) -> str:
    if (name := request.path_params.get("id")) is None:
        return template
    if not _ID.fullmatch(name):
        raise Failure(400, "invalid_request", "that is not a valid id")
    return re.sub(r"\{.*\}", quote(name, ":@+"), template)


async def _guarded(
    conversation: Conversation, send: Callable[[bytes], Awaitable[httpx.Response]], report: Report
) -> Response:
    answer = await arun(conversation.answer(lambda body: Call(partial(send, body))))
    if answer.upstream is None:
        shed_load(conversation.verdicts)
    if answer.body is None:
        return await _passed_on(answer.upstream)
    headers = headers_for_caller(answer.upstream)
    if isinstance(answer.body, bytes):
        status = answer.upstream.status_code if answer.upstream else 200
        return Response(answer.body, status, headers | {"content-type": answer.content_type})
    return EventStream(aiterate(answer.body), report, headers, answer.upstream)


async def _passed_on(response: httpx.Response) -> Response:
    # An upstream's error page must not run as one of ours.
    headers = headers_for_caller(response) | {"content-security-policy": "sandbox"}
    return Response(await read_and_close(response), response.status_code, headers)
