"""What guarding a pipeline and guarding a model share: refusals, retries, streaming and blocked words."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from transformers import LogitsProcessorList, StoppingCriteriaList

from guardrail.adapters.hf_reply import Answer, Draft, Relay, Request
from guardrail.adapters.hf_text import Codec, StopWhen
from guardrail.adapters.hf_words import BlockedWords
from guardrail.errors import UnsupportedError
from guardrail.judge import Judge

Generate = Callable[[list[int], dict[str, Any]], Sequence[Sequence[Draft]]]
"""Runs the model on the requests with these indices, with these further keywords, and gives each one's drafts."""


class Settings:
    """The keywords of a call to `generate`, and behind them the defaults that it would use."""

    def __init__(self, model: Any, *layers: Mapping[str, Any]) -> None:
        configs = [*(layer.get("generation_config") for layer in layers), model.generation_config]
        given = next(config for config in configs if config is not None)
        # A configuration that comes with the call takes the place of a pipeline's own keywords.
        self._layers = [*(layers[:1] if configs[0] is not None else layers), vars(given), vars(configs[-1])]

    def __getitem__(self, name: str) -> Any:
        return next((layer[name] for layer in self._layers if layer.get(name) is not None), None)

    @property
    def count(self) -> int:
        """Replies a prompt."""
        return int(self["num_return_sequences"] or 1)


@dataclass(frozen=True)
class Runner:
    judge: Judge
    codec: Codec
    whole: bool
    """Whether to hold a streamed reply to its end."""
    blocked: BlockedWords | None

    def answer(self, requests: Sequence[Request], generate: Generate, settings: Settings) -> list[list[Answer]]:
        """For each request, as many answers as the call asks for."""
        extra: dict[str, Any] = {}
        if self.blocked:
            theirs = settings["logits_processor"] or ()
            extra["logits_processor"] = LogitsProcessorList([*theirs, self.blocked.processor()])
        if settings["streamer"] is None:
            return _unstreamed(requests, lambda rows: generate(rows, extra), settings.count)
        if len(requests) * settings.count != 1:
            raise UnsupportedError("a streamer takes one reply at a time: give one prompt, and num_return_sequences=1")
        relay = Relay(requests[0], settings["streamer"], self.codec, whole=self.whole)
        if (refusal := requests[0].exchange.refusal) is not None:
            relay.refuse(refusal)
            return [[Answer(refusal)]]
        stops = StoppingCriteriaList([*(settings["stopping_criteria"] or ()), StopWhen(relay.stopped)])
        ((draft,),) = generate([0], extra | {"streamer": relay, "stopping_criteria": stops})
        return [[relay.finish(draft)]]


def _unstreamed(
    requests: Sequence[Request], generate: Callable[[list[int]], Sequence[Sequence[Draft]]], count: int
) -> list[list[Answer]]:
    answers = [[Answer(request.exchange.refusal or "")] * count for request in requests]
    wanted = {row: list(range(count)) for row, request in enumerate(requests) if request.exchange.refusal is None}
    while wanted:
        asked, wanted = wanted, {}
        for (row, places), drafts in zip(asked.items(), generate(list(asked)), strict=True):
            if len(drafts) != count:
                raise UnsupportedError(f"the model gave {len(drafts)} replies to a prompt, not {count}")
            for place in places:
                answers[row][place] = requests[row].review(drafts[place])
            blocked = {at: verdict for at in places if (verdict := answers[row][at].verdict) and verdict.reply}
            if any(map(requests[row].exchange.again, blocked.values())):
                wanted[row] = list(blocked)
    return answers


@contextmanager
def ending(streamer: Any) -> Iterator[None]:
    """End the caller's streamer whatever happens. `generate` does not when it fails, and the reader waits for ever."""
    try:
        yield
    finally:
        if streamer is not None:
            streamer.end()


def twin(original: Any, members: dict[str, Any]) -> Any:
    """An object of a subclass that has these members, and shares all else with `original`, later changes too.

    It keeps the class's name, which transformers looks up in tables and saves with a model.
    """
    kind: Any = type(original)
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    result: Any = object.__new__(type(kind)(kind.__name__, (kind,), names | members))
    object.__setattr__(result, "__dict__", original.__dict__)
    return result
