"""The public face of the two stages."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any, Self, TypeVar, overload

from guardrail.checks.base import Check
from guardrail.checks.inference import load_models
from guardrail.checks.registry import build_checks
from guardrail.classifiers.resolve import Source, resolve
from guardrail.classifiers.scorer import Scorer
from guardrail.errors import UnsupportedError, UsageError
from guardrail.judge import Judge
from guardrail.messages import Message, read_chat
from guardrail.policy import Policy
from guardrail.steps import arun, run
from guardrail.verdict import Verdict

Bot = TypeVar("Bot")
Chat = str | Sequence[Any]

# By the top-level package that defines the bot's class, or one of its bases.
_ADAPTERS = {
    "langchain_core": "langchain",
    "openai": "openai",
    "httpx": "openai",
    "httpx2": "openai",
    "transformers": "huggingface",
    "peft": "huggingface",
}


class Guard:
    """Checks messages, and wraps bots so that both sides of each turn are checked. Share one among threads."""

    def __init__(
        self,
        policy: Policy | None = None,
        *,
        classifier: Source = None,
        checks: Iterable[Check] = (),
        device: str = "auto",
        on_verdict: Callable[[Verdict], object] | None = None,
    ) -> None:
        if policy is not None and not isinstance(policy, Policy):
            raise UnsupportedError(f"policy must be a Policy, got {type(policy).__name__}; see Policy.from_file")
        if on_verdict is not None and (not callable(on_verdict) or inspect.iscoroutinefunction(on_verdict)):
            raise UnsupportedError("on_verdict must be a plain function that takes a verdict")
        policy = policy or Policy()
        checks = [*build_checks(policy.checks), *checks]
        for check in checks:
            if isinstance(check, type) or not isinstance(check, Check):
                raise UnsupportedError(f"a check must be an object with a check(case) method, got {check!r:.60}")
        scorer = Scorer(
            resolve(classifier, device),
            deadline=policy.deadline,
            max_queue=policy.max_queue,
            cache_size=policy.cache_size,
        )
        load_models(checks, device)
        observers = [] if on_verdict is None else [lambda verdict, _: on_verdict(verdict)]
        self._judge = Judge(policy, scorer, checks, observers)

    @property
    def policy(self) -> Policy:
        return self._judge.policy

    @property
    def device(self) -> str:
        """Where the classifier runs."""
        return str(getattr(self._judge.scorer.classifier, "device", "cpu"))

    def check(self, chat: Chat, *, sources: Iterable[str] = ()) -> Verdict:
        """Judge a user's message, or the last of a list of messages in the context of those before it."""
        return run(self._judge.decide([_read(chat)], _texts(sources)))[0]

    async def acheck(self, chat: Chat, *, sources: Iterable[str] = ()) -> Verdict:
        """As `check`, without blocking the event loop."""
        return (await arun(self._judge.decide([_read(chat)], _texts(sources))))[0]

    def check_many(self, chats: Iterable[Chat]) -> list[Verdict]:
        """Judge items of either form, in batches. It waits its turn, however busy the guard is."""
        if isinstance(chats, str | bytes | Mapping):
            raise UnsupportedError("check_many takes a list of texts or of chats; for one, use check")
        return run(self._judge.decide([_read(chat) for chat in chats], patient=True))

    @overload
    def wrap(self, bot: Bot, **options: Any) -> Bot: ...
    @overload
    def wrap(self, **options: Any) -> Callable[[Bot], Bot]: ...
    def wrap(self, bot: Any = ..., **options: Any) -> Any:
        """Guard a function, a Hugging Face pipeline or model, an OpenAI or httpx client, or a LangChain model."""
        if bot is ...:
            return partial(self.wrap, **options)
        return _adapter(bot)(self, bot, **options)

    def close(self) -> None:
        """Finish the waiting checks and stop the workers. Later checks fail."""
        self._judge.scorer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def judge_of(guard: Guard) -> Judge:
    """The guard's inside, for the adapters, the server and the commands."""
    return guard._judge


def _read(chat: Chat) -> list[Message]:
    if not (messages := read_chat(chat)):
        raise UsageError("there is no message to check: the list is empty")
    return messages


def _texts(sources: Iterable[str]) -> tuple[str, ...]:
    texts = (sources,) if isinstance(sources, str) else tuple(sources)
    if not all(isinstance(text, str) for text in texts):
        raise UnsupportedError("sources must be strings")
    return texts


def _adapter(bot: object) -> Callable[..., Any]:
    packages = [kind.__module__.partition(".")[0] for kind in type(bot).__mro__]
    name = next((_ADAPTERS[package] for package in packages if package in _ADAPTERS), None)
    if name is None and not inspect.isroutine(bot):
        from importlib.metadata import entry_points

        for entry in entry_points(group="guardrail.adapters"):
            if entry.name in packages:
                return entry.load()  # type: ignore[no-any-return]
    return import_module(f"guardrail.adapters.{name or 'function'}").wrap  # type: ignore[no-any-return]
