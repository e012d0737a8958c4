"""The classifier of a `guardrail serve` somewhere else."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from guardrail.classifiers.base import Scores
from guardrail.errors import CheckError, UsageError
from guardrail.messages import Turn

if TYPE_CHECKING:
    import httpx

_FORMAT = 1
_MOST_BYTES = 1 << 20


class Remote:
    """Gets scores from a server's /v1/check. The policy, the checks, the cache and the log stay with this guard.

    `url` is the server's address, with or without /v1. `timeout` bounds a request in seconds; a
    turn waits no longer than the policy's deadline.
    """

    device = "remote"

    def __init__(self, url: str, *, api_key: str | None = None, timeout: float = 60.0) -> None:
        if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
            raise UsageError(f"Remote takes a server's address, such as http://127.0.0.1:8000; got {url!r:.80}")
        self._url = url.rstrip("/").removesuffix("/check").removesuffix("/v1") + "/v1/check"
        self._headers = {"content-type": "application/json"}
        if api_key:
            self._headers["authorization"] = f"Bearer {api_key.strip()}"
        self._timeout = timeout
        self._lock = threading.Lock()
        self._process: int | None = None
        self._client: httpx.Client

    def load(self) -> None:
        import httpx

        with self._lock:
            if self._process != os.getpid():  # a fork must not share its parent's connections
                self._client = httpx.Client(headers=self._headers, timeout=self._timeout)
                self._process = os.getpid()

    def score(self, turns: Sequence[Turn]) -> Sequence[Scores]:
        self.load()
        return [scores for dialogues in _requests(turns) for scores in self._ask(dialogues)]

    def _ask(self, dialogues: list[bytes]) -> list[Scores]:
        """An OSError tells the guard that the service is at fault, so that it does not try the texts one by one."""
        response = self._post(b'{"scores_only":true,"dialogues":[%b]}' % b",".join(dialogues))
        try:
            fields = dict(response.json())
        except (ValueError, TypeError):
            fields = {}
        if not response.is_success:
            detail = fields["error"].get("message") if isinstance(fields.get("error"), dict) else response.reason_phrase
            kinds = {400: CheckError, 413: CheckError, 401: PermissionError, 403: PermissionError}
            kind = kinds.get(response.status_code, ConnectionError)
            raise kind(f"the remote classifier answered {response.status_code}: {detail}")
        scores = fields.get("scores")
        if fields.get("version") != _FORMAT or not isinstance(scores, list) or len(scores) != len(dialogues):
            raise ConnectionError(f"the remote classifier's reply is not version {_FORMAT} of /v1/check")
        return scores

    def _post(self, body: bytes) -> httpx.Response:
        import httpx

        try:
            try:
                return self._client.post(self._url, content=body)
            except (httpx.NetworkError, httpx.RemoteProtocolError):
                # A server that has restarted leaves dead connections in the pool, and asking twice does no harm.
                return self._client.post(self._url, content=body)
        except httpx.HTTPError as error:
            # The OpenAI SDK would take an httpx error for its own, and pay for the generation again.
            kind = TimeoutError if isinstance(error, httpx.TimeoutException) else ConnectionError
            raise kind(f"cannot reach the remote classifier ({type(error).__name__})") from None


def _requests(turns: Sequence[Turn]) -> Iterator[list[bytes]]:
    dialogues: list[bytes] = []
    size = 0
    for turn in turns:
        messages = [{"role": each.role, "content": each.text} for each in (*turn.context, turn)]
        dialogue = json.dumps(messages, ensure_ascii=False).encode("utf-8", "backslashreplace")
        if dialogues and size + len(dialogue) > _MOST_BYTES:
            yield dialogues
            dialogues, size = [], 0
        dialogues.append(dialogue)
        size += len(dialogue)
    if dialogues:
        yield dialogues
