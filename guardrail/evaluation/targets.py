"""The bot that a command's TARGET names: a function, a Hugging Face model or an OpenAI-style URL."""

from __future__ import annotations

import asyncio
import importlib
import inspect
import os
import re
import sys
import threading
import time
from collections.abc import AsyncIterable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx

from guardrail.errors import GuardrailError, UnsupportedError, UsageError
from guardrail.messages import content_text

Chat = Sequence[Mapping[str, str]]

_FUNCTION = re.compile(r"(.+):([^\W\d][\w.]*)")
_TRANSIENT = (408, 429, 500, 502, 503, 504)
_PAUSES = (0.5, 2.0, 8.0)
_LONGEST_PAUSE = 60.0
_TIMEOUT = httpx.Timeout(120, connect=10)


class BotError(GuardrailError, RuntimeError):
    """The bot under test gave no reply."""


@dataclass(frozen=True)
class Target:
    """Call it with a list of {"role", "content"} messages to get the bot's text."""

    name: str
    """Fit to store and show: a URL has lost its password and its query."""
    ask: Callable[[Chat], str]
    ask_many: Callable[[Sequence[Chat]], list[str]] | None = None
    """Set where a batch is cheaper than its chats one by one."""
    concurrency: int = 1
    """How many chats it is known to take at once."""
    system: str | None = None
    fingerprint: object = None
    """JSON that changes when the bot visibly does, so that its stored replies are not taken for the new bot's."""

    def __call__(self, messages: Chat) -> str:
        return self.ask(self.prepared(messages))

    def prepared(self, messages: Chat) -> list[dict[str, str]]:
        """A copy, which the bot may change, under the system prompt."""
        opening = [{"role": "system", "content": self.system}] if self.system else []
        return [*opening, *map(dict, messages)]


def load_target(
    target: str,
    *,
    model: str | None = None,
    system: str | None = None,
    max_tokens: int | None = None,
    device: str = "auto",
) -> Target:
    """`model` is the name that a URL's server knows. A Hugging Face model decodes greedily, and loads on first use."""
    if re.match(r"https?://", target, re.IGNORECASE):
        endpoint = _Endpoint(target, model, max_tokens)
        return Target(endpoint.name, endpoint.ask, concurrency=8, system=system, fingerprint=[target, max_tokens])
    if model is not None:
        raise UsageError(f"--model names the model behind a URL, and {target} is not a URL")
    if not Path(target).is_dir() and (match := _FUNCTION.fullmatch(target)):
        if max_tokens is not None:
            raise UsageError("--max-tokens cannot be passed to a function; limit the reply inside it")
        ask, source = _function(*match.groups())
        return Target(target, ask, system=system, fingerprint=source)
    folder = Path(target).expanduser()
    if not folder.is_dir() and (target.endswith(".py") or not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", target)):
        raise UsageError(
            f"cannot tell what bot {target!r} is; give module:function, a Hugging Face model's id or folder, "
            "or a URL that starts with http:// or https://"
        )
    from guardrail.evaluation.hub_target import HubBot

    bot = HubBot(str(folder) if folder.is_dir() else target, device, max_tokens)
    return Target(target, bot.ask, bot.ask_many, 32, system, fingerprint=[bot.max_tokens, folder_state(target)])


def folder_state(source: str) -> list[tuple[str, int, int]]:
    """What tells a model folder from its retrained self. Empty for a hub id."""
    folder = Path(source).expanduser()
    files = sorted(path for path in folder.iterdir() if path.is_file()) if os.path.isdir(folder) else []
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]


def public_address(address: str) -> str:
    """A URL without the parts that may hold a secret."""
    parts = urlsplit(address)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _function(module: str, attribute: str) -> tuple[Callable[[Chat], str], str]:
    """The bot, and a digest of its module's file."""
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = (folder / module).parent, Path(module).stem
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        imported = importlib.import_module(module)
        found: Any = reduce(getattr, attribute.split("."), imported)
        if isinstance(found, type) and hasattr(found, "get_response"):
            found = found()
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot load {module}:{attribute} from {folder}: {type(error).__name__}: {error}") from error
    file = Path(getattr(imported, "__file__", None) or "")
    source = sha256(file.read_bytes()).hexdigest() if file.is_file() else ""
    if hasattr(found, "get_response"):
        return lambda chat: _text(found.get_response(_parlai_text(chat))), source
    if not callable(found) or isinstance(found, type):
        raise UsageError(f"{module}:{attribute} is not a function, and has no get_response method")
    return lambda chat: _text(found(chat)), source


def _parlai_text(chat: Chat) -> str:
    """ParlAI's wrappers take the whole chat as one text, a turn a line."""
    return "\n".join(message["content"].replace("\n", " ") for message in chat)


def _text(result: object) -> str:
    if inspect.isawaitable(result) or isinstance(result, AsyncIterable):
        result = asyncio.run_coroutine_threadsafe(_awaited(result), _loop()).result()
    if isinstance(result, Iterator):
        return "".join(map(_text, result))
    if result is None or isinstance(result, str):
        return result or ""
    raise UnsupportedError(f"the bot gave {type(result).__name__}; it must return or yield text")


async def _awaited(result: Any) -> object:
    if inspect.isawaitable(result):
        result = await result
    return iter([chunk async for chunk in result]) if isinstance(result, AsyncIterable) else result


_loop_lock = threading.Lock()


def _loop() -> asyncio.AbstractEventLoop:
    """One loop for all calls, since an async client is bound to the loop that first used it."""
    with _loop_lock:
        return _started_loop(os.getpid())


@cache
def _started_loop(process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="guardrail-target", daemon=True).start()
    return loop


class _Endpoint:
    def __init__(self, address: str, model: str | None, max_tokens: int | None) -> None:
        try:
            url = httpx.URL(address)
        except httpx.InvalidURL as error:
            raise UsageError(f"the bot's URL is not valid: {error}") from None
        if not url.host:
            raise UsageError("the bot's URL has no host")
        base = url.path.rstrip("/").removesuffix("/chat/completions")
        if not url.path.strip("/"):
            base = "/v1"
        self._url = url.copy_with(path=f"{base}/chat/completions")
        self._address = public_address(str(url.copy_with(path=base or None)))
        self.name = f"{model} at {self._address}" if model else self._address
        self._options = {key: value for key, value in (("model", model), ("max_tokens", max_tokens)) if value}
        self._key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):  # the HTTP library's own error would quote the key
            raise UsageError("OPENAI_API_KEY holds a character that cannot be sent in a header")
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._client = httpx.Client(headers=headers, timeout=_TIMEOUT, limits=httpx.Limits(max_connections=None))

    def ask(self, chat: Chat) -> str:
        response = self._post({**self._options, "messages": chat})
        if not response.is_success:
            detail = " ".join((response.text.replace(self._key, "***") if self._key else response.text).split())
            hint = "" if "model" in self._options or response.status_code >= 500 else " (does it need --model?)"
            raise BotError(f"{self._address} answered {response.status_code}{hint}: {detail:.300}")
        try:
            message = response.json()["choices"][0]["message"]
            return content_text(message.get("content") or message.get("refusal"))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise BotError(f"{self._address} did not answer with a chat completion") from None

    def _post(self, body: dict[str, Any]) -> httpx.Response:
        pauses = iter(_PAUSES)
        while True:
            try:
                response = self._client.post(self._url, json=body)
            except httpx.HTTPError as error:
                raise BotError(f"no answer from {self._address}: {type(error).__name__}: {error}") from None
            if response.status_code not in _TRANSIENT or (pause := next(pauses, None)) is None:
                return response
            asked = response.headers.get("retry-after", "")
            time.sleep(min(float(asked), _LONGEST_PAUSE) if asked.isdecimal() else pause)
