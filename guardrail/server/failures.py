"""Errors in OpenAI's shape."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import httpx
from fastapi import Response

from guardrail.adapters.wire_json import Json, dump
from guardrail.errors import CheckError, GuardrailError, OverloadedError, UnsupportedError, UsageError
from guardrail.verdict import Verdict


class Failure(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code

    def fields(self) -> Json:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(self), "type": kind, "param": None, "code": self.code}}

    def response(self) -> Response:
        headers = {"overloaded": {"retry-after": "1"}, "invalid_api_key": {"www-authenticate": "Bearer"}}
        return json_response(self.fields(), self.status, headers.get(self.code))


def json_response(fields: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Unlike Starlette's own, it can carry a lone surrogate."""
    return Response(dump(fields), status, headers, "application/json")


def overloaded() -> Failure:
    return Failure(503, "overloaded", "the server is overloaded; try again shortly")


def shed_load(verdicts: Iterable[Verdict]) -> None:
    """A full queue is worth a retry, which a canned reply would not get."""
    if any(each.flagged and (each.error or "").startswith(OverloadedError.__name__) for each in verdicts):
        raise overloaded()


@contextmanager
def reading() -> Iterator[None]:
    """Within this, a shape that cannot be read is the caller's mistake."""
    try:
        yield
    except (UsageError, UnsupportedError) as error:
        raise Failure(400, "invalid_request", str(error)) from None


def failure_of(error: BaseException) -> Failure:
    """Other libraries' messages are left out: they may quote unchecked text, or the upstream's address."""
    name = type(error).__name__
    if isinstance(error, Failure):
        return error
    if isinstance(error, OverloadedError):
        return overloaded()
    if isinstance(error, CheckError):
        return Failure(503, "check_failed", "the guard could not check this")
    if isinstance(error, httpx.TimeoutException):
        return Failure(504, "upstream_timeout", f"the upstream did not answer in time ({name})")
    if isinstance(error, httpx.HTTPError):
        return Failure(502, "upstream_failed", f"the connection to the upstream failed ({name})")
    if isinstance(error, UnsupportedError):
        return Failure(502, "upstream_unreadable", "the upstream's reply has a shape that cannot be checked")
    return Failure(500, "internal", str(error) if isinstance(error, GuardrailError) else f"internal error ({name})")
