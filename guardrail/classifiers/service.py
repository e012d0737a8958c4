"""Calls to an OpenAI-style server, for the classifiers that live behind one."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx

from guardrail.errors import CheckError, UsageError

_TIMEOUT = httpx.Timeout(120, connect=10)
_AT_ONCE = 8
_ABOUT_THE_TEXT = (400, 413, 422)


class ServiceError(CheckError, OSError):
    """The server fails whatever it is asked. Being an OSError keeps the scorer from trying each text alone."""


class Service:
    def __init__(self, address: str, route: str, api_key: str | None) -> None:
        url = _parsed(address)
        if url is None:
            raise UsageError("the classifier's URL must start with http:// or https:// and name a host")
        base = url.path.rstrip("/").removesuffix(route) if url.path.strip("/") else "/v1"
        self._url = url.copy_with(path=base + route)
        self.name = str(self._url.copy_with(userinfo=b"", query=None, fragment=None))
        """The URL without what may be secret."""
        key = (_ambient_key(url) if api_key is None else api_key).strip()
        if not (key.isascii() and key.isprintable()):  # the HTTP library's own error would quote the key
            raise UsageError("the classifier's API key holds a character that cannot be sent in a header")
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._connect()

    def _connect(self) -> None:
        self._client = httpx.Client(headers=self._headers, timeout=_TIMEOUT)
        self._process = os.getpid()

    def post_all(self, bodies: Sequence[Any]) -> list[bytes]:
        """The answers' bodies, in order."""
        if self._process != os.getpid():
            self._connect()  # a forked process would share its parent's connections
        if len(bodies) <= 1:
            return list(map(self._post, bodies))
        with ThreadPoolExecutor(_AT_ONCE, "guardrail-service") as pool:
            return list(pool.map(self._post, bodies))

    def _post(self, body: Any) -> bytes:
        try:
            response = self._client.post(self._url, json=body)
        except httpx.HTTPError as error:
            # Not let out as it is: the OpenAI SDK would take it for its own, and repeat a paid request.
            raise ServiceError(f"no answer from {self.name}: {type(error).__name__}") from error
        if not response.is_success:
            # The body is left out, since it may quote the key or another user's text in the batch.
            kind = CheckError if response.status_code in _ABOUT_THE_TEXT else ServiceError
            hint = "; check api_key=" if response.status_code in (401, 403) else ""
            raise kind(f"{self.name} answered {response.status_code} {response.reason_phrase}{hint}")
        return response.content


def _parsed(address: str) -> httpx.URL | None:
    try:
        url = httpx.URL(address)
    except (httpx.InvalidURL, TypeError):
        return None
    return url if url.scheme in ("http", "https") and url.host else None


def _ambient_key(url: httpx.URL) -> str:
    """OPENAI_API_KEY, for the one server to which the OpenAI SDK would send it."""
    own = _parsed(os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com")
    same = own is not None and (own.scheme, own.host, own.port) == (url.scheme, url.host, url.port)
    return os.environ.get("OPENAI_API_KEY", "") if same else ""
