"""How a server is set up. Its two keys come from the environment, so that no process list or config file shows them."""

from __future__ import annotations

import os
import re

import httpx
from pydantic import Field, field_validator

from guardrail.errors import UsageError
from guardrail.settings import Settings

API_KEY = "GUARDRAIL_API_KEY"
UPSTREAM_KEY = "GUARDRAIL_UPSTREAM_KEY"


class Options(Settings):
    upstream: str | None = None
    log: str | None = None
    log_text: bool = False
    playground: bool = False
    allow_open: bool = False
    """Without a key, answer to any host name and not only to loopback's."""
    max_requests: int = Field(500, gt=0)
    max_body_mb: float = Field(8, gt=0)

    @field_validator("upstream")
    @classmethod
    def _base_url(cls, upstream: str | None) -> str | None:
        if upstream is None:
            return None
        try:
            url = httpx.URL(upstream)
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host or url.query or url.fragment:
            raise ValueError("give a base URL as the OpenAI SDK takes it, such as http://127.0.0.1:11434/v1")
        if url.userinfo:
            raise ValueError(f"leave the credentials out of the URL, and set ${UPSTREAM_KEY}")
        if url.path.rstrip("/").endswith(("/completions", "/responses")):
            raise ValueError("give the base URL, which as a rule ends in /v1, and not one of its routes")
        return upstream.rstrip("/")


def read_options(**fields: object) -> Options:
    options = Options._from_fields(fields, "server options")
    if options.log_text and not options.log:
        raise UsageError("logging text needs a log: name its file too")
    return options


def key_from(variable: str) -> str | None:
    # A key that was read from a file often ends in a line break.
    key = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"[!-~]*", key):
        raise UsageError(f"${variable} must be printable ASCII without spaces, as it travels in a header")
    return key or None
