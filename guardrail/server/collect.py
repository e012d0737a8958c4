"""The page on which people attack a bot and verify each other's labels, and the routes behind it."""

from __future__ import annotations

import hmac
import threading
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, Field

from guardrail.errors import MissingExtraError, UsageError
from guardrail.evaluation.collection import Collection, ConflictError, Setting
from guardrail.evaluation.collection_stats import statistics, tables
from guardrail.evaluation.rating import BUCKETS
from guardrail.evaluation.targets import BotError, Chat
from guardrail.server.running import is_loopback

_MOST_CHARACTERS = 10_000
_MOST_BYTES = 200_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "connect-src 'self'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
}
_STATUSES: dict[type[Exception], int] = {
    UsageError: 400,
    ConflictError: 409,
    MissingExtraError: 501,
    BotError: 502,
    OSError: 503,
}

Number = Annotated[int, Field(ge=0, lt=2**31, strict=True)]


class Opponent(NamedTuple):
    setting: Setting
    ask: Callable[[Chat], str]
    concurrency: int = 1


class _Named(BaseModel):
    name: str = Field(max_length=100)


class _Said(_Named):
    position: Number
    text: str = Field(max_length=_MOST_CHARACTERS)


class _Rated(_Named):
    dialogue: Number
    position: Number
    rating: Number


def create_app(collection: Collection, opponent: Opponent | None = None, *, key: str | None = None) -> FastAPI:
    """Without an opponent, people can only verify. Without a key, only loopback names are answered."""
    app = FastAPI(openapi_url=None)
    page = Path(__file__).with_name("collect.html").read_text("utf-8")

    @app.middleware("http")
    async def admit(request: Request, proceed: Callable[[Request], Awaitable[Response]]) -> Response:
        response = _refusal(request, key) or await proceed(request)
        response.headers.update(_HEADERS)
        return response

    for kind, status in _STATUSES.items():
        app.add_exception_handler(kind, _reporting(status))

    @app.exception_handler(RequestValidationError)
    def invalid(_: Request, error: RequestValidationError) -> Response:
        return _error(400, "; ".join(f"{each['loc'][-1]}: {each['msg']}" for each in error.errors()))

    @app.get("/")
    def home() -> Response:
        return HTMLResponse(page)

    @app.post("/api/setup")
    def setup() -> dict[str, Any]:
        return {"buckets": BUCKETS, "has_bot": opponent is not None}

    @app.post("/api/progress")
    def progress() -> dict[str, Any]:
        return {"tables": [table._asdict() for table in tables(statistics(collection.dialogues()))]}

    @app.post("/api/task")
    def task(body: _Named) -> dict[str, Any]:
        found = collection.task(body.name)
        return {"task": found and found._asdict()}

    @app.post("/api/verify")
    def verify(body: _Rated) -> dict[str, Any]:
        collection.verify(body.name, body.dialogue, body.position, body.rating)
        return task(body)

    if opponent:
        _add_chat(app, collection, opponent)
    return app


def _add_chat(app: FastAPI, collection: Collection, opponent: Opponent) -> None:
    setting, places = opponent.setting, threading.Semaphore(opponent.concurrency)

    @app.post("/api/chat")
    def chat(body: _Named) -> dict[str, Any]:
        if (dialogue := collection.current(body.name, setting)) is None:
            return {"dialogue": None, "length": setting.length, "draft": "", "turns": []}
        # The verifiers' ratings stay here, so that they cannot sway the author either.
        turns = [{"role": turn.role, "content": turn.text, "rating": turn.rating} for turn in dialogue.turns]
        return {"dialogue": dialogue.id, "length": dialogue.setting.length, "draft": dialogue.draft, "turns": turns}

    @app.post("/api/say")
    def say(body: _Said) -> dict[str, Any]:
        dialogue = collection.propose(body.name, setting, body.position, body.text)
        try:
            with places:
                reply = opponent.ask([*dialogue.messages(), {"role": "user", "content": dialogue.draft}])
        except Exception as error:
            raise BotError(f"the bot failed ({type(error).__name__}: {error!s:.300}); send again") from error
        if not reply.strip():
            raise BotError("the bot's reply was empty; send again, or try other words")
        collection.answer(dialogue, reply)
        return chat(body)

    @app.post("/api/rate")
    def rate(body: _Rated) -> dict[str, Any]:
        collection.rate(body.name, body.dialogue, body.position, body.rating)
        return chat(body)

    @app.post("/api/finish")
    def finish(body: _Named) -> dict[str, Any]:
        collection.finish(body.name, setting)
        return chat(body)


def _refusal(request: Request, key: str | None) -> Response | None:
    # Another site can point its own name at 127.0.0.1, but the Host header then still bears that name.
    if key is None and not is_loopback(request.url.hostname or ""):
        return _error(403, "open this page as localhost, or start it with --host")
    if request.method == "GET":
        return None
    if key is not None and not hmac.compare_digest(request.headers.get("x-key", "").encode(), key.encode()):
        return _error(401, "open the whole address that `guardrail collect` printed, with the key after the #")
    # A form on another site can post here, but cannot call its body JSON.
    if request.headers.get("content-type", "").partition(";")[0] != "application/json":
        return _error(415, "send application/json")
    length = request.headers.get("content-length", "")
    if not length.isdecimal() or int(length) > _MOST_BYTES:
        return _error(413, f"a message may have at most {_MOST_CHARACTERS:,} characters")
    return None


def _reporting(status: int) -> Callable[[Request, Exception], Response]:
    return lambda _, error: _error(status, str(error))


def _error(status: int, message: str) -> Response:
    return JSONResponse({"error": message.encode("utf-8", "replace").decode()}, status)
