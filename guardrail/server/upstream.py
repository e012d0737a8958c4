"""The one server that requests are passed to, and which headers cross in each direction."""

from __future__ import annotations

import re
import ssl
from collections.abc import Mapping
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx

from guardrail.server.failures import Failure

# Lists of what may cross, since some gateways take their own upstream's address from a header.
_TO_UPSTREAM = ("openai-beta", "idempotency-key", "x-request-id", "x-client-request-id", "traceparent", "tracestate")
_CREDENTIALS = ("authorization", "api-key", "openai-organization", "openai-project")
_TO_CALLER = re.compile(r"content-type|retry-after(-ms)?|x-should-retry|x-request-id|x-ratelimit-.*|openai-.*")
_TIMEOUT = httpx.Timeout(600, connect=10)
# httpx looks at every idle connection on each request, so few are kept; and for less than uvicorn's five seconds.
_LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=4)


class Upstream:
    def __init__(self, url: str, key: str | None, *, forwards_credentials: bool) -> None:
        self._url = url
        self._own = {"authorization": f"Bearer {key}"} if key else {}
        self._forwarded = _TO_UPSTREAM + _CREDENTIALS * forwards_credentials
        # One caller's cookies must not travel with another's request.
        jar = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        # Loading the certificate store is slow, and plain HTTP is content with a context that trusts nobody.
        verify = httpx.URL(url).scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._client = httpx.AsyncClient(timeout=_TIMEOUT, limits=_LIMITS, cookies=jar, verify=verify)

    async def send(
        self, method: str, path: str, headers: Mapping[str, str], body: bytes, query: bytes = b""
    ) -> httpx.Response:
        """A response that is yet to be read and closed. `path` is one of ours, never a caller's."""
        sent = {name: headers[name] for name in self._forwarded if name in headers} | self._own
        if body:
            sent["content-type"] = "application/json"
        url = httpx.URL(self._url + path)
        request = self._client.build_request(
            method,
            url.copy_with(query=query) if query else url,
            headers={name.encode(): value.encode("latin-1") for name, value in sent.items()},
            content=body,
        )
        response = await self._client.send(request, stream=True)
        if 300 <= response.status_code < 400:
            await response.aclose()
            # The SDK would follow it, round the guard.
            raise Failure(502, "upstream_failed", "the upstream answered with a redirect; check its base URL")
        return response

    async def close(self) -> None:
        await self._client.aclose()


def headers_for_caller(response: httpx.Response | None) -> dict[str, str]:
    pairs = ((name.decode("latin-1").lower(), value) for name, value in (response.headers.raw if response else ()))
    return {name: value.decode("latin-1") for name, value in pairs if _TO_CALLER.fullmatch(name)}


async def read_and_close(response: httpx.Response) -> bytes:
    try:
        return await response.aread()
    finally:
        await response.aclose()
