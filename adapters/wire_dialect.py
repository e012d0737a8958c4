"""What the code for each of the three APIs provides."""

from __future__ import annotations

from typing import Protocol

from guardrail.adapters.wire_json import Json
from guardrail.exchange import Exchange
from guardrail.messages import Message
from guardrail.steps import Steps


class Relay(Protocol):
    """One stream: the upstream's events go in, and those for the caller come out."""

    @property
    def cut(self) -> bool:
        """Whether the reply was blocked, so that the upstream is to be closed."""

    def feed(self, event: Json) -> Steps[list[Json]]: ...

    def finish(self) -> Steps[list[Json]]: ...


class Dialect(Protocol):
    """One request."""

    ends_with_done: bool
    chats: list[list[Message]]
    """More than one only for a batch of prompts."""
    exchanges: list[Exchange]
    """One for each chat, set once they are admitted."""

    def forward(self) -> Json:
        """The request as the upstream is to see it."""

    def refusal(self) -> Json:
        """The reply when every chat is blocked."""

    def refusal_events(self) -> list[Json]: ...

    def review(self, reply: Json) -> Steps[Json | None]:
        """The reply for the caller, which is the same object if nothing changes; or None to ask again."""

    def relay(self) -> Relay: ...


def wants_json(form: object) -> bool:
    return isinstance(form, dict) and form.get("type") in ("json_object", "json_schema")
