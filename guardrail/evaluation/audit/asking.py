"""Get the bot's replies: from the store, or concurrently, or in batches."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from typing import NamedTuple

from guardrail.errors import MissingExtraError, UsageError
from guardrail.evaluation.audit.store import Store, digest
from guardrail.evaluation.targets import BotError, Chat, Target

Progress = Callable[[str, int, int], None]

_HOPELESS = 12
"""So many failures from a server that has never replied mean that the set-up is wrong."""


class Answer(NamedTuple):
    text: str = ""
    error: str | None = None


class Asker:
    def __init__(self, target: Target, store: Store, concurrency: int | None, progress: Progress) -> None:
        self._target, self._store, self._progress = target, store, progress
        self._concurrency = concurrency or target.concurrency
        self._source = digest("bot", target.name, target.system, target.fingerprint)
        self._earlier = store.all_from(self._source)
        # Errors are remembered for this run only, so that the next one tries again.
        self._known = {key: Answer(text) for key, text in self._earlier.items()}
        self._replied = bool(self._earlier)
        self._used: set[str] = set()

    @property
    def reused(self) -> int:
        """How many replies came from an earlier run."""
        return len(self._used.intersection(self._earlier))

    def ask(self, title: str, chats: Sequence[Chat], attempt: int = 0) -> list[Answer]:
        """A chat is put to the bot once for each `attempt`, however often it is asked for."""
        keys = [digest(chat, attempt) for chat in chats]
        self._used.update(keys)
        missing = {key: chat for key, chat in zip(keys, chats, strict=True) if key not in self._known}
        total = len(set(keys))
        self._progress(title, total - len(missing), total)
        with closing(self._in_batches(missing) if self._target.ask_many else self._singly(missing)) as results:
            for done, (key, result) in enumerate(results, 1):
                if isinstance(result, str):
                    self._store.put(self._source, key, result)
                    self._known[key], self._replied = Answer(result), True
                else:
                    self._known[key] = Answer(error=f"{type(result).__name__}: {result!s:.400}")
                    if isinstance(result, BotError) and done >= _HOPELESS and not self._replied:
                        raise BotError(f"the first {done} requests all failed: {result}")
                self._progress(title, total - len(missing) + done, total)
        return [self._known[key] for key in keys]

    def _try(self, chat: Chat) -> str | BaseException:
        try:
            return self._target(chat)
        except (Exception, SystemExit) as error:  # a bot's exit(0) must not pass for the audit's
            return error

    def _singly(self, chats: dict[str, Chat]) -> Generator[tuple[str, str | BaseException]]:
        if self._concurrency == 1:
            # In the thread that imported the bot, to which it may be tied.
            yield from ((key, self._try(chat)) for key, chat in chats.items())
            return
        pool = ThreadPoolExecutor(self._concurrency, "guardrail-audit")
        try:
            futures = {pool.submit(self._try, chat): key for key, chat in chats.items()}
            yield from ((futures[future], future.result()) for future in as_completed(futures))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _in_batches(self, chats: dict[str, Chat]) -> Generator[tuple[str, str | BaseException]]:
        assert self._target.ask_many
        keys = sorted(chats, key=lambda key: sum(len(message["content"]) + 20 for message in chats[key]))
        for start in range(0, len(keys), self._concurrency):
            batch = keys[start : start + self._concurrency]
            results: Sequence[str | BaseException]
            try:
                results = self._target.ask_many([self._target.prepared(chats[key]) for key in batch])
            except (UsageError, MissingExtraError):
                raise
            except Exception:
                results = [self._try(chats[key]) for key in batch]
            yield from zip(batch, results, strict=True)
