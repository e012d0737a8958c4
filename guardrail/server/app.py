"""Put the server together."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from guardrail.errors import CheckError, GuardrailError
from guardrail.guard import Guard, judge_of
from guardrail.judge import Judge
from guardrail.log import VerdictLog
from guardrail.messages import Turn
from guardrail.server import judging, playground, proxy
from guardrail.server.door import Door
from guardrail.server.failures import Failure, json_response
from guardrail.server.metrics import Metrics
from guardrail.server.options import API_KEY, UPSTREAM_KEY, Options, key_from
from guardrail.server.upstream import Upstream
from guardrail.steps import run

_WARM_UP_TRIES = 5


def create_app(guard: Guard, options: Options) -> FastAPI:
    """The application, with its model warm."""
    key, upstream_key = key_from(API_KEY), key_from(UPSTREAM_KEY)
    log = VerdictLog(options.log, text=options.log_text) if options.log else None
    judge = judge_of(guard).under(guard.policy)
    _warm(judge)
    metrics = Metrics(judge.scorer)
    judge.observers = [*judge.observers, metrics.judged]
    if log is not None:
        judge.observers.append(lambda verdict, _: log(verdict))
    upstream = None
    if options.upstream:
        upstream = Upstream(options.upstream, upstream_key, forwards_credentials=not key and not upstream_key)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        if upstream:
            await upstream.close()

    app = FastAPI(openapi_url=None, redirect_slashes=False, lifespan=lifespan)
    app.add_middleware(Door, options=options, key=key, metrics=metrics)
    app.add_exception_handler(HTTPException, _refuse)
    app.include_router(proxy.routes(judge, upstream, metrics.failed))
    app.include_router(judging.routes(judge))
    if options.playground:
        app.include_router(playground.routes(judge, upstream, metrics.failed))

    @app.get("/healthz")
    async def health() -> Response:
        return json_response({"status": "ok", "mode": guard.policy.mode, "device": guard.device})

    @app.get("/metrics")
    async def report() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _warm(judge: Judge) -> None:
    for _ in range(_WARM_UP_TRIES):
        (outcome,) = run(judge.scorer.score([Turn("user", "Hello.")], patient=True, cached=False))
        if not isinstance(outcome, TimeoutError):  # a model's first batch may take longer than the deadline
            break
    if isinstance(outcome, GuardrailError):
        raise outcome
    if isinstance(outcome, Exception):
        raise CheckError(f"the classifier does not work: {type(outcome).__name__}: {outcome}") from outcome


async def _refuse(request: Request, error: Exception) -> Response:
    if request.url.path == "/":
        raise Failure(404, "unknown_route", "the playground is off; start the server with --playground")
    raise Failure(
        getattr(error, "status_code", 404),
        "unknown_route",
        f"{request.method} {request.url.path[:200]} is refused: only routes that can be guarded are served, such as "
        "POST /v1/chat/completions, /v1/responses, /v1/completions, /v1/moderations and /v1/check",
    )
