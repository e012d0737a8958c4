"""The two stages for one prompt to a Hugging Face model, whose reply may go on from a prefill."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from guardrail.adapters.hf_text import Codec, Piece, Pieces, shared_start
from guardrail.exchange import admit
from guardrail.judge import Judge
from guardrail.messages import Message, arguments_text
from guardrail.steps import run
from guardrail.verdict import Verdict

_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}")


class Draft(NamedTuple):
    """What the model said, as yet unchecked."""

    text: str
    raw: Any
    """The same, in the form that the caller gets."""
    aside: str = ""


class Answer(NamedTuple):
    text: str
    """What is shown after the prefill."""
    draft: Draft | None = None
    """None if the model was not called."""
    verdict: Verdict | None = None

    @property
    def untouched(self) -> Any:
        """The model's own result, if it may be handed on as it is; otherwise None."""
        blocked = self.verdict is not None and self.verdict.reply is not None
        return self.draft.raw if self.draft and not blocked and self.text == self.draft.text else None

    @property
    def canned(self) -> bool:
        """Whether it holds nothing of the model's."""
        return self.verdict is None or self.text == self.verdict.reply


class Request:
    """One prompt, past the first stage. If there is a `prefill`, it is the last of the messages."""

    def __init__(
        self, judge: Judge, messages: Sequence[Message], prefill: str = "", sources: Sequence[str] = ()
    ) -> None:
        self.exchange, self.prefill = run(admit(judge, messages)), prefill
        # A prefill and what follows it are one turn, and only together show what it says.
        scene = self.exchange.scene
        self.exchange.scene = scene._replace(history=scene.history[:-1] if prefill else scene.history, sources=sources)

    def review(self, draft: Draft) -> Answer:
        shown, verdict = run(self.exchange.review(self.prefill + draft.text, _aside(draft)))
        return Answer(verdict.reply or shown[shared_start(self.prefill, shown) :], draft, verdict)


class Relay:
    """A streamer that hands the caller's streamer the model's own tokens, each once its text has passed the gate.

    From a block or a rewrite on, it hands on the tokens of the new text instead.
    """

    def __init__(self, request: Request, streamer: Any, codec: Codec, *, whole: bool) -> None:
        self._streamer, self._codec = streamer, codec
        self._gate = request.exchange.gate(whole=whole)
        self._pieces = Pieces(codec, whole=whole)
        self._held: deque[Piece] = deque()
        self._heard: list[str] = []
        self._shown: list[str] = []
        self._owed = ""
        """Text that has passed, but whose tokens have not been sent."""
        self._unfed = self._unechoed = request.prefill
        self._prompted = self._rewritten = False

    def stopped(self) -> bool:
        return self._gate.stopped

    def put(self, value: torch.Tensor) -> None:
        if self._prompted:
            self._feed(self._pieces.feed(value.flatten().tolist()))
        else:
            self._prompted = True
            self._streamer.put(value)

    def end(self) -> None:
        """The reply ends with `finish`: `generate` has not yet returned what there is to judge."""

    def refuse(self, refusal: str) -> None:
        # A streamer takes its first tokens for the prompt, and may show them. This prompt is flagged.
        self.put(torch.zeros((1, 0), dtype=torch.long))
        self._send(self._codec.encode(refusal))

    def finish(self, draft: Draft) -> Answer:
        if not self._prompted:  # a custom `generate` that ignores its streamer
            self.put(torch.zeros((1, 0), dtype=torch.long))
            self._feed([Piece(self._codec.encode(draft.text), draft.text)])
        self._feed([self._pieces.flush()])
        heard = "".join(self._heard)
        if not self.stopped():
            unheard = "".join(self._codec.plain(draft.text).split()) not in "".join(heard.split())
            self._show(run(self._gate.finish("\n".join(filter(None, [unheard * draft.text, _aside(draft)])))))
            self._send(self._codec.encode(self._owed) if self._owed else [])
        shown = "".join(self._shown)
        return Answer(draft.text if shown == heard and not self.stopped() else shown, draft, self._gate.verdict)

    def _feed(self, pieces: list[Piece]) -> None:
        if pieces and not self.stopped():
            self._held.extend(pieces)
            self._heard.append("".join(piece.text for piece in pieces))
            text, self._unfed = self._unfed + self._heard[-1], ""
            self._show(run(self._gate.feed(text)))

    def _show(self, text: str) -> None:
        canned = (self._gate.verdict and self._gate.verdict.reply) or ""
        text = text.removesuffix(canned)
        echo = shared_start(text, self._unechoed)
        self._unechoed = self._unechoed[echo:] if echo == len(text) else ""
        self._shown.append(text[echo:] + canned)
        self._owed += text[echo:]
        while self._held and not self._rewritten and self._owed.startswith(self._held[0].text):
            piece = self._held.popleft()
            self._owed = self._owed[len(piece.text) :]
            self._send(piece.ids)
        if canned or self._rewritten or (self._held and not self._held[0].text.startswith(self._owed)):
            self._rewritten = True
            # A token begins with its space, so white space waits for the word after it.
            ready = self._owed + canned if canned else self._owed.rstrip()
            self._owed = self._owed[len(ready) :]
            self._send(self._codec.encode(ready) if ready else [])

    def _send(self, ids: list[int]) -> None:
        # Streamers expect a token at a time, but an outer guard knows a canned reply only if it comes whole.
        for chunk in [ids] if isinstance(self._streamer, Relay) else ([index] for index in ids):
            self._streamer.put(torch.tensor(chunk, dtype=torch.long))


def _aside(draft: Draft) -> str:
    """To a local model a tool call is just text, in which JSON escapes may hide a word."""
    return draft.aside or (arguments_text(draft.text) if _ESCAPE.search(draft.text) else "")
